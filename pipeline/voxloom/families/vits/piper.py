"""Importing Piper's voices."""

import importlib.util
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch

from voxloom.config.load import validate
from voxloom.config.text import Text, Tokens
from voxloom.families.importing import Weights, read_tensors, refuse_used_folder, write_model
from voxloom.families.settings import ModelSettings
from voxloom.families.spec import ModelSpec
from voxloom.families.vits.backend import VitsBackend
from voxloom.families.vits.family import ONLY_FOR_TRAINING
from voxloom.families.vits.original import (
    converted,
    read_description,
    speaker_names,
    with_canonical_names,
)
from voxloom.families.vocoder.discriminator import Discriminator
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.phonemes import END, START, PhonemeTokenizer
from voxloom.util.errors import VoxloomError, count, first_sentence, hub_advice, some

VOICES = "rhasspy/piper-voices"
_VOICE_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(\w+)")
_ON_THE_HUB = re.compile(r"(\w[\w.-]*/[\w.-]+)/(.+\.onnx)")
LONGEST_SECONDS = 15.0
# For an ONNX voice. Its posterior encoder is new, so it may be a small one that learns quickly.
WARM_START_ARCH = {
    "catch_up_steps": 1000,
    "adversarial_from": 751,
    "posterior_layers": 4,
    "log_spectra": True,
}


class Voice(NamedTuple):
    """What a voice's file holds."""

    generator: Weights
    discriminator: Weights
    upsample_rates: list[int]
    block_dilations: list[list[int]]
    is_whole: bool  # whether it has the parts that only training uses
    left_out: list[str]


def found(voice: Path) -> Path:
    """A file, a voice's name such as en_US-ljspeech-medium, or OWNER/REPOSITORY/FILE.onnx."""
    name = voice.as_posix()
    if voice.exists():
        return voice
    if parts := _VOICE_NAME.fullmatch(name.removeprefix(f"{VOICES}/")):
        name = f"{VOICES}/{parts[2]}/{parts[1]}/{parts[3]}/{parts[4]}/{parts[0]}.onnx"
    if not (parts := _ON_THE_HUB.fullmatch(name)) or Path(voice.parts[0]).exists():
        raise VoxloomError(f"{voice} does not exist. Check the path.")
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(parts[1], f"{parts[2]}.json")
        return Path(hf_hub_download(parts[1], parts[2]))
    except Exception as error:  # its HTTP client's errors share no base with its own
        if cure := hub_advice(error, parts[1]):
            raise VoxloomError(f"The model hub does not give {voice}. {cure}") from None
        reason = first_sentence(error)
        raise VoxloomError(
            f"{voice} is no file here, and the model hub does not give it ({reason}). Check the "
            "name, or download the .onnx and its .onnx.json and name that file."
        ) from None


def config_beside(path: Path) -> Path:
    usual = path.with_name(f"{path.name}.json")
    for candidate in usual, path.with_suffix(".json"), path.with_name("config.json"):
        if candidate.is_file():
            return candidate
    raise VoxloomError(f"{usual} is missing. Put the voice's JSON there, or give `--config`.")


def read_checkpoint(path: Path) -> Voice:
    saved = read_tensors(path)
    weights, hparams = with_canonical_names(saved["state_dict"]), saved["hyper_parameters"]
    modules: dict[str, Weights] = {"model_g": {}, "model_d": {}}
    for key, values in weights.items():
        module, _, rest = key.partition(".")
        modules.setdefault(module, {})[rest] = values
    shapes = hparams["upsample_rates"], hparams["resblock_dilation_sizes"]
    return Voice(modules.pop("model_g"), modules.pop("model_d"), *shapes, True, list(modules))


def read_onnx(path: Path) -> Voice:
    if not importlib.util.find_spec("onnx"):
        raise VoxloomError("Reading an ONNX file needs ONNX. Run: pip install onnx")
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

    try:
        graph = onnx.load_model_from_string(path.read_bytes()).graph
    except DecodeError:
        raise VoxloomError(f"{path} is cut short, or no ONNX file. Copy it again.") from None
    inside = (tensor for tensor in graph.initializer if tensor.data_location != tensor.EXTERNAL)
    stored = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in inside}
    shapes: dict[str, dict[str, Any]] = {}
    # The exporter renames the weights that it computed or shares. Their nodes say what they are.
    for node in graph.node:
        first, last = (node.input[0], node.input[-1]) if node.input else ("", "")
        if node.op_type == "Identity" and first in stored:
            stored[node.output[0]] = stored[first]
        elif node.op_type == "Gather" and last == "input":
            stored["enc_p.emb.weight"] = stored[first]
        elif node.op_type == "Exp" and first in stored:
            stored["dp.flows.0.logs"] = -stored[first]
        elif node.op_type in ("Conv", "ConvTranspose") and last.endswith(".bias"):
            stored[last.replace(".bias", ".weight")] = stored[node.input[1]]
            attributes = {attribute.name: attribute.ints for attribute in node.attribute}
            shapes[last.removesuffix(".bias")] = attributes
    prefixes = ("enc_p.", "dp.", "flow.", "dec.", "emb_g.")
    weights = {name: values for name, values in stored.items() if name.startswith(prefixes)}
    rates = []
    blocks: dict[str, list[int]] = {}
    for name, attributes in shapes.items():
        if name.startswith("dec.ups."):
            rates.append(attributes["strides"][0])
        elif block := re.match(r"dec\.resblocks\.(\d+)\.convs1?\.", name):
            blocks.setdefault(block[1], []).append(attributes["dilations"][0])
    return Voice(weights, {}, rates, list(blocks.values())[: len(blocks) // len(rates)], False, [])


def arch_of(voice: Voice) -> dict[str, Any]:
    weights, rates, dilations = voice.generator, voice.upsample_rates, voice.block_dilations

    def shape(name: str) -> tuple[int, ...]:
        return tuple(weights[next(k for k in (name, f"{name}_v") if k in weights)].shape)

    hidden, width, kernel = shape("enc_p.encoder.ffn_layers.0.conv_1.weight")
    layers = {m[1] for key in weights if (m := re.match(r"enc_p\.encoder\.ffn_layers\.(\d+)", key))}
    is_light = "dec.resblocks.0.convs.0.bias" in weights
    first = "dec.resblocks.{}.convs" + ("" if is_light else "1") + ".0.weight"
    arch = {
        **{"width": width, "feed_forward": hidden, "kernel": kernel},
        "heads": width // shape("enc_p.encoder.attn_layers.0.emb_rel_k")[2],
        "layers": len(layers),
        "latent": shape("dec.conv_pre.weight")[1],
        "decoder_width": shape("dec.conv_pre.weight")[0],
        "light_blocks": is_light,
        "upsample_rates": rates,
        "upsample_kernels": [shape(f"dec.ups.{layer}.weight")[2] for layer in range(len(rates))],
        "block_dilations": dilations,
        "block_kernels": [shape(first.format(block))[2] for block in range(len(dilations))],
        "speaker_width": shape("emb_g.weight")[1] if "emb_g.weight" in weights else None,
    }
    return arch | ({} if voice.is_whole else WARM_START_ARCH)


def spec_of(voice: Voice, arch: dict[str, Any], config: Path) -> ModelSpec:
    record = read_description(config)
    rows = len(voice.generator.get("enc_p.emb.weight", ()))
    voices = len(voice.generator.get("emb_g.weight", ()))
    try:
        kind, inference = record.get("phoneme_type", "espeak"), record.get("inference", {})
        id_map = record["phoneme_id_map"]
        named = {ids[0]: symbol for symbol, ids in id_map.items() if len(ids) == 1}
        symbols = [named.get(token, f"<{token}>") for token in range(rows)]
        # To espeak-ng, "en" is British English. To Voxloom, it is American.
        language = {"en": "en-gb"}.get(record["espeak"]["voice"], record["espeak"]["voice"])
        features = {"sample_rate": record["audio"]["sample_rate"]}
        decode = {"noise": inference.get("noise_scale"), "duration_noise": inference.get("noise_w")}
        decode["speed"] = 1 / inference.get("length_scale", 1)
        speakers = speaker_names(record.get("speaker_id_map"), voices)
        has_bounds = symbols[0] == "_" and {START, END} <= set(symbols) and max(named) < rows
    except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise VoxloomError(
            f"{config} is no Piper config ({type(error).__name__}: {error}). Give the JSON that "
            "came with the voice."
        ) from None
    if not has_bounds or any("\n" in symbol for symbol in symbols):
        raise VoxloomError(f"{config} lists other phonemes than the voice has. Give its own JSON.")
    if kind not in ("espeak", "text") or record.get("vowel_clusters"):
        raise VoxloomError(
            f"{config}: Voxloom reads text as Piper's `espeak` and `text` voices do, with no "
            "`vowel_clusters`. Choose such a voice."
        )
    tokens = {"type": "espeak", "language": language} if kind == "espeak" else {"type": "symbols"}
    front_end = validate(Tokens, tokens | {"blanks": True, "bounds": True}, str(config))
    features["hop"] = math.prod(voice.upsample_rates)
    described = {"model": "vits", "features": features, "arch": arch, "decode": decode}
    tokenizer = PhonemeTokenizer(symbols, front_end, Normalizer(Text(rules=2)))
    settings = validate(ModelSettings, described, str(config))
    return ModelSpec(settings, tokenizer, LONGEST_SECONDS, speakers)


def import_voice(file: Path, output: Path, config: Path | None = None) -> str:
    """Write the saved model to `output`, and return a sentence that describes it."""
    refuse_used_folder(output)
    path = found(file)
    read = read_checkpoint if path.suffix.lower() == ".ckpt" else read_onnx
    try:
        voice = read(path)
        arch = arch_of(voice)
    except (LookupError, TypeError, ValueError, AttributeError, StopIteration, ZeroDivisionError):
        raise VoxloomError(
            f"{path} is not a voice as Piper's trainer saves or exports it. Give such a .ckpt or "
            ".onnx file, and not a quantised or optimised copy."
        ) from None
    backend = VitsBackend(spec_of(voice, arch, config or config_beside(path)))
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(0)  # so that two imports are the same model
        model = backend.build()
    speakers, lacking = backend.spec.speakers, () if voice.is_whole else ONLY_FOR_TRAINING
    modules = {"model": converted(model, voice.generator, path, any(speakers), lacking)}
    if voice.discriminator:
        module = Discriminator(backend.arch.discriminator_width, backend.arch.periods)
        modules["critic"] = converted(module, voice.discriminator, path)
    write_model(backend.spec, modules, output)
    message = f"Made {output}, a VITS with {count(len(speakers), 'speaker')}."
    return message + f" It leaves out {some(voice.left_out)}." * bool(voice.left_out)
