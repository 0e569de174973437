"""Corpora whose audio is in no file of its own: Parquet, tar shards, and what Lhotse makes."""

import json

import lhotse
import numpy as np
import pytest

from support.corpora import lay_out, told
from support.packed_corpora import SOUND, heard, table, tar, wav
from support.workspace import SHARED, needs_shared
from voxloom.config.corpus import Corpus
from voxloom.corpus.formats import read_rows
from voxloom.corpus.formats.unpack import unpacked
from voxloom.corpus.importing import to_cuts
from voxloom.util.errors import VoxloomError


@pytest.fixture
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")

    def read(kind, path, **settings):
        corpus = Corpus(format=kind, path=path, **settings)
        rows = {
            split: unpacked(read_rows(corpus, split), folder / split) for split in corpus.sources
        }
        return {split: list(to_cuts(part, 2)) for split, part in rows.items()}

    read.folder = folder
    return read


def test_a_hugging_face_repository_keeps_its_splits_and_its_audio(tmp_path, imported):
    lay_out(tmp_path, {"data/beside.wav": SOUND / 2})
    rows = [
        {"audio": {"bytes": wav(), "path": "a.wav"}, "Sentence": "one", "speaker_id": 7},
        {"audio": {"bytes": wav(SOUND / 4), "path": None}, "Sentence": "two", "speaker_id": 7},
        {"audio": {"bytes": None, "path": "beside.wav"}, "Sentence": "three", "speaker_id": 8},
        {"audio": {"bytes": b"junk", "path": "b.wav"}, "Sentence": "four", "speaker_id": 8},
        {"audio": None, "Sentence": "five", "speaker_id": 8},
    ]
    table(tmp_path / "data/train-00000-of-00001.parquet", rows)
    samples = {"array": SOUND.tolist(), "sampling_rate": 16000}
    table(tmp_path / "validation/0000.parquet", [{"audio": samples, "text": "six", "id": "c"}])
    found = imported("parquet", tmp_path)
    assert told(found["train"]) == [
        *(("a", "one", "7"), ("data/train-00000-of-00001-2", "two", "7"), ("beside", "three", "8")),
        *(("b", "unreadable audio"), ("", "malformed row")),
    ]
    assert found["train"][3].source.endswith("train-00000-of-00001.parquet, row 4")
    for cut, scale in zip([*found["train"][:3], *found["valid"]], (1, 0.25, 0.5, 1), strict=True):
        assert heard(cut) == pytest.approx(scale * SOUND, abs=1e-4)


def test_a_parquet_files_faults_are_named(tmp_path, imported):
    path = table(tmp_path / "a.parquet", [{"audio": wav(), "words": "one"}])
    with pytest.raises(VoxloomError, match=r"no text column; it has audio, words.*text: NAME"):
        imported("parquet", path)
    assert imported("parquet", path, columns={"text": "words"})["train"][0].text == "one"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(VoxloomError, match=r"a\.parquet is no whole Parquet file"):
        imported("parquet", path)


def test_unpacked_audio_that_no_row_has_is_removed(tmp_path, imported):
    imported("parquet", table(tmp_path / "a.parquet", [{"audio": wav(), "text": "one"}]))
    (old,) = imported.folder.glob("train/*/*")
    (mine := old.with_name("notes.txt")).touch()
    imported("parquet", table(tmp_path / "a.parquet", [{"audio": wav(SOUND / 2), "text": "one"}]))
    assert not old.exists() and mine.exists() and len(list(imported.folder.glob("train/*/*"))) == 2


@needs_shared
def test_wenets_shard_is_the_same_as_its_loose_files(imported):
    folder = SHARED / "formats/wenet/test/resources/dataset"
    packed, loose = (
        [(cut.id, cut.text, cut.audio_digest) for cut in imported(kind, folder / name)["train"]]
        for kind, name in (("wenet", "data.shards.list"), ("table", "data.list"))
    )
    assert len(packed) == 2 and packed == loose


def test_a_shards_faults_are_named(tmp_path, imported):
    members = {"../a.b.txt": "你好".encode(), "../a.b.wav": wav(), "c.txt": b"c", "d.wav": wav()}
    path = tar(tmp_path / "0.tar.gz", members)
    found = imported("wenet", tmp_path)["train"]
    assert told(found) == [("../a.b", "你好", ""), ("c", "missing audio"), ("d", "empty text")]
    assert found[0].audio.source.is_relative_to(imported.folder)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(VoxloomError, match=r"0\.tar\.gz is no whole tar file"):
        imported("wenet", path)


@pytest.fixture
def cuts(tmp_path):
    def cut(name, samples):
        cut = lhotse.Recording.from_file(lay_out(tmp_path, {name: samples}) / name).to_cut()
        cut.supervisions = [lhotse.SupervisionSegment(name, cut.recording_id, 0.5, 1, text=name)]
        return cut

    return cut("a.wav", SOUND), cut("b.wav", SOUND[::-1] / 2)


@pytest.mark.parametrize(
    "change",
    [
        lambda a, b: a.mix(b, offset_other_by=0.25, snr=10),
        lambda a, b: a.pad(3, direction="left"),
        lambda a, b: a.perturb_speed(1.1),
        lambda a, b: a.truncate(offset=0.25).perturb_volume(0.5),
        lambda a, b: a.append(b.perturb_speed(0.9)),
    ],
)
def test_mixed_and_transformed_cuts_sound_as_in_lhotse(tmp_path, imported, cuts, change):
    changed = change(*cuts)
    lhotse.CutSet([changed]).to_file(tmp_path / "cuts.jsonl.gz")
    found, whole = imported("lhotse", tmp_path)["train"], changed.load_audio()[0]
    assert [cut.text for cut in found] == [supervision.text for supervision in changed.supervisions]
    for cut, supervision in zip(found, changed.supervisions, strict=True):
        wanted = whole[round(supervision.start * 16000) :][: len(heard(cut))]
        assert cut.duration == pytest.approx(supervision.duration, abs=1e-3)
        assert np.abs(heard(cut) - wanted).mean() < 0.02


def test_a_mix_runs_no_command_unless_allowed(tmp_path, imported, cuts):
    mix = cuts[0].mix(cuts[1]).to_dict()
    line = f"touch {tmp_path}/ran; cat {tmp_path}/b.wav"
    mix["tracks"][1]["cut"]["recording"]["sources"][0] |= {"type": "command", "source": line}
    (tmp_path / "cuts.jsonl").write_text(json.dumps(mix))
    with pytest.raises(VoxloomError, match="allow_commands"):
        imported("lhotse", tmp_path)
    assert not (tmp_path / "ran").exists()
    assert imported("lhotse", tmp_path, allow_commands=True)["train"][1].text == "b.wav"


def test_shar_is_read_with_its_splits(tmp_path, imported, cuts):
    parts = {"train": [cuts[0].truncate(offset=0.25), cuts[1]], "dev": [cuts[1]]}
    for name, members in parts.items():
        (tmp_path / "shar" / name).mkdir(parents=True)
        lhotse.CutSet(members).to_shar(
            tmp_path / "shar" / name, {"recording": "flac"}, shard_size=1
        )
    found = imported("lhotse", tmp_path / "shar")
    assert [cut.text for cut in found["train"] + found["valid"]] == ["a.wav", "b.wav", "b.wav"]
    assert heard(found["train"][0]) == pytest.approx(SOUND[8000:24000], abs=1e-4)


def test_shar_never_gives_a_cut_the_audio_of_its_namesake(tmp_path, imported, cuts):
    cuts[1].id = cuts[0].id
    (tmp_path / "shar").mkdir()
    lhotse.CutSet(list(cuts)).to_shar(tmp_path / "shar", {"recording": "flac"})
    found = imported("lhotse", tmp_path / "shar")["train"]
    assert told(found) == [("a.wav", "duplicate id"), ("b.wav", "duplicate id")]
