"""Extracting one shard's features into HDF5 archives, and listing the stored cuts."""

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
from voxloom.util.remote import map_audio
from voxloom.util.terminal import tracked

SUMMARY_FORMAT = 2
CUTS_BETWEEN_WRITEBACKS = 16
SPARE_BYTES = 1 << 18  # for HDF5's own records, of which it holds back half as much


class _Extracted(NamedTuple):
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
    """Store the copies that are missing or stale (all, with `again`), and return their names.

    `noise` has a digest of the recordings that each copy mixes in, for the copies that do.
    """
    utterances = _digest(_cuts_of(store, shard)) + extractor.digest
    sources = {name: utterances + (noise or {}).get(name, "") for name in store.copies}
    missing = {
        name: archive
        for name, archive in store.archives(shard).items()
        if again or not _is_up_to_date(archive, sources[name])
    }
    if not missing:
        return []
    rate = extractor.rate

    def compute(cut: Cut) -> list[_Extracted]:
        samples = samples_of(cut, rate, store.features)
        copies = {n: make_copy(samples, rate, store.copies[n], n, cut.id) for n in missing}
        return [
            _Extracted(cut, n, extractor.each(copied), len(copied) / rate)
            for n, copied in copies.items()
        ]

    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(_archive_writer(archive, sources[name], extractor))
            for name, archive in missing.items()
        }
        label = f"features of {store.corpus}, {store.split}"
        cuts = tracked(_cuts_of(store, shard), label, lambda: _cut_count(store, shard))
        # One thread more than the cores, because each waits for the GIL now and then.
        copies = map_audio(compute, cuts, threads + (threads > 1), lambda cut: cut.audio.source)
        results = itertools.chain.from_iterable(copies)
        while group := list(itertools.islice(results, extractor.at_once)):
            finished = extractor.together([extracted.values for extracted in group])
            for extracted, values in zip(group, finished, strict=True):
                writers[extracted.copy](extracted._replace(values=values))
    return list(missing)


def stored_cuts(
    stores: list[Store], texts_of: Callable[[Store, str], Mapping[str, str]] = lambda *_: {}
) -> Iterator[Cut]:
    """An utterance's copies are consecutive. With several corpora, ids get a `corpus/` prefix.

    `texts_of` gives a shard's texts that replace the stored ones, by the manifest's id.
    """
    for store in stores:
        prefix = f"{store.corpus}/" if len(stores) > 1 else ""
        for shard in store.shards:
            archives, texts = store.archives(shard).values(), texts_of(store, shard)
            for copies in zip(*(read_cuts(archive.cuts) for archive in archives), strict=True):
                for cut, archive in zip(copies, archives, strict=True):
                    # The results may have moved.
                    features = cut.stored._replace(archive=str(archive.arrays))
                    text = texts.get(features.origin, cut.text)
                    yield cut._replace(id=prefix + cut.id, features=features, text=text)


def _cuts_of(store: Store, shard: str) -> Iterator[Cut]:
    shards = store.shards
    for cut in read_cuts(store.paths.manifest(store.corpus, store.split)):
        if shard_of(cut.audio.id, shards) == shard:
            yield cut


def _cut_count(store: Store, shard: str) -> int:
    return sum(1 for _ in _cuts_of(store, shard))


def _digest(cuts: Iterator[Cut]) -> str:
    """A digest of the cuts' ids, audio and labels, independent of the audio's path."""
    digest = hashlib.sha256()
    for cut in cuts:
        name = cut.features.origin if cut.features else cut.id
        fields = [name, cut.audio_digest, cut.text, cut.speaker, cut.language]
        digest.update(json.dumps(fields).encode())
    return digest.hexdigest()


def _is_up_to_date(archive: Archive, source: str) -> bool:
    if not archive.exists():
        return False
    summary = read_json(archive.summary)
    if summary["format"] > 1:
        return bool(summary["source"] == source)
    # Format 1's digest held absolute paths, so its cuts are compared instead.
    utterances = _digest(read_cuts(archive.cuts))
    return utterances + summary["source"][len(utterances) :] + summary.get("noise", "") == source


class _Reservation:
    """Allocates disk space ahead of HDF5, which crashes once a write of its own has failed."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0

    def ensure(self, size: int) -> None:
        if size + SPARE_BYTES > self._size:
            new_size = size + 2 * SPARE_BYTES + size // 16
            with self._path.open("r+b") as file:
                os.posix_fallocate(file.fileno(), self._size, new_size - self._size)
            self._size = new_size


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
) -> Iterator[Callable[[_Extracted], None]]:
    """Lhotse's `numpy_hdf5` layout. Arrays are contiguous, so training reads them by offset."""
    archive.summary.unlink(missing_ok=True)
    total, no_timestamps = 0, h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    no_timestamps.set_obj_track_times(False)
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

        def add(extracted: _Extracted) -> None:
            nonlocal total
            total += 1
            cut, copy, values, duration = extracted
            frame_seconds = extractor.hop / extractor.rate
            if values.dtype.kind == "i":  # audio is padded to a whole frame before it is stored
                duration = len(values) * frame_seconds
            reservation.ensure(arrays.id.get_filesize() + values.nbytes)
            # h5py's high-level call is slower, and other threads wait for it.
            shape, kind = h5py.h5s.create_simple(values.shape), h5py.h5t.py_create(values.dtype)
            stored = h5py.h5d.create(arrays.id, b"%d" % total, kind, shape, no_timestamps)
            stored.write(h5py.h5s.ALL, h5py.h5s.ALL, np.ascontiguousarray(values))
            if total % CUTS_BETWEEN_WRITEBACKS == 0:  # start writeback now, not all at the end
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
