"""What an edit of the number rows does to ordinary text."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from numlib._base import NumlibError
from numlib._stats import bootstrap
from numlib.embeddings import NumberEmbeddings
from numlib.models import LanguageModel, surprise
from numlib.storage import bundle_root


def modes_of(model: LanguageModel) -> dict[str, bool]:
    """The ways to edit a model, each with its ``head`` argument. An untied head is never edited."""
    return {"input rows": False, "tied head too": True} if model.tied else {"input rows": False}


def _change(rises: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(np.expm1(weights @ rises / (weights @ counts)))


def sample_paragraphs() -> list[str]:
    return (bundle_root() / "data" / "paragraphs.txt").read_text(encoding="utf-8").splitlines()


def perplexity_change(before: pd.DataFrame, after: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Two tables from ``surprise``, compared on all tokens and on the number tokens."""
    rows, texts = [], before.text.max() + 1
    for tokens, kept in (("all", before.index), ("numbers", before.index[before.number])):
        old, new, text = before.loss[kept], after.loss[kept], before.text[kept].to_numpy()
        rises, counts = (np.bincount(text, each, texts) for each in (new - old, None))
        low, high = map(float, bootstrap(partial(_change, rises, counts), texts, seed))
        rows.append((tokens, len(kept), *np.exp([old.mean(), new.mean()]), np.expm1((new - old).mean()), low, high))
    return pd.DataFrame(rows, columns=["tokens", "n", "before", "after", "change", "low", "high"])


def compare_perplexity(
    model: LanguageModel, edits: Mapping[str, NumberEmbeddings], texts: Sequence[str] | None = None, *, seed: int = 0
) -> pd.DataFrame:
    """Perplexity with and without each named edit, on all tokens and on the number tokens alone.

    Parameters
    ----------
    texts
        Paragraphs. By default, 24 short ones with numbers in them, written by a language model for this book.

    Returns
    -------
    pandas.DataFrame
        For each ``edit``, ``mode`` and kind of ``tokens``: their count ``n``, the perplexity ``before`` and
        ``after``, and its relative ``change``, with a 95% interval ``low``, ``high`` from resampling paragraphs.
    """
    texts = sample_paragraphs() if texts is None else texts
    if isinstance(texts, str) or not len(texts):
        raise NumlibError("texts must be a list of one or more paragraphs.")
    before, rows = surprise(model, texts), []
    for name, edit in edits.items():
        for mode, head in modes_of(model).items():
            with model.using(edit, head=head):
                after = surprise(model, texts)
            rows += [
                {"edit": name, "mode": mode} | row for row in perplexity_change(before, after, seed).to_dict("records")
            ]
    table = pd.DataFrame(rows, columns=["edit", "mode", "tokens", "n", "before", "after", "change", "low", "high"])
    table.attrs = model._provenance()
    return table
