"""Pairs such as 9.9 and 9.11, the ways to ask about them, and how a model fares on each."""

import itertools
from collections.abc import Iterable
from random import Random
from typing import Any

import pandas as pd

from numlib._base import progress
from numlib._stats import share
from numlib.models import LanguageModel, Prompts, ask
from numlib.tasks import skill_problems, skill_prompts

_SKILL = "comparing decimals"
_PLACES = ((1, 2), (1, 2), (1, 3), (2, 3))  # of the short tail and the long one
OPENING = " {whole}."  # the answer is begun for the model, so its next token is the verdict


def wordings(model: LanguageModel) -> dict[str, str]:
    """Templates by name. Those that the report has too are the report's."""

    def reported(wording: str, chat: Any = None) -> str:
        return skill_prompts(_SKILL, skill_problems(_SKILL, n=1), wording, chat=chat).template.rstrip()

    found = {name: reported(name) for name in ("sentence", "question", "examples")}
    found["Answer: for A:"] = found["question"].replace(" A:", " Answer:")
    found["question, then a sentence"] = f"{found['question']} The larger is"
    return found | ({"chat": reported("question", model.tokenizer)} if model.tokenizer.chat_template else {})


def _searched(number: int) -> bool:
    """Half of all integer parts and tails, odd and even ones alike."""
    return (number // 2 + number // 20) % 2 == 0


def _table(drawn: Iterable[tuple[int, int, int, bool]]) -> pd.DataFrame:
    rows = []
    for whole, short, long, short_first in drawn:
        a, b = (f"{whole}.{tail}" for tail in (short, long)[:: 1 if short_first else -1])
        wrong, right = sorted((short, long), key=str)  # tails compare as words do
        rows.append((whole, short, long, a, b, right == short, right, wrong))
    return pd.DataFrame(rows, columns=["whole", "short", "long", "a", "b", "trap", "right", "wrong"])


def _differ_at_once(short: int, long: int) -> bool:
    return bool(short % 10 and long % 10) and str(short)[0] != str(long)[0]


def decimal_pairs(traps: int, others: int, *, search: bool, seed: int) -> pd.DataFrame:
    """Some traps, whose longer tail is the smaller number, and then other pairs. Each order comes equally often.

    Pairs for the ``search`` share no integer part and no tail with the rest.
    """
    drawn: dict[tuple[int, int, int, bool], None] = {}
    for trap, total in ((True, traps), (False, traps + others)):
        rng = Random(f"{trap}, {search}, {seed}")
        while len(drawn) < total:
            whole, short, long = (
                rng.randrange(1, 100),
                *(rng.randrange(10 ** (n - 1), 10**n) for n in rng.choice(_PLACES)),
            )
            on_its_side = all(_searched(each) == search for each in (whole, short, long))
            if on_its_side and _differ_at_once(short, long) and (str(short) > str(long)) == trap:
                drawn[whole, short, long, len(drawn) % 2 == 0] = None
    return _table(drawn)


def verdicts(pairs: pd.DataFrame, template: str, expected: str = "right") -> Prompts:
    return Prompts(pairs, template + OPENING, expected)


def map_wordings(model: LanguageModel, n: int, seed: int) -> pd.DataFrame:
    """Each wording's accuracy on ``n`` traps and half as many other pairs."""
    pairs, rows = decimal_pairs(n, n // 2, search=True, seed=seed), []
    for name, template in progress(wordings(model).items(), "wordings"):
        for trap, answers in ask(model, verdicts(pairs, template)).groupby("trap", sort=False):
            about = {"wording": name, "template": template, "kind": "traps" if trap else "others"}
            rows.append(about | share(answers.correct.to_numpy()))
    return pd.DataFrame(rows)


def extremes(mapped: pd.DataFrame) -> tuple[str, str] | None:
    """The worst wording and the best, if the model has the fault.

    That is: it clearly beats guessing on both kinds of pair in one wording, and is clearly worse in another, on traps.
    """
    traps, others = (mapped[mapped.kind == kind].set_index("wording") for kind in ("traps", "others"))
    able, fooled = traps[(traps.low > 0.5) & (others.low > 0.5)], traps[traps.high < others.low]
    if able.empty or fooled.empty or fooled.high.min() >= able.low.max():
        return None
    return str(fooled.accuracy.idxmin()), str(able.accuracy.idxmax())


def map_tails(model: LanguageModel, templates: dict[str, str], step: int) -> pd.DataFrame:
    """The share of the two orders that is right, for 9.1 to 9.9 against every ``step``-th of 9.11 to 9.99."""
    grid = itertools.product([9], range(1, 10), range(11, 100, step), (True, False))
    pairs = _table(each for each in grid if each[2] % 10)
    tables = [ask(model, verdicts(pairs, template)).assign(wording=name) for name, template in templates.items()]
    return pd.concat(tables).groupby(["wording", "short", "long"], sort=False, as_index=False).correct.mean()
