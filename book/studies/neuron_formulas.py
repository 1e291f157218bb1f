"""For "The neurons that add": each neuron as a formula of a few waves, and the group that its formula puts it in.

A formula is a constant and 16 cosines or sines. They are chosen among 64 periods and seven variables on the sums of the
search, and scored on others. The group is the band of periods with the most variance: over 150 for size, from 10.5 to
150 for the tens, and shorter for the last digit. Slow waves in a − b form the group "order".
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from numlib.analysis import fit_formulas

TERMS = 16  # in a formula; a wave of unknown phase takes two
# Slow waves in steps of a thousandth, every wave that repeats with the hundreds, and thirds.
PERIODS = (*(1000 / k for k in range(1, 15) if k != 10), *(100 / k for k in range(1, 51)), 3)
UNSORTED = ("a + b", "a", "b")
GROUPS = ("size", "tens", "last digit")
ORDER = "order"  # the group of neurons that tell which operand is larger


def variables(pairs: np.ndarray) -> dict[str, np.ndarray]:
    """What a wave can be a wave in. Of two that fit equally well, the earlier is taken."""
    a, b = np.asarray(pairs, dtype=np.int64).T
    return {
        "a + b": a + b,
        "larger": np.maximum(a, b),
        "smaller": np.minimum(a, b),
        "a": a,
        "b": b,
        "larger − smaller": abs(a - b),
        "a − b": a - b,
    }


def waves(pairs: np.ndarray, names: Iterable[str] | None = None, periods: Iterable[float] = PERIODS) -> pd.DataFrame:
    """A row for each pair, and a column for each variable, period and function, which is "cos" or "sin"."""
    values = variables(pairs)
    return pd.DataFrame(
        {
            (name, period, function.__name__): function(2 * np.pi * values[name] / period)
            for name in names or values
            for period in periods
            for function in (np.cos, np.sin)
        }
    )


def term_name(variable: str, period: float, function: str) -> str:
    return f"{function}: {variable}, period {round(period, 1):g}"


def group_of_wave(variable: str, period: float) -> str:
    if period > 150:
        return ORDER if variable == "a − b" else "size"
    return "tens" if period > 10.5 else "last digit"


def describe(pairs: np.ndarray, values: np.ndarray, held_out: np.ndarray | None = None, seed: int = 0) -> pd.DataFrame:
    """A row for each neuron, whose activations are a column of `values`.

    Its `group` is the one whose waves vary most in its formula, and it `follows` the variable whose waves do. A neuron
    that never varies has neither. `unsorted` is what a formula explains without the larger and the smaller operand.
    Without `held_out`, some pairs are held out at random, each with its mirror.
    """
    mirrors = None if held_out is not None else np.sort(pairs, axis=1) @ [1, 10**6]
    candidates = waves(pairs)
    formulas = fit_formulas(values, candidates, TERMS, mirrors, seed, held_out=held_out)
    unsorted = fit_formulas(values, waves(pairs, UNSORTED), TERMS, mirrors, seed, held_out=held_out)

    rows = []
    for formula in formulas.itertuples():
        parts = candidates[formula.terms] * formula.weights
        groups = [group_of_wave(variable, period) for variable, period, _ in formula.terms]
        follows = [variable for variable, _, _ in formula.terms]
        names = [term_name(*term) for term in formula.terms]
        rows.append({"group": strongest(parts, groups), "follows": strongest(parts, follows), "terms": names})
    return pd.DataFrame(rows).join(formulas[["explained", "shuffled"]]).assign(unsorted=unsorted.explained)


def strongest(parts: pd.DataFrame, labels: list[str]) -> str | None:
    """The label whose columns, added up, vary most."""
    return str(parts.T.groupby(np.array(labels)).sum().var(axis=1).idxmax()) if labels else None


def packed(pairs: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    """The pairs, with each neuron's activation in 256 steps, under its rank."""
    low = values.min(axis=0)
    span = np.ptp(values, axis=0).clip(1e-30)
    steps = np.round(255 * (values - low) / span).astype(np.uint8)
    table = pd.DataFrame(pairs.astype(np.int16), columns=["a", "b"]).join(pd.DataFrame(steps).rename(columns=str))
    table.attrs = {"low": low.tolist(), "span": span.tolist()}
    return table
