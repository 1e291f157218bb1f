"""Comparing decimals: a map of the fault and, if the model has it, its cause and its mend."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import pandas as pd

from numlib._book.decimals.causes import patch_layers, patch_units
from numlib._book.decimals.mend import find_mend, try_mend
from numlib._book.decimals.pairs import decimal_pairs, extremes, map_tails, map_wordings, wordings
from numlib._book.studies.measure import Subject, Tables
from numlib.models import LanguageModel

TABLES = ("wordings", "tails", "layers", "leaders", "units", "search", "mend")
Step = Callable[..., pd.DataFrame]


def tables(model: LanguageModel, size: str, seed: int, step: Step = lambda compute, *_: compute()) -> Tables:
    """The ``TABLES`` in order. A model without the fault has only the first."""

    def measured(name: str, compute: Callable[..., pd.DataFrame], *args: Any) -> tuple[str, pd.DataFrame]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*joins a space to the")  # the prompts are numlib's own
            table = step(partial(compute, *args), "decimals", name)
        table.attrs = model._provenance() | table.attrs
        return name, table

    full = size == "full"
    yield (mapped := measured("wordings", map_wordings, model, 100 if full else 48, seed))
    if (chosen := extremes(mapped[1])) is None:
        return
    templates = {name: wordings(model)[name] for name in chosen}
    failing, working = templates.values()
    pairs = decimal_pairs(*((96, 40) if full else (32, 16)), search=True, seed=seed)
    traps = pairs[pairs.trap]
    units = cache(partial(patch_units, model, traps, failing, working, seed))
    yield measured("tails", map_tails, model, templates, 3 if full else 12)
    yield measured("layers", patch_layers, model, traps[: len(traps) // 2], failing, working, 10 if full else 5)
    yield measured("leaders", lambda: units()[0])
    yield measured("units", lambda: units()[1])
    yield (search := measured("search", find_mend, model, pairs, failing))
    mend = list(search[1][["block", "head", "factor"]].itertuples(index=False, name=None))
    if mend:
        yield measured("mend", try_mend, model, mend, failing, working, 300 if full else 60, seed)


def run(subject: Subject) -> Tables:
    for name, table in tables(subject.live, subject.size, subject.seed, partial(subject.step, live=True)):
        yield f"decimals-{name}", table
