"""Parakeet's subwords as a sentencepiece model of Voxloom's, and back.

Voxloom's blank is token 0 and its unknown token 1, where Parakeet's blank is the last. In that
form, the searches and new characters work as they do for Voxloom's own models.
"""

from pathlib import Path
from typing import Any

from sentencepiece import sentencepiece_model_pb2

from voxloom.config.text import Text
from voxloom.families.huggingface.family import quiet_transformers, read_json_object
from voxloom.families.huggingface.parakeet.family import read_subwords
from voxloom.text.normalize import Normalizer
from voxloom.text.tags import is_tag
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.text.tokenizers.files import SPACE, SPECIALS
from voxloom.util.errors import VoxloomError

_PROTO: Any = sentencepiece_model_pb2


def published_rows(folder: Path) -> dict[str, int]:
    """Each of Voxloom's symbols, in order, with its row in the published embedding and head."""
    config, subwords = read_json_object(folder / "config.json"), read_subwords(folder)
    vocabulary = subwords["vocab"]
    blank = config.get("blank_token_id", config.get("pad_token_id"))
    unknown = vocabulary.get(subwords.get("unk_token") or SPECIALS[1])
    pieces = sorted(vocabulary, key=vocabulary.get)
    rows: dict[str, Any] = dict(zip(SPECIALS, (blank, unknown), strict=True))
    rows |= {piece: vocabulary[piece] for piece in pieces if vocabulary[piece] not in rows.values()}
    if set(rows.values()) != set(range(config.get("vocab_size") or 0)):
        raise VoxloomError(
            f"The tokenizer in {folder} does not have the tokens that config.json counts. Copy "
            "tokenizer.json from the model that it was made from."
        )
    return rows


def read_tokenizer(folder: Path) -> Tokenizer:
    symbols, merges = list(published_rows(folder)), read_subwords(folder)["merges"]
    # A merge is a pair, or in older files one string with a space.
    ranks = {"".join(merge).replace(" ", ""): n for n, merge in reversed(list(enumerate(merges)))}
    model, kinds = _PROTO.ModelProto(), _PROTO.ModelProto.SentencePiece
    for symbol in symbols:
        kind = kinds.CONTROL if is_tag(symbol) else kinds.NORMAL
        kind = kinds.UNKNOWN if symbol == SPECIALS[1] else kind
        model.pieces.add(piece=symbol, score=-ranks.get(symbol, len(merges)), type=kind)
    model.trainer_spec.model_type = _PROTO.TrainerSpec.BPE
    model.normalizer_spec.name = "identity"
    as_written = Normalizer(Text(case="keep", punctuation="keep"))
    return Tokenizer(symbols, model.SerializeToString(), as_written)


def stock_tokenizer(tokenizer: Tokenizer, blank: str, pad: str) -> Any:
    """As transformers has it, where each id is one less and the blank is last."""
    import tokenizers

    ids = {symbol: token for token, symbol in enumerate([*tokenizer.symbols[1:], blank])}
    pieces = _PROTO.ModelProto.FromString(tokenizer.pieces or b"").pieces
    merges = [
        (piece[:cut], piece[cut:])
        for piece in (entry.piece for entry in sorted(pieces, key=lambda entry: -entry.score))
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    model = tokenizers.models.BPE(ids, merges, unk_token=SPECIALS[1], fuse_unk=True)
    library = tokenizers.Tokenizer(model)
    library.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(SPACE)
    library.decoder = tokenizers.decoders.Metaspace(SPACE)
    library.add_special_tokens([SPECIALS[1], blank, pad])
    special = {"unk_token": SPECIALS[1], "pad_token": pad}
    return quiet_transformers().ParakeetTokenizer(tokenizer_object=library, **special)
