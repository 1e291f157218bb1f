"""Summaries and figures for "Numbers in deployment"."""

import textwrap

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from numlib import plots
from numlib.plots import theme
from numlib.stats import student

from .shared import paired_gain, spread

SHORT_CASES = {
    "all three equally long": "equal lengths",
    "the sum is longer": "longer sum",
    "one operand is shorter": "shorter operand",
}


def separator_gains(answers: pd.DataFrame) -> pd.DataFrame:
    """For each case and length: both accuracies, and the gain from separators in points on the same sums."""
    rows = []
    for case in SHORT_CASES:
        for digits, group in answers[answers.case == case].groupby("digits"):
            accuracies = group[["plain", "separators"]].mean().to_dict()
            gain = paired_gain(100 * group.plain, 100 * group.separators)
            rows.append({"case": SHORT_CASES[case], "digits": digits, **accuracies, **gain})
    return pd.DataFrame(rows)


def gain_figure(gains: pd.DataFrame) -> go.Figure:
    dots = gains.assign(value=gains.gain, length=gains.digits.astype(str) + " digits")
    figure = plots.comparison(dots, "gain from separators (points)", "case", "length")
    return figure.update_xaxes(zeroline=True, dtick=25, tickangle=0).update_layout(height=340)


def over_draws(values: pd.Series) -> dict[str, float]:
    """The mean of one value for each draw, with Student's 95% interval."""
    half = student(values)
    return {"mean": values.mean(), "low": values.mean() - half, "high": values.mean() + half}


def by_row(table: pd.DataFrame, column: str, rows: str) -> pd.DataFrame:
    """`over_draws` of a `column`, for each value of `rows`."""
    groups = table.groupby(rows, sort=False)[column]
    return pd.DataFrame([{rows: name, **over_draws(values)} for name, values in groups])


def ranges(table: pd.DataFrame, column: str, rows: str, spec: str) -> list[str]:
    """From the lowest draw to the highest, in the order of `by_row`."""
    return [spread(values, spec) for _, values in table.groupby(rows, sort=False)[column]]


def sparing_gains(parts: pd.DataFrame, baseline: str = "nothing") -> pd.DataFrame:
    """Each draw's `gain`, in points, from sparing each part in place of the `baseline`."""
    baseline_errors = parts[parts.part == baseline].set_index("draw").error_rate
    gains = parts.assign(gain=100 * (parts.draw.map(baseline_errors) - parts.error_rate))
    return gains[gains.part != baseline]


def draws_figure(table: pd.DataFrame, column: str, rows: str, axis: str) -> go.Figure:
    """A line for each of the `rows`: a small dot for each draw, and under them their mean with its interval."""
    means = by_row(table, column, rows)
    places = table[rows].map({name: place for place, name in enumerate(means[rows])})
    figure = theme.themed(x=axis, height=110 + 52 * len(means))
    figure.add_scatter(
        x=table[column],
        y=places - 0.08 - 0.03 * table.draw,  # so that equal values do not hide each other
        customdata=table.draw,
        mode="markers",
        name="one draw",
        marker={"color": theme.SKY, "size": 6},
        hovertemplate="draw %{customdata}: %{x:.1f}<extra></extra>",
    )
    figure.add_scatter(
        x=means["mean"],
        y=np.arange(len(means)) + 0.15,
        error_x=theme.whiskers(means, "mean", 1) | {"color": theme.BLUE, "width": 0},
        mode="markers",
        name="mean",
        marker={"color": theme.BLUE, "size": 10, "symbol": "diamond"},
        hovertemplate="mean: %{x:.1f}<extra></extra>",
    )
    labels = ["<br>".join(textwrap.wrap(theme.text(name), 16)) for name in means[rows]]
    figure.update_xaxes(rangemode="tozero")
    ticks = {"tickvals": np.arange(len(means)), "ticktext": labels, "ticklabelstandoff": 6}
    return figure.update_yaxes(range=[len(means) - 0.5, -0.5], showgrid=False, zeroline=False, **ticks)
