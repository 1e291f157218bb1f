"""What the chapter on the slide rule says is what the tables say, and it says none of it about another model."""

import json
import re

import jupytext
import pandas as pd
import pytest
from support import GPT2, GRANITE, ROOT

from numlib import plant_digits
from numlib.runs import load_study
from numlib.runs.execute._notebook import run_script
from numlib.storage import stored

SCRIPT = (ROOT / "book" / "slide_rule.py").read_text(encoding="utf-8")
CELLS = jupytext.reads(SCRIPT, "py:percent").cells
PROSE = " ".join(" ".join(cell.source for cell in CELLS if cell.cell_type == "markdown").split())
SHARE = re.compile(r"[\d.]+%")
WORDS = load_study("products").TEMPLATE
SYMBOLS = load_study("products").OTHER_TEMPLATE


def by(name, *labels, model=GRANITE):
    return stored(name, model).set_index(list(labels)).sort_index()


def outputs(notebook, kind):
    cells = json.loads(notebook)["cells"]
    return ["".join(output.get("data", {}).get(kind, "")) for cell in cells for output in cell.get("outputs", ())]


def live_table(heading):
    tables = outputs((ROOT / "book" / "slide_rule.ipynb").read_text(encoding="utf-8"), "text/html")
    table = next(table for table in tables if f"<th>{heading}</th>" in table)
    return [re.findall(r"<td>(.*?)</td>", row) for row in table.split("<tr>")[1:]]


def of_the_live_run():
    right = {edit: share for edit, _, share, _ in live_table("edit")}
    yield f"leaves {right['opposite ways']} of the products right, and the other leaves {right['the same way']}."
    neurons = live_table("waves in")
    assert len(neurons) == 8 and all("a/b" in waves for _, waves, *_ in neurons)


def of_the_turns():
    shares = by("slide-rule-turning", "template", "outcome", "edit").share
    assert shares[WORDS, "right", "none"] > 0.99
    yield f"{shares[WORDS, 'predicted', 'any turns']:.0%} land within 15%"
    yield f"where chance is {shares[WORDS, 'chance', 'any turns']:.0%}."
    edits = ["opposite ways", "the same way", "random edit"]
    yield "{:.0%} right under opposite turns, {:.0%} under turns the same way, and {:.0%} under a random".format(
        *shares[WORDS, "right"][edits]
    )
    yield f"only {shares[SYMBOLS, 'predicted', 'the same way']:.0%} of the wrong replies"
    turned = by("slide-rule-turns", "template", "edit").loc[WORDS, "any turns"]
    yield f"both factors of {len(turned)} products"
    yield f"{shares[WORDS, 'right', 'any turns']:.0%} of the products stay right in spite"
    first = stored("slide-rule-dial", GRANITE).iloc[0]
    yield f"opens on {first.a} × {first.b} = {first.answer}"


def of_the_second_model():
    model = "HuggingFaceTB/SmolLM3-3B"
    turning = by("slide-rule-turning", "template", "outcome", "edit", model=model)
    right = turning.share[WORDS, "right"]
    yield f"{right['opposite ways']:.0%} stay right under opposite turns and {right['the same way']:.0%} under"
    yield f"inside block {stored('slide-rule-turning', model).attrs['block']},"
    for template in (WORDS, SYMBOLS):
        assert turning.low[template, "predicted", "the same way"] < turning.high[template, "chance", "the same way"]
    held = stored("slide-rule-predictions", model).held
    yield f"We held it to {len(held)} of the predictions"
    yield f"only {held.sum()} came true"


def of_the_circuit():
    accuracy = by("slide-rule-sets", "test", "units").accuracy
    kept = accuracy["kept"]
    assert kept["seed 0"] < 0.9
    yield f"The first 300 keep {kept['seed 0']:.1%} of the products right, just short of our aim of 90%"
    yield f"seeds give {kept['seed 1']:.1%} and {kept['seed 2']:.1%}"
    yield f"Without these 300, granite gets {accuracy['removed', 'seed 0']:.1%}"
    overlap = by("slide-rule-overlaps", "units").loc["addition"]
    yield f"include {overlap.shared:.0f} of addition's {overlap['size']:.0f}"
    yield f"equally active include {overlap.by_activity:.0f}."


def of_the_neurons():
    blocks = by("slide-rule-blocks", "block")
    yield f"at once, in block {(blocks.product_out - blocks.product_in).idxmax()},"
    assert len(stored("slide-rule-neurons", GRANITE)) == 8
    right = by("slide-rule-removals", "outcome", "units", "treatment").share["right"]
    yield f"{right['angle neurons', 'only they see the turn']:.0%} of products stay right"
    yield f"against {right['random', 'only they see the turn']:.0%} with eight other"
    yield f"still gets {right['angle neurons', 'removed']:.0%} right"


def of_the_period():
    period = by("slide-rule-period", "measure")
    yield f"almost none: {period.value['divided by 9 to 11']:.0%} stay right"
    bases = stored("slide-rule-bases", GRANITE).attrs
    yield "puts the repeat at {value:.1f} (95% interval {low:.1f} to {high:.1f})".format(**period.loc["period"])
    yield "that is {best_base} ({best_low} to {best_high})".format(**bases)
    assert min(period.low["period"], bases["best_low"]) > 10


def of_the_embeddings():
    correlations = by("slide-rule-embeddings", "scope", "vectors").correlation["within a leading digit"]
    yield "with a correlation of {:.2f}.".format(correlations["the model's"])
    row = "within a leading digit", "the model's"
    yield f"reaches {by('slide-rule-embeddings', 'scope', 'vectors', model=GPT2).correlation[row]:.2f},"
    assert by("slide-rule-embeddings", "scope", "vectors", model="HuggingFaceTB/SmolLM2-135M-Instruct").low[row] < 0


def of_the_exact_integer():
    kept = by("products-kept-primes", "edit", "prime", "cases").loc["net turns", 7]
    yield f"then {kept.value['all']:.0%} of those wrong answers"
    yield f"For other products only {kept.chance['all']:.0%} are"
    yield f"Of the {kept.n['factor not kept']} that remain, {kept.value['factor not kept']:.0%} are still"
    groups = stored("products-groups", GRANITE).group.value_counts()
    yield f"There are {groups['size']} for *size*"
    yield f"{groups['last digit']} for the *last digit*, {groups['divisors']} for *divisors*, and {groups['other']}"
    example = by("products-hybrid-answers", "group", "a", "b").loc[[("divisors", 40, 9)]].iloc[0]
    assert example.answer == example.hybrid
    yield f"40 × 9 with the divisors of {example.a_donor} × {example.b_donor} gives {example.answer}"
    hybrids = by("products-hybrids", "group", "cases", "outcome").value["divisors", "all"]
    yield f"{hybrids['the hybrid']:.0%} of cases, against {hybrids['the hybrid, from random neurons']:.0%}"
    explained = by("products-formulas", "group", "account").value["all"]
    yield f"16 terms explain {explained['all four together']:.0%}"
    yield f"explain {explained['look-up of factors']:.0%}."


def of_large_products():
    large = by("products-large", "part")
    yield f"only {large.value['whole answer']:.1%} of two-digit"
    yield f"right in {large.value['thousands']:.0%} and the last digit in {large.value['last digit']:.0%}"
    yield "survives in {value:.0%}, against {chance:.0%}".format(**large.loc["divisible by 3"])
    middle = large.loc[["hundreds", "tens", "divisible by 7", "divisible by 11"]]
    assert middle.chance.between(middle.low, middle.high).all()


def of_the_cut_out():
    scores = stored("cut-out-product-scores", GRANITE).query("problems == 'held out'")
    shipped = scores[scores.shipped].iloc[0]
    yield f"keeps {shipped['count']} of granite's neurons"
    yield f"gets {shipped.accuracy:.1%} of these products right, or {shipped.by_value:.1%} if each"
    yield f"tables alone get {scores[scores.neurons == 'none'].accuracy.item():.1%}"


def of_the_predictions():
    held = pd.concat([stored(f"slide-rule-{name}", GRANITE).held for name in ("predictions", "circuit-predictions")])
    yield f"Of our {len(held)} predictions about granite's turns and its circuit, {held.sum()} held"
    verdicts = stored("products-predictions", GRANITE).verdict
    yield f"Of {len(verdicts)} about the exact integer"
    yield f"many of them related, {sum(verdicts == 'held')} held"


PHRASES = [value for name, value in list(globals().items()) if name.startswith("of_")]


@pytest.mark.parametrize("phrases", PHRASES)
def test_the_figures_in_the_prose_are_those_of_the_results(phrases):
    assert [phrase for phrase in phrases() if phrase not in PROSE] == []


def test_no_share_in_the_prose_goes_unchecked():
    checked = " ".join(phrase for phrases in PHRASES for phrase in phrases())
    assert set(SHARE.findall(PROSE)) <= set(SHARE.findall(checked))


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ((38, 36, 20), "no slide rule"),
        ((34, 4, 31), "not clearly milder"),
        ((38, 4, 15), "also clearly milder"),
    ],
)
def test_the_live_verdict_follows_the_answers(counts, words):
    figures = load_study("slide_rule_figures")
    answers = {
        edit: pd.DataFrame({"expected": range(40), "correct": [row < count for row in range(40)]})
        for edit, count in zip(("opposite ways", "the same way", "random edit"), counts, strict=True)
    }
    assert words in figures.verdict(figures.shares_right(answers))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        pytest.param(GPT2, "several tokens", marks=pytest.mark.download),
        pytest.param("vectors.safetensors", "A file of vectors", marks=pytest.mark.seconds),
    ],
)
def test_where_the_turning_test_cannot_apply_the_chapter_says_why_and_goes_on(tmp_path, monkeypatch, model, reason):
    monkeypatch.chdir(tmp_path)
    plant_digits().save("vectors.safetensors")
    outcome = run_script(SCRIPT, {"model": model}, {})
    assert outcome.error is None and "results" not in outcome.made
    assert reason in " ".join(outputs(outcome.notebook, "text/markdown"))
    assert "precomputed study" not in outcome.notebook and "## Exercises" in outcome.notebook
