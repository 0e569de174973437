"""Importing a Zipformer that icefall trained."""

import itertools
from pathlib import Path
from typing import Any

import torch
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from torch import nn
from torch.nn import functional as F

from voxloom.config.load import validate
from voxloom.config.text import Text
from voxloom.families.asr.encoders.zipformer.layer import POSITION_QUERY
from voxloom.families.backend import backend_for
from voxloom.families.importing import (
    Rules,
    Weights,
    read_weights,
    refuse_used_folder,
    renamed,
    write_model,
)
from voxloom.families.settings import ModelSettings
from voxloom.families.spec import ModelSpec
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.base import UNKNOWN, Tokenizer
from voxloom.text.tokenizers.files import SPACE, SPECIALS, read_symbols
from voxloom.util.errors import VoxloomError, count, some

TOKENS_CURE = "Give `--tokens` its bpe.model or, for a model of characters, its tokens.txt."
CURE = "Give icefall's pretrained.pt or epoch-N.pt; for a VITS, add `--config`."
LONGEST_SECONDS = 20.0  # icefall's recipes train on nothing longer
TRAINED_AGE = 1e6  # `encoder.age` of a model that is already trained

_FRONT = r"^encoder\.frontend\."
# From Voxloom's weight names to icefall's, applied in order.
_RULES: Rules = [
    (_FRONT + r"convolutions\.(\d)", lambda m: f"encoder_embed.conv.{(0, 4, 7)[int(m[1])]}"),
    (_FRONT + "depthwise", "encoder_embed.convnext.depthwise_conv"),
    (_FRONT + "widen", "encoder_embed.convnext.pointwise_conv1"),
    (_FRONT + "narrow", "encoder_embed.convnext.pointwise_conv2"),
    (_FRONT + r"output\.0", "encoder_embed.out"),
    (_FRONT + r"output\.1", "encoder_embed.out_norm"),
    (r"^encoder\.downsample", "encoder.downsample_output"),
    (r"^encoder\.blocks", "encoder.encoders"),
    (r"^joiner\.from_audio", "joiner.encoder_proj"),
    (r"^joiner\.from_text", "joiner.decoder_proj"),
    (r"^joiner\.output", "joiner.output_linear"),
    (r"^predictor", "decoder"),
    (r"^simple_audio", "simple_am_proj"),
    (r"^simple_text", "simple_lm_proj"),
    (r"^ctc", "ctc_output.1"),
    (r"\.logits$", ".bias"),
    (r"\.(share|spare)$", ".bypass_scale"),
    (r"\.bypass\.", ".out_combiner."),
    (r"\.middle\.", ".bypass_mid."),
    (r"\.end\.", ".bypass."),
    (r"\.weights\.", ".self_attn_weights."),
    (r"\.nonlinear\.", ".nonlin_attention."),
    (r"\.attention\.(\d)", lambda m: f".self_attn{int(m[1]) + 1}"),
    (r"\.convolution\.(\d)", lambda m: f".conv_module{int(m[1]) + 1}"),
    (r"\.feed_forward\.(\d)", lambda m: f".feed_forward{int(m[1]) + 1}"),
    (r"\.project\.", ".in_proj."),
    (r"\.output\.", ".out_proj."),
    (r"\.distance\.", ".linear_pos."),
    (r"\.centred\.", ".depthwise_conv."),
    (r"\.causal\.", ".depthwise_conv.causal_conv."),
    (r"\.edges$", ".depthwise_conv.chunkwise_conv_scale"),
]
# icefall's names depend on a stack's downsampling and on streaming. These rules remove that.
_CANONICAL: Rules = [(r"\.encoder\.layers\.", ".layers."), (r"\.chunkwise_conv\.", ".")]


def find_tokens(checkpoint: Path) -> Path:
    """The token file beside the checkpoint, or where icefall's published models keep it."""
    for name in "bpe.model", "tokens.txt":
        for pattern in name, f"../data/lang_*/{name}":
            if len(matches := list(checkpoint.parent.glob(pattern))) == 1:
                return matches[0]
    raise VoxloomError(f"{checkpoint} has no tokens beside it. {TOKENS_CURE}")


def read_tokens(path: Path, size: int) -> tuple[Tokenizer, list[int]]:
    """The tokenizer, with the unknown token moved to id 1, and icefall's id for each token."""
    if path.suffix.lower() == ".txt" and (path.parent / "bpe.model").is_file():
        path = path.parent / "bpe.model"
    model = None if path.suffix.lower() == ".txt" else _sentencepiece(path)
    listed = [entry.piece for entry in model.pieces] if model else read_symbols(path)
    symbols = [symbol for symbol in listed if not (symbol[:1] == "#" and symbol[1:].isdecimal())]
    if len(symbols) != size or symbols[0] != SPECIALS[0] or SPECIALS[UNKNOWN] not in symbols:
        raise VoxloomError(
            f"{path} has {len(symbols):,} tokens. The model needs {size:,}, with <blk> first and "
            "<unk> among them. Give those that it was trained with."
        )
    plain = [symbol for symbol in symbols if not (symbol.startswith("<") and symbol.endswith(">"))]
    if not model and any(len(symbol) > 1 for symbol in plain):
        raise VoxloomError(
            f"{path} holds subwords, and does not say how to spell in them. {TOKENS_CURE}"
        )
    order, unknown = list(range(size)), symbols.index(SPECIALS[UNKNOWN])
    order[UNKNOWN], order[unknown] = unknown, UNKNOWN
    letters = "".join(plain).replace(SPACE, "")
    if letters.isupper() and len({symbol.lower() for symbol in symbols}) == size:
        symbols, letters = [symbol.lower() for symbol in symbols], letters.lower()
    normalizer = Normalizer(Text(case="lower" if letters == letters.lower() else "keep"))
    if model:
        original = [(entry.score, entry.type) for entry in model.pieces]
        for piece, token in zip(model.pieces, order, strict=True):
            piece.piece, (piece.score, piece.type) = symbols[token], original[token]
        model.pieces[0].type, model.trainer_spec.unk_id = ModelProto.SentencePiece.CONTROL, UNKNOWN
    pieces = model.SerializeToString() if model else None
    return Tokenizer([symbols[token] for token in order], pieces, normalizer), order


def _sentencepiece(path: Path) -> ModelProto:
    try:
        model = ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise VoxloomError(f"{path} is no sentencepiece model. {TOKENS_CURE}") from None
    if any(entry.type == ModelProto.SentencePiece.BYTE for entry in model.pieces):
        raise VoxloomError(f"{path} spells in bytes, which Voxloom's recognisers do not read.")
    return model


def with_canonical_names(weights: Weights) -> Weights:
    return {renamed(key, _CANONICAL): values.float() for key, values in weights.items()}


def infer_settings(weights: Weights) -> dict[str, Any]:
    """The model's settings, from the shapes of its weights."""
    stacks = [f"encoder.encoders.{stack}" for stack in range(_count(weights, "encoder.encoders"))]

    def sizes(weight: str, axis: int = 0) -> list[int]:
        return [weights[f"{stack}.layers.0.{weight}.weight"].shape[axis] for stack in stacks]

    heads = [size // POSITION_QUERY for size in sizes("self_attn_weights.linear_pos")]
    channels = [len(weights[f"encoder_embed.conv.{layer}.bias"]) for layer in (0, 4, 7)]
    widths = sizes("feed_forward2.out_proj")
    arch: dict[str, Any] = {
        "downsampling": [len(weights.get(f"{stack}.downsample.bias", [0])) for stack in stacks],
        "layers": [_count(weights, f"{stack}.layers") for stack in stacks],
        "width": widths,
        "unmasked_width": [min(width, max(192, 32 * (width // 64))) for width in widths],
        "feed_forward": sizes("feed_forward2.in_proj"),
        "heads": heads,
        "kernel": sizes("conv_module1.depthwise_conv", 2),
        "query_width": (sizes("self_attn_weights.in_proj")[0] // heads[0] - POSITION_QUERY) // 2,
        "value_width": sizes("self_attn1.in_proj")[0] // heads[0],
        "position_width": sizes("self_attn_weights.linear_pos", 1)[0],
        "channels": channels,
    }
    if is_transducer := "joiner.output_linear.weight" in weights:
        keys = "joiner.output_linear.weight", "decoder.embedding.weight"
        arch["joiner_width"] = max(weights[key].shape[1] for key in keys)
        mix = weights.get("decoder.conv.weight")
        arch["context"] = 1 if mix is None else mix.shape[2]
        arch["ctc_weight"] = 0.2 if "ctc_output.1.weight" in weights else 0
    else:
        arch["decoder_layers"] = 0
    bins = weights["encoder_embed.out.weight"].shape[1] // channels[2]
    return {
        "model": "transducer" if is_transducer else "ctc",
        "encoder": "zipformer",
        "streaming": any("causal_conv" in key for key in weights),
        "features": {"mel_bins": 4 * bins + 4},
        "arch": arch,
    }


def _count(weights: Weights, prefix: str) -> int:
    missing = (n for n in itertools.count() if not any(f"{prefix}.{n}." in key for key in weights))
    return next(missing)


def converted(model: nn.Module, weights: Weights, source: Path) -> Weights:
    """Every weight of `model`. Its input normalisation stays neutral, as icefall has none."""
    state = model.state_dict() | {"encoder.age": torch.tensor(TRAINED_AGE)}
    has_predictor = "decoder.embedding.weight" in weights
    unused = _with_dense_predictor(weights) if has_predictor else dict(weights)
    channels = len(state["encoder.frontend.depthwise.bias"])
    for key, initial in model.named_parameters():
        if (values := unused.pop(name := renamed(key, _RULES), None)) is None:
            raise VoxloomError(f"{source} lacks {name}, so it is no whole Zipformer.")
        if not values.isfinite().all():
            raise VoxloomError(f"{source}: {name} is not finite. Use an earlier checkpoint.")
        if name == "encoder_embed.out.weight":
            values = values.unflatten(1, (channels, -1)).mT.flatten(1)
        elif key.endswith("edges"):
            values = values.mT
        elif not key.startswith("encoder."):  # icefall's joiner and predictor may differ in width
            sizes = zip(initial.shape, values.shape, strict=True)
            padding = [max(0, wanted - actual) for wanted, actual in sizes]
            values = F.pad(values, [side for missing in reversed(padding) for side in (0, missing)])
        if values.squeeze().shape != initial.squeeze().shape:
            raise VoxloomError(
                f"{source}: {name} has shape {tuple(values.shape)}, which does not fit the other "
                "weights. Only the layers of icefall's `zipformer` recipe can be imported."
            )
        state[key] = values.reshape(initial.shape).contiguous()
    if unused:
        raise VoxloomError(f"{source} also holds {some(unused, 3)}, which a Zipformer has not.")
    return state


def _with_dense_predictor(weights: Weights) -> Weights:
    """Replace icefall's grouped convolution over the context by the equivalent linear layer."""
    dense, embedding = dict(weights), weights["decoder.embedding.weight"]
    embedded, width = embedding.shape[1], weights["joiner.output_linear.weight"].shape[1]
    if (grouped := dense.pop("decoder.conv.weight", None)) is not None:
        blocks = (torch.block_diag(*tap.split(grouped.shape[1])) for tap in grouped.unbind(2))
        weight = torch.cat([F.pad(block, (0, max(0, width - embedded))) for block in blocks], dim=1)
        bias = torch.zeros(embedded)
    else:  # icefall has no ReLU then, so a bias keeps the input of ours from being negative
        weight, bias = torch.eye(embedded), embedding.abs().amax(0)
        for layer in "joiner.decoder_proj", "simple_lm_proj":
            dense[f"{layer}.bias"] = dense[f"{layer}.bias"] - dense[f"{layer}.weight"] @ bias
    return dense | {"decoder.mix.0.weight": weight, "decoder.mix.0.bias": bias}


def import_checkpoint(checkpoint: Path, output: Path, tokens: Path | None = None) -> str:
    """Write the saved model to `output`, and return a sentence that describes it."""
    refuse_used_folder(output)
    saved = with_canonical_names(read_weights(checkpoint, CURE))
    imported = {
        key: tensor for key, tensor in saved.items() if not key.startswith("attention_decoder.")
    }
    try:
        inferred = infer_settings(imported)
        head = "ctc_output.1" if inferred["model"] == "ctc" else "simple_am_proj"
        size = len(imported[f"{head}.bias"])
    except (LookupError, ZeroDivisionError):
        raise VoxloomError(
            f"{checkpoint} is not from icefall's `zipformer` recipe. {CURE}"
        ) from None
    settings = validate(ModelSettings, inferred, str(checkpoint))
    tokenizer, order = read_tokens(tokens or find_tokens(checkpoint), size)
    backend = backend_for(ModelSpec(settings, tokenizer, LONGEST_SECONDS))
    weights = converted(backend.build(), imported, checkpoint)
    weights |= {key: weights[key][order] for key in backend.tables()}
    write_model(backend.spec, {"model": weights}, output)
    message = f"Made {output}, a {settings.family.label} with {count(size, 'token')}."
    return message + " Its attention decoder is left out." * (len(imported) < len(saved))
