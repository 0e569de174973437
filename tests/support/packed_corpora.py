"""Audio inside Parquet tables and tar shards."""

import io
import tarfile

import pytest
import soundfile

from support.media_files import sweep
from voxloom.config.base import Settings
from voxloom.data.preprocess import samples_of

SOUND = sweep(2, 16000)


def heard(cut):
    return samples_of(cut, 16000, Settings())


def wav(samples=SOUND):
    soundfile.write(file := io.BytesIO(), samples, 16000, format="WAV")
    return file.getvalue()


def table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow = pytest.importorskip("pyarrow")
    pytest.importorskip("pyarrow.parquet").write_table(pyarrow.Table.from_pylist(rows), path)
    return path


def tar(path, members):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path
