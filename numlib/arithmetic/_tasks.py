"""The three tasks and their operand pairs."""

import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from numlib._base import NumlibError
from numlib.storage._tables import read_numbers

MAX_PAIRS = 5_000_000
MAX_OPERAND = 999_999_999  # so that a product fits 64 bits


@dataclass(frozen=True)
class Task:
    name: str
    solve: Callable[[Any, Any], Any]
    admits: Callable[[np.ndarray, np.ndarray], np.ndarray]  # which pairs of 1..999 are on the grid


TASKS = {
    "add": Task("addition", np.add, lambda a, b: (a < 500) & (b < 500)),
    "sub": Task("subtraction", np.subtract, lambda a, b: b < a),
    "mul": Task("multiplication", np.multiply, lambda a, b: a * b < 1000),
}


def get_task(task: str) -> Task:
    if task not in TASKS:
        raise NumlibError(f"Unknown task {task!r}. Choose from {', '.join(map(repr, TASKS))}.")
    return TASKS[task]


def is_development(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A fixed fifth of all pairs. (a, b) and (b, a) fall on the same side, since they share their errors."""
    low, high = np.minimum(a, b).astype(np.uint64), np.maximum(a, b).astype(np.uint64)
    mixed = pd.util.hash_array(high * np.uint64(1_000_003) + low)
    return np.asarray(mixed % 5 == 0)


def make_pairs(task: str, n: int | None = None, *, seed: int = 0, split: str = "all") -> np.ndarray:
    """Operand pairs of a task's grid, as an array of shape (n, 2) in ascending order.

    The grids are the paper's for addition (0 < a, b < 500: 249,001 pairs) and subtraction
    (0 < b < a < 1000: 498,501); multiplication has positive operands and products below 1000 (7,053).

    Parameters
    ----------
    n
        The size of a seeded sample; a smaller sample is part of a larger one. None, or more than there
        are, takes every pair.
    split
        ``"development"`` is a fixed fifth of the grid, for choosing prompts and settings; ``"test"`` is
        the rest; ``"all"`` is both.
    """
    a, b = np.indices((999, 999)).reshape(2, -1) + 1
    keep = get_task(task).admits(a, b)
    if split not in ("all", "development", "test"):
        raise NumlibError(f"Unknown split {split!r}. Choose from 'all', 'development', 'test'.")
    if n is not None and n < 1:
        raise NumlibError(f"A sample needs at least one pair, not {n}.")
    pairs = np.column_stack([a[keep], b[keep]])
    if split != "all":
        pairs = pairs[is_development(*pairs.T) == (split == "development")]
    return pairs if n is None else pairs[np.sort(np.random.default_rng(seed).permutation(len(pairs))[:n])]


def check_pairs(pairs: Any) -> np.ndarray:
    """A user's pairs (a sequence, an array, or a table with columns a and b) as int64 of shape (n, 2)."""
    if isinstance(pairs, pd.DataFrame) and {"a", "b"} <= set(pairs.columns):
        pairs = pairs[["a", "b"]]
    if not hasattr(pairs, "__len__"):
        pairs = list(itertools.islice(pairs, MAX_PAIRS + 1))
    if len(pairs) > MAX_PAIRS:
        raise NumlibError(f"There are more than {MAX_PAIRS:,} pairs. Evaluate them in parts.")
    try:
        array = np.asarray(pairs, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        array = np.empty(0)
    if array.ndim != 2 or array.shape[1] != 2 or not len(array):
        raise NumlibError("pairs must be one or more pairs of integers, such as [(2, 3), (40, 2)].")
    bad = ~((array == np.round(array)) & (np.abs(array) <= MAX_OPERAND)).all(axis=1)
    if bad.any():
        raise NumlibError(
            f"Pair {bad.argmax() + 1} is {array[bad.argmax()].tolist()}. "
            f"Operands must be integers of at most {len(str(MAX_OPERAND))} digits."
        )
    return array.astype(np.int64)


def read_pairs(path: str | os.PathLike[str]) -> np.ndarray:
    """Operand pairs from a CSV file with the columns ``a`` and ``b``, or with just two columns."""
    return check_pairs(read_numbers(Path(path).expanduser(), [("a",), ("b",)], rest=False, max_rows=MAX_PAIRS)[0])
