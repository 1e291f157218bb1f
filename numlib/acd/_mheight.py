"""mHeight: the least height of a 3412 pattern, less one, in a permutation that has one and avoids 4231."""

import itertools

import numpy as np

from numlib.acd._task import Arrays, at_random, split


def _avoiders(n: int) -> np.ndarray:
    """The permutations of 0..n−1 without 4231. A new largest value can only be the 4, before a 231."""
    found = np.zeros((1, 0), dtype=np.int8)
    for size in range(n):
        grown, spoiled, w = [], np.zeros(len(found), dtype=bool), found.T.copy()
        for place in range(size, -1, -1):
            for c, d in itertools.combinations(range(place + 1, size), 2):
                spoiled |= (w[d] < w[place]) & (w[place] < w[c])
            grown.append(np.insert(found[~spoiled], place, size, axis=1))
        found = np.vstack(grown)
    return found


def heights(permutations: np.ndarray) -> np.ndarray:
    """The least w[a] − w[d] over positions a < b < c < d with w[c] < w[d] < w[a] < w[b]; n if there are none."""
    w, n = permutations.T.copy(), permutations.shape[1]
    least = np.full(len(permutations), n, dtype=np.int8)
    for a, b, c, d in itertools.combinations(range(n), 4):
        np.minimum(least, w[a] - w[d], out=least, where=(w[c] < w[d]) & (w[d] < w[a]) & (w[a] < w[b]))
    return least


def generate(n: int, variant: str, rng: np.random.Generator) -> Arrays:
    avoiders = _avoiders(n)
    least = heights(avoiders)
    x, y = avoiders[least < n], least[least < n].astype(np.int64) - 1
    return split(x, y, at_random(len(y), len(y) * 4 // 5, rng), rng)
