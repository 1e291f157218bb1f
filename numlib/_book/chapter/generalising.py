"""Probes on harder and harder tests, beside the simplest other explanations of their scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from numlib._base import progress
from numlib.embeddings import NumberEmbeddings
from numlib.probes import ALL_PROBES, cross_validate

_RANDOM, _RUNS = "random values", "runs of 50"
_TESTS = (_RANDOM, _RUNS, "a hundred", "two hundreds", "a last digit", "two last digits")
_FEWEST = 4  # groups


def _settings(test: str, values: np.ndarray) -> dict[str, Any] | None:
    """How ``cross_validate`` holds that out, or None if these values do not fall into enough such groups."""
    if test == _RANDOM:
        return {}
    lengths, moduli = {_RUNS: 50, "a hundred": 100, "two hundreds": 200}, {"a last digit": 10, "two last digits": 5}
    groups = values // lengths[test] if test in lengths else np.abs(values) % moduli[test]
    count, digits = len(np.unique(groups)), len(np.unique(np.abs(values) % 10))
    if not _FEWEST <= count <= len(values) // 2 or (test == "two last digits" and digits == count):
        return None
    return {"run_length": lengths[test]} if test in lengths else {"groups": groups}


def held_out_tests(
    tables: Mapping[str, NumberEmbeddings],
    tests: Sequence[str] = _TESTS,
    probes: Sequence[str] = ("digit", "spectral", "kernel"),
    *,
    seed: int = 0,
) -> pd.DataFrame:
    """Cross-validate some ``probes`` on each of ``tables``, both by name, with more and more held out together.

    The ``tests`` are random values, runs of 50, a hundred, two hundreds (neighbours), a last digit, and two last digits
    (five apart). One is passed over if the values do not fall into four such groups.

    Returns
    -------
    pandas.DataFrame
        For each table's name (``data``), what is ``held_out`` and the ``probe``: the ``n`` values, and the ``accuracy``
        with its 95% interval ``low``, ``high``.
    """
    rows, runs = [], [(data, test, probe) for data in tables for test in tests for probe in probes]
    for data, test, probe in progress(runs, "held-out tests"):
        x, y = tables[data].vectors, tables[data].values
        if (settings := _settings(test, y)) is not None:
            result = cross_validate(ALL_PROBES[probe](), x, y, seed=seed, **settings)
            rows.append({"data": data, "held_out": test, "probe": probe, **result.summary()})
    return pd.DataFrame(rows, columns=["data", "held_out", "probe", "n", "accuracy", "low", "high"])


def beside_rivals(numbers: NumberEmbeddings, rivals: Mapping[str, NumberEmbeddings], *, seed: int = 0) -> pd.DataFrame:
    """The table of :func:`held_out_tests` for ``numbers`` and their ``rivals``, which are from :func:`load_rivals`.

    The numbers are called ``"model"`` there, and are also tested ``"shuffled"``. Tables that hold nothing, as shuffled
    and untrained embeddings do, get only the two easiest tests.
    """
    tables = {"model": numbers, **rivals, "shuffled": numbers.shuffled(seed)}
    empty = {"shuffled"} | ({"untrained"} if numbers.layer is None else set())
    parts = [held_out_tests({name: tables[name]}, _TESTS[: 2 if name in empty else None], seed=seed) for name in tables]
    return pd.concat(parts, ignore_index=True)
