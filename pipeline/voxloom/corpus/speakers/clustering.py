"""Group a recording's speaker embeddings, in time that grows only with their number.

A sample is first split into too many clusters. The two most alike are then merged until none are
alike, and between merges every window is assigned again, with a cost for each change of speaker.

w: windows, in order. k: clusters. d: the embeddings' width.
"""

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage

Vectors = NDArray[np.float32]
Labels = NDArray[np.intp]
MAX_SAMPLED, MAX_CLUSTERS, WINDOWS_A_CLUSTER = 2000, 30, 2
OVERLAP = 3  # windows that hold each moment, and so are not independent
SAME_SPEAKER = 0.9  # the cosine of two clusters' true centres
CHANGE_COST = 0.1  # in cosine, summed over windows
MIN_WINDOWS = 3  # a smaller cluster is taken for a cough, or for a window with two voices


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


def speaker_centres(embeddings_wd: Vectors, speakers: int | None = None) -> Vectors:
    """(k, d), of length 1. With no number of `speakers`, it is estimated."""
    sample_wd = embeddings_wd[:: -(-len(embeddings_wd) // MAX_SAMPLED)]
    size = max(speakers or 1, min(MAX_CLUSTERS, len(sample_wd) // WINDOWS_A_CLUSTER))
    if min(size, len(sample_wd)) < 2:
        return unit(embeddings_wd.mean(0, keepdims=True))
    labels_w = fcluster(linkage(sample_wd, "ward"), size, "maxclust")
    sums_kd, counts_k = _sums(sample_wd, labels_w)
    costs_w = np.full(len(embeddings_wd), CHANGE_COST, np.float32)
    while True:
        for _ in range(2):
            labels_w = best_path(embeddings_wd @ unit(sums_kd).T, costs_w)
            if len(np.unique(labels_w)) >= (speakers or 1):
                sums_kd, counts_k = _sums(embeddings_wd, labels_w)
        if len(sums_kd) <= (speakers or 1):
            return unit(sums_kd)
        alike_kk = _similarities(sums_kd, counts_k)
        first, second = np.unravel_index(alike_kk.argmax(), alike_kk.shape)
        if alike_kk[first, second] < SAME_SPEAKER:
            if counts_k.min() < MIN_WINDOWS:
                second = counts_k.argmin()
                first = alike_kk[second].argmax()
            elif not speakers:
                return unit(sums_kd)
        sums_kd[first] += sums_kd[second]
        counts_k[first] += counts_k[second]
        sums_kd, counts_k = np.delete(sums_kd, second, 0), np.delete(counts_k, second)


def _sums(embeddings_wd: Vectors, labels_w: Labels) -> tuple[Vectors, Labels]:
    members_kw = np.unique(labels_w)[:, None] == labels_w
    return members_kw.astype(np.float32) @ embeddings_wd, members_kw.sum(1)


def _similarities(sums_kd: Vectors, counts_k: Labels) -> Vectors:
    """The cosines that the centres would have with endless audio. A mean of few windows is noisy,
    which makes it unlike any other."""
    signal = float(((sums_kd**2).sum(1) / counts_k).sum() / counts_k.sum())
    noise_k = (1 - signal) / signal / np.maximum(1, counts_k / OVERLAP)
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
