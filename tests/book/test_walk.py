"""The walk on the first page, as a reader uses it."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from support import GRANITE, ROOT, opened

from numlib import plant_embeddings
from numlib.runs import load_study
from numlib.runs.execute._chapters import book_chapters
from numlib.runs.execute._notebook import run_script
from numlib.storage import stored

LAPTOP = {"viewport": {"width": 1280, "height": 660}, "reduced_motion": "reduce"}
PHONE = {"viewport": {"width": 360, "height": 560}, "has_touch": True, "is_mobile": True, "reduced_motion": "reduce"}
SUMS = [(269, 346), (2, 2), (1, 1), (25, 17), (300, 300), (499, 499), (1, 499), (400, 100), (372, 411)]
LIT = """[...document.querySelectorAll('[data-part]')]
    .filter(part => getComputedStyle(part).opacity == 1).map(part => +part.dataset.part)"""
# Text that leaves the screen, or runs into other text of its drawing.
BAD_TEXT = """[...document.querySelectorAll('#walk svg')].flatMap(drawing => {
    const texts = [...drawing.querySelectorAll('text')].map(text => [text.textContent, text.getBoundingClientRect()]);
    const meet = (p, q) => p.left + 1 < q.right && q.left + 1 < p.right && p.top + 4 < q.bottom && q.top + 4 < p.bottom;
    return texts.flatMap(([words, box], index) => [
        ...(box.left < 0 || box.right > innerWidth ? [words] : []),
        ...texts.slice(index + 1).filter(([, other]) => meet(box, other)).map(([other]) => `${words} over ${other}`),
    ]);
})"""


@pytest.fixture(scope="module")
def adder():
    return load_study("cut_out_network").adder


@pytest.fixture(scope="module")
def first_page(site):
    return site / "book" / "index.html"


@pytest.fixture(scope="module")
def page(browser, first_page):
    with opened(browser, first_page, **LAPTOP) as page:
        yield page


@pytest.fixture
def walk_page(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "book" / "_ext")
    import walk_page

    return walk_page


def enter(page, text):
    """What the page says, by the name of each step's sentence."""
    page.locator("#walk-sum").fill(text)
    said = page.locator("[data-sentence]").evaluate_all("all => all.map(p => [p.dataset.sentence, p.textContent])")
    said.append(["result", page.locator("#walk-result").text_content().strip()])
    return {name: sentence.replace("\xa0", " ") for name, sentence in said}


def numbers_in(sentence):
    return [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", sentence.replace("−", "-"))]


def at_step(page, step):
    page.wait_for_function(f"document.getElementById('walk').dataset.step == {step}")


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_it_opens_on_the_picture_which_stays_in_view_with_each_steps_part_lit(browser, first_page, screen):
    with opened(browser, first_page, **screen) as page:
        opening = page.locator("article h1").inner_text() + " " + page.locator(".walk-lede").inner_text()
        assert page.locator("article").inner_text().split()[: len(opening.split())] == opening.split()
        assert len(opening.split()) <= 40 and page.locator(".walk-answer").text_content() == "= 615"
        assert page.locator("script[src*=plotly]").count() == 0
        for step, lit in enumerate([[1, 2, 3, 4, 5], [1], [2], [3], [4], [2, 5]]):
            if step:
                link = page.locator(".walk-steps a").nth(step - 1)
                link.tap() if screen is PHONE else link.press("Enter")
            at_step(page, step)
            stage = page.locator(".walk-stage").bounding_box()
            assert stage["y"] >= -1 and stage["y"] + stage["height"] <= screen["viewport"]["height"]
            assert page.evaluate(LIT) == lit
            assert page.locator(".walk-step h2").nth(max(step - 1, 0)).bounding_box()["y"] > stage["height"]
        for text in ("269 + 346", "2 + 2", "499 + 499", "1 + 499", "12 × 34", "2 × 2", "99 × 10"):
            enter(page, text)
            assert page.evaluate(BAD_TEXT) == [], text
        assert page.evaluate("document.documentElement.scrollWidth") <= screen["viewport"]["width"]


@pytest.mark.parametrize(("a", "b"), SUMS)
def test_each_steps_sentence_is_true_of_the_readers_sum(page, adder, a, b):
    said = enter(page, f"{a} + {b}")
    weights = adder.load("add")
    run = adder.run(a, b)
    answer = adder.answer(a, b)
    assert said["result"].startswith(f"= {answer} ")

    hand = stored("numbers", GRANITE).set_index("value").loc[a]
    assert numbers_in(said["clocks"])[1] == pytest.approx(
        np.arctan2(hand.sin_10, hand.cos_10) / np.pi * 5 % 10, abs=0.06
    )
    assert numbers_in(said["heads"]) == ([a] if a == b else [max(a, b), min(a, b)])

    neuron, block = map(int, re.search(r"(\d+) .* (\d+)", page.locator(".walk-neuron").text_content()).groups())
    place = np.flatnonzero((weights["block"] == block) & (weights["neuron"] == neuron))[0]
    *_, one, other, output = numbers_in(said["neuron"])
    assert weights["adds_angles"][place] and output == pytest.approx(run["activations"][place], abs=0.01)
    assert one * other == pytest.approx(output, abs=0.12)

    *turns, hand = numbers_in(said["turning"])
    assert turns == [max(a, b) % 10, min(a, b) % 10, (a + b) % 10] and abs((hand - turns[-1] + 5) % 10 - 5) < 1.5

    by_votes = ((run["activations"] - weights["mean"]) @ weights["votes"]).argmax()
    assert f"{answer} wins" in said["votes"]
    assert (f"Without the baseline, {by_votes} would." in said["votes"]) == (by_votes != answer)

    grid = stored("answers-add", GRANITE).set_index(["a", "b"]).answer
    assert numbers_in(said["errors"]) == [a, b, grid[a, b]] + ([] if a == b else [b, a, grid[b, a]])


@pytest.mark.parametrize(("a", "b"), [(12, 34), (34, 12), (2, 2), (99, 10), (11, 43)])
def test_a_product_takes_the_same_steps(page, adder, a, b):
    said = enter(page, f"{a} x {b}")
    answer = adder.answer(a, b, "mul")
    assert said["result"].startswith(f"= {answer} ") and f"{answer} wins" in said["votes"]
    assert numbers_in(said["heads"]) == [a, b] and page.locator("[data-figure=heads]").is_hidden()
    first, second, landing, _ = numbers_in(said["turning"])
    assert first * second in (pytest.approx(landing), pytest.approx(10 * landing))
    *_, one, other, output = numbers_in(said["neuron"])
    assert one * other == pytest.approx(output, abs=0.15)
    assert numbers_in(said["errors"])[2] == stored("answers-mul", GRANITE).set_index(["a", "b"]).answer[a, b]
    assert page.locator("#walk a[href$='slide_rule.html']").is_visible()


@pytest.mark.parametrize(("task", "sign"), [("add", "+"), ("mul", "×")])
def test_an_error_of_the_cut_out_is_shown_as_its_own(page, adder, task, sign):
    right = stored(f"answers-{task}", GRANITE).query("correct and a > 1 and b > 1")
    right = right[right[["a", "b"]].max(axis=1) <= adder.load(task)["operands"][1]].sample(2000, random_state=0)
    slip = right[adder.answer(right.a, right.b, task) != right.expected].iloc[0]
    said = enter(page, f"{slip.a} {sign} {slip.b}")
    assert said["result"].endswith(f"wrongly. Granite says {slip.expected}.") and "cut-out errs" in said["votes"]


def test_the_close_up_tells_neighbouring_answers_apart(page):
    enter(page, "269 + 346")
    close_up = page.locator("[data-figure=votes] svg > g").last
    heights = close_up.locator(".bar").evaluate_all("bars => bars.map(bar => bar.getBBox().height)")
    by_answer = dict(zip(close_up.locator("text").all_text_contents(), heights, strict=False))
    assert by_answer["615"] > 5 * by_answer["614"]


def test_the_stripes_follow_the_sum_and_no_single_input_does(walk_page):
    def share_by(values, groups):
        values = np.array(values)
        return np.var([values[groups == group].mean() for group in range(10)]) / values.var()

    maps = walk_page.neuron_data()["add"]
    larger, smaller = np.indices((10, 10))
    assert share_by(maps["inputs"][0], larger) > 0.9 and share_by(maps["inputs"][1], smaller) > 0.9
    assert max(share_by(each, (larger + smaller) % 10) for each in maps["inputs"]) < 0.05
    assert share_by(maps["total"], (larger + smaller) % 10) > 0.9
    np.testing.assert_allclose(np.sum(maps["team"], axis=0), maps["total"], atol=0.05)


def test_the_stripes_of_products_follow_the_leading_digits(walk_page):
    maps = walk_page.neuron_data()["mul"]
    first, second = np.log10(np.indices((9, 9)) + 1.25)

    def share_in_wave(values, turns):
        values = np.array(values, float).ravel()
        waves = np.column_stack([np.cos(2 * np.pi * turns.ravel()), np.sin(2 * np.pi * turns.ravel()), np.ones(81)])
        return (waves @ np.linalg.lstsq(waves, values)[0]).var() / values.var()

    assert share_in_wave(maps["inputs"][0], first) > 0.7 and share_in_wave(maps["inputs"][1], second) > 0.7
    assert share_in_wave(maps["total"], first + second) > 0.7 > 0.3 > share_in_wave(maps["total"], first - second)


def test_the_example_and_the_map_lead_to_sums_that_granite_gets_wrong(page):
    errors = stored("answers-add", GRANITE).query("not correct").set_index(["a", "b"]).answer
    for control in (".walk-step [data-sum]:visible", "[data-figure=errors] svg"):
        enter(page, "1 + 1")
        page.locator(control).click()
        a, b = numbers_in(page.locator("#walk-sum").input_value())
        assert str(errors[a, b]) in page.locator(".walk-verdict").text_content()


def test_a_counter_turns_the_hands_and_stops_at_the_end_of_the_range(page):
    enter(page, "498 + 1")
    hand = page.locator("[data-figure=clocks] .hand").nth(1)
    before = hand.get_attribute("style")
    for name in ("Raise the first number", "Raise the first number", "Lower the second number"):
        page.get_by_label(name).press("Enter")
    assert page.locator("#walk-sum").input_value() == "499 + 1" and hand.get_attribute("style") != before


@pytest.mark.parametrize("text", ["500 + 1", "0 + 5", "7 - 2", "1.5 + 2", "40 × 40", "", "<img onload=alert(1)>"])
def test_what_it_cannot_answer_gets_a_message_with_an_example_that_works(page, text):
    message = enter(page, text)["result"]
    assert "=" not in message and page.locator("#walk img").count() == 0
    assert enter(page, re.search(r"\d+ [+×] \d+", message)[0])["result"].startswith("= ")


def test_the_address_reopens_the_sum_and_the_step_and_back_returns(browser, first_page):
    with opened(browser, first_page, **LAPTOP) as page:
        enter(page, "25 + 17")
        page.locator(".walk-steps a").nth(1).click()
        page.wait_for_url(re.compile("step=2"))
        page.locator(".walk-steps a").nth(3).click()
        at_step(page, 4)
        page.go_back()
        at_step(page, 2)
        page.locator(".walk-step").nth(2).evaluate("step => scrollBy(0, step.getBoundingClientRect().top - 300)")
        page.wait_for_url(re.compile("step=3"))
        height = page.evaluate("scrollY")
        page.locator("#walk-sum").press_sequentially("  ")
        assert page.evaluate("scrollY") == height and "sum=25+%2B+17" in page.locator(".walk-explore").get_attribute(
            "href"
        )
        address = "#" + page.url.partition("#")[2]
    for reopened in (address, "#sum=25+17&step=3"):
        with opened(browser, first_page, reopened, **PHONE) as page:
            at_step(page, 3)
            assert page.locator(".walk-answer").text_content() == "= 42"


@pytest.mark.parametrize("anchor", ["how-to-start", "walk-votes"])
def test_a_link_to_a_heading_lands_on_it_and_stays_in_the_address(browser, first_page, anchor):
    with opened(browser, first_page, f"#{anchor}", **LAPTOP) as page:
        page.wait_for_timeout(600)  # longer than the page waits before it writes the step
        stage = page.locator(".walk-stage").bounding_box()
        top = page.locator(f"#{anchor}").bounding_box()["y"]
        assert page.url.endswith(f"#{anchor}") and max(0, stage["y"] + stage["height"]) <= top < 500


def test_the_drawings_follow_a_change_of_theme_and_have_descriptions(page):
    enter(page, "269 + 346")

    def brightness(theme):
        page.evaluate(f"document.documentElement.dataset.theme = '{theme}'")
        return np.mean(numbers_in(page.locator(".numeral").first.evaluate("text => getComputedStyle(text).fill")))

    assert brightness("dark") > 180 and brightness("light") < 80
    descriptions = page.locator("#walk svg").evaluate_all("all => all.map(drawing => drawing.ariaLabel)")
    assert len(descriptions) == 7 and all(descriptions)


def test_without_scripts_it_shows_a_picture_and_no_control(browser, first_page):
    with browser.new_page(java_script_enabled=False, offline=True) as page:
        page.goto(first_page.as_uri())
        assert page.locator("#walk img").bounding_box()["height"] > 100
        assert page.locator("#walk input:visible, #walk button:visible").count() == 0
        assert page.locator(".walk-step h2:visible").count() == 5


def test_the_downloads_run_by_themselves(first_page, tmp_path):
    for link in BeautifulSoup(first_page.read_text(), "html.parser").select("#walk a[download]"):
        (tmp_path / link.text).write_bytes((first_page.parent / link["href"]).read_bytes())
    command = [sys.executable, "-c", "import adder; print(adder.answer(269, 346))"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout == "615\n"


def test_the_notebook_has_no_controls():
    assert not re.search(r"<(input|button|script|div)", (ROOT / "book" / "index.py").read_text())


@pytest.mark.seconds
def test_a_book_about_other_vectors_keeps_its_first_page_and_links_to_the_walk(walk_page, tmp_path, own_cache):
    plant_embeddings((7,), values=range(100), width=16).save(tmp_path / "mine.safetensors")
    outcome = run_script(book_chapters()["index"].script, {"model": str(tmp_path / "mine.safetensors")}, {})
    source = [outcome.notebook]
    walk_page.open_first_page(SimpleNamespace(config=SimpleNamespace(root_doc="book/index")), "book/index", source)
    cells = json.loads(source[0])["cells"]
    assert outcome.error is None and "lie on such clocks" in source[0] and "(reference/walk.md)" in source[0]
    assert walk_page.PLACE not in ["".join(cell["source"]) for cell in cells]


def test_the_walk_has_a_page_of_its_own_for_such_books(browser, site):
    with opened(browser, site / "book" / "reference" / "walk.html", "#sum=2%2B2") as page:
        assert page.locator(".walk-answer").text_content() == "= 4"


def test_the_first_pages_figures_are_those_of_the_stored_results():
    prose = " ".join((ROOT / "book" / "index.py").read_text().replace("\n# ", " ").split())
    read = stored("extrapolation", GRANITE).set_index(["data", "held_out", "probe"]).accuracy
    assert f"names {read['model', 'runs of 50', 'kernel']:.1%} of the hidden" in prose
    turning = stored("slide-rule-turning", GRANITE).query("outcome == 'right' and template.str.contains('times')")
    right = turning.set_index("edit").share
    assert f"{right['opposite ways']:.0%} of its products stay right" in prose
    assert f"only {right['the same way']:.0%} do" in prose
    assert f"erased, {right['waves erased']:.0%} stay right" in prose
    assert read["digit lookup", "runs of 50", "kernel"] >= read["model", "runs of 50", "kernel"]

    repair = stored("repair", GRANITE).query("method == 'the repair'").set_index(["test", "against"])
    assert f"{repair.removed['sums', 'unedited']:.0%} of its wrong sums" in prose
    assert f"removes {repair.removed['differences', 'unedited']:.0%} of the errors" in prose
    assert repair.low["sums", "the larger operand first"] < 0 < repair.high["sums", "the larger operand first"]
    in_smollm3 = stored("repair", "HuggingFaceTB/SmolLM3-3B").query("test == 'sums' and against != 'unedited'")
    assert (in_smollm3.high < 0).sum() >= 2
