"""Where a model errs, and whether the errors go with low confidence or with poorly readable tokens.

Pairs that share an operand are not independent: one weak token spoils a whole row of the grid. So intervals
for comparisons resample the operands' values, not the pairs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from numlib._base import NumlibError
from numlib._stats import Z, wilson
from numlib.arithmetic._tasks import get_task

_RESAMPLES = 1000


def resampled_counts(table: pd.DataFrame, masks: Sequence[Any], seed: int = 0) -> np.ndarray:
    """How many rows each mask selects when the operand values are redrawn: shape (masks, resamples)."""
    names, codes = np.unique(table[["a", "b"]].to_numpy(), return_inverse=True)
    a, b = codes.reshape(-1, 2).T
    grids = [sparse.csr_array((np.asarray(mask, dtype=float), (a, b)), shape=(len(names),) * 2) for mask in masks]
    rng, counts = np.random.default_rng(seed), []
    for _ in range(_RESAMPLES):
        weights = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))
        counts.append([weights @ (grid @ weights) for grid in grids])
    return np.transpose(counts)


def ratio_interval(above: np.ndarray, below: np.ndarray) -> tuple[float, float]:
    """The 95% range of resampled ratios; NaN if the ratio is undefined in most of them."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = above / below
    if np.isnan(ratios).mean() > 0.5:
        return np.nan, np.nan
    low, high = np.nanquantile(ratios, [0.025, 0.975], method="nearest")
    return float(low), float(high)


def _rates(wrong: pd.Series, by: Any) -> pd.DataFrame:
    table = wrong.groupby(by, observed=True).agg(pairs="size", errors="sum").reset_index()
    low, high = wilson(table.errors, table.pairs)
    return table.assign(error_rate=table.errors / table.pairs, low=low, high=high)


def error_rate(table: pd.DataFrame) -> pd.Series:
    """A cell of the paper's Table 1, from a table of :func:`evaluate`.

    Returns
    -------
    pandas.Series
        ``pairs``, ``errors``, how many of those are ``not_numbers``, ``error_rate`` and its 95% interval
        ``low``, ``high`` (Wilson's, for pairs sampled from a grid).
    """
    errors = int((~table.correct).sum())
    low, high = wilson(errors, len(table))
    counts = {"pairs": len(table), "errors": errors, "not_numbers": int(table.answer.isna().sum())}
    return pd.Series(counts | {"error_rate": errors / len(table), "low": low, "high": high}, dtype=object)


def error_link(table: pd.DataFrame, missed: Any, *, seed: int = 0) -> pd.Series:
    """A cell of the paper's Table 2, with the base rate that it needs.

    Returns
    -------
    pandas.Series
        The ``share_of_errors`` with an operand among the ``missed`` values (the paper's figure); the same
        share among all pairs, the ``base_rate``; and the ``risk_ratio``, the error rate of such pairs over
        that of the others, with its 95% interval ``low``, ``high``. A ratio of 1 means no link. Resampling
        cannot move an error rate of 0 or 1, so there Wilson's interval widens the bounds.
    """
    wrong = ~table.correct.to_numpy()
    exposed = np.isin(table[["a", "b"]], missed).any(axis=1)
    masks = [wrong & exposed, exposed, wrong & ~exposed, ~exposed]
    hit, at_risk, other, safe = (np.float64(mask.sum()) for mask in masks)
    drawn = resampled_counts(table, masks, seed)
    low, high = ratio_interval(drawn[0] * drawn[3], drawn[1] * drawn[2])
    if at_risk and other and not hit:
        high = wilson(0, at_risk)[1] * safe / other
    if hit and other and hit == at_risk:
        low = min(low, wilson(hit, at_risk)[0] * safe / other)
    if hit and other and other == safe:
        high = max(high, hit / at_risk / wilson(other, safe)[0])
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = {"share_of_errors": hit / wrong.sum(), "base_rate": exposed.mean()}
        return pd.Series(shares | {"risk_ratio": hit * safe / (at_risk * other), "low": low, "high": high})


def confidence(table: pd.DataFrame) -> pd.Series:
    """How well a low probability predicts an error: the question behind the paper's Figure 2.

    Returns
    -------
    pandas.Series
        The median probability of ``right`` and of ``wrong`` answers; the share of errors ``caught`` among the
        least confident 5% of answers; and the ``auroc``, the chance that a wrong answer is less confident than
        a right one (0.5 is no information), with DeLong's 95% interval ``low``, ``high``.
    """
    table = table.dropna(subset="probability")
    right, wrong = (np.sort(table.probability[table.correct == kind]) for kind in (True, False))
    if min(len(right), len(wrong)) < 2:
        return pd.Series(np.nan, ["right", "wrong", "caught", "auroc", "low", "high"])

    def share_below(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return (np.searchsorted(those, these, "left") + np.searchsorted(those, these, "right")) / (2 * len(those))

    beaten, beating = share_below(right, wrong), share_below(wrong, right)
    auroc, half = beaten.mean(), Z * np.sqrt(beaten.var(ddof=1) / len(right) + beating.var(ddof=1) / len(wrong))
    return pd.Series(
        {
            "right": np.median(right),
            "wrong": np.median(wrong),
            "caught": (wrong <= table.probability.quantile(0.05)).mean(),
            "auroc": auroc,
            "low": max(auroc - half, 0),
            "high": min(auroc + half, 1),
        }
    )


def errors_by_carry(table: pd.DataFrame, task: str) -> pd.DataFrame:
    """Error rates by the number of columns that carry (or borrow) in the school method.

    Returns
    -------
    pandas.DataFrame
        ``carries``, ``pairs``, ``errors``, ``error_rate`` and its 95% interval ``low``, ``high``.
    """
    if get_task(task).name == "multiplication" or (table[["a", "b", "expected"]] < 0).any(axis=None):
        raise NumlibError("Carries are counted for 'add' and 'sub', with no negative operand or result.")
    # a − b borrows exactly where (a − b) + b carries.
    first, second = (table.a if task == "add" else table.expected), table.b
    carries = sum((first % 10**place + second % 10**place >= 10**place).astype(int) for place in range(1, 10))
    return _rates(~table.correct, pd.Series(carries, name="carries"))


def errors_by_digit(table: pd.DataFrame) -> pd.DataFrame:
    """How often each decimal place is wrong, among the wrong answers that are numbers.

    Returns
    -------
    pandas.DataFrame
        ``place`` (1, 10, 100, ...), ``errors`` with that digit wrong, their ``share`` and its 95% interval.
    """
    wrong = table[~table.correct].dropna(subset="answer")
    expected, answer = wrong.expected.abs().to_numpy(), wrong.answer.abs().to_numpy(dtype=np.int64)
    places = 10 ** np.arange(len(str(table.expected.abs().max())))
    errors = (expected[:, None] // places % 10 != answer[:, None] // places % 10).sum(axis=0)
    low, high = wilson(errors, len(wrong))
    return pd.DataFrame(
        {"place": places, "errors": errors, "share": errors / max(len(wrong), 1), "low": low, "high": high}
    )


def errors_by_distance(table: pd.DataFrame) -> pd.DataFrame:
    """Wrong numbers by answer − expected, commonest first.

    Returns
    -------
    pandas.DataFrame
        ``distance``, ``errors``, their ``share`` and its 95% interval ``low``, ``high``.
    """
    distances = (table.answer - table.expected)[~table.correct].dropna().astype("int64")
    counts = distances.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    low, high = wilson(counts.to_numpy(), len(distances))
    columns = {"distance": counts.index, "errors": counts.to_numpy(), "share": counts.to_numpy() / len(distances)}
    return pd.DataFrame(columns | {"low": low, "high": high})


def errors_by_token(table: pd.DataFrame, margins: pd.DataFrame) -> pd.DataFrame:
    """The error rate of the pairs that have each value as an operand, beside its probe margin; worst first.

    ``margins`` has the columns ``value`` and ``margin``, as from :meth:`CrossValidation.to_frame`.

    Returns
    -------
    pandas.DataFrame
        ``value``, ``pairs``, ``errors``, ``error_rate`` with ``low``, ``high``, and ``margin``. ``attrs`` hold
        Spearman's ``correlation`` of error rate with margin, and its 95% ``interval``.
    """
    different = table[table.a != table.b]
    wrong = ~pd.concat([table.correct, different.correct], ignore_index=True)
    rates = _rates(wrong, pd.concat([table.a, different.b], ignore_index=True).rename("value"))
    rates = rates.merge(margins[["value", "margin"]]).sort_values(["low", "value"], ascending=[False, True])
    varied = len(rates) > 3 and rates.error_rate.nunique() > 1
    rho = float(stats.spearmanr(rates.error_rate, rates.margin).statistic) if varied else np.nan
    half = Z * np.sqrt((1 + rho**2 / 2) / max(len(rates) - 3, 1))  # Bonett and Wright's, on Fisher's scale
    interval = np.tanh(np.arctanh(np.clip(rho, -1 + 1e-12, 1 - 1e-12)) + np.array([-half, half]))
    rates.attrs = {"correlation": rho, "interval": interval.tolist()}
    return rates.reset_index(drop=True)
