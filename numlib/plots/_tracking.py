"""Figures of number structure during training."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from numlib import geometry
from numlib._base import NumlibError
from numlib.embeddings import NumberEmbeddings
from numlib.plots.theme import (
    BLUE,
    CONTROLS,
    GREY,
    add_slider,
    colour_of,
    compact,
    markers,
    require,
    text,
    themed,
    whiskers,
)

_NAMES = {
    "accuracy": "probe, random folds",
    "runs_accuracy": "probe, runs held out",
    "sparsity": "sparsity",
    "sparsity_shuffled": "sparsity, shuffled",
    "kappa_2": "κ, parity",
    "kappa_5": "κ, mod 5",
    "kappa_10": "κ, last digit",
}
_DEFAULT = ("accuracy", "runs_accuracy", "sparsity", "kappa_10", "sparsity_shuffled")
_SCORE = "step %{x}: %{y:.2f}"
_FRAMES = 40  # at most; more steps are thinned evenly


def tracked(table: pd.DataFrame, columns: Sequence[str] = _DEFAULT) -> go.Figure:
    """Some ``columns`` of a ``table`` from :func:`numlib.tracking.track` by step, above the loss if it has one."""
    require(table, "step", *columns)
    losses = table.dropna(subset="loss") if "loss" in table else table[:0]
    panels = 1 if losses.empty else 2
    figure = make_subplots(panels, shared_xaxes=True, row_heights=[2, 1][:panels], vertical_spacing=0.05)
    for index, name in enumerate(columns):
        is_control = "shuffled" in name or "control" in name
        figure.add_trace(
            markers(
                table.step,
                table[name],
                _SCORE,
                colour_of(index, is_control),
                size=6,
                symbol=index,
                name=text(_NAMES.get(name, name)),
                mode="lines+markers",
                line_dash="dot" if is_control else None,
            )
        )
    if panels == 2:
        figure.add_scatter(
            x=losses.step,
            y=compact(losses.loss),
            name="loss",
            showlegend=False,
            line_color=GREY,
            hovertemplate="step %{x}: %{y:.3g}",
            row=2,
            col=1,
        )
        figure.update_yaxes(title="loss", row=2)
    figure.update_xaxes(title="training step", row=panels).update_yaxes(title="score", row=1)
    return themed(figure, height=240 + 130 * panels)


def runs_by_step(table: pd.DataFrame, by: str, columns: Sequence[str] = _DEFAULT[:-1]) -> go.Figure:
    """The tracked runs in one ``table``, a colour for each value of the column ``by``, with a slider over ``columns``.

    Rows that share that value and a step, such as those of several seeds, give their mean, with bars over their range.
    """
    require(table, "step", by, *columns)
    figure = themed(x="training step", y="score", height=460)
    for column in columns:
        for index, (name, rows) in enumerate(table.groupby(by, sort=False)):
            scores = rows.groupby("step")[column].agg(middle="mean", low="min", high="max")
            colour = colour_of(index, name in CONTROLS)
            figure.add_trace(
                markers(
                    scores.index,
                    scores.middle,
                    _SCORE,
                    colour,
                    size=7,
                    symbol=index,
                    name=text(name),
                    mode="lines+markers",
                    error_y=whiskers(scores, "middle", scale=1) | {"color": colour},
                )
            )
    return add_slider(figure, "showing: ", [text(_NAMES.get(name, name)) for name in columns], marks=False)


def _frames(rows: Mapping[int, NumberEmbeddings]) -> dict[int, NumberEmbeddings]:
    if not isinstance(rows, Mapping) or not rows:
        raise NumlibError("Give vectors by step: from `rows_by_step`, or the `rows` of NumberTracker(keep_rows=True).")
    steps = sorted(rows)
    return {steps[i]: rows[steps[i]] for i in np.linspace(0, len(steps) - 1, min(len(steps), _FRAMES), dtype=int)}


def _with_slider(figure: go.Figure, steps: Collection[int]) -> go.Figure:
    return add_slider(figure, "step ", [f"{step:,}" for step in steps], active=len(steps) - 1)


def spectrum_by_step(rows: Mapping[int, NumberEmbeddings], modulus: int | None = None) -> go.Figure:
    """Each frequency's share of the power, with a slider over steps.

    ``rows`` holds the vectors by step, as from :func:`numlib.tracking.rows_by_step`. ``modulus`` is as for
    :func:`numlib.geometry.spectrum`.
    """
    frames = _frames(rows)
    figure = themed(x="frequency (cycles per unit of value)", y="share of the power (%)", height=440, showlegend=False)
    top = 0.0
    for embeddings in frames.values():
        waves = geometry.spectrum(embeddings, modulus=modulus)
        draw = figure.add_bar if len(waves.power) <= 60 else figure.add_scatter
        draw(
            x=compact(waves.frequencies),
            y=compact(100 * waves.power),
            marker_color=BLUE,
            customdata=compact(1 / waves.frequencies),
            hovertemplate="period %{customdata:.4~g}: %{y:.1f}%<extra></extra>",
        )
        top = max(top, waves.power.max())
    return _with_slider(figure.update_yaxes(range=[0, 105 * top]), frames)


def circles_by_step(rows: Mapping[int, NumberEmbeddings], period: float = 10) -> go.Figure:
    """The values in the plane of one ``period``'s wave, with a slider over steps.

    ``rows`` holds the vectors by step, as from :func:`numlib.tracking.rows_by_step`. A value is placed by a fit that
    did not see it, so noise stays a cloud. Its colour is its true phase.
    """
    frames = _frames(rows)
    axis = {"range": [-1.7, 1.7], "constrain": "domain"}
    figure = themed(x="cos", y="sin", height=520, showlegend=False, xaxis=axis, yaxis=axis, yaxis_scaleanchor="x")
    for embeddings in frames.values():
        cos, sin = compact(geometry.fit_helix(embeddings, [period]).circles[0]).T
        phases = compact(embeddings.values / period % 1)
        size = 9 if len(embeddings) <= 200 else 4
        figure.add_trace(markers(cos, sin, "%{customdata}<extra></extra>", phases, size, customdata=embeddings.values))
    figure.update_traces(marker_colorscale="Phase", marker_cmin=0, marker_cmax=1)
    return _with_slider(figure, frames)
