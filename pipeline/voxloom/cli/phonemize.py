"""`voxloom phonemize`: each word of a text, beside its reading."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from voxloom.config.text import Text, Tokens
from voxloom.project.tokenizers import read_lexicon
from voxloom.text.g2p.words import by_sentence
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.phonemes import PhonemeTokenizer
from voxloom.util.errors import VoxloomError, escaped
from voxloom.util.terminal import without_colours


def show_readings(
    text: str | None, as_json: bool, model: str | None, language: str, lexicon: Path | None
) -> bool:
    """Whether all could be read. A line that cannot be is named, and printed as an empty one."""
    tokenizer, is_whole = _tokenizer(model).with_lexicon(read_lexicon(lexicon)), True
    for number, line in enumerate(_lines() if text is None else [text], start=1):
        try:
            sentences = by_sentence(tokenizer.read(without_colours(line), language))
        except VoxloomError as error:
            print(f"Line {number}: " * (text is None) + str(error), file=sys.stderr)
            sentences, is_whole = [], False
        pairs = [[(word.text, word.reading) for word in sentence] for sentence in sentences]
        if as_json:
            print(json.dumps(pairs, ensure_ascii=False), flush=True)
        else:
            shown = (" ".join(f"[{word}]({reading})" for word, reading in row) for row in pairs)
            print("\n".join(map(escaped, shown)), flush=True)
    return is_whole


def _lines() -> Iterable[str]:
    with open(sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False) as lines:
        yield from lines


def _tokenizer(model: str | None) -> PhonemeTokenizer:
    if model is None:
        return PhonemeTokenizer([], Tokens(type="phoneme"), Normalizer(Text(rules=2)))
    from voxloom.families.spec import ModelSpec
    from voxloom.project.loading import find_model

    spec = ModelSpec.load(find_model(model))
    if not isinstance(spec.tokenizer, PhonemeTokenizer):
        raise VoxloomError(f"{model} holds a {spec.settings.model}, which does not speak.")
    return spec.tokenizer
