"""Published models from the hub, fine-tuned on real accented speech."""

import re

import pytest

from support import long_audio, published
from support.workspace import SHARED, load_example, needs_shared
from voxloom.audio.samples import read_audio
from voxloom.config.text import Text
from voxloom.data.cuts import read_cuts
from voxloom.inference import Recognizer
from voxloom.project.loading import find_model
from voxloom.scoring.error_rates import word_error_rate
from voxloom.scoring.written_form import Transcripts
from voxloom.text.normalize import Normalizer
from voxloom.util.files import read_json

pytestmark = [pytest.mark.slow, needs_shared]
CORPUS = SHARED / "speechocean762"


@pytest.mark.parametrize("model", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_untuned_it_writes_what_transformers_writes(model):
    audio = [read_audio(path)[0] for path in sorted(CORPUS.rglob("*.opus"))[::64]]
    recognizer = Recognizer(model)
    ours = [recognizer.transcribe(samples).text for samples in audio]
    pairs = zip(ours, published.stock_texts(find_model(model), audio), strict=True)
    others = [(text, theirs) for text, theirs in pairs if text != theirs]
    # Where transformers loops until its limit, we stop.
    assert all(theirs.startswith(text) and len(theirs) > 200 for text, theirs in others)
    assert len(ours) > 30 and len(others) <= 1


@pytest.mark.parametrize(("name", "most_share"), [("whisper", 0.6), ("wav2vec2", 0.7)])
def test_the_defaults_lower_the_wer_here_and_in_transformers(workspace, name, most_share):
    load_example(workspace, "speechocean", "speechocean762")
    paths = workspace.project.paths
    workspace.snakemake(paths.scores(name, "test").relative_to(workspace.folder))
    scores = read_json(paths.scores(name, "test"))
    before, after = scores["start"]["wer"], scores["wer"]
    assert after <= most_share * before
    workspace.voxloom("export", name, "--to", "transformers")
    cuts = list(read_cuts(paths.manifest("accents", "test")))
    audio = (read_audio(cut.audio.source)[0] for cut in cuts)
    texts = published.stock_texts(paths.model(name) / "transformers", audio)
    scored = Normalizer(Text(rules=2)).scored
    pairs = zip(cuts, texts, strict=True)
    exported = word_error_rate([Transcripts(scored(c.text), scored(t), "en") for c, t in pairs])
    print(f"{name}: {before:.1%} untuned, {after:.1%} tuned, {exported:.1%} exported")
    assert exported == pytest.approx(after, abs=0.01)
    if name == "whisper":
        check_long_audio(paths.model(name))


def check_long_audio(folder):
    """It is about as right as its start, and still writes full stops and commas."""
    start = find_model("openai/whisper-tiny")
    here = [Recognizer(model, language="en") for model in (start, folder)]
    runtimes = {
        "transcribe": [lambda audio, r=r: r.transcribe(audio).text for r in here],
        "transformers": list(map(long_audio.in_transformers, (start, folder / "transformers"))),
    }
    for recordings in long_audio.chapters(), long_audio.lj_speech():
        for runtime, pair in runtimes.items():
            before, after = (long_audio.figures(transcribe, recordings) for transcribe in pair)
            print(f"{len(recordings)} recordings in {runtime}: {before} to {after}")
            assert after["wer"] <= before["wer"] + 0.015
            assert all(after[mark] >= 0.7 * before[mark] for mark in ("stops", "commas"))


def test_a_mix_keeps_more_of_the_second_corpus(workspace):
    read = {split: str(SHARED / "kathleen" / f"{split}.csv") for split in ("train", "test")}
    few = {"share": 0.01, "by": "utterance"}
    accents = {"train": str(CORPUS / "train")}
    workspace.config["corpora"] = {
        "accents": {"format": "kaldi", "splits": accents, "holdout": few},
        "read": {"format": "table", "splits": read, "holdout": few},
    }
    start = {"pretrained": "openai/whisper-tiny", "text": {"language": "en"}}
    workspace.config["experiments"] = {
        name: start
        | {
            "corpus": {"accents": 1 - share, "read": share},
            "train": {"steps": 60, "batch_seconds": 30, "save_every": 60, "blends": 1},
        }
        for name, share in (("alone", 0), ("mixed", 0.3))
    }
    output = workspace.snakemake(
        "results/experiments/alone/eval/test.json", "results/experiments/mixed/eval/test.json"
    )
    print(output)
    alone, mixed = (
        read_json(workspace.project.paths.scores(name, "test"))["by_corpus"]["read"]["wer"]
        for name in ("alone", "mixed")
    )
    print(f"WER on the second corpus: {alone:.1%} without it, {mixed:.1%} with it")
    assert mixed < 0.8 * alone
    shares = re.search(r"accents ([\d.]+)% .*read ([\d.]+)%", output)
    assert list(map(float, shares.groups())) == pytest.approx([70, 30], abs=1)
