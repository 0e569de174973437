"""Reading text aloud: what is written in short, words with two readings, and given readings."""

import json
import random
import subprocess
import sys

import pytest

from support.workspace import SHARED, needs_espeak, needs_shared
from voxloom.config.text import Text, Tokens
from voxloom.project.tokenizers import read_lexicon
from voxloom.text.g2p import frontend_v1, heteronyms, ipa, polyphones
from voxloom.text.g2p.frontend import Reader
from voxloom.text.g2p.words import by_sentence, units_of
from voxloom.text.tokenizers.phonemes import (
    UnspeakableError,
    load_tokenizer,
    train_phoneme_tokenizer,
)
from voxloom.util.errors import VoxloomError


def words(text, lexicon=None):
    return " | ".join(
        " ".join(word.text for word in sentence)
        for sentence in by_sentence(Reader(False, lexicon).read(text))
    )


def readings(text, lexicon=None):
    return {word.text: word.reading for word in Reader(False, lexicon).read(text)}


def said(text, lexicon=None):
    return " ".join(unit for unit, _ in units_of(Reader(False, lexicon).read(text), False))


def trained(text, lexicon=None, **settings):
    tokens = Tokens(**{"type": "phoneme", "reading": 2} | settings)
    return train_phoneme_tokenizer([(text, "")], tokens, None, Text(rules=2), lexicon)


def cases(table):
    return [tuple(map(str.strip, line.split(" > "))) for line in table.strip().splitlines()]


ENGLISH = """
    Meet at 9:30 a.m. in the U.S. today. > Meet at nine thirty a.m. in the U.S. today
    He left the U.S. Then, at 5pm, he slept. > He left the U.S. | Then at five p.m. he slept
    The U.S. Army, e.g. Capt. J. K. Smith Jr. was there. > The U.S. Army for example captain J. K. Smith junior was there
    Pens, ink, etc. We have them. > Pens ink et cetera | We have them
    I said no. 5 were left > I said no | five were left
    See No. 5 and Fig. 2 > See number five and figure two
    .5 grams > point five grams
    $5M > five million dollars
    £2.5bn or $10-20 > two point five billion pounds or ten to twenty dollars
    $.50 for 10k users > fifty cents for ten thousand users
    the 1900s > the nineteen hundreds
    the 2000s and the '80s > the two thousands and the eighties
    1 1/2 cups > one and a half cups
    2¾ cups > two and three quarters cups
    16 kHz > sixteen kilohertz
    1 kg, 2048 MB, a 5 km run > one kilogram two thousand forty eight megabytes a five kilometer run
    -3.5 dB in 20 m². > minus three point five decibels in twenty square meters
    It weighs 3 lbs. Lift it. > It weighs three pounds | Lift it
    Main St. > Main street
    St. Louis is on 5th St. near Dr. Who on Elm Dr. > saint Louis is on fifth street near doctor Who on Elm drive
    Henry VIII > Henry the eighth
    Elizabeth I, and World War II, Chapter IV > Elizabeth the first and World War two Chapter four
    I told Henry I was in the part I played > I told Henry I was in the part I played
    Call 555-867-5309 > Call five five five eight six seven five three zero nine
    1990-1995, on 2024-03-05 > nineteen ninety to nineteen ninety five on March fifth twenty twenty four
    Jan. 3 or 4 July > January third or the fourth of July
    v1.2.3 of www.example.com > one point two point three of www dot example dot com
    10⁶, 2x, 640x480 > ten to the power of six two times six hundred forty by four hundred eighty
    Wait... what?! Go. > Wait | what | Go
"""  # noqa: E501


@pytest.mark.parametrize(("text", "wanted"), cases(ENGLISH))
def test_english_is_read_as_a_person_says_it(text, wanted):
    assert words(text) == wanted


READINGS = """
    AI > AI > EY1 AY1
    It is in the US now. > US > Y UW1 EH1 S
    PLEASE TELL US NOW > US > AH1 S
    two GPUs > GPUs > JH IY1 P IY1 Y UW1 Z
    OpenAI > OpenAI > OW1 P AH0 N EY1 AY1
    NASA said NO > NASA > N AE1 S AH0
    AT&T > A.T. > EY1 T IY1
    Am I a fool? > a > AH0
    Plan A works. > A > EY1
    I live here. > live > L IH1 V
    Most people live longer. > live > L IH1 V
    They play live music. > live > L AY1 V
    The show is live. > live > L AY1 V
    She lives in Rome. > lives > L IH1 V Z
    It saved many lives. > lives > L AY1 V Z
    I will read it. > read > R IY1 D
    I have already read it. > read > R EH1 D
    Did she read it? > read > R IY1 D
    She read it. > read > R EH1 D
    I read it yesterday. > read > R EH1 D
    The wind is cold. > wind > W IH1 N D
    Wind the clock. > Wind > W AY1 N D
    Close the door. > Close > K L OW1 Z
    It is very close. > close > K L OW1 S
    They record a song. > record > R AH0 K AO1 R D
    It is a new record. > record > R EH1 K ER0 D
    We estimate ten. > estimate > EH1 S T AH0 M EY2 T
    It is of no use. > use > Y UW1 S
    They lead us. > lead > L IY1 D
    A lead pipe. > lead > L EH1 D
    I used to run. > used > Y UW1 S T
    It is used to cut. > used > Y UW1 Z D
    銀行 > 行 > hang2
    音樂 > 樂 > yue4
    睡覺 > 覺 > jiao4
    看著我們 > 著 > zhe5
    这条路很长 > 长 > chang2
    他长得很高 > 长 > zhang3
    他高兴地说 > 地 > de5
    慢慢地走 > 地 > de5
    这块地很大 > 地 > di4
    目的地是北京 > 地 > di4
    跑得快 > 得 > de5
    他说得对 > 得 > de5
    我得走了 > 得 > dei3
    你还得努力 > 得 > dei3
    他得了第一 > 得 > de2
    他获得冠军 > 得 > de2
    在哪儿 > 儿 > r5
    出去玩儿 > 儿 > r5
    我女儿很好 > 儿 > er2
    他的儿子 > 儿 > er2
    睡不着 > 着 > zhao2
    你还我钱 > 还 > huan2
    绿色 > 绿 > lv4
"""


@pytest.mark.parametrize(("text", "word", "wanted"), cases(READINGS))
def test_context_picks_the_reading(text, word, wanted):
    assert readings(text)[word] == wanted


def test_each_heteronym_has_two_readings():
    same = [
        word for word, pair in heteronyms._pairs().items() if len({p.strip("*") for p in pair}) < 2
    ]
    assert not same


MANDARIN = """
    第2天 > 第二天
    2点 > 两点
    2月2日2点，2個人 > 二月二日两点两个人
    12点第200名 > 十二点第二百名
    他跑了5km > 他跑了五公里
    2kg大米，25°C > 两公斤大米二十五摄氏度
    5G网络 > 五G网络
    用MP3听 > 用MP三听
    请拨13900001234对吗 > 请拨幺三九零零零零幺二三四对吗
    验证码是4829 > 验证码是四八二九
    共有4829人 > 共有四千八百二十九人
    ２０２４年３月５日涨了15% > 二零二四年三月五日涨了百分之十五
    我有2个apple and 3 pears > 我有两个appleandthreepears
"""


@pytest.mark.parametrize(("text", "wanted"), cases(MANDARIN))
def test_numbers_in_mandarin(text, wanted):
    assert words(text).replace(" ", "") == wanted


def test_erhua_is_one_syllable_and_takes_part_in_sandhi():
    assert said("在哪儿") == "z ai 4 n a er 3"
    assert said("哪儿好") == "n a er 2 h ao 3"


@pytest.mark.parametrize(
    "text",
    ["Hello, world!", "J A N", "不是不好，一个一天第一名。", "我用Python，OK？", "$12.50 (or so)"],
)
def test_plain_text_has_the_phonemes_that_released_models_learned(text):
    assert said(text).split() == frontend_v1.phonemize(text).units


@needs_shared
@pytest.mark.parametrize("stride", [20, pytest.param(1, marks=pytest.mark.slow)])
def test_polyphones_of_the_cpp_set(stride):
    lines, labels = (
        (SHARED / "cpp" / name).read_text("utf-8").splitlines()[1::stride]
        for name in ("dev.sent", "dev.lb")
    )
    right = 0
    for line, label in zip(lines, labels, strict=True):
        before, char, after = line.split("▁")
        found = [word.reading for word in Reader().read(before + char + after) if word.text == char]
        right += found[before.count(char) :][:1] == [label.replace("u:", "v")]
    print(f"{right} of {len(lines)}")
    assert right >= 0.96 * len(lines)


def test_any_text_is_read_or_refused():
    draw = random.Random(0)
    parts = [
        *"aAI.5 0-/:$%'[]()²½…一儿得地行，。☺",
        " St.",
        "km",
        "[pause]",
        "[a](b)",
        "VIII",
        "U.S.",
    ]
    tokenizer = trained("one two 你好", {"km": "K EY1", "行": "hang2"})
    for _ in range(400):
        text = "".join(draw.choices(parts, k=draw.randint(1, 9)))
        try:
            script = tokenizer.script(text)
        except VoxloomError:
            continue
        for sentence in script:
            edges = [edge for _, *span in sentence.words for edge in span]
            assert edges == sorted(edges) and max(edges, default=0) <= len(sentence.tokens), text
    assert polyphones.readings("儿") == ["er2"]


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("I [live](L AY1 V) here", "I [lyve](/lˈaɪv/) here"),
        ("[SQL](sequel)'s", "sequel s"),
        ("银[行](xing2)", "银[行](xíng)"),
        ("[AI](eye) and [AI](eye)", "eye and eye"),
        ("[你好](ni3 hao3)2点", "你好两点"),
        ("one [pause 1s] two", "one, two"),
    ],
)
def test_inline_readings(text, same):
    assert said(text) == said(same)


def test_a_lexicon_matches_whole_words_and_the_longest_wins():
    lexicon = {"nginx": "engine x", "US": "us", "C++": "see plus plus", "new york": "N UW1"}
    lexicon |= {"new": "N OW1", "行": "xing2", "行长": "hang2 zhang3"}
    assert words("Nginx's C++ nginxes", lexicon) == "engine x's see plus plus nginxes"
    found = readings("New York's new US", lexicon)
    assert found == {"New York's": "N UW1 Z", "new": "N OW1", "us": "AH1 S"}
    assert said("行长，银行", lexicon) == "h ang 2 zh ang 3 , in 2 x ing 2"


@pytest.mark.parametrize(
    "content",
    [
        "Okafor\tOW0 K AA1 F ER0\n行长\thang2 zhang3\n",
        "\ufeffword,reading\r\nOkafor,OW0 K AA1 F ER0\r\n,\r\n行长,hang2 zhang3\r\n",
        '# names\n"Okafor";"OW0 K AA1 F ER0"\n\n行长 = hang2 zhang3',
        "Okafor  OW0 K AA1 F ER0\n行长 hang2 zhang3\n行长 hang2 zhang3\n",
    ],
)
def test_a_lexicon_as_people_save_it(content, tmp_path):
    (path := tmp_path / "words.txt").write_text(content, "utf-8", newline="")
    assert read_lexicon(path) == {"Okafor": "OW0 K AA1 F ER0", "行长": "hang2 zhang3"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Okafor", "not a word and its reading"),
        ("My words", "not a word and its reading"),
        ("L IH1 V\tlive", "the reading comes first"),
        ("live\tL IX1 V", "not ARPAbet"),
        ("行长\thang2", "2 characters.*1 syllable"),
        ("行长\thang2 zhang", '"zhang" is no pinyin'),
        ("one\ttwo", "on an earlier line"),
    ],
)
def test_a_bad_lexicon_line_is_named(line, cause, tmp_path):
    (path := tmp_path / "words.txt").write_text(f"one\twon\n{line}\n", "utf-8")
    with pytest.raises(VoxloomError, match=f"words.txt, line 2: .*{cause}"):
        read_lexicon(path)


def test_the_lexicon_travels_with_the_model_and_into_its_fine_tuning(tmp_path):
    trained("one", {"one": "T UW1"}).save(tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.encode("one") == tokenizer.encode("two") == tokenizer.whole("one")
    tuned = train_phoneme_tokenizer([], Tokens(type="phoneme"), tokenizer, None, {"a": "two"})
    assert tuned.lexicon == {"one": "T UW1", "a": "two"}


def test_a_model_of_reading_1_speaks_by_the_newest_rules():
    tokenizer = trained("live give", reading=1)
    assert tokenizer.whole("I live")[-3:] == tokenizer.encode("give")[-3:]
    assert tokenizer.whole("I live") != tokenizer.encode("I live")


def test_pauses_divide_a_script():
    tokenizer = trained("one two")
    script = tokenizer.script('[pause]one <break time="250ms"/>[pause 1] two. one [pause 2s]')
    assert [(len(passage.words), passage.pause) for passage in script] == [
        (1, 0.5),
        (1, 1.25),
        (1, None),
        (0, 2),
    ]
    with pytest.raises(VoxloomError, match="as in 500ms"):
        tokenizer.script("one [pause 500]")


@pytest.mark.parametrize(
    ("unit", "known", "wanted"),
    [
        ("ZH", "SH S M AA", "SH"),
        ("OY", "AO IH T EH", "AO IH"),
        ("UH", "UW IY AA K", "UW"),
        ("NG", "N M G AA", "N"),
        ("x", "SH S K IY", "SH"),
        ("ao", "AW AY OW T", "AW"),
        ("3", "AA", ""),
        ("ʁ", "G P AA", "G"),
    ],
)
def test_the_nearest_sound(unit, known, wanted):
    assert ipa.nearest(unit, known.split(), True) == wanted.split()


def test_an_unheard_sound_is_replaced_with_one_warning(caplog):
    tokenizer = trained("mission sure mess her")
    assert tokenizer.sentences("measure", "", False) == [tokenizer.encode("[a](M EH1 SH ER0)")]
    tokenizer.whole("measure")
    assert [record.message.partition(". ")[2] for record in caplog.records] == [
        "It says SH for ZH."
    ]
    with pytest.raises(UnspeakableError, match="never heard"):
        tokenizer.script("M 7 EH", is_phonemes=True)


@pytest.mark.parametrize("text", ["[ZH]二七六[ZH]", "二七六", "[EN]two[EN]"])
def test_raw_text_is_refused_by_a_model_of_phonemised_text(text):
    start = trained("ɑɹ↓ tʃʰi→ two", type="symbols")
    with pytest.raises(VoxloomError, match=r"reads phonemised text.*cleaned"):
        train_phoneme_tokenizer([(text, "")], Tokens(type="phoneme"), start)
    assert train_phoneme_tokenizer([("ljoʊ↓", "")], Tokens(type="phoneme"), start).type == "symbols"


@needs_espeak
def test_espeak_reads_whole_clauses_and_each_word_keeps_its_part():
    text = "One of the cats in the U.S., [Okafor](OW0 K AA1 F ER0), had AI."
    tokenizer = trained(text, type="espeak")
    (sentence,) = tokenizer.script(text)
    spelled = [tokenizer.symbols[token] for token in sentence.tokens]
    parts = {word: "".join(spelled[first:end]).strip() for word, first, end in sentence.words}
    assert "".join(spelled).startswith(frontend_v1.as_ipa("One of the cats", "").units[0])
    assert "ʌvðə" in "".join(spelled) and (parts["of"], parts["cats"]) == ("ʌv", "kˈæts")
    assert (parts["Okafor"], parts["AI"].replace("ˌ", "")) == ("oʊkˈɑːfɚ", "eɪˈaɪ")
    french = Reader().read("oui, 21 chats", "fr")
    assert [word.text for word in french] == ["oui", ",", "21", "chats"] and french[
        0
    ].reading == "wˈi"


def test_the_command_prints_a_line_for_each_line():
    command = [sys.executable, "-m", "voxloom", "phonemize", "--json"]
    done = subprocess.run(
        command, input="I live. 2点\n∮\n\n", capture_output=True, encoding="utf-8"
    )
    first = [[["I", "AY1"], ["live", "L IH1 V"]], [["两", "liang3"], ["点", "dian3"]]]
    assert list(map(json.loads, done.stdout.splitlines())) == [first, [], []]
    assert done.returncode == 1 and done.stderr.startswith("Line 2: '∮' cannot be spoken")
