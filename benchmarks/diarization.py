"""Who spoke when: on conversations that are joined from read speech, and on real meetings.

A quarter of a second on each side of a true boundary is not scored, and overlapping speech is.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from corpora import DATA
from harness import machine
from voxloom.api.diarizer import Diarizer, Embedded
from voxloom.audio.samples import Samples, stream_audio
from voxloom.corpus.speakers.turns import Turn

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import conversations

FILES = 150
Recording = tuple[Samples, list[Turn]]


def meetings() -> list[Recording]:
    turns = defaultdict(list)
    for line in (DATA / "meetings/all.rttm").read_text().splitlines():
        _, name, _, start, seconds, _, _, speaker, *_ = line.split()
        turns[name].append(Turn(float(start), float(start) + float(seconds), speaker))
    paths = (next(DATA.glob(f"meetings/**/{name}.*")) for name in turns)
    audio = (np.concatenate(list(stream_audio(path, 16000))) for path in paths)
    return list(zip(audio, turns.values(), strict=True))


def row(name: str, recordings: list[Recording], diarizer: Diarizer) -> str:
    ours, as_one, right, began = np.zeros(2), np.zeros(2), 0, time.process_time()
    for samples, truth in recordings:
        turns, voices = diarizer([samples])
        ours += conversations.errors(truth, turns)
        as_one += conversations.errors(truth, [turn._replace(speaker="") for turn in turns])
        right += len(voices) == len({turn.speaker for turn in truth})
    speed = sum(len(samples) for samples, _ in recordings) / 16000 / (time.process_time() - began)
    rates = f"{ours[0] / ours[1]:.1%} | {as_one[0] / as_one[1]:.1%}"
    return f"| {name} | {rates} | {right} of {len(recordings)} | {speed:.0f} |"


def growth(recordings: list[Recording], diarizer: Diarizer) -> str:
    """Embedding takes the same time for each minute, so a long file reuses a short one's."""
    began, samples = time.process_time(), np.concatenate([audio for audio, _ in recordings])
    frames, spans, embeddings = Embedded.of([samples], diarizer.embedder)
    hours = len(samples) / 16000 / 3600
    seconds, embedding = [], (time.process_time() - began) / hours
    for wanted in 1, 10:
        times, size, began = round(wanted / hours), len(samples) // 160, time.process_time()
        long_frames = (frames + size * np.arange(times, dtype=np.int32)[:, None]).ravel()
        long_spans = (spans + len(frames) * np.arange(times)[:, None, None]).reshape(-1, 2)
        Embedded(long_frames, long_spans, np.tile(embeddings, (times, 1))).diarized()
        seconds.append(time.process_time() - began)
    ratio = (10 * embedding + seconds[1]) / (embedding + seconds[0])
    return (
        f"Embedding takes {embedding:.0f} s for each hour. Clustering takes {seconds[0]:.1f} s for "
        f"one hour and {seconds[1]:.1f} s for ten, so ten hours take {ratio:.1f} times one."
    )


def main() -> None:
    torch.set_num_threads(1)
    diarizer, corpora = Diarizer("auto"), {"LibriSpeech": conversations.librispeech(DATA)}
    for language in "en", "zh-CN":
        clips = corpora[f"Common Voice, {language}"] = conversations.common_voice(DATA, language)
        corpora[f"Common Voice, {language}, held out"] = dict(sorted(clips.items())[1::2])
    sets = {
        name: [conversations.conversation(clips, 2 + seed % 3, seed) for seed in range(FILES)]
        for name, clips in corpora.items()
    }
    diarizer([sets["LibriSpeech"][0][0]])  # loads and compiles
    print("| audio | DER | as one speaker | count right | times real time |\n|---|" + "---:|" * 4)
    for name, recordings in (sets | {"AMI meetings, 30 s each": meetings()}).items():
        print(row(name, recordings, diarizer), flush=True)
    print(f"\n{growth(sets['LibriSpeech'][:5], diarizer)}\n\n{machine(1)}")


if __name__ == "__main__":
    main()
