from pathlib import Path

import numpy as np
import pytest
import torch
from rapidfuzz.distance import Levenshtein

from support.recognizers import (
    CHOICES,
    STREAMING,
    save_small,
    save_talkative,
    sherpa_transcripts,
    small_model,
)
from support.workspace import SAMPLE
from voxloom.api.export import export
from voxloom.audio.samples import read_audio
from voxloom.inference import Recognizer

onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.long
FILES = sorted(SAMPLE.glob("audio/test-00[0-3].opus"))
ZIPFORMERS = [label for label in STREAMING if "zipformer" in label]


def slow_except(quick, labels):
    return [
        pytest.param(label, marks=[] if label == quick else pytest.mark.slow) for label in labels
    ]


def offline(head):
    return [
        label for label in CHOICES if CHOICES[label]["model"] == head and label not in STREAMING
    ]


@pytest.mark.parametrize("label", slow_except("transducer", offline("transducer") + offline("ctc")))
def test_sherpa_onnx_gives_our_tokens_and_times(label, workspace, tmp_path):
    model = save_talkative(label, tmp_path / "model")
    written = workspace.voxloom("export", model).splitlines()
    assert len(written) == (3 if "ctc" in label else 5)
    assert b"voxloom/families" not in Path(written[0]).read_bytes()
    recognizer = Recognizer(model, method="greedy")
    for file, theirs in zip(FILES, sherpa_transcripts(model / "onnx", FILES), strict=True):
        ours = recognizer.transcribe(file)
        assert ours.text and " ".join(theirs.text.split()) == ours.text
        np.testing.assert_allclose(theirs.timestamps, ours.times, atol=1e-3)


@pytest.mark.parametrize("label", slow_except("conformer_ctc", offline("ctc")))
def test_the_ctc_graph_takes_any_batch_and_length(label, tmp_path):
    path, *_ = export(save_small(label, tmp_path), tmp_path / "onnx")
    session, model = onnxruntime.InferenceSession(path), small_model(label)
    for frames in [1], [28], [333, 50]:
        fbank_btm, frames_b = torch.randn(len(frames), max(frames), 80), torch.tensor(frames)
        log_probs, kept = session.run(None, {"x": fbank_btm.numpy(), "x_lens": frames_b.numpy()})
        hidden_bsd, kept_b = model.encoder(fbank_btm, frames_b)
        np.testing.assert_array_equal(kept, kept_b)
        np.testing.assert_allclose(log_probs, model.log_probs(hidden_bsd), atol=1e-4)


@pytest.mark.parametrize(
    "label",
    slow_except("streaming_transducer", [label for label in STREAMING if label not in ZIPFORMERS]),
)
def test_the_streaming_graph_driven_as_the_docs_say(label, tmp_path):
    path, *_ = export(save_small(label, tmp_path), tmp_path / "onnx")
    session, model = onnxruntime.InferenceSession(path), small_model(label)
    about = session.get_modelmeta().custom_metadata_map
    window, context, hop = (int(about[name]) for name in ("window", "context", "hop"))
    state = {
        each.name: np.zeros([1, *each.shape[1:]], np.int64 if "int" in each.type else np.float32)
        for each in session.get_inputs()[2:]
    }
    fbank_tm, parts = torch.randn(130, 80), []
    padded = np.pad(fbank_tm, [(context, window), (0, 0)])
    for first in range(0, 130, hop):
        audio = {"x": padded[None, first : first + window], "x_lens": np.array([130 - first])}
        hidden, *held = session.run(None, audio | state)
        state = dict(zip(state, held, strict=True))
        parts.append(hidden)
    finish = model.log_probs if CHOICES[label]["model"] == "ctc" else model.joiner.from_audio
    wanted = finish(model.encoder(fbank_tm[None], torch.tensor([130]))[0])
    np.testing.assert_allclose(np.concatenate(parts, 1)[:, :33], wanted, atol=1e-4)


@pytest.mark.parametrize("label", slow_except("streaming_zipformer_transducer", ZIPFORMERS))
def test_sherpa_onnx_streams_a_zipformer_in_fp32_and_int8(label, tmp_path):
    written = export(save_talkative(label, tmp_path), tmp_path / "onnx", int8=True, segment=12)
    assert b"MatMulInteger" in written[0].with_suffix(".int8.onnx").read_bytes()
    recognizer = Recognizer(tmp_path, method="greedy", segment=12)
    exact, rounded = (
        sherpa_transcripts(tmp_path / "onnx", FILES, True, kind) for kind in (".onnx", ".int8.onnx")
    )
    for file, theirs in zip(FILES, exact, strict=True):
        (stream := recognizer.stream()).accept(np.pad(read_audio(file)[0], (0, 32_000)))
        ours, size = stream.finish(), len(theirs.timestamps)
        assert size > 3 and ours.text.startswith(" ".join(theirs.text.split()))
        np.testing.assert_allclose(theirs.timestamps, ours.times[:size], atol=1e-3)
    texts = ("".join(transcript.text for transcript in found) for found in (exact, rounded))
    assert Levenshtein.normalized_similarity(*texts) > 0.7
