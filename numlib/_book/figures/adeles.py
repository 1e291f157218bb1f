"""Figures of p-adic numbers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from numlib.plots import BLUE, DOTS, GREY, SEQUENTIAL, add_slider, colourbar, compact, text, themed, whiskers


def padic_clusters(primes: Sequence[int] = (2, 3, 5, 7), most: int = 400) -> go.Figure:
    """The integers from 0 up, placed so that those that share their last digits in base p lie together.

    A slider moves through the ``primes``. Each shows as many integers as its largest power up to ``most``.
    """
    figure = themed(height=560, showlegend=False, margin_l=10)
    for prime in primes:
        depth = max(1, int(np.log(most) / np.log(prime)))
        values = np.arange(prime**depth)
        digits = values[:, None] // prime ** np.arange(depth) % prime
        # Two branches would fall on one line, so base 2 turns a quarter at each level.
        turn, shrink = (1j, 0.64) if prime == 2 else (1, 0.85 * np.sin(np.pi / prime) / (1 + np.sin(np.pi / prime)))
        places = 1j * np.exp(2j * np.pi * digits / prime) @ (turn * shrink) ** np.arange(depth)
        figure.add_scatter(
            x=compact(places.real),
            y=compact(places.imag),
            mode="markers",
            marker={"size": 5, "color": values, "colorscale": DOTS, "colorbar": colourbar("the integer", len=0.7)},
            text=[f"{n} = {' '.join(map(str, row[::-1]))} in base {prime}" for n, row in enumerate(digits)],
            hoverinfo="text",
        )
    figure.update_xaxes(visible=False).update_yaxes(visible=False, scaleanchor="x")
    return add_slider(figure, "p = ", [str(prime) for prime in primes], active=min(1, len(primes) - 1))


def adelic_rows(vectors: np.ndarray, labels: Sequence[object], primes: Sequence[int]) -> go.Figure:
    """The digits in ``vectors`` from :class:`numlib.aoe.AdelicEncoder`, as a heatmap with a column for each number.

    ``labels`` name the numbers, and ``primes`` are the encoder's.
    """
    digits = vectors.reshape(len(vectors), len(primes) + 1, -1)[:, 1:]
    places = digits.shape[2]
    heatmap = go.Heatmap(
        x=[text(label) for label in labels],
        z=compact((digits / (np.array(primes)[:, None] - 1)).reshape(len(vectors), -1).T),
        customdata=digits.reshape(len(vectors), -1).T.astype(np.int32),
        colorscale=SEQUENTIAL,
        colorbar=colourbar("digit", len=0.7, tickvals=[0, 1], ticktext=["0", "p − 1"]),
        hovertemplate="%{x}: digit %{customdata}<extra></extra>",
    )
    figure = themed(go.Figure(heatmap), "number", height=420)
    for row in range(1, len(primes)):
        figure.add_hline(y=row * places - 0.5, line={"color": "white", "width": 2})
    middles = [(row + 0.5) * places - 0.5 for row in range(len(primes))]
    return figure.update_yaxes(tickvals=middles, ticktext=[f"p = {prime}" for prime in primes], autorange="reversed")


def explained(table: pd.DataFrame) -> go.Figure:
    """The variance that each code predicts, as bars, for a ``table`` from :func:`numlib.aoe.explain_embeddings`."""
    figure = themed(x="code", y="held-out variance predicted (%)", height=320)
    return figure.add_bar(
        x=table.code,
        y=compact(100 * table.explained),
        marker_color=[GREY if "shuffled" in code else BLUE for code in table.code],
        error_y=whiskers(table, "explained"),
        hovertemplate="%{y:.1f}%<extra></extra>",
    )
