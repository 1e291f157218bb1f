"""The edits beside their simplest rivals: smoothing beside PCA, and the paper's repair at the paper's scale.

The unedited answers are measured here too, so that every comparison is within one precision.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from numlib._book.chapter.evidence import stored_for
from numlib._book.edits.comparison import compare_edits, correct_when_edited
from numlib._book.studies.arithmetic import answers
from numlib._book.studies.intervention import repaired_rows
from numlib._book.studies.measure import Subject, Tables
from numlib.analysis import compare_answers
from numlib.edits import pca_edit, random_edit, smooth_embeddings
from numlib.probes import SinusoidalProbe, cross_validate
from numlib.storage import content_digest
from numlib.tasks import evaluate, is_development, make_pairs

_SUMS = {"quick": 20_000, "full": 50_000}
_INVOLVING = 3000  # sums at most, for each choice of four rows


def _unedited(subject: Subject, pairs: np.ndarray) -> pd.DataFrame:
    compute = partial(evaluate, subject.live, "add", pairs, subject.template)
    return subject.step(compute, len(pairs), "sums", content_digest(pairs), live=True)


def _smoothing(subject: Subject) -> Iterator[dict[str, object]]:
    count = subject.samples.get("add", _SUMS[subject.size])
    pairs, smoothed = make_pairs("add", count, seed=subject.seed, split="test"), smooth_embeddings(subject.operands)
    before, after = _unedited(subject, pairs), {}
    for name, edit in {"smoothing": smoothed, "PCA": pca_edit(subject.operands, smoothed)}.items():
        compute = partial(correct_when_edited, subject.live, "add", before, before.attrs["template"], edit)
        after[name] = subject.step(compute, name, "on", content_digest(pairs, edit.vectors), live=True)
    for name, against in (("smoothing", "unedited"), ("PCA", "unedited"), ("smoothing", "PCA")):
        for mode, right in after[name].items():
            baseline = before.assign(correct=after[against][mode]) if against in after else before
            change = compare_answers(baseline, right.to_frame("correct"), fields=("a", "b"))
            yield {"edit": name, "against": against, "mode": mode, "task": "add", **change}


def _fours(subject: Subject, misread: np.ndarray) -> dict[str, np.ndarray]:
    """Ways to choose four of the rows that the probe misses. None looks at a test pair."""
    emb, grid = subject.operands, stored_for("answers-add", subject.live, subject.size, subject.template)
    grid = answers(subject, "add") if grid is None else grid
    wrong = grid[~grid.correct & is_development(grid.a.to_numpy(), grid.b.to_numpy())]
    errors = wrong[["a", "b", "expected"]].stack().value_counts().reindex(misread, fill_value=0)
    margins = subject.step(
        lambda: cross_validate(SinusoidalProbe(), emb.vectors, emb.values, seed=subject.seed).to_frame(),
        "margins of",
        content_digest(emb.vectors),
    )
    return {
        "worst read": margins[margins.value.isin(misread)].nsmallest(4, "margin").value.to_numpy(),
        "most errors": errors.nlargest(4).index.to_numpy(),
        "at random": np.random.default_rng(subject.seed).permutation(misread)[:4],
    }


def _four_rows(subject: Subject) -> Iterator[pd.DataFrame]:
    emb, repaired = subject.operands, repaired_rows(subject)
    misread = emb.values[(repaired.vectors != emb.vectors).any(axis=1)]
    pool = np.random.default_rng(subject.seed).permutation(make_pairs("add", split="test"))
    for choice, four in _fours(subject, misread).items():
        pairs = pool[np.isin(np.c_[pool, pool.sum(axis=1)], four).any(axis=1)][:_INVOLVING]
        if len(pairs):
            edit = emb.with_vectors(np.where(np.isin(emb.values, four)[:, None], repaired.vectors, emb.vectors))
            edits = {"the repair": edit, "random, as large as the repair": random_edit(emb, edit, seed=subject.seed)}
            compute = partial(compare_edits, subject.live, "add", edits, _unedited(subject, pairs))
            table = subject.step(compute, "the repair of", four.tolist(), content_digest(edit.vectors), live=True)
            yield table.assign(task="add", choice=choice, rows=", ".join(map(str, np.sort(four))))


def run(subject: Subject) -> Tables:
    about = subject.live._provenance() | {"split": "test"}
    table = pd.DataFrame(_smoothing(subject))
    table.attrs = about
    yield "rivals", table
    if parts := list(_four_rows(subject)):
        table = pd.concat(parts, ignore_index=True)
        table.attrs = about
        yield "four-rows", table
