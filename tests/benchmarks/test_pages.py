"""What each page costs the browser's main thread until all its figures are drawn, beside 10,000 plain SVG marks."""

from statistics import median

import pytest
from support import opened

from numlib.runs.execute._chapters import book_chapters

_DRAWN = "[...document.querySelectorAll('.numlib-figure')].every(figure => figure._fullData)"


def busy_seconds(device):
    return {each["name"]: each["value"] for each in device.send("Performance.getMetrics")["metrics"]}["TaskDuration"]


def seconds(browser, path, script=None):
    with opened(browser, path.parent / "reference" / "bibliography.html") as page:
        device = page.context.new_cdp_session(page)
        device.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.goto(path.as_uri())
        page.wait_for_function(_DRAWN, polling=250)
        if script:
            page.evaluate(script)
        page.wait_for_timeout(500)
        return busy_seconds(device)


def test_every_chapter(browser, site):
    marks = """() => Plotly.addTraces(document.querySelector('.numlib-figure'), [{mode: 'markers', marker: {size: 4},
        x: Array.from({length: 10000}, Math.random), y: Array.from({length: 10000}, Math.random)}])"""
    pages = {name: (site / "book" / f"{name}.html", None) for name in book_chapters()}
    pages["marks"] = (site / "book" / "replication.html", marks)
    rounds = [{name: seconds(browser, *page) for name, page in pages.items()} for _ in range(3)]
    found = {name: median(each[name] for each in rounds) for name in pages}
    baseline = found.pop("marks")
    print(f"\none figure with 10,000 marks: {baseline:.1f} s;", ", ".join(f"{n} {s:.1f}" for n, s in found.items()))
    assert max(found.values()) < baseline


@pytest.mark.parametrize(("name", "field"), [("index", "walk-sum"), ("reference/explorer", "explorer-sum")])
def test_an_answer_of_the_cut_out(browser, site, name, field):
    """The main thread's time from a keystroke until all figures are laid out. The first of a kind builds them anew."""
    typing = """([id, text]) => {
        const field = document.getElementById(id);
        field.value = text;
        field.dispatchEvent(new Event('input'));
        document.body.getBoundingClientRect();
    }"""
    questions = {
        "products": [f"{2 + n % 9} × {4 * n + 2}" for n in range(20)],
        "sums": [f"{17 * n + 1} + {499 - 23 * n}" for n in range(20)],
    }
    with opened(browser, site / "book" / f"{name}.html") as page:
        device = page.context.new_cdp_session(page)
        device.send("Performance.enable", {"timeDomain": "threadTicks"})

        def milliseconds(text):
            page.wait_for_timeout(600)  # until the hands have come to rest
            before = busy_seconds(device)
            page.evaluate(typing, [field, text])
            return 1000 * (busy_seconds(device) - before)

        for kind, texts in questions.items():
            first, *others = map(milliseconds, texts)
            print(f"\n{name}, {kind}: first {first:.0f} ms, then median {median(others):.0f}, most {max(others):.0f}")
            assert median(others) < 50
