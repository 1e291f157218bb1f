"""The smallest mend that a greedy search finds: a few attention heads, each switched off or scaled."""

from functools import partial

import numpy as np
import pandas as pd

from numlib._base import progress
from numlib._book.decimals.pairs import decimal_pairs, verdicts
from numlib._stats import share
from numlib.analysis import compare_answers, head_count, perplexity_change, sample_paragraphs, scale_heads
from numlib.models import Contrast, LanguageModel, Prompts, ask, lead_slopes, site_layers, surprise
from numlib.tasks import arithmetic_prompts, make_pairs

Mend = list[tuple[int, int, float]]  # block, head, factor
_FACTORS = np.array([0, 0.5, 1.5, 2])
_TRIALS, _GOOD = 16, 0.97  # the most heads tried; the accuracy on traps at which the search stops
_WORTH = 0.95  # a head must bring the loss below this share of what it was
_CONTROLS = 3


def find_mend(model: LanguageModel, pairs: pd.DataFrame, template: str) -> pd.DataFrame:
    """A row for each head that was kept, with the accuracy so far. Gradients propose heads, and real passes decide.

    The loss is that of the verdicts, plus any rise in the loss on a few paragraphs. The first tenth of the blocks is
    left out: everything depends on it, and gradients do not foretell a large change there.
    """
    contrast, layers = (
        Contrast(model, verdicts(pairs, template), pairs.wrong.tolist()),
        site_layers(model, "heads", None),
    )
    slopes = lead_slopes(contrast, ["heads"], of_scale=True)["heads"]
    effects = slopes.reshape(*slopes.shape[:2], head_count(model), -1).sum(axis=3).transpose(0, 2, 1)
    untried = np.ones(effects.shape[:2], bool)
    untried[: round(len(layers) / 10)] = False
    plain = surprise(model, texts := sample_paragraphs()[:12:2]).loss.mean()

    def run(mend: Mend) -> tuple[float, pd.DataFrame]:
        with scale_heads(model, mend):
            found, rise = contrast.run(), surprise(model, texts).loss.mean() - plain
        return np.logaddexp(0, found.lead).mean() + max(rise, 0), found

    mend: Mend = []
    (loss, now), rows = run(mend), []
    for _ in progress(range(min(_TRIALS, untried.sum())), "heads"):
        foreseen = np.stack([np.logaddexp(0, now.lead.to_numpy() + (f - 1) * effects).mean(axis=2) for f in _FACTORS])
        factor, index, head = np.unravel_index(np.where(untried, foreseen, np.inf).argmin(), foreseen.shape)
        untried[index, head] = False
        if (trial := run([*mend, added := (layers[index], int(head), float(_FACTORS[factor]))]))[0] < _WORTH * loss:
            (loss, now), mend = trial, [*mend, added]
            rows.append((*added, *(now.own[pairs.trap.to_numpy() == trap].mean() for trap in (True, False))))
            if rows[-1][3] >= _GOOD:
                break
    return pd.DataFrame(rows, columns=["block", "head", "factor", "traps", "others"])


def _at_random(model: LanguageModel, mend: Mend, rng: np.random.Generator) -> Mend:
    """The same factors, for other heads of the same blocks."""
    shifts = {block: int(rng.integers(1, max(head_count(model), 2))) for block, _, _ in mend}
    return [(block, (head + shifts[block]) % head_count(model), factor) for block, head, factor in mend]


def try_mend(model: LanguageModel, mend: Mend, failing: str, working: str, n: int, seed: int) -> pd.DataFrame:
    """Accuracy before and after on ``n`` unseen traps, with controls, and on what the mend should leave alone."""
    pairs = decimal_pairs(n, n // 2, search=False, seed=seed)
    traps, few = pairs[pairs.trap], pairs[pairs.trap][: n // 3]
    tests = {
        "traps": verdicts(traps, failing),
        "traps, the answer not begun": Prompts(few, failing + " ", few.whole.astype(str) + "." + few.right.astype(str)),
        "other pairs": verdicts(pairs[~pairs.trap], failing),
        "traps in the best wording": verdicts(few, working),
        "sums": arithmetic_prompts("add", make_pairs("add", 8 * n, seed=seed, split="test")),
    }
    rng, rows = np.random.default_rng(seed), []
    for test, prompts in progress(tests.items(), "tests"):
        answer = partial(ask, model, prompts, max_new_tokens=1 if test == "sums" and model._whole_numbers else None)
        controls = [_at_random(model, mend, rng) for _ in range(_CONTROLS * (test == "traps"))]
        before = answer()
        rows.append({"test": test, "edit": "none"} | share(before.correct.to_numpy()))
        for edit in (mend, *controls):
            with scale_heads(model, edit):
                after = answer()
            change = compare_answers(before, after)[["fixed", "broken", "p_value"]].to_dict()
            about = {"test": test, "edit": "the mend" if edit is mend else "random"}
            rows.append(about | share(after.correct.to_numpy()) | change)
    table, old = pd.DataFrame(rows), surprise(model, texts := sample_paragraphs()[1::2])
    with scale_heads(model, mend):
        table.attrs["perplexity"] = perplexity_change(old, surprise(model, texts), seed).iloc[0].to_dict()
    return table
