"""The book's one diagram of a transformer. A chapter brings it back with the part in question lit."""

from collections.abc import Mapping

import plotly.graph_objects as go

from numlib import NumlibError
from numlib.plots import theme

# From left to right, each with what it does. A line has room for about 13 letters on a phone.
PARTS = {
    "embeddings": "a vector for\neach token",
    "attention": "copies from\nother tokens",
    "MLP": "neurons\ncompute",
    "output": "a score for\neach token",
}
HALF_WIDTH = 0.45
HALF_HEIGHT = 0.4


def transformer(lit: Mapping[str, str | None], prompt: str = "Q: 347+268=", answer: str = "615") -> go.Figure:
    """The way from a prompt to its answer. The `lit` parts are filled, and each may have a caption of its own."""
    if unknown := [name for name in lit if name not in PARTS]:
        raise NumlibError(f"The diagram has no part {unknown[0]!r}. Choose from {', '.join(PARTS)}.")
    figure = theme.themed(height=140, showlegend=False, margin={"l": 0, "r": 0, "t": 0, "b": 0}, dragmode=False)
    last = len(PARTS) - 1

    for place, (name, caption) in enumerate(PARTS.items()):
        draw_part(figure, place, name, lit.get(name) or caption, is_lit=name in lit)
    for place in range(last):
        draw_arrow(figure, (place + HALF_WIDTH, 0), (place + 1 - HALF_WIDTH, 0), "right")
    draw_arrow(figure, (0, 1), (0, HALF_HEIGHT + 0.1), "down")
    draw_arrow(figure, (last, HALF_HEIGHT), (last, 0.9), "up")
    write(figure, 0, 1.3, prompt)
    write(figure, last, 1.3, answer)

    bracket = {"mode": "lines", "line": {"color": theme.GREY, "width": 1}, "hoverinfo": "skip"}
    left = 1 - HALF_WIDTH
    right = 2 + HALF_WIDTH
    figure.add_scatter(x=[left, left, right, right], y=[0.55, 0.75, 0.75, 0.55], **bracket)
    write(figure, 1.5, 1.05, "a block, repeated")

    figure.update_xaxes(visible=False, fixedrange=True, range=[-0.5, last + 0.5])
    return figure.update_yaxes(visible=False, fixedrange=True, range=[-1.5, 1.7])


def draw_part(figure: go.Figure, place: int, name: str, caption: str, is_lit: bool) -> None:
    figure.add_shape(
        type="rect",
        x0=place - HALF_WIDTH,
        x1=place + HALF_WIDTH,
        y0=-HALF_HEIGHT,
        y1=HALF_HEIGHT,
        fillcolor=theme.BLUE if is_lit else None,
        line={"color": theme.BLUE if is_lit else theme.GREY, "width": 1},
    )
    write(figure, place, 0, name, colour="white" if is_lit else None)
    write(figure, place, -0.95, caption)


def draw_arrow(figure: go.Figure, start: tuple[float, float], end: tuple[float, float], direction: str) -> None:
    x, y = zip(start, end, strict=True)
    figure.add_scatter(
        x=x,
        y=y,
        mode="lines+markers",
        line={"color": theme.GREY, "width": 1.5},
        marker={"symbol": f"arrow-{direction}", "size": [0, 7], "opacity": 1, "line_width": 0},
        hoverinfo="skip",
    )


def write(figure: go.Figure, x: float, y: float, words: str, colour: str | None = None) -> None:
    """Without a colour, the words take the page's own."""
    lines = theme.text(words).replace("\n", "<br>")
    figure.add_annotation(x=x, y=y, text=lines, showarrow=False, font={"size": 11, "color": colour})
