"""Maps of what can be read in the chapter on layers."""

import pandas as pd
import plotly.graph_objects as go

from numlib.plots import SEQUENTIAL, colourbar, compact, themed


def _heatmap(figure: go.Figure, grid: pd.DataFrame, hover: str) -> go.Figure:
    figure.add_heatmap(
        x=grid.columns,
        y=grid.index,
        z=compact(100 * grid),
        zmin=0,
        zmax=100,
        colorscale=SEQUENTIAL,
        colorbar=colourbar("read exactly (%)"),
        hovertemplate=hover + ": %{z:.0f}%<extra></extra>",
    )
    return figure.update_xaxes(showgrid=False, zeroline=False).update_yaxes(showgrid=False, zeroline=False)


def layer_map(table: pd.DataFrame) -> go.Figure:
    """What each layer holds, as a heatmap, for a ``table`` from :func:`numlib.layers.probe_layers`.

    The last row is the best control of each layer.
    """
    grid = table.assign(row=table.target + " at " + table.position).pivot_table("accuracy", "row", "layer", sort=False)
    grid.loc["control"] = table.groupby("layer").control.max()
    figure = themed(x="layer", height=150 + 34 * len(grid), yaxis_autorange="reversed")
    return _heatmap(figure, grid, "%{y}, layer %{x}").update_traces(ygap=3)


def transfer_map(table: pd.DataFrame) -> go.Figure:
    """How well each layer's probe reads the others, as a heatmap.

    ``table`` is from :func:`numlib.layers.transfer_between_layers`.
    """
    figure = themed(x="tested on layer", y="fitted on layer", height=460)
    grid = table.pivot(index="fitted", columns="tested", values="accuracy")
    return _heatmap(figure, grid, "fitted on %{y}, tested on %{x}")
