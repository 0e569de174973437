"""Group a recording's speaker embeddings, in time that grows only with their number.

A sample is first split into too many clusters. The two most alike are then merged until none are
alike, and between merges all speech is assigned again, with a cost for each change of speaker.

w: windows, in order. t: frames of speech, or steps of several. k: clusters. d: the embeddings'
width.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage

Vectors = NDArray[np.float32]
Labels = NDArray[np.intp]
MAX_SAMPLED, MAX_CLUSTERS, WINDOWS_A_CLUSTER = 2000, 30, 2
OVERLAP = 3  # windows that hold each moment, and so are not independent
STEP = 10  # frames that share a label while clusters are merged
SAME_SPEAKER = 0.9  # the cosine of two clusters' true centres
# The least variance of a window, over its speaker's squared centre: short clusters show too little.
# It grows with the log of all speech, since more of it has more chances to sound like someone else.
LEAST_NOISE, NOISE_GROWTH = 0.1, 0.15
PURITY_POWER = 4  # a window that is half another speaker's counts a sixteenth
SHORTEST = 0.8  # of a window: less speech than this is taken for a cough


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


class Windows(NamedTuple):
    """Embeddings of a recording's speech, and the cost of a change of speaker at each frame."""

    embeddings_wd: Vectors
    costs_t: Vectors  # in cosine, times windows' lengths
    length: float  # of a window, in frames

    def labels(self, centres_kd: Vectors) -> Labels:
        """Each frame's speaker."""
        frames_t, middles_w = np.arange(len(self.costs_t)), self._firsts_w + self.length / 2
        scores_tk = np.empty((len(frames_t), len(centres_kd)), np.float32)
        for label, scores_w in enumerate(centres_kd @ self.embeddings_wd.T / self.length):
            scores_tk[:, label] = np.interp(frames_t + 0.5, middles_w, scores_w)
        return best_path(scores_tk, self.costs_t)

    def shares(self, centres_kd: Vectors) -> tuple[Vectors, Vectors]:
        """(k, w): how much of each window is each speaker's. (k,): their speech, in windows."""
        labels_t = self.labels(centres_kd)
        totals_kt = np.pad(np.unique(labels_t)[:, None] == labels_t, ((0, 0), (1, 0))).cumsum(1)
        firsts_w = self._firsts_w.round().astype(int).clip(max=len(labels_t) - 1)
        ends_w = (firsts_w + round(self.length)).clip(max=len(labels_t))
        shares_kw = (totals_kt[:, ends_w] - totals_kt[:, firsts_w]) / (ends_w - firsts_w)
        return shares_kw.astype(np.float32), totals_kt[:, -1] / self.length

    def in_steps(self) -> "Windows":
        firsts = (np.arange(0, len(self.costs_t), STEP) - STEP // 2).clip(0)
        costs_t = np.minimum.reduceat(self.costs_t, firsts)
        return Windows(self.embeddings_wd, costs_t, self.length / STEP)

    @property
    def _firsts_w(self) -> NDArray[np.floating]:
        return np.arange(len(self.embeddings_wd)) * self.length / OVERLAP


def speaker_centres(windows: Windows, speakers: int | None = None) -> Vectors:
    """(k, d), of length 1. With no number of `speakers`, it is estimated."""
    embeddings_wd, steps, fewest = windows.embeddings_wd, windows.in_steps(), speakers or 1
    sample_wd = embeddings_wd[:: -(-len(embeddings_wd) // MAX_SAMPLED)]
    size = max(fewest, min(MAX_CLUSTERS, len(sample_wd) // WINDOWS_A_CLUSTER))
    if min(size, len(sample_wd)) < 2:
        return unit(embeddings_wd.mean(0, keepdims=True))
    labels_w = fcluster(linkage(sample_wd, "ward"), size, "maxclust")
    members_kw = (np.unique(labels_w)[:, None] == labels_w).astype(np.float32)
    sums_kd, weights_k = members_kw @ sample_wd, members_kw.sum(1)
    speech_k = weights_k / OVERLAP
    while True:
        for _ in range(2):
            shares_kw, found_k = steps.shares(unit(sums_kd))
            if len(found_k) >= fewest:
                weights_kw = shares_kw**PURITY_POWER + 1e-9
                sums_kd, weights_k, speech_k = (
                    weights_kw @ embeddings_wd,
                    weights_kw.sum(1),
                    found_k,
                )
        if len(sums_kd) <= fewest:
            return unit(sums_kd)
        alike_kk = _similarities(sums_kd, weights_k, speech_k)
        first, second = np.unravel_index(alike_kk.argmax(), alike_kk.shape)
        if alike_kk[first, second] < SAME_SPEAKER:
            if speech_k.min() < SHORTEST:
                second = speech_k.argmin()
                first = alike_kk[second].argmax()
            elif not speakers:
                return unit(sums_kd)
        for values in sums_kd, weights_k, speech_k:
            values[first] += values[second]
        sums_kd, weights_k, speech_k = (
            np.delete(values, second, 0) for values in (sums_kd, weights_k, speech_k)
        )


def _similarities(sums_kd: Vectors, weights_k: Vectors, speech_k: Vectors) -> Vectors:
    """The cosines that the centres would have with endless audio. A mean of few windows is noisy,
    which makes it unlike any other."""
    signal = float(((sums_kd**2).sum(1) / weights_k).sum() / weights_k.sum())
    least = LEAST_NOISE + NOISE_GROWTH * np.log(speech_k.sum())
    noise_k = max(least, (1 - signal) / signal) / np.maximum(1, speech_k)
    scaled_kd = unit(sums_kd) * np.sqrt(1 + noise_k)[:, None]
    alike_kk = scaled_kd @ scaled_kd.T
    np.fill_diagonal(alike_kk, -np.inf)
    return alike_kk


@numba.njit(cache=True)  # type: ignore[untyped-decorator,unused-ignore]
def best_path(scores_tk: Vectors, costs_t: Vectors) -> Labels:
    """The labels with the highest total score, less `costs_t` wherever the label changes."""
    totals_k, stays_tk = np.zeros(scores_tk.shape[1]), np.zeros(scores_tk.shape, np.bool_)
    labels_t = np.zeros(len(scores_tk), np.intp)
    for step in range(len(scores_tk)):
        changed = totals_k.max() - costs_t[step]
        for label in range(len(totals_k)):
            stays_tk[step, label] = totals_k[label] >= changed
            totals_k[label] = max(totals_k[label], changed) + scores_tk[step, label]
        labels_t[step] = totals_k.argmax()
    for step in range(len(scores_tk) - 1, 0, -1):
        if stays_tk[step, labels_t[step]]:
            labels_t[step - 1] = labels_t[step]
    return labels_t
