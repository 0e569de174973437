"""The published Parakeet, on real speech."""

import numpy as np
import pytest
import transformers

from support import long_audio, published
from support.workspace import SHARED, needs_shared
from voxloom.api.offline_recognizer import OfflineRecognizer
from voxloom.audio.samples import read_audio, resample
from voxloom.corpus.segmenting.alignment import aligned, words_of
from voxloom.corpus.segmenting.segments import UNSPOKEN, Piece
from voxloom.families.spec import ModelSpec
from voxloom.inference import Recognizer
from voxloom.project.loading import find_model

pytestmark = [pytest.mark.slow, needs_shared]
MODEL = "nvidia/parakeet-tdt-0.6b-v3"


def clips(pattern, number):
    paths = sorted(SHARED.glob(pattern))
    return [resample(*read_audio(path), 16000) for path in paths[:: len(paths) // number][:number]]


def test_it_writes_what_transformers_writes():
    audio = clips("speechocean762/**/*.opus", 6) + clips("kerstin/**/*.opus", 4)
    stock, recognizer = published.generated_texts(find_model(MODEL), audio), Recognizer(MODEL)
    assert all(stock) and [recognizer.transcribe(samples).text for samples in audio] == stock
    noise = sorted((SHARED / "noise").glob("*/*.ogg"))[::4]
    assert noise and not any(recognizer.transcribe(path).text for path in noise)


def test_text_has_the_published_tokens():
    ours = ModelSpec.load(find_model(MODEL)).tokenizer
    stock = transformers.AutoTokenizer.from_pretrained(find_model(MODEL))
    lines = (SHARED / "text/ljspeech.txt").read_text().splitlines()[:500]
    for text in *lines, "Größe und Übermaß.", "Привет, мир!":
        if not ours.lacks(text) and not any(map(str.isdigit, text)):
            wanted = stock.tokenize(ours.normalizer.target(text, ""))
            assert [ours.symbols[token] for token in ours.encode(text)] == wanted


def test_it_aligns_a_transcript_and_finds_what_was_not_said():
    rows = [line.split("|") for line in (SHARED / "ljspeech/metadata.csv").read_text().splitlines()]
    sizes = [len(clip) for clip in clips("ljspeech/wavs/*.wav", len(rows))[:6]]
    speech, recognizer = (
        long_audio.lj_speech()[0][0][: sum(sizes)],
        OfflineRecognizer(find_model(MODEL)),
    )
    texts = [row[-1] for row in rows[:6]]
    words = words_of(
        [Piece(text) for text in (*texts[:3], "Nobody ever read this aloud.", *texts[3:])]
    )
    timed = aligned(words, recognizer.posteriors([speech]), recognizer.tokenizer, "en")
    assert (
        "".join(p.text for p in timed if p.left_out == UNSPOKEN) == "Nobody ever read this aloud. "
    )
    said = [piece for piece in timed if not piece.left_out]
    firsts = np.cumsum([0, *(len(words_of([Piece(text)])) for text in texts[:-1])])
    starts = np.cumsum([0, *sizes[:-1]]) / 16000
    assert [said[first].start for first in firsts] == pytest.approx(starts, abs=0.35)
