"""Subtitles whose clock does not start with their recording."""

import numpy as np
import pytest
from pydantic import ValidationError

from support import media_files
from support.recordings import NOISE, cut_all, told
from voxloom.audio.media import Clock
from voxloom.config.corpus import Segment
from voxloom.corpus.formats.import_log import recording
from voxloom.corpus.formats.rows import BadRowError
from voxloom.corpus.segmenting.offsets import as_clock, offset_of
from voxloom.corpus.segmenting.segments import BEFORE_THE_START, Loudness, Piece

CUES = [(2, 4, "One."), (7, 8.5, "Two."), (12, 16, "Three.")]
WANTED = [(text, "", start - 0.1, end + 0.1) for start, end, text in CUES]
TIMES = np.arange(len(NOISE)) / 16000
TALK = NOISE * (0.01 + sum((start < TIMES) & (end > TIMES) for start, end, _ in CUES))


def vtt(offset, header="", cues=CUES):
    times = ((as_clock(start + offset), as_clock(end + offset), text) for start, end, text in cues)
    return f"WEBVTT\n{header}\n\n" + "".join("{} --> {}\n{}\n\n".format(*cue) for cue in times)


def cut(folder, text, sound=TALK, **segment):
    files = {"t.vtt": text} | ({} if sound is None else {"t.wav": sound})
    return cut_all(folder, files, segment=segment)[0]


@pytest.mark.parametrize("sound", [TALK, NOISE], ids=["pauses", "no pause"])
@pytest.mark.parametrize("hours", [1, 10])
def test_whole_hours_are_found_and_named(tmp_path, hours, sound):
    with recording() as read:
        assert told(cut(tmp_path, vtt(3600 * hours), sound)) == WANTED
    assert f"read {hours:02d}:00:00.0 when" in "".join(read.remarks)


def test_a_title_at_zero_does_not_hide_the_offset(tmp_path):
    found = cut(tmp_path, vtt(0, cues=[(0, 0.3, "Episode 4")]) + vtt(36000))
    assert told(found) == [("Episode 4", BEFORE_THE_START, 0, 0), *WANTED]


@pytest.mark.parametrize("offset", [3590, 3605, 600, 4500, 20])
def test_any_other_offset_is_named_and_the_setting_cures_it(tmp_path, offset):
    kind, detail = cut(tmp_path, vtt(offset)).fault
    assert kind == "unknown offset"
    assert float(detail.partition('offset: {"t": ')[2].partition("}")[0]) == pytest.approx(
        offset, abs=0.2
    )
    for given in offset, as_clock(offset), {"t": offset, "other": 5}:
        assert told(cut(tmp_path, vtt(offset), offset=given)) == WANTED


def test_an_hour_that_the_sound_cannot_bear_out_is_not_guessed(tmp_path):
    pieces = [Piece("a", 4800 + start, 4800 + end) for start, end, _ in CUES]
    with pytest.raises(BadRowError, match=r"run from 01:20:02\.0 to 01:20:16\.0.*lasts 00:30:00"):
        offset_of("t", pieces, Loudness(np.ones(180_000, np.float16)), Clock(), None)


@pytest.mark.parametrize(
    ("minutes", "first", "last", "offset", "wanted"),
    [
        (90, 0, 90, 3600, 3600),  # a third of these cues lie inside the recording as they are
        (90, 0, 90, 0, 0),
        (150, 61, 150, 0, 0),  # only the second half has subtitles
        (20, 0, 120, 0, 0),  # the recording is an excerpt
        (90, 20, 80, 3600, 3600),
    ],
)
def test_long_recordings(minutes, first, last, offset, wanted):
    edges = 60 * first + np.cumsum(np.random.default_rng(0).uniform(1, 5, 4000)).reshape(-1, 2)
    edges, levels = edges[edges[:, 1] < 60 * last], np.zeros(6000 * minutes, np.float16)
    for start, end in (100 * edges).astype(int):
        levels[start:end] = 1
    pieces = [Piece("a", start + offset, end + offset) for start, end in edges]
    assert offset_of("t", pieces, Loudness(levels), Clock(), None) == wanted


def test_subtitles_that_are_seconds_late_are_not_trained_on():
    edges = np.cumsum(np.random.default_rng(0).uniform(0.5, 3, 40)).reshape(-1, 2)
    levels = np.zeros(10_000, np.float16)
    for start, end in (100 * edges).astype(int):
        levels[start:end] = 1
    pieces = [Piece("a", start + 4, end + 4) for start, end in edges]
    with pytest.raises(BadRowError, match=r"suit its speech best from 00:00:0(3\.9|4\.[01])"):
        offset_of("t", pieces, Loudness(levels), Clock(), None)


@pytest.mark.parametrize(
    ("offset", "header"),
    [
        (0, "MPEGTS:900000,LOCAL:00:00:00.000"),
        (754, "LOCAL:00:12:34.000,MPEGTS:181083"),
        (-2, "MPEGTS:180000,LOCAL:00:00:00.000"),  # this stream's clock started at 0
    ],
)
def test_a_timestamp_map_is_followed(tmp_path, offset, header):
    assert told(cut(tmp_path, vtt(offset, f"X-TIMESTAMP-MAP={header}"))) == WANTED


def test_each_segment_of_a_stream_has_its_own_map(tmp_path):
    maps = [(0, 2**33 - 90_000, CUES[:2]), (-6, 450_000, CUES[1:])]  # the clock wraps between them
    text = "".join(
        vtt(offset, f"X-TIMESTAMP-MAP=MPEGTS:{ticks},LOCAL:00:00.000", cues)
        for offset, ticks, cues in maps
    )
    assert told(cut(tmp_path, text)) == WANTED


@pytest.mark.parametrize(
    ("offset", "header"), [(5000, ""), (-1, f"X-TIMESTAMP-MAP=MPEGTS:{5001 * 90000},LOCAL:00:00.0")]
)
def test_cues_may_count_from_a_broadcasts_timestamps(tmp_path, offset, header):
    media_files.save_timed(tmp_path / "talks/t.mts", [(5000.064, NOISE)])
    found = told(cut(tmp_path, vtt(offset, header), None))
    assert [piece[2] for piece in found] == pytest.approx([1.9, 6.9, 11.9], abs=0.1)


def test_cues_may_count_from_a_videos_timecode(tmp_path):
    tags = {"timecode": "09:59:50:00"}
    media_files.save_timed(tmp_path / "talks/t.mov", [(0, NOISE)], (0, 30), tags=tags)
    assert told(cut(tmp_path, vtt(35990), None)) == WANTED


def test_an_offset_that_is_no_time_is_refused():
    with pytest.raises(ValidationError, match=r'has "an hour"\. Write `auto`, seconds'):
        Segment(offset="an hour")
