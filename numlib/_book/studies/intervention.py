"""The study of edits. Smoothing is chosen on development pairs; everything else uses test pairs.

At quick size it only tries the default smoothing on 5,000 additions.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from numlib._book.edits.ablation import ablate_frequencies
from numlib._book.edits.comparison import compare_edits, correct_when_edited
from numlib._book.edits.repair import repair_embeddings
from numlib._book.studies.arithmetic import answers, template_for
from numlib._book.studies.measure import Subject, Tables
from numlib.analysis import compare_perplexity, modes_of
from numlib.edits import random_edit, smooth_embeddings
from numlib.embeddings import NumberEmbeddings
from numlib.probes import SpectralProbe, cross_validate
from numlib.storage import content_digest
from numlib.tasks import evaluate, is_development, make_pairs

_PLAIN = {"strength": 0.5, "frequencies": None, "by_margin": False, "keep_norms": False, "start": 0, "divisors": 0}
#: The smoothings that are compared. With ``by_margin``, rows with low probe margins move further.
SETTINGS: tuple[dict[str, Any], ...] = tuple(
    _PLAIN | changes
    for changes in (
        {},
        {"frequencies": 100},
        {"keep_norms": True},
        {"strength": 0.8},
        {"strength": 0.6, "by_margin": True},
        {"start": 100},
        {"start": 100, "divisors": 30},
        {"start": 100, "divisors": 250},
    )
)


def _smoothed(subject: Subject, by_margin: bool, **settings: Any) -> NumberEmbeddings:
    emb = subject.operands
    margins = cross_validate(SpectralProbe(), emb.vectors, emb.values, seed=subject.seed).margins if by_margin else None
    return smooth_embeddings(emb, margins=margins, **settings)


def _split(subject: Subject, task: str, development: bool) -> pd.DataFrame:
    grid = answers(subject, task)
    return grid[is_development(grid.a.to_numpy(), grid.b.to_numpy()) == development]


def _tuning(subject: Subject, task: str) -> pd.DataFrame:
    """Each setting's errors on all development pairs: of multiplication counted, of addition estimated.

    Nearly every answer that an edit changes was wrong or unsure before. So a sum is drawn with a chance that
    grows with its doubt, and counts for 1 / chance sums, which keeps the estimate unbiased.
    """
    pool = _split(subject, task, development=True)
    doubt = np.clip(4 * (1 - pool.probability.to_numpy(float)) ** 1.5, 0.004, 1)
    chance = np.where(pool.correct & (task == "add"), doubt, 1)
    drawn = np.random.default_rng(subject.seed).random(len(pool)) < chance
    pairs, weights, rows = pool[["a", "b"]].to_numpy()[drawn], 1 / chance[drawn], []
    about = {"task": task, "sampled": len(pairs), "pairs": len(pool), "before": (~pool.correct).sum()}
    for index, setting in enumerate(SETTINGS):
        edit = _smoothed(subject, **setting)
        compute = partial(correct_when_edited, subject.live, task, pairs, pool.attrs["template"], edit)
        after = subject.step(compute, "tuning", task, setting, pool.attrs["template"], live=True)
        for mode in modes_of(subject.live):
            errors = weights[~after[mode]]
            found = {"after": errors.sum(), "error": np.sqrt((errors * (errors - 1)).sum())}
            rows.append({"setting": index, **setting, "mode": mode, **about, **found})
    return pd.DataFrame(rows).astype({"frequencies": "Int64"})


def _chosen(tuning: pd.DataFrame) -> dict[str, Any]:
    """The setting with the fewest wrong sums, among those that add the fewest wrong products, if any."""
    sums, products = (tuning[tuning.task == task].reset_index() for task in ("add", "mul"))
    harm = (products.after - products.before).clip(lower=0)
    return SETTINGS[int(sums.setting[sums.after[harm == harm.min()].idxmin()])]


def _test_pairs(subject: Subject, task: str, rows: slice, involving: np.ndarray | None = None) -> pd.DataFrame:
    """Unedited answers to test pairs in a seeded order, if need be with an operand or a result among some values."""
    pool = _split(subject, task, development=False)
    if involving is not None:
        pool = pool[np.isin(pool[["a", "b", "expected"]], involving).any(axis=1)]
    return pool.sample(frac=1, random_state=subject.seed).iloc[rows]


def _compared(subject: Subject, before: pd.DataFrame, edits: Mapping[str, NumberEmbeddings]) -> pd.DataFrame:
    task, tables = before.attrs["task"], []
    for name, edit in edits.items():
        compute = partial(compare_edits, subject.live, task, {name: edit}, before)
        inputs = content_digest(before[["a", "b"]].to_numpy(), edit.vectors)
        key = (name, "on", len(before), task, before.attrs["template"], inputs)
        tables.append(subject.step(compute, *key, live=True).assign(task=task, template=before.attrs["template"]))
    return pd.concat(tables, ignore_index=True)


def repaired_rows(subject: Subject) -> NumberEmbeddings:
    def compute() -> pd.DataFrame:
        return pd.DataFrame({"row": list(repair_embeddings(subject.operands, seed=subject.seed).vectors)})

    return subject.operands.with_vectors(
        np.stack(subject.step(compute, "the paper's repair of", content_digest(subject.operands.vectors)).row)
    )


def run(subject: Subject) -> Tables:
    for name, table in (_full if subject.size == "full" else _quick)(subject):
        table.attrs = (
            subject.live._provenance() | table.attrs | {"split": "development" if name == "tuning" else "test"}
        )
        yield name, table


def _quick(subject: Subject) -> Tables:
    pairs, template = make_pairs("add", 5000, seed=subject.seed, split="test"), template_for(subject, "add")
    before = subject.step(
        partial(evaluate, subject.live, "add", pairs, template), "5,000 test pairs", template, live=True
    )
    smoothed = smooth_embeddings(subject.operands)
    control = {"random, as large as smoothing": random_edit(subject.operands, smoothed, seed=subject.seed)}
    few = before.sample(1000, random_state=subject.seed)
    yield "edits", pd.concat([_compared(subject, before, {"smoothing": smoothed}), _compared(subject, few, control)])


def _full(subject: Subject) -> Tables:
    emb, seed = subject.operands, subject.seed
    tuning = pd.concat([_tuning(subject, "add"), _tuning(subject, "mul")], ignore_index=True)
    best = _chosen(tuning)
    tuning.attrs = {"chosen": best}
    yield "tuning", tuning

    smoothed, repaired = _smoothed(subject, **best), repaired_rows(subject)
    smoothing, repair = {"smoothing": smoothed}, {"the repair": repaired}
    as_smoothing = {"random, as large as smoothing": random_edit(emb, smoothed, seed=seed)}
    as_repair = {"random, as large as the repair": random_edit(emb, repaired, seed=seed)}
    moved = emb.values[(repaired.vectors != emb.vectors).any(axis=1)]
    compute = partial(compare_perplexity, subject.live, smoothing | as_smoothing | repair | as_repair, seed=seed)
    yield "perplexity", subject.step(compute, "perplexity", best, live=True)

    few = _test_pairs(subject, "add", slice(300))
    compute = partial(ablate_frequencies, subject.live, emb, "add", few, few.attrs["template"], seed=seed)
    yield "bands", subject.step(compute, "bands", few.attrs["template"], live=True)

    # Smoothing is judged on the last 50,000 test sums, which serve nothing else; the other analyses take the first.
    plan: list[tuple[str, slice, np.ndarray | None, dict[str, NumberEmbeddings]]] = [
        ("add", slice(-50_000, None), None, smoothing),
        ("add", slice(-5000, None), None, as_smoothing),
        *((task, slice(n), moved, repair | as_repair) for task, n in (("add", 4000), ("mul", 2000)) if len(moved)),
        ("mul", slice(10_000), None, smoothing),
        ("sub", slice(10_000), None, smoothing),
    ]
    tables = [_compared(subject, _test_pairs(subject, task, n, involving), edits) for task, n, involving, edits in plan]
    table = pd.concat(tables, ignore_index=True)
    table.attrs = {"smoothing": best, "repaired_tokens": len(moved)}
    yield "edits", table
