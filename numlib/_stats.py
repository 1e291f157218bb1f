"""Intervals for proportions."""

from typing import Any

import numpy as np

Z = 1.959963984540054  # every interval in numlib is a 95% interval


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
