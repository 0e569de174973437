"""Frozen lower layers run once for each utterance, and change no loss."""

import pytest
import torch

from support import published
from support.published import batch_of, task_of
from voxloom.families import layer_cache
from voxloom.families.asr.settings import SpecAugment
from voxloom.families.layer_cache import LayerCache

FROZEN = {"parakeet": "lower", "ctc_model": "feature_extractor", "whisper": "encoder"}
NO_MASKS = SpecAugment(frequency_masks=0, time_masks=0)


@pytest.fixture(autouse=True)
def any_disk(monkeypatch):
    monkeypatch.setattr(layer_cache, "MIN_FREE_BYTES", 0)


def frozen_task(kind, folder, **arch):
    task, tokenizer = task_of(getattr(published, kind)(folder / "model"), **arch)
    layers, calls = task.model.get_submodule(FROZEN[kind]).requires_grad_(False), []
    first = next(m for m in layers.modules() if isinstance(m, torch.nn.Conv1d | torch.nn.Conv2d))
    first.register_forward_hook(lambda *_: calls.append(1))
    return task, batch_of(tokenizer), calls


@pytest.mark.parametrize("kind", FROZEN)
def test_a_stored_output_gives_the_same_loss(kind, tmp_path):
    task, batch, calls = frozen_task(kind, tmp_path, spec_augment=NO_MASKS)

    def loss(folder):
        task.backend.layer_cache = LayerCache(folder)
        calls.clear()
        return task.losses(batch, 1)[task.watch.term].item()

    plain, first = loss(None), loss(cache := tmp_path / "cache")
    assert calls and first == pytest.approx(plain, rel=1e-5)
    assert loss(cache) == first and not calls and task.backend.layer_cache.seconds_saved > 0
    next(cache.glob("*/*")).write_text("cut short")
    assert loss(cache) == first and calls
    for weight in task.model.get_submodule(FROZEN[kind]).parameters():
        weight.data *= 1.1
    assert loss(cache) == pytest.approx(loss(None), rel=1e-5) != first


def test_nothing_is_stored_of_masked_input_or_of_layers_that_train(tmp_path):
    task, batch, _ = frozen_task("whisper", tmp_path)
    task.backend.layer_cache = LayerCache(tmp_path / "cache")
    task.losses(batch, 1)
    task.model.eval().encoder.conv1.requires_grad_()
    task.losses(batch, 1)
    assert not (tmp_path / "cache").exists()


def test_it_stops_storing_at_its_limit(tmp_path, monkeypatch):
    task, batch, _ = frozen_task("parakeet", tmp_path)
    monkeypatch.setattr(layer_cache, "MAX_BYTES", 4 * 16 * (batch.frames_b[0] // 8 + 1))
    for _ in range(2):
        task.backend.layer_cache = LayerCache(tmp_path / "cache")
        task.losses(batch, 1)
    assert len(list(tmp_path.glob("cache/*/*"))) == 1
