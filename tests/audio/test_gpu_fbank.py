"""torchaudio's filterbanks, which a features job uses on a GPU, run here on the CPU."""

import sys

import lhotse
import numpy as np
import pytest

from voxloom.config.data import Features
from voxloom.data import gpu_fbank
from voxloom.util.errors import VoxloomError


@pytest.mark.parametrize(("rate", "bins"), [(16000, 80), (8000, 40), (22000, 128)])
def test_they_equal_lhotses_however_the_batch_is_split(rate, bins, monkeypatch):
    monkeypatch.setattr(gpu_fbank, "FRAMES_AT_ONCE", 37)
    noise = np.random.default_rng(0).normal(0, 0.1, 9000).astype(np.float32)
    pieces = [noise[:size] for size in (9000, 1199, 5039, 5040)]
    ours = gpu_fbank.DeviceFilterbanks(Features(sample_rate=rate, mel_bins=bins), "cpu")
    theirs = lhotse.Fbank(lhotse.FbankConfig(sampling_rate=rate, num_mel_bins=bins))
    for piece, found in zip(pieces, ours.together(list(map(ours.each, pieces))), strict=True):
        np.testing.assert_allclose(found, theirs.extract(piece, rate), atol=0.02)


def test_a_torchaudio_that_does_not_load_is_named_with_the_cure(tmp_path, monkeypatch):
    (tmp_path / "torchaudio.py").write_text("raise OSError('libcudart.so.13: no such file')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.split(".")[0] == "torchaudio"]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(VoxloomError, match=r"libcudart.*from the same index"):
        gpu_fbank.DeviceFilterbanks(Features(), "cpu")
