"""Store one shard's codec tokens, for the original audio and for each augmented copy."""

import torch

from voxloom.config.data import Codes
from voxloom.families.audio_tokenizer import load_coder
from voxloom.jobs.features import store_once
from voxloom.jobs.runner import Context
from voxloom.launch.devices import one_device


def run(context: Context, corpus: str, features: str, split: str, copies: str, shard: str) -> None:
    store = context.project.stores[corpus, features, split, copies]
    assert isinstance(store.features, Codes)
    torch.set_num_threads(context.threads)
    torch.backends.cudnn.allow_tf32 = False  # TF32 rounding would flip more near-ties between codes
    with one_device(store.paths.output) as device:
        folder = store.paths.codec(store.features.codec)
        store_once(context, store, shard, load_coder(folder, store.features.codebooks, device))
