"""Each column of a table or a list is read as what it is, or named in a message."""

import csv
import io
import itertools
import json
import re

import numpy as np
import pytest
import soundfile

from support.corpora import TONE, imported, lay_out, manifests, told, tones
from support.workspace import SHARED, needs_shared
from voxloom.config.corpus import Corpus
from voxloom.config.data import Features
from voxloom.config.load import validate
from voxloom.corpus.formats import read_rows
from voxloom.data.preprocess import samples_of
from voxloom.util.errors import VoxloomError

SIDES = np.stack([TONE, np.roll(TONE, 7) / 2], axis=1)


def rows_of(folder, kind, text, **settings):
    corpus = Corpus(format=kind, path=lay_out(folder, {"l.txt": text}) / "l.txt", **settings)
    return list(read_rows(corpus, "train"))


@pytest.mark.parametrize(
    ("header", "cells", "span"),
    [
        ("start,duration", "1,0.5", (1, 0.5)),
        ("Offset (s),Duration (s)", "0,2.75", (0, 2.75)),
        ("start_ms,Duration (ms)", "250,500", (0.25, 0.5)),
        ("end,duration", "2,0.5", (1.5, 0.5)),
        ("start,end,duration", "1,2,0.5", (1, 1)),
        ("duration", "1.5 s", (0, 1.5)),
        ("duration", "2.9", (0, 3)),
        ("duration", "3000", (0, 3)),
        ("duration", "NA", (0, 3)),
    ],
)
def test_a_duration_ends_the_cut(tmp_path, header, cells, span):
    files = {"a.wav": np.tile(TONE, 3), "t": f"audio,text,{header}\na.wav,yes,{cells}"}
    (cut,) = imported("table", lay_out(tmp_path, files) / "t")["train"]
    assert (cut.start, cut.duration) == span


def test_a_duration_that_is_not_its_files_is_listed(tmp_path):
    lay_out(tmp_path, tones("a.wav") | {"t": "audio,text,duration\na.wav,yes,1000"})
    manifests(tmp_path, format="table", splits={"test": tmp_path / "t"})
    listed = (tmp_path / "results/corpora/c/warnings.tsv").read_text()
    assert "it is 1000 s and its audio 1 s, so all of it is used" in listed


_KALDI = {"wav.scp": "x call.wav\ny call.wav", "text": "x a\ny b"}
_SEGMENTED = {"wav.scp": "r call.wav", "text": "x a\ny b"}
_JSON = "\n".join(
    json.dumps({"audio_filepath": "call.wav", "text": "a", "channel": channel})
    for channel in (0, 1)
)


@pytest.mark.parametrize(
    ("kind", "files"),
    [
        ("table", {"t": "audio,text,channel\ncall.wav,a,0\ncall.wav,b,1.0"}),
        ("table", {"t": "audio,text,Channel\ncall.wav,a,A\ncall.wav,b,right"}),
        ("table", {"t": _JSON}),
        ("nemo", {"t": _JSON}),
        ("kaldi", _KALDI | {"reco2file_and_channel": "x call A\ny call B"}),
        ("kaldi", _KALDI | {"reco2file_and_channel": "x call 1\ny call 2"}),
        ("kaldi", _KALDI | {"reco2file_and_channel": "x call 0\ny call 1"}),
        ("kaldi", _SEGMENTED | {"segments": "x r 0 1 0\ny r 0 -1 1"}),
    ],
)
def test_each_side_of_a_call_is_read_alone(tmp_path, kind, files):
    lay_out(tmp_path, files | {"call.wav": SIDES})
    cuts = imported(kind, tmp_path if kind == "kaldi" else tmp_path / "t")["train"]
    for cut, side in zip(cuts, soundfile.read(tmp_path / "call.wav")[0].T, strict=True):
        np.testing.assert_array_equal(samples_of(cut, 16000, Features()), side)


def test_a_mono_file_ignores_its_channel_and_a_stereo_one_must_have_it(tmp_path):
    text = "audio,text,channel\na.wav,a,B\ncall.wav,b,2\ncall.wav,c,News\ncall.wav,d,"
    lay_out(tmp_path, {"t": text, "a.wav": TONE, "call.wav": SIDES})
    mono, third, named, both = imported("table", tmp_path / "t")["train"]
    assert (mono.id, mono.channel, both.id, both.channel) == ("a", 0, "call", None)
    assert "numbered 0 to 1" in third.reason and "no channel News" in named.reason


def test_a_bad_segment_blames_its_own_line(tmp_path):
    lay_out(tmp_path, _SEGMENTED | {"segments": "y r 0\nx r 0 1 0 0"})
    sources = [row.source for row in imported("kaldi", tmp_path)["train"]]
    assert sources == [f"{tmp_path}/segments, line {number}" for number in (2, 1)]


@pytest.mark.parametrize(
    ("kind", "lines", "first"),
    [
        ("filelist", ["ann|ZH|你好"], ("你好", "ann", "ZH")),
        ("filelist", ["ann|en|a|b", "bo|ja|c", "cy|yue|d"], ("a|b", "ann", "en")),
        ("filelist", ["zero eight|0"], ("zero eight", "0", "")),
        ("filelist", ["zero eight|ann", "nine|ann"], ("zero eight", "ann", "")),
        ("filelist", ["今天的天气很好|SSB0005"], ("今天的天气很好", "SSB0005", "")),
        ("filelist", ["一|0", "二|0", "三|0"], ("一", "0", "")),
        ("filelist", ["0|zero eight"], ("zero eight", "0", "")),
        ("filelist", ["Ann Lee|yes"], ("yes", "Ann Lee", "")),
        ("filelist", ["p225|7"], ("7", "p225", "")),
        ("ljspeech", ["ann|zero eight"], ("zero eight", "ann", "")),
        ("ljspeech", ["9febff4e08455ad6|你好"], ("你好", "9febff4e08455ad6", "")),
        ("ljspeech", ["0|zero eight", "0|nine"], ("zero eight", "0", "")),
        ("ljspeech", ["小明|你好", "小明|再见"], ("你好", "小明", "")),
        ("ljspeech", ["zero eight|0"], ("zero eight", "0", "")),
        ("ljspeech", ["zero eight|Ann Lee"], ("zero eight", "Ann Lee", "")),
        ("ljspeech", ["ann|ZH|你好"], ("你好", "ann", "ZH")),
        ("ljspeech", ["yes|yes", "no|no", "yes|yes"], ("yes", "", "")),
        ("ljspeech", ["7|seven", "8|eight", "7|seven"], ("seven", "", "")),
        ("ljspeech", ["你好|ni3 hao3", "再见|zai4 jian4"], ("ni3 hao3", "", "")),
    ],
)
def test_the_columns_of_a_list_are_told_apart(tmp_path, kind, lines, first):
    rows = rows_of(
        tmp_path, kind, "\n".join(f"{number}.wav|{line}" for number, line in enumerate(lines))
    )
    assert (rows[0].text, rows[0].speaker, rows[0].language) == first


@pytest.mark.parametrize(
    ("line", "columns", "wanted"),
    [
        ("a.wav|yes|0", ["audio", "text", "speaker"], ("yes", "0")),
        ("yes|ann|a.wav", ["text", "speaker", "audio"], ("yes", "ann")),
        ("a.wav|ann|7", "path|speaker|text", ("7", "ann")),
        ("a.wav|ann|3|yes", ["audio", "speaker", "skip", "text"], ("yes", "ann")),
        ("a.wav|no, sir|noʊ sɝ", ["audio", "text", "skip"], ("no, sir", "")),
    ],
)
def test_a_doubt_stops_the_import_until_columns_settles_it(tmp_path, line, columns, wanted):
    with pytest.raises(VoxloomError, match=r"l\.txt, line 1: it is unclear .*`columns: \[audio"):
        rows_of(tmp_path, "filelist", line)
    (row,) = rows_of(tmp_path, "filelist", line, columns=columns)
    assert (row.text, row.speaker) == wanted


@pytest.mark.parametrize("kind", ["ljspeech", "filelist"])
@pytest.mark.parametrize(
    "text",
    [
        'a.wav,"yes, sir",0\nb.wav,no way,0',
        "a.wav;yes, sir;0\r\nb.wav;no way;0",
        "sep=|\na.wav|yes, sir|0.0\nb.wav|no way|0.0",
        'a.wav|"yes,\nsir"|0\nb.wav|no way|0',
    ],
)
def test_a_list_that_went_through_a_spreadsheet(tmp_path, kind, text):
    rows = rows_of(tmp_path, kind, text)
    assert [(r.text.split(), r.speaker) for r in rows] == [
        (["yes,", "sir"], "0"),
        (["no", "way"], "0"),
    ]


def test_empty_texts_do_not_turn_speakers_into_texts(tmp_path):
    rows = rows_of(tmp_path, "ljspeech", "a|Zoe\u0308|yes, sir\nb|ann|\nc|ann|")
    assert [getattr(row, "text", None) for row in rows] == ["yes, sir", None, None]


@pytest.mark.parametrize("kind", ["ljspeech", "filelist"])
@pytest.mark.parametrize("folder", ["wav", "wavs"])
@pytest.mark.parametrize(
    "lines",
    ["a|ann|zero eight\nb|bo|nine", "audio_file|text|speaker_name\na|zero eight|ann\nb|nine|bo"],
)
def test_pipers_and_coquis_lists(tmp_path, kind, folder, lines):
    lay_out(tmp_path, tones(f"{folder}/a.wav", f"{folder}/b.wav") | {"metadata.csv": lines})
    found = imported(kind, tmp_path / "metadata.csv")["train"]
    assert told(found) == [("a", "zero eight", "ann"), ("b", "nine", "bo")]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ('{"file_name": "a.wav", "transcription": "yes, 7", "speaker_id": 3}', ()),
        ('{"path": "a.wav", "text": "yes, 7", "speaker": 3.0}', ()),
        ('\ufeff\n{"key": "a", "wav": "a.wav", "txt": "yes, 7", "spk": "3", "end": null}', ()),
        ('[\n{"audio": {"path": "a.wav"}, "sentence": "yes, 7", "who": 3}]', {"speaker": "who"}),
        ("Clip;text;Words;speaker\na.wav;no;yes, 7;3", {"audio": "Clip", "text": "words"}),
        ("3\tx\ta.wav\tyes, 7", ["speaker", "skip", "path", "text"]),
    ],
)
def test_a_table_as_json_or_with_its_own_names(tmp_path, text, columns):
    (row,) = rows_of(tmp_path, "table", text, columns=columns)
    assert (row.id, row.audio, row.text, row.speaker) == ("a", tmp_path / "a.wav", "yes, 7", "3")


@needs_shared
def test_wenets_own_list():
    found = imported("table", SHARED / "formats/wenet/test/resources/dataset/data.list")["train"]
    assert len(found) == 2 and told(found)[0][1] == "广州市房地产中介协会分析"


def test_unused_columns_are_named_once_for_all_splits(tmp_path, caplog):
    lists = {f"{n}.csv": f",audio,text,Age,transcript\n0,{n}.wav,yes,9,no" for n in "ab"}
    lay_out(tmp_path, tones("a.wav", "b.wav") | lists)
    manifests(tmp_path, format="table", splits={n: tmp_path / f"{n}.csv" for n in "ab"})
    (said,) = caplog.messages
    assert 'b.csv: these columns are not used: "age", "transcript".' in said


def test_a_chosen_column_must_be_there(tmp_path):
    with pytest.raises(VoxloomError, match=r'no column "talker".*Did you mean "talkers"'):
        rows_of(tmp_path, "table", "audio,text,talkers", columns={"speaker": "talker"})


@pytest.mark.parametrize(
    ("kind", "columns", "message"),
    [
        ("filelist", ["audio", "text", "speeker"], 'Did you mean "speaker"?'),
        ("filelist", ["audio", "speaker"], "needs both audio and text"),
        ("filelist", ["audio", "path", "text"], "names audio twice"),
        ("filelist", {"text": "words"}, "as a list"),
        ("table", {"text": ["a"]}, "`columns` should be a list of names"),
        ("kaldi", ["audio", "text"], "only these formats"),
    ],
)
def test_bad_columns_are_refused(kind, columns, message):
    with pytest.raises(VoxloomError, match=re.escape(message)):
        validate(Corpus, {"format": kind, "path": "t", "columns": columns}, "config.yaml")


_BROKEN_TEXTS = [
    "zero nine\nnine eight",
    'she said "no",\r\n\r\nthen; a|b\tc\n"yes"',
    "\nplay intro.wav\nand stop\n",
    "\n".join(["line"] * 100),
]


@pytest.mark.parametrize("kind", ["table", "filelist"])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("order", list(itertools.permutations(["audio", "text", "speaker"])))
def test_a_quoted_line_break_keeps_all_of_the_text(tmp_path, kind, separator, order):
    texts = [*_BROKEN_TEXTS, "plain"]
    if kind == "filelist":  # a list that holds `|` or a tab is separated by it
        texts[1] = texts[1].replace("|", " ").replace("\t", " ")
    writer = csv.DictWriter(file := io.StringIO(), order, delimiter=separator)
    if kind == "table":
        writer.writeheader()
    writer.writerows({"audio": f"{n}.wav", "text": t, "speaker": "bo"} for n, t in enumerate(texts))
    rows = rows_of(tmp_path, kind, file.getvalue(), columns=order * (kind == "filelist"))
    assert [(row.id, row.text.split(), row.speaker) for row in rows] == [
        (str(number), text.split(), "bo") for number, text in enumerate(texts)
    ]
    assert rows[1].source.endswith(f"line {3 + (kind == 'table')}")


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("suffix", [".wav", ""])
@pytest.mark.parametrize("step", [1, -1], ids=["audio first", "text first"])
@pytest.mark.parametrize("texts", [['"He said', 'no"'], ['"He', "said", 'no"'], ['"He', "said"]])
def test_a_stray_quote_swallows_no_row(tmp_path, separator, suffix, step, texts):
    cells = [("audio", "text"), *((f"{n}{suffix}", text) for n, text in enumerate(texts))]
    rows = rows_of(tmp_path, "table", "\n".join(separator.join(row[::step]) for row in cells))
    assert [row.text for row in rows] == texts


def test_a_line_break_in_a_heading_and_in_both_of_lj_speechs_texts(tmp_path):
    (row,) = rows_of(tmp_path, "table", 'audio,"Start\n(ms)",text\na.wav,500,yes')
    assert (row.start, row.text, row.source[-6:]) == (0.5, "yes", "line 3")
    lines = 'a|"Dr. ""No""\nis in"|"Doctor ""No""\nis in"\nb|"Go|"Go\nc|on"|on"'
    rows = rows_of(tmp_path, "ljspeech", lines)
    assert [row.text for row in rows] == ['Doctor "No"\nis in', '"Go', 'on"']


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("table", "```csv\naudio,text\na.wav,\x1b[1;32myes\x1b[0m\n```\n"),
        ("filelist", "```\n\x1b[32ma.wav|yes\x1b[0m\n```"),
        ("table", '```json\n// by hand\n{"audio": "a.wav", "text": "\\u001b[32myes\\u0000"}\n```'),
        ("nemo", '# by hand\n{"audio_filepath": "a.wav", "text": "yes", "speaker": NaN}'),
    ],
)
def test_what_pasting_leaves_in_a_list_is_no_row_and_no_word(tmp_path, kind, text):
    (row,) = rows_of(tmp_path, kind, text)
    assert (row.id, row.labels) == ("a", ("yes", "", ""))


def test_nan_is_an_empty_cell_but_no_start_for_a_segment(tmp_path):
    nan = float("nan")
    records = [{"text": nan}, {"start": nan, "end": nan}, {"start": nan, "end": 2}]
    lines = (json.dumps({"audio": f"{n}.wav", "text": "x"} | r) for n, r in enumerate(records))
    wordless, whole, segment = rows_of(tmp_path, "table", "\n".join(lines))
    assert (wordless.text, whole.start, whole.end) == ("", 0, None)
    assert 'its start is "nan"' in segment.reason


def test_lj_speechs_first_text_is_no_speaker_where_most_rows_lack_it(tmp_path):
    rows = rows_of(tmp_path, "ljspeech", "a|Dr. Lee is in|Doctor Lee is in\nb||no way\nc||go on")
    assert [(row.text, row.speaker) for row in rows] == [
        ("Doctor Lee is in", ""), ("no way", ""), ("go on", "")
    ]  # fmt: skip


def test_kaldis_languages_and_speakers_are_read_and_a_calls_sides_never_mixed(tmp_path):
    lists = {"spk2utt": "ann x y", "utt2lang": "x de\ny de", "reco2file_and_channel": "x call A"}
    lay_out(tmp_path, _KALDI | lists | {"call.wav": SIDES})
    first, second = imported("kaldi", tmp_path)["train"]
    assert (first.speaker, first.language, first.channel) == ("ann", "de", 0)
    assert "add y and its channel to" in second.reason
