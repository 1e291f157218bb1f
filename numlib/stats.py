"""Intervals: Wilson's for proportions, Student's for means, and the bootstrap for all else."""

from collections.abc import Callable
from typing import Any

import numpy as np

__all__ = ["bootstrap", "share", "student", "wilson"]

Z = 1.959963984540054  # every interval in numlib is a 95% interval
_WEIGHTS = 2**22  # drawn at a time


def wilson(successes: Any, trials: Any) -> tuple[Any, Any]:
    """Wilson's interval, element by element. Unlike the normal one, it holds at 0% and 100%."""
    trials = np.maximum(trials, 1e-12)
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    half = Z * np.sqrt(successes * (trials - successes) / trials + Z**2 / 4) / (trials + Z**2)
    share = successes / trials
    return np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)


def clustered(outcomes: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """Wilson's interval for outcomes that hang together in clusters, at their effective sample size."""
    _, member, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    share = outcomes.mean()
    variance = ((np.bincount(member, outcomes) - share * sizes) ** 2).sum() / len(outcomes) ** 2
    # With all outcomes alike there is no spread to go by, so each cluster counts once.
    effective = np.clip(share * (1 - share) / max(variance, 1e-300), 1, len(outcomes)) if 0 < share < 1 else len(sizes)
    low, high = wilson(share * effective, effective)
    return min(float(low), float(share)), max(float(high), float(share))


def student(values: Any) -> Any:
    """Half of Student's interval for the mean of a pandas series, or of each column of a table. NaN for one value."""
    from scipy.stats import t

    return t.ppf(0.975, len(values) - 1) * values.sem()


def bootstrap(statistic: Callable[[np.ndarray], Any], units: int, seed: Any, draws: int = 1000) -> tuple[Any, Any]:
    """The percentile interval of a statistic, when its ``units`` are drawn again with replacement.

    ``statistic`` takes how often each unit was drawn, of shape (draws, units), and gives its value or values for each
    draw. Bounds are NaN where it is undefined in most draws.
    """
    rng = np.random.default_rng(seed)
    step = max(1, _WEIGHTS // units)
    blocks = (
        rng.multinomial(units, np.full(units, 1 / units), min(step, draws - done)) for done in range(0, draws, step)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        estimates = np.concatenate([statistic(block.astype(np.float64)) for block in blocks])
    undefined = np.isnan(estimates).mean(axis=0) > 0.5
    bounds = np.nanquantile(np.where(undefined, 0, estimates), [0.025, 0.975], axis=0, method="nearest")
    low, high = np.where(undefined, np.nan, bounds)
    return low, high


def means_by_label(rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different labels in order, and the mean of each one's rows."""
    from scipy.sparse import csr_array

    distinct, member, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return distinct, csr_array((1 / sizes[member], (member, np.arange(len(labels))))) @ rows


def share(hits: np.ndarray, clusters: np.ndarray | None = None, name: str = "accuracy") -> dict[str, Any]:
    """The columns of a result: ``n``, the share of hits, and its interval ``low``, ``high``."""
    low, high = wilson(hits.sum(), len(hits)) if clusters is None else clustered(hits, clusters)
    return {"n": len(hits), name: hits.mean(), "low": low, "high": high}
