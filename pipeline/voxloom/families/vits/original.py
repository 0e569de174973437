"""Importing checkpoints of the original VITS code."""

import ast
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from voxloom.config.load import MAX_BYTES, validate
from voxloom.config.text import Tokens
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
from voxloom.families.vits.backend import VitsBackend
from voxloom.families.vocoder.discriminator import Discriminator
from voxloom.text.tokenizers.phonemes import PhonemeTokenizer
from voxloom.util.errors import VoxloomError, count, some

ARCH = {  # each `arch` key, and its name under "model" in the original config
    "latent": "inter_channels",
    "width": "hidden_channels",
    "feed_forward": "filter_channels",
    "heads": "n_heads",
    "layers": "n_layers",
    "kernel": "kernel_size",
    "dropout": "p_dropout",
    "block_kernels": "resblock_kernel_sizes",
    "block_dilations": "resblock_dilation_sizes",
    "upsample_rates": "upsample_rates",
    "upsample_kernels": "upsample_kernel_sizes",
    "decoder_width": "upsample_initial_channel",
}
LONGEST_FRAMES = 1000  # the longest utterance that the original trains on
MAX_SYMBOLS = MAX_SPEAKERS = 100_000

# A checkpoint may spell weight norm either way.
_WEIGHT_NORM: Rules = [
    (r"parametrizations\.weight\.original0", "weight_g"),
    (r"parametrizations\.weight\.original1", "weight_v"),
]
# From Voxloom's weight names to the original's, applied in order.
_RULES: Rules = [
    *_WEIGHT_NORM,
    (r"^speakers", "emb_g"),
    (r"^text\.embedding", "enc_p.emb"),
    (r"^text\.end", "enc_p.proj"),
    (r"^text\.blocks\.(\d+)\.attention\.(.)\w+_places", r"enc_p.encoder.attn_layers.\1.emb_rel_\2"),
    (r"^text\.blocks\.(\d+)\.attention\.(.)\w+", r"enc_p.encoder.attn_layers.\1.conv_\2"),
    (r"^text\.blocks\.(\d+)\.widen", r"enc_p.encoder.ffn_layers.\1.conv_1"),
    (r"^text\.blocks\.(\d+)\.narrow", r"enc_p.encoder.ffn_layers.\1.conv_2"),
    (r"^text\.blocks\.(\d+)\.first_norm", r"enc_p.encoder.norm_layers_1.\1"),
    (r"^text\.blocks\.(\d+)\.second_norm", r"enc_p.encoder.norm_layers_2.\1"),
    (r"^decoder\.start", "dec.conv_pre"),
    (r"^decoder\.speaker", "dec.cond"),
    (r"^decoder\.ups", "dec.ups"),
    (r"^decoder\.blocks\.(\d+)\.wide", r"dec.resblocks.\1.convs1"),
    (r"^decoder\.blocks\.(\d+)\.close", r"dec.resblocks.\1.convs2"),
    (r"^decoder\.blocks", "dec.resblocks"),
    (r"^decoder\.end", "dec.conv_post"),
    (r"^judges\.(\d+)\.layers", r"discriminators.\1.convs"),
    (r"^judges\.(\d+)\.end", r"discriminators.\1.conv_post"),
    # The original's lists of flows also hold flips, which have no weights.
    (r"^flow\.shifts\.(\d+)\.end", lambda m: f"flow.flows.{2 * int(m[1])}.post"),
    (r"^flow\.shifts\.(\d+)", lambda m: f"flow.flows.{2 * int(m[1])}"),
    (r"couplings\.(\d+)", lambda m: str(2 * int(m[1]) + 1)),
    (r"^posterior", "enc_q"),
    (r"^durations\.speaker", "dp.cond"),
    (r"^durations\.text\.", "dp."),
    (r"^durations\.counts\.", "dp.post_"),
    (r"^durations\.flow", "dp.flows"),
    (r"^durations\.posterior", "dp.post_flows"),
    (r"\.shift$", ".0.m"),
    (r"\.log_scale$", ".0.logs"),
    (r"^(dp.*[._])layers\.(\d+)\.0", r"\1convs.convs_sep.\2"),
    (r"^(dp.*[._])layers\.(\d+)\.1", r"\1convs.norms_1.\2"),
    (r"^(dp.*[._])layers\.(\d+)\.3", r"\1convs.convs_1x1.\2"),
    (r"^(dp.*[._])layers\.(\d+)\.4", r"\1convs.norms_2.\2"),
    (r"(?<=[._])start\.", "pre."),
    (r"(?<=[._])end\.", "proj."),
    (r"\.speaker\.", ".enc.cond_layer."),
    (r"\.gates\.", ".enc.in_layers."),
    (r"\.mixers\.", ".enc.res_skip_layers."),
    (r"(norm\w+\.\d+)\.weight", r"\1.gamma"),
    (r"(norm\w+\.\d+)\.bias", r"\1.beta"),
]


def spec_of(config: Path, symbols: Path | None) -> ModelSpec:
    record = read_description(config)
    try:
        data, model = record["data"], record["model"]
        arch = {key: model[original_key] for key, original_key in ARCH.items()} | {
            "speaker_width": model.get("gin_channels") or None,
            "light_blocks": str(model.get("resblock", 1)) != "1",
            "fft_size": data["filter_length"],
            "mel_bins": data.get("n_mel_channels"),
            "segment": record.get("train", {}).get("segment_size"),
        }
        features = {"sample_rate": data["sampling_rate"], "hop": data["hop_length"]}
        is_english = "english_cleaners2" in data["text_cleaners"]
        tokens = Tokens(type="espeak" if is_english else "symbols", blanks=bool(data["add_blank"]))
        speakers = speaker_names(record.get("speakers"), min(int(data["n_speakers"]), MAX_SPEAKERS))
        longest = LONGEST_FRAMES * data["hop_length"] / data["sampling_rate"]
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise VoxloomError(
            f"{config} is no VITS config ({type(error).__name__}: {error}). Give the config.json "
            "from the checkpoint's folder."
        ) from None
    if not model.get("use_sdp", True):
        raise VoxloomError(f"{config} has `use_sdp` false, which Voxloom does not have.")
    if not symbols and "symbols" not in record:
        raise VoxloomError(f"{config} lists no symbols. Add: --symbols vits/text/symbols.py")
    table = _checked(_symbols_in(symbols) if symbols else record["symbols"], symbols or config)
    described = {"model": "vits", "features": features, "arch": arch}
    settings = validate(ModelSettings, described, str(config))
    return ModelSpec(settings, PhonemeTokenizer(table, tokens), longest, speakers)


def speaker_names(named: Any, count: int) -> tuple[str, ...]:
    """Some forks name their speakers, in a list or in a map to ids. The rest get their id."""
    if isinstance(named, dict):
        names = {int(number): str(name) for name, number in named.items()}
    else:
        names = dict(enumerate(map(str, named or ())))
    return tuple(names.get(number, str(number)) for number in range(count)) or ("",)


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise VoxloomError(
            f"{path} is over {MAX_BYTES:,} bytes, so it is no config or symbol list."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise VoxloomError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_description(path: Path) -> Any:
    try:
        return json.loads(_text(path))
    except (ValueError, RecursionError) as error:
        raise VoxloomError(f"{path} is not JSON ({error}).") from None


def _symbols_in(path: Path) -> Any:
    """A JSON list, or `symbols` in Python source, which is read and never run."""
    if path.suffix.lower() != ".py":
        return read_description(path)
    names: dict[str, Any] = {}
    with suppress(SyntaxError, RecursionError, ValueError):
        for statement in ast.parse(_text(path)).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    names[name] = _value(value, names)
    return names.get("symbols")


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name):
            return names.get(name)
        case ast.List(elts=items):
            return [_value(item, names) for item in items]
        case ast.Call(func=ast.Name(id="list"), args=[inner]):
            return (sequence := _value(inner, names)) and list(sequence)
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            first, second = _value(left, names), _value(right, names)
            if first and type(first) is type(second) and len(first) + len(second) <= MAX_SYMBOLS:
                return first + second
    return None


def _checked(symbols: Any, source: Path) -> list[str]:
    if not isinstance(symbols, list) or not all(
        isinstance(s, str) and "\n" not in s for s in symbols
    ):
        raise VoxloomError(f'{source} has no plain list of symbols. Give a JSON list: ["_", "a"]')
    return symbols


def read_checkpoint(path: Path) -> Weights:
    return with_canonical_names(read_weights(path, "Give a G_*.pth or D_*.pth."))


def with_canonical_names(weights: Weights) -> Weights:
    return {renamed(key, _WEIGHT_NORM): values for key, values in weights.items()}


def converted(
    module: nn.Module,
    weights: Weights,
    source: Path,
    has_speakers: bool = True,
    lacking: tuple[str, ...] = (),
) -> Weights:
    """Every weight of `module`. With no speakers, the speaker layers are set to add zero.

    The parts in `lacking` keep the weights that they have.
    """
    weights = _with_weight_norm(weights, {renamed(key, _RULES) for key in module.state_dict()})
    state, missing, unused = {}, [], dict(weights)
    for key, initial in module.state_dict().items():
        name = renamed(key, _RULES)
        if not has_speakers and "speaker" in key:
            is_direction = key.endswith("original1") or key == "speakers.weight"
            state[key] = initial if is_direction else torch.zeros_like(initial)
            unused.pop(name, None)
        elif key.startswith(lacking):
            state[key] = initial
            unused.pop(name, None)
        elif name not in unused:
            missing.append(name)
        else:
            state[key] = _in_our_layout(unused.pop(name), name)
            if state[key].shape != initial.shape:
                raise VoxloomError(
                    f"{source}: {name} has shape {tuple(weights[name].shape)}, which does not fit "
                    "the config and its symbols. Give those that it was trained with."
                )
            if not state[key].isfinite().all():
                raise VoxloomError(f"{source}: {name} is not finite. Use an earlier checkpoint.")
    if missing or unused:
        fault = f"lacks {some(missing, 3)}" if missing else f"also holds {some(unused, 3)}"
        raise VoxloomError(f"{source} {fault}, so it is not the model that the config describes.")
    return state


def _with_weight_norm(weights: Weights, wanted: set[str]) -> Weights:
    """Split the weights that export folded into weight norm's direction and length again."""
    unfolded = dict(weights)
    for name in weights:
        if f"{name}_v" in wanted:
            unfolded[f"{name}_v"] = weight = unfolded.pop(name)
            unfolded[f"{name}_g"] = torch.norm_except_dim(weight, dim=0)
    return unfolded


def _in_our_layout(values: Tensor, name: str) -> Tensor:
    if values.ndim == 4 or name.endswith((".m", ".logs")):
        values = values.squeeze(-1)
    is_convolution = values.ndim == 3 and "emb_rel" not in name
    return (values.mT if is_convolution else values).float()


def import_checkpoint(
    generator: Path,
    output: Path,
    config: Path,
    symbols: Path | None = None,
    discriminator: Path | None = None,
) -> str:
    """Write the saved model to `output`, and return a sentence that describes it."""
    refuse_used_folder(output)
    backend = VitsBackend(spec_of(config, symbols))
    speakers = backend.spec.speakers
    weights = converted(backend.build(), read_checkpoint(generator), generator, any(speakers))
    modules = {"model": weights}
    if discriminator:
        module = Discriminator(backend.arch.discriminator_width, backend.arch.periods)
        modules["critic"] = converted(module, read_checkpoint(discriminator), discriminator)
    write_model(backend.spec, modules, output)
    reads = "English text" if backend.tokenizer.settings.type == "espeak" else "phonemised text"
    return f"Made {output}, a VITS with {count(len(speakers), 'speaker')} that reads {reads}."
