"""Do the quality scores rank spoilt recordings last? A tenth of `kathleen` is spoilt in each way.

The AUC is the chance that a spoilt row scores lower than an unspoilt one.
"""

import time
from collections.abc import Callable

import numpy as np
from scipy import signal, stats

from corpora import DATA
from harness import machine
from voxloom.audio.quality import Quality
from voxloom.audio.samples import Samples, read_audio, resample

generator = np.random.default_rng(0)


def any_of(pattern: str, rate: int) -> Samples:
    return resample(*read_audio(generator.choice(sorted(DATA.glob(pattern)))), rate)


def noisy(speech: Samples, rate: int) -> Samples:
    noise = np.resize(any_of("noise/*/*.ogg", rate), len(speech))
    return speech + noise * speech.std() / noise.std() / 10 ** (generator.uniform(5, 15) / 20)


def reverberant(speech: Samples, rate: int) -> Samples:
    heard = signal.fftconvolve(speech, any_of("rir/*.wav", rate))[: len(speech)]
    return heard * speech.std() / heard.std()


def telephoned(speech: Samples, rate: int) -> Samples:
    band = signal.butter(4, [300, 3400], "bandpass", fs=8000, output="sos")
    return resample(signal.sosfilt(band, resample(speech, rate, 8000)), 8000, rate)


FAULTS: dict[str, Callable[[Samples, int], Samples]] = {
    "noise at 5 to 15 dB": noisy,
    "a measured room": reverberant,
    "a telephone band": telephoned,
}


def main() -> None:
    audio = [read_audio(path) for path in sorted(DATA.glob("kathleen/**/*.opus"))]
    began = time.process_time()
    clean = np.array([Quality.of(*clip) for clip in audio])
    speed = sum(len(samples) / rate for samples, rate in audio) / (time.process_time() - began)
    print("| fault | median MOS | AUC by MOS | AUC by bandwidth |\n|---|---:|---:|---:|")
    print(f"| none | {np.median(clean[:, 0]):.2f} | | |")
    for first, (name, spoil) in enumerate(FAULTS.items()):
        clips = ((spoil(*clip).astype(np.float32), clip[1]) for clip in audio[first::10])
        spoilt = np.array([Quality.of(*clip) for clip in clips])
        rest = np.delete(clean, np.s_[first::10], 0)
        auc = stats.mannwhitneyu(rest, spoilt).statistic / len(rest) / len(spoilt)
        print(f"| {name} | {np.median(spoilt[:, 0]):.2f} | {auc[0]:.2f} | {auc[1]:.2f} |")
    print(f"\nMeasuring runs at {speed:.0f} times real time. {machine(1)}")


if __name__ == "__main__":
    main()
