"""From a corpus to speech, as users go: every model that makes audio, in one workflow."""

import shutil

import numpy as np
import pyloudnorm
import pytest
import soundfile

from support.untrained import saved
from support.workspace import SAMPLE, SHARED, experiment, needs_shared
from voxloom.api.offline_recognizer import OfflineRecognizer
from voxloom.audio.samples import read_audio, resample
from voxloom.config.data import Conditioning, Waveform
from voxloom.config.text import Text
from voxloom.data.features import Waveforms
from voxloom.data.preprocess import conditioned
from voxloom.project.loading import find_model
from voxloom.scoring.error_rates import word_error_rate
from voxloom.scoring.written_form import Transcripts
from voxloom.synthesis import Synthesizer
from voxloom.text.normalize import Normalizer
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json, read_records, record_writer

PROMPT = SAMPLE / "audio/test-000.opus"


@pytest.mark.parametrize("model", ["codec", "valle"])
@pytest.mark.forks
def test_made_audio_is_kept_and_scored(prepared, model):
    saved("conformer_ctc", prepared.folder / "saved/asr")
    saved(model, prepared.project.paths.model("it"))
    decode = {"recognizer": "saved/asr", "samples": 2}
    prepared.config["experiments"] = {"it": experiment(model, decode=decode)}
    for stage in "decode", "score":
        prepared.run(prepared.job_command(stage, "it", "test"))
    scores = read_json(prepared.project.paths.scores("it", "test"))
    assert scores["utterances"] == scores["real_audio"]["utterances"] == 4
    assert (
        0 < scores["stoi"] < 1 if model == "codec" else scores["unspeakable"] == 0 < scores["mcd"]
    )
    (part,) = prepared.project.paths.prepared("+heard").glob("*/*")
    known = next(read_records(part))
    with record_writer(part) as write:  # a second hearing would overwrite this
        write(known | {"texts": dict.fromkeys(known["texts"], "kept")})
    prepared.run(prepared.job_command("decode", "it", "test"))
    records = list(read_records(prepared.project.paths.decoded("it", "test")))
    assert [record["heard_in_real"] for record in records[:-1]] == ["kept"] * 4
    assert len(list(prepared.project.paths.audio("it", "test").iterdir())) == 2


@pytest.mark.slow
def test_the_whole_chain(workspace, tmp_path):
    saved("conformer_ctc", workspace.folder / "saved/asr")
    with (workspace.folder / "sample/train.csv").open("a", encoding="utf-8") as table:
        table.write("odd,audio/train-100.opus,one ☺,en-f4,en\n")
    few = {"augment": [], "train": {"steps": 2}}
    stale = {"steps": 50, "lr": 1e-30, "save_every": 2, "patience": 2, "early_stop": True}
    workspace.config["corpora"]["digits"]["shards"] = 1
    workspace.config["experiments"] = {
        "vits": experiment("vits", augment=[], train=stale, decode={"recognizer": "saved/asr"}),
        "codec": experiment("codec", **few),
        "valle": experiment("valle", codec="codec", stages={"nar": {"steps": 3}}, **few),
    }
    names = workspace.config["experiments"]
    output = workspace.snakemake(*(f"results/experiments/{name}/eval/test.json" for name in names))
    assert "utterance \"odd\": '☺' cannot be spoken" in output and "unspeakable_text: 1" in output
    assert "The held-out mcd has stopped improving" in output and "ends at step 6" in output
    paths = workspace.project.paths
    samples = paths.run("vits").samples / "step-00000006"
    assert {"1.wav", "alignments.png"} <= {path.name for path in samples.iterdir()}
    scores = {name: read_json(paths.scores(name, "test")) for name in names}
    assert scores["vits"]["real_audio"]["utterances"] == 4 and scores["vits"]["mcd"] > 1
    assert scores["codec"]["stoi"] < 1 and 0 < scores["codec"]["codebook_usage"] <= 1
    assert len(list(paths.audio("valle", "test").iterdir())) == 4
    joined = {
        (row["stage"], row["step"]) for row in workspace.losses("valle") if "top10_accuracy" in row
    }
    assert {("ar", 2), ("nar", 3)} <= joined

    moved = {name: shutil.move(paths.model(name), tmp_path / name) for name in ("vits", "valle")}
    shutil.rmtree(workspace.results)
    voices = {"vits": ["--speaker=en-f4"], "valle": [f"--prompt={PROMPT}", "--prompt-text=one"]}
    for name, voice in voices.items():
        workspace.voxloom(
            "synthesize", moved[name], "--text=One. 二七!", "--output=out.wav", *voice
        )
        made = soundfile.info(workspace.folder / "out.wav")
        assert (made.subtype, made.samplerate, made.channels) == ("PCM_16", 8000, 1)
        assert made.duration > 0.25


@pytest.mark.parametrize(
    ("model", "options", "said"),
    [
        ("vits", {}, "Name one of this model's speakers: ann, bo"),
        ("vits", {"speaker": "anne"}, 'Did you mean "ann"'),
        ("vits", {"speaker": "bo", "prompt": PROMPT, "prompt_text": "one"}, "takes no prompt"),
        ("valle", {"prompt": PROMPT}, "both its audio and its text"),
        ("valle", {"prompt": "absent.wav", "prompt_text": "one"}, "absent.wav: missing audio"),
        ("valle", {"speaker": "bo"}, "Give a prompt instead"),
        ("codec", {}, "holds a codec, which does not speak"),
    ],
)
def test_a_wrong_request_has_its_cure(tmp_path, model, options, said):
    with pytest.raises(VoxloomError, match=said):
        Synthesizer(saved(model, tmp_path / "model")).synthesize("one", **options)


def test_long_text_goes_sentence_by_sentence(tmp_path):
    vits = Synthesizer(saved("vits", tmp_path))
    first, second = vits.sentences("One, two. 你好!", speaker="bo")
    assert np.array_equal(first, vits.synthesize("One, two.", speaker="bo"))
    assert np.array_equal(second, np.pad(vits.synthesize("你好!", speaker="bo"), (2000, 0)))


def test_trimming_and_loudness():
    tone = np.sin(np.arange(8000, dtype=np.float32) / 3) / 50
    hiss = np.random.default_rng(0).normal(0.01, 1e-5, 8000).astype(np.float32)  # with an offset
    whole = np.concatenate([hiss, tone, hiss])
    assert conditioned(whole, 16_000, Conditioning()) is whole
    assert len(conditioned(whole, 16_000, Conditioning(trim_silence=True))) == 8000 + 2 * 960
    level = conditioned(tone, 16_000, Conditioning(loudness=-23))
    assert pyloudnorm.Meter(16_000).integrated_loudness(level) == pytest.approx(-23, abs=0.01)
    both = Conditioning(trim_silence=True, loudness=-5)
    for odd in tone[:500], 0 * tone, np.concatenate([tone, np.ones(1, np.float32)]):
        assert np.abs(conditioned(odd, 16_000, both)).max() <= 1


def test_audio_past_full_scale_is_stored_unclipped():
    loud = 3 * np.sin(np.arange(1000, dtype=np.float32))
    stored = Waveforms(Waveform()).each(loud)
    np.testing.assert_allclose(stored.ravel()[:1000] / 32767, loud / loud.max(), atol=1e-4)
    assert stored.shape == (4, 256)


@pytest.mark.slow
@needs_shared
def test_whisper_from_the_hub_judges_numbers_however_it_writes_them():
    judge, scored = (
        OfflineRecognizer(find_model("openai/whisper-tiny")),
        Normalizer(Text(rules=2)).scored,
    )
    for file, text in (
        ("ljspeech/wavs/LJ001-0008.wav", "has never been surpassed"),
        ("an4/wav/an4_clstk/flrp/cen6-flrp-b.flac", "one five two one three"),
        ("an4/wav/an4_clstk/flrp/cen6-flrp-b.flac", "15213"),
    ):
        (written,) = judge.texts([resample(*read_audio(SHARED / file), 16000)], ["en"])
        assert word_error_rate([Transcripts(text, scored(written), "en")]) == 0
