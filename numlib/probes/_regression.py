"""Probes that regress on a fixed code of the value: the value itself, its logarithm, or its digits."""

from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from numlib._base import NumlibError
from numlib.probes._probe import Probe
from numlib.probes._ridge import ridge_penalty

# Ridge tends to the minimum-norm least-squares fit as its penalty vanishes, and is ten times faster to solve.
_VANISHING = 1e-10


class LinearProbe(Probe):
    """Least squares from the vector to the value, rounded to the nearest candidate.

    Parameters
    ----------
    candidates
        As for :class:`SpectralProbe`.
    """

    def __init__(self, *, candidates: Any = None) -> None:
        self.candidates = candidates

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        self._regression = Ridge(ridge_penalty(x, _VANISHING), solver="cholesky").fit(x, self._encode(y))

    def _scores(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(-np.abs(self._decode(self._regression.predict(x))[:, None] - self.classes_))

    def _encode(self, values: np.ndarray) -> np.ndarray:
        return values

    def _decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs


class LogLinearProbe(LinearProbe):
    """Least squares from the vector to log(1 + value), mapped back and rounded to the nearest candidate.

    Parameters
    ----------
    candidates
        As for :class:`SpectralProbe`.
    """

    def _encode(self, values: np.ndarray) -> np.ndarray:
        if values.min() < 0:
            raise NumlibError(f"The log-linear probe takes no negative values, such as {values.min()}. Leave them out.")
        return np.log1p(values)

    def _decode(self, outputs: np.ndarray) -> np.ndarray:
        return np.expm1(outputs.clip(max=np.log1p(self.classes_[-1]) + 1))


def digits(values: np.ndarray, base: int, candidates: np.ndarray) -> np.ndarray:
    """Digits from the last one up, in as many places as tell all the candidates apart."""
    reach, places = int(max(candidates[-1], candidates[-1] - candidates[0])), 1
    while base**places <= reach:
        places += 1
    return np.asarray(values[:, None] // base ** np.arange(places) % base)


class DigitProbe(Probe):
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

    def _circles(self, values: np.ndarray) -> np.ndarray:
        angles = 2 * np.pi * digits(values, self.base, self.classes_) / self.base
        return np.hstack([np.cos(angles), np.sin(angles)])

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        if not isinstance(self.base, int | np.integer) or self.base < 2:
            raise NumlibError(f"The base must be an integer of at least 2, not {self.base!r}.")
        self._regression = Ridge(ridge_penalty(x, self.penalty), solver="cholesky").fit(x, self._circles(y))

    def _scores(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self._regression.predict(x) @ self._circles(self.classes_).T)
