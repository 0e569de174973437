"""Another way to write the same words is no error, and other words still are."""

import random

import pytest

from voxloom.config.text import Text
from voxloom.scoring.error_rates import error_rates
from voxloom.scoring.written_form import Transcripts, respelled
from voxloom.text.g2p import mandarin, normalize_en
from voxloom.text.normalize import Normalizer
from voxloom.text.spoken_forms import languages_with_numbers, verbalizer_for

scored = Normalizer(Text(rules=2)).scored

SAME = """
en | one three seven | 137
en | one hundred and thirty-seven | 137
en | a hundred thirty seven | 137
en | eleven twenty seven fifty seven | 11-27-57
en | eleven twenty seven fifty seven | 1127, 57.
en | eleven twenty seven fifty seven | 11/27/57
en | four one two two six eight three four seven four | (412) 268-3474
en | five oh double seven | 5077
en | enter twenty one | Enter 21.
en | october twenty four nineteen seventy | October 24, 1970
en | the fifth of march twenty twenty | 5 March 2020
en | march fifth two thousand and twenty | 2020-03-05
en | march fifth nineteen oh five | 3/5/1905
en | march the twenty first | Mar. 21st
en | fifteen hundred men | 1,500 men
en | three dollars and fifty cents | $3.50
en | it costs three fifty | it costs $3.50
en | five million dollars | $5 million
en | two point five billion euros | €2.5bn
en | ninety nine pence | £0.99
en | twelve and a half per cent | 12.5%
en | minus four degrees celsius | -4°C
en | point oh five | 0.05
en | ten thirty a m | 10:30 AM
en | at seven o'clock | at 7:00
en | nine oh five p m | 9.05pm
en | five milligrams | 5 mg
en | sixty kilometres per hour | 60 km/h
en | the nineteen nineties | the 1990s
en | two thirds | 2/3
en | one and a half | 1½
en | three to five days | 3-5 days
en | an m p three | an MP3
en | henry the eighth | Henry VIII
en | mister smith and doctor lee | Mr. Smith & Dr. Lee
en | okay | OK
en | 1000 | 1,000
en | 5 dollars | $5
en | 50 percent | 50%
en | 412 268 | 412268
de | einundzwanzig Prozent | 21 %
de | neunzehnhundertvierundachtzig | 1984
de | zwei tausend zwanzig | 2020
de | hundert Leute | 100 Leute
de | am dritten Oktober | am 3. Oktober
de | drei Euro fünfzig | 3,50 €
de | zehn Uhr dreißig | 10:30 Uhr
de | zwei Komma fünf Kilometer | 2,5 km
de | zehntausend | 10.000
German | eine Million Dollar | 1.000.000 $
fr | quatre-vingt-dix-sept euros | 97 €
fr | le deuxième jour | le 2ème jour
fr | douze mille | 12 000
fr | septante | 70
fr | dix heures trente | 10h30
es | veintiún años | 21 años
es | cinco de marzo de dos mil veinte | 5/3/2020
pt-BR | duzentas pessoas | 200 pessoas
it | ventitré | 23
nl | tweeënveertig | 42
ru | в тысяча девятьсот восемьдесят четвёртом году | в 1984 году
ru | двух процентов | 2%
ru | пять километров | 5 км
ru | ещё | еще
pl | dwudziestu dwóch | 22
tr | yüzde elli | %50
nb-NO | tjuefem | 25
fi | kaksikymmentäyksi | 21
hi | पच्चीस | २५
bn | পঁচিশ | 25
ar | ثلاثة كتب | ٣ كُتُب
sr | Београд двадесет | Beograd 20
th | ยี่สิบเอ็ด | 21
ko | 스물세 명 | 23명
ja | 千五百円 | 1500円
zh | 二零二零年三月五日 | 2020年3月5日
zh | 增长百分之十二点五 | 增長12.5%
zh | 两个人三万元 | 2個人30000元
zh | 三分之一 | 1/3
zh | 十点三十分 | 10:30
zh | 后来还继续涨价吗 | 後來還繼續漲價嗎
zh | 这里看着怎么样 | 這裡看著怎麼樣
zh | 我有 twenty 本书 | 我有20本书
zh-HK | 我哋有兩個 | 我哋有2个
 | one three seven | 137
 | sieben oder dreizehn | 7 oder 13
 | двадцать пять | 25
 | 一万 | 10000
 | 三枚ください | 3枚ください
"""
DIFFERENT = """
en | one three seven | 138 | 1
en | twenty one | 35 | 2
en | enter twenty one | enter | 2
en | enter | enter 21 | 1
en | 137 | one hundred thirty eight | 1
en | 137 | 138 | 1
en | 137 | one hundred | 1
en | 1.5 | 15 | 1
en | $3.50 | $350 | 1
en | $5 | €5 | 1
en | 5 | -5 | 1
en | 50% | 50 | 1
en | fifteen | 50 | 1
en | first | 1 | 1
en | to for | 2 4 | 2
en | any one | anyone | 2
en | five dollars | 5 | 1
 | he wanted to go with one or two | he wanted 2 go with 1 or 2 | 1
de | zwei | 3 | 1
de | Maße | Masse | 1
zh | 买 | 賣 | 1
zh | 頭髮 | 頭發 | 1
zh | 二零二零年 | 2021年 | 1
ja | 後 | 后 | 1
"""


def rows(table):
    return [tuple(cell.strip() for cell in line.split("|")) for line in table.splitlines()[1:]]


def rates(reference, hypothesis, language="en"):
    row = Transcripts(scored(reference, language), scored(hypothesis, language), language)
    return error_rates([(row.reference, *respelled([row]))], with_interval=False)


def errors(*texts):
    counts = rates(*texts)["words"]
    return counts["substitutions"] + counts["insertions"] + counts["deletions"]


@pytest.mark.parametrize(("language", "first", "second"), rows(SAME))
def test_the_same_words_are_no_error_on_either_side(language, first, second):
    for reference, hypothesis in (first, second), (second, first):
        found = rates(reference, hypothesis, language)
        assert (found["wer"], found["cer"]) == (0, 0), (reference, hypothesis)


@pytest.mark.parametrize(("language", "reference", "hypothesis", "wrong"), rows(DIFFERENT))
def test_other_words_are_still_errors(language, reference, hypothesis, wrong):
    assert errors(reference, hypothesis, language) == int(wrong)


def test_a_wrong_number_has_the_same_cer_in_words_as_in_digits():
    assert (
        rates("2020年", "二零二一年", "zh")["cer"] == rates("2020年", "2021年", "zh")["cer"] == 0.2
    )


def test_what_a_voice_would_say_matches_what_it_read():
    """The rules that read text aloud are written apart from those that score it."""
    draw = random.Random(0)
    for _ in range(60):
        n = [draw.randrange(1, 10 ** draw.randrange(1, 8)) for _ in range(4)]
        text = f"It took {n[0]:,} days and ${n[1]}.{n[2] % 100:02d} in {1900 + n[3] % 130}"
        assert errors(normalize_en.spell_out(text), text) == 0, text
        text = f"共有{n[0] % 100_000}人，增长{n[1] % 100}.{n[2] % 9 + 1}%"
        assert errors(mandarin.spell_out(text), text, "zh") == 0, text


def test_no_text_scores_worse_than_literally_or_changes_without_cause():
    draw = random.Random(1)
    plain, odd = ["the", "cat", "sat", "on", "a", "mat"], ["one", "twenty", "21", "$5", "1.5", "0"]
    odd += ["3/0", "99:99", "1..2", "٣", "9" * 70, "1,2,3", "-", "%", "xx", "1st", "0/0/00", "10²"]
    for _ in range(150):
        words = plain + odd * draw.randrange(2)
        texts = [" ".join(draw.choices(words, k=draw.randrange(25))) for _ in range(2)]
        literal = error_rates([tuple(texts)], with_interval=False)["wer"]
        (found,) = respelled([Transcripts(*texts, "en")])
        assert error_rates([(texts[0], found)], with_interval=False)["wer"] <= literal
        assert found == texts[1] or words != plain


def test_a_long_transcript_is_respelled_throughout():
    draw = random.Random(2)
    pairs = [
        ("twenty one", "21"),
        ("five dollars", "$5"),
        *[(f"w{c}", f"w{c}") for c in "abcdefgh"] * 3,
    ]
    reference, hypothesis = map(" ".join, zip(*draw.choices(pairs, k=3000), strict=True))
    assert errors(reference, hypothesis) == 0


@pytest.mark.long
def test_every_language_that_a_library_knows_reads_its_numbers():
    assert len(languages_with_numbers()) >= 80
    for code in languages_with_numbers():
        said = verbalizer_for(code).numerals(42, "cardinal")[0]
        assert errors(f"{said} x", "42 x", code) == 0, code
        assert errors(said, "43", code), code
        assert errors("x", "-1.5% $2.50 3/4/2020 10:30 2/3 5 km 1a", code), code
