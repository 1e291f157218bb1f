"""Is it the same code elsewhere? A probe moved to another layer, or to another kind of text."""

from typing import Any

import numpy as np
import pandas as pd

from numlib._book.addition.sums import SumStates, with_control
from numlib._stats import share
from numlib.models import activations
from numlib.probes import each_of, held_out, state_probe

# A language model wrote these for the book. Each is followed by a number.
SENTENCES = (
    "The village library owns ",
    "She turned to page ",
    "Our hotel room was number ",
    "By noon the bakery had sold ",
    "The bridge is about ",
    "He scored a total of ",
    "The bus to the airport is route ",
    "Last winter the shelter took in ",
)


def _standardised(x: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Layers differ in offset and size, which says nothing about their code. No label is used."""
    centred = x - x[train].mean(axis=0)
    return np.asarray(centred / (centred[train].std() or 1))


def transfer_between_layers(states: SumStates, *, seed: int = 0) -> pd.DataFrame:
    """Fit the probe for b at its own token in one layer, and test it on held-out values in every layer.

    ``states`` are from :func:`sum_states`.

    Returns
    -------
    pandas.DataFrame
        For each layer ``fitted`` and layer ``tested``: ``n``, ``accuracy``, ``low``, ``high``, and the fitted
        layer's ``control``. Each layer is first centred and scaled on its own training rows.
    """
    y, candidates = states._values("b"), states._candidates("b")
    test = held_out(y, seed)
    tests = [_standardised(x, ~test)[test] for x in states.states["b"]]

    def transfer(index: int) -> list[dict[str, Any]]:
        probe, permuted = with_control(
            _standardised(states.states["b"][index], ~test)[~test], y[~test], candidates, seed
        )
        control = permuted(tests[index], y[test]).mean()
        return [
            {"fitted": states.layers[index], "tested": layer, **share(probe.predict(x) == y[test], y[test])}
            | {"control": control}
            for layer, x in zip(states.layers, tests, strict=True)
        ]

    return pd.DataFrame(row for rows in each_of(transfer, range(len(tests)), "transfer") for row in rows)


def transfer_to_sentences(states: SumStates, *, seed: int = 0) -> pd.DataFrame:
    """Read held-out values from ordinary sentences, each value in two of eight.

    ``states`` are from :func:`sum_states`.

    Returns
    -------
    pandas.DataFrame
        ``n``, ``accuracy``, ``low`` and ``high`` for each ``layer`` and ``method``: a probe fitted on the operands
        of the sums, one fitted on the sentences' other values, and the former's control. Each kind of text is
        first centred and scaled on its own training rows.
    """
    operands = np.r_[states._values("a"), states._values("b")]
    values, rng = np.unique(operands), np.random.default_rng(seed)
    y, candidates = np.repeat(values, 2), np.arange((values[-1] // 100 + 1) * 100)
    prompts = [f"{text}{value}" for value in values for text in rng.choice(SENTENCES, 2, replace=False)]
    sentences = activations(states._model, prompts, layers=states.layers)
    test = held_out(y, seed)
    train = ~np.isin(operands, y[test])

    def transfer(index: int) -> list[dict[str, Any]]:
        sums = _standardised(np.vstack([states.states[each][index] for each in "ab"]), train)
        x = _standardised(sentences[index], ~test)
        moved, control = with_control(sums[train], operands[train], candidates, seed)
        hits = {
            "fitted on sums": moved.predict(x[test]) == y[test],
            "fitted on sentences": state_probe(candidates).fit(x[~test], y[~test]).predict(x[test]) == y[test],
            "control": control(x[test], y[test]),
        }
        return [{"layer": states.layers[index], "method": name} | share(each, y[test]) for name, each in hits.items()]

    return pd.DataFrame(row for rows in each_of(transfer, range(len(sentences)), "transfer") for row in rows)
