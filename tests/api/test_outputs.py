"""Commands that write where the user says replace only what Voxloom wrote there."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from support.recognizers import save_small, small_backend, small_model
from support.untrained import saved
from support.workspace import ROOT
from voxloom.api.export import export
from voxloom.cli.app import synthesize
from voxloom.cli.clean import unused
from voxloom.cli.projects import make_project
from voxloom.cli.transcribe import Request, transcribe_all
from voxloom.config.paths import Paths
from voxloom.inference import Transcript, VoxloomError
from voxloom.project.loading import project_of
from voxloom.util import locks
from voxloom.workflow.protection import protect_reports


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that have been written. They are stand-ins, as a real one takes half a minute."""
    written = []

    def save_graph(*arguments):
        written.append(path := arguments[-1])
        path.write_text(f"graph {len(written)}, voxloom_format")

    def quantized(path):
        return Path(shutil.copy(path, path.with_suffix(".int8.onnx")))

    monkeypatch.setattr("voxloom.families.asr.export.save_graph", save_graph)
    monkeypatch.setattr("voxloom.families.vits.export.save_graph", save_graph)
    monkeypatch.setattr("voxloom.api.export._quantized", quantized)
    monkeypatch.setattr("voxloom.families.vits.export.Runtimes._entries", lambda _: {})
    return written


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("model", "name"),
    [
        *(("conformer_ctc", name) for name in ("model.onnx", "tokens.txt", "model.int8.onnx")),
        ("transducer", "joiner.onnx"),
        *(("vits", name) for name in ("m.onnx", "m.onnx.json", "lexicon.txt")),
    ],
)
def test_export_refuses_a_users_file_before_it_does_any_work(tmp_path, graphs, model, name):
    (output := tmp_path / "app").mkdir()
    (output / name).write_text("mine")
    with pytest.raises(VoxloomError, match=f"has {name}, which Voxloom did not write"):
        export(saved(model, tmp_path / "m"), output, int8=True)
    assert contents(output) == {name: b"mine"} and not graphs


@pytest.mark.parametrize(
    "label", ["conformer_ctc", "streaming_zipformer_transducer", "streaming_transducer"]
)
def test_a_recogniser_knows_its_graphs_names_beforehand(label):
    backend = small_backend(label)
    names = [f"{graph.name}.onnx" for graph in backend.graphs(small_model(label))]
    assert backend.export_names(Path()) == [*names, "tokens.txt"]


def test_export_replaces_its_own_files_until_they_are_edited(tmp_path, graphs):
    model, output = save_small("conformer_ctc", tmp_path / "m"), tmp_path / "app"
    export(model, output, int8=True)
    (output / "vad.onnx").write_text("mine")
    assert export(model, output) == [output / n for n in ("model.onnx", "tokens.txt", "README.md")]
    assert (output / "model.onnx").read_text().startswith("graph 2")
    assert [path.name for path in output.glob("set-aside/*/*")] == ["model.int8.onnx"]
    (output / "tokens.txt").write_text("edited")
    before = contents(output)
    with pytest.raises(VoxloomError, match=r"has tokens\.txt, which"):
        export(model, output)
    assert contents(output) == before and before["vad.onnx"] == b"mine"


def test_a_users_readme_stays_and_the_card_goes_beside_it(tmp_path, graphs):
    (output := tmp_path / "app").mkdir()
    (output / "README.md").write_text("mine")
    card = export(save_small("conformer_ctc", tmp_path / "m"), output)[-1]
    assert (output / "README.md").read_text() == "mine" and card.name == "README.voxloom.md"
    assert "from_zipformer_ctc" in card.read_text()


def test_an_export_of_the_last_release_is_replaced_and_what_differs_is_kept(tmp_path, graphs):
    model, output = saved("vits", tmp_path / "m"), tmp_path / "app"
    export(model, output)
    (output / ".voxloom-export.json").unlink()
    (output / "lexicon.txt").write_text("my words")
    export(model, output)
    kept = {path.name: path.read_text() for path in output.glob("set-aside/*/*")}
    assert kept == {"lexicon.txt": "my words", "m.onnx": "graph 1, voxloom_format"}


def test_an_export_into_the_model_itself_leaves_the_model_whole(tmp_path, graphs):
    recogniser, voice = saved("conformer_ctc", tmp_path / "a"), saved("vits", tmp_path / "b")
    assert export(recogniser, recogniser)[0].exists()
    before = contents(voice)
    with pytest.raises(VoxloomError, match=r"has tokens\.txt, which"):
        export(voice, voice)
    assert contents(voice) == before


def test_synthesize_replaces_only_its_own_takes(tmp_path):
    voice, take = str(ROOT / "tests/stored/1/vits"), tmp_path / "take.wav"
    takes = set()
    take.touch()
    for seed in 0, 1:
        synthesize(voice, "two", take, "bo", times=tmp_path / "take.srt", seed=seed)
        takes.add(take.read_bytes())
    assert len(takes) == 2
    for name in "mine.wav", "mine.srt", "take.wav":
        (tmp_path / name).write_text("mine")
    os.mkfifo(tmp_path / "pipe")
    before = contents(tmp_path)
    for output, times in ("mine.wav", ""), ("new.wav", "mine.srt"), ("take.wav", ""), ("pipe", ""):
        with pytest.raises(VoxloomError, match="is left as it is"):
            synthesize(voice, "two", tmp_path / output, "bo", times=times and tmp_path / times)
    assert contents(tmp_path) == before


class Deaf:
    def transcribe(self, path, *options):
        return Transcript("one\ttwo", [], [])


def test_transcribe_prints_one_line_for_a_name_with_any_characters(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "a\tb.wav", "c\nd\x1b.wav", "e\u2028f.wav", "g\\h.wav":
        shutil.copy(ROOT / "sample/audio/test-000.opus", name)
    assert transcribe_all(Request(Deaf, "text"), ["."], None)
    names = [r"a\tb.wav", r"c\nd\x1b.wav", r"e\u2028f.wav", r"g\h.wav"]
    assert capsys.readouterr().out.splitlines() == [f"{name}\tone\\ttwo" for name in names]
    for output in None, Path("out"):
        assert transcribe_all(Request(Deaf, "json"), ["."], output)
        assert len(capsys.readouterr().out.splitlines()) == 4


def test_transcribe_gives_each_long_name_its_output(tmp_path, capsys):
    stems = ["a" * 250, "b" * 251, "b" * 250 + "c", "语" * 83]
    for stem in stems:
        shutil.copy(ROOT / "sample/audio/test-000.opus", tmp_path / f"{stem}.wav")
    assert transcribe_all(Request(Deaf, "json"), [str(tmp_path)], tmp_path / "out")
    written = list(map(Path, capsys.readouterr().out.splitlines()))
    assert len(set(written)) == 4 and set(written) == set((tmp_path / "out").iterdir())
    assert written[0].name == f"{stems[0]}.json"


def test_init_writes_through_no_link(tmp_path):
    (tmp_path / "config.yaml").symlink_to("elsewhere")
    with pytest.raises(VoxloomError, match=r"already has config\.yaml"):
        make_project(tmp_path)


def test_a_users_report_is_set_aside(tmp_path):
    paths = Paths(tmp_path)
    paths.report.write_text("mine")
    protect_reports(paths, "config")
    assert [path.read_text() for path in tmp_path.glob("set-aside/*/report.html")] == ["mine"]
    shutil.copy(ROOT / "pipeline/voxloom/evaluation/report/page.html", paths.report)
    protect_reports(paths, "config")
    assert paths.report.exists()


def test_clean_leaves_files_that_only_look_like_voxlooms(tmp_path):
    ours = ["+lms/a-0123456789/lm.arpa", "+models/a-0123456789/config.json", "old/checked.json"]
    mine = ["+lms/a-0123456789/mine.arpa", "+models/a-0123456789/notes.txt", "raw/splits/a.json"]
    for name in ours + mine:
        (path := tmp_path / "prepared" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"format": 1}' if name in ours else "[1]")
    corpora = {"digits": {"format": "table", "path": "all.csv"}}
    found, _ = unused([project_of({"output": tmp_path, "corpora": corpora})])
    assert sorted(file for files in found.values() for file in files) == [
        tmp_path / "prepared" / name for name in ours
    ]


def test_a_lock_is_looked_at_on_a_read_only_mount(tmp_path, monkeypatch):
    lock, usual_open = tmp_path / ".lock", Path.open

    def read_only(path, mode="r", *arguments, **named):
        if mode not in ("r", "rb"):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return usual_open(path, mode, *arguments, **named)

    with locks.locked(lock):
        monkeypatch.setattr(Path, "open", read_only)
        assert locks.is_locked(lock)
    assert not locks.is_locked(lock)
