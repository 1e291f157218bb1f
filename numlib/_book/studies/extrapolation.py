"""The study behind the chapter on unseen neighbourhoods: every held-out test, on the model and on its rivals."""

from functools import partial

from numlib._book.chapter.generalising import beside_rivals
from numlib._book.studies.measure import Subject, Tables
from numlib._numbers import rivals_of


def run(subject: Subject) -> Tables:
    emb = subject.embeddings
    rivals = rivals_of(emb, subject.model, subject.revision, subject.device, subject.dtype, subject.seed)
    yield "extrapolation", subject.step(partial(beside_rivals, emb, rivals, seed=subject.seed), "held-out tests")
