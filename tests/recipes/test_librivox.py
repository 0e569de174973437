"""Whole audiobook chapters, cut by a published model."""

import csv
import re

import pytest
import soundfile

from support.workspace import SHARED, load_example, needs_shared
from voxloom.audio.samples import read_audio
from voxloom.data.cuts import read_cuts
from voxloom.scoring.error_rates import error_rates
from voxloom.text.normalize import words
from voxloom.util.files import read_records

pytestmark = [pytest.mark.slow, needs_shared]
BOOK, SPLITS = SHARED / "librivox", ("train", "valid", "test")


def test_chapters_become_clean_utterances(workspace):
    load_example(workspace, "audiobook", "librivox")
    workspace.snakemake("manifests")
    paths = workspace.project.paths
    cuts = [cut for split in SPLITS for cut in read_cuts(paths.manifest("book", split))]
    written = sum(len(words(path.read_text())) for path in BOOK.glob("*.txt"))
    kept = sum(len(words(cut.text)) for cut in cuts) / written
    assert kept >= 0.9 and all(1 - 1e-3 <= cut.duration <= 15 + 1e-3 for cut in cuts)

    every = [str(paths.manifest("book", split)) for split in SPLITS]
    workspace.config["corpora"]["all"] = {"format": "lhotse", "splits": {"test": every}}
    judge = {"pretrained": "openai/whisper-base", "corpus": "all", "train": False}
    workspace.config["experiments"] = {"judge": judge}
    workspace.snakemake()
    heard = [
        record for record in read_records(paths.decoded("judge", "test")) if "hypothesis" in record
    ]
    wer = error_rates([(record["reference"], record["hypothesis"]) for record in heard])["wer"]
    print(f"{len(cuts)} cuts keep {kept:.1%} of the words, at {wer:.1%} WER by whisper-base")
    # whisper-base itself mishears a quarter of the words of one chapter's reader.
    clear = [record for record in heard if not record["id"].startswith("chapter-29")]
    assert (
        error_rates([(record["reference"], record["hypothesis"]) for record in clear])["wer"]
        <= 0.05
    )
    assert wer <= 0.11 and len(heard) == len(cuts)
    announcement = re.compile(
        r"li[bv]\w* ?[vb]ox|public domain|recording|end of (the )?(chap|pref|sec)"
    )
    assert not [record for record in heard if announcement.search(record["hypothesis"])]


def test_late_subtitles_are_corrected_and_bare_audio_is_labelled(workspace):
    (folder := workspace.folder / "talks").mkdir()
    samples, rate = read_audio(BOOK / "chapter-30.mp3")
    lines = (BOOK / "chapter-30.txt").read_text().splitlines()[2:12]
    for name in "late", "bare":
        soundfile.write(folder / f"{name}.flac", samples[: 70 * rate], rate)
    cues = (
        f"01:{second:02d}.0 --> 01:{second:02d}.9\n{line}\n\n" for second, line in enumerate(lines)
    )
    (folder / "late.srt").write_text("".join(cues))
    segment = {"model": "facebook/wav2vec2-base-960h", "label_model": "openai/whisper-tiny"}
    corpus = {"format": "recordings", "path": "talks", "holdout": 0, "shards": 1}
    corpus |= {"segment": segment | {"language": "en"}, "audit": "openai/whisper-tiny"}
    workspace.config = {"corpora": {"talks": corpus}}
    workspace.snakemake("manifests")
    paths = workspace.project.paths
    cuts = list(read_cuts(paths.manifest("talks", "train")))
    assert all(cut.is_model_labelled == cut.id.startswith("bare") for cut in cuts)
    late, bare = (
        " ".join(c.text for c in cuts if c.id.startswith(name)) for name in ("late", "bare")
    )
    assert f"{late} His eyes shone" == " ".join(" ".join(lines).split())  # no pause follows those
    assert "recordings are in the public domain" in bare
    # Both files are the same audio, and the labels give way to the subtitles.
    assert "good housewife" not in bare and "duplicate" in paths.suspects("talks").read_text()
    left_out = csv.DictReader(paths.left_out("talks").read_text().splitlines(), delimiter="\t")
    assert any("public domain" in row["text"] for row in left_out if "late" in row["recording"])
