"""Patching a sum's operand or result with fits of its waves."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from numlib._base import NumlibError
from numlib._book.addition.fits import Fits
from numlib._book.addition.sums import SumStates, first_tokens
from numlib.analysis import at_random, follow, patch, put
from numlib.models import LanguageModel, Prompter, Prompts, activations, chosen_layers, places_of
from numlib.tasks import arithmetic_prompts

MAX_TRIALS = 2000
_VALUES = np.arange(1000)
_HELD_OUT = 80  # operands, or sums, that the trials use and the fits never see


def _sums(template: str | None, first: np.ndarray, second: np.ndarray) -> Prompts:
    """``first`` is the operand that comes first in the text."""
    as_written = arithmetic_prompts("add", [(1, 1)], template).fields[0] == "a"
    return arithmetic_prompts("add", np.column_stack([first, second] if as_written else [second, first]), template)


def _trials(model: LanguageModel, template: str | None, n: int, seed: int, few_sums: bool = False) -> list[Prompts]:
    """Prompts, and donors that differ from them in the first operand alone, and in the answer's first token."""
    if not 2 <= n <= MAX_TRIALS:
        raise NumlibError(f"Choose from 2 to {MAX_TRIALS:,} trials, not {n}.")
    rng = np.random.default_rng(seed)
    own, other = rng.choice(rng.choice(np.arange(100, 500), _HELD_OUT, replace=False), (2, 20 * n))
    second = rng.integers(100, 500, 20 * n)
    if few_sums:
        second = rng.choice(rng.choice(np.arange(500, 750), _HELD_OUT, replace=False), 20 * n) - other
    both = [_sums(template, first, second) for first in (own, other)]
    starts = [first_tokens(model, template, first + second) for first in (own, other)]
    lengths = [np.array([*map(len, Prompter(model, each).encode().tokens)]) for each in both]
    keep = np.flatnonzero((lengths[0] == lengths[1]) & (starts[0] != starts[1]) & (second < 500))[:n]
    if len(keep) < 2:
        raise NumlibError(f"{model.source} spells too few of these sums in equally many tokens.")
    return [each[keep] for each in both]


def _patchable(model: LanguageModel) -> list[int]:
    """The states that a block reads."""
    return [layer for layer, place in places_of(model, "residual").items() if place.is_input]


def _first_operand(model: LanguageModel, prompts: Prompts) -> np.ndarray:
    """The positions of its tokens, and the value spelt so far at each: 3, 34 and 347, or just 347.

    The shape is (2, most tokens, prompts). An operand with fewer tokens repeats its last.
    """
    encoded = Prompter(model, prompts).encode()
    places = encoded.field_tokens(prompts.fields[0], occurrence=0)
    padded = np.array([np.pad(each, (0, max(map(len, places)) - len(each)), "edge") for each in places])
    spelt = [
        [int(re.findall("[0-9]+", model._decode(tokens[each[0] : place + 1]))[0]) for place in each]
        for tokens, each in zip(encoded.tokens, padded, strict=True)
    ]
    return np.array([padded.T, np.transpose(spelt)])


def _as_released(table: pd.DataFrame, uses_answer: bool) -> pd.DataFrame:
    table.attrs |= {"ceiling": float(table.ceiling[0]), "uses_answer": uses_answer}
    return table.drop(columns=["shift", "ceiling"])


def _on_operand(
    model: LanguageModel, layers: Any, n: int, template: str | None, frequencies: int, seed: int, steer: bool
) -> pd.DataFrame:
    wanted = chosen_layers(model, layers, _patchable(model))
    prompts, donors = _trials(model, template, n, seed)
    every = _sums(template, _VALUES, np.full(len(_VALUES), 100))
    table = activations(model, every, _first_operand(model, every)[0, -1], layers=wanted)
    (places, own), (_, other) = _first_operand(model, prompts), _first_operand(model, donors)
    train, own, other = ~np.isin(_VALUES, np.r_[own[-1], other[-1]]), own.ravel(), other.ravel()

    def replacements(layer: int) -> dict[str, np.ndarray]:
        x = table[wanted.index(layer)]
        fits = Fits(x[train], _VALUES[train], frequencies, seed)
        if not steer:
            return fits.stand_ins(x[other], other)
        step = np.subtract(*np.split(fits.spectral(np.r_[other, own]), 2))
        return {"steered": x[own] + step, "control": x[own] + at_random(step, [seed, layer])}

    @contextmanager
    def at_each_token(layer: int, states: np.ndarray) -> Iterator[None]:
        with ExitStack() as stack:
            for at, new in zip(places, np.split(states, len(places)), strict=True):
                stack.enter_context(model.intervene(partial(put, new), layer=layer, at=at))
            yield

    edits = ((layer, name, at_each_token(layer, new)) for layer in wanted for name, new in replacements(layer).items())
    return _as_released(follow(model, prompts, donors, edits, len(wanted) * (2 if steer else 6)), uses_answer=False)


def patch_operand(
    model: LanguageModel,
    layers: Sequence[int] | None = None,
    n: int = 100,
    template: str | None = None,
    *,
    frequencies: int = 100,
    seed: int = 0,
) -> pd.DataFrame:
    """Replace the first operand's state by that of another operand, or by a stand-in for it, in ``n`` sums.

    Two stand-ins are fits, made without the operands in use. The helix is a line with periods 2, 5, 10 and 100, and
    the spectral fit is a line with the strongest ``frequencies``. Each has a rival: the donor's true state, cut down
    to as many principal components as the fit has terms. The control is a spectral fit to shuffled values.
    An operand of several tokens is patched at each. ``template`` is as for :func:`numlib.tasks.evaluate`.

    Returns
    -------
    pandas.DataFrame
        For each ``layer`` and ``method``: the share of ``n`` answers that ``follows`` the donor, with its 95%
        interval ``low``, ``high``; the share that ``stays``; and how far the logit difference of the two sums
        ``moved``, where 1 is all the way. ``attrs["ceiling"]`` is the accuracy on the donors' own prompts, and
        ``attrs["uses_answer"]`` says whether a true sum went into the patch.
    """
    return _on_operand(model, layers, n, template, frequencies, seed, steer=False)


def steer_operand(
    model: LanguageModel,
    layers: Sequence[int] | None = None,
    n: int = 100,
    template: str | None = None,
    *,
    frequencies: int = 100,
    seed: int = 0,
) -> pd.DataFrame:
    """Add to the first operand's state the spectral fit of another value, less that of its own.

    The control is a step as long in a random direction. The arguments and result are as for :func:`patch_operand`.
    """
    return _on_operand(model, layers, n, template, frequencies, seed, steer=True)


def patch_sum(
    states: SumStates, layers: Sequence[int] | None = None, n: int = 100, *, frequencies: int = 100, seed: int = 0
) -> pd.DataFrame:
    """As :func:`patch_operand`, at the prompt's end, with fits over a + b on ``states``.

    **This uses the true answer**: a fit is evaluated at the donor's sum. It shows what the later layers obey,
    and is no way to make a model add.
    """
    model, y = states._model, states._values("a + b")
    inner = [layer for layer in states.layers if layer in _patchable(model)]
    wanted = inner if layers is None else chosen_layers(model, layers, _patchable(model))
    if not wanted or not set(wanted) <= set(inner):
        raise NumlibError(f"These states allow patching the layers {inner}. Choose among them, or collect others.")
    prompts, donors = _trials(model, states._template, n, seed, few_sums=True)
    train = ~np.isin(y, donors.expected)

    def stand_ins(layer: int, true_states: np.ndarray) -> dict[str, np.ndarray]:
        fits = Fits(states.states["end"][states.layers.index(layer)][train], y[train], frequencies, seed)
        return fits.stand_ins(true_states, np.array(donors.expected))

    return _as_released(patch(model, prompts, donors, layers=wanted, stand_ins=stand_ins), uses_answer=True)
