"""What published CTC models over letters share: the head's rows, the search and the alphabet."""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from voxloom.audio.samples import Samples
from voxloom.families.asr.backend import Planner
from voxloom.families.asr.search.beam_search import CtcSearch
from voxloom.families.huggingface.backend import P, PublishedBackend, load_stock
from voxloom.families.huggingface.family import quiet_transformers
from voxloom.families.huggingface.wav2vec2.family import Wav2Vec2Decode, adapter_of, read_alphabet
from voxloom.families.model_folder import TRANSFORMERS_MARK
from voxloom.families.recognizer import Emission
from voxloom.text.tokenizers.files import SPACE, SPECIALS
from voxloom.util.errors import VoxloomError, first_sentence

UNKNOWN_BIAS_GAP = 30  # below the lowest bias, for a head that has no row for the unknown token


def load_with_head(kind: Any, config: Any, folder: Path) -> Any:
    """A model whose head is zero if it has none over letters, with MMS's adapter in place."""
    is_headless = len(read_alphabet(folder).rows) == len(SPECIALS)
    stock = load_stock(kind, config, folder, ("masked_spec_embed", *["lm_head"] * is_headless))
    if adapter := adapter_of(folder):
        try:
            weights = load_file(adapter)
            stock.lm_head = nn.Linear(*weights["lm_head.weight"].shape[::-1])
            if others := stock.load_state_dict(weights, strict=False).unexpected_keys:
                raise KeyError(others[0])
        except (SafetensorError, KeyError, RuntimeError) as error:
            raise VoxloomError(
                f"{adapter} does not fit this model ({first_sentence(error)}). Download it again."
            ) from None
    return stock


class LetterBackend(PublishedBackend[P]):
    """Its head has a row for each of Voxloom's characters, with the blank first.

    Its `arch` says whether it writes `capitals`.
    """

    head = "head"  # the name of that layer

    def tables(self) -> dict[str, list[str]]:
        keys = f"{self.head}.weight", f"{self.head}.bias"
        return dict.fromkeys(keys, self.spec.tokenizer.symbols)

    def load(self, folder: Path, device: str = "cpu") -> nn.Module:
        if len(self.spec.tokenizer) == len(SPECIALS):
            raise VoxloomError(
                f"{folder} has no CTC head over letters, or no vocab.json for it, so it cannot "
                "write text yet. Fine-tune it, which gives it one."
            )
        return super().load(folder, device).requires_grad_(False)

    def with_our_rows(self, weights: dict[str, Tensor], folder: Path) -> dict[str, Tensor]:
        rows, (weight, bias) = list(read_alphabet(folder).rows.values()), self.tables()
        for key in weight, bias:
            table = weights[key]
            lacking = torch.zeros_like(table[0])
            weights[key] = torch.stack([lacking if row is None else table[row] for row in rows])
        if rows[0] is not None and rows[1] is None:
            weights[bias][1] = weights[bias].min() - UNKNOWN_BIAS_GAP
        return weights

    @cached_property
    def plan(self) -> Planner:
        return Planner(self.spec.tokenizer)

    def prepare(self, settings: Wav2Vec2Decode) -> None:
        self.plan(settings)

    def encode(self, model: Any, samples: Samples) -> Tensor:
        return self.log_probs(model, samples)

    def search(
        self, model: Any, hidden_bsd: Tensor, kept_b: Tensor, settings: Wav2Vec2Decode
    ) -> list[list[Emission]]:
        search = CtcSearch(len(kept_b), self.plan(settings))
        return search.whole(hidden_bsd, kept_b)

    @cached_property
    def is_upper_case(self) -> bool:
        """False once it has learned capitals, or letters outside ASCII, which may have none."""
        letters = "".join(self.spec.tokenizer.symbols[len(SPECIALS) :]).replace(SPACE, "")
        return dict(self.arch)["capitals"] and letters.islower() and letters.isascii()

    def spell(self, tokens: Iterable[int]) -> str:
        text = super().spell(tokens)
        return text.upper() if self.is_upper_case else text

    def write_with_alphabet(self, stock: Any, folder: Path) -> Any:
        """Write a transformers model and its tokenizer, and return the tokenizer."""
        if self.spec.tokenizer.pieces:
            raise VoxloomError(
                "This model writes subwords, and transformers' CTC tokenizer takes characters. "
                "Train it with `tokens: {type: char}`."
            )
        letters = self.spec.tokenizer.symbols[len(SPECIALS) :]
        space = SPACE if "|" in letters else "|"
        names = [space if s == SPACE else s.upper() if self.is_upper_case else s for s in letters]
        names = ["<pad>", "<unk>", *names]
        config = self.arch.about | {"vocab_size": len(names), "pad_token_id": 0}
        config |= {"bos_token_id": None, "eos_token_id": None, TRANSFORMERS_MARK: True}
        stock.config = stock.config_class.from_dict(config)
        stock.save_pretrained(folder, max_shard_size="100GB")
        vocabulary = folder / "vocab.json"
        ids = {name: token for token, name in enumerate(names)}
        vocabulary.write_text(json.dumps(ids), "utf-8")
        tokenizer = quiet_transformers().Wav2Vec2CTCTokenizer(
            str(vocabulary), bos_token=None, eos_token=None, word_delimiter_token=space
        )
        tokenizer.save_pretrained(folder)
        return tokenizer
