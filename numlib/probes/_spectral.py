"""The spectral probe: closed-form, and it finds a model's frequencies instead of assuming them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from numlib._fourier import grid_length
from numlib.probes._probe import Probe
from numlib.probes._ridge import Ridge, fold_penalties, leaving_values_out, ridge_penalty
from numlib.probes._spectral_off_grid import with_off_grid_targets
from numlib.probes._spectral_targets import Channels, Targets

_LARGEST_UPDATE = 2000  # rows of a fold; beyond it, refitting is cheaper than updating
_CALIBRATING_ROWS = 2000  # of more rows, only the first few of each value give the gains and noises
_SCORED_VALUES = 1000  # at most, for loo_probability_


class SpectralProbe(Probe):
    """Predict every wave of the value by ridge regression, then weigh each by how well that works.

    The targets are cos and sin of 2πkn/M for every k up to M/2. Leave-one-out predictions on the training
    rows give each target's gain g and noise v. A candidate c scores −½ Σ (z − g·T(c))² / v for a row with
    predictions z: its log-likelihood, up to a constant.

    The vectors may hold a straight line, or a wave whose period does not divide M. Where the leave-one-out predictions
    plainly follow such a signal, it becomes a target too, in place of the waves that only copy it.

    Parameters
    ----------
    penalty
        The ridge penalty, relative to the rows' mean squared distance from their centre (the product is
        rounded to a power of two).
    candidates
        The values that can be predicted. By default, every integer of the hundreds that the training values
        reach: 0..999 for a model's number tokens.
    standardise
        Scale each dimension to unit variance first, which suits a layer's states.

    Attributes
    ----------
    classes_
        The candidates, ascending.
    loo_probability_
        The mean probability of the right candidate, for training values each left out in turn.
    """

    def __init__(self, *, penalty: float = 0.3, candidates: Any = None, standardise: bool = False) -> None:
        self.penalty = penalty
        self.standardise = standardise
        self.candidates = candidates

    def decodable_spectrum(self) -> pd.DataFrame:
        """For each ``frequency``, the ``signal_to_noise`` ratio of its held-out read-out (cos plus sin)."""
        check_is_fitted(self)
        ratio = self._channels.spectrum
        return pd.DataFrame({"frequency": np.arange(1, len(ratio) + 1) / (2 * len(ratio)), "signal_to_noise": ratio})

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        values, firsts, member = np.unique(y, return_index=True, return_inverse=True)
        # Thousands of states keep their float32, which is twice as fast. The dual form needs more digits.
        x = x if x.dtype == np.float32 and len(x) > max(x.shape[1], len(values)) else x.astype(np.float64)
        spread = x.std(axis=0, dtype=np.float64)
        least = 1e-3 * spread.mean() or 1
        scale = (1 / np.maximum(spread, least) if self.standardise else np.ones_like(spread)).astype(x.dtype)
        x = x * scale
        ridge = Ridge(x, ridge_penalty(x, self.penalty))

        # With P = totalsᵀ × each value's targets, a row's leave-one-value-out error is kept × its targets − mixed × P.
        ones = np.ones(len(x), x.dtype)
        totals = sparse.csr_array((ones, (member, np.arange(len(x))))) @ ridge.factor
        kept, mixed = map(leaving_values_out(ridge.factor, y), (ones[:, None], ridge.factor))
        per_value = len(x) if len(x) <= _CALIBRATING_ROWS else max(1, _CALIBRATING_ROWS // len(values))
        calibrating = np.flatnonzero(pd.Series(y).groupby(y).cumcount() < per_value)

        def regress(targets: Targets) -> tuple[np.ndarray, Any]:
            """P, and the regression's function ``left_out``."""
            by_value = targets.at(values).astype(x.dtype, copy=False)
            projected = totals.T @ by_value

            def left_out(columns: Any, rows: np.ndarray = calibrating) -> tuple[np.ndarray, np.ndarray]:
                """Those rows' targets, and their errors when each one's value is left out of the fit."""
                truth = by_value[:, columns][member[rows]]
                return truth, kept[rows] * truth - mixed[rows] @ projected[:, columns]

            return projected, left_out

        targets = _grid(self.classes_)
        projected, left_out = regress(targets)
        channels = Channels.estimate(targets, y[calibrating], left_out)
        targets = with_off_grid_targets(channels, y[calibrating], left_out)
        if targets.leave_the_grid:
            projected, left_out = regress(targets)
            channels = Channels.estimate(targets, y[calibrating], left_out)

        self._channels = channels
        self._centre = ridge.centre / scale
        self._weights = ridge.weights(projected) * scale[:, None]
        # The targets' mean over all rows, less their mean over the calibrating ones.
        self._offset = projected[-1] / len(y) ** 0.5 - channels.mean

        sample = firsts[:: -(-len(values) // _SCORED_VALUES)]
        truth, errors = left_out(slice(None), sample)
        probabilities = softmax(channels.scores(truth - errors - channels.mean, self.classes_), axis=1)
        right = np.searchsorted(self.classes_, y[sample])
        self.loo_probability_ = float(probabilities[np.arange(len(sample)), right].mean())

    def _scores(self, x: np.ndarray) -> np.ndarray:
        return self._channels.scores((x - self._centre) @ self._weights + self._offset, self.classes_)

    def _held_out_scores(self, x: np.ndarray, y: np.ndarray, tests: list[np.ndarray]) -> Iterator[np.ndarray]:
        if self.standardise or max(test.sum() for test in tests) > _LARGEST_UPDATE:
            yield from super()._held_out_scores(x, y, tests)
            return
        x = x.astype(np.float64, copy=False)
        candidates = self._candidates_for(y)
        waves = _grid(candidates).at(y)
        shared_penalty = None
        for test, penalty in zip(tests, fold_penalties(x, tests, self.penalty), strict=True):
            if penalty != shared_penalty:
                shared_penalty = penalty
                ridge = Ridge(x, penalty)
                residuals = ridge.residuals(waves)
            yield _fold_scores(ridge, waves, residuals, y, test, candidates)


def _grid(candidates: np.ndarray) -> Targets:
    return Targets(grid_length(candidates), origin=int(candidates[0]))


def _fold_scores(
    ridge: Ridge,
    truth: np.ndarray,
    residuals: np.ndarray,
    y: np.ndarray,
    test: np.ndarray,
    candidates: np.ndarray,
) -> np.ndarray:
    """The test rows' scores under a fit to the other rows, from the ``residuals`` of a fit to all of them."""
    train = ~test
    whiten, spread = ridge.without(test)
    leave_out = leaving_values_out(np.hstack([ridge.factor[train], spread]), y[train])
    removed = whiten @ residuals[test]

    def left_out(columns: Any) -> tuple[np.ndarray, np.ndarray]:
        fold_residuals = residuals[:, columns][train] - spread @ removed[:, columns]
        return truth[:, columns][train], leave_out(fold_residuals)

    channels = Channels.estimate(_grid(candidates), y[train], left_out)
    targets = with_off_grid_targets(channels, y[train], left_out)
    if targets.leave_the_grid:
        off_grid = targets.off_grid(y)
        truth = np.hstack([truth, off_grid])
        residuals = np.hstack([residuals, ridge.residuals(off_grid)])
        removed = whiten @ residuals[test]
        channels = Channels.estimate(targets, y[train], left_out)
    return channels.scores(truth[test] - whiten.T @ removed - channels.mean, candidates)
