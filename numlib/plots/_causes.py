"""Figures of what causes an answer: attributions, and the effects of edits."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from numlib.plots._theme import BLUE, DIVERGING, GREY, ORANGE, PALETTE, colourbar, compact, text, themed, whiskers

if TYPE_CHECKING:
    from numlib.arithmetic import Attribution, LogitParts


def token_scores(attributions: Mapping[str, "Attribution"]) -> go.Figure:
    """Integrated gradients by token, for prompts by label, with each convergence error as a grey bar."""
    figure = make_subplots(len(attributions), 1, subplot_titles=[text(name) for name in attributions])
    for row, each in enumerate(attributions.values(), 1):
        labels = [text(token.strip() or "␣") for token in each.tokens] + ["error"]
        figure.add_bar(
            y=compact([*each.scores, each.convergence_error]),
            marker_color=[BLUE] * len(each.tokens) + [GREY],
            hovertemplate="%{y:.2f}<extra></extra>",
            row=row,
            col=1,
        )
        figure.update_xaxes(tickvals=list(range(len(labels))), ticktext=labels, row=row)
    figure.update_yaxes(title="logits").update_annotations(font_size=13)
    return themed(figure, height=40 + 220 * len(attributions), showlegend=False)


def heads(groups: Mapping[str, "LogitParts"]) -> go.Figure:
    """Each head's mean share of the logit difference, for groups of prompts by label: the paper's Figure 5."""
    rows = -(-len(groups) // 2)
    titles = [f"{text(name)} ({len(parts.difference)})" for name, parts in groups.items()]
    figure = make_subplots(rows, 2, subplot_titles=titles, horizontal_spacing=0.05, vertical_spacing=0.2 / rows)
    for index, parts in enumerate(groups.values()):
        figure.add_heatmap(
            y0=1,  # layer 0 is the embedding, throughout the book
            z=compact(parts.heads.mean(axis=0)),
            coloraxis="coloraxis",
            hovertemplate="layer %{y}, head %{x}: %{z:.3f}<extra></extra>",
            row=index // 2 + 1,
            col=index % 2 + 1,
        )
    figure.update_xaxes(showgrid=False, zeroline=False).update_xaxes(title="head", row=rows)
    figure.update_yaxes(showgrid=False, zeroline=False).update_yaxes(title="layer", col=1)
    figure.update_yaxes(showticklabels=False, col=2).update_annotations(font_size=12)
    scale = {"colorscale": DIVERGING, "cmid": 0, "colorbar": colourbar("logit difference", y=1 + 0.1 / rows)}
    return themed(figure, height=150 + 280 * rows, coloraxis=scale)


def layer_totals(parts: "LogitParts") -> go.Figure:
    """What each layer's heads, together, and its MLP add to the logit difference, with 95% intervals."""
    figure = themed(x="layer", y="mean logit difference", height=340)
    for name, each, colour in (("heads", parts.heads.sum(axis=2), BLUE), ("MLP", parts.mlps, ORANGE)):
        spread = compact(1.96 * each.std(axis=0) / np.sqrt(max(len(each) - 1, 1)))
        bars = {"array": spread, "color": GREY, "thickness": 1, "width": 0}
        figure.add_bar(x0=1, y=compact(each.mean(axis=0)), name=name, marker_color=colour, error_y=bars)
    return figure


def edit_effects(table: pd.DataFrame) -> go.Figure:
    """A table from :func:`numlib.arithmetic.compare_edits`, as errors after ÷ before. Random edits are grey."""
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
    """Rows of one kind from :func:`numlib.arithmetic.ablate_frequencies`; ``x`` titles the axis."""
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
