"""Ridge regression whose held-out predictions come without refitting.

With its intercept, ridge leaves the residuals E = R T of targets T, where R = I − B Bᵀ and B is thin. Had
rows f been left out, their residuals would be R_ff⁻¹ E_f, and the other rows' R would be its Schur
complement, which only adds columns to B. Neither depends on the targets of f.
"""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np
from scipy import linalg

from numlib._base import NumlibError


def ridge_penalty(x: np.ndarray, relative: float) -> float:
    """``relative`` × the rows' mean squared distance from their centre, rounded to a power of two.

    Rounding lets folds share one factorisation although each takes its penalty from its own training rows.
    """
    return _rounded_penalty(x.var(axis=0, dtype=np.float64).sum(), relative)


def fold_penalties(x: np.ndarray, tests: list[np.ndarray], relative: float) -> Iterator[float]:
    """The `ridge_penalty` of each fold's training rows, from one pass over all the rows."""
    centred = x - x.mean(axis=0, dtype=np.float64)
    squares = np.einsum("ij,ij->i", centred, centred)
    for test in tests:
        shift = centred[test].sum(axis=0) / (~test).sum()  # from the training rows' centre to that of all rows
        mean_square = squares[~test].mean()
        spread = mean_square - shift @ shift
        is_lost_to_rounding = spread < 1e-9 * mean_square
        yield ridge_penalty(x[~test], relative) if is_lost_to_rounding else _rounded_penalty(spread, relative)


def _rounded_penalty(spread: float, relative: float) -> float:
    if not relative > 0:
        raise NumlibError(f"The penalty must be positive, not {relative}.")
    return float(2.0 ** np.round(np.log2(relative * (spread or 1.0))))


class Ridge:
    """The factorisation of one set of rows under one penalty, for any targets. ``factor`` is B."""

    def __init__(self, x: np.ndarray, penalty: float) -> None:
        self.centre = x.mean(axis=0, dtype=np.float64).astype(x.dtype)
        centred, (rows, width) = x - self.centre, x.shape
        if rows <= width:  # the dual form: any square root of the Gram matrix serves as well as the rows
            strengths, directions = np.linalg.eigh(centred @ centred.T)
            strengths = strengths.clip(1e-30)
            thin = directions * np.sqrt(strengths / (strengths + penalty))
            self._unwhiten = lambda targets: centred.T @ ((thin / strengths) @ targets)
        else:
            root = linalg.cholesky(centred.T @ centred + np.diag(np.full(width, penalty, x.dtype)), lower=True)
            whiten = linalg.get_lapack_funcs("trtri", [root])(root, lower=True)[0]
            thin = linalg.get_blas_funcs("trmm", [root])(1, whiten, centred.T, lower=True, overwrite_b=True).T
            self._unwhiten = lambda targets: whiten.T @ targets
        self.factor = np.column_stack([thin, np.full(rows, rows**-0.5, x.dtype)])

    def residuals(self, targets: np.ndarray) -> np.ndarray:
        fitted = self.factor @ (self.factor.T @ targets)
        return np.subtract(targets, fitted, out=fitted)

    def weights(self, projected: np.ndarray) -> np.ndarray:
        """The map from centred rows to centred targets T, given Bᵀ T."""
        return self._unwhiten(projected[:-1])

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
    order, starts = np.argsort(member, kind="stable"), np.cumsum(sizes) - sizes
    groups = [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]  # values × their rows
    chains = [_inverse_less_one(factor[rows]) for rows in groups]

    def apply(residuals: np.ndarray) -> np.ndarray:
        result = residuals.copy()
        for rows, chain in zip(groups, chains, strict=True):
            result[rows] += reduce(lambda right, left: left @ right, chain[::-1], residuals[rows])
        return result

    return apply


def _inverse_less_one(parts: np.ndarray) -> list[np.ndarray]:
    """R_gg⁻¹ − I as a product, for each value's rows B_g. It is B_g (I − B_gᵀ B_g)⁻¹ B_gᵀ, which suits many rows."""
    one = np.eye(min(parts.shape[1:]), dtype=parts.dtype)
    if parts.shape[1] <= parts.shape[2]:
        return [np.linalg.inv(one - parts @ parts.mT) - one]
    return [parts, np.linalg.solve(one - parts.mT @ parts, parts.mT)]
