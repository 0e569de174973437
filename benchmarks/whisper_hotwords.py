"""Hotwords of whisper-tiny on speechocean762's test split; or, with `--tuning`, on dev."""

import sys
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

from hotwords import chosen, error_rates
from posteriors import Posteriors, rows_of
from voxloom.audio.samples import read_audio
from voxloom.config.text import Text
from voxloom.families.backend import backend_for
from voxloom.families.huggingface.whisper.family import WhisperDecode
from voxloom.families.spec import ModelSpec
from voxloom.project.loading import find_model
from voxloom.scoring.written_form import Transcripts, respelled
from voxloom.text.normalize import Normalizer

AT_ONCE = 16


def main(split: str, boosts: Sequence[float]) -> None:
    rows, folder, scored = (
        rows_of(split),
        find_model("openai/whisper-tiny"),
        Normalizer(Text(rules=2)).scored,
    )
    said = Posteriors([], [scored(row.text) for row in rows], [])
    hot, backend = chosen(said), backend_for(ModelSpec.load(folder))
    searches = {"greedy": WhisperDecode(), "beam": WhisperDecode(beam=WhisperDecode.fused_beam)}
    for boost in boosts:
        searches[f"hotwords, boost {boost:g}"] = WhisperDecode(hotwords=hot, hotword_boost=boost)
    model, texts = backend.load(folder), {label: list[str]() for label in searches}
    encode, encoded = model.encode_whole, dict[bytes, Any]()

    def encode_once(samples_1n: Any) -> Any:
        if (key := samples_1n.numpy().tobytes()) not in encoded:
            encoded[key] = encode(samples_1n)
        return encoded[key]

    with patch.object(model, "encode_whole", encode_once):
        for first in range(0, len(rows), AT_ONCE):
            audio = [read_audio(row.audio)[0] for row in rows[first : first + AT_ONCE]]
            encoded.clear()
            for label, search in searches.items():
                texts[label] += backend.texts(model, audio, ["en"] * len(audio), search)
    print("| search | WER on hotwords | on other words |\n|---|---:|---:|")
    for label, written in texts.items():
        pairs = [Transcripts(a, scored(b), "en") for a, b in zip(said.texts, written, strict=True)]
        those, others = error_rates(said, list(respelled(pairs)), hot)
        print(f"| {label} | {those:.1%} | {others:.1%} |")


if __name__ == "__main__":
    if "--tuning" in sys.argv:
        main("dev", [0.2, 0.3, 0.5])
    else:
        main("test", [WhisperDecode().hotword_boost])
