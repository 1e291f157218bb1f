"""The figures of the chapter "Does a designed code help?"."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from numlib.plots.theme import BLUE, GREY, ORANGE, add_slider, text, themed, whiskers

from .aoe_benchmark import MARGIN

COLOURS = {"AOE": BLUE, "learned": ORANGE}
LINE_HEIGHT = 26  # of a dataset, in pixels


def training_curves(histories: Mapping[str, pd.DataFrame]) -> go.Figure:
    """Validation accuracy, or a regression's R², from each network's `history` by name."""
    is_regression = any("validation_r2" in history for history in histories.values())
    column = "validation_r2" if is_regression else "validation_accuracy"
    title = "validation R² (%)" if is_regression else "validation accuracy (%)"
    figure = themed(x="training step", y=title, height=340)
    for name, history in histories.items():
        figure.add_scatter(
            x=history.step, y=np.float32(100 * history[column]), name=text(name), hovertemplate="%{y:.1f}%"
        )
    return figure


def _a_line_for_each_dataset(table: pd.DataFrame, title: str, top: int) -> go.Figure:
    figure = themed(x=title, height=top + 60 + LINE_HEIGHT * len(table), margin_t=top)
    return figure.update_yaxes(autorange="reversed", type="category", showgrid=True, ticklabelstandoff=6)


def accuracies(table: pd.DataFrame) -> go.Figure:
    """From `beside_poster`. The published accuracies are open marks, and ours are filled."""
    series = {
        "AOE": ("AOE, ours", BLUE, "circle", 10),
        "table": ("table, ours", ORANGE, "diamond", 6),
        "poster_AOE": ("AOE, published", BLUE, "circle-open", 15),
        "poster_table": ("table, published", ORANGE, "diamond-open", 12),
        "majority": ("majority rate", GREY, "line-ns-open", 18),
    }
    figure = _a_line_for_each_dataset(table, "test accuracy (%)", top=60)
    for column, (name, colour, symbol, size) in series.items():
        figure.add_scatter(
            x=np.float32(100 * table[column]),
            y=table.dataset,
            name=name,
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": size, "line_width": 1.5 * ("open" in symbol)},
            cliponaxis=False,
            hovertemplate="%{y}: %{x:.2f}%",
        )
    return figure


def differences_figure(table: pd.DataFrame) -> go.Figure:
    """From `differences`. The band is the margin within which the codes count as level."""
    figure = _a_line_for_each_dataset(table, "AOE less the table (points)", top=10)
    figure.add_vrect(x0=-100 * MARGIN, x1=100 * MARGIN, fillcolor=GREY, opacity=0.18, line_width=0)
    return figure.add_scatter(
        x=np.float32(100 * table.difference),
        y=table.dataset,
        text=table.verdict,
        mode="markers",
        marker={"color": table.verdict.map({"ahead": BLUE, "behind": ORANGE}).fillna(GREY), "size": 9},
        error_x=whiskers(table, "difference"),
        hovertemplate="%{y}: %{x:+.2f}, %{text}<extra></extra>",
    )


def stored_curves(runs: pd.DataFrame, first: str) -> go.Figure:
    """A line for each run of the `named` benchmark, with a slider for the dataset that starts at `first`."""
    runs = runs[runs.method.isin(COLOURS)]
    figure = themed(x="numbers read (millions)", y="validation accuracy (%)", height=420)
    for run in runs.itertuples():
        figure.add_scatter(
            x=np.float32(run.curve_step / run.curve_step[-1] * run.tokens / 1e6),
            y=np.float32(100 * run.curve_validation_accuracy),
            name=run.method,
            legendgroup=run.method,
            showlegend=bool(run.seed == runs.seed.min()),
            line={"color": COLOURS[run.method], "width": 1.5},
            hovertemplate="%{y:.1f}%",
        )
    datasets = list(runs.dataset.unique())
    return add_slider(figure, "dataset: ", datasets, datasets.index(first), marks=False)


def unseen_map(scores: pd.DataFrame) -> go.Figure:
    """From `over_seeds` by task, test and method: a row for each question and test, and a column for each code."""
    scores = scores.assign(row=scores.task + ": " + scores.test)
    grids = {
        column: 100 * scores.pivot_table(column, "row", "method", sort=False) for column in ("accuracy", "low", "high")
    }
    figure = themed(height=440, margin={"t": 70, "b": 10})
    figure.add_heatmap(
        z=np.float32(grids["accuracy"]),
        x=grids["accuracy"].columns,
        y=grids["accuracy"].index,
        customdata=np.dstack([grids["low"], grids["high"]]).round(1),
        zmin=50,
        zmax=100,
        colorscale=[(0, "#F2F2F2"), (1, "#2FBF94")],
        showscale=False,
        xgap=2,
        ygap=2,
        texttemplate="%{z:.0f}",
        textfont_color="black",
        hovertemplate="%{x}, %{y}: %{z:.1f}% (%{customdata[0]} to %{customdata[1]})<extra></extra>",
    )
    return figure.update_xaxes(side="top", showgrid=False).update_yaxes(autorange="reversed", showgrid=False)
