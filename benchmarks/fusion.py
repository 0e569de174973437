"""wav2vec2 on speechocean762 with a trigram model, beside flashlight's decoder with the same one.

Each side's weights are tuned on dev in the same way, and then it decodes test once. Give a folder
to keep the posteriors in, and a second run need not compute them.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from corpora import DATA
from harness import PEERS_PYTHON, machine
from posteriors import Posteriors, posteriors_of, rows_of, searched, wer
from voxloom.api.lm_weights import best_weights
from voxloom.families.asr.search.beam_search import Plan
from voxloom.families.asr.search.fusion import Fusion, known_words
from voxloom.families.decode_settings import UNTUNED, FusedDecode
from voxloom.families.lm_files import read_ngrams
from voxloom.text.lm.kneser_ney import estimate
from voxloom.text.normalize import normalize
from voxloom.text.tokenizers.files import SPACE
from voxloom.text.words import words_of

BEAM = FusedDecode.fused_beam
Decoder = Callable[[Posteriors, dict[str, float]], list[str]]


def greedy(arpa: Path, symbols: list[str]) -> Decoder:
    return lambda split, _: searched(split, Plan())


def ours(arpa: Path, symbols: list[str]) -> Decoder:
    fusion = Fusion.of(symbols, read_ngrams(arpa), [])

    def decode(split: Posteriors, weights: dict[str, float]) -> list[str]:
        return searched(split, Plan(BEAM, fusion._replace(**weights)))

    return decode


def flashlight(arpa: Path, symbols: list[str]) -> Decoder:
    """Its lexicon is the language model's words. It has no way to spell another."""
    from flashlight.lib.text import decoder as theirs
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    spelled = [word for word in known_words(read_ngrams(arpa)) if set(word) <= set(symbols)]
    listed, space = [*spelled, "<unk>"], symbols.index(SPACE)
    lm, trie = KenLM(str(arpa), Dictionary(listed)), theirs.Trie(len(symbols), space)
    for index, word in enumerate(listed[:-1]):
        trie.insert([*map(symbols.index, word), space], index, lm.score(lm.start(False), index)[1])
    trie.smear(theirs.SmearingMode.MAX)

    def decode(split: Posteriors, weights: dict[str, float]) -> list[str]:
        options = theirs.LexiconDecoderOptions(
            *(BEAM, len(symbols), 50.0),
            *(weights["weight"] * 2.303, weights["word_bonus"] - 2),  # its scores are in log10
            *(-torch.inf, 0.0, False, theirs.CriterionType.CTC),
        )
        decoder = theirs.LexiconDecoder(options, trie, lm, space, 0, len(listed) - 1, [], False)
        found = (
            decoder.decode(log_probs.ctypes.data, *log_probs.shape) for log_probs in split.log_probs
        )
        return [
            " ".join(listed[index] for index in beam[0].words if index >= 0) if beam else ""
            for beam in found
        ]

    return decode


def side(folder: Path, name: str) -> list[float]:
    dev, test = posteriors_of(folder, "dev"), posteriors_of(folder, "test")
    decode = {"greedy": greedy, "ours": ours, "peer": flashlight}[name](
        folder / "lm.arpa", dev.symbols
    )

    @cache
    def rate(*values: float) -> float:
        return wer(dev, decode(dev, dict(zip(UNTUNED, map(float, values), strict=True))))

    free = {"greedy": [], "ours": list(UNTUNED), "peer": ["weight", "word_bonus"]}[name]
    weights = best_weights(lambda tried: rate(*tried.values()), UNTUNED, free)
    print(name, weights, file=sys.stderr)
    began = time.process_time()
    texts = decode(test, {key: float(weight) for key, weight in weights.items()})
    seconds = time.process_time() - began
    return [rate(*weights.values()), wer(test, texts), seconds]


def main(folder: Path) -> None:
    def run(label: str, name: str) -> None:
        printed = subprocess.check_output([PEERS_PYTHON, __file__, folder, name])
        dev, test, seconds = json.loads(printed)
        print(f"| {label} | {dev:.1%} | {test:.1%} | {seconds:.2f} |", flush=True)

    transcripts = [row.text for row in rows_of("train")]
    more = list(map(normalize, (DATA / "text/ljspeech.txt").read_text().splitlines()))
    print("| text | decoder | dev WER | test WER | seconds for test |\n|---|---|---:|---:|---:|")
    run("none | greedy", "greedy")
    for label, lines in {"train": transcripts, "train and LJ Speech": transcripts + more}.items():
        estimate(map(words_of, lines), 3, 0, folder / "lm.arpa")
        run(f"{label} | flashlight 0.0.7", "peer")
        run(f"{label} | Voxloom", "ours")
    print(f"\n{machine()}")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(json.dumps(side(Path(sys.argv[1]), sys.argv[2])))
    else:
        with TemporaryDirectory() as temporary:
            main(Path(sys.argv[1] if sys.argv[1:] else temporary))
