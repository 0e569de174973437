"""Cutting an hour by its loose transcript, beside ctc-segmentation on the same posteriors.

Give a folder to keep the posteriors in, and a second run need not compute them.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

from joined_hour import RATE, Sentence, joined, wrong_cuts
from voxloom.audio.samples import Samples
from voxloom.config.text import Text
from voxloom.corpus.segmenting import alignment, segments, transcripts
from voxloom.corpus.segmenting.alignment import Posteriors
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.text.tokenizers.files import SPACE

MODEL, FRAME_SECONDS, LENGTHS = "facebook/wav2vec2-base-960h", 0.02, (1, 15)
PEER_LEAST_SCORES = (-2.0, -1.0)
Cuts = list[tuple[float, float, str, float]]  # start, end, text and score


def tokenizer_in(folder: Path) -> Tokenizer:
    symbols = json.loads((folder / "symbols.json").read_text())
    return Tokenizer(symbols, None, Normalizer(Text(rules=2)))


def ours(log_probs: np.ndarray, lines: list[str], tokenizer: Tokenizer, sound: Samples) -> Cuts:
    posteriors = Posteriors.of([log_probs], tokenizer.symbols.index(SPACE), FRAME_SECONDS)
    timed = alignment.aligned(
        alignment.words_of(transcripts.of_transcript(lines)), posteriors, tokenizer
    )
    loudness = segments.Loudness.of(np.array_split(sound, 360))
    pieces = segments.joined(timed, loudness, LENGTHS, segments.ALIGNED)
    return [(piece.start, piece.end, piece.text, 0) for piece in pieces if not piece.left_out]


def peer(log_probs: np.ndarray, lines: list[str], tokenizer: Tokenizer, sound: Samples) -> Cuts:
    """It is given the sentences."""
    import ctc_segmentation as theirs

    config = theirs.CtcSegmentationParameters(
        char_list=tokenizer.symbols, index_duration=FRAME_SECONDS
    )
    tokens = [np.array([token for token in tokenizer.encode(line) if token > 1]) for line in lines]
    truth, starts = theirs.prepare_token_list(config, tokens)
    times, scores, _ = theirs.ctc_segmentation(config, log_probs, truth)
    found = theirs.determine_utterance_segments(config, starts, scores, times, lines)
    pairs = zip(found, lines, strict=True)
    return [(start, end, line, score) for (start, end, score), line in pairs]


def side(folder: Path, name: str) -> list[object]:
    sound, _ = soundfile.read(folder / "1/hour.flac", dtype="float32")
    given = np.load(folder / "log_probs.npy"), (folder / "1/hour.txt").read_text().splitlines()
    times = []
    for _ in range(2 if name == "ours" else 1):  # our first turn compiles
        began = time.process_time()
        cuts = {"ours": ours, "peer": peer}[name](*given, tokenizer_in(folder), sound)
        times.append(time.process_time() - began)
    return [cuts, times[-1]]


class Replay:
    """Stands in for the model, whose time and memory are the same for each window."""

    rate, frame_seconds = RATE, FRAME_SECONDS

    def __init__(self, folder: Path) -> None:
        self.tokenizer, self._known = tokenizer_in(folder), np.load(folder / "log_probs.npy")

    def posteriors(self, blocks: Iterable[Samples]) -> Posteriors:
        return Posteriors.of(
            self._frames(blocks), self.tokenizer.symbols.index(SPACE), FRAME_SECONDS
        )

    def _frames(self, blocks: Iterable[Samples]) -> Iterator[np.ndarray]:
        frame = 0
        for block in blocks:
            places = range(frame, frame := frame + round(len(block) / RATE / FRAME_SECONDS))
            yield self._known.take(places, axis=0, mode="wrap")


def growth(folder: Path, hours: str) -> list[float]:
    """What a job does with one file, from decoding it to its utterances."""
    from voxloom.api.segmenter import Model, Segmenter
    from voxloom.config.corpus import Corpus
    from voxloom.corpus.segmenting.recordings import recordings_of

    corpus = Corpus(format="recordings", path=folder / hours)
    with TemporaryDirectory() as memory:
        cutter = Segmenter(corpus, Path(memory), Model(Replay(folder), ""), None)
        found = cutter.cut(*recordings_of(corpus, "train"), is_scored=False)
        rows = [row for row, _ in found.rows("", {})]
    status = Path("/proc/self/status").read_text()
    return [len(rows), time.process_time(), int(status.partition("VmHWM:")[2].split()[0]) / 1000]


def prepare(folder: Path, sound: Samples, sentences: list[Sentence]) -> None:
    from voxloom.api.offline_recognizer import OfflineRecognizer
    from voxloom.project.loading import find_model

    recognizer = OfflineRecognizer(find_model(MODEL))
    log_probs = np.concatenate(list(recognizer.log_probs(np.array_split(sound, 360))))
    whole = sound[: round(len(log_probs) * FRAME_SECONDS * RATE)]
    for hours in 1, 10:
        (folder / str(hours)).mkdir(parents=True, exist_ok=True)
        text = "".join(f"{sentence.text}\n" for sentence in sentences if sentence.is_written)
        (folder / f"{hours}/hour.txt").write_text(text * hours)
        with soundfile.SoundFile(folder / f"{hours}/hour.flac", "w", RATE, 1) as file:
            for _ in range(hours):
                file.write(whole.clip(-1, 1))
    (folder / "symbols.json").write_text(json.dumps(recognizer.tokenizer.symbols))
    np.save(folder / "log_probs.npy", log_probs)


def main(folder: Path) -> None:
    from corpora import DATA
    from harness import PEERS_PYTHON, machine

    def ask(python: Path | str, *words: str) -> list:
        return json.loads(subprocess.check_output([python, __file__, folder, *words]))

    sound, sentences = joined(DATA / "kathleen", 3600)
    if not (folder / "log_probs.npy").exists():
        prepare(folder, sound, sentences)
    both = sum(
        len(sentence.text.split())
        for sentence in sentences
        if sentence.is_written and sentence.speech
    )
    print(
        "| | cuts | right | within 0.3 s | words in right cuts | seconds |\n"
        "|---|---:|---:|---:|---:|---:|"
    )
    theirs, our_own = ask(PEERS_PYTHON, "side", "peer"), ask(sys.executable, "side", "ours")
    rows = [
        (f"ctc-segmentation, scores over {least:g}", least, theirs) for least in PEER_LEAST_SCORES
    ]
    for label, least, (scored, seconds) in (*rows, ("Voxloom", -1, our_own)):
        cuts = [cut[:3] for cut in scored if cut[3] > least]
        wrong = wrong_cuts(cuts, sentences)
        words = sum(len(cut[2].split()) for cut in cuts if cut not in wrong)
        near = len(wrong_cuts(cuts, sentences, 0.3))
        right = f"{1 - len(wrong) / len(cuts):.1%} | {1 - near / len(cuts):.1%}"
        print(f"| {label} | {len(cuts):,} | {right} | {words / both:.1%} | {seconds:.2f} |")
    print("\n| one file of | cuts | seconds | peak MB |\n|---|---:|---:|---:|")
    for hours in "1", "10":
        cuts, seconds, memory = ask(sys.executable, "growth", hours)
        print(f"| {hours} h | {cuts:,} | {seconds:.1f} | {memory:,.0f} |")
    print(f"\n{machine()}")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(
            json.dumps(
                {"side": side, "growth": growth}[sys.argv[2]](Path(sys.argv[1]), sys.argv[3])
            )
        )
    else:
        with TemporaryDirectory() as temporary:
            main(Path(sys.argv[1] if sys.argv[1:] else temporary))
