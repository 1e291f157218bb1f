"""The figure and the tables of "A repair without labels", from the stored results of its study."""

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from numlib.plots import theme
from numlib.storage import stored

from .repair import IN_ORDER, REPAIR
from .shared import GRANITE

SMOLLM2 = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
#: By name: the model, and the test in its table.
CASES = {
    "granite's differences": (GRANITE, "differences"),
    "granite's sums": (GRANITE, "sums"),
    "granite's sums, larger first": (GRANITE, IN_ORDER),
    "SmolLM2's sums": (SMOLLM2, "sums"),
    "SmolLM3's sums": (SMOLLM3, "sums"),
}
SHORT_NAMES = {
    "the larger operand first": "reordering",
    "the surer of both orders": "vote",
    "the best other template": "other template",
    "fine-tuning on own answers": "fine-tuning",
}
LEFT_EDGE = -100  # per cent: twice the errors


def results(case: str) -> pd.DataFrame:
    model, test = CASES[case]
    table = stored("repair", model)
    return table[table.test == test].replace({"method": SHORT_NAMES, "against": SHORT_NAMES})


def remedies(case: str) -> pd.DataFrame:
    """Each remedy's errors, the share that it removes, and how the repair compares with it on the same pairs."""
    table = results(case)
    effects = table[table.against == "unedited"]
    verdicts = {row.against: verdict(row.low, row.high) for row in table[table.against != "unedited"].itertuples()}
    return pd.DataFrame(
        {
            "remedy": effects.method,
            "removed": effects.removed,
            "low": effects.low,
            "high": effects.high,
            "the_repair_is": effects.method.map(verdicts).fillna(""),
        }
    )


def verdict(low: float, high: float) -> str:
    if low > 0:
        return "ahead"
    return "behind" if high < 0 else "undecided"


def described(case: str) -> str:
    """The size of a test, and the repair's errors in it."""
    row = results(case).iloc[0]
    errors = f"The repair takes the errors from {row.before:,.0f} to {row.after:,.0f}"
    if row.asked == row.pairs:
        return f"{errors}, in {row.pairs:,.0f} test pairs."
    return f"{errors}, in {round(row.pairs, -3):,.0f} test pairs. That is estimated from a sample of {row.asked:,}."


def overview() -> go.Figure:
    """The share of errors that each remedy removes, in a panel for each case. An arrow marks what the edge cuts off."""
    tables = {case: remedies(case) for case in CASES}
    sizes = [len(table) for table in tables.values()]
    panels = make_subplots(
        len(tables), shared_xaxes=True, row_heights=sizes, subplot_titles=list(tables), vertical_spacing=0.06
    )
    figure = theme.themed(panels, height=22 * sum(sizes) + 250, showlegend=False, margin={"t": 30})
    for panel, table in enumerate(tables.values(), 1):
        for row in table.itertuples():
            colour = theme.BLUE if row.remedy == REPAIR else theme.GREY
            low, middle, high = (max(100 * share, LEFT_EDGE) for share in (row.low, row.removed, row.high))
            figure.add_scatter(
                x=[middle],
                y=[row.remedy],
                mode="markers",
                marker={"color": colour, "size": 9, "opacity": float(middle > LEFT_EDGE)},
                error_x={"array": [high - middle], "arrayminus": [middle - low], "color": colour, "width": 0},
                hovertemplate=f"{row.removed:.0%} ({row.low:.0%} to {row.high:.0%})<extra></extra>",
                row=panel,
                col=1,
            )
        cut_off = table.remedy[100 * table.low < LEFT_EDGE]
        arrow = {"color": theme.GREY, "size": 10, "symbol": "triangle-left"}
        figure.add_scatter(
            x=[LEFT_EDGE] * len(cut_off), y=cut_off, mode="markers", marker=arrow, hoverinfo="skip", row=panel, col=1
        )
        figure.update_yaxes(range=[len(table) - 0.5, -0.5], showgrid=False, row=panel)
    figure.update_annotations(font_size=13)
    figure.update_xaxes(range=[LEFT_EDGE - 8, 108])
    return figure.update_xaxes(title="errors removed (%)", row=len(tables))
