"""Small random published models in half precision: on a GPU, and with the CPU standing in."""

from functools import partial

import pytest
import torch

from support import published
from voxloom.config.text import Text
from voxloom.families import recognizer
from voxloom.families.backend import backend_for
from voxloom.families.spec import ModelSpec
from voxloom.training.gradients import Gradients
from voxloom.training.precision import Precision

MAKERS = {
    "whisper": published.whisper,
    "wav2vec2": published.ctc_model,
    **{head: partial(published.parakeet, head=head) for head in ("tdt", "ctc")},
    **{name: getattr(published, name) for name in ("moonshine", "w2v_bert", "qwen3_asr")},
}
pytestmark = pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)


def backend_of(folder):
    spec = ModelSpec.load(folder)
    text = Text(**spec.tokenizer.normalizer.settings.model_dump() | {"rules": 2, "language": "en"})
    return backend_for(ModelSpec(spec.settings, spec.tokenizer.with_text(text), 30))


@pytest.mark.parametrize("name", MAKERS)
def test_the_gradient_follows_the_cpus(name, device, tmp_path):
    backend = backend_of(folder := MAKERS[name](tmp_path))

    def gradient(place, precision):
        backend.start_from(folder, (task := backend.task("", 0)).modules, "")
        task.place(place := torch.device(place), torch.float32)
        task.modules["model"].eval()  # no dropout
        for module in task.modules["model"].modules():
            module.training |= isinstance(module, torch.nn.RNNBase)  # which cuDNN asks for
        gradients = Gradients(task, Precision(precision, place))
        counts = {term.per: 1 for term in task.terms(1).values()}
        gradients.add(published.batch_of(backend.spec.tokenizer), counts, 1)
        return gradients.of["model"].cpu()

    wanted, has_bf16 = (
        gradient("cpu", "fp32"),
        device == "cpu" or torch.cuda.is_bf16_supported(False),
    )
    for precision, tolerance in [("fp32", 0.03), ("bf16", 0.3)][: 1 + has_bf16]:
        assert (gradient(device, precision) - wanted).norm() < tolerance * wanted.norm()


@pytest.mark.parametrize("name", ["whisper", "wav2vec2"])
def test_decoding_in_half_precision_starts_as_in_full(name, device, tmp_path, monkeypatch):
    backend = backend_of(folder := MAKERS[name](tmp_path))
    settings, languages = backend.spec.settings.family.decode(), ["en"] * len(published.AUDIO)

    def starts(place):
        model = backend.load(folder, place)
        with backend.running(model):
            return [text[:3] for text in backend.texts(model, published.AUDIO, languages, settings)]

    wanted = starts("cpu")
    if device == "cpu":
        monkeypatch.setattr(recognizer, "half_precision", lambda _: torch.float16)
    assert any(wanted) and starts(device) == wanted
