"""How many wrong words go if the first fifth of the review queue is corrected?

whisper-tiny labels every second utterance of speechocean762's test split. The prompts stand in for
the corrections. A random fifth removes a fifth of the errors on average.
"""

import numpy as np
from rapidfuzz.distance import Levenshtein

from corpora import DATA
from voxloom.api.offline_recognizer import OfflineRecognizer
from voxloom.audio.samples import read_audio
from voxloom.corpus.utterance_table import MODEL, Listed
from voxloom.project.loading import find_model
from voxloom.review.queue import ORDERS, Item
from voxloom.text.normalize import normalize

CORPUS = DATA / "speechocean762"


def listed(name: str) -> dict[str, str]:
    lines = (CORPUS / "test" / name).read_text().splitlines()[::2]
    return dict(line.split(maxsplit=1) for line in lines)


def main() -> None:
    texts, files = listed("text"), listed("wav.scp")
    audio = [read_audio(CORPUS / files[name])[0] for name in texts]
    recognizer = OfflineRecognizer(find_model("openai/whisper-tiny"))
    labels = list(recognizer.labels(audio, ["en"] * len(audio)))
    pairs = zip(texts.values(), (label.text for label in labels), strict=True)
    errors = np.array([Levenshtein.distance(*(normalize(t).split() for t in p)) for p in pairs])
    rows = (
        Listed("", "train", *[""] * 4, text, MODEL, str(sure or "")) for text, sure, _ in labels
    )
    keys = [ORDERS["need"](Item("", row), "") for row in rows]
    order, seconds = sorted(range(len(keys)), key=keys.__getitem__), np.array([*map(len, audio)])
    by_time = np.searchsorted(seconds[order].cumsum(), seconds.sum() / 5)
    print("| corrected | errors removed | times a random fifth |\n|---|---:|---:|")
    for unit, size in ("utterances", len(order) // 5), ("audio", by_time):
        share = errors[order[:size]].sum() / errors.sum()
        print(f"| The first fifth of the {unit} | {share:.0%} | {5 * share:.2f} |")
    print(f"\nThe {len(order)} labels have {errors.sum():,} word errors.")


if __name__ == "__main__":
    main()
