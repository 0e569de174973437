"""Capitals and punctuation from a model's transcript, on the user's own words."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxloom.config.text import Text
from voxloom.text.normalize import Normalizer
from voxloom.text.punctuation import Lacks, Restorer


def restored(text, hypothesis, language="", restorer=None):
    return (restorer or Restorer()).restore(text, hypothesis, Lacks.of(text), language)


@pytest.mark.parametrize(
    ("text", "hypothesis", "wanted"),
    [
        (
            "WELL I'M IN PARIS ARE YOU",
            "Well, I'm in Paris. Are you?",
            "Well, I'm in Paris. Are you?",
        ),
        ("yes she sells it", "Yes, he tells it.", "Yes, she sells it."),
        ("so we went home early", "So we went.", "So we went. Home early."),
        ("we went", "Uh, we went there!", "We went!"),
        ("it was late", "It was... late", "It was late"),
        ("and so on", "and so on,", "and so on,"),
        ("it was late", "", "It was late"),
        ("call [NOISE] at five", "Call at 5.", "Call [NOISE] at five."),
        ("take 5.5 mg, at 10:30", "Take 5.5 mg at 10.30.", "Take 5.5 mg, at 10:30"),
        ("ask McKay today", "Ask Mackay, today.", "ask McKay, today."),
        ("cómo estás", "¿Cómo estás?", "¿Cómo estás?"),
        ("你好 我们 走吧", "你好，我們走吧。", "你好， 我们 走吧。"),
    ],
)
def test_case_and_marks_are_the_models_and_the_words_are_not(text, hypothesis, wanted):
    assert restored(text, hypothesis) == wanted


def test_a_word_that_the_model_missed_is_spelled_as_it_spells_it_elsewhere():
    restorer = Restorer()
    restorer.learn("das haus ist alt", "Das Haus ist alt.", "de")
    found = restored("wo ist das haus", "Wo ist da raus?", "de", restorer)
    assert found == "Wo ist das Haus?"


def test_a_corpus_lacks_only_what_most_of_its_rows_lack():
    assert Lacks.of_corpus(["IT'S ME", "WELL-KNOWN", "Yes."]) == (True, True)
    assert Lacks.of_corpus(["Yes.", "No, sir.", "and then", "[noise]", "[noise]"]) == (False, False)
    assert Lacks.of_corpus(["你好", "走吧"]) == (False, True)
    assert Lacks.of_corpus(['say "yes"', "a (b)"]) == (True, False)


WORDS = st.lists(
    st.sampled_from(["a", "it's", "über", "10", "3.5", "好", "x-ray", "[uh]"]), max_size=8
)
MARKED = st.lists(st.sampled_from(["A", "it's,", "Über.", "10?", "好。", "¿so", "..."]), max_size=8)


@given(WORDS, MARKED, st.booleans())
def test_no_word_changes(words, heard, is_upper):
    text, scored = " ".join(words), Normalizer(Text(rules=2)).scored
    text = text.upper() if is_upper else text
    assert scored(restored(text, " ".join(heard))) == scored(text)
