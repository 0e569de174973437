"""The names in captions are speakers, and speech with a colon keeps its words."""

import time

import pytest

from voxloom.corpus.segmenting.subtitles import Cue
from voxloom.corpus.segmenting.transcripts import of_cues, of_transcript

NAMES = [
    *("Piet van der Berg", "maria ortiz", "Okafor, Ben", "Sam", "José María de la Cruz Pérez"),
    *("Dr. Ann Lee, PhD | Acme", "Ann's iPhone", "iPad", "Conference room 2", "ann.lee@acme.org"),
    *("+1 650 555 0100", "He Wei", "So Yeon Kim", "will smith", "O’Neil-Ward", "Ann from Sales"),
    *("Анна Петрова", "王芳", "山田 太郎", "김민준", "محمد علي", "राहुल शर्मा", "สมชาย ใจดี"),
]
SPEECH = [
    *("Here is the thing: it works.", "We meet at 10:30 today.", "At 10: we start."),
    *("Remember: less is more.", "Step 2: stir.", "One more point: cost.", "I said: no."),
    *("Well, Ben: what now?", "The answer: none.", "HERE'S THE THING: IT WORKS.", "Note: it is."),
    *(
        "See https://acme.org now.",
        "Die Sache ist die: es geht.",
        "他说：你好。",
        "会议在10：30开始。",
    ),
    *("1984: a year.", "For example: this.", "Voici le plan : on part.", "Why? Because: no."),
]


def said(*texts):
    cues = [Cue(3 * step, 3 * step + 2, text.split("\n")) for step, text in enumerate(texts)]
    return [(piece.speaker, piece.text.strip()) for piece in of_cues(cues, are_subtitles=True)]


@pytest.mark.parametrize("name", NAMES)
def test_any_name_in_a_meeting_is_a_speaker_though_it_comes_once(name):
    found = said("Ann Lee: Hello", f"{name}: Here is the thing: no.", "Bo Li: Fine.")
    assert found == [("Ann Lee", "Hello"), (name, "Here is the thing: no."), ("Bo Li", "Fine.")]


@pytest.mark.parametrize("colon", [": ", "：", " : ", ":\n", " (he/him): ", "（主持人）："])
def test_a_meeting_needs_no_name_twice(colon):
    assert said(*(f"{name}{colon}Yes." for name in NAMES)) == [(name, "Yes.") for name in NAMES]


@pytest.mark.parametrize("speech", SPEECH)
def test_speech_with_a_colon_keeps_its_words(speech):
    assert said(speech, "Good.", speech) == [("", speech), ("", "Good."), ("", speech)]
    meeting = said("Ann Lee: Hi.", "Bo Li: Hi.", "Ann Lee: So.", speech)
    assert meeting[-1] == ("Ann Lee", speech)


def test_a_colon_in_each_cue_makes_no_meeting():
    assert said(*SPEECH) == [("", speech) for speech in SPEECH]


def test_a_title_is_no_speaker_in_a_file_that_has_none():
    texts = ["Star Wars: a film.", "We saw it in", "New York: a city.", "Then we left.", "Bye."]
    assert said(*texts) == [("", text) for text in texts]


def test_where_only_new_turns_are_named_a_rare_name_counts_too():
    names = ["Ann Lee", "Piet van der Berg", "Ann Lee", "maria ortiz", "Sam Reed"]
    rest = ["We went to\nNew York: a city.", "Ingredients: flour.", "And more."]
    found = said(*(text for name in names for text in (f"{name}: Yes.", "More.", "So.")), *rest)
    assert [speaker for speaker, text in found if text == "Yes."] == names
    assert found[-3:] == [("Sam Reed", text.replace("\n", " ")) for text in rest]


def test_a_speaker_may_take_over_within_a_line():
    found = said("Ann Lee: Ready? Bo Li: Yes.", "Bo Li: Ask Dr. Ann Lee: she knows.")
    assert found == [
        ("Ann Lee", "Ready?"),
        ("Bo Li", "Yes."),
        ("Bo Li", "Ask Dr. Ann Lee: she knows."),
    ]


def test_a_voice_tag_names_its_speaker_whatever_it_holds():
    long = "Okafor, Ben (Field Service Engineering, North; " + "and more, " * 30 + "he/him)"
    found = said(
        f"<v {long}>Plan B: we\nwait.</v>",
        "<v.loud.first R&amp;D [Room 2]: Jos&#233;>\nYes.</v> <v 王芳>好。</v>",
        "<v >Who?</v>",
        "<v\tAnn>ANN: Me.",
    )
    assert found == [
        *((long, "Plan B: we wait."), ("R&D [Room 2]: José", "Yes."), ("王芳", "好。")),
        *(("", "Who?"), ("Ann", "Me.")),
    ]


def test_a_name_alone_above_each_cue_is_its_speaker():
    assert said("Ann Lee\nHello.", "Bo Li\nHi.") == [("Ann Lee", "Hello."), ("Bo Li", "Hi.")]
    assert said("we went\nhome", "and then\nslept") == [
        ("", "we went home"),
        ("", "and then slept"),
    ]


@pytest.mark.parametrize("form", ["{}: ", "[{}] 10:30:12\n", "{}   0:03\n", "[00:12] {}:\n"])
def test_a_meetings_transcript_names_its_speakers(form):
    names = ["Piet van der Berg", "maria ortiz", "Okafor, Ben", "Piet van der Berg"]
    text = "".join(f"{form.format(name)}We meet at 10:30\n\n" for name in names)
    found = [
        (piece.speaker, piece.text) for piece in of_transcript(text.splitlines()) if piece.text
    ]
    assert found == [(name, "We meet at 10:30") for name in names]


@pytest.mark.parametrize("unit", ["(", "((a)", "<v ", "<v.", "a: ", ". A", "_", "[", " ", "A: a. "])
def test_a_long_odd_line_is_read_quickly(unit):
    line, started = "A: a" + unit * (90_000 // len(unit)) + "b: c", time.process_time()
    assert said("A: a", line)[0] == ("A", "a") and of_transcript([line])
    assert time.process_time() - started < 5
