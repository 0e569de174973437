"""Eight copies, filterbanks and storage on all cores: Lhotse's two extractors against ours."""

import multiprocessing
import os
import random
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import lhotse
import numpy as np
import scipy.fft
import torch

from corpora import make_project
from harness import compare, seconds_of
from voxloom.audio import read_audio
from voxloom.config.project import Store
from voxloom.corpus.cuts import read_cuts
from voxloom.fbank import Fbank
from voxloom.parallel import ordered_map
from voxloom.prepare.extractors import extractor_for
from voxloom.prepare.shards import store_shard
from voxloom.stages.runner import run_stage

REPEATS, CORES = 4, os.cpu_count() or 1
FLOOR = "decoding and FFTs alone"
warnings.simplefilter("ignore")


def lhotses_copies(store: Store, folder: Path) -> lhotse.CutSet:
    cuts = lhotse.CutSet.from_file(store.paths.manifest("c", "train")).to_eager()
    noises, rooms = (lhotse.RecordingSet.from_dir(folder / k, "*.wav") for k in ("noise", "rir"))
    made = []
    for name, copy in store.copies.items():
        own = cuts.modify_ids(lambda old, name=name: f"{old}-{name}")
        own = own.perturb_speed(copy.speed) if copy.speed != 1 else own
        own = own.reverb_rir(rooms) if copy.reverb else own
        if copy.noise:
            own = own.mix(lhotse.CutSet.from_manifests(noises), snr=copy.noise.snr, mix_prob=1)
        made += own.perturb_volume(copy.volume[0]) if copy.volume != (1, 1) else own
    random.Random(0).shuffle(made)  # so that its jobs get equal work
    return lhotse.CutSet(made)


def floor(store: Store) -> None:
    fbank = Fbank(16000, 80)

    def one(cut: dict) -> None:
        frames = len(read_audio(Path(cut["recording"]["sources"][0]["source"]))[0]) // fbank.hop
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


def measure(side: str) -> list[float]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        (store,) = make_project(folder, REPEATS).stores_of("e", "train")
        for stage in "import_corpus", "manifest":
            run_stage(stage, folder / "settings.json", ["c", "train"], CORES, None)
        if side == FLOOR:
            return [seconds_of(lambda: floor(store))]
        if side == "Voxloom":
            extractor = extractor_for(store.features)
            seconds = seconds_of(lambda: store_shard(store, "1-of-1", extractor, CORES))
            check(store)
            return [seconds]
        # Its quickest archive, with no compression; and forked workers, which import nothing.
        cuts, stored = lhotses_copies(store, folder), {"storage_type": lhotse.NumpyHdf5Writer}
        torch.set_num_threads(1)
        if "batch" in side:
            batched = cuts.compute_and_store_features_batch
            return [
                seconds_of(
                    lambda: batched(lhotse.Fbank(), folder / "f", num_workers=CORES, **stored)
                )
            ]
        with ProcessPoolExecutor(CORES, multiprocessing.get_context("fork")) as pool:
            options = stored | {"num_jobs": CORES, "executor": pool, "progress_bar": False}
            return [
                seconds_of(
                    lambda: cuts.compute_and_store_features(lhotse.Fbank(), folder / "f", **options)
                )
            ]


if __name__ == "__main__":
    compare(measure, ["Lhotse, cut by cut", "Lhotse, in batches", FLOOR, "Voxloom"], ["seconds"])
