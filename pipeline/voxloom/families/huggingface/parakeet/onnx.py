"""Parakeet in the graphs that sherpa-onnx loads for NeMo's models, where the blank is last."""

from pathlib import Path

import torch
from torch import Tensor

from voxloom.families.huggingface.parakeet.family import SUBSAMPLING
from voxloom.families.huggingface.parakeet.model import CtcModel, EncoderModel, TransducerModel
from voxloom.families.onnx_export import save_graph
from voxloom.util.errors import VoxloomError
from voxloom.util.files import write_text

CTC_FILES = {"model": "model.onnx", "tokens": "tokens.txt"}
TRANSDUCER_FILES = {part: f"{part}.onnx" for part in ("encoder", "decoder", "joiner")}
TRANSDUCER_FILES["tokens"] = "tokens.txt"
_AUDIO_AXES = {"audio_signal": [0, 2], "length": [0]}


def write_tokens(symbols: list[str], path: Path) -> None:
    write_text(path, "".join(f"{s} {n}\n" for n, s in enumerate([*symbols[1:], symbols[0]])))


def _audio(model: EncoderModel) -> tuple[dict[str, Tensor], dict[str, object]]:
    """An example of the encoder's inputs, and the metadata that describes them."""
    bins = len(model.lower.filters_mf)
    about = {"feat_dim": bins, "normalize_type": "per_feature", "subsampling_factor": SUBSAMPLING}
    return {"audio_signal": torch.zeros(2, bins, 100), "length": torch.tensor([100, 70])}, about


def write_ctc(model: CtcModel, folder: Path) -> None:
    def log_probs(mel_bmt: Tensor, frames_b: Tensor) -> Tensor:
        return model.log_probs(model.encode_mel(mel_bmt, frames_b)[0]).roll(-1, 2)

    example, about = _audio(model)
    about |= {"model_type": "EncDecCTCModelBPE", "vocab_size": model.head.out_features}
    path = folder / CTC_FILES["model"]
    save_graph(model, log_probs, example, _AUDIO_AXES, ["logprobs"], about, path)


def write_transducer(model: TransducerModel, folder: Path) -> None:
    if model.lengths != tuple(range(len(model.lengths))):
        raise VoxloomError(
            f"This model's durations are {list(model.lengths)}, and sherpa-onnx takes them to be "
            "0, 1, 2 and so on. Use `--to transformers`."
        )
    lstm, vocabulary = model.predictor.lstm, model.head.out_features
    encoder, decoder, joiner, _ = (folder / name for name in TRANSDUCER_FILES.values())

    def encode(mel_bmt: Tensor, frames_b: Tensor) -> tuple[Tensor, Tensor]:
        hidden_bsd, kept_b = model.encode_mel(mel_bmt, frames_b)
        return model.from_audio(hidden_bsd).mT, kept_b

    example, about = _audio(model)
    about |= {"model_type": "EncDecRNNTBPEModel", "vocab_size": vocabulary - 1}
    about |= {"pred_rnn_layers": lstm.num_layers, "pred_hidden": lstm.hidden_size}
    about["url"] = "parakeet-tdt" if model.lengths else "parakeet-rnnt"  # how it knows a TDT
    save_graph(model, encode, example, _AUDIO_AXES, ["outputs", "lengths"], about, encoder)

    def predict(tokens_b1: Tensor, lengths_b: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        tokens_b = (tokens_b1[:, 0].long() + 1) % vocabulary
        text_bj, after = model.predictor.step(tokens_b, (state[0], state[1]))
        return text_bj[..., None], lengths_b.clone(), *after

    states = {name: torch.zeros(lstm.num_layers, 2, lstm.hidden_size) for name in ("h", "c")}
    example = {"targets": torch.zeros(2, 1).int(), "target_length": torch.ones(2).int()} | states
    axes = {"targets": [0], "target_length": [0], "h": [1], "c": [1]}
    outputs = ["outputs", "lengths", "next_h", "next_c"]
    save_graph(model.predictor, predict, example, axes, outputs, {}, decoder)

    def join(audio_bj1: Tensor, text_bj1: Tensor) -> Tensor:
        tokens_bv, durations_bd = model.logits(audio_bj1[..., 0], text_bj1[..., 0])
        return torch.cat([tokens_bv.roll(-1, 1), durations_bd], 1)[:, None, None]

    names = "encoder_outputs", "decoder_outputs"
    example = {name: torch.zeros(2, lstm.hidden_size, 1) for name in names}
    heads = torch.nn.ModuleList(filter(None, [model.head, model.durations]))
    save_graph(heads, join, example, dict.fromkeys(names, (0,)), ["outputs"], {}, joiner)
