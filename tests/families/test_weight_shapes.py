"""`weight_shapes` differs between two settings exactly when the built models' weights do."""

import pytest
import torch

from support.untrained import backend_of
from support.workspace import experiment
from voxloom.families.backend import backend_for
from voxloom.families.spec import ModelSpec

HIFIGAN = {"decoder": "hifigan", "upsample_rates": [8, 16], "upsample_kernels": [16, 16]}
BLOCKS = {"block_kernels": [3], "block_dilations": [[1, 3]]}
OTHER_VALUES = {
    "decoder": ["hifigan", "istft"],
    "upsample_rates": [(16, 8)],
    "upsample_kernels": [(16, 32)],
    "block_kernels": [(5,)],
    "block_dilations": [((1, 5),), ((1, 3, 5),)],
    "periods": [(2, 5)],
    "prompt": ["none", "prefix"],
    "kernel": [1, 5],
    "text_kernel": [1, 3],
}


def other_values(key, value):
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    return [not value if isinstance(value, bool) else 2 * value or 0.5]


@pytest.mark.parametrize(
    ("model", "arch"),
    [
        *(
            (model, HIFIGAN | BLOCKS | {"decoder": decoder})
            for model in ("vits", "codec")
            for decoder in ("hifigan", "istft")
        ),
        ("valle", {}),
    ],
)
def test_weight_shapes_change_exactly_when_the_weights_do(model, arch):
    features = {"features": {"sample_rate": 8000, "hop": 128}} if arch else {}
    spec = backend_of(model, arch=experiment(model)["arch"] | arch, **features).spec

    def declared_and_built(changes):
        arch = spec.settings.arch.model_copy(update=changes)
        settings = spec.settings.model_copy(update={"arch": arch})
        changed = ModelSpec(settings, spec.tokenizer, 5.0, spec.speakers, spec.codec)
        with torch.random.fork_rng([]):
            weights = (backend := backend_for(changed)).build().state_dict()
        taken = (key for key in weights if not key.startswith(backend.fitted_after_training))
        return settings.family.weight_shapes(arch), {key: weights[key].shape for key in taken}

    (declared, built), changing = declared_and_built({}), set()
    for key, value in spec.settings.arch:
        for other in other_values(key, value):
            new_declared, new_built = declared_and_built({key: other})
            assert (new_declared == declared) == (new_built == built), (key, other)
            changing |= {key} if new_built != built else set()
    assert changing == set(declared)
