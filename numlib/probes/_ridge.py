"""Ridge regression whose held-out predictions come without refitting.

With its intercept, ridge leaves the residuals E = R T of targets T, where R = I − B Bᵀ and B is thin. Had
rows f been left out, their residuals would be R_ff⁻¹ E_f, and the other rows' R would be its Schur
complement, which only adds columns to B. Neither depends on the targets of f.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from numlib._base import NumlibError


def ridge_penalty(x: np.ndarray, relative: float) -> float:
    """``relative`` × the rows' mean squared distance from their centre, rounded to a power of two.

    Rounding lets folds share one factorisation although each takes its penalty from its own training rows.
    """
    return rounded_penalty(x.var(axis=0).sum(), relative)


def rounded_penalty(spread: float, relative: float) -> float:
    if not relative > 0:
        raise NumlibError(f"The penalty must be positive, not {relative}.")
    return float(2.0 ** np.round(np.log2(relative * (spread if spread > 0 else 1.0))))


class Ridge:
    """The factorisation of one set of rows under one penalty, for any targets."""

    def __init__(self, x: np.ndarray, penalty: float) -> None:
        self.centre = x.mean(axis=0)
        self._centred, self._penalty = x - self.centre, penalty
        rows, width = x.shape
        if rows <= width:  # the dual form: any square root of the Gram matrix serves as well as the rows
            strengths, directions = linalg.eigh(self._centred @ self._centred.T, driver="evd")
            strengths = strengths.clip(0)
            thin = directions * np.sqrt(strengths / (strengths + penalty))
        else:
            root = linalg.cholesky(self._centred.T @ self._centred + penalty * np.eye(width), lower=True)
            thin = linalg.solve_triangular(root, self._centred.T, lower=True).T
        self.factor = np.column_stack([thin, np.full(rows, rows**-0.5)])

    def residuals(self, targets: np.ndarray) -> np.ndarray:
        fitted = self.factor @ (self.factor.T @ targets)
        return np.asarray(np.subtract(targets, fitted, out=fitted))

    def weights(self, residuals: np.ndarray) -> np.ndarray:
        """The map from centred rows to centred targets."""
        return np.asarray(self._centred.T @ residuals / self._penalty)

    def without(self, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``W`` and ``C`` for leaving out the ``test`` rows.

        With S = W E[test], those rows' residuals become Wᵀ S, and the others' become E[~test] − C S.
        """
        overlap = self.factor @ self.factor[test].T
        root = linalg.cholesky(np.eye(test.sum()) - overlap[test], lower=True)
        whiten = linalg.solve_triangular(root, np.eye(len(root)), lower=True)
        return whiten, -overlap[~test] @ whiten.T


def leaving_values_out(factor: np.ndarray, values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The map from fitted residuals to those each row would have had with all rows of its value left out."""
    _, member, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if sizes.max() == 1:
        scale = 1 / (1 - np.einsum("ij,ij->i", factor, factor))
        return lambda residuals: residuals * scale[:, None]
    groups = np.split(np.argsort(member, kind="stable"), np.cumsum(sizes)[:-1])
    # R_gg⁻¹ = I + B_g (I − B_gᵀ B_g)⁻¹ B_gᵀ; a group larger than B is wide takes that smaller inverse.
    chains = [
        [linalg.inv(np.eye(len(part)) - part @ part.T) - np.eye(len(part))]
        if len(part) <= part.shape[1]
        else [part, linalg.solve(np.eye(part.shape[1]) - part.T @ part, part.T, assume_a="pos")]
        for part in (factor[rows] for rows in groups)
    ]

    def apply(residuals: np.ndarray) -> np.ndarray:
        result = residuals.copy()
        for rows, chain in zip(groups, chains, strict=True):
            result[rows] += np.linalg.multi_dot([*chain, residuals[rows]])
        return result

    return apply
