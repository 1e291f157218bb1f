"""Every page of the rendered book, in Chromium, with no network."""

import json
import re
from functools import partial
from http.server import SimpleHTTPRequestHandler
from urllib.parse import unquote, urlsplit

import plotly.graph_objects as go
import pytest
from bs4 import BeautifulSoup
from pages import BAD_TEXT, DRAWN, FIGURES, PAGES
from support import ROOT, opened, serving

from numlib import plots
from numlib.runs.site.sphinx import PLOTLY

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def fourier(browser, site):
    with opened(browser, site / "book" / "fourier.html") as page:
        page.wait_for_function(f"{DRAWN}.length === {FIGURES}.length")
        yield page


@pytest.fixture(scope="module")
def fourier_on_a_phone(browser, site):
    with opened(browser, site / "book" / "fourier.html", **PHONE) as page:
        page.wait_for_function(f"{DRAWN}.length === {FIGURES}.length")
        yield page


@pytest.fixture(scope="module")
def parsed(site):
    paths = (path for path in site.glob("**/*.html") if "_static" not in path.parts)
    return {path: BeautifulSoup(path.read_text(), "html.parser") for path in paths}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * ("reference" in n)) for n in PAGES])
def test_figures_and_maths_are_drawn_and_legible_on_a_phone_and_a_desktop(browser, site, name):
    notebook = ROOT / f"{name}.ipynb"
    cells = json.loads(notebook.read_text())["cells"] if notebook.exists() else []
    cells = [cell for cell in cells if "replaced-by-walk" not in cell["metadata"].get("tags", [])]
    figures = sum(PLOTLY in output.get("data", {}) for cell in cells for output in cell.get("outputs", []))
    assert figures or not cells or name == PAGES[0]  # the walk draws its own
    with opened(browser, site / f"{name}.html", viewport={"width": 390, "height": 844}) as page:
        page.wait_for_function(f"{DRAWN}.length === {figures}")
        # Plotly draws a kind of trace that it does not know as a scatter plot, without a word.
        assert page.evaluate(f"{DRAWN}.every(f => f._fullData.every(each => each.type === f.data[each.index].type))")
        formulas = page.locator("article .math").count()
        assert formulas or not any("$" in "".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
        page.wait_for_function(f"document.querySelectorAll('.math mjx-container > svg').length === {formulas}")
        assert page.locator("[data-mml-node=merror], .no-webgl").count() == 0
        assert "$" not in "".join(page.locator(".numlib-figure text").all_text_contents())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.locator("article div.math").evaluate_all("all => all.every(m => m.scrollWidth <= m.clientWidth)")
        edges = page.locator("table.dataframe").evaluate_all("all => all.map(t => t.getBoundingClientRect().right)")
        assert max(edges, default=0) <= 390
        narrow = page.locator(".numlib-figure").evaluate_all(BAD_TEXT)
        page.set_viewport_size({"width": 1280, "height": 800})
        page.wait_for_function(f"{DRAWN}.every(figure => Math.abs(figure._fullLayout.width - figure.clientWidth) < 2)")
        assert {390: narrow, 1280: page.locator(".numlib-figure").evaluate_all(BAD_TEXT)} == {390: [], 1280: []}


def test_the_check_of_text_can_fail(browser, tmp_path):
    figure = go.Figure(layout={"margin_r": 0})
    for x, words in ((0.5, "one"), (0.5, "other"), (1.02, "edge")):
        figure.add_annotation(x=x, y=0.5, xref="paper", yref="paper", text=words, showarrow=False, xanchor="center")
    with opened(browser, plots.save(figure, tmp_path / "bad.html")) as page:
        found = page.locator(".plotly-graph-div").evaluate_all(BAD_TEXT)
    assert found == ["figure 0 has one over other", "figure 0 clips edge"]


def test_a_title_on_its_colour_bar_is_caught(browser, tmp_path):
    bar = {"orientation": "h", "yref": "container", "y": 1, "yanchor": "top", "ypad": 24, "thickness": 20}
    figure = go.Figure(go.Heatmap(z=[[0, 1]], colorbar=bar | {"title": {"text": "low", "side": "top"}}))
    with opened(browser, plots.save(figure, tmp_path / "bad.html")) as page:
        assert "figure 0 has low over its colour bar" in page.locator(".plotly-graph-div").evaluate_all(BAD_TEXT)


def test_a_phone_shows_the_figures_of_a_wide_table_and_keeps_names_whole(browser, site):
    with opened(browser, site / "book" / "decimals.html", **PHONE) as page:
        accuracy = page.locator("table.dataframe th", has_text="accuracy").bounding_box()
        assert accuracy["x"] + accuracy["width"] <= 390
    with opened(browser, site / "book" / "reference" / "engine.html", **PHONE) as page:
        heights = page.locator("td span.pre").evaluate_all("all => all.map(name => name.offsetHeight)")
        assert len(heights) > 20 and max(heights) < 1.5 * min(heights)


def test_the_helix_slider_changes_the_data(fourier):
    page = fourier
    figure = page.locator(".numlib-figure:has(.slider-container)")
    shown = "figure => figure._fullData.findIndex(trace => trace.visible === true)"
    assert figure.evaluate(shown) == 3  # of the periods 2, 3, 5, 10 and 100
    rail = figure.locator(".slider-rail-touch-rect")
    rail.click(position={"x": rail.bounding_box()["width"] - 12, "y": 10})
    figure.locator(".slider-label", has_text="period 100").wait_for()
    assert figure.evaluate(shown) == 4


def test_figures_follow_the_colour_scheme(browser, site):
    def brightness(page):
        fill = page.locator(".xtitle").first.evaluate("title => getComputedStyle(title).fill")
        return sum(map(int, fill.strip("rgb()").split(","))) / 3

    with opened(browser, site / "book" / "embeddings.html", color_scheme="dark") as page:
        assert brightness(page) > 180
        page.evaluate("document.documentElement.dataset.theme = 'light'")
        page.wait_for_timeout(1000)
        assert brightness(page) < 80


def test_no_link_is_broken_and_no_page_is_heavy_or_has_a_widget(parsed):
    anchors = {path: {"", *(tag["id"] for tag in page.select("[id]"))} for path, page in parsed.items()}
    assert len(parsed) > len(PAGES)
    for path, page in parsed.items():
        assert path.stat().st_size < 1.5e6 and "vnd.jupyter.widget" not in path.read_text(), path
        for tag in page.select("[href], [src]"):
            link = urlsplit(tag.get("href") or tag.get("src") or "")
            if not link.scheme:
                target = (path.parent / unquote(link.path)).resolve() if link.path else path
                assert not link.path.startswith("/") and target.exists(), (path, link)
                assert unquote(link.fragment) in anchors.get(target, {""}), (path, link)


def test_citations_come_from_the_bibliography(site, parsed):
    page = parsed[site / "book" / "probes.html"].article
    assert "Kadlčík et al. (2025)" in page.get_text() and "(Levy and Geva, 2024)" in page.get_text()
    assert page.select("a[href*='bibliography.html#']") and not page.select("a[href*=arxiv]")


def test_the_api_reference_takes_no_words_for_a_type_and_shows_no_private_field(site, parsed):
    page = parsed[site / "book" / "reference" / "api.html"].article
    assert "x_train, x_test" in page.get_text() and "Type:" not in page.get_text()
    assert not [each.text for each in page.select(".sig-param") if each.text.startswith("_")]


def search_and_follow(page):
    page.locator(".search-button__button:visible").first.click()
    page.locator("input[name=q]:visible").fill("adele")
    page.keyboard.press("Enter")
    page.locator("#search-results a[href*='adeles.html']").first.click()
    page.locator(".numlib-figure .main-svg").first.wait_for()
    return page.url


@pytest.fixture
def root(site):
    """The book's address on a server that has it under a sub-path."""
    with serving(partial(SimpleHTTPRequestHandler, directory=site.parent)) as address:
        yield f"{address}/html/"


def test_search_works_under_a_sub_path(browser, root):
    answers = []
    with browser.new_page() as page:
        page.set_default_timeout(120_000)
        page.on("response", lambda answer: answers.append((answer.url.startswith(root), answer.status < 400)))
        page.goto(root)
        page.wait_for_url(root + "book/index.html", wait_until="domcontentloaded")  # the root only points there
        assert search_and_follow(page).startswith(root + "book/adeles.html")
    assert set(answers) == {(True, True)}


def test_on_a_slow_line_the_search_opens_before_figures_and_maths_arrive(browser, root):
    held = []
    with browser.new_page() as page:
        page.set_default_timeout(120_000)
        page.route(re.compile(r"plotly\.min\.js|tex-svg"), lambda request: held.append(request))
        page.goto(root + "book/adeles.html", wait_until="domcontentloaded")
        page.locator(".search-button__button:visible").first.click()
        page.locator("input[name=q]:visible").fill("adele")
        assert len(held) == 2 and page.locator(".main-svg, mjx-container").count() == 0
        for request in held:
            request.continue_()
        page.wait_for_function(f"{DRAWN}.length === {FIGURES}.length && document.querySelector('mjx-container > svg')")


def test_search_works_from_disk(browser, site):
    with opened(browser, site / "book" / "reference" / "glossary.html") as page:
        assert "book/adeles.html" in search_and_follow(page)


@pytest.mark.parametrize(
    ("query", "words"), [("carry", "carr"), ("Spectral probe", "spectral"), ("Kadlcik", "kadlčík")]
)
def test_a_search_lands_on_the_passage(browser, site, query, words):
    with opened(browser, site / "search.html", f"?q={query}") as page:
        assert words in page.locator("#search-results li").first.text_content().lower()
        page.locator("#search-results a").first.click()
        page.wait_for_function(f"document.querySelector(':target') && {DRAWN}.length === {FIGURES}.length")
        page.wait_for_function("Math.abs(document.querySelector(':target').getBoundingClientRect().top - 200) < 200")
        assert words in page.locator(":target").text_content().lower()


@pytest.mark.parametrize(
    "query", ["spectral probe", "spectral-probe", "Carry", "carries", "logit lens", "p-adic number"]
)
def test_a_search_for_a_term_lands_on_its_definition(browser, site, query):
    with opened(browser, site / "search.html", f"?q={query}") as page:
        first = page.locator("#search-results a").first
        assert "glossary.html#term-" in first.get_attribute("href")
        assert first.text_content().lower()[:4] == query.lower()[:4]


@pytest.mark.parametrize("query", ["logit lens?", "What is the logit lens?", "logit lens."])
def test_a_question_finds_its_subject(browser, site, query):
    with opened(browser, site / "search.html", f"?q={query}") as page:
        assert "glossary.html#term-logit-lens" in page.locator("#search-results a").first.get_attribute("href").lower()


@pytest.mark.parametrize(
    ("query", "name"), [("AOE in my own network", "codes"), ("test my model", "report"), ("run on my GPU", "gpu")]
)
def test_a_search_for_a_task_finds_its_page_of_the_manual(browser, site, query, name):
    with opened(browser, site / "search.html", f"?q={query}") as page:
        assert f"reference/{name}.html" in page.locator("#search-results a").first.get_attribute("href")


@pytest.mark.parametrize(("query", "is_shown"), [("heads fetch", True), ("slide rule", False)])
def test_a_search_of_the_walk_offers_only_what_it_shows_on_arrival(browser, site, query, is_shown):
    with opened(browser, site / "search.html", f"?q={query}") as page:
        links = page.locator("#search-results a[href*='walk.html']")
        hits = links.evaluate_all("links => links.map(link => [link.hash, link.textContent])")
    assert bool(hits) == is_shown  # the walk names the slide rule only for products
    with opened(browser, site / "book" / "reference" / "walk.html") as page:
        headings = [heading.removesuffix("#") for heading in page.locator("h1, h2, h3").all_inner_texts()]
        for anchor, title in hits:
            assert title.split() in [heading.split() for heading in headings]
            assert page.locator(anchor).is_visible()


def test_the_wheel_scrolls_the_page_over_the_helix(fourier):
    page = fourier
    page.locator(".numlib-figure:has(.slider-container)").hover()
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, 300)
    page.wait_for_function(f"scrollY > {before} + 100")


def test_a_query_stays_text(browser, site):
    with opened(browser, site / "search.html", "?q=<img src=x>(*") as page:
        assert "Nothing was found" in page.locator("#search-results").text_content()


def drag(page, figure, across, down):
    """With a finger, from a little left of the figure's middle."""
    figure.evaluate("figure => figure.scrollIntoView({block: 'center', behavior: 'instant'})")
    box, device = figure.bounding_box(), page.context.new_cdp_session(page)
    x, y = box["x"] + 0.4 * box["width"], box["y"] + 0.45 * box["height"]
    for step, kind in enumerate(["touchStart", *["touchMove"] * 6, "touchEnd"]):
        points = [{"x": x + across * step / 6, "y": y + down * step / 6}] * (kind != "touchEnd")
        device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_timeout(40)


def test_a_finger_turns_the_helix_and_the_slider_leaves_it_so(fourier_on_a_phone):
    page = fourier_on_a_phone
    figure, eye = (
        page.locator(".numlib-figure:has(.slider-container)"),
        "f => f._fullLayout.scene._scene.getCamera().eye",
    )
    before = figure.evaluate(eye)
    drag(page, figure, 90, 0)
    page.wait_for_timeout(500)
    turned = figure.evaluate(eye)
    figure.locator(".slider-rail-touch-rect").tap(position={"x": 12, "y": 10})
    figure.locator(".slider-label", has_text="period 2").wait_for()
    assert abs(turned["x"] - before["x"]) > 0.2 and figure.evaluate(eye) == pytest.approx(turned, abs=0.05)


def test_a_finger_zooms_across_a_flat_plot_and_scrolls_along_it(fourier_on_a_phone):
    page = fourier_on_a_phone
    figure, span = page.locator(".numlib-figure").first, "f => f.layout.xaxis.range[1] - f.layout.xaxis.range[0]"
    whole = figure.evaluate(span)
    drag(page, figure, 0, -120)
    assert (
        figure.evaluate(span) == whole and figure.bounding_box()["y"] < (844 - figure.bounding_box()["height"]) / 2 - 50
    )
    page.wait_for_timeout(1000)
    drag(page, figure, 100, 0)
    assert figure.evaluate(span) < whole / 2


def test_keys_move_a_slider_and_paper_gets_dark_labels(browser, site):
    with opened(browser, site / "book" / "adeles.html", color_scheme="dark") as page:
        slider = page.get_by_role("slider")
        slider.press("ArrowRight")
        page.locator(".slider-label", has_text="p = 5").wait_for()
        slider.press("Home")
        page.locator(".slider-label", has_text="p = 2").wait_for()
        assert slider.get_attribute("aria-valuetext") == "2" and page.url.endswith("adeles.html")
        page.emulate_media(media="print")
        page.wait_for_function("getComputedStyle(document.querySelector('.xtitle')).fill === 'rgb(0, 0, 0)'")


def test_a_notebook_is_saved_from_disk_and_installs_from_its_repository(browser, site):
    with opened(browser, site / "book" / "adeles.html") as page:
        page.locator(".dropdown-download-buttons > button").click()
        for link in (".btn-download-source-button", ".numlib-launch a:last-child"):
            with page.expect_download() as saved:
                page.locator(link).dispatch_event("click")
            cells = json.loads(saved.value.path().read_text())["cells"]
            assert saved.value.suggested_filename == "adeles.ipynb"
            assert (
                "git+https://github.com/owner/book@abc123" in cells[0]["source"] and "# Adeles" in cells[1]["source"][0]
            )
        assert page.locator(".numlib-launch a[href^=https]").evaluate_all("links => links.map(link => link.href)") == [
            "https://colab.research.google.com/github/owner/book/blob/numlib-notebooks/book/adeles.ipynb",
            "https://mybinder.org/v2/gh/owner/book/abc123?urlpath=lab%2Ftree%2Fbook%2Fadeles.ipynb",
        ]


def test_a_terms_first_use_links_to_its_definition(site, parsed):
    glossary = parsed[site / "book" / "reference" / "glossary.html"]
    anchors = {term["id"] for term in glossary.select("dt[id]")}
    links = {page.stem: parsed[page].select("a.numlib-term") for page in (site / "book").glob("*.html")}
    for name, its_links in links.items():
        targets = [link["href"].removeprefix("reference/glossary.html#") for link in its_links]
        assert set(targets) <= anchors and len(set(targets)) == len(targets) > 2, name
    lookup = next(link for link in links["atlas"] if link.get_text().lower() == "digit lookup")
    assert lookup["title"].startswith("A table that adds up")


def test_each_claim_has_an_anchor_and_a_link_to_its_evidence(site, parsed):
    page = parsed[site / "book" / "replication.html"].article
    claims = [each for each in page.select("p") if "To pass:" in each.get_text()]
    assert len({each.select_one("a[id]")["id"] for each in claims}) == len(claims) > 15
    links = [link["href"].split("#") for each in claims for link in each.select("a[href*='.html#']")]
    assert len(links) > 15 and all(parsed[site / "book" / name].find(id=anchor) for name, anchor in links)
