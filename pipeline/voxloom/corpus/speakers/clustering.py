"""Group a recording's speaker embeddings, in time that grows only with their number.

A sample is first split into too many clusters. The two most alike are then merged until none are
alike, and between merges all speech is assigned again, with a cost for each change of speaker.

w: windows, in order, none of which crosses a pause. t: frames of speech, or steps of several.
k: clusters. d: the embeddings' width.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage

Vectors = NDArray[np.float32]
Labels = NDArray[np.intp]
MAX_SAMPLED, MAX_CLUSTERS = 2000, 30
STEP = 10  # frames that share a label while clusters are merged
FRAME_RATE, WINDOW_FRAMES, BRIEF_FRAMES = 100, 154, 77
SAME_SPEAKER = 0.9  # the cosine of two clusters with ample speech
# A mean of little speech is noisy: with `a` and `b` seconds, one speaker's two clusters fall
# short of a cosine of 1 by up to NOISE * sqrt(1/a + 1/b). That grows with the log of all speech,
# since more of it has more chances to sound like someone else.
NOISE, NOISE_GROWTH = 0.288, 0.03
PURITY_POWER = 4  # a window that is half another speaker's counts a sixteenth
SHORTEST = 0.4  # seconds: less speech than this is taken for a cough


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


class Windows(NamedTuple):
    """Embeddings of a recording's speech, and the cost of a change of speaker at each frame."""

    embeddings_wd: Vectors
    spans_w2: Labels  # the first frame and the end of each
    costs_t: Vectors  # in cosine, times windows' lengths

    def labels(self, centres_kd: Vectors, step: int = 1) -> Labels:
        """The speaker of every `step`-th frame."""
        frames_t = np.arange(0, len(self.costs_t), step)
        costs_t = np.minimum.reduceat(self.costs_t, (frames_t - step // 2).clip(0))
        # No score is interpolated across a pause, as if each phrase were far from the next.
        (firsts_w, ends_w), far = self.spans_w2.T, 1000 * WINDOW_FRAMES
        offsets_w = far * np.cumsum(firsts_w >= np.append(0, ends_w[:-1]))
        places_t = frames_t + 0.5 + offsets_w[np.searchsorted(firsts_w, frames_t, "right") - 1]
        middles_w = self.spans_w2.mean(1) + offsets_w
        scores_tk = np.empty((len(frames_t), len(centres_kd)), np.float32)
        for label, scores_w in enumerate(centres_kd @ self.embeddings_wd.T):
            scores_tk[:, label] = np.interp(places_t, middles_w, scores_w * step / WINDOW_FRAMES)
        return best_path(scores_tk, costs_t)

    def shares(self, centres_kd: Vectors) -> tuple[Vectors, Vectors]:
        """(k, w): how much of each window is each speaker's. (k,): their seconds of speech."""
        labels_t = self.labels(centres_kd, STEP)
        totals_kt = np.pad(np.unique(labels_t)[:, None] == labels_t, ((0, 0), (1, 0))).cumsum(1)
        firsts_w, ends_w = -(-self.spans_w2.T // STEP)
        firsts_w = np.minimum(firsts_w, ends_w - 1)
        shares_kw = (totals_kt[:, ends_w] - totals_kt[:, firsts_w]) / (ends_w - firsts_w)
        # The windows of single words resemble each other whoever speaks, so only one counts.
        sizes_w = np.diff(self.spans_w2)[:, 0]
        brief_kw = shares_kw * sizes_w * (sizes_w < BRIEF_FRAMES)
        frames_k = totals_kt[:, -1] * STEP - brief_kw.sum(1) + brief_kw.max(1)
        return shares_kw.astype(np.float32), frames_k.clip(STEP) / FRAME_RATE


def window_spans(frames: int) -> Labels:
    """(w, 2): windows that cover a phrase, and overlap by at least half."""
    room = max(0, frames - WINDOW_FRAMES)
    firsts_w = np.linspace(0, room, 1 + -(-2 * room // WINDOW_FRAMES)).round().astype(np.intp)
    return np.stack([firsts_w, firsts_w + min(frames, WINDOW_FRAMES)], 1)


def speaker_centres(windows: Windows, speakers: int | None = None) -> Vectors:
    """(k, d), of length 1. With no number of `speakers`, it is estimated."""
    seconds_w, fewest = (np.diff(windows.spans_w2)[:, 0] / FRAME_RATE), speakers or 1
    weighted_wd = windows.embeddings_wd * seconds_w[:, None].astype(np.float32)
    sampled = slice(None, None, -(-len(weighted_wd) // MAX_SAMPLED))
    if len(weighted_wd) < 2:
        return unit(weighted_wd)
    tree = linkage(windows.embeddings_wd[sampled], "ward")
    labels_w = fcluster(tree, max(fewest, MAX_CLUSTERS), "maxclust")
    members_kw = (np.unique(labels_w)[:, None] == labels_w).astype(np.float32)
    sums_kd, seconds_k = members_kw @ weighted_wd[sampled], members_kw @ seconds_w[sampled]
    while True:
        for _ in range(2):
            shares_kw, found_k = windows.shares(unit(sums_kd))
            if len(found_k) >= fewest:
                sums_kd, seconds_k = (shares_kw**PURITY_POWER + 1e-9) @ weighted_wd, found_k
        if len(sums_kd) <= fewest:
            return unit(sums_kd)
        margins_kk = _margins(sums_kd, seconds_k)
        first, second = np.unravel_index(margins_kk.argmax(), margins_kk.shape)
        if margins_kk[first, second] < 0:
            if seconds_k.min() < SHORTEST:
                second = seconds_k.argmin()
                first = margins_kk[second].argmax()
            elif not speakers:
                return unit(sums_kd)
        for values in sums_kd, seconds_k:
            values[first] += values[second]
        sums_kd, seconds_k = np.delete(sums_kd, second, 0), np.delete(seconds_k, second)


def _margins(sums_kd: Vectors, seconds_k: Vectors) -> Vectors:
    """By how much the cosine of each two clusters exceeds the least that one speaker's have."""
    noise = NOISE + NOISE_GROWTH * np.log(seconds_k.sum())
    least_kk = 1 - noise * np.sqrt(1 / seconds_k[:, None] + 1 / seconds_k)
    margins_kk = unit(sums_kd) @ unit(sums_kd).T - least_kk.clip(max=SAME_SPEAKER)
    np.fill_diagonal(margins_kk, -np.inf)
    return margins_kk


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
