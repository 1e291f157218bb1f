"""The study behind the chapter on unseen neighbourhoods: every held-out test, on the model and on its rivals."""

from functools import partial

import pandas as pd

from numlib._book.chapter.generalising import RANDOM, RUNS, held_out_tests
from numlib._book.studies.measure import Subject, Tables
from numlib._numbers import rivals_of
from numlib.storage import content_digest


def run(subject: Subject) -> Tables:
    emb, parts = subject.embeddings, []
    tables = {
        "model": emb,
        **rivals_of(emb, subject.model, subject.revision, subject.device, subject.dtype, subject.seed),
    }
    for name, table in (tables | {"shuffled": emb.shuffled(subject.seed)}).items():
        easy = {"tests": (RANDOM, RUNS)} if name in ("untrained", "shuffled") else {}
        compute = partial(held_out_tests, {name: table}, seed=subject.seed, **easy)
        parts.append(subject.step(compute, "held-out tests on", name, content_digest(table.vectors)))
    yield "extrapolation", pd.concat(parts, ignore_index=True)
