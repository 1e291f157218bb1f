"""Probes that regress on a fixed code of the value: the value itself, its logarithm, or its digits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.base import clone

from numlib._base import NotApplicable, NumlibError
from numlib.probes._probe import Probe
from numlib.probes._ridge import Ridge, fold_penalties, ridge_penalty

# Ridge tends to the minimum-norm least-squares fit as its penalty vanishes, and is ten times faster to solve.
_VANISHING = 1e-10


class _RidgeProbe(Probe):
    """Ridge regression to a code of the value, and a score for each candidate from the regression's outputs."""

    penalty: float = _VANISHING

    def _encode(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _compare(self, outputs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        ridge = Ridge(x.astype(np.float64), ridge_penalty(x, self.penalty))
        targets = self._encode(y)
        self._centre = ridge.centre
        self._mean = targets.mean(axis=0)
        self._weights = ridge.weights(ridge.factor.T @ (targets - self._mean))

    def _scores(self, x: np.ndarray) -> np.ndarray:
        return self._compare((x - self._centre) @ self._weights + self._mean)

    def _held_out_scores(self, x: np.ndarray, y: np.ndarray, tests: list[np.ndarray]) -> Iterator[np.ndarray]:
        """With A the inverse of the penalised Gram matrix, rows f have the held-out errors A_ff⁻¹ (A T)_f."""
        if len(x) > 1.5 * x.shape[1]:
            yield from super()._held_out_scores(x, y, tests)
            return
        probe = clone(self)
        probe.classes_ = self._candidates_for(y)
        targets = probe._encode(y)
        centred = x - x.mean(axis=0, dtype=np.float64)
        gram = centred @ centred.T
        lift = gram.diagonal().mean() or 1
        shared_penalty = None
        for test, penalty in zip(tests, fold_penalties(x, tests, self.penalty), strict=True):
            if penalty != shared_penalty:
                shared_penalty = penalty
                # The constant is lifted, for stability, and then taken out, for the intercept.
                factor = linalg.cho_factor(gram + lift / len(x) + penalty * np.eye(len(x)), lower=True)
                inverse = linalg.lapack.dpotri(factor[0], lower=True)[0] - 1 / (len(x) * (lift + penalty))
                errors = linalg.cho_solve(factor, targets - targets.mean(axis=0))
            missed = linalg.solve(inverse[np.ix_(test, test)], errors[test], lower=True, assume_a="sym")
            yield probe._compare(targets[test] - missed)


class LinearProbe(_RidgeProbe):
    """Least squares from the vector to the value, rounded to the nearest candidate.

    Parameters
    ----------
    candidates
        As for :class:`SpectralProbe`.
    """

    def __init__(self, *, candidates: Any = None) -> None:
        self.candidates = candidates

    def _compare(self, outputs: np.ndarray) -> np.ndarray:
        return -np.abs(outputs[:, None] - self.classes_)

    def _encode(self, values: np.ndarray) -> np.ndarray:
        return values

    def _for_reals(self) -> Any:
        from sklearn.linear_model import LinearRegression

        return LinearRegression()


class LogLinearProbe(LinearProbe):
    """Least squares from the vector to log(1 + value), mapped back and rounded to the nearest candidate.

    Parameters
    ----------
    candidates
        As for :class:`SpectralProbe`.
    """

    def _encode(self, values: np.ndarray) -> np.ndarray:
        if values.min() < 0:
            raise NotApplicable(
                f"The log-linear probe takes no negative values, such as {values.min()}. Leave them out."
            )
        return np.log1p(values)

    def _compare(self, outputs: np.ndarray) -> np.ndarray:
        return super()._compare(np.expm1(outputs.clip(max=np.log1p(self.classes_[-1]) + 1)))

    def _for_reals(self) -> Any:
        from sklearn.compose import TransformedTargetRegressor

        return TransformedTargetRegressor(super()._for_reals(), func=self._encode, inverse_func=np.expm1)


def digits(values: np.ndarray, base: int, candidates: np.ndarray) -> np.ndarray:
    """Digits from the last one up, in as many places as tell all the candidates apart."""
    reach, places = int(max(candidates[-1], candidates[-1] - candidates[0])), 1
    while base**places <= reach:
        places += 1
    return values[:, None] // base ** np.arange(places) % base


class DigitProbe(_RidgeProbe):
    """Ridge regression to one circle for each digit place; each digit is read as an angle.

    Parameters
    ----------
    base
        Any base from 2 up.
    penalty, candidates
        As for :class:`SpectralProbe`.
    """

    def __init__(self, *, base: int = 10, penalty: float = 0.3, candidates: Any = None) -> None:
        self.base = base
        self.penalty = penalty
        self.candidates = candidates

    def _encode(self, values: np.ndarray) -> np.ndarray:
        if not isinstance(self.base, int | np.integer) or self.base < 2:
            raise NumlibError(f"The base must be an integer of at least 2, not {self.base!r}.")
        angles = 2 * np.pi * digits(values, self.base, self.classes_) / self.base
        return np.hstack([np.cos(angles), np.sin(angles)])

    def _compare(self, outputs: np.ndarray) -> np.ndarray:
        return outputs @ self._encode(self.classes_).T
