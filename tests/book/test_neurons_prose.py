"""The figures in the prose of the chapter on neurons are those of the stored results, and of its own outputs."""

import re

import nbformat
import numpy as np
import pandas as pd
import pytest
from support import GRANITE, ROOT

from numlib.runs import load_study
from numlib.stats import share
from numlib.storage import stored

SMOLLM2 = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
SHARE = re.compile(r"[\d.]+%")
PARTS = ["size", "tens", "last digit"]
CELLS = nbformat.read(ROOT / "book" / "neurons.ipynb", 4).cells
PROSE = " ".join(" ".join(cell.source for cell in CELLS if cell.cell_type == "markdown").replace("*", "").split())
ADDERS_README = " ".join((ROOT / "book" / "adder" / "README.md").read_text("utf-8").split())


def result(name, *index, model=GRANITE):
    table = stored(name, model)
    return table.set_index(list(index)).sort_index() if index else table


def enough():
    kept = result("neurons-sufficiency", "units", "size").accuracy
    removed = result("neurons-necessity", "units").accuracy
    assert removed["ranked"] == 0 and kept["attribution", 200] < kept["learned mask", 200] - 0.3
    yield f"later half has {kept['whole model'].index[0]:,}"
    yield f"get {kept['learned mask', 200]:.1%} of the sums right, and the whole"
    yield f"the whole model gets {kept['whole model'].max():.1%}"
    yield f"at random it still gets {removed['random']:.1%}"
    yield f"win only {result('neurons-resampled', 'units', 'size').accuracy['ranked', 200]:.0%}"


def formulas():
    neurons = result("neurons-described").head(200)
    counts = neurons.group.value_counts()
    assert counts.sum() == 200 and neurons.follows[[36, 44, 24]].tolist() == ["smaller", "a + b", "a − b"]
    assert neurons.terms[44][0].endswith("period 100") and neurons.group[0] == "size"
    yield f"{neurons.layer[36]}.{neurons.neuron[36]} means"
    yield f"size ({counts['size']} neurons)"
    yield f"tens ({counts['tens']} neurons)"
    yield f"last digit ({counts['last digit']} neurons). The other {counts['order']} follow"


def heads():
    table = result("neurons-heads", "layer", "head")
    larger = table.loc[23, 4]
    smaller = table.loc[23, 11]
    assert max(larger.moves_smaller_high, smaller.moves_larger_high) < 0.1
    yield f"the same {larger.n:.0f} changes"
    yield f"preference {larger.moves_larger:.0%} of the way"
    yield f"preference {smaller.moves_smaller:.0%} of the way"


def adding():
    waves = result("neurons-clock").query("adds")
    assert waves.groupby("layer")["rank"].nunique().to_dict() == {24: 6, 26: 10} and waves["product"].min() > 0.9
    assert abs(waves.control).max() < 0.1
    right = result("neurons-adding").pivot_table("accuracy", ["units", "block"], "part")
    six, ten = right.loc["adding"].to_dict("records")
    others = right.loc["others of the circuit"]
    assert right.loc["any of the block"].min(axis=None) > 0.98
    assert others.tens[24] > 0.9 and others["last digit"][26] > 0.9
    yield f"tens are right in only {six['tens']:.0%} of 1,000 sums, and the last digit still in {six['last digit']:.0%}"
    yield f"the other way round: {ten['tens']:.0%} and {ten['last digit']:.0%}"


def groups():
    right = result("neurons-groups").query("group in @PARTS and part in @PARTS")
    chosen = right[right.units == "the group"]
    own = chosen.accuracy[chosen.group == chosen.part]
    others = chosen.accuracy[chosen.group != chosen.part]
    hybrids = result("neurons-hybrids", "units", "group")
    assert right.accuracy[right.units == "random"].max() < 0.6 and hybrids.hybrid["random"].max() < 0.05
    assert hybrids.low["the group"].min() > 0.5
    yield f"in {own.max():.0%} of the sums or fewer, and the other two parts in {others.min():.0%} or more"
    yield f"about {round(hybrids.n.mean(), -1):.0f} cases"


def cut_out():
    scores = result("cut-out-scores").query("shipped").set_index("problems")
    same = result("cut-out-agreement").query("units == 'the set' and against == 'whole model' and sums == 'wrong'")
    same = same[same.off != "nothing"]
    shared = result("cut-out-neurons").merge(result("neurons-ranking").head(200), on=["layer", "neuron"])
    yield f"{len(shared)} lie below the heads. We add the next {200 - len(shared)}"
    yield f"on {scores.n['held out']:,} sums that it was not fitted on"
    yield f"The cut-out gets {scores.accuracy['held out']:.1%} right"
    yield f"wrong number in {same.same.min():.0%} to {same.same.max():.0%} of the cases"
    yield f"would do so in {same.chance.min():.0%} to {same.chance.max():.0%}"


def errors():
    grid = result("answers-add")
    is_hard = (grid.a >= 300) & (grid.a < grid.b) & (grid.b - grid.a < 100)
    yield f"{1 - grid.correct.mean():.1%} of all sums wrong"
    yield f"{is_hard[~grid.correct].mean():.0%} lie in just {is_hard.mean():.0%} of the sums"
    treated = result("neurons-errors")
    by_slip = treated.groupby("slip").mean(numeric_only=True)
    assert by_slip["the two heads, from b + a"].idxmin() == "hundreds"
    yield f"take {len(treated)} wrong sums"
    yield f"gets {treated['operands swapped'].mean():.0%} of them right"
    yield f"fixes {treated['embeddings moved at random'].mean():.0%} of them"
    yield f"fix {treated['the two heads, from b + a'].mean():.0%}. They do least"


def sorting():
    values = result("sorting-heads-errors", "measure", "sorting")
    same = values.loc["the model's own wrong answer"]
    harm = 1 - values.value["right where the model is right", "from tables"]
    error_rate = 1 - result("answers-add").correct.mean()
    assert harm * (1 - error_rate) > error_rate
    yield f"in {same.value['measured']:.0%} of {same.n['measured']} wrong sums, up from {same.value['perfect']:.0%}"
    yield f"in {same.value['from tables']:.0%}, but it also gets {harm:.1%} of the right sums wrong"


def smollm3():
    first = result("cut-out-sorting", model=SMOLLM3).query("low > 0").iloc[0]
    yield f"its block {first.layer:.0f}, tables for the larger and the smaller operand explain {first.sorted:.0%}"
    yield f"the second only {first.unsorted:.0%}"
    yield f"begin to fit better at block {result('cut-out-sorting').query('low > 0').layer.min()}"
    for model in (GRANITE, SMOLLM3):
        order = result("cut-out-order", model=model).iloc[0]
        yield f"{order.share:.0%} of {order.n:,.0f}"
    scores = result("cut-out-scores", model=SMOLLM3).query("problems == 'held out'")
    chosen = scores.query("shipped").iloc[0]
    assert scores.query("neurons == 'random'").accuracy.tolist() == [0]
    yield f"with {chosen['count']} neurons | {chosen.n} | {chosen.accuracy:.1%} |"


def checks():
    searches = result("neurons-searches").query("size == 200").set_index("search")
    yield f"find {searches.overlap['seed 1']:.0%} and {searches.overlap['seed 2']:.0%} of its neurons"
    yield f"for {searches.accuracy['toward a + b + 10']:.0%} of the sums"
    assert searches.accuracy["seed 1"] > 2 * searches.accuracy["toward a + b + 10"]
    for model in (SMOLLM2, SMOLLM3):
        removed = result("neurons-necessity", "units", model=model).accuracy
        assert removed["ranked"] < 0.1 and removed["random"] > 0.7
    kept = [result("neurons-sufficiency", "units", "size", model=model).accuracy for model in (SMOLLM2, SMOLLM3)]
    yield f"only {kept[0]['learned mask', 200]:.0%} and {kept[1]['learned mask', 200]:.0%} of the sums right"


CLAIMS = [enough, formulas, heads, adding, groups, cut_out, errors, checks]


@pytest.mark.parametrize("claims", CLAIMS)
def test_the_prose_has_the_stored_figures(claims):
    assert [claim for claim in claims() if claim not in PROSE] == []


@pytest.mark.parametrize("claims", [sorting, smollm3])
def test_the_adders_readme_has_the_stored_figures(claims):
    assert [claim for claim in claims() if claim not in ADDERS_README] == []


def test_no_share_in_the_prose_goes_unchecked():
    checked = " ".join(claim for claims in CLAIMS for claim in claims())
    assert set(SHARE.findall(PROSE)) <= set(SHARE.findall(checked))


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ((3, 3, 0), "only 3% of these sums"),
        ((98, 6, 2), "no circuit of 200"),
        ((98, 41, 0), "part of the adding"),
        ((98, 95, 0), "nearly enough"),
    ],
)
def test_the_live_verdict_follows_the_scores(right, words):
    counts = zip(("whole model", "ranked", "random"), right, strict=True)
    curve = pd.DataFrame([{"units": units, "size": 200, **share(np.arange(100) < count)} for units, count in counts])
    assert words in load_study("neuron_figures").verdict(curve)


def output_of(code):
    (cell,) = [cell for cell in CELLS if cell.cell_type == "code" and code in cell.source]
    return [output for output in cell.outputs if "text/markdown" not in output.get("data", ())][-1]


def table_of(code):
    rows = re.findall(r"<tr>(.*?)</tr>", output_of(code).data["text/html"], re.DOTALL)
    return pd.DataFrame([re.findall(r"<td>(.*?)</td>", row) for row in rows]).set_index(0)


def test_the_prose_fits_the_live_results():
    accuracy = table_of("ablation.curve")[3].str.rstrip("%").astype(int)
    assert accuracy["ranked"] > 90 and accuracy["random"] == 0
    by_order, by_place, shuffled = table_of("by_order.shuffled")[2].astype(int)
    assert by_order > max(by_place, 100) and shuffled == 0
    whole, *without = (int(line.split()[-1]) for line in output_of("adder.answer").text.splitlines())
    parts = load_study("neuron_groups").parts_right(np.array(without), whole)
    assert whole == 615 and np.array_equal([parts[part] for part in PARTS], ~np.eye(3, dtype=bool))
