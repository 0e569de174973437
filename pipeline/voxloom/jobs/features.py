"""Store one shard's features, for the original audio and for each augmented copy."""

import logging

from voxloom.config.data import Features
from voxloom.config.feature_stores import Store
from voxloom.data.cuts import FORMAT
from voxloom.data.features import Extractor, extractor_for
from voxloom.data.shards import store_shard
from voxloom.jobs.runner import Context
from voxloom.util.files import PARTIAL, read_json, remove, write_json
from voxloom.util.locks import locked
from voxloom.util.terminal import DETAIL

log = logging.getLogger(__name__)


def run(context: Context, corpus: str, features: str, split: str, copies: str, shard: str) -> None:
    store = context.project.stores[corpus, features, split, copies]
    cluster = context.project.config.cluster
    if isinstance(store.features, Features) and cluster and cluster.node_for("features").gpus:
        from voxloom.data.gpu_fbank import DeviceFilterbanks  # other such jobs need no torch
        from voxloom.launch.devices import one_device

        with one_device(store.paths.output) as device:
            store_once(context, store, shard, DeviceFilterbanks(store.features, device))
    else:
        store_once(context, store, shard, extractor_for(store.features))


def store_once(context: Context, store: Store, shard: str, extractor: Extractor) -> None:
    paths, (corpus, features, split, _) = store.paths, store.name
    noise = store.noise_digests({file.name: file.digest for file in context.inputs})
    # Experiments with different copies have different jobs, which share some archives.
    with locked(paths.prepared(corpus, features, split, "jobs", f".{shard}.lock")):
        for leftover in paths.prepared(corpus, features, split).glob(f"*/.{shard}.*{PARTIAL}"):
            remove(leftover)
        is_forced = bool(context.forced)
        computed = store_shard(store, shard, extractor, context.threads, noise, is_forced)
        archives = store.archives(shard).items()
        sources = {name: read_json(archive.summary)["source"] for name, archive in archives}
    said = "its features are stored already"
    if computed:
        said = f"computed the features of {', '.join(computed)}"
    log.info('Corpus "%s", %s shard %s: %s.', corpus, split, shard, said, extra=DETAIL)
    # Later jobs notice new features by this file's content.
    marker = {"format": FORMAT, "copies": sorted(store.copies), "sources": sources, "noise": noise}
    write_json(paths.marker(*store.name, shard), marker)
