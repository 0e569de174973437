"""The tokenizer of the models that speak, and `tokens.reading: 1`, which must not change."""

import pytest

from support.workspace import SHARED, needs_espeak, needs_shared
from voxloom.config.text import Text, Tokens
from voxloom.text.g2p import normalize_en
from voxloom.text.g2p.frontend_v1 import phonemize
from voxloom.text.tokenizers.phonemes import (
    UnspeakableError,
    load_tokenizer,
    train_phoneme_tokenizer,
)
from voxloom.util.errors import VoxloomError


def said(text, language=""):
    units, unspeakable = phonemize(text, language)
    assert not unspeakable
    return " ".join(units)


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ("Hello, world!", "HH AH L ˈ OW , W ˈ ER L D !"),
        ("a cat", "AH ▁ K ˈ AE T"),
        ("J A N", "JH ˈ EY ▁ ˈ EY ▁ ˈ EH N"),
        ("“Café”", "K AH F ˈ EY"),
        ("GPU", "JH ˈ IY P ˈ IY Y ˈ UW"),
        ("voxloom", "V AA K S L ˈ UW M"),
        ("wombat's", "W ˈ AA M B ˌ AE T S"),
        ("你好", "n i 2 h ao 3"),
        ("展览馆", "zh an 2 l an 2 g uan 3"),
        ("银行行长", "in 2 h ang 2 h ang 2 zh ang 3"),
        ("重庆很重", "ch ong 2 q ing 4 h en 3 zh ong 4"),
        ("不是不好", "b u 2 sh i 4 b u 4 h ao 3"),
        ("一个一天第一名", "i 2 g e 4 i 4 t ian 1 d i 4 i 1 m ing 2"),
        ("好的。", "h ao 3 d e 5 ."),
        ("我用Python，OK？", "uo 3 iong 4 ▁ P ˈ AY TH AA N , ˈ OW K ˈ EY ?"),
    ],
)
def test_pronunciations(text, units):
    assert said(text) == units


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("$12.50", "twelve dollars fifty cents"),
        ("£1 or 0.01€", "one pound or one cent"),
        ("$2.5 million", "two point five million dollars"),
        ("1,200 in 1455", "one thousand two hundred in fourteen fifty five"),
        ("2024-03-05", "March fifth twenty twenty four"),
        ("25/12/2026", "December twenty fifth twenty twenty six"),
        ("March 5, 1999", "March fifth , nineteen ninety nine"),
        ("3:05 or 12:00", "three oh five or twelve o'clock"),
        ("the 21st of the 1990s", "the twenty first of the nineteen nineties"),
        ("-3.5°C, 15%", "minus three point five degrees Celsius , fifteen percent"),
        ("Dr. No, 007, 3/4", "doctor No, zero zero seven , three quarters"),
        ("1" * 5000, " ".join(["one"] * 5000)),
    ],
    ids=lambda value: value[:20],
)
def test_english_numbers(text, words):
    assert normalize_en.spell_out_numbers(text) == words


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("[ZH]你好[ZH][EN]Hello[EN]", "你好 Hello"),
        ("[zh]12[zh] [EN]12[EN]", "十二 twelve"),
        ("２０２４年３月５日！", "二零二四年三月五日!"),
        ("涨了15%，卖¥12", "涨了百分之十五,卖十二元"),
        ("我有2个apple and 3 pears", "我有两个apple and three pears"),
        ("你 好", "你好"),
    ],
)
def test_numbers_follow_their_neighbours_and_tags_are_optional(text, same):
    assert said(text) == said(same)


def test_what_cannot_be_spoken_is_named():
    assert phonemize("hi ☺ да 好兙^").unspeakable == ["☺", "д", "а", "兙", "^"]
    tokenizer = train_phoneme_tokenizer([("one two", "")], Tokens(type="phoneme"), None)
    for text, named in (
        ("one ☺", "'☺'"),
        ("three", "'TH', 'R', 'IY'.*never heard"),
        ("…", "no words"),
    ):
        with pytest.raises(UnspeakableError, match=named):
            tokenizer.encode(text)
    assert tokenizer.encode("One, two!") == tokenizer.encode("one two")


def test_long_text_is_cut_into_sentences_and_loses_no_sound(tmp_path):
    text = "Dr. One paid $2.50. 你好！Really?  " + "and on, " * 200
    train_phoneme_tokenizer([(text, "")], Tokens(type="phoneme", blanks=True), None).save(tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    sentences = tokenizer.sentences(text, "", False)
    assert sentences[1] == tokenizer.encode("你好！") and len(sentences) == 3 + 7
    assert max(map(len, sentences)) <= 501 and not any(any(sentence[::2]) for sentence in sentences)
    assert [token for sentence in sentences for token in sentence[1::2]] == tokenizer.encode(text)[
        1::2
    ]


@pytest.mark.parametrize("kind", ["phoneme", pytest.param("espeak", marks=needs_espeak)])
@pytest.mark.parametrize(
    ("tags", "text", "same"),
    [
        ("drop", "yes [noise] no <unk>", "yes no"),
        ("keep", "[sil] yes [sil] no", "yes no"),
        ("drop", "[EN]yes [cough] no[/EN]", "yes no"),
        ("words", "yes [he said] no", "yes he said no"),
    ],
)
def test_tags_are_not_read_aloud(kind, tags, text, same, tmp_path):
    trained = train_phoneme_tokenizer([(text, "")], Tokens(type=kind), None, Text(tags=tags))
    trained.save(tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.type == kind and tokenizer.normalizer.settings == Text(tags=tags)
    assert tokenizer.encode(text) == tokenizer.encode(same)


def test_language_marks_outlive_tags_and_rules_1_reads_tags():
    new, old = (
        train_phoneme_tokenizer([], Tokens(type="phoneme"), None, Text(rules=rules))
        for rules in (2, 1)
    )
    assert new.spoken("[ZH]12[noise][ZH] [EN]12[EN]", "") == phonemize("十二 twelve")
    assert old.spoken("yes [noise]", "") == phonemize("yes noise")


def test_fine_tuning_keeps_phonemes_and_normaliser_unless_asked():
    first = train_phoneme_tokenizer([("two", "")], Tokens(type="phoneme"), None, Text(rules=2))
    kept = train_phoneme_tokenizer([("one", "")], Tokens(type="phoneme"), first)
    assert kept.symbols == [*first.symbols, "AH", "N", "W"] and kept.normalizer == first.normalizer
    fresh = train_phoneme_tokenizer([("one", "")], Tokens(type="phoneme", retrain=True), first)
    assert fresh.symbols[2:] == ["AH", "N", "W", "ˈ"]


@needs_espeak
def test_other_languages_go_through_espeak():
    assert said("oui, merci", "fr") == said("[FR]oui, merci[FR]") == "w ˈ i , m ɛ ʁ s ˈ i"
    with pytest.raises(VoxloomError, match='no language "zz"'):
        phonemize("oui", "zz")


def test_a_missing_espeak_has_its_cure(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(VoxloomError, match="apt install espeak-ng"):
        phonemize("hallo welt", "de")


@needs_espeak
@needs_shared
def test_the_espeak_front_end_follows_the_original_file_lists():
    import kaldialign

    lists = SHARED / "formats/vits/ljs_audio_text_train_filelist.txt"
    texts, wanted = (
        [line.partition("|")[2] for line in path.read_text(encoding="utf-8").splitlines()]
        for path in (lists, lists.with_suffix(".txt.cleaned"))
    )
    tokenizer = train_phoneme_tokenizer([], Tokens(type="espeak"), None)
    found = [tokenizer.spoken(text, "").units for text in texts]
    edits = sum(
        kaldialign.edit_distance(list(w), f)["total"] for w, f in zip(wanted, found, strict=True)
    )
    assert edits < 0.03 * sum(map(len, wanted))  # espeak-ng's releases differ a little
