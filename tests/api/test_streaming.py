"""Streaming equals the training-time pass, and audio of any length takes bounded memory."""

import sys

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.recognizers import STREAMING, save_small, small_backend, small_model
from support.untrained import backend_of, randomized
from support.workspace import SAMPLE
from voxloom.audio.fbank import Fbank, FbankStream
from voxloom.audio.samples import read_audio, resample
from voxloom.families.asr.backend import EncoderStream
from voxloom.families.asr.encoders.base import Draws
from voxloom.families.backend import backend_for
from voxloom.inference import Recognizer
from voxloom.util.errors import VoxloomError

MODEL = "streaming_transducer"
SPEECH = np.concatenate([read_audio(SAMPLE / f"audio/test-00{n}.opus")[0] for n in range(5)])
chunkings = st.lists(st.integers(0, 9000), min_size=1, max_size=12).map(np.cumsum)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {label: save_small(label, tmp_path_factory.mktemp(label)) for label in STREAMING}


@pytest.fixture
def folder(folders):
    return folders[MODEL]


def streamed(encoder, chunks, finish=True):
    frames, stream = FbankStream(Fbank(16000, 80)), EncoderStream(encoder)
    parts = [part for chunk in chunks for part in stream.accept(torch.tensor(frames.accept(chunk)))]
    parts += stream.accept(torch.tensor(frames.finish()), last=True) if finish else []
    return torch.cat([torch.zeros(1, 0, 32), *parts], dim=1)


def whole(encoder, samples):
    fbank_tm = torch.tensor(Fbank(16000, 80)(samples))
    return encoder(fbank_tm[None], torch.tensor([len(fbank_tm)]))[0]


@pytest.mark.parametrize("label", [MODEL, "streaming_conformer_ctc"])
@given(
    chunkings,
    st.integers(80, len(SPEECH)),
    st.sampled_from([(7, 14, 5, 2, 2), (1, 1, 1, 0, 0), (3, 4, 9, 5, 6)]),
)
def test_any_chunking_gives_the_training_time_output(label, cuts, length, spans):
    names = "segment", "left_context", "kernel", "look_ahead", "memory"
    known = type(small_backend(label).arch).model_fields
    arch = {name: value for name, value in zip(names, spans, strict=True) if name in known}
    encoder, samples = randomized(small_backend(label, **arch).build()).encoder, SPEECH[:length]
    torch.testing.assert_close(
        streamed(encoder, np.split(samples, cuts)), whole(encoder, samples), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("segment", [6, 12])
@given(chunkings, st.integers(1600, len(SPEECH)))
def test_a_zipformer_streams_as_it_trains_at_each_segment_size(segment, cuts, length):
    backend = small_backend("streaming_zipformer_ctc")
    trained, samples = randomized(backend.build()).encoder, SPEECH[:length]
    spec = backend.spec.for_decoding(backend.spec.settings.family.decode(segment=segment))
    encoder, fbank_tm = randomized(backend_for(spec).build()).encoder, Fbank(16000, 80)(samples)
    trained.arch = trained.arch.model_copy(update={"settle_steps": 0})
    draws = Draws(torch.zeros(1), trained.arch.segments.index(segment))
    wanted, _ = trained(torch.tensor(fbank_tm)[None], torch.tensor([len(fbank_tm)]), None, draws)
    found = streamed(encoder, np.split(samples, cuts))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("method", ["greedy", "beam"])
@pytest.mark.parametrize("label", STREAMING)
@settings(max_examples=4)
@given(chunkings)
def test_any_chunking_gives_the_same_text_and_times(folders, label, method, cuts):
    backend, model = small_backend(label, decode={"method": method}), small_model(label)
    hidden_bsd = whole(model.encoder, SPEECH)
    (wanted,) = backend.search(
        model, hidden_bsd, torch.tensor([hidden_bsd.shape[1]]), backend.spec.settings.decode
    )
    stream = Recognizer(folders[label], method=method).stream()
    partials = [stream.accept(chunk) for chunk in np.split(SPEECH, cuts)]
    final = stream.finish()
    assert len(wanted) > 20 and final.text == backend.spec.tokenizer.decode(t for t, *_ in wanted)
    assert final.times == pytest.approx([0.04 * frame for _, frame, *_ in wanted])
    assert partials[-1] and (method == "beam" or all(map(final.text.startswith, partials)))


@pytest.mark.parametrize("label", STREAMING)
def test_the_reported_latency_is_the_real_one(label):
    samples = round(small_backend(label).facts()["algorithmic_latency_ms"] * 16)
    encoder = small_model(label).encoder
    assert samples <= 400 * 16
    assert streamed(encoder, [SPEECH[: samples - 1]], finish=False).shape[1] == 0
    assert streamed(encoder, [SPEECH[:samples]], finish=False).shape[1] == encoder.hop // 4


def test_a_conformer_frame_sees_its_segment_and_left_context_and_no_more():
    arch = {"layers": 1, "kernel": 1, "segment": 4, "left_context": 3}
    encoder = randomized(small_backend("streaming_conformer_ctc", **arch).build()).encoder
    hidden_bsd = torch.randn(1, 20, 32, requires_grad=True)
    output_bsd, _ = encoder.advance(hidden_bsd, torch.tensor([20]), encoder.start(1))
    output_bsd[0, 9, 0].backward()
    assert hidden_bsd.grad[0].any(1).nonzero().flatten().tolist() == list(range(5, 12))


@pytest.mark.parametrize("label", [MODEL, "streaming_conformer_ctc"])
def test_the_state_has_a_fixed_size_and_does_not_age(label):
    encoder, frames_b = small_model(label).encoder, torch.tensor([99])
    state, fbank_btm = encoder.start(1), torch.randn(1, encoder.window, 80)
    shapes = {name: part.shape for name, part in encoder.flatten_state(state).items()}
    for _ in range(9):
        _, state = encoder.step(fbank_btm, frames_b, state)
    assert {name: part.shape for name, part in encoder.flatten_state(state).items()} == shapes
    a_year_on = state._replace(segments_b=state.segments_b + 10**8)
    early, late = (encoder.step(fbank_btm, frames_b, start)[0] for start in (state, a_year_on))
    assert torch.equal(early, late)


def test_the_memory_bank_reaches_past_the_left_context():
    def change_at_segment_3(memory):
        arch = {
            "layers": 1,
            "width": 32,
            "segment": 4,
            "left_context": 1,
            "kernel": 1,
            "memory": memory,
        }
        encoder = randomized(backend_of(MODEL, arch=arch).build()).encoder
        muted = np.concatenate([np.zeros(1600, np.float32), SPEECH[1600:]])
        return (whole(encoder, SPEECH) - whole(encoder, muted))[0, 12:16].abs().max()

    assert change_at_segment_3(memory=2) < 1e-6 < 1e-3 < change_at_segment_3(memory=3)


def test_streams_share_a_model_and_take_any_rate(folder):
    recognizer, wide = Recognizer(folder, method="greedy"), resample(SPEECH, 16000, 44100)
    first, second = recognizer.stream(), recognizer.stream(sample_rate=44100)
    for chunk, other in zip(np.array_split(SPEECH[::-1], 9), np.array_split(wide, 9), strict=True):
        first.accept(chunk)
        second.accept(other)
    for stream, audio, rate in (first, SPEECH[::-1], None), (second, wide, 44100):
        (alone := recognizer.stream(rate)).accept(audio)
        assert stream.finish() == alone.finish()
    with pytest.raises(VoxloomError, match="has finished"):
        first.accept(SPEECH)
    with pytest.raises(VoxloomError, match="divide 16-bit samples"):
        recognizer.stream().accept(np.zeros(9, np.int16))
    assert recognizer.stream().finish().text == ""


def test_the_command_streams(folder, workspace):
    path = "sample/audio/test-000.opus"
    wanted = Recognizer(folder).transcribe(workspace.folder / path).text
    assert (
        wanted
        and workspace.voxloom("transcribe", "--streaming", folder, path) == f"{path}\t{wanted}\n"
    )


PEAK = """
import resource, sys, torch
from voxloom.inference import Recognizer
torch.set_num_threads(1)
recognizer = Recognizer(sys.argv[1])
for path in sys.argv[2:]:
    print(recognizer.transcribe(path).times[-1], resource.getrusage(0).ru_maxrss / 1024)
"""


@pytest.mark.slow
@pytest.mark.parametrize("model", ["conformer_ctc", "transducer", *STREAMING])
def test_an_hour_takes_no_more_memory_than_a_minute(model, workspace, tmp_path):
    for name, seconds in ("minute", 60), ("hour", 3600):
        soundfile.write(tmp_path / f"{name}.wav", np.resize(SPEECH, seconds * 16000), 16000)
    files = tmp_path / "minute.wav", tmp_path / "hour.wav"
    output = workspace.run(
        [sys.executable, "-c", PEAK, save_small(model, tmp_path / "model"), *files]
    )
    _, minute_mb, last_time, hour_mb = map(float, output.split())
    # The hour's samples are 230 MB and its features 115. What grows is the transcript.
    assert last_time > 3595 and hour_mb - minute_mb < 40
