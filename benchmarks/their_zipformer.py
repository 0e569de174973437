"""The `zipformer` package, which is icefall's model with no k2, as an oracle and as a peer."""

import contextlib
import importlib
import sys
import types
from pathlib import Path
from typing import Any

# `make .venv/peers/oracles` puts it there.
FOLDER = next(Path(__file__).parents[1].glob(".venv/peers/lib/*/site-packages/zipformer"), None)


def module(name: str) -> Any:
    """Its top package and its helpers import much that the model does not need."""
    stand_ins = {
        "zipformer": {"__path__": [str(FOLDER)]},
        "zipformer.utils": {
            "torch_autocast": lambda *_, **__: contextlib.nullcontext(),
            "make_pad_mask": _pad_mask,
            **dict.fromkeys(["fix_random_seed", "pad_sequences"]),
        },
        "atdataset": dict.fromkeys(["SpecAugment", "time_warp"]),
    }
    for stand_in, names in stand_ins.items():
        vars(sys.modules.setdefault(stand_in, types.ModuleType(stand_in))).update(names)
    return importlib.import_module(f"zipformer.modules.{name}")


def _pad_mask(lengths: Any, size: int = 0) -> Any:
    return lengths.new_ones(max(size, lengths.max())).cumsum(0) > lengths[:, None]


def model(**changes: Any) -> Any:
    """The published small model, with a CTC head."""
    small = {
        **{"downsampling_factor": "1,2,4,8,4,2", "num_encoder_layers": "2", "pos_dim": 48},
        **{"encoder_dim": "192,256,256,256,256,256", "encoder_unmasked_dim": "192"},
        **{"feedforward_dim": "512,768,768,768,768,768", "num_heads": "4,4,4,8,4,4"},
        **{"query_head_dim": "32", "pos_head_dim": "4", "value_head_dim": "12"},
        **{"cnn_module_kernel": "31,31,15,15,15,31", "use_ctc": True, "use_transducer": False},
        **{"chunk_size": "16", "left_context_frames": "128"},
    }
    return module("model").AsrModel(**small | changes)
