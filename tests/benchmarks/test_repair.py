"""What a repair costs: its fit, and each answer."""

import statistics

from support import GRANITE, timed

from numlib.models import load_model
from numlib.repair import fit_repair
from numlib.tasks import arithmetic_prompts, evaluate, make_pairs


def test_the_fit():
    model, prompts = load_model(GRANITE), arithmetic_prompts("add", make_pairs("add", 10_000, split="development"))
    print(f"\n{model}: a fit to 10,000 sums takes {(seconds := timed(lambda: fit_repair(model, prompts))):.0f} s")
    assert seconds <= 180 or model.dtype != "bfloat16"


def test_answers_under_a_repair():
    model, pairs, ratios = load_model(GRANITE), make_pairs("add", 256, split="test"), []
    repair = fit_repair(model, arithmetic_prompts("add", make_pairs("add", 1500, split="development")))
    for _ in range(3):
        plain = timed(lambda: evaluate(model, "add", pairs))
        with model.using(repair):
            ratios.append(timed(lambda: evaluate(model, "add", pairs)) / plain)
    print(f"\n{model}: under a repair, 256 sums take {[round(each, 3) for each in sorted(ratios)]} times as long")
    assert repair.active and statistics.median(ratios) <= 1.1
