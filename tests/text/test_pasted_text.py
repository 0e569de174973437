"""Text as people paste it: Markdown, addresses, emoji and measures."""

import pytest

from support.workspace import needs_espeak
from voxloom.config.text import Text, Tokens
from voxloom.text.g2p.frontend import Reader
from voxloom.text.g2p.words import by_sentence, units_of
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.phonemes import PhonemeTokenizer


def read(text, lexicon=None):
    return PhonemeTokenizer([], Tokens(type="phoneme"), Normalizer(Text(rules=2)), lexicon).read(
        text
    )


def said(text, lexicon=None):
    return " | ".join(" ".join(w.text for w in row) for row in by_sentence(read(text, lexicon)))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("See [the guide](https://example.com/a_(b)) now", "See the guide now"),
        ('[Help](docs/help.md#top "A title") or ![a cat](/img/cat)', "Help or a cat"),
        ("[SQL](sequel) and [Goethe](/ɡˈɜːtə/)", "sequel and Goethe"),
        (
            "## Setup\r\n\r\n- one thing\r\n* two!\r\n---\r\n> Go on",
            "Setup | one thing | two | Go on",
        ),
        ("## Setup ##", "Setup"),
        ("We are #1", "We are number one"),
        ("Ask ann.lee@mail.acme.fr. Then go", "Ask ann dot lee at mail dot acme dot fr | Then go"),
        ("At <https://acme.org/help?id=7>.", "At acme dot org slash help"),
        ("File → Save 👍🏽 now ❤️", "File Save now"),
    ],
)
def test_it_says_what_a_reader_would(text, wanted):
    assert said(text) == wanted


def test_a_picture_is_named_when_it_is_left_out_and_can_be_given_words(caplog):
    assert said("Good 👍 [🎉](hooray)", {"👍": "job"}) == "Good job hooray" and not caplog.text
    assert said("Good 👍") == "Good" and "not spoken: 👍" in caplog.text


@pytest.mark.parametrize(
    ("text", "wanted"),
    [("重3kg", "zhong4"), ("重约2.5吨", "zhong4"), ("长5m", "chang2"), ("重来3次", "chong2")],
)
def test_a_measure_chooses_the_reading_before_it(text, wanted):
    assert read(text)[0].reading == wanted


@needs_espeak
def test_each_word_has_its_own_sounds_where_espeak_splits_one_and_joins_two():
    text, reader = "nginx v2.10 runs in the 1990s", Reader(as_ipa=True)
    words = reader.read(text)
    readings = {word.text: word.reading for word in words}
    assert [readings[word] for word in ("v", "two", "runs", "in")] == [
        "vˈiː",
        "tˈuː",
        "ɹˈʌnz",
        "ɪn",
    ]
    quick = reader.read(text, by_word=False)
    assert [u for u, _ in units_of(words, True)] == [u for u, _ in units_of(quick, True)]
