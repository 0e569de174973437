"""Downloads, from a server of the test's own."""

import functools
import hashlib
import http.server
import io
import tarfile
import threading

import pytest

from support.workspace import SAMPLE, jobs
from voxloom.config.downloads import Download
from voxloom.corpus.download import contents_digest, download
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json


@pytest.fixture
def publish(tmp_path):
    (tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def publish(name, files):
        (tmp_path / "served" / name).write_bytes(packed := pack(files))
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        return Download(url, f"sha256:{hashlib.sha256(packed).hexdigest()}")

    yield publish
    server.shutdown()
    server.server_close()


def pack(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def test_a_corpus_is_downloaded_once_and_its_leak_is_found(workspace, publish):
    files = {}
    for split, numbers in ("train", [0, 1, 2]), ("test", [2]):
        names = [f"{split}{n}" for n in numbers]
        files[f"an4-1/etc/an4_{split}.fileids"] = "\n".join(f"s/{n}" for n in names).encode()
        files[f"an4-1/etc/an4_{split}.transcription"] = "\n".join(
            f"A ({n})" for n in names
        ).encode()
        for name in names:
            files[f"an4-1/wav/s/{name}.opus"] = (
                SAMPLE / f"audio/train-00{name[-1]}.opus"
            ).read_bytes()
    wanted = publish("an4.tar.gz", files)
    workspace.config = {
        "corpora": {"an4": {"format": "an4", "path": "data/an4", "download": dict([wanted])}}
    }
    output = workspace.snakemake("manifests")
    assert jobs(output)["download"] == 1 and "100%|" in output
    assert "left out 1 row with the same audio as a scored one" in output
    assert "test2\ttest" in workspace.project.paths.duplicates("an4").read_text()
    assert read_json(workspace.project.paths.split_summary("an4", "test"))["utterances"] == 1
    assert "Nothing to be done" in workspace.snakemake("manifests")


def test_a_wrong_or_unsafe_archive_leaves_nothing(tmp_path, publish):
    good, folder = publish("a.tgz", {"top/a": b"1"}), tmp_path / "corpus"
    for wanted, said in (
        (good._replace(checksum="md5:00"), "does not have the checksum"),
        (good._replace(checksum="contents:00"), "does not have the checksum"),
        (good._replace(url=good.url + ".gz"), "could not be downloaded.*404"),
        (publish("b.tgz", {"../../outside": b"1"}), "cannot be unpacked"),
    ):
        with pytest.raises(VoxloomError, match=said):
            download(wanted, folder)
        assert not folder.exists() and not (tmp_path / "outside").exists()
    download(good, folder)
    download(good._replace(checksum=f"contents:{contents_digest(folder)}"), tmp_path / "again")
    assert (tmp_path / "again/a").read_bytes() == b"1"


def test_aishells_inner_archives_are_unpacked(tmp_path, publish):
    inner = {"data_aishell/wav/S0002.tar.gz": pack({"train/S0002/a.wav": b"1"})}
    download(publish("data_aishell.tgz", inner), tmp_path / "corpus")
    assert [path.name for path in (tmp_path / "corpus").rglob("*.*")] == ["a.wav"]


def test_a_folder_keeps_its_files_and_gains_the_missing_ones(tmp_path, publish):
    (folder := tmp_path / "corpus/wav").mkdir(parents=True)
    (folder / "a").write_text("mine")
    download(publish("c.tgz", {"top/wav/a": b"1", "top/wav/b": b"2"}), folder.parent)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"a": "mine", "b": "2"}
