"""Which tiers of a TextGrid, and which styles of an ASS file, hold what was said."""

import pytest

from support.corpora import lay_out
from support.recordings import NOISE, cut_all, grid, told
from voxloom.corpus.formats.import_log import recording

SAID = [(1, 4, "habari ya asubuhi"), (8, 11, "nzuri sana")]
MEANT = [(1, 4, "good morning"), (8, 11, "very well")]
LOOSELY = [(1.2, 4.3, "good morning"), (7.8, 10.9, "very well")]
WORDS = [(1, 2, "habari"), (2, 3, "ya"), (3, 4, "asubuhi"), (8, 9, "nzuri"), (9, 11, "sana")]
REPLY = [(15, 18, "asante")]


def cut(folder, tiers, /, **segment):
    with recording() as read:
        (found,) = cut_all(folder, {"t.wav": NOISE, "t.TextGrid": grid(**tiers)}, segment=segment)
    return found, [text.split('"')[1] for text in read.remarks if '"' in text]


def spoken(speaker, cues=SAID):
    return [(text, speaker, start - 0.1, end + 0.1) for start, end, text in cues]


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("transcript", "speaker", "other", "cues"),
    [
        ("Transcription", "", "Phrase Free Translation", MEANT),
        ("Transcription", "", "English", LOOSELY),
        ("A_Transcription", "A", "A_Translation", MEANT),
        ("A_Transcription", "A", "A_English", MEANT[:1]),
        ("A_phrase-txt-sw", "A", "A_phrase-gls-en", MEANT),
        ("tx@MB", "MB", "ft@MB", MEANT),
        ("tx", "", "ge", MEANT),
        ("Ann", "Ann", "AnnGloss", MEANT),
        ("Ann", "Ann", "Notes on Ann", [(20, 23, "a dog barks")]),
        ("Ann", "Ann", "Übersetzung", MEANT),
        ("Ann", "Ann", "IPA", [(1, 4, "haˈbari")]),
        ("Ann", "Ann", "words", WORDS),
        ("Ann - utterances", "Ann", "Ann - words", WORDS[:2]),
    ],
)
def test_only_the_transcript_is_used(tmp_path, transcript, speaker, other, cues, is_first):
    tiers = {transcript: SAID, other: cues}
    found, unused = cut(tmp_path, tiers if is_first else dict(reversed(tiers.items())))
    assert told(found) == spoken(speaker) and unused == [other]


@pytest.mark.parametrize(
    ("names", "speakers"),
    [
        (("Ann", "Translator"), ("Ann", "Translator")),
        (("PS", "MB"), ("PS", "MB")),
        (("tx@A", "tx@B"), ("A", "B")),
        (("Tone - words", "Wordsworth"), ("Tone", "Wordsworth")),
    ],
)
def test_tiers_that_take_turns_are_speakers(tmp_path, names, speakers):
    found, unused = cut(tmp_path, dict(zip(names, (SAID, REPLY), strict=True)))
    assert told(found) == spoken(speakers[0]) + spoken(speakers[1], REPLY) and not unused


def test_a_listener_who_only_overlaps_is_a_speaker(tmp_path):
    found, unused = cut(tmp_path, {"Ann": SAID, "Bo": [(2, 2.5, "mm")]})
    assert told(found)[-1:] == spoken("Ann", SAID[1:]) and not unused


@pytest.mark.parametrize(
    ("first", "second", "cues"),
    [
        ("Swahili", "English", MEANT),
        ("1", "2", LOOSELY),
        ("Swahili", "English text", MEANT[:1]),
        ("Swahili text", "English text", MEANT),
    ],
)
def test_parallel_tiers_that_no_name_tells_apart_are_asked_about(tmp_path, first, second, cues):
    tiers = {first: SAID, second: cues}
    kind, detail = cut(tmp_path, tiers)[0].fault
    assert kind == "ambiguous tiers" and f'"{first}", "{second}"' in detail and "tiers: [" in detail
    found, unused = cut(tmp_path, tiers, tiers=first.upper())
    assert [piece[0] for piece in told(found)] == [text for *_, text in SAID] and unused == [second]


def test_the_setting_takes_patterns_and_overrules_names(tmp_path):
    tiers = {"A [notes]": SAID, "A [en]": MEANT, "B [notes]": REPLY}
    found, unused = cut(tmp_path, tiers, tiers=["* [notes]"])
    assert told(found) == spoken("A") + spoken("B", REPLY) and unused == ["A [en]"]


def test_a_translation_alone_is_no_transcript(tmp_path):
    assert 'none of its tiers ("Translation")' in cut(tmp_path, {"Translation": MEANT})[0].fault[1]


def test_an_ass_file_in_two_languages_is_asked_about(tmp_path):
    events = (
        f"Dialogue: 0,0:00:{start:02d}.00,0:00:{end:02d}.00,{style},,0,0,0,,{text}\n"
        for style, cues in (("SW", SAID), ("EN", MEANT))
        for start, end, text in cues
    )
    files = {"t.wav": NOISE, "t.ass": "".join(events)}
    assert 'styles: ["SW"]' in cut_all(tmp_path, files)[0].fault[1]
    assert told(cut_all(tmp_path, files, segment={"styles": ["SW"]})[0]) == spoken("")


@pytest.mark.forks
def test_the_run_stops_to_ask_however_few_files_are_in_doubt(workspace):
    files = {"a.TextGrid": grid(Swahili=SAID, English=MEANT), "b.TextGrid": grid(Ann=SAID)}
    lay_out(workspace.folder / "talks", files | {"a.wav": NOISE, "b.wav": NOISE / 2})
    corpus = {"format": "recordings", "path": "talks", "holdout": 0, "max_rejected": 0.9}
    workspace.config = {"corpora": {"talks": corpus | {"shards": 1}}}
    output = " ".join(workspace.snakemake("manifests", ok=False).split())
    assert 'a.TextGrid: its tiers "Swahili", "English"' in output and "Traceback" not in output
