"""What edits of number rows do to arithmetic."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from numlib.plots import GREY, PALETTE, compact, text, themed, whiskers


def edit_effects(table: pd.DataFrame) -> go.Figure:
    """Errors after ÷ before, for a ``table`` from :func:`numlib.arithmetic.compare_edits`. Random edits are grey."""
    tasks = "<br>" + table.task if "task" in table else ""
    ratios = {"ratio": 1 - table.removed, "low": 1 - table.high, "high": 1 - table.low}
    table = table.assign(label=table.edit.str.split(",").str[0].map(text) + tasks, **ratios).dropna(subset="ratio")
    table[list(ratios)] = table[list(ratios)].clip(0.01, 1000)  # zero and infinity have no place on this axis
    figure = themed(x="errors after ÷ before", height=140 + 56 * max(table.label.nunique(), 1), scattermode="group")
    for index, (mode, rows) in enumerate(table.groupby("mode", sort=False)):
        figure.add_scatter(
            x=compact(rows.ratio),
            y=rows.label,
            name=mode,
            mode="markers",
            orientation="h",
            marker={
                "color": np.where(rows.edit.str.contains("random"), GREY, PALETTE[index]),
                "symbol": index,
                "size": 10,
            },
            error_x=whiskers(rows, "ratio", scale=1),
            customdata=rows[["fixed", "broken", "pairs"]],
            hovertemplate="%{x:.2f}: %{customdata[0]} fixed, %{customdata[1]} broken of %{customdata[2]:,}",
        )
    figure.add_shape(type="line", x0=1, x1=1, y0=0, y1=1, yref="paper", line={"color": GREY, "dash": "dot"})
    figure.update_xaxes(type="log", tickvals=[0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 1000])
    return figure.update_yaxes(autorange="reversed")


def ablation(table: pd.DataFrame, x: str) -> go.Figure:
    """Accuracy as bars, for the rows of one kind in a ``table`` from :func:`numlib.arithmetic.ablate_frequencies`.

    ``x`` titles the axis.
    """
    figure = themed(x=x, y="right answers (%)", xaxis_type="category", yaxis_range=[0, 104])
    for index, (edit, rows) in enumerate(table.groupby("edit", sort=False)):
        figure.add_bar(
            x=rows.setting,
            y=compact(100 * rows.accuracy),
            name=text(edit),
            marker_color=GREY if "random" in edit else PALETTE[index % len(PALETTE)],
            error_y=whiskers(rows, "accuracy"),
            hovertemplate="%{y:.1f}%",
        )
    return figure
