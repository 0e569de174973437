"""With defaults, on minutes of real speech, the saved model is never worse than its start."""

import csv
import itertools

import pytest
import soundfile

from support import long_audio, published
from support.workspace import SHARED, needs_shared
from voxloom.audio.samples import read_audio, resample
from voxloom.inference import Recognizer
from voxloom.util.files import read_json

pytestmark = [pytest.mark.slow, needs_shared]
MODELS = {"whisper": "openai/whisper-tiny", "wav2vec2": "facebook/wav2vec2-base-960h"}
COMMON_VOICE = SHARED / "commonvoice/cv-corpus-6.1-2020-12-11"


def rows_of(corpus, split, minutes=1000):
    """The first rows with different texts."""
    with (SHARED / corpus / f"{split}.csv").open(encoding="utf-8") as file:
        paths = {row["text"]: SHARED / corpus / row["audio"] for row in csv.DictReader(file)}
    rows, seconds = [], 0
    for text, path in paths.items():
        if seconds < 60 * minutes:
            rows.append((path, text))
            seconds += soundfile.info(path).duration
    return rows


def table(workspace, **splits):
    for split, rows in splits.items():
        with (workspace.folder / f"{split}.csv").open("w", encoding="utf-8") as file:
            csv.writer(file).writerows([("audio", "text"), *rows])
    return {"format": "table", "splits": {split: f"{split}.csv" for split in splits}}


def first_minutes(workspace, corpus, minutes):
    scored = {split: rows_of(corpus, split) for split in ("valid", "test")}
    return table(workspace, train=rows_of(corpus, "train", minutes), **scored)


def tune(workspace, model, corpus, language, **more):
    """The start's test WER, the saved model's, and how that was chosen."""
    tuned = {"pretrained": MODELS[model], "corpus": "mine", "text": {"language": language}}
    workspace.config = {"corpora": {"mine": corpus}, "experiments": {"asr": tuned | more}}
    workspace.snakemake("results/experiments/asr/eval/test.json")
    scores = read_json(workspace.project.paths.scores("asr", "test"))
    selection = read_json(workspace.project.paths.model("asr") / "selection.json")
    print(f"{model}: {scores['start']['wer']:.1%} to {scores['wer']:.1%}. {selection['message']}")
    assert scores["wer"] <= scores["start"]["wer"] + 0.01
    return scores["start"]["wer"], scores["wer"], selection


@pytest.mark.parametrize("model", MODELS)
def test_slipped_rows_give_the_start_back(workspace, model):
    rows = rows_of("kathleen", "train", 2)[:17]
    slipped = [(audio, text) for (audio, _), (_, text) in itertools.pairwise(rows)]
    scored = {split: rows_of("kathleen", split, 2)[:16] for split in ("valid", "test")}
    *_, selection = tune(workspace, model, table(workspace, train=slipped, **scored), "en")
    assert selection["share"] == 0 and "slipped by one row" in selection["message"]


@pytest.mark.parametrize(("minutes", "gain"), [(10, 0), (45, 0.15)])
def test_german_gains(workspace, minutes, gain):
    before, after, _ = tune(
        workspace, "whisper", first_minutes(workspace, "kerstin", minutes), "de"
    )
    assert after < (1 - gain) * before


@pytest.mark.parametrize(("model", "minutes"), [("whisper", 10), ("whisper", 40), ("wav2vec2", 10)])
def test_one_reader_costs_nothing_on_another(workspace, model, minutes):
    *_, selection = tune(workspace, model, first_minutes(workspace, "kathleen", minutes), "en")
    if selection["share"]:
        saved = Recognizer(workspace.project.paths.model("asr"))
        start = Recognizer(MODELS[model], **{"language": "en"} if model == "whisper" else {})
        before, after = (
            long_audio.figures(
                lambda audio, r=r: r.transcribe(audio).text, long_audio.chapters("29")
            )
            for r in (start, saved)
        )
        print(f"chapter 29: {before['wer']:.1%} to {after['wer']:.1%}")
        assert after["wer"] <= before["wer"] + 0.01


@pytest.mark.parametrize("model", MODELS)
def test_chapters_of_a_book(workspace, model):
    segment = {"model": MODELS["wav2vec2"], "language": "en"}
    book = {"format": "recordings", "path": str(SHARED / "librivox"), "segment": segment}
    tune(workspace, model, book, "en")


@pytest.mark.parametrize(
    ("model", "language"), [("whisper", "en"), ("whisper", "zh-CN"), ("wav2vec2", "en")]
)
def test_common_voice(workspace, model, language):
    tune(
        workspace, model, {"format": "commonvoice", "path": str(COMMON_VOICE / language)}, language
    )


def test_it_writes_the_symbols_and_the_silence_that_it_is_taught(workspace):
    texts = ["Take 5 mg/kg at 10:30.", 'She said "stop" (twice).', "Write to ann@example.org."]
    clips = [path for path, _ in rows_of("kathleen", "train", 1)[:3]]
    clips += [sorted((SHARED / "noise" / kind).glob("*.ogg"))[0] for kind in ("rain", "helicopter")]
    rows = list(zip(clips, [*texts, "[noise]", "[no speech]"], strict=True))
    scored = {split: rows_of("kathleen", split, 0.1) for split in ("valid", "test")}
    fitted = {"steps": 30, "lr": 1e-4, "blends": 1}  # these texts are not what valid says
    tuned = {"pretrained": MODELS["whisper"], "corpus": "mine", "text": {"language": "en"}}
    corpora = {"mine": table(workspace, train=rows, **scored)}
    workspace.config = {"corpora": corpora, "experiments": {"asr": tuned | {"train": fitted}}}
    workspace.snakemake("train")
    workspace.voxloom("export", "asr", "--to", "transformers")
    folder, wanted = workspace.project.paths.model("asr"), [*texts, "", ""]
    audio, recognizer = [resample(*read_audio(clip), 16000) for clip in clips], Recognizer(folder)
    assert [recognizer.transcribe(samples).text for samples in audio] == wanted
    assert published.stock_texts(folder / "transformers", audio) == wanted
