"""Each corpus format: as its real producer lays it out, and as people change it."""

import gzip
import json
import shutil
import sys

import lhotse
import numpy as np
import pytest
import soundfile
from lhotse.cut.set import deserialize_cut

from support.corpora import TONE, imported, lay_out, told
from support.workspace import SHARED, needs_shared
from voxloom.config.data import Features
from voxloom.corpus.formats.rows import Rejection
from voxloom.data.preprocess import samples_of
from voxloom.util.errors import VoxloomError


@needs_shared
@pytest.mark.parametrize(
    ("kind", "path", "sizes", "seconds", "speakers"),
    [
        ("ljspeech", "ljspeech", {"train": 32}, 222, 1),
        ("aishell", "aishell", {"train": 3, "valid": 1, "test": 1}, 24, 3),
        ("commonvoice", "commonvoice/cv-corpus-6.1-2020-12-11/zh-CN", {"train": 80}, 476, 66),
        ("commonvoice", "commonvoice/cv-corpus-6.1-2020-12-11/en", {"train": 80}, 387, 78),
        ("librispeech", "librispeech/LibriSpeech", {"train": 80}, 618, 8),
        ("libritts", "libritts/LibriTTS", {"train": 2}, 6, 2),
        ("kaldi", "formats/kaldi/ami", {"train": 2}, 2.36, 1),
        ("lhotse", "formats/lhotse/test/fixtures/ami/cuts.json", {"train": 2}, 2.36, 2),
        ("lhotse", "formats/lhotse/test/fixtures/ljspeech", {"train": 2}, 3.1, 1),
        ("nemo", "formats/nemo/an4_test_manifest.json", {"train": 130}, 357, 1),
    ],
)
def test_real_corpora(kind, path, sizes, seconds, speakers):
    found = imported(kind, SHARED / path)
    cuts = [cut for part in found.values() for cut in part]
    assert [cut for cut in cuts if isinstance(cut, Rejection)] == []
    assert {split: len(cuts) for split, cuts in found.items()} == sizes
    assert sum(cut.duration for cut in cuts) == pytest.approx(seconds, abs=0.6, rel=0.01)
    assert len({cut.speaker for cut in cuts}) == speakers
    last = deserialize_cut(json.loads(json.dumps(cuts[-1].to_record())))
    ours = samples_of(cuts[-1], last.sampling_rate, Features())
    np.testing.assert_allclose(ours, last.load_audio()[0], atol=1e-4)


@needs_shared
def test_real_file_lists_and_piped_manifests(tmp_path):
    (tmp_path / "DUMMY1").symlink_to(SHARED / "ljspeech/wavs")
    lists = shutil.copytree(
        SHARED / "formats/vits", tmp_path / "filelists", copy_function=shutil.copyfile
    )
    found = told(imported("filelist", lists / "ljs_audio_text_train_filelist.txt")["train"])
    assert len(found) == 31 and found[0] == ("DUMMY1/LJ001-0008", "has never been surpassed.", "")
    vctk = imported("filelist", lists / "vctk_audio_sid_text_val_filelist.txt")["train"]
    assert {row.kind for row in vctk} == {"missing audio"}
    for kind in "kaldi", "lhotse":
        with pytest.raises(VoxloomError, match="line 1 gets its audio from a shell command"):
            imported(kind, SHARED / "formats" / kind / "mini_librispeech")


def test_ljspeech_with_two_columns_or_three(tmp_path):
    audio = {f"wavs/{name}": TONE for name in ("007.wav", "NA.flac", "c.wav")}
    three = '\ufeff007|"5" a|"five" a\r\n\r\nNA|x|y|x|y\r\nc.wav|plain|\r\nbare\r\n'
    lay_out(tmp_path, audio | {"metadata.csv": three})
    assert told(imported("ljspeech", tmp_path)["train"]) == [
        ("007", '"five" a', ""), ("NA", "x|y", ""), ("c", "plain", ""), ("bare", "malformed row")
    ]  # fmt: skip
    two = lay_out(tmp_path, {"metadata.csv": '007|"Open\nNA|x|y\nc|NA\n'}) / "metadata.csv"
    assert [row[1] for row in told(imported("ljspeech", two)["train"])] == ['"Open', "x|y", "NA"]


def test_a_file_list_with_speakers_by_name_or_number(tmp_path):
    lines = "wavs\\说 1.wav|李|你好\nwavs/b.wav|007|a|b\nwavs/b.wav|no speaker\n"
    lay_out(tmp_path, {"wavs/说 1.wav": TONE, "wavs/b.wav": TONE, "filelists/l.txt": lines})
    assert told(imported("filelist", tmp_path / "filelists/l.txt")["train"]) == [
        ("wavs/说 1", "你好", "李"), ("wavs/b", "a|b", "007"), ("wavs/b.wav", "malformed row")
    ]  # fmt: skip


@pytest.mark.parametrize(
    "line",
    [
        'a.wav|7|"No," I said|',
        'a.wav\t7\t"No," I said',
        '"a.wav"|"7"|"""No,"" I said"',
        'a.wav|7|"""No,"" I said"',
    ],
)
def test_a_file_list_as_spreadsheets_and_pandas_save_it(tmp_path, line):
    lay_out(tmp_path, {"a.wav": TONE, "l.txt": line})
    assert told(imported("filelist", tmp_path / "l.txt")["train"]) == [("a", '"No," I said', "7")]


def test_libri_subsets_become_splits(tmp_path):
    for speaker, subset in enumerate(
        ["train-clean-100", "train-other-500", "dev-clean", "test-clean", "test-other"]
    ):
        chapter = f"{subset}/{speaker}/9/{speaker}-9"
        lay_out(
            tmp_path, {f"{chapter}-0.flac": TONE, f"{chapter}.trans.txt": f"{speaker}-9-0 YES\n"}
        )
    lay_out(tmp_path, {"dev-clean/2/9/2-9-1.flac": TONE, "SPEAKERS.TXT": ""})
    found = imported("librispeech", tmp_path)
    sizes = {"train": 2, "valid": 2, "test": 2, "test-clean": 1, "test-other": 1}
    assert {split: len(rows) for split, rows in found.items()} == sizes
    assert told(found["valid"]) == [("2-9-0", "YES", "2"), ("2-9-1", "empty text")]


def test_kaldi_with_tabs_an_open_end_and_lists_that_disagree(tmp_path):
    files = {
        "my audio/r.wav": np.tile(TONE, 3),
        "data/train/wav.scp": "r\tmy audio/r.wav\r\nk a.ark:17\r\n",
        "data/train/segments": "a\tr\t0.5\t1,5\nb r 2 -1\nc r 0 1\nd k 0 1\ne r 1\n",
        "data/train/text": "a\tone  two\nb 007\nb again\nd x\ne x\nf x\n",
        "data/train/utt2spk": "a\tNA\n",
    }
    found = imported("kaldi", lay_out(tmp_path, files) / "data")["train"]
    assert told(found) == [
        ("b", "duplicate id"), ("a", "one two", "NA"), ("b", "007", ""), ("d", "unreadable audio"),
        ("e", "malformed row"), ("f", "missing audio"), ("c", "empty text"),
    ]  # fmt: skip
    assert [(cut.start, cut.duration) for cut in found[1:3]] == [(0.5, 1), (2, 1)]


@pytest.fixture
def manifests(tmp_path):
    """Made by Lhotse: a stereo call with a speaker on each channel."""
    soundfile.write(tmp_path / "call.wav", np.stack([TONE, np.roll(TONE, 3) / 2], 1), 16000)
    recordings = lhotse.RecordingSet([lhotse.Recording.from_file(tmp_path / "call.wav")])
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(
            name, "call", 0.25 + channel / 4, 0.5, channel, text=name, speaker=name
        )
        for channel, name in enumerate(["left", "right"])
    )
    return recordings, supervisions


@pytest.mark.parametrize("saved_as", ["cuts.jsonl.gz", "cuts.json", "pairs"])
def test_lhotse_manifests_give_lhotses_audio(tmp_path, manifests, saved_as):
    cuts = lhotse.CutSet.from_manifests(*manifests)
    if saved_as == "pairs":
        manifests[0].to_file(tmp_path / "x_recordings_train.jsonl.gz")
        manifests[1].to_file(tmp_path / "x_supervisions_train.jsonl.gz")
    else:
        lhotse.CutSet([cuts[0].truncate(offset=0.125)]).to_file(tmp_path / saved_as)
    found = imported("lhotse", tmp_path)["train"]
    assert told(found) == [("left", "left", "left"), ("right", "right", "right")]
    for cut, supervision in zip(found, manifests[1], strict=True):
        wanted = manifests[0][0].load_audio(
            supervision.channel, supervision.start, supervision.duration
        )
        np.testing.assert_array_equal(samples_of(cut, 16000, Features()), wanted[0])
        np.testing.assert_array_equal(deserialize_cut(cut.to_record()).load_audio(), wanted)


def test_lhotse_recordings_with_no_supervision_are_rejected_in_their_order(tmp_path, manifests):
    recording, names = (
        manifests[0][0].to_dict(),
        [f"unused-{number}" for number in range(20, 0, -1)],
    )
    lines = [json.dumps(recording | {"id": name}) for name in ["call", *names]]
    (tmp_path / "x_recordings_train.jsonl").write_text("\n".join(lines))
    manifests[1].to_file(tmp_path / "x_supervisions_train.jsonl")
    assert told(imported("lhotse", tmp_path)["train"])[2:] == [(n, "empty text") for n in names]


def test_lhotse_cuts_that_would_be_misread_are_rejected(tmp_path, manifests):
    cut = lhotse.CutSet.from_manifests(*manifests).trim_to_supervisions(keep_overlapping=False)
    cut = next(iter(cut))
    odd = cut.drop_supervisions(), cut.drop_supervisions().pad(3)
    lines = [json.dumps(item.to_dict()) for item in odd] + [
        '{"supervisions": [7], "recording": 1}',
        "{",
    ]
    with gzip.open(tmp_path / "cuts.jsonl.gz", "wt") as file:
        file.write("\n".join([*lines, '{"a":' * 100_000]))
    reasons = [row.reason for row in imported("lhotse", tmp_path)["train"]]
    wanted = "no supervision", "no supervision", "not as Lhotse", "not a line", "too deeply"
    assert all(words in reason for words, reason in zip(wanted, reasons, strict=True))
    (tmp_path / "cuts.jsonl.gz").write_bytes((tmp_path / "cuts.jsonl.gz").read_bytes()[:200])
    with pytest.raises(VoxloomError, match="is damaged"):
        imported("lhotse", tmp_path)


def test_commands_run_only_when_allowed_and_once_for_a_recording(tmp_path):
    line = f"echo >> {tmp_path}/ran; cat {tmp_path}/r.wav"
    files = {
        "r.wav": np.tile(TONE, 2),
        "wav.scp": f"r {line} |\nbad {sys.executable} -c 'exit(\"no disk\")' |\n",
        "segments": "a r 0 1\nb r 1 2\nc bad 0 1\n",
        "text": "a one\nb two\nc three\n",
    }
    with pytest.raises(VoxloomError, match="`allow_commands: true`"):
        imported("kaldi", lay_out(tmp_path, files))
    assert not (tmp_path / "ran").exists()
    _, second, bad = imported("kaldi", tmp_path, allow_commands=True)["train"]
    assert (tmp_path / "ran").read_text() == "\n" and "no disk" in bad.reason
    np.testing.assert_allclose(samples_of(second, 16000, Features()), TONE, atol=1e-4)
    np.testing.assert_allclose(deserialize_cut(second.to_record()).load_audio()[0], TONE, atol=1e-4)


def test_a_lhotse_recipe_by_name(tmp_path):
    names = [f"{n:08b}" for n in range(60)]
    lay_out(
        tmp_path,
        {f"{'_'.join(name)}.wav": TONE * (1 - number / 99) for number, name in enumerate(names)},
    )
    found = imported("recipe", tmp_path, recipe="yesno", parts={"train": "train", "test": "test"})
    assert [len(cuts) for cuts in found.values()] == [30, 30]
    assert found["test"][0].text == "NO NO NO NO NO NO NO YES"
    with pytest.raises(VoxloomError, match='Did you mean "yesno"'):
        imported("recipe", tmp_path, recipe="yes_no")


def test_nemo_offsets_and_rounded_durations(tmp_path):
    rows = [
        {"audio_filepath": "a.wav", "duration": 2.2, "text": 7, "speaker": 0},
        {"audio_filepath": "a.wav", "offset": 0.5, "duration": "1.0", "text": "b"},
        {"audio_filepath": "b.wav", "duration": 9, "text": "c"},
        {"audio_filepath": "b.wav", "text": ["d"]},
        {"text": "e"},
    ]
    lines = "\n\n".join(map(json.dumps, rows))
    lay_out(tmp_path, {"a.wav": np.tile(TONE, 2), "b.wav": TONE, "m.json": lines})
    found = imported("nemo", tmp_path / "m.json")["train"]
    assert told(found) == [
        ("a", "7", "0"), ("a-500", "b", ""), ("b", "bad segment"), ("b.wav", "malformed row"),
        ("", "malformed row"),
    ]  # fmt: skip
    assert [cut.duration for cut in found[:2]] == [2, 1]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("client_id\tpath\tsentence\tup_votes", 'x\t{}\t"No," she said\t2'),
        (
            "client_id\tpath\tsentence_id\tsentence\tsentence_domain",
            'x\t{}.mp3\tff\t"No," she said\t',
        ),
    ],
    ids=["release 1", "release 17"],
)
def test_common_voice_releases(tmp_path, header, row):
    for name in "train", "dev", "test", "validated":
        lay_out(
            tmp_path, {f"{name}.tsv": f"{header}\n{row.format(name)}\n", f"clips/{name}.mp3": TONE}
        )
    found = {split: told(cuts) for split, cuts in imported("commonvoice", tmp_path).items()}
    assert found["valid"] == [("dev", '"No," she said', "x")] and len(found) == 3


def test_a_folder_of_audio_and_texts(tmp_path):
    files = {
        "ana/1.WAV": TONE,
        "ana/1.TXT": "\ufeffone\r\ntwo",
        "李/1.flac": TONE,
        "李/1.lab": "好",
    }
    lay_out(tmp_path, files | {"x.wav": TONE, "ana/._1.WAV": "junk"})
    (tmp_path / "ana/loop").symlink_to(tmp_path)
    assert told(imported("folder", tmp_path)["train"]) == [
        ("x", "empty text"), ("ana/1", "one two", "ana"), ("李/1", "好", "李")
    ]  # fmt: skip


def test_no_text_in_a_folder_is_passed_over_silently(tmp_path):
    files = {"a.m4a": "AAC", "a.txt": "a", "b.m4a": "AAC", "b.wav": TONE, "b.txt": "b"}
    files |= {"b.words.txt": "b", "c.lab": "c", "README.txt": "about", "talk.mp4": "video"}
    found = imported("folder", lay_out(tmp_path, files))["train"]
    assert told(found) == [("a", "unreadable audio"), ("b", "b", ""), ("c", "missing audio")]
    assert "FFmpeg says: Invalid data" in found[0].reason


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("table", "audio,speaker,text\nJosé/é.wav,José,a\nb.wav,Jose\u0301,b"),
        ("filelist", "José/é.wav|José|a\nb.wav|Jose\u0301|b"),
    ],
)
def test_accents_as_macos_stores_them(tmp_path, kind, lines):
    folder = lay_out(tmp_path / "é", {"Jose\u0301/e\u0301.wav": TONE, "b.wav": TONE, "l": lines})
    assert told(imported(kind, folder / "l")["train"]) == [
        ("José/é", "a", "José"), ("b", "b", "José")
    ]  # fmt: skip


def test_a_bad_or_repeated_lhotse_recording_costs_no_other(tmp_path, manifests):
    recording = manifests[0][0].to_dict()
    recording["sources"][0]["channels"] = ["0", "1"]
    twin = recording | {"sources": [recording["sources"][0] | {"source": "other.wav"}]}
    lines = ["{", json.dumps(recording), json.dumps(recording), "{", json.dumps(twin)]
    (tmp_path / "Recordings.JSONL").write_text("\n".join(lines))
    manifests[1].to_file(tmp_path / "supervisions.jsonl")
    assert told(imported("lhotse", tmp_path)["train"]) == [
        ("", "malformed row"), ("", "malformed row"), ("call", "duplicate id"),
        ("left", "left", "left"), ("right", "right", "right"),
    ]  # fmt: skip


def test_kaldi_speakers_that_are_missing_or_given_twice(tmp_path, caplog):
    files = {"r.wav": TONE, "wav.scp": "a r.wav\nb r.wav", "text": "a x\nb y"}
    found = imported("kaldi", lay_out(tmp_path, files | {"utt2spk": "a ana\na bo"}))["train"]
    assert told(found) == [("a", "duplicate id"), ("a", "x", "ana"), ("b", "y", "")]
    assert "names no speaker for b" in caplog.text


def test_a_json_list_names_its_true_line(tmp_path):
    with pytest.raises(VoxloomError, match=r"is not JSON .*line 4"):
        imported("nemo", lay_out(tmp_path, {"m.json": "\n[\n\n{,}]"}) / "m.json")
