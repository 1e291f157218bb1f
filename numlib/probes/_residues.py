"""Can a linear classifier read n mod T? A spike in the spectrum does not promise it (Fu et al., 2026)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score

from numlib._base import NumlibError
from numlib._stats import clustered
from numlib.probes._probe import check_data
from numlib.probes._ridge import Ridge, ridge_penalty
from numlib.probes._validation import assign_folds, controlled


def residue_kappa(
    vectors: Any,
    values: Any,
    moduli: Sequence[int] = (2, 3, 5, 7, 10, 100),
    *,
    folds: int = 10,
    repeats: int = 3,
    seed: int = 0,
) -> pd.DataFrame:
    """Cohen's κ of a ridge classifier of n mod T on held-out values: 0 is chance, 1 is perfect.

    Returns
    -------
    pandas.DataFrame
        For each ``modulus``, on real and on permuted ``data``: the ``n`` rows, ``accuracy``, ``kappa`` and its
        95% interval ``low``, ``high``, over ``repeats`` different splits.
    """
    x, real = check_data(vectors, values)
    if repeats < 1 or not all(isinstance(m, int | np.integer) and 2 <= m <= 1000 for m in moduli):
        raise NumlibError(f"Moduli must be integers from 2 to 1000, and repeats at least 1; got {moduli}, {repeats}.")
    ridge = Ridge(x, ridge_penalty(x, 0.3))
    splits = [assign_folds(real, folds, seed + repeat) for repeat in range(repeats)]
    labels = {
        (modulus, control or "real"): controlled(x, real, control, seed)[1] % modulus
        for modulus in moduli
        for control in (None, "permuted")
    }
    targets = {key: np.eye(key[0])[label] for key, label in labels.items()}
    residuals = {key: ridge.residuals(target) for key, target in targets.items()}
    predicted = {key: np.zeros((repeats, len(x)), dtype=int) for key in labels}
    for repeat, fold in enumerate(splits):
        for test in (fold == index for index in range(folds)):
            whiten, _ = ridge.without(test)
            for key in labels:
                outputs = targets[key][test] - whiten.T @ (whiten @ residuals[key][test])
                predicted[key][repeat, test] = outputs.argmax(axis=1)
    rows = []
    for key, label in labels.items():
        truth, guess = np.tile(label, repeats), predicted[key].ravel()
        chance = np.bincount(truth, minlength=key[0]) @ np.bincount(guess, minlength=key[0]) / len(truth) ** 2
        if chance == 1:
            raise NumlibError(f"All the values are the same modulo {key[0]}. Leave that modulus out.")
        low, high = (np.array(clustered(truth == guess, np.tile(real, repeats))) - chance) / (1 - chance)
        rows.append((*key, len(x), (truth == guess).mean(), cohen_kappa_score(truth, guess), low, high))
    return pd.DataFrame(rows, columns=["modulus", "data", "n", "accuracy", "kappa", "low", "high"])
