"""The experiments of "Following a number through the layers". They take any of the three tasks.

The probe is `SpectralProbe(penalty=0.03, standardise=True)`. It is fitted on four fifths of the values and tested on
the rest, and its intervals count the prompts that share a value as one cluster.

In patching, operands have three digits, and a donor has as many tokens as its prompt. The fits use neither the operands
nor the sums of the trials, and have at most a third as many terms as values.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from numlib import NotApplicable, NumlibError, plots
from numlib.analysis import StateFits, patch
from numlib.models import LanguageModel, Prompts, activations, every_token, tokenize
from numlib.probes import SpectralProbe, cross_validate, transfer_probe
from numlib.runs import progress
from numlib.stats import share
from numlib.tasks import arithmetic_prompts

from .shared_model import first_tokens

ANSWER_NAMES = {"add": "a + b", "sub": "a − b", "mul": "a × b"}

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

# The operands of a patching trial. Each task's answers then lie below 1000.
TRIAL_OPERANDS = {
    "add": {"a": np.arange(100, 500), "b": np.arange(100, 500)},
    "sub": {"a": np.arange(500, 1000), "b": np.arange(100, 400)},
    "mul": {"a": np.arange(10, 100), "b": np.arange(2, 10)},
}
HELD_OUT = 80  # operands, or answers, that the trials use and the fits never see
VALUES = np.arange(1000)


# What can be read


def state_probe(values: np.ndarray) -> SpectralProbe:
    """The spectral probe as `scan_layers` sets it, choosing among all the hundreds that the values reach."""
    candidates = np.arange((values.max() // 100 + 1) * 100)
    return SpectralProbe(penalty=0.03, standardise=True, candidates=candidates)


def read_states(lm: LanguageModel, prompts: Prompts, layers: Sequence[int]) -> dict[str, np.ndarray]:
    """The states at each operand's last token and at the prompt's end, each of shape (layers, prompts, width)."""
    tokenized = tokenize(lm, prompts)
    ends_of_operands = [tokenized.span(every_token(field, occurrence=0))[1] - 1 for field in "ab"]
    positions = np.stack([*ends_of_operands, np.full(len(prompts), -1)])
    # Three copies of a prompt share all their work, so they cost no more than one.
    states = activations(lm, tokenized.repeat(3), positions, layers=layers)
    return dict(zip(("a", "b", "end"), np.split(states, 3, axis=1), strict=True))


def within_layers(*data: Any, layers: Sequence[int], seed: int) -> pd.DataFrame:
    """`transfer_probe`, with each probe tested on the layer that it was fitted on."""
    table = transfer_probe(*data, across_layers=False, layers=layers, seed=seed)
    return table.rename(columns={"fitted": "layer"}).drop(columns="tested")


def probe_map(
    states: dict[str, np.ndarray], prompts: Prompts, task: str, layers: Sequence[int], seed: int
) -> pd.DataFrame:
    """How exactly the operands and the answer are read, at each position that can know them."""
    targets = {name: prompts.table[name].to_numpy() for name in "ab"}
    targets[ANSWER_NAMES[task]] = np.array(prompts.expected)
    parts = []
    for position, stack in states.items():
        if position == prompts.fields[0]:  # its state is the same in every prompt that has its value
            values, rows = np.unique(targets[position], return_index=True)
            cases = {position: (stack[:, rows], values)}
        else:
            cases = {target: (stack, values) for target, values in targets.items()}
        for target, data in cases.items():
            parts.append(within_layers(*data, layers=layers, seed=seed).assign(position=position, target=target))
    return pd.concat(parts, ignore_index=True)


def probe_beside_lens(
    lm: LanguageModel, prompts: Prompts, end_states: np.ndarray, layers: Sequence[int], seed: int
) -> pd.DataFrame:
    """The probe and the logit lens on the same held-out answers, both scored on the answer's first token.

    The control is the probe's readings, shuffled among the prompts. `attrs["probe_leads"]` is the
    earliest layer in which the probe's interval lies above both others, or None.
    """
    answers = np.array(prompts.expected)
    probe = state_probe(answers)
    token_of = np.array(first_tokens(lm, prompts, np.asarray(probe.candidates)))
    tokens = np.unique(token_of)
    last_layer = lm.num_blocks
    rows = []
    for layer, states in zip(progress(layers, "probe and lens"), end_states, strict=True):
        result = cross_validate(probe, states, answers, folds=5, seed=seed, max_folds=1)
        is_tested = np.isin(answers, result.values)
        lens_logits = lm.unembed(states[is_tested], tokens.tolist(), normalise=layer < last_layer)
        said = {
            "probe": token_of[result.predictions],
            "logit lens": tokens[lens_logits.argmax(axis=1)],
            "control": np.random.default_rng(seed).permutation(token_of[result.predictions]),
        }
        for method, first_token in said.items():
            hits = first_token == token_of[answers[is_tested]]
            rows.append({"layer": layer, "method": method, **share(hits, answers[is_tested])})

    table = pd.DataFrame(rows)
    best_other = table[table.method != "probe"].groupby("layer").high.max()
    leads = best_other.index[table[table.method == "probe"].low.to_numpy() > best_other]
    table.attrs["probe_leads"] = int(leads[0]) if len(leads) else None
    table.attrs["whole_answers"] = len(tokens) == len(token_of)
    return table


def transfer_to_sentences(
    lm: LanguageModel, prompts: Prompts, states: dict[str, np.ndarray], layers: Sequence[int], seed: int
) -> pd.DataFrame:
    """Read held-out values from everyday sentences, with a probe fitted on the operands or on other sentences."""
    operands = np.r_[prompts.table.a, prompts.table.b]
    operand_states = np.concatenate([states["a"], states["b"]], axis=1)
    rng = np.random.default_rng(seed)
    values = np.unique(operands)
    sentences = [f"{start}{value}" for value in values for start in rng.choice(SENTENCES, 2, replace=False)]
    sentence_values = np.repeat(values, 2)
    sentence_states = activations(lm, sentences, layers=layers)

    moved = within_layers(operand_states, operands, sentence_states, sentence_values, layers=layers, seed=seed)
    native = within_layers(sentence_states, sentence_values, layers=layers, seed=seed)
    control = moved.assign(accuracy=moved.control, low=moved.control_low, high=moved.control_high)
    methods = {"fitted on operands": moved, "fitted on sentences": native, "control": control}
    table = pd.concat([part.assign(method=method) for method, part in methods.items()], ignore_index=True)
    return table[["layer", "method", "n", "accuracy", "low", "high"]]


def transfer_map(table: pd.DataFrame) -> go.Figure:
    """How well each layer's probe reads the other layers, for a table from `transfer_probe`."""
    grid = table.pivot(index="fitted", columns="tested", values="accuracy")
    figure = plots.share_map(grid, "read exactly (%)", "tested on layer", "fitted on layer")
    return figure.update_layout(height=460, xaxis_nticks=8)


# Numbers of several tokens


def long_numbers(digits: int, count: int, seed: int) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """Numbers, their groups of three digits by name, and which numbers are for testing.

    Groups are cut from the left, as tokenizers cut them, and the last is always the last three
    digits. No group of a test number occurs in any training number.
    """
    if digits not in range(3, 10) or count < 100:
        raise NumlibError(f"Choose 3 to 9 digits and at least 100 numbers, not {digits} and {count}.")
    rng = np.random.default_rng(seed)
    drawn = pd.unique(rng.integers(10 ** (digits - 1), 10**digits, 200 * count))
    starts = sorted({*range(0, digits - 2, 3), digits - 3})
    groups = {f"digits {start + 1}–{start + 3}": drawn // 10 ** (digits - 3 - start) % 1000 for start in starts}
    is_held_out = np.isin(list(groups.values()), rng.permutation(VALUES)[:200])
    training = np.flatnonzero(~is_held_out.any(axis=0))[: count - count // 5]
    testing = np.flatnonzero(is_held_out.all(axis=0))[: count // 5]
    kept = np.r_[training, testing]
    return drawn[kept], {name: values[kept] for name, values in groups.items()}, np.isin(kept, testing)


def read_long_numbers(
    lm: LanguageModel, digits: int = 9, n: int = 3000, *, layers: Sequence[int] | None = None, seed: int = 0
) -> pd.DataFrame:
    """Read each group of three digits from the state at the number's last token, and so the whole number.

    The control is the last group with its values shuffled. `score` says how well a layer read the
    training numbers, so that a layer can be chosen without looking at the test.
    """
    layers = lm.layers if layers is None else layers
    numbers, groups, is_tested = long_numbers(digits, n, seed)
    stack = activations(lm, [f"The number {number}" for number in numbers], layers=layers)
    last_group = list(groups.values())[-1]
    targets = groups | {"control": np.random.default_rng([seed, 1]).permutation(VALUES)[last_group]}

    rows = []
    for layer, states in zip(progress(layers, "long numbers"), stack, strict=True):
        hits = {}
        scores = {}
        for part, values in targets.items():
            probe = state_probe(VALUES).fit(states[~is_tested], values[~is_tested])
            hits[part] = probe.predict(states[is_tested]) == values[is_tested]
            scores[part] = probe.loo_probability_
        hits["whole number"] = np.all([hits[part] for part in groups], axis=0)
        scores["whole number"] = float(np.prod([scores[part] for part in groups]))
        for part in [*groups, "whole number", "control"]:
            clusters = targets.get(part, last_group)[is_tested]
            rows.append({"layer": layer, "part": part, **share(hits[part], clusters), "score": scores[part]})
    return pd.DataFrame(rows)


# Does the answer obey?


def with_operands(task: str, template: str | None, operands: dict[str, np.ndarray]) -> Prompts:
    return arithmetic_prompts(task, pd.DataFrame(operands), template)


def trials(
    lm: LanguageModel, task: str, template: str | None, n: int, seed: int, few_answers: bool = False
) -> tuple[Prompts, Prompts]:
    """Prompts, and donors that differ from them in the first operand alone, and in the answer's first token."""
    first, second = dict.fromkeys(arithmetic_prompts(task, [(2, 1)], template).fields)
    ranges = TRIAL_OPERANDS[task]
    rng = np.random.default_rng(seed)
    pool = rng.choice(ranges[first], min(HELD_OUT, len(ranges[first])), replace=False)
    own, other = rng.choice(pool, (2, 20 * n))
    shared = rng.integers(ranges[second][0], ranges[second][-1] + 1, 20 * n)
    prompts = with_operands(task, template, {first: own, second: shared})
    donors = with_operands(task, template, {first: other, second: shared})

    tokenized = [tokenize(lm, side) for side in (prompts, donors)]
    own_length, other_length = ([len(ids) for ids in side.ids] for side in tokenized)
    own_start, other_start = ([ids[0] for ids in side.answer_ids()] for side in tokenized)
    is_usable = np.equal(own_length, other_length) & np.not_equal(own_start, other_start)
    if few_answers:
        is_usable &= np.isin(donors.expected, pd.unique(np.array(donors.expected)[is_usable])[:HELD_OUT])
    rows = np.flatnonzero(is_usable)[:n]
    if len(rows) < 2:
        raise NotApplicable(f"{lm.source} spells too few of these problems in equally many tokens.")
    return prompts[rows], donors[rows]


def spelt_so_far(lm: LanguageModel, prompts: Prompts) -> np.ndarray:
    """The value at each token of the first operand: 3, 34 and 347, or just 347, in the shape that `patch` uses."""
    tokenized = tokenize(lm, prompts)
    starts, stops = tokenized.span(every_token(prompts.fields[0], occurrence=0))
    longest = (stops - starts).max()
    values = np.empty((len(prompts), longest), dtype=np.int64)
    for row, ids in enumerate(tokenized.ids):
        for token in range(longest):
            text = lm.decode(ids[starts[row] : min(starts[row] + token + 1, stops[row])])
            values[row, token] = int(re.sub("[^0-9]", "", text) or 0)
    return values[:, 0] if longest == 1 else values


def patch_operand(
    lm: LanguageModel,
    task: str,
    layers: Sequence[int],
    n: int = 100,
    template: str | None = None,
    *,
    steer: bool = False,
    frequencies: int = 100,
    seed: int = 0,
) -> pd.DataFrame:
    """Replace the first operand's state by another operand's, or by a fit that never saw either.

    With `steer`, keep the state and add the step from its own fit to the other's. The control is
    then a step as long in a random direction.
    """
    prompts, donors = trials(lm, task, template, n, seed)
    first, second = dict.fromkeys(prompts.fields)
    operand = every_token(first, occurrence=0)
    every_value = tokenize(lm, with_operands(task, template, {first: VALUES, second: np.full(len(VALUES), 100)}))
    stack = activations(lm, every_value, every_value.span(operand)[1] - 1, layers=layers)
    states_by_value = dict(zip(layers, stack, strict=True))
    is_fitted = ~np.isin(VALUES, np.r_[prompts.table[first], donors.table[first]])
    own = spelt_so_far(lm, prompts)
    other = spelt_so_far(lm, donors)

    def stand_ins(layer: int, donor_states: np.ndarray) -> dict[str, np.ndarray]:
        fits = StateFits(states_by_value[layer][is_fitted], VALUES[is_fitted], frequencies, seed=seed)
        if not steer:
            return fits.stand_ins(donor_states, other)
        step = fits.spectral(other) - fits.spectral(own)
        direction = np.random.default_rng([seed, layer]).standard_normal(step.shape)
        direction /= np.linalg.norm(direction, axis=-1, keepdims=True)
        random_step = direction * np.linalg.norm(step, axis=-1, keepdims=True)
        own_states = states_by_value[layer][own]
        return {"steered": own_states + step, "control": own_states + random_step}

    return patch(lm, prompts, donors, operand, layers=layers, stand_ins=stand_ins, seed=seed)


def patch_answer(
    lm: LanguageModel,
    task: str,
    fitted: Prompts,
    end_states: dict[int, np.ndarray],
    n: int = 100,
    *,
    frequencies: int = 100,
    seed: int = 0,
) -> pd.DataFrame:
    """Patch the prompt's end with fits over the answer, made from the `fitted` prompts' states by layer.

    A fit is evaluated at the donor's true answer. So this shows what the later layers obey, and is
    no way to make a model calculate.
    """
    prompts, donors = trials(lm, task, str(fitted.template), n, seed, few_answers=True)
    answers = np.array(fitted.expected)
    is_fitted = ~np.isin(answers, donors.expected)

    def stand_ins(layer: int, donor_states: np.ndarray) -> dict[str, np.ndarray]:
        fits = StateFits(end_states[layer][is_fitted], answers[is_fitted], frequencies, seed=seed)
        return fits.stand_ins(donor_states, np.array(donors.expected))

    return patch(lm, prompts, donors, layers=list(end_states), stand_ins=stand_ins, seed=seed)
