"""Synthesise the demo's corpus into sample/. Needs espeak-ng, which the demo itself does not."""

import csv
import io
import random
import subprocess
from pathlib import Path

import soundfile
import soxr

FOLDER = Path(__file__).parent.parent / "sample"
RATE = 16_000
UTTERANCES = {"train": 280, "valid": 24, "test": 32}
# Each word, and how espeak-ng is told to say it. Pinyin, because its Han dictionary is an extra.
DIGITS = "zero one two three four five six seven eight nine"
PINYIN = "ling2 yi1 er4 san1 si4 wu3 liu4 qi1 ba1 jiu3"
WORDS = {
    "en": {word: word for word in DIGITS.split()},
    "zh": dict(zip("零一二三四五六七八九", PINYIN.split(), strict=True)),
}
VOICES = {"en": "en-us", "zh": "cmn-latn-pinyin"}
VARIANTS = ("m1", "m3", "f2", "f4")


def speak(text: str, voice: str, draw: random.Random, path: Path) -> None:
    style = ["-s", str(draw.randint(140, 180)), "-p", str(draw.randint(35, 65)), "-z"]
    command = ["espeak-ng", "-v", voice, *style, "--stdout", text]
    wav = subprocess.run(command, capture_output=True, check=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav))
    soundfile.write(path, 0.8 * soxr.resample(samples, rate, RATE), RATE, "OPUS", format="OGG")


def main() -> None:
    draw = random.Random(0)
    (FOLDER / "audio").mkdir(parents=True, exist_ok=True)
    for split, size in UTTERANCES.items():
        with (FOLDER / f"{split}.csv").open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["id", "audio", "text", "speaker", "language"])
            for number in range(size):
                language, variant = ("en", "zh")[number % 2], draw.choice(VARIANTS)
                words = draw.choices(list(WORDS[language]), k=draw.randint(2, 5))
                name = f"{split}-{number:03d}"
                spoken = " ".join(WORDS[language][word] for word in words)
                speak(
                    spoken, f"{VOICES[language]}+{variant}", draw, FOLDER / "audio" / f"{name}.opus"
                )
                text = (" " if language == "en" else "").join(words)
                table.writerow(
                    [name, f"audio/{name}.opus", text, f"{language}-{variant}", language]
                )


if __name__ == "__main__":
    main()
