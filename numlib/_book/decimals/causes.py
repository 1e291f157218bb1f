"""Where a wrong verdict is made: patching from a wording that works into one that fails."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from numlib._book.decimals.pairs import verdicts
from numlib.analysis import follow, head_count, put
from numlib.models import Contrast, LanguageModel, Prompter, Prompts, activations, lead_slopes, site_layers

TOKENS = ("first number", "second number", "cue", "last token")  # the cue is the last before the answer: ":" or "is"
_SITES = ("heads", "neurons")
_COUNTS = (1, 4, 16, 64)


def _positions(model: LanguageModel, traps: pd.DataFrame, template: str) -> np.ndarray:
    whole, bare = (Prompter(model, each).encode() for each in (verdicts(traps, template), Prompts(traps, template)))
    return np.column_stack([whole.positions("a"), whole.positions("b"), bare.positions(-1), whole.positions(-1)])


def _right_under(model: LanguageModel, traps: pd.DataFrame, failing: str, edits: list[Any]) -> pd.DataFrame:
    found = follow(model, verdicts(traps, failing, "wrong"), traps.right.tolist(), edits, len(edits))
    return found.rename(columns={"follows": "accuracy"}).drop(columns="stays")


def patch_layers(model: LanguageModel, traps: pd.DataFrame, failing: str, working: str, count: int) -> pd.DataFrame:
    """Accuracy with the working wording's state at one token, in about ``count`` layers."""
    own, theirs = (_positions(model, traps, each) for each in (failing, working))
    layers = site_layers(model, "residual", None)
    layers, tables = layers[1 :: -(-len(layers) // count)], []
    for index, token in enumerate(TOKENS):
        donors = activations(model, verdicts(traps, working), theirs[:, index], layers=layers)
        edits = [
            (layer, token, model.intervene(partial(put, states), layer=layer, at=own[:, index]))
            for layer, states in zip(layers, donors, strict=True)
        ]
        tables.append(_right_under(model, traps, failing, [(-1, "unpatched", ExitStack())] * (not index) + edits))
    return pd.concat(tables, ignore_index=True).rename(columns={"method": "token"})


def _put_some(new: np.ndarray, chosen: np.ndarray, states: torch.Tensor, rows: np.ndarray) -> np.ndarray:
    return np.where(chosen, new[rows], states.numpy())


def patch_units(
    model: LanguageModel, traps: pd.DataFrame, failing: str, working: str, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """At the last token: the heads and neurons that gradients pick on half of the traps, patched on the rest.

    The control patches as many units, drawn at random from the same blocks.
    """
    picking, rng = np.arange(len(traps)) < len(traps) // 2, np.random.default_rng(seed)
    contrast = Contrast(model, verdicts(traps[picking], failing, "wrong"), traps.right[picking].tolist())
    slopes, leaders, tables = lead_slopes(contrast, _SITES), [], []

    @contextmanager
    def patched(site: str, donors: np.ndarray, chosen: np.ndarray) -> Iterator[None]:
        with ExitStack() as blocks:
            for layer, states, units in zip(site_layers(model, site, None), donors, chosen, strict=True):
                if units.any():
                    edit = partial(_put_some, states, units.repeat(states.shape[1] // len(units)))
                    blocks.enter_context(model.intervene(edit, site, layer=layer))
            yield

    for site in _SITES:
        layers = site_layers(model, site, None)
        old = activations(model, verdicts(traps[picking], failing), -1, site, layers)
        new = activations(model, verdicts(traps, working), -1, site, layers)
        gains = ((new[:, picking] - old) * slopes[site]).mean(axis=1)
        if site == "heads":
            gains = gains.reshape(len(gains), head_count(model), -1).sum(2)
        order = np.argsort(-gains, axis=None)
        ranks = np.argsort(order).reshape(gains.shape)
        for index, unit in zip(*np.unravel_index(order[:4], gains.shape), strict=True):
            leaders.append((site, layers[index], unit, gains[index, unit]))
        edits = [
            (count, name, patched(site, new[:, ~picking], chosen))
            for count in _COUNTS
            for name, chosen in (("picked", ranks < count), ("random", rng.permuted(ranks < count, axis=1)))
        ]
        found = _right_under(model, traps[~picking], failing, [(0, "picked", ExitStack()), *edits])
        tables.append(found.rename(columns={"layer": "units"}).assign(site=site))
    return pd.DataFrame(leaders, columns=["site", "block", "unit", "gain"]), pd.concat(tables, ignore_index=True)
