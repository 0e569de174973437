"""The time warping behind mel-cepstral distortion."""

import numpy as np
import pytest

from voxloom.scoring.distortion import _warped_distance


def by_whole_table(first, second, band):
    n, m = len(first), len(second)
    table = np.full((n + 1, m + 1), np.inf)
    table[0, 0] = 0
    for i, j in np.ndindex(n, m):
        if i * m // n - band <= j < (i + 1) * m // n + band:
            distance = np.linalg.norm(first[i] - second[j])
            table[i + 1, j + 1] = distance + min(
                table[i, j] + distance, table[i, j + 1], table[i + 1, j]
            )
    return table[n, m] / (n + m)


@pytest.mark.parametrize("band", [1, 4, 1000])
def test_the_band_always_holds_a_path_and_the_best_one_is_found(band):
    draw = np.random.default_rng(0)
    for _ in range(50):
        first, second = (draw.normal(size=(draw.integers(1, 30), 3)) for _ in range(2))
        found = _warped_distance(first, second, band)
        assert np.isfinite(found) and found == pytest.approx(by_whole_table(first, second, band))
