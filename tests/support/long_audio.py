"""A recogniser's errors and punctuation on long recordings, here and in stock transformers."""

import numpy as np
import torch
import transformers

from support.workspace import SHARED
from voxloom.audio.samples import read_audio, resample
from voxloom.config.text import Text
from voxloom.scoring.error_rates import word_error_rate
from voxloom.scoring.written_form import Transcripts
from voxloom.text.normalize import Normalizer


def chapters(*numbers):
    """LibriVox's, each as 16 kHz samples and its text. Their announcements count as errors."""
    paths = (SHARED / "librivox" / f"chapter-{n}.mp3" for n in numbers or ("00", "06", "29", "30"))
    return [(resample(*read_audio(p), 16000), p.with_suffix(".txt").read_text()) for p in paths]


def lj_speech():
    rows = [line.split("|") for line in (SHARED / "ljspeech/metadata.csv").read_text().splitlines()]
    clips = [resample(*read_audio(SHARED / f"ljspeech/wavs/{row[0]}.wav"), 16000) for row in rows]
    return [(np.concatenate(clips), " ".join(row[-1] for row in rows))]


def in_transformers(folder):
    """Whisper's own long-form decoding, which moves its window by the timestamps."""
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)

    def transcribe(samples):
        options = {"truncation": False, "padding": "longest", "return_attention_mask": True}
        heard = processor(samples, sampling_rate=16000, return_tensors="pt", **options)
        with torch.no_grad():
            tokens = model.generate(**heard, return_timestamps=True, language="en")
        return processor.decode(tokens[0], skip_special_tokens=True)

    return transcribe


def figures(transcribe, recordings):
    texts, scored = (
        [transcribe(samples) for samples, _ in recordings],
        Normalizer(Text(rules=2)).scored,
    )
    pairs = zip(recordings, texts, strict=True)
    wer = word_error_rate(
        [Transcripts(scored(said), scored(text), "en") for (_, said), text in pairs]
    )
    return {"wer": wer, "stops": "".join(texts).count("."), "commas": "".join(texts).count(",")}
