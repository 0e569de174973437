"""A Whisper's folder without its weights, which a timing does not need and a node may not get."""

from pathlib import Path
from typing import Any

from tokenizers.pre_tokenizers import ByteLevel

from voxloom.families.huggingface.family import quiet_transformers

SUBWORDS, TIMESTAMPS = 50_257, 1501
TASKS = "translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"


def write(folder: Path, width: int, encoder_layers: int, decoder_layers: int) -> Path:
    """Its vocabulary has the real one's size, but it spells every text in bytes."""
    transformers, letters = quiet_transformers(), sorted(ByteLevel.alphabet())
    special = [f"<|{name}|>" for name in ("endoftext", "startoftranscript", "en", *TASKS)]
    unused = [f"unused{number}" for number in range(SUBWORDS - len(letters))]
    ids = {name: token for token, name in enumerate([*letters, *unused, *special])}
    tokenizer = transformers.WhisperTokenizer(vocab=ids, merges=[])
    tokenizer.add_special_tokens({"additional_special_tokens": special[1:]})
    tokens: dict[str, Any] = {"decoder_start_token_id": ids[special[1]]}
    tokens |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], ids[special[0]])
    sizes = {"d_model": width, "vocab_size": len(ids) + TIMESTAMPS}
    for part, layers in ("encoder", encoder_layers), ("decoder", decoder_layers):
        sizes |= {f"{part}_layers": layers, f"{part}_ffn_dim": 4 * width}
        sizes[f"{part}_attention_heads"] = width // 64
    generation = transformers.GenerationConfig(
        **tokens,
        is_multilingual=True,
        no_timestamps_token_id=len(ids) - 1,
        lang_to_id={"<|en|>": ids["<|en|>"]},
        task_to_id={task: ids[f"<|{task}|>"] for task in TASKS[:2]},
    )
    config = transformers.WhisperConfig(**sizes, **tokens)
    for part in config, generation, tokenizer, transformers.WhisperFeatureExtractor():
        part.save_pretrained(folder)
    (folder / "model.safetensors").touch()
    return folder
