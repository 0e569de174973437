"""Rules 2 of the text normalisation, and their settings."""

import csv
import random

import pytest

from support.workspace import SAMPLE, SHARED, needs_shared
from voxloom.config.load import validate
from voxloom.config.text import Text
from voxloom.scoring.error_rates import error_rates
from voxloom.text.normalize import Normalizer, normalize
from voxloom.text.words import split_words
from voxloom.util.errors import VoxloomError

NEW = Normalizer(Text(rules=2))
KEEP_ALL = Normalizer(Text(case="keep", punctuation="keep", tags="keep"))


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("yes <unk> no", "yes no"),
        ("[noise] yes[door slams], {breath} ++UH++ !SIL (%HESITATION) <no speech>", "yes"),
        ("<s> <SPOKEN_NOISE> [*] ［laughter］ </s>", ""),
        ("你好[noise]世界", "你好世界"),
        ("[ZH]你好[ZH][EN]Hello[EN] [sil] you [sil]", "你好 hello you"),
        ("a<b and c>d ((maybe)) [1]", "a<b and c>d maybe 1"),
        ("-5 −5 (–5) -$5 -.5 .5 x=-5 +5", "-5 -5 -5 -$5 -.5 .5 x=-5 +5"),
        ("3-5 covid-19 5%-10% so--5 - 5 end.5", "3 5 covid 19 5% 10% so 5 5 end 5"),
        ("温度-5度，5度-8度", "温度 -5 度 5 度 8 度"),
        ("10² 10⁻³ 5㎡ CO₂ 10₂ 5‰", "10² 10⁻³ 5m² co2 10₂ 5‰"),
        ("½ 1½ 1/2 ¹⁄₂ and/or", "1/2 1 1/2 1/2 1/2 and or"),
        ("İyi ışık", "iyi ışık"),
        ("İYİ IŞIK", "iyi ışık"),
        ("I saw İzmir", "i saw izmir"),
        ("ΟΔΟΣ.ΑΒ οδοσ", "οδος αβ οδος"),
        ("STRAẞE Maße Masse", "straße maße masse"),
        ("今日は、Tシャツを3枚 買った。ｺｰﾋｰ", "今日はtシャツを3枚買ったコーヒー"),
        ("I said ありがとう, twice", "i said ありがとう twice"),
        ("น้ำ ทำ ນ້ຳ ໜ້າ", "น้ำ ทำ ນ້ຳ ໜ້າ"),
        ("น\u0e4d\u0e49\u0e32", "น้ำ"),
        ("ㅋㅋ 좋아", "ㅋㅋ 좋아"),
        ("don´t don`t donʼt don‘t don’t don＇t ‘so’", "don't don't don't don't don't don't so"),
        ("col·legi cafe\u0301", "col·legi café"),
    ],
)
def test_rules_2(text, normal):
    assert NEW.target(text) == NEW.scored(text) == KEEP_ALL.scored(text) == normal
    assert NEW.scored(normal) == normal
    assert NEW.scored(KEEP_ALL.target(text)) == normal


@pytest.mark.parametrize(
    ("text", "language", "normal"),
    [
        ("IRMAK", "tr", "ırmak"),
        ("IRMAK", "az_AZ", "ırmak"),
        ("IRMAK", "Turkish", "ırmak"),
        ("IRMAK", "en", "irmak"),
        ("東京2020", "ja", "東京2020"),
        ("东京2020", "zh", "东京 2020"),
    ],
)
def test_the_language_decides(text, language, normal):
    assert NEW.scored(text, language) == normal
    assert Normalizer(Text(language=language)).target(text) == normal
    assert Normalizer(Text(language="tr")).target(text, language) == normal


@pytest.mark.parametrize(
    ("settings", "target"),
    [
        (Text(), "hi noise it's 5 你好世界"),
        (Text(rules=2), "hi it's -5 你好世界"),
        (Text(case="keep"), "Hi It's -5 你好世界"),
        (Text(punctuation="keep"), "hi, it's -5. 你好，世界！"),
        (Text(tags="keep"), "hi [noise] it's -5 你好世界"),
        (Text(tags="words"), "hi noise it's -5 你好世界"),
    ],
)
def test_each_setting(settings, target):
    assert Normalizer(settings).target("Hi, [NOISE] It’s -5. 你好， 世界！") == target


def test_dropped_tags_can_be_named():
    text = "[EN]He [Truly] said <unk>[EN]"
    assert NEW.dropped_tags(text) == ["[Truly]", "<unk>"]
    assert Normalizer().dropped_tags(text) == KEEP_ALL.dropped_tags(text) == []


def test_punctuation_written_as_tags_is_punctuation():
    assert KEEP_ALL.target("HI <COMMA> YOU <PERIOD>") == "HI, YOU."


@pytest.mark.parametrize(
    ("reference", "hypothesis", "wer"),
    [
        ("İyi ışık", "iyi ışık", 0),
        ("yes [noise] no", "yes no", 0),
        ("don´t go", "don't go", 0),
        ("-5", "5", 1),
        ("10²", "102", 1),
        ("猫が好き", "猫 を 好き", 1 / 4),
        ("น้ำดี", "น้ำ มี", 1 / 2),
    ],
)
def test_scores(reference, hypothesis, wer):
    assert error_rates([(NEW.scored(reference), NEW.scored(hypothesis))])["wer"] == wer


def test_a_model_that_writes_its_target_makes_no_errors():
    draw = random.Random(0)
    units = "It's|İyi|ΟΔΟΣ|-5|1½|10²|你好|猫が|น้ำ|don´t|[noise]|<unk>|so,|(why?)|好！|3.5%"
    for _ in range(500):
        text = " ".join(draw.choices(units.split("|"), k=6))
        choices = {key: draw.choice(["keep", None]) for key in ("case", "punctuation", "tags")}
        normalizer = Normalizer(Text(rules=2, **choices))
        assert split_words(normalizer.scored(normalizer.target(text))) == split_words(
            normalizer.scored(text)
        )


def texts_in(*tables):
    for table in tables:
        with table.open(encoding="utf-8") as file:
            yield from (row["text"] for row in csv.DictReader(file))


def test_both_rules_agree_on_the_sample():
    texts = list(texts_in(*SAMPLE.glob("*.csv")))
    assert texts and [NEW.scored(text) for text in texts] == [normalize(text) for text in texts]


@needs_shared
def test_both_rules_agree_on_an4_and_aishell():
    lines = (SHARED / "an4/etc/an4_test.transcription").read_text().splitlines()
    texts = [*lines, *texts_in(SHARED / "aishell-sample/train.csv")]
    differing = [text for text in texts if NEW.scored(text) != normalize(text)]
    assert [NEW.dropped_tags(text) for text in differing] == [["[n]"]]


def test_other_keys_need_rules_2():
    assert validate(Text, {"case": None}, "config.yaml") == Text(rules=1)
    assert validate(Text, {"rules": "2"}, "config.yaml").rules == 2
    assert validate(Text, {"case": "KEEP"}, "config.yaml") == Text(rules=2, case="keep")
    assert Text(**Text().model_dump()) == Text()
    with pytest.raises(VoxloomError, match="`case`, which needs `rules: 2`"):
        validate(Text, {"rules": "1", "case": "keep"}, "config.yaml")
