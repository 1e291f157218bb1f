"""The sinusoidal probe's default solver against the paper's Adam recipe, on the same four folds."""

import time

import numpy as np
import pytest
from support import GRANITE, SMOLLM3

from numlib import load_embeddings
from numlib.probes import SinusoidalProbe
from numlib.probes._validation import assign_folds


@pytest.mark.parametrize("model", [GRANITE, SMOLLM3])
def test_lbfgs_against_adam(model, one_thread):
    emb = load_embeddings(model)
    fold = assign_folds(emb.values, 20, seed=0)
    SinusoidalProbe(max_iter=1).fit(emb.vectors[:100], emb.values[:100])  # imports are not part of either time
    seconds, right = {"lbfgs": 0.0, "adam": 0.0}, {"lbfgs": [], "adam": []}
    for index in range(4):
        test = fold == index
        for solver in seconds:
            start = time.process_time()
            probe = SinusoidalProbe(solver=solver).fit(emb.vectors[~test], emb.values[~test])
            seconds[solver] += (took := time.process_time() - start)
            right[solver] += (hits := probe.predict(emb.vectors[test]) == emb.values[test]).tolist()
            print(
                f"\n{model} fold {index} {solver}: {hits.mean():.0%} in {took:.1f} s, "
                f"{probe.n_iter_} steps, loss {probe.loss_:.4f}",
                end="",
            )
    gain = np.subtract(right["lbfgs"], right["adam"], dtype=float)
    ratio, margin = seconds["adam"] / seconds["lbfgs"], 1.96 * gain.std(ddof=1) / np.sqrt(len(gain))
    print(
        f"\n{model}: L-BFGS is {ratio:.0f} times as fast as Adam; accuracy {np.mean(right['lbfgs']):.1%} against "
        f"{np.mean(right['adam']):.1%} on {len(gain)} values ({100 * gain.mean():+.1f} ± {100 * margin:.1f} points)"
    )
    assert ratio >= 30
    assert gain.mean() >= -0.03
