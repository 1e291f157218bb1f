"""Every page of the rendered book, in Chromium, with no network."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from support import ROOT

from numlib.runs._book import render
from numlib.runs._sphinx import PLOTLY

_CONTENTS = yaml.safe_load((ROOT / "_toc.yml").read_text())
PAGES = [_CONTENTS["root"], *(chapter["file"] for part in _CONTENTS["parts"] for chapter in part["chapters"])]
DRAWN = (
    "[...document.querySelectorAll('.numlib-figure')].filter(f => f.querySelector('.main-svg') && f._fullData?.length)"
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return render(ROOT, tmp_path_factory.mktemp("site") / "html").parent  # fails on any warning


@contextmanager
def opened(browser, path, **options):
    problems = []
    with browser.new_context(offline=True, **options) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or problems.append(sent.url))
        page.on("requestfailed", lambda sent: problems.append(sent.url))
        page.on("pageerror", lambda error: "THEBE_JS_URL" in str(error) or problems.append(str(error)))
        page.goto(Path(path).as_uri())
        yield page
    assert problems == []


@pytest.mark.parametrize("name", PAGES)
def test_figures_and_maths_are_drawn_within_a_phones_width(browser, site, name):
    notebook = ROOT / f"{name}.ipynb"
    cells = json.loads(notebook.read_text())["cells"] if notebook.exists() else []
    figures = sum(PLOTLY in output.get("data", {}) for cell in cells for output in cell.get("outputs", []))
    assert figures or not cells
    with opened(browser, site / f"{name}.html", viewport={"width": 390, "height": 844}) as page:
        page.wait_for_function(f"{DRAWN}.length === {figures}")
        formulas = page.locator("article .math").count()
        assert formulas or not any("$" in "".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
        page.wait_for_function(f"document.querySelectorAll('.math mjx-container > svg').length === {formulas}")
        assert page.locator("[data-mml-node=merror], .no-webgl").count() == 0
        assert "$" not in "".join(page.locator(".numlib-figure text").all_text_contents())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_helix_slider_changes_the_data(browser, site):
    with opened(browser, site / "book" / "fourier.html") as page:
        figure = page.locator(".numlib-figure:has(.slider-container)")
        shown = "figure => figure._fullData.findIndex(trace => trace.visible === true)"
        assert figure.evaluate(shown) == 2
        rail = figure.locator(".slider-rail-touch-rect")
        rail.click(position={"x": rail.bounding_box()["width"] - 12, "y": 10})
        figure.locator(".slider-label", has_text="period 100").wait_for()
        assert figure.evaluate(shown) == 3


def test_figures_follow_the_colour_scheme(browser, site):
    def brightness(page):
        fill = page.locator(".xtitle").first.evaluate("title => getComputedStyle(title).fill")
        return sum(map(int, fill.strip("rgb()").split(","))) / 3

    with opened(browser, site / "book" / "embeddings.html", color_scheme="dark") as page:
        assert brightness(page) > 180
        page.evaluate("document.documentElement.dataset.theme = 'light'")
        page.wait_for_timeout(1000)
        assert brightness(page) < 80
