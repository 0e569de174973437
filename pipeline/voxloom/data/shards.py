"""One shard's job: decode its audio once, and store the copies that are not stored yet."""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from voxloom.config.feature_stores import ORIGINAL, Store
from voxloom.config.paths import Archive, shard_of
from voxloom.data.augment import make_copy
from voxloom.data.cuts import Cut, StoredFeatures, read_cuts
from voxloom.data.features import Extractor
from voxloom.data.preprocess import samples_of
from voxloom.util.files import atomic, read_json, record_writer, write_json
from voxloom.util.terminal import tracked
from voxloom.util.threads import ordered_map

SUMMARY_FORMAT = 2
CUTS_BETWEEN_WRITEBACKS = 16
SPARE_BYTES = 1 << 18  # for HDF5's own records, of which it holds back half as much


class _Made(NamedTuple):
    cut: Cut
    copy: str
    values: NDArray[Any]
    seconds: float


def store_shard(
    store: Store,
    shard: str,
    extractor: Extractor,
    threads: int,
    noise: Mapping[str, str] | None = None,
    again: bool = False,
) -> list[str]:
    """Returns the names of the copies that it had to make: with `again`, all.

    `noise` has a digest of the recordings that each copy mixes in, for the copies that do.
    """
    utterances = _digest(_cuts_of(store, shard)) + extractor.digest
    sources = {name: utterances + (noise or {}).get(name, "") for name in store.copies}
    missing = {
        name: archive
        for name, archive in store.archives(shard).items()
        if again or not _is_made_from(archive, sources[name])
    }
    rate = extractor.rate

    def compute(cut: Cut) -> list[_Made]:
        samples = samples_of(cut, rate, store.features)
        copies = {n: make_copy(samples, rate, store.copies[n], n, cut.id) for n in missing}
        return [
            _Made(cut, n, extractor.each(copied), len(copied) / rate)
            for n, copied in copies.items()
        ]

    with ExitStack() as stack:
        adders = {
            name: stack.enter_context(_archive_writer(archive, sources[name], extractor))
            for name, archive in missing.items()
        }
        label = f"features of {store.corpus}, {store.split}"
        cuts = (
            tracked(_cuts_of(store, shard), label, lambda: _size(store, shard)) if missing else ()
        )
        # One thread more than the cores, because each waits for the GIL now and then.
        coming = itertools.chain.from_iterable(ordered_map(compute, cuts, threads + (threads > 1)))
        while group := list(itertools.islice(coming, extractor.at_once)):
            finished = extractor.together([made.values for made in group])
            for made, values in zip(group, finished, strict=True):
                adders[made.copy](made._replace(values=values))
    return list(missing)


def stored_cuts(stores: list[Store]) -> Iterator[Cut]:
    """An utterance's copies come together. With several corpora, an id starts with its own."""
    for store in stores:
        prefix = f"{store.corpus}/" if len(stores) > 1 else ""
        for shard in store.shards:
            archives = store.archives(shard).values()
            for copies in zip(*(read_cuts(archive.cuts) for archive in archives), strict=True):
                for cut, archive in zip(copies, archives, strict=True):
                    # The results may have moved.
                    here = cut.stored._replace(archive=str(archive.arrays))
                    yield cut._replace(id=prefix + cut.id, features=here)


def _cuts_of(store: Store, shard: str) -> Iterator[Cut]:
    shards = store.shards
    for cut in read_cuts(store.paths.manifest(store.corpus, store.split)):
        if shard_of(cut.audio.id, shards) == shard:
            yield cut


def _size(store: Store, shard: str) -> int:
    return sum(1 for _ in _cuts_of(store, shard))


def _digest(cuts: Iterator[Cut]) -> str:
    """Of what an archive's cuts say and sound like, wherever their audio lies."""
    digest = hashlib.sha256()
    for cut in cuts:
        name = cut.features.origin if cut.features else cut.id
        digest.update(
            json.dumps([name, cut.audio_digest, cut.text, cut.speaker, cut.language]).encode()
        )
    return digest.hexdigest()


def _is_made_from(archive: Archive, source: str) -> bool:
    if not archive.exists():
        return False
    summary = read_json(archive.summary)
    if summary["format"] > 1:
        return bool(summary["source"] == source)
    # Format 1's digest held absolute paths, so its cuts are compared instead.
    stored = (
        _digest(read_cuts(archive.cuts)) + summary["source"][hashlib.sha256().digest_size * 2 :]
    )
    return bool(stored + summary.get("noise", "") == source)


class _Reservation:
    """Allocates disk space ahead of HDF5, which crashes once a write of its own has failed."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0

    def ensure(self, size: int) -> None:
        if size + SPARE_BYTES > self._size:
            wanted = size + 2 * SPARE_BYTES + size // 16
            with self._path.open("r+b") as file:
                os.posix_fallocate(file.fileno(), self._size, wanted - self._size)
            self._size = wanted


@contextmanager
def _hdf5_file(path: Path) -> Iterator[tuple[h5py.File, _Reservation]]:
    path.touch()
    _Reservation(path).ensure(0)  # creating the file writes, too
    with h5py.File(path, "w", locking=False) as arrays:
        reservation = _Reservation(path)
        reservation.ensure(0)
        yield arrays, reservation
        arrays.flush()
        size = arrays.id.get_filesize()
    os.truncate(path, size)


@contextmanager
def _archive_writer(
    archive: Archive, source: str, extractor: Extractor
) -> Iterator[Callable[[_Made], None]]:
    """Lhotse's `numpy_hdf5` layout. Arrays are contiguous, so training reads them by offset."""
    archive.summary.unlink(missing_ok=True)
    total, timeless = 0, h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    timeless.set_obj_track_times(False)
    with (
        record_writer(archive.cuts) as write,
        atomic(archive.arrays) as partial,
        _hdf5_file(partial) as (arrays, reservation),
    ):
        # Left to grow, HDF5's cache of its own records takes tens of MB for each archive.
        cache = arrays.id.get_mdc_config()
        cache.set_initial_size = True
        cache.min_size = cache.initial_size = cache.max_size = 1 << 17
        arrays.id.set_mdc_config(cache)

        def add(made: _Made) -> None:
            nonlocal total
            total += 1
            cut, copy, values, duration = made
            frame_seconds = extractor.hop / extractor.rate
            if values.dtype.kind == "i":  # audio is filled up to a whole frame before it is stored
                duration = len(values) * frame_seconds
            reservation.ensure(arrays.id.get_filesize() + values.nbytes)
            # h5py's high-level call is slower, and other threads wait for it.
            shape, kind = h5py.h5s.create_simple(values.shape), h5py.h5t.py_create(values.dtype)
            stored = h5py.h5d.create(arrays.id, b"%d" % total, kind, shape, timeless)
            stored.write(h5py.h5s.ALL, h5py.h5s.ALL, np.ascontiguousarray(values))
            if total % CUTS_BETWEEN_WRITEBACKS == 0:  # the disk works now, not all at the end
                os.posix_fadvise(arrays.id.get_vfd_handle(), 0, 0, os.POSIX_FADV_DONTNEED)
            features = StoredFeatures(
                *(extractor.kind, len(values), values.shape[1], frame_seconds, extractor.rate),
                *(str(archive.arrays.absolute()), str(total), stored.get_offset(), cut.id, copy),
            )
            write(stored_cut(cut, duration, features).to_record())

        yield add
    write_json(archive.summary, {"format": SUMMARY_FORMAT, "source": source, "cuts": total})


def stored_cut(cut: Cut, duration: float, features: StoredFeatures) -> Cut:
    """One copy of a manifest's cut, as an archive lists it."""
    name = cut.id if features.copy == ORIGINAL else f"{cut.id}~{features.copy}"
    return cut._replace(
        id=name, start=0.0, duration=duration, channel=0, recording=None, features=features
    )
