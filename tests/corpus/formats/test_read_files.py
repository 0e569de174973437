"""An import lists every file that it read or looked for, so that the workflow notices edits."""

import json
from pathlib import Path

import pytest

from support.corpora import lay_out, manifests, tones
from voxloom.corpus import importing


def read_files(folder, **settings):
    manifests(folder, max_rejected=1, **settings)
    return json.loads((folder / "results/prepared/c/imported/test.sources.json").read_bytes())


def stamp(name):
    status = Path(name).stat() if Path(name).exists() else None
    return status and [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@pytest.mark.parametrize(
    ("kind", "place", "files", "wanted"),
    [
        (
            "table",
            "d/{t}.csv",
            {"d/{t}.csv": "audio,text\ns/a.wav,yes\ngone.wav,no"},
            {"lists": ["d/{t}.csv"], "audio": ["d/s/a.wav", "d/gone.wav"]},
        ),
        (
            "kaldi",
            "d",
            {"d/wav.scp": "a d/s/a.wav", "d/text": "a yes"},
            {
                "lists": ["d/wav.scp", "d/text", "d/segments", "d/utt2spk"],
                "audio": ["d/d/s/a.wav", "d/s/a.wav"],
            },
        ),
        (
            "folder",
            "d",
            {"d/s/a.txt": "yes"} | tones("d/b.wav"),
            {
                "lists": ["d/s/a.txt", "d/b.txt"],
                "folders": ["d", "d/s", "d/link"],
                "audio": ["d/s/a.wav"],
            },
        ),
        (
            "librispeech",
            "d",
            {"d/s/1.trans.txt": "a YES\nb NO"},
            {"lists": ["d/s/1.trans.txt"], "folders": ["d/s"], "audio": ["d/s/b.flac"]},
        ),
        (
            "ljspeech",
            "d/metadata.csv",
            {"d/metadata.csv": "s/a|yes\nb|no"},
            {"lists": ["d/metadata.csv"], "audio": ["d/s/a.wav", "d/wavs/b.wav", "d/wavs/b.flac"]},
        ),
        (
            "nemo",
            "d/m.json",
            {"d/m.json": '{"audio_filepath": "s/a.wav", "text_filepath": "t"}', "t": "yes"},
            {"lists": ["d/m.json", "d/t", "t"], "audio": ["d/s/a.wav"]},
        ),
    ],
)
def test_every_file_is_listed_with_its_stamp(tmp_path, monkeypatch, kind, place, files, wanted):
    monkeypatch.chdir(lay_out(tmp_path, files | tones("d/s/a.wav")))
    Path("elsewhere").mkdir()
    Path("d/link").symlink_to("../elsewhere")
    found = read_files(tmp_path, format=kind, splits={"test": place})
    assert found.pop("format") == 1 and list(found) == ["lists", "folders", "audio"]
    for group, stamps in found.items():
        assert set(wanted.get(group, [])) <= set(stamps)
        assert stamps == {name: stamp(name) for name in stamps}


def test_an_edit_during_the_import_leaves_the_older_stamp(tmp_path, monkeypatch):
    monkeypatch.chdir(lay_out(tmp_path, tones("a.wav") | {"t.csv": "audio,text\na.wav,yes"}))
    before, measure = stamp("a.wav"), importing.measure

    def measure_then_edit(audio, channel):
        measured = measure(audio, channel)
        audio.write_bytes(b"replaced")
        return measured

    monkeypatch.setattr(importing, "measure", measure_then_edit)
    assert read_files(tmp_path, format="table", splits={"test": "t.csv"})["audio"] == {
        "a.wav": before
    }
