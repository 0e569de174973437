"""The recogniser that says what it hears in a model's audio."""

from collections.abc import Callable
from pathlib import Path

import torch

from voxloom.audio import Samples, resample
from voxloom.hub import pretrained
from voxloom.inference import Recognizer
from voxloom.text.phonemes import language_code

Listener = Callable[[Samples, int, str], str]  # samples, their rate and their language


def listener_for(source: Path | str, device: str) -> Listener:
    if isinstance(source, Path) and not (source / "config.json").exists():
        recognizer = Recognizer(source, device)
        return lambda samples, rate, _: recognizer.transcribe(samples, rate).text
    return _whisper(source, device)


def _whisper(source: Path | str, device: str) -> Listener:
    model = pretrained("WhisperForConditionalGeneration", source, "whisper").to(device)
    processor = pretrained("WhisperProcessor", source)
    extractor, languages = (
        processor.feature_extractor,
        getattr(model.generation_config, "lang_to_id", {}),
    )

    @torch.no_grad()
    def listen(samples: Samples, rate: int, language: str) -> str:
        samples, code = resample(samples, rate, extractor.sampling_rate), language_code(language)
        told = {"language": code} if f"<|{code}|>" in languages else {}
        texts = []
        for first in range(0, len(samples), extractor.n_samples):  # it hears 30 s at a time
            piece = samples[first : first + extractor.n_samples]
            heard = extractor(piece, sampling_rate=extractor.sampling_rate, return_tensors="pt")
            tokens = model.generate(heard.input_features.to(device, model.dtype), **told)
            texts.append(processor.decode(tokens[0], skip_special_tokens=True))
        return " ".join(texts)

    return listen
