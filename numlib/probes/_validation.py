"""Cross-validation over values, with the paper's two controls."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from numlib._base import NumlibError, progress
from numlib._stats import clustered
from numlib.probes._probe import Probe, check_data

CONTROLS = ("permuted", "gaussian")
_SMALL = 2000  # rows


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """What a probe predicted for rows whose values it had not seen. Arrays follow the order of the rows.

    Attributes
    ----------
    values, predictions
        The truth and the prediction for each tested row: every row, unless ``max_folds`` was given.
    margins
        The true value's score minus the best other candidate's: negative for a miss.
    folds
        The fold that held each row out.
    interval
        A 95% interval for the accuracy. Rows held out together, as one value or one run, count as a cluster.
    """

    values: np.ndarray
    predictions: np.ndarray
    margins: np.ndarray
    folds: np.ndarray
    interval: tuple[float, float]

    @property
    def accuracy(self) -> float:
        """The fraction of rows predicted exactly."""
        return float((self.predictions == self.values).mean())

    @property
    def missed(self) -> np.ndarray:
        """The values with a wrong prediction, ascending."""
        return np.unique(self.values[self.predictions != self.values])

    def to_frame(self) -> pd.DataFrame:
        """A row for each tested row: ``value``, ``prediction``, ``margin`` and ``fold``."""
        columns = {
            "value": self.values,
            "prediction": self.predictions,
            "margin": self.margins,
            "fold": self.folds,
        }
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        low, high = self.interval
        return f"CrossValidation({self.accuracy:.1%} of {len(self.values)} rows, 95% interval {low:.1%} to {high:.1%})"


def assign_folds(groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Deal the groups evenly into folds at random; returns each row's fold."""
    names, member = np.unique(groups, return_inverse=True)
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= len(names):
        raise NumlibError(f"There are {len(names)} values or runs to hold out, so folds must be from 2 to that.")
    return np.asarray((np.random.default_rng(seed).permutation(len(names)) % folds)[member])


def controlled(x: np.ndarray, y: np.ndarray, control: str | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The data with its link between vector and value cut, in one of two ways."""
    rng = np.random.default_rng([seed, 1])
    if control == "gaussian":
        return rng.standard_normal(x.shape), y
    if control == "permuted":
        names, member = np.unique(y, return_inverse=True)
        return x, rng.permutation(names)[member]
    if control is not None:
        raise NumlibError(f"Unknown control {control!r}. Choose from {', '.join(map(repr, CONTROLS))}.")
    return x, y


def with_candidates(probe: Probe, values: np.ndarray) -> Probe:
    """An unfitted copy whose candidates, unless they were set, are all the values."""
    if not isinstance(probe, Probe):
        raise NumlibError(f"Give an instance of one of numlib's probes, such as SpectralProbe(); got {probe!r}.")
    copy: Probe = clone(probe)
    copy.candidates = np.unique(values) if probe.candidates is None else probe.candidates
    copy.candidates = copy._candidates_for(values)
    return copy


def cross_validate(
    probe: Probe,
    vectors: Any,
    values: Any,
    folds: int = 20,
    seed: int = 0,
    *,
    control: str | None = None,
    run_length: int = 1,
    max_folds: int | None = None,
) -> CrossValidation:
    """Predict each row with a probe that was fitted without its value.

    Rows that share a value stay in one fold. Unless the probe sets its candidates, they are all the values.

    Parameters
    ----------
    control
        ``"permuted"`` deals the values to the vectors at random; ``"gaussian"`` replaces the vectors by noise.
        A sound probe scores at chance on both.
    run_length
        Hold out runs of this many neighbouring values (0..49, 50..99, ...), so that the probe cannot lean on
        a value's neighbours. There are at most as many folds as runs.
    max_folds
        Test only the first few folds, for a slow probe.
    """
    if run_length < 1 or (max_folds is not None and max_folds < 1):
        raise NumlibError("run_length and max_folds must be at least 1.")
    x, y = controlled(*check_data(vectors, values), control, seed)
    probe = with_candidates(probe, y)
    runs = y // run_length
    folds = min(folds, len(np.unique(runs))) if run_length > 1 else folds
    fold = assign_folds(runs, folds, seed)
    tests = [fold == index for index in range(folds)][:max_folds]
    predictions, margins = np.zeros_like(y), np.zeros(len(y))
    held_out = progress(probe._held_out_scores(x, y, tests), type(probe).__name__, total=len(tests), unit=" folds")
    # NumPy and SciPy each have a pool of threads; on small matrices the two only get in each other's way.
    with threadpool_limits(1 if len(x) <= _SMALL else None, "blas"):
        for test, scores in zip(tests, held_out, strict=True):
            predictions[test] = probe.candidates[scores.argmax(axis=1)]
            truth = np.arange(len(scores)), np.searchsorted(probe.candidates, y[test])
            own, scores[truth] = scores[truth], -np.inf
            margins[test] = own - scores.max(axis=1)
    tested = fold < len(tests)
    interval = clustered(predictions[tested] == y[tested], runs[tested])
    return CrossValidation(y[tested], predictions[tested], margins[tested], fold[tested], interval)
