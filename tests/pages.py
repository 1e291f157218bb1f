"""The book's pages, and what is asked of them in any browser."""

import yaml
from support import ROOT

_CONTENTS = yaml.safe_load((ROOT / "_toc.yml").read_text())
PAGES = [_CONTENTS["root"], *(chapter["file"] for part in _CONTENTS["parts"] for chapter in part["chapters"])]
FIGURES = "document.querySelectorAll('.numlib-figure')"
DRAWN = (
    "[...document.querySelectorAll('.numlib-figure')].filter(f => f.querySelector('.main-svg') && f._fullData?.length)"
)
# Text that leaves its figure, or runs into other text or a colour bar. Slanted labels are compared as turned boxes.
BAD_TEXT = """figures => figures.flatMap((figure, index) => {
    const frame = figure.getBoundingClientRect();
    const texts = [...figure.querySelectorAll('.main-svg text')].filter(text => text.textContent.trim()
        && getComputedStyle(text).fillOpacity > 0 && text.checkVisibility({opacityProperty: true})
        && text.getBBox().width
    ).map(text => {
        const {x, y, width, height} = text.getBBox(), size = parseFloat(getComputedStyle(text).fontSize);
        // The height of the letters themselves. That of their line differs between browsers.
        const [side, top] = [1, Math.min(height - 0.65 * size, 0.7 * size) / 2];
        const corners = [[side, top], [width - side, top], [width - side, height - top], [side, height - top]].map(
            ([dx, dy]) => new DOMPoint(x + dx, y + dy).matrixTransform(text.getScreenCTM()));
        return {words: text.textContent, corners};
    });
    const bars = [...figure.querySelectorAll('.cbfills')].map(bar => {
        const {left, right, top, bottom} = bar.getBoundingClientRect();
        const corners = [[left, top], [right, top], [right, bottom], [left, bottom]].map(([x, y]) => ({x, y}));
        return {words: 'its colour bar', corners};
    });
    const apart = (one, other) => [0, 1].some(i => {
        const [p, q] = one.corners.slice(i), along = box => box.corners.map(c => c.x * (q.x - p.x) + c.y * (q.y - p.y));
        return Math.max(...along(one)) <= Math.min(...along(other))
            || Math.max(...along(other)) <= Math.min(...along(one));
    });
    const outside = ({x, y}) => x < frame.left || x > frame.right || y < frame.top || y > frame.bottom;
    const dropped = [...figure.querySelectorAll('.cbaxis text[visibility=hidden]')];
    return dropped.map(text => `figure ${index} drops ${text.textContent}`).concat(texts.flatMap((text, i) => [
        ...(text.corners.some(outside) ? [`figure ${index} clips ${text.words}`] : []),
        ...[...texts.slice(i + 1), ...bars].filter(other => !apart(text, other) && !apart(other, text)).map(
            other => `figure ${index} has ${text.words} over ${other.words}`),
    ]));
})"""
