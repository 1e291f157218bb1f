"""For "The neurons that add": the figures that only this chapter draws, and its verdict on a circuit."""

import textwrap

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from numlib import plots
from numlib.plots import theme

COLOURS = {
    "size": theme.BLUE,
    "tens": theme.ORANGE,
    "last digit": theme.GREEN,
    "order": theme.GREY,
    "larger": theme.PINK,
    "smaller": theme.SKY,
}
ACROSS = 18  # dots in a line, which fit a phone
LABEL_WIDTH = 15  # characters
GAP = 0.8  # of a line, between blocks


def verdict(curve: pd.DataFrame) -> str:
    """On a table from `Ablation.curve`, for one size. Two shares differ clearly if their intervals do not overlap."""
    whole, ranked, random = (curve[curve.units == units].iloc[0] for units in ("whole model", "ranked", "random"))
    if whole.accuracy < 0.5:
        return (
            f"**The whole model gets only {whole.accuracy:.0%} of these sums right**, so its ranked neurons are no"
            " circuit for adding. Another `template` may suit it better."
        )
    if ranked.low <= random.high:
        return f"**We find no circuit of {ranked['size']} neurons**: they do not clearly beat as many random ones."
    if ranked.accuracy < 0.9 * whole.accuracy:
        return f"**These {ranked['size']} neurons do part of the adding**, but they are not enough for it."
    return f"**These {ranked['size']} neurons are nearly enough for these sums**, and as many random ones are not."


def circuit_map(neurons: pd.DataFrame, clock: pd.DataFrame, heads: pd.DataFrame) -> go.Figure:
    """A dot for each neuron, block by block, in its group's colour. Those that add angles are stars."""
    dots = neurons.assign(adds=neurons.index.isin(clock["rank"][clock.adds]), x=0, y=0.0)
    dots["group"] = pd.Categorical(dots.group, [name for name in COLOURS if name in set(dots.group)])
    figure = theme.themed(height=500, margin={"l": 70, "b": 10}, legend_itemwidth=30)
    ticks = {}
    line = 0.0
    for block, some in dots.sort_values(["group", "adds"]).groupby("layer"):
        for role, head in (("larger", heads.iloc[0]), ("smaller", heads.iloc[1])):
            if head.layer == block:
                label = f"<span style='color:{COLOURS[role]}'>▶</span> a head fetches the <b>{role}</b> operand"
                figure.add_annotation(x=-0.5, y=line, text=label, xanchor="left", showarrow=False)
                line += 1.5
        lines, places = np.divmod(np.arange(len(some)), ACROSS)
        dots.loc[some.index, "x"] = places
        dots.loc[some.index, "y"] = line + lines
        ticks[line] = f"block {block}"
        line += lines.max() + 1 + GAP

    for group, some in dots.groupby("group", observed=True):
        for adds, alike in some.groupby("adds"):
            figure.add_scatter(
                x=alike.x,
                y=alike.y,
                name=group,
                mode="markers",
                marker={"color": COLOURS[group], "symbol": "star" if adds else "circle", "size": 13 if adds else 9},
                text=[f"{row.layer}.{row.neuron} mostly follows {row.follows}" for row in alike.itertuples()],
                hovertemplate="%{text}",
                legendgroup=group,
                showlegend=not adds,
            )
    star = {"color": theme.GREY, "symbol": "star-open", "size": 14}
    figure.add_scatter(x=[None], y=[None], name="adds angles", mode="markers", marker=star)
    figure.update_xaxes(visible=False, range=[-0.8, ACROSS])
    figure.update_yaxes(tickvals=list(ticks), ticktext=list(ticks.values()), range=[line - GAP, -1])
    return figure.update_yaxes(showgrid=False, zeroline=False)


def neuron_maps(measured: pd.DataFrame, labels: dict[int, str]) -> go.Figure:
    """Some neurons' mean activations over (a, b), by rank, in cells of 25 × 25, with a slider."""
    figure = theme.themed(x="a", y="b", height=560)
    cells = [measured.b // 25 * 25 + 12, measured.a // 25 * 25 + 12]
    for rank in labels:
        values = measured[str(rank)].astype(float)
        grid = ((values - values.mean()) / values.std()).groupby(cells).mean().unstack()
        figure.add_heatmap(
            x=grid.columns,
            y=grid.index,
            z=theme.compact(grid),
            zmin=-2,
            zmax=2,
            colorscale=theme.DIVERGING,
            colorbar=theme.colourbar("standard deviations from its mean"),
            hovertemplate="a ≈ %{x}, b ≈ %{y}: %{z:.1f}<extra></extra>",
        )
    figure.update_xaxes(showgrid=False, constrain="domain")
    figure.update_yaxes(showgrid=False, scaleanchor="x", constrain="domain")
    return theme.add_slider(figure, "neuron ", list(labels.values()))


def dots(table: pd.DataFrame, column: str, title: str, rows: str, series: str) -> go.Figure:
    """Shares with their intervals, from 0% to 100%. A group or an operand has its usual colour."""
    figure = plots.comparison(table.assign(value=table[column]), title, rows, series, 100)
    for name, colour in COLOURS.items():
        figure.update_traces(marker_color=colour, error_x_color=colour, selector={"name": name})
    labels = table[rows].unique().tolist()
    lines = [textwrap.fill(label, LABEL_WIDTH).replace("\n", "<br>") for label in labels]
    return figure.update_xaxes(range=[-4, 104]).update_yaxes(tickvals=list(map(theme.text, labels)), ticktext=lines)


def parts(table: pd.DataFrame) -> go.Figure:
    """For each `case`, how often each `part` of the answer is right."""
    return dots(table, "accuracy", "this part is right (%)", "case", "part")
