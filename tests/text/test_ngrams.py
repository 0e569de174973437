"""Estimating n-gram models and reading ARPA files, against KenLM and the textbook's formula."""

import gzip
import json
import math
import random
import subprocess
from collections import Counter
from functools import cache

import numpy as np
import pytest

from support.workspace import ROOT
from voxloom.families.lm_files import read_hotwords, read_ngrams
from voxloom.text.lm import kneser_ney
from voxloom.text.lm.kneser_ney import estimate
from voxloom.text.words import END, START, words_of
from voxloom.util.errors import VoxloomError

PEERS = ROOT / ".venv/peers"
KENLM = """
import json, sys, kenlm
model = kenlm.Model(sys.argv[1])
print(json.dumps([[own[0] for own in model.full_scores(line)] for line in sys.stdin]))
"""
ARPA = """\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-99\t<s>\t-0.3
-0.5\t</s>
-0.4\tyes\t-0.2
-0.9\tno

\\2-grams:
-0.1\t<s> yes
-0.6\tyes no

\\end\\
"""


def sentences(count, seed=0, vocabulary=400):
    draw, words = random.Random(seed), [f"w{rank}" for rank in range(vocabulary)]
    weights = [(1 + rank) ** -1.3 for rank in range(vocabulary)]
    return [draw.choices(words, weights, k=draw.randint(1, 9)) for _ in range(count)]


def estimated(folder, text, order, prune=0):
    estimate(text, order, prune, folder / "lm.arpa")
    return read_ngrams(folder / "lm.arpa")


def textbook(text, order):
    """Chen and Goodman's equation 26, with nothing stored."""
    seen = Counter(
        tuple(padded[first : first + size])
        for padded in ([START, *words, END] for words in text)
        for size in range(1, order + 1)
        for first in range(len(padded) - size + 1)
    )
    del seen[START,]
    after = Counter(gram[1:] for gram in seen)
    weight = {g: n if len(g) == order or g[0] == START else after[g] for g, n in seen.items()}

    @cache
    def discount(size, count):
        n = Counter(count for gram, count in weight.items() if len(gram) == size)
        return count and count - (count + 1) * n[1] / (n[1] + 2 * n[2]) * n[count + 1] / n[count]

    def chance(context, word):
        below = chance(context[1:], word) if context else 1 / (1 + sum(len(g) == 1 for g in seen))
        if not (counts := {g[-1]: n for g, n in weight.items() if g[:-1] == context}):
            return below
        spare = sum(discount(len(context) + 1, min(3, n)) for n in counts.values())
        gram_count = counts.get(word, 0)
        return (gram_count - discount(len(context) + 1, min(3, gram_count)) + spare * below) / sum(
            counts.values()
        )

    return chance


def test_the_estimate_is_modified_kneser_ney(tmp_path, monkeypatch):
    monkeypatch.setattr(kneser_ney, "COUNTED_AT_ONCE", 100)
    lm, chance = estimated(tmp_path, text := sentences(600), 3), textbook(text, 3)
    for sentence in sentences(8, seed=1, vocabulary=2000):
        whole = START, *sentence, END
        wanted = [
            chance(whole[max(0, place - 2) : place], whole[place]) for place in range(1, len(whole))
        ]
        assert np.exp(lm.log_probs(sentence)) == pytest.approx(wanted, rel=1e-4)
    assert [path.name for path in tmp_path.iterdir()] == ["lm.arpa"]


@pytest.mark.parametrize(("count", "order", "prune"), [(1, 3, 0), (300, 1, 0), (300, 4, 1)])
def test_the_next_word_s_chances_add_up_to_one(count, order, prune, tmp_path):
    lm = estimated(tmp_path, sentences(count), order, prune)
    for start in [], ["w0"], ["w0", "w1", "w0"], ["new", "w3"]:
        chances = [lm.log_probs([*start, word])[-2] for word in lm.words if word != START]
        assert np.exp(chances).sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.skipif(not (PEERS / "oracles").exists(), reason="make .venv/peers/oracles")
@pytest.mark.parametrize(("order", "prune"), [(2, 0), (3, 0), (5, 0), (4, 2)])
def test_scores_equal_kenlms_on_our_arpa_file(order, prune, tmp_path):
    lm, unseen = estimated(tmp_path, sentences(2000), order, prune), sentences(200, 1, 3000)
    command, lines = (
        [PEERS / "bin/python", "-c", KENLM, tmp_path / "lm.arpa"],
        map(" ".join, unseen),
    )
    theirs = json.loads(subprocess.check_output(command, input="\n".join(lines), text=True))
    for sentence, wanted in zip(unseen, theirs, strict=True):
        assert np.divide(lm.log_probs(sentence), math.log(10)) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    "saved",
    [
        ARPA.encode(),
        ARPA.replace("\n", "\r\n").encode("utf-8-sig"),
        f"Made by a toolkit.\n\n{ARPA}".replace("\t", "  ").replace("1=4", "1 = 4").encode(),
        ARPA.replace("<s>", "<S>").replace("</s>", "</S>").encode(),
        gzip.compress(ARPA.encode()),
    ],
)
def test_an_arpa_file_reads_the_same_however_it_is_saved(saved, tmp_path):
    (path := tmp_path / ("lm.arpa.gz" if saved[0] == 0x1F else "lm.arpa")).write_bytes(saved)
    read_ngrams(path).save(tmp_path / "lm.safetensors")
    found = read_ngrams(tmp_path / "lm.safetensors").log_probs(["yes", "no", "yes", "maybe"])
    assert np.divide(found, math.log(10)) == pytest.approx([-0.1, -0.6, -0.4, -1.1, -0.5])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\end\\", "", "cut short"),
        ("\\data\\", "", "Plain text goes in `lm.text`"),
        ("-0.6\tyes no\n", "", "announces 2 2-grams, and has 1"),
        ("-0.6", "-0,6", "line 13 is not a log-probability"),
        ("-0.6", "nan", "line 13 is not a log-probability"),
        ("yes no", "yes so", "line 13: 'so' is no 1-gram"),
        ("\tno\n", "\tyes\n", 'line 9: "yes" is listed twice'),
        ("2=2", "2=9999999999", "line 3: a model may have 300,000,000"),
        ("\t</s>", "\tend", "lacks <s> or </s>"),
    ],
)
def test_a_damaged_arpa_file_is_named_with_its_line(old, new, message, tmp_path):
    (path := tmp_path / "lm.arpa").write_text(ARPA.replace(old, new))
    with pytest.raises(VoxloomError, match=f"lm.arpa.*{message}"):
        read_ngrams(path)


def test_a_damaged_stored_model_is_refused_before_compiled_code_reads_it(tmp_path):
    lm = estimated(tmp_path, sentences(9), 2)
    lm.nodes["suffix"][5] = 10**6
    lm.save(path := tmp_path / "lm.safetensors")
    with pytest.raises(VoxloomError, match="missing or damaged"):
        read_ngrams(path)


def test_words_are_the_same_in_any_spelling():
    assert words_of("It’s NEW-York, 北京a!") == ["it's", "new", "york", "北", "京", "a"]


def test_a_list_of_hotwords_is_read_as_typed(tmp_path):
    (path := tmp_path / "hot.txt").write_bytes("Voxloom \r\n\r\nNew York\r\n".encode("utf-8-sig"))
    assert read_hotwords(path) == ["Voxloom", "New York"]
    path.write_text("Ann\nBo, Cy\n")
    with pytest.raises(VoxloomError, match=r"hot.txt, line 2.*a line of its own"):
        read_hotwords(path)
