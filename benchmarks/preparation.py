"""From raw files to eight copies of stored filterbanks: Lhotse's two extractors against ours."""

import csv
import multiprocessing
import os
import random
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import lhotse
import numpy as np
import scipy.fft
import torch

from corpora import make_project
from harness import take_turns
from voxloom.audio.fbank import Fbank
from voxloom.audio.samples import read_audio
from voxloom.config.feature_stores import Store
from voxloom.data.cuts import Cut, read_cuts
from voxloom.data.features import extractor_for
from voxloom.data.shards import store_shard
from voxloom.jobs.runner import run_job
from voxloom.util.files import remove
from voxloom.util.threads import ordered_map

REPEATS, CORES = 2, os.cpu_count() or 1
STORED = {"storage_type": lhotse.NumpyHdf5Writer}  # its quickest archive, with no compression
SCRATCH = TemporaryDirectory()
warnings.simplefilter("ignore")


def lhotses_import(folder: Path) -> lhotse.CutSet:
    """As its recipes do it. It reads each file's header, where ours decodes and checks it all."""
    with (folder / "train.csv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    recordings = [lhotse.Recording.from_file(row["audio"], row["id"]) for row in rows]
    supervisions = (
        lhotse.SupervisionSegment(
            recording.id, recording.id, 0, recording.duration, text=row["text"]
        )
        for recording, row in zip(recordings, rows, strict=True)
    )
    cuts = lhotse.CutSet.from_manifests(
        lhotse.RecordingSet(recordings), lhotse.SupervisionSet.from_segments(supervisions)
    )
    cuts.to_file(Path(mkdtemp(dir=folder)) / "cuts.jsonl.gz")
    return cuts


def our_import(folder: Path) -> None:
    remove(folder / "results/settings/splits")  # each turn is a first one
    for stage, *split in ("import_corpus", "train"), ("draw_splits",), ("manifest", "train"):
        run_job(stage, folder / "settings.json", ["c", *split], CORES, None)


def lhotses_copies(store: Store, folder: Path) -> lhotse.CutSet:
    cuts = lhotses_import(folder)
    noises, rooms = (lhotse.RecordingSet.from_dir(folder / k, "*.wav") for k in ("noise", "rir"))
    all_copies = []
    for name, copy in store.copies.items():
        copied = cuts.modify_ids(lambda old, name=name: f"{old}-{name}")
        copied = copied.perturb_speed(copy.speed) if copy.speed != 1 else copied
        copied = copied.reverb_rir(rooms) if copy.reverb else copied
        if copy.noise:
            copied = copied.mix(
                lhotse.CutSet.from_manifests(noises), snr=copy.noise.snr, mix_prob=1
            )
        all_copies += copied.perturb_volume(copy.volume[0]) if copy.volume != (1, 1) else copied
    random.Random(0).shuffle(all_copies)  # so that its jobs get equal work
    return lhotse.CutSet(all_copies)


def floor(store: Store, folder: Path) -> None:
    fbank = Fbank(16000, 80)

    def one(cut: Cut) -> None:
        frames = len(read_audio(cut.audio.source)[0]) // fbank.hop
        padded = np.ones((frames, fbank.fft_size), np.float32)
        for _ in store.copies:
            scipy.fft.rfft(padded)

    list(ordered_map(one, read_cuts(store.paths.manifest("c", "train")), CORES))


def check(store: Store) -> None:
    """What we stored is what Lhotse computes, and it opens it."""
    stored = lhotse.CutSet.from_file(store.archives("1-of-1")["original"].cuts)
    cuts = lhotse.CutSet.from_file(store.paths.manifest("c", "train")).subset(first=20)
    for cut, ours in zip(cuts, stored, strict=False):
        np.testing.assert_allclose(
            ours.load_features(), cut.compute_features(lhotse.Fbank()), atol=0.02
        )


def prepared(side: Callable[[Store, Path], object]) -> Callable[[], object]:
    folder = Path(SCRATCH.name)
    (store,) = make_project(folder, REPEATS).stores_of("e", "train")
    our_import(folder)
    torch.set_num_threads(1)
    if side is ours:
        ours(store, folder)
        check(store)
    return partial(side, store, folder)


def ours(store: Store, folder: Path) -> None:
    """The last turn's files are set aside, as Lhotse's are: deleting them would be timed."""
    for archive in store.archives("1-of-1").values():
        if archive.exists():
            archive.arrays.rename(Path(mkdtemp(dir=folder)) / "old")
    our_import(folder)
    store_shard(store, "1-of-1", extractor_for(store.features), CORES)


def cut_by_cut(store: Store, folder: Path) -> None:
    """With forked workers, which import nothing."""
    cuts, place = lhotses_copies(store, folder), mkdtemp(dir=folder)
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("fork")) as pool:
        options = {"num_jobs": CORES, "executor": pool, "progress_bar": False}
        cuts.compute_and_store_features(lhotse.Fbank(), place, **options, **STORED)


def in_batches(store: Store, folder: Path) -> None:
    cuts, place = lhotses_copies(store, folder), f"{mkdtemp(dir=folder)}/features"
    options = {"batch_duration": 100, "num_workers": CORES}
    cuts.compute_and_store_features_batch(lhotse.Fbank(), place, **options, **STORED)


if __name__ == "__main__":
    sides = {"Lhotse, cut by cut": cut_by_cut, "Lhotse, in batches": in_batches}
    sides |= {"decoding and FFTs alone": floor, "Voxloom": ours}
    take_turns({name: partial(prepared, side) for name, side in sides.items()}, "seconds")
