"""Conversations that are joined from read speech, and the diarisation error rate (DER)."""

import csv
from collections import defaultdict

import numpy as np
from scipy.optimize import linear_sum_assignment

from voxloom.audio.samples import read_audio, resample
from voxloom.corpus.speakers.turns import Turn
from voxloom.data.preprocess import trimmed

RATE, COLLAR = 16000, 25  # frames of 10 ms on each side of a true boundary, which are not scored


def librispeech(data):
    return _by_speaker((path.parts[-3], path) for path in data.glob("librispeech/**/*.flac"))


def common_voice(data, language):
    folder = data / "commonvoice/cv-corpus-6.1-2020-12-11" / language
    with (folder / "validated.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return _by_speaker((row["client_id"], folder / "clips" / row["path"]) for row in rows)


def _by_speaker(pairs):
    clips = defaultdict(list)
    for speaker, path in sorted(pairs):
        clips[speaker].append(path)
    return clips


def conversation(clips, speakers, seed, turns_each=3):
    """Its samples and true turns. Each turn is a whole clip, at its own level, after a pause."""
    generator, parts, turns = np.random.default_rng(seed), [], []
    chosen = generator.choice(sorted(clips), speakers, replace=False).tolist()
    said = [
        (name, clips[name][n])
        for name in chosen
        for n in generator.permutation(len(clips[name]))[:turns_each]
    ]
    for index in generator.permutation(len(said)):
        name, path = said[index]
        parts.append(np.zeros(round(generator.uniform(0.1, 0.8) * RATE), np.float32))
        speech = trimmed(resample(*read_audio(path), RATE), RATE, 25)
        start = sum(map(len, parts)) / RATE
        parts.append(speech)
        turns.append(Turn(start, start + len(speech) / RATE, name))
    return np.concatenate(parts), turns


def errors(truth, found):
    """Seconds that are missed, made up or given to the wrong speaker, and seconds of speech."""
    size = round(100 * max(turn.end for turn in (*truth, *found))) + COLLAR

    def activity(turns):
        names = sorted({turn.speaker for turn in turns})
        active = np.zeros((len(names), size), int)
        for start, end, name in turns:
            active[names.index(name), round(100 * start) : round(100 * end)] = 1
        return active

    is_scored = np.ones(size, bool)
    for edge in (round(100 * time) for turn in truth for time in turn[:2]):
        is_scored[max(0, edge - COLLAR) : edge + COLLAR] = False
    true, ours = activity(truth)[:, is_scored], activity(found)[:, is_scored]
    shared = true @ ours.T
    right = shared[linear_sum_assignment(-shared)].sum()
    return np.array([np.maximum(true.sum(0), ours.sum(0)).sum() - right, true.sum()]) / 100
