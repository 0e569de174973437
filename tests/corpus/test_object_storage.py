"""Corpora at URLs, against a real S3 server, and against the same files on the disk."""

import gzip
import http.server
import itertools
import shutil
import threading
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile

from support import object_store
from support.media_files import sweep
from support.packed_corpora import heard, table, tar, wav
from support.workspace import Workspace, jobs
from voxloom.audio.samples import read_audio
from voxloom.config.corpus import Corpus
from voxloom.config.load import validate
from voxloom.corpus.formats import read_rows
from voxloom.corpus.formats.unpack import unpacked
from voxloom.corpus.importing import to_cuts
from voxloom.data.cuts import Cut
from voxloom.util import remote
from voxloom.util.errors import VoxloomError
from voxloom.util.remote import StorageError, as_path

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("s3")]


@pytest.fixture(scope="module")
def _store(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("needs minio: conda-forge's minio-server")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with object_store.running(tmp_path_factory.mktemp("minio")) as store:
            for name, value in store.variables.items():
                patch.setenv(name, value)
            yield store


@pytest.fixture
def store(_store):
    _store.relay.fault, _store.relay.requests, _store.relay.bytes_sent = lambda _: "", [], 0
    return _store


def imported(kind, path, folder=Path("unused")):
    return list(to_cuts(unpacked(read_rows(Corpus(format=kind, path=path), "train"), folder), 2))


def lay_out(folder):
    """One small corpus in many formats, with a missing file and an empty one."""
    names = ["ann/a.wav", "ann/b c.flac", "zoë/c.mp3", "zoë/d.ogg"]
    for number, name in enumerate(names):
        (path := folder / "clips" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, sweep(1 + number / 4, 16000), 16000)
        path.with_suffix(".txt").write_text(f"word {number}")
    (folder / "empty.wav").touch()
    paths = [*(f"clips/{name}" for name in names), "gone.wav", "empty.wav"]
    (folder / "lists").mkdir()
    rows = "audio,text\n" + "".join(f"../{path},one two\n" for path in paths)
    (folder / "lists/all.csv.gz").write_bytes(gzip.compress(rows.encode()))
    (folder / "list.txt").write_text("".join(f"{path}|one two\n" for path in paths))
    (folder / "kaldi").mkdir()
    (folder / "kaldi/wav.scp").write_text("".join(f"u{n} {p}\n" for n, p in enumerate(paths)))
    (folder / "kaldi/text").write_text("".join(f"u{n} one\n" for n in range(len(paths))))
    table(folder / "hub/data/train-0.parquet", [{"audio": {"bytes": wav()}, "text": "one"}])
    (folder / "shards").mkdir()
    tar(folder / "shards/0.tar.gz", {"a.wav": wav(), "a.txt": b"one"})


@pytest.fixture(scope="module")
def both(_store, tmp_path_factory):
    lay_out(folder := tmp_path_factory.mktemp("corpus"))
    return folder, _store.uploaded(folder)


@pytest.mark.parametrize(
    ("kind", "place"),
    [
        ("table", "lists/all.csv.gz"),
        ("filelist", "list.txt"),
        ("folder", "clips"),
        ("kaldi", "kaldi"),
        ("parquet", "hub"),
        ("wenet", "shards"),
    ],
)
def test_a_format_reads_as_on_the_disk(both, kind, place, tmp_path):
    local, stored = (imported(kind, f"{root}/{place}", tmp_path) for root in both)
    assert any(isinstance(cut, Cut) for cut in stored)
    for here, there in zip(local, stored, strict=True):
        if isinstance(here, Cut):
            assert Cut.from_record(there.to_record()) == there
            assert here._replace(recording=None) == there._replace(recording=None)
            assert np.array_equal(heard(here), heard(there))
        else:
            assert (here.id, here.kind) == (there.id, there.kind)


def test_a_list_on_the_disk_names_urls(both, tmp_path):
    (listing := tmp_path / "all.csv").write_text(f"audio,text\n{both[1]}/clips/ann/a.wav,one\n")
    (cut,) = imported("table", listing)
    (source,) = cut.to_record()["recording"]["sources"]
    assert (source["type"], source["source"]) == ("url", f"{both[1]}/clips/ann/a.wav")


def test_a_folder_is_listed_in_pages_and_not_asked_for_file_by_file(store, tmp_path):
    for number in range(1100):
        (tmp_path / f"{number}.wav").write_text("a")
    folder = as_path(store.uploaded(tmp_path))
    assert all((folder / f"{number}.wav").is_file() for number in range(1100))
    assert not (folder / "1100.wav").exists() and len(store.relay.requests) < 8


@pytest.fixture
def long_recording(store, tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 16000 * 300)
    soundfile.write(path := tmp_path / "talk.wav", noise, 16000)
    return path, as_path(store.uploaded(tmp_path)) / path.name


def test_a_segment_is_read_without_its_whole_recording(store, long_recording):
    here, there = (read_audio(path, 16000 * 200, 16000)[0] for path in long_recording)
    assert np.array_equal(here, there)
    assert store.relay.bytes_sent < long_recording[0].stat().st_size / 4


def test_failed_and_cut_replies_are_asked_for_again(store, long_recording):
    faults = itertools.cycle(["refuse", "", "cut", ""])
    store.relay.fault = lambda _: next(faults)
    assert np.array_equal(*(read_audio(path)[0] for path in long_recording))


def test_a_store_that_fails_midway_stops_the_job_and_shortens_no_audio(long_recording, monkeypatch):
    assert long_recording[1].stat() and long_recording[1].open("rb")
    store = remote._store("s3", remote.os.getpid())
    monkeypatch.setattr(remote, "ATTEMPTS", 1)
    monkeypatch.setattr(store, "cat_file", Mock(side_effect=OSError("reset")))
    with pytest.raises(StorageError, match=r"talk.wav cannot be read \(reset\). Check the network"):
        read_audio(long_recording[1])


def test_a_web_server_that_fails_is_not_taken_for_a_missing_file(tmp_path, monkeypatch):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(500) if "down" in self.path else super().send_head()

    lay_out(tmp_path)
    monkeypatch.setattr(remote, "ATTEMPTS", 1)
    with http.server.HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = as_path(f"http://127.0.0.1:{server.server_port}")
        found = imported("filelist", root / "list.txt")
        assert [getattr(row, "kind", "") for row in found[3:]] == [
            "",
            "missing audio",
            "empty audio",
        ]
        with pytest.raises(StorageError):
            (root / "down.wav").is_file()
        server.shutdown()


@pytest.mark.parametrize(
    "url", ["s3://key:hush@bucket/a.csv", "https://127.0.0.1/a?Signature=hush"]
)
def test_a_secret_in_a_url_is_refused_and_not_repeated(url, tmp_path):
    (listing := tmp_path / "all.csv").write_text(f"audio,text\n{url},one\n")
    for read in (
        partial(validate, Corpus, {"format": "table", "path": url}, "config.yaml"),
        partial(imported, "table", listing),
    ):
        with pytest.raises(VoxloomError, match="may hold a secret") as refusal:
            read()
        assert "hush" not in str(refusal.value)


def test_a_project_prepares_the_same_bytes_notices_an_edit_and_stores_no_secret(
    store, workspace, tmp_path, monkeypatch
):
    def archives(project):
        return [path.read_bytes() for path in sorted(project.results.rglob("*.h5"))]

    workspace.snakemake("prepare")
    url, team = store.uploaded(workspace.folder / "sample"), Workspace.create(tmp_path / "team")
    shutil.rmtree(team.folder / "sample")
    splits = {split: f"{url}/{split}.csv" for split in ("train", "valid", "test")}
    team.config["corpora"]["digits"]["splits"] = splits
    output = team.snakemake("prepare")
    assert archives(team) == archives(workspace) != []

    clip = f"{url}/audio/train-000.opus"
    store.files.pipe(clip, same := store.files.cat(clip))
    assert not jobs(team.snakemake("prepare", "-n"))
    store.files.pipe(clip, same[:-1] + bytes([same[-1] ^ 1]))
    assert jobs(team.snakemake("prepare", "-n"))["import_corpus"] == 1

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", wrong := store.secret + "0")
    output += (refusal := team.snakemake("prepare", ok=False))
    assert f"{url}/train.csv cannot be read" in refusal and "Check your credentials" in refusal
    for path in filter(Path.is_file, team.folder.rglob("*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert wrong[:-1].encode() not in content + output.encode(), path
