"""Measured probes beside the published ones."""

from collections.abc import Mapping

import pandas as pd
import plotly.graph_objects as go

from numlib.plots import (
    BLUE,
    GREEN,
    ORANGE,
    PINK,
    RED,
    SKY,
    compact,
    text,
    themed,
    whiskers,
)

_MEASURED, _PUBLISHED = "<b>Measured</b>", "<b>Published</b>"
_MARKS = {
    "linear": (SKY, "triangle-up"),
    "log-linear": (PINK, "triangle-down"),
    "binary": (GREEN, "square"),
    "sinusoidal": (ORANGE, "circle"),
    "digit": (RED, "cross"),
    "spectral": (BLUE, "diamond"),
}


def figure_one(measured: Mapping[str, pd.DataFrame], published: pd.DataFrame) -> go.Figure:
    """The paper's Figure 1: the ``measured`` models, filled, above the ``published`` ones, hollow.

    ``measured`` holds tables from :func:`numlib.probes.compare_probes` by label, and ``published`` is
    ``numlib.storage.published("figure1")``.
    """
    ours = pd.concat(
        [table[table.data == "real"].assign(model=text(name).replace(", ", "<br>")) for name, table in measured.items()]
    )
    order = [_MEASURED, *ours.model.unique(), _PUBLISHED, *published.model]
    figure = themed(x="read exactly (%)", height=150 + 34 * len(order))
    for probe, (colour, symbol) in _MARKS.items():
        rows = ours[ours.probe == probe]
        shared = {"mode": "markers", "name": probe, "legendgroup": probe}
        figure.add_scatter(
            x=compact(100 * rows.accuracy),
            y=rows.model,
            marker={"color": colour, "symbol": symbol, "size": 10},
            error_x=whiskers(rows, "accuracy"),
            text=rows.solver,
            hovertemplate="measured, %{text}: %{x:.1f}%",
            **shared,
        )
        if probe in published:
            figure.add_scatter(
                x=compact(published[probe]),
                y=published.model,
                marker={"color": colour, "symbol": f"{symbol}-open", "size": 9, "line": {"width": 2}},
                showlegend=False,
                hovertemplate="published: %{x:.1f}%",
                **shared,
            )
    headings = go.Scatter(x=[0, 0], y=[_MEASURED, _PUBLISHED], opacity=0, hoverinfo="skip", showlegend=False)
    figure.add_trace(headings)
    figure.update_yaxes(categoryorder="array", categoryarray=order, range=[len(order) - 0.5, -0.6], tickfont_size=12)
    return figure.update_xaxes(range=[-4, 104], zeroline=False)
