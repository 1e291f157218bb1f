"""Advice, on functions and stand-ins in which the change that helps is planted."""

import re
from random import Random

import pandas as pd
import pytest
from stand_in import add, error, stand_in, text_of

from numlib.models import Run, connect
from numlib.report import make_report
from numlib.report._advice import samples_of
from numlib.report._changes import with_equal_places, with_separators
from numlib.report._diagnosis import diagnose
from numlib.report._findings import things_to_do
from numlib.report._format import Report
from numlib.report._measure import report_problems
from numlib.report._subject import Subject

pytestmark = pytest.mark.usefixtures("own_cache")


def test_only_quantities_are_rewritten():
    text = "Add -12345 to $1234.5678, on 2024-01-02 or 1/2/2024, for AB-1234, #5678, 0042 and 4471-0088."
    assert with_separators([text]) == [text.replace("12345", "12,345").replace("$1234", "$1,234")]
    assert with_equal_places(["9.9", "Is 9.115 in v1.2.3? Say 3."]) == ["9.900", "Is 9.115 in v1.2.3? Say 3."]


@pytest.mark.parametrize(
    ("helps", "change"),
    [
        (r"[0-9],[0-9]", "thousands separators"),
        (r"Finish", "another template"),
        (r"\n\n", "examples"),
        (r"step by step", "letting it think"),
    ],
)
def test_the_change_that_helps_is_found_and_can_be_copied(helps, change, tmp_path):
    def model(prompt):
        return add(prompt) if re.search(helps, prompt) or len(add(prompt)) < 4 else "0"

    report = make_report(model, tmp_path, skills=["addition"])
    (advice,) = report["advice"]
    assert (advice["skill"], advice["change"]) == ("addition", change)
    assert advice["after"] > advice["before"] + 0.5 and advice["n"] >= 45
    copied = "\n\n".join(message["content"] for message in advice["prompt"])
    assert model(copied) == add(copied) and things_to_do(Report(**report))[0].to_copy


@pytest.mark.parametrize(
    ("needs", "change"),
    [("", "larger operand first"), ("[0-9],[0-9]", "thousands separators and larger operand first")],
)
def test_the_larger_operand_is_written_first_if_that_helps(needs, change, tmp_path):
    def model(prompt):
        *_, a, b = map(int, re.findall("[0-9]+", prompt.replace(",", "")))
        is_helped = [a >= b, bool(re.search(needs, prompt))]
        return add(prompt) if a < 1000 or all(is_helped) or (needs and any(is_helped) and (a + b) % 2) else "0"

    (advice,) = make_report(model, tmp_path, skills=["addition"])["advice"]
    assert (advice["change"], advice["after"]) == (change, 1) and advice["before"] < 0.7


def test_operands_are_reordered_only_where_the_answer_stays(tmp_path):
    tried = make_report(lambda text: "-1", tmp_path, skills=["multiplication", "comparing integers"])["tried"]
    changes = {name: [trial["change"] for trial in skill["first_sample"]] for name, skill in tried.items()}
    assert [name for name in changes if "larger operand first" in changes[name]] == ["multiplication"]


def test_equal_places_are_tried_on_decimals(tmp_path):
    def reads_tails_as_integers(prompt):
        return max(re.findall(r"[0-9]+\.[0-9]+", prompt)[-2:], key=lambda text: int(text.partition(".")[2]))

    (advice,) = make_report(reads_tails_as_integers, tmp_path, skills=["comparing decimals"])["advice"]
    assert (advice["change"], advice["after"]) == ("equal decimal places", 1)


def test_luck_in_the_first_sample_gives_no_advice(tmp_path):
    tests = []
    for seed in range(6):
        rng = Random(seed)
        report = make_report(
            lambda text, rng=rng: add(text) if rng.random() < 0.5 else "0", tmp_path / str(seed), skills=["addition"]
        )
        assert report["advice"] == []
        tests.append(report["tried"]["addition"]["test"])
    assert any(tests)


def test_no_wording_is_tried_on_a_model_that_is_never_right(tmp_path):
    report = make_report(lambda text: "-1", tmp_path, skills=["weekdays"], chat=False)
    assert "no other wording did better than guessing" in report["tried"]["weekdays"]["skipped"]


def test_a_change_that_gains_nothing_half_way_is_not_tested_to_the_end(tmp_path):
    questions = {"question": [f"Add {a} and 1000." for a in range(2000, 2120)], "expected": range(3000, 3120)}
    helped = []

    def helped_only_at_first(text):
        helped.extend([text] if "," in text else [])
        return add(text) if "," in text and len(helped) <= 30 else "0"

    report = make_report(helped_only_at_first, tmp_path, questions=questions)
    test = report["tried"]["your questions"]["test"]
    assert (test["n"], test["confirmed"], len(helped)) == (45, False, 30 + 45)


def test_the_two_samples_share_no_problem_with_each_other_or_the_report():
    skill = {"lengths": [{"length": 2, "n": 15, "accuracy": 0, "chance": 0, "wordings": {}}]}
    samples = samples_of("addition", skill, None, "quick", 0)
    problems = pd.concat([samples.to_choose, samples.to_confirm, report_problems("addition", "quick", 0)])
    assert len(samples.to_confirm) == 90 and not problems.duplicated(["a", "b"]).any()


def test_own_questions_get_advice_from_two_samples_of_them(tmp_path):
    questions = {"question": [f"Add {a} and 1000." for a in range(2000, 2060)], "expected": range(3000, 3060)}
    (advice,) = make_report(lambda text: add(text) if "," in text else "0", tmp_path, questions=questions)["advice"]
    assert (advice["skill"], advice["before"], advice["after"], advice["n"]) == ("your questions", 0, 1, 30)


def copy(body):
    return re.findall(r" is ([0-9][-.0-9]+[0-9])", text_of(body))[-1]


@pytest.mark.seconds
def test_a_servers_penalty_is_named_without_the_original(tmp_path):
    with stand_in(lambda body: copy(body) if body.get("repeat_penalty") == 1 else copy(body)[:-1]) as server:
        report = make_report(server.url, tmp_path, skills=["copying"])
    assert [advice["change"] for advice in report["advice"]] == ["no repetition penalty"]
    assert things_to_do(Report(**report))[0].title == "Fix the server: repetition penalty."


def spoilt_if(is_penalised):
    return lambda body: copy(body)[:-1] if is_penalised(body) else copy(body)


def varying(respond, rng):
    return lambda body: rng.choice(["It is {}.", "{}"]).format(respond(body))


HEEDS = spoilt_if(lambda body: body.get("repetition_penalty", 1) > 1)


@pytest.mark.parametrize(
    ("respond", "found"),
    [
        pytest.param(HEEDS, False, id="heeds the setting"),
        pytest.param(varying(HEEDS, Random(0)), False, id="heeds it and varies"),
        pytest.param(varying(copy, Random(0)), None, id="ignores it and varies"),
        pytest.param(spoilt_if(lambda body: True), None, id="ignores it and has a penalty"),
        pytest.param(lambda body: error(400) if "repeat_penalty" in body else copy(body), None, id="refuses it"),
        pytest.param(spoilt_if(lambda body: "presence_penalty" in body), None, id="TGI takes 0 for a penalty of 2"),
    ],
)
@pytest.mark.seconds
def test_a_penalty_is_ruled_out_only_if_the_server_heeds_the_setting(respond, found):
    with stand_in(respond) as server:
        served = Subject(Run(connect(server.url, concurrency=1), None), True, True, None, 0)
        served.source.has_answered = True  # as it has in a report
        (check,), advice = diagnose(served, None, seed=0)
    assert check["found"] is found and advice == []


def test_advice_stays_within_the_limit_of_requests(tmp_path):
    with stand_in(lambda _: "0") as server:
        report = make_report(connect(server.url, max_requests=560), tmp_path, skills=["remainders", "weekdays"])
    assert len(server.bodies) <= 560
    assert "first_sample" in report["tried"]["remainders"] and "limit" in report["tried"]["weekdays"]["skipped"]
