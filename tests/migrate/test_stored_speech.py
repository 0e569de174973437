"""Stored models make the very samples that they made in the release that stored them.

waveforms.npz was written by commit b439acf. Each waveform is 16-bit, as a share of its peak.
"""

import numpy as np
import pytest
import torch

from support.workspace import ROOT
from voxloom.families.audio_tokenizer import load_coder
from voxloom.synthesis import Synthesizer

STORED = ROOT / "tests" / "stored" / "1"
GOLDEN = dict(np.load(STORED / "waveforms.npz"))
# Of the peak. Storing rounds by 1.5e-5, and other vector instructions move a sample by 2e-6.
TOLERANCE = 1e-4


def assert_is_golden(made, name):
    np.testing.assert_allclose(
        made / GOLDEN[f"{name}_peak"], GOLDEN[name] / 32767, atol=TOLERANCE, rtol=0
    )


@pytest.mark.parametrize(
    ("model", "decode", "voice"),
    [
        ("vits", {}, {"speaker": "bo"}),
        # Greedy, since rounding can turn a draw.
        ("valle", {"top_k": 1, "repetition_window": 0, "later_codes": "likeliest"}, {}),
    ],
)
def test_a_stored_model_speaks_the_same_samples(model, decode, voice):
    assert_is_golden(Synthesizer(STORED / model, **decode).synthesize("你好, two", **voice), model)


def test_a_stored_codec_gives_the_same_codes_and_samples():
    coder = load_coder(STORED / "valle" / "codec", 3, "cpu")
    (codes,) = coder.together([coder.each(GOLDEN["codec_input"])])
    np.testing.assert_array_equal(codes, GOLDEN["codec_codes"])
    assert_is_golden(coder.samples(coder.latents(torch.tensor(codes[None]).long())[0]), "codec")
