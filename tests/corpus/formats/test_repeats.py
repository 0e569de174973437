"""Data sets as the Hugging Face hub has them: repeated ids and names, and their sources' times."""

import csv
import io
import json
import tarfile

import numpy as np
import pytest

from support.corpora import lay_out, told
from support.packed_corpora import heard, table, wav
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats import other_columns, read_rows
from voxloom.corpus.formats.unpack import unpacked
from voxloom.corpus.importing import to_cuts

CLIPS = [np.sin(np.arange(8000 + 4000 * number) / (5 + number)) / 2 for number in range(4)]
TEXTS = ["zero", "one", "two", "three"]
STARTS = [0.03, 0.3, 5.57, 2941.89]


def imported(kind, path):
    corpus = Corpus(format=kind, path=path)
    rows = unpacked(read_rows(corpus, "train"), path.with_name(f"{path.name}-unpacked"))
    return list(to_cuts(rows, 2))


def times(number, padding=0):
    start, length = STARTS[number], len(CLIPS[number]) / 16000 - padding
    return {"begin_time": float(np.float32(start)), "end_time": float(np.float32(start + length))}


DATA_SETS = {
    "ami": lambda n: (f"{n}.wav", {"meeting_id": "EN1", "audio_id": f"AMI_{n}", **times(n)}),
    "gigaspeech": lambda n: (f"{n}.wav", {"segment_id": f"S{n}", "audio_id": "YOU1", **times(n)}),
    "padded": lambda n: (f"{n}.wav", times(n, padding=0.3 * (n > 1))),
    "fleurs": lambda n: (f"{n}.wav", {"id": n // 2, "path": f"/cache/{n}.wav" if n else None}),
    "same names": lambda n: ("001.wav", {}),
    "all at once": lambda n: ("001.wav", {"id": 7, **times(n)}),
}


def saved(folder, form, data_set, order=range(4)):
    """The format and the path."""
    rows = []
    for number in order:
        name, row = DATA_SETS[data_set](number)
        if form == "parquet":
            row["audio"] = {"bytes": wav(CLIPS[number]), "path": name}
        else:
            row["file_name"] = f"{number}/{name}"
            lay_out(folder, {row["file_name"]: CLIPS[number]})
        rows.append(row | {"text": TEXTS[number], "accent": f"a{number}"})
    if form == "parquet":
        return "parquet", table(folder / "train.parquet", rows)
    writer = csv.DictWriter(file := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    text = file.getvalue() if form == "csv" else "\n".join(map(json.dumps, rows))
    return "table", lay_out(folder, {f"metadata.{form}": text}) / f"metadata.{form}"


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("data_set", DATA_SETS)
def test_every_row_has_its_own_audio_and_a_stable_id(tmp_path, form, data_set):
    cuts = imported(*saved(tmp_path / "a", form, data_set))
    assert [cut.text for cut in cuts] == TEXTS and len({cut.id for cut in cuts}) == 4
    for cut, clip in zip(cuts, CLIPS, strict=True):
        assert heard(cut) == pytest.approx(clip, abs=1e-4)
    moved = imported(*saved(tmp_path / "b", form, data_set, order=[3, 1, 0]))
    assert [cut.id for cut in moved] == [cuts[number].id for number in (3, 1, 0)]


def test_segments_of_an_embedded_recording_are_still_cut(tmp_path):
    audio = {"bytes": wav(CLIPS[2]), "path": "talk.wav"}
    spans = (0, 0.25), (0.25, 1), (2, 3)  # the last is as long as the recording, and outside it
    rows = [{"audio": audio, "text": "x", "begin_time": a, "end_time": b} for a, b in spans]
    first, second, outside = imported("parquet", table(tmp_path / "t.parquet", rows))
    assert (first.id, second.id, outside.kind) == ("talk", "talk-250", "bad segment")
    assert heard(second) == pytest.approx(CLIPS[2][4000:], abs=1e-4)


def test_a_lone_segment_is_cut_and_times_unlike_the_clip_are_rejected(tmp_path):
    files = {"a.wav": CLIPS[2], "b.wav": CLIPS[2]}
    lay_out(tmp_path, files | {"t": "audio,text,start,end\na.wav,x,0.1,1\nb.wav,x,50,59"})
    segment, unlike = imported("table", tmp_path / "t")
    assert (segment.start, segment.duration, unlike.kind) == (0.1, 0.9, "bad segment")


def test_a_rare_repeat_renames_no_other_row_and_a_true_duplicate_is_rejected(tmp_path):
    lines = [f"u{number},{number}.wav,x" for number in range(40)]
    lines += ["u0,more.wav,x", "u1,1.wav,x"]
    files = {line.split(",")[1]: CLIPS[0] for line in lines}
    lay_out(tmp_path, files | {"t": "\n".join(["id,audio,text", *lines])})
    *kept, more, again = imported("table", tmp_path / "t")
    assert [cut.id for cut in kept] == [f"u{number}" for number in range(40)]
    assert (more.id[:3], more.audio.source.name, again.kind) == ("u0-", "more.wav", "duplicate id")


@pytest.mark.parametrize(
    ("kind", "text"), [("table", "audio,text\n1.wav,x"), ("filelist", "1.wav|x")]
)
def test_lists_in_two_folders_with_the_same_names(tmp_path, kind, text):
    lay_out(tmp_path, {f"{n}/l": text for n in "ab"} | {f"{n}/1.wav": CLIPS[0] for n in "ab"})
    corpus = Corpus(format=kind, splits={"train": [tmp_path / "a/l", tmp_path / "b/l"]})
    assert len({row.id for row in read_rows(corpus, "train")}) == 2


def test_tar_shards_with_repeated_names(tmp_path):
    for shard in range(2):
        with tarfile.open(tmp_path / f"{shard}.tar", "w") as archive:
            for number in 2 * shard, 2 * shard + 1:
                parts = {"001.txt": TEXTS[number].encode(), "001.wav": wav(CLIPS[number])}
                for name, content in parts.items():
                    (member := tarfile.TarInfo(name)).size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    cuts = imported("wenet", tmp_path)
    assert [row[1] for row in told(cuts)] == TEXTS and len({cut.id for cut in cuts}) == 4
    assert [len(heard(cut)) for cut in cuts] == list(map(len, CLIPS))


def test_other_columns_follow_the_longer_ids(tmp_path):
    corpus = Corpus(format="table", path=saved(tmp_path, "csv", "all at once")[1])
    names = [row.id for row in read_rows(corpus, "train")]
    found = other_columns(corpus, "test", set(names))
    assert [found[name]["accent"] for name in names] == ["a0", "a1", "a2", "a3"]
