"""What FFmpeg reads and libsndfile does not."""

import numpy as np
import pytest
from scipy.signal import correlate

from support.corpora import imported, lay_out, told
from support.media_files import RATE, save, save_timed, sweep
from voxloom.audio import media
from voxloom.audio.samples import AudioError, read_audio, stream_audio, stretches
from voxloom.corpus.formats import import_log


@pytest.mark.parametrize("name", ["a.m4a", "a.MP4", "a.webm", "a.mkv"])
def test_any_stretch_is_the_samples_that_were_saved(tmp_path, name):
    sound = np.stack([sweep(3), sweep(3)[::-1]])
    path = save(tmp_path / name, sound, video_seconds=9 * (name in ("a.MP4", "a.mkv")))
    part, rate = read_audio(path, 70_001, 20_000, channel=1)
    assert rate == RATE and np.abs(part - sound[1, 70_001:90_001]).mean() < 0.02
    assert sum(map(len, stream_audio(path, 16000))) == pytest.approx(48000, abs=400)


def test_a_browsers_webm_named_wav_is_read(tmp_path):
    samples, _ = read_audio(save(tmp_path / "a.wav", sweep(1), suffix=".webm"))
    assert np.abs(samples[:RATE] - sweep(1)).mean() < 0.02


def test_a_replaced_file_is_decoded_again(tmp_path):
    lengths = [len(read_audio(save(tmp_path / "a.mkv", sweep(seconds)))[0]) for seconds in (1, 2)]
    assert lengths == [RATE, 2 * RATE]


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("a.mp4", {}, "FFmpeg says: Invalid data"),  # its index is at its end
        ("a.mp4", {"movflags": "faststart"}, "promises 8.0|FFmpeg says"),
        ("a.webm", {}, "promises 8.0"),
        ("a.mkv", {"video_seconds": 8}, "promises 8.0"),
    ],
)
def test_a_file_that_is_cut_short_is_named(tmp_path, name, options, said):
    path = save(tmp_path / name, sweep(8), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(AudioError, match=f"{name}: .*({said}).*copy it again"):
        read_audio(path)


SWEEP = sweep(8, 16000)
FIRST, SECOND = np.split(SWEEP, 2)


def starts_in(path):
    """When each half of the sweep starts, as judged by a second in its middle."""
    samples, rate = read_audio(path)
    middles = (sweep(8, rate)[start * rate :][:rate] for start in (1, 6))
    lags = [correlate(samples, middle, "valid").argmax() / rate for middle in middles]
    return pytest.approx([lags[0] - 1, lags[1] - 2], abs=0.08)


def as_decoded(path):
    """The frames one after another, whatever their timestamps."""
    import av

    with av.open(str(path)) as file:
        resampler = av.AudioResampler("s16")
        frames = (out for frame in file.decode(audio=0) for out in resampler.resample(frame))
        return np.concatenate([frame.to_ndarray()[0] for frame in frames]) / 2**15


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts"])
@pytest.mark.parametrize("clock", [0, 36000])
@pytest.mark.parametrize("starts", [(3, 7), (0, 6), (0.4, 4.7), (1, 30), (40, 44)])
def test_sound_is_where_a_player_plays_it(tmp_path, name, clock, starts):
    stretches = [(clock + starts[0], FIRST), (clock + starts[1], SECOND)]
    path = save_timed(tmp_path / name, stretches, (clock, clock + 50))
    assert starts_in(path) == list(starts)


def test_a_browsers_recording_keeps_its_gap(tmp_path):
    stretches = [(0, FIRST), (7, SECOND)]
    path = save_timed(tmp_path / "a.webm", stretches, codec="libopus", live="1")
    assert starts_in(path) == [0, 7]
    assert media.clock_of(path).gaps == (pytest.approx((4, 7), abs=0.03),)


def test_small_gaps_add_up(tmp_path):
    stretches = [(0.29 * step, part) for step, part in enumerate(np.split(SWEEP, 32))]
    samples, rate = read_audio(save_timed(tmp_path / "a.mkv", stretches, codec="libopus"))
    assert len(samples) / rate == pytest.approx(0.29 * 31 + 0.25, abs=0.1)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_packets_that_overlap_do_not_delay_the_rest(tmp_path, name):
    def squeezed(time):  # two seconds of packets in a fifth of one
        return np.interp(time, [-1, 4, 6, 11], [-1, 4, 4.2, 9.2])

    stretches = [(0, np.r_[FIRST, np.zeros(32000), SECOND])]
    assert starts_in(save_timed(tmp_path / name, stretches, stamp=squeezed)) == [0, 4.2]


@pytest.mark.parametrize(
    ("clocks", "late", "wanted"),
    [
        ((1.4, 1.4), 0, 4),
        ((1.4, 36000), 0, 4),
        ((36000, 1.4), 2, 6),
        ((2**33 / 90000 - 2, 2**33 / 90000 + 2), 3, 7),  # the clock wraps
    ],
)
def test_a_broadcast_plays_on_when_its_clock_jumps(tmp_path, clocks, late, wanted):
    parts = []
    for clock, lead, half in zip(clocks, (0, late), (FIRST, SECOND), strict=True):
        start = round(5 * clock) / 5
        video = start, start + lead + 4
        part = save_timed(tmp_path / "part.mts", [(start + lead, half)], video, "mp2", 16000)
        parts.append(part.read_bytes())
    (tmp_path / "a.mts").write_bytes(b"".join(parts))
    assert starts_in(tmp_path / "a.mts") == [0.03, wanted + 0.03]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts"])
@pytest.mark.parametrize(
    "stamp",
    [
        lambda time: time,
        lambda time: time + 0.08,
        lambda time: time + 0.025 * np.sin(1000 * time),
        lambda time: np.interp(time, [-1, 3, 3.01, 4, 9], [-1, 3, 3.8, 4, 9]),
    ],
    ids=["even", "slightly late", "jitter", "a stall and then a burst"],
)
def test_ordinary_timestamps_move_no_sample(tmp_path, name, stamp):
    path = save_timed(tmp_path / name, [(0, SWEEP)], (0, 9), stamp=stamp)
    assert np.array_equal(read_audio(path)[0], as_decoded(path))


@pytest.mark.parametrize("speed", [0.996, 1.004])
def test_a_drifting_clock_is_corrected_in_pauses(tmp_path, speed):
    sound = np.tile(np.r_[SWEEP[:12000], np.zeros(4000)], 60)
    path = save_timed(
        tmp_path / "a.mkv", [(0, sound)], codec="libopus", stamp=lambda time: time * speed
    )
    samples, rate = read_audio(path)
    assert len(samples) / rate == pytest.approx(60 * speed, abs=0.1)
    assert np.abs(samples).sum() == pytest.approx(np.abs(as_decoded(path)).sum(), rel=1e-3)


def test_absurd_gaps_are_refused(tmp_path):
    path = save_timed(tmp_path / "a.mkv", [(0, FIRST), (360_000, SECOND)])
    with pytest.raises(AudioError, match=r"a\.mkv: .*100\.0 h of gaps.* after 4\.\d+ s.*60\.0 min"):
        read_audio(path)


@pytest.mark.parametrize(("name", "options"), [("a.mkv", {}), ("a.mp4", {"movflags": "faststart"})])
def test_a_gap_does_not_hide_that_a_file_is_cut_short(tmp_path, name, options):
    path = save_timed(tmp_path / name, [(3, FIRST), (20, SECOND)], (0, 24), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(AudioError, match=r"promises 21\.|FFmpeg says"):
        read_audio(path)


def test_a_video_with_no_sound_is_named(tmp_path):
    with pytest.raises(AudioError, match=r"a\.mp4: .*no sound track"):
        read_audio(save(tmp_path / "a.mp4", None, video_seconds=1))


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "other.mkv", sweep(1))
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mkv\n")
    with pytest.raises(AudioError, match="unreadable audio"):
        read_audio(tmp_path / "a.mp4")


def test_without_pyav_rows_are_rejected_until_it_arrives(tmp_path, monkeypatch):
    save(lay_out(tmp_path, {"a.txt": "one"}) / "a.m4a", sweep(1))
    with monkeypatch.context() as patched, import_log.recording() as read:
        for module in media, import_log:
            patched.setattr(module, "has_pyav", lambda: False)
        assert "pip install av" in imported("folder", tmp_path)["train"][0].reason
    assert any(name.endswith("av/__init__.py") for name in read.stamps["lists"])
    assert told(imported("folder", tmp_path)["train"]) == [("a", "one", "")]


def test_stretches_are_slices_of_the_stream():
    whole, spans = np.arange(1000, dtype=np.float32), [(0, 5), (5, 31), (30, 31), (70, 120)]
    found = stretches(iter(np.array_split(whole, 37)), spans, 10)
    assert [stretch.tolist() for stretch in found] == [
        whole[10 * a : 10 * b].tolist() for a, b in spans
    ]
