"""Audio that cannot be used is refused by name, and audio is written as its suffix says."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from voxloom.audio.samples import LOUDEST, AudioError, read_audio, stream_audio, write_audio
from voxloom.corpus.importing import measure
from voxloom.util.errors import VoxloomError

TONE = (np.sin(np.arange(16000) / 5) / 2).astype(np.float32)


@pytest.mark.parametrize("peak", [4 * LOUDEST, 1e30, 6e38])
@pytest.mark.parametrize(
    "read", [read_audio, lambda path: list(stream_audio(path, 8000)), lambda p: measure(p, None)]
)
def test_huge_float_samples_are_refused(tmp_path, read, peak):
    samples = np.stack([TONE, TONE], axis=1).astype(float) * peak
    soundfile.write(tmp_path / "a.wav", samples, 16000, "FLOAT")
    with pytest.raises(AudioError, match=r"a\.wav: unreadable audio .*between -1 and 1"):
        read(tmp_path / "a.wav")


def test_floats_on_the_scale_of_integers_are_still_read(tmp_path):
    soundfile.write(tmp_path / "a.wav", TONE * 2**32, 16000, "FLOAT")
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wav")[0], TONE * 2**32)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.wav", b"RIFF"),
        ("a", b"RIFF"),
        ("a.FLAC", b"fLaC"),
        ("a.ogg", b"OggS"),
        ("a.Mp3", b"\xff"),
    ],
)
def test_the_suffix_names_the_format(tmp_path, name, start):
    write_audio(tmp_path / name, [TONE, TONE[:0], TONE], 16000)
    assert (tmp_path / name).read_bytes().startswith(start)
    samples, rate = read_audio(tmp_path / name)
    assert (len(samples), rate) == (32000, 16000)
    assert np.corrcoef(samples, np.tile(TONE, 2))[0, 1] > 0.99


@pytest.mark.parametrize(
    ("name", "rate", "message"),
    [
        (".", 16000, "is a folder"),
        ("..", 16000, "is a folder"),
        ("a.m4a", 16000, r"End its name with \.wav"),
        ("a.mp3", 20000, "cannot be written as MP3 at 20,000 Hz"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, monkeypatch, name, rate, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(VoxloomError, match=message):
        write_audio(Path(name), [TONE], rate)
    assert not list(tmp_path.iterdir())


def test_segments_of_an_mp3_print_no_errors_and_a_damaged_one_still_does(tmp_path, capfd):
    rng, path = np.random.default_rng(0), tmp_path / "a.mp3"
    bursts = rng.normal(0, 0.2, (100, 2205)) * rng.random((100, 1)) ** 4
    soundfile.write(path, bursts.ravel(), 22050, bitrate_mode="CONSTANT", compression_level=0.6)
    whole = read_audio(path)[0]
    for first in range(20_000, 200_000, 2_000):
        segment = read_audio(path, first, 2000)[0]
        np.testing.assert_allclose(segment, whole[first : first + 2000], atol=1e-5)
    assert not capfd.readouterr().err
    sound = path.read_bytes()
    path.write_bytes(sound[:30_000] + bytes(500) + sound[30_500:])
    read_audio(path, 20_000)
    assert capfd.readouterr().err
