"""A long row is scored in parts of a bounded size, and a short one in one piece."""

import numpy as np
import pytest
import torch

from support.untrained import backend_of, randomized, saved
from support.workspace import SAMPLE, experiment
from voxloom.audio.samples import read_audio, resample, whole_frames
from voxloom.data.cuts import Cut
from voxloom.families.audio_tokenizer import CONTEXT_FRAMES, load_coder
from voxloom.families.synthesizer import MAX_WHOLE_SECONDS, Request
from voxloom.synthesis import Synthesizer

SPEECH = resample(*read_audio(SAMPLE / "audio/train-000.opus"), 8000)
pytestmark = pytest.mark.long


def audio_of(cut):
    return np.resize(SPEECH, round(8000 * cut.duration))


def loaded(model, folder):
    backend = backend_of(model)
    backend.real = audio_of
    return backend, backend.load(saved(model, folder)), backend.spec.settings.decode


@pytest.mark.parametrize("model", ["vits", "valle"])
@pytest.mark.parametrize(("seconds", "sentences"), [(600, 600), (5, 600), (41, 3)])
def test_a_long_row_reaches_the_model_in_sentences(tmp_path, model, seconds, sentences):
    (backend, _, settings), asked = loaded(model, tmp_path / "model"), []

    def speak(_, requests, settings):
        asked.append(requests)
        return [SPEECH[:80]] * len(requests)

    backend.speak = speak
    cuts = [Cut("long", seconds, "One, two three. " * sentences), Cut("short", 2, "One. Two.")]
    long, short = backend.remake(None, cuts, settings)
    assert (long.cut.id, len(long.made)) == ("long", sentences * 80 + (sentences - 1) * 2000)
    assert len(short.made) == 80 and np.isfinite(long.figures["mcd"])
    requests = [request for batch in asked for request in batch]
    assert len(requests) == sentences + 1 and max(map(len, asked)) <= 16
    assert max(len(request.tokens) for request in requests) < 40
    assert max(len(request.prompt) for request in requests) <= 2 * 8000, "no long prompt"


def test_a_long_row_sounds_as_it_is_synthesized_and_a_short_one_is_whole(tmp_path):
    (backend, model, settings), text = loaded("vits", tmp_path), "One. Two!"
    cuts = [Cut("long", 41, text, "bo"), Cut("short", 40, text, "bo")]
    long, short = backend.remake(model, cuts, settings)
    assert np.array_equal(long.made, Synthesizer(tmp_path).synthesize(text, speaker="bo"))
    whole = Request(backend.tokenizer.encode(text), 0, "bo")
    assert np.array_equal(short.made, backend.speak(model, [whole], settings)[0])


def test_a_codec_in_pieces_equals_the_codec_in_one():
    hifigan = {"decoder": "hifigan", "upsample_rates": [16, 16], "upsample_kernels": [32, 16]}
    backend = backend_of("codec", arch=experiment("codec")["arch"] | hifigan)
    model, cut, frames = randomized(backend.build()), Cut("long", 85, ""), []
    model.double()  # no near-ties
    backend.real = lambda cut: audio_of(cut).astype(np.float64)
    audio = torch.tensor(whole_frames(backend.real(cut), 256)[None]).double()
    wanted = model.decode(model.encode(audio.flatten(1), torch.ones_like(audio[..., :1])))[0]
    for part in model.encoder, model.decoder:
        part.register_forward_pre_hook(lambda _, inputs: frames.append(inputs[0].shape[1]))
    (remade,) = backend.remake(model, [cut], backend.spec.settings.decode)
    np.testing.assert_allclose(remade.made, wanted[: 85 * 8000], atol=1e-6)
    assert wanted.std() > 0.01
    assert max(frames) == MAX_WHOLE_SECONDS * 8000 // 256 + 2 * CONTEXT_FRAMES


def test_codes_of_a_long_row_equal_those_of_one_pass(tmp_path):
    coder = load_coder(saved("valle", tmp_path / "model") / "codec", 3, "cpu")
    coder.model.double()
    rows = [coder.each(np.resize(SPEECH, 8000 * seconds)) for seconds in (45, 2)]
    for row, codes in zip(rows, coder.together(rows), strict=True):
        audio = torch.tensor(row[None]).double()
        wanted = coder.model.encode(audio.flatten(1), torch.ones_like(audio[..., :1]))
        assert np.array_equal(codes, wanted[0])
