"""The pages in a second engine. Playwright drives only its own build of Firefox, so this uses Selenium."""

import json
import shutil

import pytest
from pages import BAD_TEXT, DRAWN, FIGURES, PAGES
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait
from support import ROOT

FIREFOX, DRIVER = shutil.which("firefox"), shutil.which("geckodriver")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (FIREFOX and DRIVER), reason="needs firefox and geckodriver")]


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    options.enable_bidi = True
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    with webdriver.Firefox(options, webdriver.FirefoxService(DRIVER)) as driver:
        yield driver


def until(firefox, condition):
    WebDriverWait(firefox, 120, 0.25).until(lambda _: firefox.execute_script(f"return {condition}"))


def resize(firefox, width):
    firefox.browsing_context.set_viewport(firefox.current_window_handle, {"width": width, "height": 844})


@pytest.mark.parametrize("name", [name for name in PAGES if (ROOT / f"{name}.py").exists()])
def test_figures_are_drawn_and_legible(firefox, site, name):
    resize(firefox, 390)
    firefox.get((site / f"{name}.html").as_uri())
    until(firefox, f"{DRAWN}.length === {FIGURES}.length")
    for width in (390, 1280):
        resize(firefox, width)
        until(firefox, f"{DRAWN}.every(figure => Math.abs(figure._fullLayout.width - figure.clientWidth) < 2)")
        assert firefox.execute_script(f"return ({BAD_TEXT})({DRAWN})") == []


def test_asking_searching_and_saving_from_disk(firefox, site, downloads):
    firefox.get((site / "book/reference/ask.html").as_uri() + "#sum=5+221")
    assert "it says 26, which is wrong" in firefox.find_element("id", "answer-sum").text
    firefox.find_element("id", "ask-fraction").send_keys("0")
    assert "7/50" in firefox.find_element("id", "answer-fraction").text and "fraction=7%2F50" in firefox.current_url
    firefox.get((site / "search.html").as_uri() + "?q=carry")
    firefox.find_element("css selector", "#search-results a[href*='arithmetic.html']").click()
    until(firefox, "Math.abs(document.querySelector(':target')?.getBoundingClientRect().top - 200) < 200")
    firefox.execute_script("document.querySelector('.numlib-launch a:last-child').click()")
    WebDriverWait(firefox, 60).until(lambda _: [path for path in downloads.glob("*.ipynb") if path.stat().st_size])
    assert json.loads(next(downloads.glob("*.ipynb")).read_text())["cells"][0]["id"] == "install"
