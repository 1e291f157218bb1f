"""The manual's examples run as they are printed, and find what the manual says that they find."""

import json
import re
import shlex
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from stand_in import stand_in
from support import ROOT

from numlib import cli
from numlib.report import load_report, make_report
from numlib.runs.chapter._parameters import refuse_unused
from numlib.runs.execute._chapters import book_chapters, own_chapters
from numlib.scoring import score_replies

MANUAL = ROOT / "book" / "reference"
PARTS = yaml.safe_load((ROOT / "_toc.yml").read_text("utf-8"))["parts"]
HOW_TO_PAGES = [
    Path(page["file"]).name for part in PARTS if part["caption"].startswith("Manual") for page in part["chapters"]
]
SERVER = "http://127.0.0.1:8080/v1"
# The pages with examples in Python, by what those need.
MARKS = {
    "scoring": [],
    "sweeps": [],
    "datasets": [],
    "served": [pytest.mark.seconds],
    "report": [],
    "chapters": [pytest.mark.seconds],
    "probing": [pytest.mark.seconds],
    "publishing": [pytest.mark.browser],
    "engine": [pytest.mark.seconds],
    "training": [pytest.mark.seconds],
    "codes": [pytest.mark.slow],
    "repair": [pytest.mark.slow],
}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server():
    """The address of a stand-in that can add, which takes the place of the reader's server."""
    with stand_in() as running:
        yield running.url


def text_of(page):
    return (MANUAL / f"{page}.md").read_text("utf-8")


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), flags=re.DOTALL)


def commands(page):
    """Each shell command of a page, as its words."""
    return [shlex.split(line, comments=True) for block in examples(page, "bash") for line in block.splitlines()]


def numlib_commands(page):
    return [words[1:] for words in commands(page) if words[0] == "numlib"]


def save_files(page):
    """Do what the page asks for with "Save this as"."""
    for name, content in re.findall(r"Save this as\s`(.*?)`:\n\n```\w+\n(.*?)```", text_of(page), flags=re.DOTALL):
        Path(name).write_text(content, encoding="utf-8")


def run_page(page, server=""):
    """The variables that a page's examples leave, when they are run in order in an empty namespace."""
    namespace = {}
    for example in examples(page, "python"):
        exec(example.replace(SERVER, server), namespace)
    return namespace


def test_each_page_opens_with_an_example_and_none_is_left_untested():
    assert len(HOW_TO_PAGES) > 10
    assert [page for page in HOW_TO_PAGES if "```" not in text_of(page).partition("\n## ")[0]] == []
    with_python = {path.stem for path in MANUAL.glob("*.md") if examples(path.stem, "python")}
    assert with_python == {*MARKS, "circuits"}


@pytest.mark.parametrize("page", [pytest.param(page, marks=marks) for page, marks in MARKS.items()])
def test_a_pages_examples_run_and_print_what_their_comments_say(page, server, capsys, monkeypatch):
    monkeypatch.setattr("warnings.showwarning", warnings.showwarning)  # a chapter's `begin` replaces it
    run_page(page, server)
    printed = capsys.readouterr().out.splitlines()
    promised = re.findall(r"print\(.*\)  # (.*)", text_of(page))
    assert [line for line in printed if line in promised] == promised


@pytest.mark.parametrize("page", HOW_TO_PAGES)
def test_a_pages_commands_have_real_options_chapters_and_parameters(page, monkeypatch):
    def check_run(chapters, out, settings=(), **parameters):
        save_files(page)
        own = own_chapters([name for name in chapters if name.endswith(".py")])
        known = book_chapters() | own
        named = [known[Path(name).stem] for name in chapters or known]
        refuse_unused(parameters | dict(settings), {name for chapter in named for name in chapter.parameters})

    for action in ("_probe", "_report", "_repair", "_measure", "_sweep", "_workshop"):
        monkeypatch.setattr(cli, action, lambda **options: None)
    monkeypatch.setattr(cli, "_run", check_run)
    in_prose = [shlex.split(command) for command in re.findall(r"`numlib (\w+ [^`]+)`", text_of(page))]
    for words in numlib_commands(page) + in_prose:
        if words[1:] not in (["--help"], ["--json"]):  # prose may name just an option
            assert cli.main(words) == 0, words


def test_the_make_targets_exist():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE))
    pages = [*MANUAL.glob("*.md"), ROOT / "CONTRIBUTING.md"]
    shown = {target for path in pages for target in re.findall(r"[`\n]make ([\w-]+)", path.read_text())}
    assert len(shown) > 5 and shown <= targets


def test_the_sweeps_file_lists_its_jobs(capsys):
    save_files("sweeps")
    assert cli.main(numlib_commands("sweeps")[0]) == 0
    assert capsys.readouterr().out.endswith("12 jobs\n")


def test_the_file_of_questions_is_read_as_it_is_meant():
    save_files("report")
    report = make_report(lambda text: "4,250" if "order" in text else "March 2, 2024", "mine", questions="mine.csv")
    assert report["skills"]["your questions"]["accuracy"] == 1


@pytest.mark.seconds
def test_the_probes_command(capsys):
    assert cli.main([*numlib_commands("probing")[0], "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (
        len(printed["accuracy"]) == 4 and printed["accuracy"]["spectral"] > 0.9 > 0.1 > printed["permuted"]["spectral"]
    )


@pytest.mark.slow
def test_the_command_for_a_server(server):
    assert cli.main([word.replace(SERVER, server) for word in numlib_commands("served")[0]]) == 0
    assert load_report("served")["skills"]["addition"]["accuracy"] > 0.9


@pytest.mark.slow
def test_a_chapter_of_ones_own_becomes_a_site_that_can_be_uploaded():
    save_files("chapters")
    assert cli.main(numlib_commands("chapters")[0]) == 0
    assert "Which waves are strongest?" in Path("my-book/html/book/periods.html").read_text("utf-8")
    assert len(pd.read_parquet("my-book/results.parquet").query("measure == 'wave'")) == 5


def test_the_table_of_what_counts_as_equal():
    rows = re.findall(r"^\| `([^`]*)` \| (`.*`) \| (`.*`) \|$", text_of("scoring"), re.MULTILINE)
    assert len(rows) >= 8
    for expected, right, wrong in rows:
        for cell, is_right in ((right, True), (wrong, False)):
            replies = [f"The answer is {spelling}." for spelling in re.findall("`([^`]*)`", cell)]
            table = score_replies(replies, [True if expected == "True" else expected] * len(replies))
            assert table.correct.tolist() == [is_right] * len(replies), (expected, replies)


@pytest.mark.slow
def test_attribution_patching_a_learned_mask_and_das():
    found = run_page("circuits")
    assert np.corrcoef(found["estimates"].flatten(), found["heads"].effect)[0, 1] > 0.8

    mask = found["mask"]
    elsewhere = torch.roll(mask, 1, dims=1)
    with found["move_heads"](elsewhere):
        follows_other_heads = (found["preference"](found["test_rows"]) > 0).float().mean()
    assert mask.sum() < 30 and found["follows_mask"] > 0.8 > 0.3 > follows_other_heads
    assert found["formulas"].explained.median() > 0.2 > found["formulas"].shuffled.median()
    assert found["follows_learned"] > 0.7 > 0.1 > found["follows_random"]
