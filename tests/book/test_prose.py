"""What a chapter's prose says of the default model is what the chapter printed. nbval holds that to a fresh run.

Each figure in a `default-model` or `precomputed` cell must be a rounding of one in the outputs of its own section. The
opening and the summary may draw on any section. A book about another model has none of those cells, and what is left of
its chapters neither speaks of granite nor reads its stored results.
"""

import re
import subprocess
import sys

import nbformat
import pytest
from bs4 import BeautifulSoup
from support import GPT2, ROOT

from numlib.runs.execute._chapters import DEFAULTS_ONLY, PRECOMPUTED, book_chapters, tags_of
from numlib.runs.execute._notebook import _prepared, run_script

CHAPTERS = list(book_chapters())
# These read their figures off pictures, so other tests hold them to the stored tables.
HELD_TO_STORED_TABLES = ("neurons", "slide_rule", "index")
NAME_OF_A_CODE = "strongest periods of granite"  # which the chapters that train their own networks use
ROUND_SETTINGS = {"5%", "50%", "90%", "95%", "100%"}
NOT_MEASURED_ON_THE_MODEL = {"probes": {"94%"}, "arithmetic": {"3%"}}  # these describe published tables
FIGURE = re.compile(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?%?")
NOT_PROSE = re.compile(r"`[^`]*`|\$[^$]*\$|\]\([^)]*\)")  # code, maths and addresses


def chapter(name):
    return nbformat.read(ROOT / "book" / f"{name}.ipynb", 4).cells


def sections(cells):
    found = {"opening": []}
    heading = "opening"
    for cell in cells:
        parts = re.split(r"^(?=## )", cell.source, flags=re.MULTILINE) if cell.cell_type == "markdown" else [""]
        for part in parts:
            if part.startswith("## "):
                heading = part.splitlines()[0].removeprefix("## ")
            found.setdefault(heading, []).append(nbformat.from_dict({**cell, "source": part}))
    return found


def printed(cells):
    texts = []
    for output in (output for cell in cells for output in cell.get("outputs", ())):
        data = output.get("data", {})
        table = BeautifulSoup(data.get("text/html", ""), "html.parser").get_text(" ")
        texts += [output.get("text", ""), data.get("text/markdown", ""), table]
    return FIGURE.findall(" ".join(texts))


def written(cells):
    return FIGURE.findall(NOT_PROSE.sub(" ", " ".join(cell.source for cell in cells)))


def is_rounding(figure, result):
    if figure.isdigit() or figure.endswith("%") != result.endswith("%"):
        return figure == result
    places = len(figure.rstrip("%").partition(".")[2])
    said, measured = (float(text.rstrip("%").replace(",", "")) for text in (figure, result))
    return abs(said - measured) <= 0.5 * 10**-places + 1e-9


def unsupported(cells):
    faults = []
    for heading, section in sections(cells).items():
        findings = [cell for cell in section if {DEFAULTS_ONLY, PRECOMPUTED} & set(tags_of(cell))]
        method = [cell for cell in section if cell not in findings]
        results = printed(cells if heading in ("opening", "Summary") else section)
        settings = [figure for figure in written(method) if figure.isdigit()]  # such as a period that was tried
        for figure in written(findings):
            if figure not in settings and not any(is_rounding(figure, result) for result in results):
                faults.append((heading, figure))
    return faults


def about_gpt2(name):
    """The chapter's cells as `numlib run --model` gives them to its kernel."""
    script = book_chapters()[name]
    return _prepared(script, script.settings({"model": GPT2})).cells


def traces_of_granite(name, cells):
    """The lines that name it, and the measured shares that the prose states."""
    cells = [cell for cell in cells if "parameters" not in tags_of(cell)]
    lines = [line for cell in cells for line in cell.source.replace(NAME_OF_A_CODE, "").splitlines()]
    traces = [line for line in lines if "granite" in line.lower()]
    if "model" in book_chapters()[name].defaults:
        figures = written(cell for cell in cells if cell.cell_type == "markdown")
        harmless = ROUND_SETTINGS | NOT_MEASURED_ON_THE_MODEL.get(name, set())
        traces += [figure for figure in figures if figure.endswith("%") and figure not in harmless]
    return traces


@pytest.mark.parametrize("name", CHAPTERS)
def test_each_figure_in_the_findings_was_printed_by_the_chapter(name):
    assert name in HELD_TO_STORED_TABLES or unsupported(chapter(name)) == []


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_chapter_about_gpt2_has_no_trace_of_granite(name):
    assert traces_of_granite(name, about_gpt2(name)) == []


@pytest.mark.parametrize("changes", [{"model": GPT2}, {"seed": 1}])
def test_no_cell_that_stays_needs_one_that_is_left_out(tmp_path, changes):
    for name, script in book_chapters().items():
        cells = _prepared(script, script.settings(changes)).cells
        code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
        (tmp_path / f"{name}.py").write_text(code, encoding="utf-8")
    undefined_names = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", "F821", tmp_path]
    result = subprocess.run(undefined_names, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("name", "stays", "goes"),
    [
        ("neurons", "## Cutting the adder out", "The first is a surprise"),
        ("slide_rule", "## Wrong answers follow the hand", "The two pairs of turns differ"),
    ],
)
def test_a_full_run_of_granite_keeps_the_precomputed_story_and_drops_what_quotes_the_quick_run(name, stays, goes):
    script = book_chapters()[name]
    text = " ".join(cell.source for cell in _prepared(script, script.settings({"size": "full"})).cells)
    assert stays in text and goes in script.script and goes not in text


def test_a_figure_that_has_gone_stale_is_caught():
    cells = chapter("embeddings")
    for cell in cells:
        cell.source = cell.source.replace("97%", "91%")
    assert unsupported(cells) == [("Are neighbours really alike?", "91%"), ("Summary", "91%")]


@pytest.mark.parametrize(("words", "trace"), [("Granite's later half", "Granite"), ("The mask's first", "95.7%")])
def test_a_finding_that_has_lost_its_tag_is_caught(words, trace):
    (untagged,) = [cell for cell in chapter("neurons") if words in cell.source]
    assert trace in " ".join(traces_of_granite("neurons", [*about_gpt2("neurons"), untagged]))


def test_a_chapter_about_gpt2_keeps_its_question_its_summary_and_its_exercises():
    for name in ("neurons", "slide_rule", "attribution", "layers", "extrapolation"):
        parts = sections(about_gpt2(name))
        assert "?**" in parts["opening"][0].source, name
        for heading in ("Summary", "Exercises"):
            assert len(" ".join(cell.source for cell in parts[heading]).split()) > 30, (name, heading)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("neurons", "its ranked neurons are no circuit for adding"),
        ("slide_rule", "The turning test does not apply here"),
        ("extrapolation", "of 819 values"),
        ("attribution", "does not show"),
        ("layers", "is read at least half of the time **in none**"),
    ],
)
def test_a_chapter_that_is_run_on_gpt2_has_its_own_verdicts_and_nothing_of_granite(name, verdict):
    outcome = run_script(book_chapters()[name].script, {"model": GPT2}, {})
    assert outcome.error is None
    cells = [cell for cell in nbformat.reads(outcome.notebook, 4).cells if "remove-cell" not in tags_of(cell)]
    shown = [output.get("data", {}) for cell in cells for output in cell.get("outputs", ())]
    said = " ".join(data.get("text/markdown", "") for data in shown)
    assert GPT2 in said and verdict in said
    assert any("application/vnd.plotly.v1+json" in data for data in shown)
    assert "granite" not in str(cells).lower()
