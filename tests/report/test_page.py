"""What the page and the terminal say of answers that are wrong, unclear or missing."""

import re

import pytest
from bs4 import BeautifulSoup
from stand_in import add, choice, error, stand_in, text_of
from support import GRANITE, ROOT, opened

from numlib import NumlibError
from numlib.display import percent
from numlib.models import connect
from numlib.report import as_text, load_report, make_report
from numlib.report._format import Report
from numlib.report._page import page

pytestmark = pytest.mark.usefixtures("own_cache")


def sums(count):
    return {"question": [f"What is {a} + 100?" for a in range(count)], "expected": range(100, 100 + count)}


def parsed(report):
    return BeautifulSoup(page(Report(**report)), "html.parser")


def words_of(element):
    return " ".join(element.get_text().split())


def test_refused_requests_come_first_with_the_servers_message(tmp_path):
    def respond(body):
        total = add(text_of(body))
        return total if int(total) < 102 else error(400, "Blocked by <b>policy</b>.")

    with stand_in(respond) as server:
        report = make_report(connect(server.url, concurrency=1), tmp_path, questions=sums(10))
    score = report["skills"]["your questions"]
    assert (score["accuracy"], score["n"], score["missing"], score["high"]) == (1, 2, 8, 1)
    assert score["low"] == pytest.approx(0.057, abs=0.001)  # Wilson's, of 2 in 10
    shown = parsed(report)
    for opening in (words_of(shown.select_one("h1 + *")), as_text(report).partition("\n\n")[0]):
        assert "8 of 10" in opening and "Blocked by <b>policy</b>" in opening
    assert "≥20%" in words_of(shown.select_one(".cell")) and "nothing to change" not in words_of(shown)
    assert sum("Blocked by" in words_of(result) for result in shown.select("details[open] .result")) == 8


def test_each_failed_question_shows_its_reply_what_was_read_and_why(tmp_path):
    replies = {"100": "It is 12.5.", "101": "Hard to say.", "102": choice("First, the units", "length")}
    with stand_in(lambda body: replies.get(add(text_of(body)), add(text_of(body)))) as server:
        report = make_report(server.url, tmp_path, questions=sums(5))
    score = report["skills"]["your questions"]
    assert "".join(row["outcome"] for row in score["questions"]) == "0?c11" and score["accuracy"] == 0.5
    wrong, unclear, cut_off = map(words_of, parsed(report).select("details[open] .result"))
    assert "Expected: 100. Read from the reply: 12.5." in wrong and "It is 12.5." in wrong
    assert "No single answer" in unclear and "Hard to say." in unclear
    assert "limit of tokens" in cut_off and "First, the units" in cut_off


def test_the_verdicts_from_a_second_turn_are_named(tmp_path):
    def two_answers(text: str):
        if "Copy the final answer" in text:
            return "Neither." if "third" in text else "54"
        return "The area is 54. In case you need the perimeter, it is 30."

    questions = {"question": [f"Solve the {word} problem." for word in ("first", "second", "third")]}
    report = make_report(two_answers, tmp_path, questions=questions | {"expected": [54, 30, 54]})
    assert report["skills"]["your questions"]["second_turns"] == 2 and "2 of the verdicts came from" in as_text(report)
    wrong, unclear, right = map(words_of, parsed(report).select(".result"))
    assert "Expected: 30. Read from the reply: 54." in wrong and "second turn" in wrong and "second turn" in right
    assert "could mean 54 or 30" in unclear and "second turn" not in unclear


def test_a_plain_reply_that_runs_on_without_an_answer_is_the_models_doing(tmp_path):
    with stand_in(lambda _: choice(" a very good question, and a very good question, and a", "length")) as server:
        score = make_report(server.url, tmp_path, questions=sums(3), chat=False)["skills"]["your questions"]
    assert (score["accuracy"], score["missing"], score["wrong_format"]) == (0, 0, 1)


def test_a_length_or_a_skill_without_any_reply_stays_in_the_report(tmp_path):
    def short_sums_only(prompt: str):
        return add(prompt) if re.search(r"\+|plus", prompt) and not re.search("[0-9]{6}", prompt) else None

    report = make_report([short_sums_only, add], tmp_path, skills=["addition", "weekdays"])
    addition, weekdays = report["skills"].values()
    assert [row["accuracy"] for row in addition["lengths"]] == [1, 1, 1, 1, None] and addition["low"] < 0.8
    assert (weekdays["accuracy"], weekdays["low"], weekdays["high"]) == (None, 0, 1)
    assert "no verdict on addition and weekdays" in as_text(report) and load_report(tmp_path) == report
    assert len(parsed(report).select(".cell.partial")) == 4


def test_a_model_that_never_replies_gets_no_report(tmp_path):
    with pytest.raises(NumlibError, match="returned no reply"):
        make_report(lambda text: None, tmp_path, questions=sums(3))


def test_one_mistake_in_many_is_not_rounded_away(tmp_path):
    report = make_report(lambda text: "7" if "is 0 " in text else add(text), tmp_path, questions=sums(300))
    assert "299 right and 1 wrong. The accuracy is 99.7% (98% to 99.9%)" in as_text(report)
    assert [percent(share) for share in (0, 1e-5, 1 / 300, 0.5, 1)] == ["0%", "0.001%", "0.3%", "50%", "100%"]


def test_all_confirmed_advice_is_in_view():
    report = load_report(ROOT / "data/measured" / GRANITE.replace("/", "--"))
    to_do = words_of(parsed(report).select_one(".to-do")).lower()
    assert len(report["advice"]) > 3
    for advice in report["advice"]:
        assert advice["instruction"].lower() in to_do and f"{advice['skill']}, {advice['before']:.0%} to" in to_do


def test_a_check_that_could_not_be_made_is_not_tested():
    check = {"cause": "repetition penalty", "found": None, "evidence": "The server ignores the setting.", "fix": None}
    report = load_report(ROOT / "tests/formats/report-4.json") | {"diagnosis": [check], "others": []}
    for said in (as_text(report), words_of(parsed(report).select_one(".findings"))):
        assert "Repetition penalty: not tested. The server ignores the setting." in said and "not found" not in said


def test_two_models_fit_a_phone_under_their_names(tmp_path, browser):
    report = make_report(ROOT / "tests/formats/report-4.json", tmp_path)
    with opened(browser, tmp_path / "report.html", viewport={"width": 360, "height": 740}) as shown:
        first, second = shown.locator(".compared .model").all_inner_texts()
        assert report["model"] in first and report["others"][0]["model"] in second
        assert shown.locator(".compared").evaluate("table => table.offsetWidth") <= 360
        assert shown.evaluate("document.documentElement.scrollWidth") <= 360
        assert shown.locator(".questions .result").first.is_visible()
