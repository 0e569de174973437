import functools
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxloom.config.text import Text, Tokens
from voxloom.scoring.error_rates import error_rates
from voxloom.text.normalize import normalize, words
from voxloom.text.tokenizers.base import UNKNOWN, Tokenizer, extend_tokenizer, train_tokenizer
from voxloom.util.errors import VoxloomError

TEXTS = ["The cat sat on the mat.", "A dog's log, and the fog", "我们 在 北京", "去北京 ok 吗"] * 3


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("Hello,  WORLD!", "hello world"),
        ("don’t 'quote' well-known", "don't quote well known"),
        ("你好， 世界。ＯＫ吗", "你好世界 ok 吗"),
        ("3.5% of $1,000 at 9:30.", "3.5% of $1,000 at 9:30"),
        ("so\u00adft\u200b\tनमस्ते", "soft नमस्ते"),
        ("... ?!", ""),
    ],
)
def test_normalisation(text, normal):
    assert normalize(text) == normal
    assert normalize(normal) == normal


def test_each_han_character_is_a_word():
    assert words("打开wifi 设置") == ["打", "开", "wifi", "设", "置"]


@pytest.mark.parametrize("kind", ["bpe", "unigram", "char"])
def test_tokens_round_trip_through_a_saved_tokenizer(kind, tmp_path):
    train_tokenizer(lambda: TEXTS, Tokens(type=kind)).save(tmp_path)
    tokenizer = Tokenizer.load(tmp_path)
    assert tokenizer.symbols[:2] == ["<blk>", "<unk>"]
    for text in TEXTS:
        assert min(tokenizer.encode(text)) >= 2
        assert tokenizer.decode(tokenizer.encode(text)) == normalize(text)
    assert 1 in tokenizer.encode("quiz")


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
@pytest.mark.parametrize("size", [3, 5000])
def test_an_unsupported_size_gets_the_range_that_works(kind, size):
    with pytest.raises(VoxloomError) as raised:
        train_tokenizer(lambda: TEXTS, Tokens(type=kind, size=size))
    least, most = map(int, re.search(r"from (\d+) to (\d+)", str(raised.value)).groups())
    for works in least, (least + most) // 2, most:
        assert len(train_tokenizer(lambda: TEXTS, Tokens(type=kind, size=works))) == works
    for fails in least - 1, most + 1:
        with pytest.raises(VoxloomError):
            train_tokenizer(lambda: TEXTS, Tokens(type=kind, size=fails))


KINDS = pytest.mark.parametrize("kind", ["bpe", "unigram", "char"])


def reloaded(tokenizer, folder):
    tokenizer.save(folder)
    return Tokenizer.load(folder)


@KINDS
def test_case_punctuation_and_tags_come_back_when_kept(kind, tmp_path):
    texts = ["Yes, [noise] [door_slams] he said.", "[noise]", "你好，世界！", "Is it -5?"]
    settings = Text(case="keep", punctuation="keep", tags="keep")
    tokenizer = reloaded(train_tokenizer(lambda: texts, Tokens(type=kind), text=settings), tmp_path)
    assert [tokenizer.decode(tokenizer.encode(text)) for text in texts] == texts
    assert tokenizer.symbols[-2:] == ["[door_slams]", "[noise]"] and "[" not in tokenizer.symbols
    assert tokenizer.encode("Yes [cough] <blk>").count(UNKNOWN) == 2
    assert tokenizer.type == kind


def test_kept_tags_count_towards_the_size():
    texts = [*TEXTS, "a [noise] cat"]
    assert len(train_tokenizer(lambda: texts, Tokens(size=40), text=Text(tags="keep"))) == 40


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
@pytest.mark.parametrize("settings", [Text(), Text(rules=2), Text(tags="keep")])
def test_unk_leaves_no_letters_behind(kind, settings):
    tokenizer = train_tokenizer(lambda: ["yes <unk> no"] * 9, Tokens(type=kind), text=settings)
    for variant in tokenizer, extend_tokenizer(tokenizer, ["yes <unk> no"]):
        assert variant.decode(variant.encode("yes <unk> no")) == "yes no"


def test_the_language_reaches_training_and_encoding():
    tokenizer = train_tokenizer(lambda: [("IRMAK", "tr")], Tokens(), text=Text(rules=2))
    assert tokenizer.decode(tokenizer.encode("IRMAK", "tr")) == "ırmak"


def test_text_of_tags_alone_is_refused():
    with pytest.raises(VoxloomError, match="tags: words"):
        train_tokenizer(lambda: ["[noise]"], Tokens(), text=Text(rules=2))


@KINDS
@pytest.mark.parametrize("settings", [Text(), Text(rules=2), Text(tags="keep")])
def test_an_extended_tokenizer_keeps_old_text_and_spells_new(kind, settings, tmp_path):
    draw = random.Random(0)

    def texts(units):
        return ["".join(draw.choices(units, k=draw.randint(1, 20))) for _ in range(200)]

    known = [*"thecasmdog北京  ", "the ", " cat"]
    old = train_tokenizer(lambda: TEXTS, Tokens(type=kind), text=settings)
    new_texts = texts([*known, *"qzж上海", " [noise] "])
    extended = reloaded(extend_tokenizer(old, [(text, "") for text in new_texts]), tmp_path)
    assert extended.symbols[: len(old)] == old.symbols and extended.pieces == old.pieces
    added = set(extended.symbols[len(old) :])
    assert set("qzж上海") <= added <= {*"qzж上海i", "[noise]"}
    assert (extended.type, extended.normalizer) == (kind, old.normalizer)
    for text in texts(known):
        assert extended.encode(text) == old.encode(text)
    for text in new_texts:
        assert extended.decode(extended.encode(text)) == old.normalizer.target(text)
    assert extended.decode(extended.encode("aжюq")) == "aжq"
    assert extend_tokenizer(extended, new_texts).symbols == extended.symbols


@pytest.mark.parametrize("seed", range(20))
def test_error_rates_equal_jiwers(seed):
    jiwer = pytest.importorskip("jiwer")
    draw = random.Random(seed)
    vocabulary = ["a", "cat", "cart", "don't", "-5", "ışık", "οδός", "10²"]
    references, hypotheses = (
        [" ".join(draw.choices(vocabulary, k=draw.randint(0, 9))) for _ in range(1 + seed)]
        for _ in range(2)
    )
    scores = error_rates(list(zip(references, hypotheses, strict=True)))
    assert scores["wer"] == pytest.approx(jiwer.wer(references, hypotheses))
    unspaced = ([text.replace(" ", "") for text in texts] for texts in (references, hypotheses))
    assert scores["cer"] == pytest.approx(jiwer.cer(*unspaced))


def test_empty_references_count_insertions():
    assert error_rates([("", "a b"), ("a b c d", "a b c d")])["wer"] == 0.5
    assert error_rates([("", "a b")])["wer"] == pytest.importorskip("jiwer").wer("", "a b") == 2
    assert error_rates([("", "")])["words"]["interval_95"] == [0, 0]


def test_error_rates_do_not_normalise_again():
    assert error_rates([("-5 10² A", "5 102 a")])["wer"] == 1


@functools.cache
def distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(
        distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + (a[0] != b[0])
    )


@given(
    st.lists(
        st.tuples(st.text("abc", min_size=1, max_size=7), st.text("abc", max_size=7)), min_size=1
    )
)
def test_error_rates_equal_brute_force(pairs):
    scores = error_rates([(" ".join(a), " ".join(b)) for a, b in pairs])
    wanted = sum(distance(a, b) for a, b in pairs) / sum(len(a) for a, _ in pairs)
    assert scores["wer"] == scores["cer"] == pytest.approx(wanted)


def test_kinds_of_error_and_the_interval():
    found = error_rates([("a b c d e f", "a x c e f y z")])["words"]
    assert found["insertions"] - found["deletions"] == 1 and found["substitutions"] >= 1
    found = error_rates([("a b c", "a c"), ("a b", "a x b"), ("a", "b"), ("a", "c")])["words"]
    assert (found["substitutions"], found["insertions"], found["deletions"]) == (2, 1, 1)
    # One word an utterance is binomial: 0.2 +- 1.96 * sqrt(0.2 * 0.8 / 400).
    interval = error_rates([("a", "b")] * 80 + [("a", "a")] * 320)["words"]["interval_95"]
    assert interval == pytest.approx([0.161, 0.239], abs=0.006)
