"""Figures that run through a model's layers."""

import pandas as pd
import plotly.colors
import plotly.graph_objects as go

from numlib._stats import wilson
from numlib.plots._theme import GREY, PALETTE, compact, text, themed

_CONTROLS = ("control", "decoy")


def error_trace(trace: pd.DataFrame) -> go.Figure:
    """How often each layer reads the three values, for a ``trace`` from :func:`numlib.analysis.trace_errors`."""
    parts = []
    for value in ("right", "wrong", "decoy"):
        hits = (trace.read == trace[value]).groupby(trace.layer)
        low, high = wilson(hits.sum(), hits.size())
        parts.append(pd.DataFrame({"method": value, "accuracy": hits.mean(), "low": low, "high": high}).reset_index())
    return by_layer(pd.concat(parts), "problems in which it is read (%)")


def by_layer(table: pd.DataFrame, y: str, series: str = "method", column: str = "accuracy") -> go.Figure:
    """A line over the layers for each of a ``table``'s ``series``, with its interval as a band.

    ``column`` holds the shares to draw, and ``y`` titles their axis. A table without the column ``series``, as from
    :func:`numlib.probes.scan_layers`, is one line beside its ``control``.
    """
    if series not in table:
        control = table.assign(
            **{series: "control", column: table.control, "low": table.control, "high": table.control}
        )
        table = pd.concat([table.assign(**{series: column}), control])
    column = "follows" if column not in table else column
    figure = themed(x="layer", y=y, yaxis_range=[-3, 103], height=400)
    for index, (name, rows) in enumerate(table.groupby(series, sort=False)):
        colour, label = GREY if name in _CONTROLS else PALETTE[index % len(PALETTE)], text(name)
        figure.add_scatter(
            x=[*rows.layer, *rows.layer[::-1]],
            y=compact(100 * pd.concat([rows.high, rows.low[::-1]])),
            fill="toself",
            fillcolor="rgba({},{},{},0.15)".format(*plotly.colors.hex_to_rgb(colour)),
            mode="none",
            legendgroup=label,
            showlegend=False,
            hoverinfo="skip",
        )
        figure.add_scatter(
            x=rows.layer,
            y=compact(100 * rows[column]),
            name=label,
            legendgroup=label,
            mode="lines+markers",
            line={"color": colour, "dash": "dot" if label.startswith("PCA") else "solid"},
            marker={"symbol": index, "size": 6},
            hovertemplate="layer %{x}: %{y:.0f}%",
        )
    return figure
