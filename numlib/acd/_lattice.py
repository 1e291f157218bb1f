"""Lattice paths: does q cover p in the Lagrange order (label 0) or in the matching order (label 1)?

A path is a word of n ones and n − 1 zeros whose every prefix has more ones than zeros.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from numlib.acd._task import Arrays, Task, split

Word = tuple[int, ...]


def paths(n: int) -> list[Word]:
    """In ascending lexicographic order."""
    words: list[Word] = [(1,)]
    for length in range(2, 2 * n):
        words = [(*word, step) for word in words for step in (0, 1) if length < 2 * (sum(word) + step) <= 2 * n]
    return words


def numbers(word: Word) -> tuple[int, Fraction]:
    """A path's matching number, and the square of its Lagrange number."""
    terms = [term for left, right in itertools.pairwise(word) for term in ((1, 1) if left == right else (2,))]
    p, r, q, s = 1, 0, 0, 1  # the product [[p, r], [q, s]] of the matrices [[term, 1], [1, 0]]
    for term in terms:
        p, r, q, s = p * term + r, p, q * term + s, q
    matching = p
    p, r, q, s = 2 * p + q, 2 * r + s, p, r
    discriminant, smallest = (p - s) ** 2 + 4 * r * q, q
    for term in (2, *terms):  # moving the first term to the end conjugates the product
        p, r, q, s = q * term + s, q, (p - term * q) * term + r - term * s, p - term * q
        smallest = min(smallest, q)
    return matching, Fraction(discriminant, smallest**2)


def _covers(keys: Sequence[int | Fraction], by_value: bool) -> dict[int, list[int]]:
    """For each path, the paths of the next group."""
    groups: dict[int | Fraction, list[int]] = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    ordered = [groups[key] for key in sorted(groups)] if by_value else list(groups.values())
    return {index: above for group, above in itertools.pairwise([*ordered, []]) for index in group}


def generate(n: int, variant: str, rng: np.random.Generator) -> Arrays:
    words = paths(n)
    matching, lagrange = zip(*map(numbers, words), strict=True)
    # The released data orders the Lagrange groups by their smallest path, not by their number.
    orders = _covers(lagrange, by_value=variant == "true"), _covers(matching, by_value=True)
    rows = np.array(
        [
            (source, target, label)
            for source in range(len(words) - 1)  # the last path is 1…10…0
            if not set(orders[0][source]) & set(orders[1][source])
            for label, order in enumerate(orders)
            for target in order[source]
        ]
    )
    official = np.random.RandomState(32).permutation(len(words))[: -(-4 * len(words) // 5)]
    x = np.array(words, dtype=np.int8)[rows[:, :2]].reshape(len(rows), -1)
    return split(x, rows[:, 2], np.isin(rows[:, 0], official), rng)


def _common_prefix(x: np.ndarray) -> np.ndarray:
    """Its length, once each path is replaced by the smaller of itself and its mirror, which shares its L."""
    words = x.reshape(2 * len(x), -1).astype(np.int64)
    length, backwards = words.shape[1], words[:, ::-1]
    start = length - np.cumsum(2 * backwards - 1, axis=1)[:, ::-1].argmin(axis=1)  # after the last lowest point
    start = np.where(np.cumsum(2 * backwards - 1, axis=1).min(axis=1) > 0, 0, start)
    mirrors = np.take_along_axis(backwards, (start[:, None] + np.arange(length)) % length, axis=1)
    weights = 2 ** np.arange(length)[::-1]
    smaller = np.where((mirrors @ weights < words @ weights)[:, None], mirrors, words)
    return np.asarray(np.cumprod(smaller[::2] == smaller[1::2], axis=1).sum(axis=1, keepdims=True))


def shortcut(task: Task) -> np.ndarray:
    tree = DecisionTreeClassifier(max_depth=2, random_state=0).fit(_common_prefix(task.x_train), task.y_train)
    return np.asarray(tree.predict(_common_prefix(task.x_test)))
