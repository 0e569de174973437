import numpy as np
import pytest
import soundfile
from lhotse.cut.set import deserialize_cut

from support.workspace import SHARED, needs_shared
from voxloom.audio.samples import stream_audio
from voxloom.config.corpus import Corpus
from voxloom.config.data import Features
from voxloom.corpus.formats import published, table
from voxloom.corpus.formats.rows import Rejection
from voxloom.corpus.importing import to_cuts
from voxloom.data.preprocess import samples_of
from voxloom.util.errors import VoxloomError

TONE = np.sin(np.arange(16000) / 5) / 2


@pytest.fixture
def read(tmp_path):
    def read(text, **settings):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return list(
            table.read_table(Corpus(format="table", path=tmp_path / "t.csv", **settings), "train")
        )

    return read


@pytest.mark.parametrize(
    "text",
    [
        'id,audio,text,start\n007,d/a b.wav,"NA, ""x"" y",1.5\n',
        '\ufeffID;Audio;Text;Start (s)\r\n007;d\\a b.wav;"NA, ""x"" y";1,5\r\n;;;\r\n',
        'My corpus\n\nutt_id\tpath\tsentence\tstart\tnote\n\n007\td/a b.wav\tNA, "x" y\t0:01.5\t\n',
        'id|wav|transcript|start\r007|d/a b.wav|NA, "x" y|00:00:01,500',
        'id, audio, text, start\n007, d/a b.wav, "NA,\n""x"" y", 1.5,,\nid, audio, text, start\n',
        'sep=;\n;id;audio;text;start\n0;007;d/a b.wav;NA, "x" y;1.5\n',
    ],
)
def test_a_table_as_people_save_it(read, tmp_path, text):
    (row,) = read(text)
    assert (row.id, row.audio, " ".join(row.text.split()), row.start) == (
        "007",
        tmp_path / "d/a b.wav",
        'NA, "x" y',
        1.5,
    )


def test_seconds_with_thousands_marks(read):
    cells = "1,300.5", "1.300,5", "1\u00a0300,5", "１３００．５", "21:40,500"
    rows = read("audio;text;end\n" + "".join(f"a.wav;yes;{cell}\n" for cell in cells))
    assert [row.end for row in rows] == [1300.5] * 5
    assert read("audio;text;end\na.wav;yes;1,300")[0].end == 1.3
    assert "thousands or decimals" in read('audio,text,end\na.wav,yes,"1,300"')[0].reason


def test_an_open_quote_swallows_no_row(read):
    rows = read('audio\ttext\na.wav\t"He said\nb.wav\tno more"\nc.wav\t"Yes," I said\n')
    assert [row.text for row in rows] == ['"He said', 'no more"', '"Yes," I said']
    assert [row.source[-6:] for row in rows] == ["line 2", "line 3", "line 4"]


def test_ambiguous_rows_are_rejected_not_guessed(read):
    rows = read("audio,text,end\na.wav,yes,2,please\nb.wav,no,soon\n,yes,\n")
    assert all(isinstance(row, Rejection) for row in rows)
    assert "in double quotes" in rows[0].reason and '"soon"' in rows[1].reason


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.wav,yes\n", 'no header with the columns "audio" and "text"'),
        ("audio,text,Text\n", 'two columns named "text"'),
        (
            "audio,text\na.wav,ok\nb.wav,你好\n".encode("gbk"),
            "line 3 is not utf-8 text.*`encoding:`",
        ),
        ("audio,text\n".encode("utf-16"), "line 1 is not utf-8 text"),
        ("audio,text\na.wav," + "x" * 200_000, "line 2 is over 100,000"),
    ],
    ids=range(5),
)
def test_a_bad_table_is_refused(read, text, message):
    with pytest.raises(VoxloomError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16"])
def test_a_named_encoding(read, encoding):
    assert read("audio,text\nb.wav,你好\n".encode(encoding), encoding=encoding)[0].text == "你好"


def test_each_kind_of_bad_row_has_its_reason(read, tmp_path):
    soundfile.write(tmp_path / "good.wav", TONE, 16000)
    soundfile.write(tmp_path / "nothing.wav", TONE[:0], 16000)
    soundfile.write(tmp_path / "nan.wav", TONE * np.nan, 16000, "FLOAT")
    (tmp_path / "zero.wav").touch()
    (tmp_path / "junk.wav").write_text("hello")
    rows = {
        "good.wav,yes": None,
        "good.wav,again": "duplicate id",
        "good.wav,...": "empty text",
        "good.wav,late,0.5,1.2": "bad segment",
        "good.wav,trimmed,0.6,1.01": None,
        "data/good.wav,yes": "missing audio",
        "nothing.wav,yes": "empty audio",
        "zero.wav,yes": "empty audio",
        "junk.wav,yes": "unreadable audio",
        "nan.wav,yes": "unreadable audio",
    }
    found = list(to_cuts(read("\n".join(["audio,text,start,end", *rows])), threads=2))
    assert [getattr(each, "kind", None) for each in found] == list(rows.values())
    assert found[4].duration == 0.4 and 'so write "good.wav"' in found[5].reason


def test_lhotse_loads_stereo_segments_and_files_written_to_a_pipe(read, tmp_path):
    stereo = np.stack([TONE, -TONE / 2], axis=1)
    soundfile.write(tmp_path / "stereo.flac", stereo, 8000)
    soundfile.write(tmp_path / "piped.wav", TONE, 16000)
    with (tmp_path / "piped.wav").open("r+b") as file:
        file.seek(40)
        file.write((2**31 - 1).to_bytes(4, "little"))  # the size of its data
    rows = read("audio,text,start,end\nstereo.flac,a,0.5,1.25\npiped.wav,b")
    segment, piped = (deserialize_cut(cut.to_record()).load_audio() for cut in to_cuts(rows, 1))
    np.testing.assert_allclose(segment, stereo[4000:10000].T, atol=1e-4)
    np.testing.assert_allclose(piped[0], TONE, atol=1e-4)


ENCODINGS = [
    *(("wav", "WAV", kind) for kind in ("PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")),
    *(("wav", "WAV", kind) for kind in ("ALAW", "IMA_ADPCM", "MS_ADPCM", "GSM610")),
    *[("wav", "WAVEX", "PCM_24"), ("wav", "RF64", "PCM_16"), ("flac", "FLAC", "PCM_24")],
    *[("mp3", "MP3", "MPEG_LAYER_III"), ("ogg", "OGG", "VORBIS"), ("opus", "OGG", "OPUS")],
    *[("sph", "NIST", "PCM_16"), ("sph", "NIST", "ULAW")],
]


@pytest.mark.parametrize(("suffix", "container", "encoding"), ENCODINGS)
def test_every_encoding_is_read_and_its_truncation_found(
    read, tmp_path, suffix, container, encoding
):
    whole, short = tmp_path / f"录音 1.{suffix}", tmp_path / f"short.{suffix}"
    sweep = np.sin(np.arange(48_000 * 5) ** 1.3 / 900) / 2
    soundfile.write(whole, sweep, 48_000, encoding, format=container)
    short.write_bytes(whole.read_bytes()[: whole.stat().st_size * 4 // 5])
    doubts = []
    rows = read(f"audio,text,start,end\n{whole.name},a,1,1.5\n{short.name},b")
    segment, cut_short = to_cuts(rows, 1, doubts.append)
    samples = samples_of(segment, 48_000, Features())
    decoded = soundfile.read(whole, 240_000, dtype="float32")[0]
    np.testing.assert_allclose(samples, decoded[48_000:72_000], atol=1e-3)
    streamed = np.concatenate(list(stream_audio(whole, 48_000, seconds=0.1)))
    np.testing.assert_allclose(streamed[:240_000], decoded, atol=1e-3)
    found = [cut_short] if isinstance(cut_short, Rejection) else doubts
    assert [row.id for row in found] == ["short"]


def test_silence_is_rejected_and_clipping_and_trimming_are_listed(read, tmp_path):
    parts = TONE, 0 * TONE, (4 * TONE).clip(-1, 1), 3 * TONE
    soundfile.write(tmp_path / "long.wav", np.concatenate(parts), 16000, "FLOAT")
    spans, doubts = ["0,1", "1.1,1.9", "2,3", "3.1,4.004"], []
    rows = read("audio,text,start,end\n" + "".join(f"long.wav,yes,{span}\n" for span in spans))
    found = list(to_cuts(rows, 2, doubts.append))
    assert [getattr(each, "kind", None) for each in found] == [None, "silent audio", None, None]
    assert [(d.source[-1], d.kind) for d in doubts] == [("4", "clipping"), ("5", "a trimmed end")]


def test_a_long_recording_is_decoded_once_for_all_its_segments(read, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "long.flac", np.tile(TONE, 50), 16000)
    decoded, real = [], soundfile.SoundFile.read

    def counted(*arguments, **named):
        decoded.append(len(block := real(*arguments, **named)))
        return block

    monkeypatch.setattr(soundfile.SoundFile, "read", counted)
    rows = read("audio,text,start,end\n" + "".join(f"long.flac,a,{n},{n + 1}\n" for n in range(50)))
    for cut in list(to_cuts(rows, 4)):
        samples_of(cut, 16000, Features())
    assert sum(decoded) < 3 * 50 * 16000  # once to check it, and once in pieces with a lead-in


def test_an4_lists_that_disagree_lose_nothing_silently(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/an4_train.fileids").write_text("x/sp/a\r\n\r\nx\\sp\\b\r\nx/sp/c\r\n")
    (tmp_path / "etc/an4_train.transcription").write_text(
        "<s> NO </s> (b)\nYES (a)\nGO (d)\nSTOP\n"
    )
    rows = list(published.read_an4(Corpus(format="an4", path=tmp_path), "train"))
    assert [(row.id, row.text, row.speaker) for row in rows[:2]] == [
        ("b", "NO", "sp"),
        ("a", "YES", "sp"),
    ]
    assert [(row.id, row.kind) for row in rows[2:]] == [
        ("d", "missing audio"),
        ("", "malformed row"),
        ("c", "empty text"),
    ]


@needs_shared
def test_the_real_an4():
    cuts = list(
        to_cuts(published.read_an4(Corpus(format="an4", path=SHARED / "an4"), "test"), threads=2)
    )
    assert len(cuts) == 130
    assert sum(len(cut.text.split()) for cut in cuts) == 773
    assert len({cut.speaker for cut in cuts}) == 10
