"""The study of edits. Smoothing is chosen on development pairs of addition; everything else uses test pairs.

At quick size it only tries the default smoothing on 5,000 additions.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from numlib.arithmetic import (
    ablate_frequencies,
    compare_edits,
    compare_perplexity,
    evaluate,
    make_pairs,
    random_edit,
    repair_embeddings,
    smooth_embeddings,
)
from numlib.arithmetic._edits import correct_when_edited, modes_of
from numlib.arithmetic._tasks import is_development
from numlib.embeddings import NumberEmbeddings
from numlib.runs._measure import Subject, Tables
from numlib.runs._studies.arithmetic import answers, template_for
from numlib.runs._studies.probing import held_out
from numlib.storage._files import content_digest

#: strength, frequencies, whether low margins move further, and keep_norms: every smoothing that was tried.
SETTINGS = (
    (0.5, 100, False, False),
    (0.5, None, False, False),
    (0.5, None, False, True),
    (0.8, None, False, True),
    (0.8, None, False, False),
    (0.6, None, True, False),
)


def _smoothed(subject: Subject, strength: float, frequencies: Any, by_margin: bool, norms: bool) -> NumberEmbeddings:
    margins = held_out(subject, "spectral").margin if by_margin else None
    return smooth_embeddings(
        subject.embeddings, strength=strength, frequencies=frequencies, margins=margins, keep_norms=norms
    )


def _tuning(subject: Subject) -> pd.DataFrame:
    """Each setting's errors on all development pairs, estimated from a sample that favours the doubtful ones.

    Nearly every answer that an edit changes was wrong or unsure before. So a pair is drawn with a chance that
    grows with its doubt, and counts for 1 / chance pairs, which keeps the estimate unbiased.
    """
    grid = answers(subject, "add")
    pool = grid[is_development(grid.a.to_numpy(), grid.b.to_numpy())]
    chance = np.where(pool.correct, np.clip(4 * (1 - pool.probability.to_numpy(float)) ** 1.5, 0.004, 1), 1)
    drawn = np.random.default_rng(subject.seed).random(len(pool)) < chance
    pairs, weights, rows = pool[["a", "b"]].to_numpy()[drawn], 1 / chance[drawn], []
    for setting in SETTINGS:
        edit = _smoothed(subject, *setting)
        compute = partial(correct_when_edited, subject.live, "add", pairs, grid.attrs["template"], edit)
        after = subject.step(compute, "tuning", *setting, grid.attrs["template"], live=True)
        for mode in modes_of(subject.live):
            errors = weights[~after[mode]]
            spread = np.sqrt((errors * (errors - 1)).sum())
            rows.append((*setting, mode, len(pairs), len(pool), (~pool.correct).sum(), errors.sum(), spread))
    names = [
        "strength",
        "frequencies",
        "by_margin",
        "keep_norms",
        "mode",
        "sampled",
        "pairs",
        "before",
        "after",
        "error",
    ]
    return pd.DataFrame(rows, columns=names).astype({"frequencies": "Int64"})


def _test_pairs(subject: Subject, task: str, n: int, involving: np.ndarray | None = None) -> pd.DataFrame:
    """Unedited answers to a seeded sample of test pairs, if need be with an operand or a result among some values."""
    grid = answers(subject, task)
    keep = ~is_development(grid.a.to_numpy(), grid.b.to_numpy())
    if involving is not None:
        keep &= np.isin(grid[["a", "b", "expected"]], involving).any(axis=1)
    return grid[keep].sample(frac=1, random_state=subject.seed).head(n)


def _compared(subject: Subject, before: pd.DataFrame, edits: Mapping[str, NumberEmbeddings]) -> pd.DataFrame:
    task, tables = before.attrs["task"], []
    for name, edit in edits.items():
        compute = partial(compare_edits, subject.live, task, {name: edit}, before)
        key = (name, "on", len(before), task, before.attrs["template"], content_digest(edit.vectors))
        tables.append(subject.step(compute, *key, live=True).assign(task=task, template=before.attrs["template"]))
    return pd.concat(tables, ignore_index=True)


def _repaired(subject: Subject) -> NumberEmbeddings:
    def compute() -> pd.DataFrame:
        return pd.DataFrame({"row": list(repair_embeddings(subject.embeddings, seed=subject.seed).vectors)})

    return subject.embeddings.with_vectors(np.stack(subject.step(compute, "the paper's repair").row))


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
    smoothed = smooth_embeddings(subject.embeddings)
    control = {"random, as large as smoothing": random_edit(subject.embeddings, smoothed, seed=subject.seed)}
    few = before.sample(1000, random_state=subject.seed)
    yield "edits", pd.concat([_compared(subject, before, {"smoothing": smoothed}), _compared(subject, few, control)])


def _full(subject: Subject) -> Tables:
    emb, seed = subject.embeddings, subject.seed
    tuning = _tuning(subject)
    best = SETTINGS[int(tuning.after.to_numpy().argmin()) // len(modes_of(subject.live))]
    tuning.attrs = {"chosen": list(best)}
    yield "tuning", tuning

    smoothed, repaired = _smoothed(subject, *best), _repaired(subject)
    smoothing, repair = {"smoothing": smoothed}, {"the repair": repaired}
    as_smoothing = {"random, as large as smoothing": random_edit(emb, smoothed, seed=seed)}
    as_repair = {"random, as large as the repair": random_edit(emb, repaired, seed=seed)}
    moved = emb.values[(repaired.vectors != emb.vectors).any(axis=1)]
    compute = partial(compare_perplexity, subject.live, smoothing | as_smoothing | repair | as_repair, seed=seed)
    yield "perplexity", subject.step(compute, "perplexity", *best, live=True)

    few = _test_pairs(subject, "add", 300)
    compute = partial(ablate_frequencies, subject.live, emb, "add", few, few.attrs["template"], seed=seed)
    yield "bands", subject.step(compute, "bands", few.attrs["template"], live=True)

    plan: list[tuple[str, int, np.ndarray | None, dict[str, NumberEmbeddings]]] = [
        ("add", 50_000, None, smoothing),
        ("add", 10_000, None, as_smoothing),
        *((task, n, moved, repair | as_repair) for task, n in (("add", 4000), ("mul", 2000)) if len(moved)),
        ("mul", 10_000, None, smoothing),
        ("sub", 10_000, None, smoothing),
    ]
    tables = [_compared(subject, _test_pairs(subject, task, n, involving), edits) for task, n, involving, edits in plan]
    table = pd.concat(tables, ignore_index=True)
    table.attrs = {"smoothing": list(best), "repaired_tokens": len(moved)}
    yield "edits", table
