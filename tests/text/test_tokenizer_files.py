"""A saved tokenizer opens as users copy and edit it, or the message names the damaged file."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from voxloom.config.text import Text, Tokens
from voxloom.text.tokenizers.base import train_tokenizer
from voxloom.text.tokenizers.files import saved_settings
from voxloom.text.tokenizers.phonemes import PhonemeTokenizer, load_tokenizer
from voxloom.util.errors import VoxloomError

STORED = Path(__file__).parents[1] / "stored/1"
TYPES = {
    "conformer_ctc": "bpe",
    "transducer": "unigram",
    "streaming_transducer": "char",
    "vits": "phoneme",
}


def copied(model, tmp_path):
    return shutil.copytree(STORED / model, tmp_path / "model")


@pytest.mark.parametrize(("model", "kind"), TYPES.items())
def test_released_models_tell_their_settings_and_save_the_same_bytes(model, kind, tmp_path):
    tokenizer, (tokens, text) = load_tokenizer(STORED / model), saved_settings(STORED / model)
    assert tokenizer.type == tokens.type == kind
    assert tokenizer.normalizer.settings == text == Text()
    assert tokens.size == (len(tokenizer) if tokenizer.pieces else "auto")
    train_tokenizer(lambda: ["an older one"], Tokens(), text=Text(rules=2)).save(tmp_path)
    tokenizer.save(tmp_path)
    for file in tmp_path.iterdir():
        assert file.read_bytes() == (STORED / model / file.name).read_bytes()


def test_settings_are_read_without_heavy_imports(tmp_path):
    train_tokenizer(lambda: ["Some text"], Tokens(), text=Text(case="keep")).save(tmp_path)
    code = (
        "import sys, pathlib; from voxloom.text.tokenizers.files import saved_settings;"
        "tokens, text = saved_settings(pathlib.Path(sys.argv[1]));"
        "print(tokens.type, text.case, {'numpy', 'torch', 'sentencepiece'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True)
    assert printed == "bpe keep set()\n"


@pytest.mark.parametrize("model", TYPES)
def test_tokens_are_read_by_their_ids(model, tmp_path):
    path = copied(model, tmp_path) / "tokens.txt"
    lines = path.read_text(encoding="utf-8").splitlines()
    random.Random(0).shuffle(lines)
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert load_tokenizer(path.parent).symbols == load_tokenizer(STORED / model).symbols


def test_an_imported_table_may_hold_spaces_digits_and_repeats(tmp_path):
    symbols = ["_", " ", "'", "1", "'", "\u2028", ""]
    PhonemeTokenizer(symbols, Tokens(type="symbols")).save(tmp_path)
    assert load_tokenizer(tmp_path).symbols == symbols


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ne 3\n", "ne 2\n", "is damaged: line 4 uses id 2 a second time"),
        ("ne 3\n", "", "is damaged: no token has id 3"),
        ("ne 3\n", "ne\n", "is damaged: line 4 is not a token"),
        ("ne 3\n", "no 3\n", 'and tokenizer.model beside it disagree about id 3, "no"'),
    ],
)
def test_a_wrong_line_is_named(old, new, message, tmp_path):
    path = copied("conformer_ctc", tmp_path) / "tokens.txt"
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode(), 1))
    with pytest.raises(VoxloomError, match=f"tokens.txt {message}"):
        load_tokenizer(path.parent)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("conformer_ctc", "tokens.txt"),
        ("conformer_ctc", "tokenizer.model"),
        ("vits", "front_end.json"),
    ],
)
def test_a_cut_or_missing_file_is_named(model, name, tmp_path):
    path = copied(model, tmp_path) / name
    whole = path.read_bytes()
    for size in range(len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(VoxloomError, match=f"{name} is damaged"):
            load_tokenizer(path.parent)
    path.unlink()
    with pytest.raises(VoxloomError, match=f"{name} is missing"):
        load_tokenizer(path.parent)


def test_a_flipped_byte_in_the_pieces_gives_no_traceback(tmp_path):
    path = copied("conformer_ctc", tmp_path) / "tokenizer.model"
    whole, refused = path.read_bytes(), 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            load_tokenizer(path.parent).encode("four six")
        except VoxloomError as error:
            refused += "tokenizer.model" in str(error)
    assert refused > len(whole) / 3  # the others are in scores, or in settings for training


def test_the_normaliser_file_guards_the_tokens_and_has_a_version(tmp_path):
    train_tokenizer(lambda: ["abc"], Tokens(type="char"), text=Text(rules=2)).save(tmp_path)
    with pytest.raises(VoxloomError, match=r"front_end\.json is missing"):
        load_tokenizer(tmp_path, needs_front_end=True)
    (tmp_path / "tokens.txt").write_text("<blk> 0\n<unk> 1\na 2\n")
    with pytest.raises(VoxloomError, match=r"tokens\.txt is damaged: it has 3 tokens"):
        load_tokenizer(tmp_path)
    for content, message in [
        ('{"format": 1, "ru', "is damaged"),
        ("[]", "is damaged"),
        ('{"format": 99, "tokens": 3, "rules": 3}', "has format version 99"),
    ]:
        (tmp_path / "text.json").write_text(content)
        with pytest.raises(VoxloomError, match=f"text.json {message}"):
            load_tokenizer(tmp_path)
