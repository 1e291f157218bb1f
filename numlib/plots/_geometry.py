"""Figures of embeddings and their geometry."""

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from numlib.embeddings import NumberEmbeddings, waves
from numlib.geometry import Components, Helix, Spectrum, centred_directions, held_out_places
from numlib.plots.theme import (
    BLUE,
    DOTS,
    GREY,
    ORANGE,
    SEQUENTIAL,
    add_slider,
    colourbar,
    compact,
    markers,
    text,
    themed,
)

_SCORE = "%{x}: %{y:.2f}<extra></extra>"


def coverage(embeddings: NumberEmbeddings) -> go.Figure:
    """Which values are one token, a hundred to a row."""
    embeddings._require_integers("A map of tokens")
    figure = themed(x="last two digits", y="hundreds", height=280, showlegend=True, yaxis_autorange="reversed")
    kind = "one token" if embeddings.layer is None else f"a state of layer {embeddings.layer}"
    groups = ((kind, embeddings.values, BLUE, "square"), ("left out", embeddings.left_out, ORANGE, "x"))
    for name, group, colour, symbol in groups:
        values = np.asarray(group, dtype=np.int64)
        label = f"{name} ({len(values)})"
        figure.add_trace(
            markers(
                values % 100,
                values // 100 * 100,
                "%{customdata}",
                colour,
                size=5,
                symbol=symbol,
                name=label,
                customdata=values,
            )
        )
    return figure.update_xaxes(showgrid=False, zeroline=False).update_yaxes(showgrid=False, zeroline=False)


def similarity(embeddings: NumberEmbeddings, first: int = 130) -> go.Figure:
    """The cosine similarity between the centred vectors of the ``first`` values."""
    rows = centred_directions(embeddings.vectors)[:first]
    cosines = rows @ rows.T
    values = embeddings.values[:first]
    return themed(x="value", y="value", height=560).add_heatmap(
        x=values,
        y=values,
        z=compact(cosines),
        zmin=float(cosines.min()),
        zmax=float(cosines[~np.eye(len(rows), dtype=bool)].max()),
        colorscale=SEQUENTIAL,
        colorbar=colourbar("cosine similarity", len=0.7),
        hovertemplate="%{x} and %{y}: %{z:.2f}<extra></extra>",
    )


def components(result: Components) -> go.Figure:
    """Each principal component over value: the paper's Figure 3. Zooming one panel zooms them all.

    ``result`` is from :func:`numlib.geometry.principal_components`.
    """
    count = len(result.explained)
    rows = -(-count // 2)
    titles = [f"PC {i + 1} ({share:.1%})" for i, share in enumerate(result.explained)]
    figure = make_subplots(rows, 2, subplot_titles=titles, horizontal_spacing=0.04, vertical_spacing=0.3 / rows)
    for i, scores in enumerate(result.scores.T):
        # WebGL draws them, since 16,000 SVG dots would stall a phone.
        dots = markers(result.values, scores, _SCORE, BLUE, size=2.5)
        figure.add_scattergl(**dots, row=i // 2 + 1, col=i % 2 + 1)
    figure.update_xaxes(matches="x", showticklabels=False, zeroline=False)
    figure.update_xaxes(title="value", showticklabels=True, row=rows)
    figure.update_yaxes(showticklabels=False, showgrid=False).update_annotations(font_size=12)
    return themed(figure, height=90 + 105 * rows, showlegend=False, margin_l=10)


def component_browser(result: Components, first: int = 200) -> go.Figure:
    """One component at a time over the ``first`` values, coloured by last digit, with a slider.

    ``result`` is from :func:`numlib.geometry.principal_components`.
    """
    values = result.values[:first]
    figure = themed(x="value", y="score", height=460, showlegend=False)
    for scores in result.scores[:first].T:
        figure.add_trace(markers(values, scores, _SCORE, values % 10, size=6, mode="lines+markers"))
    figure.update_traces(
        line_color=GREY, line_width=0.6, marker_colorscale=DOTS, marker_colorbar=colourbar("last digit")
    )
    return add_slider(figure, "component ", [str(i + 1) for i in range(len(result.explained))])


def spectrum(result: Spectrum, control: Spectrum | None = None) -> go.Figure:
    """The largest amplitude at each frequency, with the leading periods named: the paper's Figure 4.

    ``result`` and any grey ``control`` are from :func:`numlib.geometry.spectrum`.
    """
    top = result.frequencies[-1]
    reach = [-0.03 * top, 1.05 * top]
    figure = themed(x="frequency (cycles per unit of value)", y="largest amplitude", xaxis_range=reach)
    for name, drawn, colour, width in (("shuffled control", control, GREY, 1), ("embeddings", result, BLUE, 1.8)):
        if drawn is not None:
            figure.add_scatter(
                x=compact(drawn.frequencies),
                y=compact(drawn.magnitudes),
                name=name,
                line_color=colour,
                line_width=width,
                customdata=compact(1 / drawn.frequencies),
                hovertemplate="period %{customdata:.4~g}: %{y:.3f}",
            )
    labelled: list[float] = []
    for peak in result.peaks(14).itertuples():
        if peak.meaning != "size" and all(abs(peak.frequency - other) > 0.14 * top for other in labelled):
            labelled.append(peak.frequency)
            side = "left" if peak.frequency < 0.06 * top else "center"
            height = result.magnitudes[np.abs(result.frequencies - peak.frequency) <= result.frequencies[0]].max()
            label = f"T={peak.period:.3g}"
            figure.add_annotation(
                x=peak.frequency, y=height, text=label, showarrow=False, yshift=11, xanchor=side, font_size=12
            )
    return figure


def helix(result: Helix) -> go.Figure:
    """Held-out values in each period's plane, against their place on the line, with a slider for the period.

    ``result`` is from :func:`numlib.geometry.fit_helix`.
    """
    figure = themed(height=560, showlegend=False, margin_l=10)
    for period, circle in zip(result.periods, result.circles, strict=True):
        cos, sin = compact(circle).T
        figure.add_scatter3d(
            **markers(cos, sin, "%{customdata}<extra></extra>", compact(result.values % period), size=2.5),
            z=compact(result.line),
            marker_colorscale=DOTS,
            marker_colorbar=colourbar(f"value mod {period:g}", len=0.7, dtick=1 if period <= 10 else None),
            customdata=result.values,
        )
    reach = max(1.2, float(np.quantile(np.abs(result.circles), 0.999)))
    across = {"range": [-reach, reach], "nticks": 4}
    figure.update_scenes(
        xaxis=across,
        yaxis=across,
        xaxis_title="cos",
        yaxis_title="sin",
        zaxis_title="value",
        zaxis_nticks=3,
        aspectmode="cube",
        camera={"eye": {"x": 0.1, "y": -0.9, "z": 2.2}, "center": {"x": -0.04, "z": -0.05}},
    )
    labels = [f"{period:g}" for period in result.periods]
    return add_slider(figure, "period ", labels, active=labels.index("10") if "10" in labels else 0)


def _label_sides(x: np.ndarray, y: np.ndarray, names: list[str]) -> list[str]:
    """For each dot in turn, the side on which its label is furthest from the earlier ones, at a phone's width."""
    pixel = max(np.ptp(x), np.ptp(y), 1e-9) / 220
    placed = np.empty((0, 3))  # each label's centre and half its width, in pixels
    chosen = []
    for across, up, name in zip(x / pixel, y / pixel, names, strict=True):
        half = 4 * len(name)
        centres = {
            "top center": (across, up + 14),
            "bottom center": (across, up - 14),
            "middle right": (across + half + 7, up),
            "middle left": (across - half - 7, up),
        }
        room = {
            side: np.maximum(abs(placed[:, 0] - left) - placed[:, 2] - half, abs(placed[:, 1] - top) - 14).min(
                initial=4
            )
            for side, (left, top) in centres.items()
        }
        chosen.append(max(room, key=room.__getitem__))
        placed = np.vstack([placed, (*centres[chosen[-1]], half)])
    return chosen


def circle(embeddings: NumberEmbeddings, period: float) -> go.Figure:
    """Each value of ``embeddings``, by name, in the plane of one ``period``'s wave, which is fitted without it."""
    values = embeddings.values
    x, y = held_out_places(waves(values, [period]), embeddings.vectors, fold=values).T
    names = list(map(str, embeddings.spellings or values))
    figure = themed(x="cos", y="sin", height=440, showlegend=False, yaxis_scaleanchor="x")
    labels = list(map(text, names))
    figure.add_trace(markers(compact(x), y, "%{text}<extra></extra>", BLUE, size=8, text=labels, cliponaxis=False))
    if len(values) <= 40:
        figure.update_traces(mode="markers+text", textposition=_label_sides(x, y, names))
    return figure
