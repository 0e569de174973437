"""One shard's job: decode its audio once, and store the copies that are not stored yet."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

import h5py
import numpy as np
from numpy.typing import NDArray

from voxloom import hashing
from voxloom.audio import AudioError, read_audio, resample
from voxloom.config.paths import Archive
from voxloom.config.project import ORIGINAL, Store
from voxloom.corpus.cuts import FORMAT, read_cuts
from voxloom.fbank import FRAME_SECONDS, Fbank
from voxloom.files import Record, atomic, read_json, record_writer, write_json
from voxloom.parallel import ordered_map
from voxloom.prepare.effects import make_copy

Made = tuple[NDArray[np.float16], float]  # an utterance's features, and its duration


class _Adder(Protocol):
    def __call__(self, cut: Record, made: Made) -> None: ...


def store_shard(store: Store, shard: str, threads: int) -> list[str]:
    """Returns the names of the copies that it had to make."""
    source = _digest(_cuts_of(store, shard), store.paths.output)
    missing = {
        name: archive
        for name, archive in store.archives(shard).items()
        if not archive.exists() or read_json(archive.summary)["source"] != source
    }
    rate = store.features.sample_rate
    fbank = Fbank(rate, store.features.mel_bins)

    def compute(cut: Record) -> tuple[Record, list[Made]]:
        samples = _samples_of(cut, rate)
        copies = (make_copy(samples, rate, store.copies[name], name, cut["id"]) for name in missing)
        return cut, [(fbank(copy).astype(np.float16), len(copy) / rate) for copy in copies]

    with ExitStack() as stack:
        adders = [
            stack.enter_context(_archive_writer(archive, name, source, rate))
            for name, archive in missing.items()
        ]
        for cut, copies in ordered_map(compute, _cuts_of(store, shard) if missing else (), threads):
            for add, made in zip(adders, copies, strict=True):
                add(cut, made)
    return list(missing)


def stored_cuts(stores: list[Store]) -> Iterator[Record]:
    """Where there are several corpora, each id starts with its corpus's name."""
    for store in stores:
        prefix = f"{store.corpus}/" if len(stores) > 1 else ""
        for shard in store.shards:
            for archive in store.archives(shard).values():
                for cut in read_cuts(archive.cuts):
                    cut["features"]["storage_path"] = str(archive.arrays)  # results may have moved
                    yield cut | {"id": prefix + cut["id"]}


def _cuts_of(store: Store, shard: str) -> Iterator[Record]:
    """By a hash of the recording, so an edited row disturbs one shard and a file is in one."""
    number = store.shards.index(shard)
    for cut in read_cuts(store.paths.manifest(store.corpus, store.split)):
        if hashing.number("shard", cut["recording"]["id"]) % store.shard_count == number:
            yield cut


def _digest(cuts: Iterator[Record], output: Path) -> str:
    digest = hashlib.sha256(bytes(output.absolute()))  # stored cuts name their archive's path
    for cut in cuts:
        digest.update(json.dumps(cut).encode())
    return digest.hexdigest()


def _samples_of(cut: Record, rate: int) -> NDArray[np.float32]:
    recording = cut["recording"]
    path, own_rate = Path(recording["sources"][0]["source"]), recording["sampling_rate"]
    wanted = round(cut["duration"] * own_rate)
    samples, found_rate = read_audio(path, round(cut["start"] * own_rate), wanted)
    if (len(samples), found_rate) != (wanted, own_rate):
        cure = "it is not what was imported; run `snakemake --forcerun import_corpus`"
        raise AudioError(path, "changed audio", cure)
    return resample(samples, own_rate, rate)


@contextmanager
def _archive_writer(archive: Archive, copy: str, source: str, rate: int) -> Iterator[_Adder]:
    """Lhotse's `numpy_hdf5` layout. Arrays are contiguous, so training reads them by offset."""
    archive.summary.unlink(missing_ok=True)
    total = 0
    with (
        record_writer(archive.cuts) as write,
        atomic(archive.arrays) as partial,
        h5py.File(partial, "w", locking=False) as arrays,
    ):

        def add(cut: Record, made: Made) -> None:
            nonlocal total
            total += 1
            values, duration = made
            stored = arrays.create_dataset(str(total), data=values, track_times=False)
            features = {
                "type": "kaldi-fbank",
                "num_frames": len(values),
                "num_features": values.shape[1],
                "frame_shift": FRAME_SECONDS,
                "sampling_rate": rate,
                "start": 0.0,
                "duration": duration,
                "storage_type": "numpy_hdf5",
                "storage_path": str(archive.arrays.absolute()),
                "storage_key": str(total),
                "channels": 0,
            }
            write(_stored_cut(cut, copy, features, stored.id.get_offset()))

        yield add
    write_json(archive.summary, {"format": FORMAT, "source": source, "cuts": total})


def _stored_cut(cut: Record, copy: str, features: Record, offset: int) -> Record:
    name = cut["id"] if copy == ORIGINAL else f"{cut['id']}~{copy}"
    span = {"id": name, "start": 0.0, "duration": features["duration"], "channel": 0}
    return {
        **span,
        "supervisions": [cut["supervisions"][0] | span | {"recording_id": name}],
        "features": features | {"recording_id": name},
        "custom": cut["custom"] | {"origin": cut["id"], "offset": offset},
        "type": "MonoCut",
    }
