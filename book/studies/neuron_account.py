"""For "The neurons that add": taking a circuit apart.

`numlib measure neuron_account` says what the circuit's neurons compute, how they add, and why the model errs. It takes
the book's ranking if that was made with the same settings, and else that of `numlib measure neurons`. Before any
search, it says which experiments cannot apply to the model.

The model must have a token for each number below 1,000.
"""

import sys
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from numlib import NotApplicable
from numlib.models import activations, every_token, tokenize
from numlib.runs import StudyRun, stored_for
from numlib.stats import share
from numlib.tasks import evaluate

from .cut_out_network import Network
from .neuron_circuit import Circuit, circuit_of, search_once
from .neuron_errors import attention_in_errors, treat_errors, wrong_sums_with_donors
from .neuron_formulas import describe, packed
from .neuron_groups import hybrids, without_adding_neurons, without_each_group
from .neuron_heads import find_heads
from .neuron_waves import clock, sources_of_the_sum
from .shared import Tables, checksum
from .shared_model import operand_rows, spellings

DESCRIBED = 250  # of the ranking's first neurons: the circuit, and the next few, which the cut-out also takes
LIMIT_SUMS = 300


def limits(circuit: Circuit) -> pd.DataFrame:
    """Whether the circuit is still enough when earlier tokens are ablated too, and for larger operands."""
    lm = circuit.lm
    prompts = circuit.test_prompts[:LIMIT_SUMS]
    reference = tokenize(lm, circuit.fit_prompts[:LIMIT_SUMS])
    first_operand = min(reference.span(field)[0].min() for field in "ab")
    means = {
        layer: np.nanmean(activations(lm, reference, every_token(), "neurons", [layer])[0], axis=0)
        for layer in circuit.layers
    }

    def keep_circuit(states: torch.Tensor, rows: np.ndarray, layer: int, token: np.ndarray) -> np.ndarray:
        is_kept = np.isin(range(states.shape[1]), circuit.neurons.neuron[circuit.neurons.layer == layer])
        return np.where(is_kept | (token < first_operand)[:, None], states.numpy(), means[layer][token])

    rng = np.random.default_rng(circuit.seed)
    larger = rng.integers(500, 999, len(prompts))
    large_sums = circuit.prompts(rng.permuted(np.column_stack([larger, rng.integers(1, 1000 - larger)]), axis=1))
    at_every_token = lm.intervene(keep_circuit, "neurons", layer=circuit.layers, at=every_token())
    cases = {
        "at the last token": (prompts, circuit.ablation.keep(circuit.neurons)),
        "from the first operand on": (prompts, at_every_token),
        "an operand of 500 or more": (large_sums, circuit.ablation.keep(circuit.neurons)),
    }
    rows = []
    for case, (some, block) in cases.items():
        rows.append({"case": case, "units": "whole model", **share(circuit.ablation.is_right(some))})
        rows.append({"case": case, "units": "ranked", **circuit.accuracy(block, some)})
    return pd.DataFrame(rows)


class Account:
    """The experiments, in the order in which they build on each other. `tables` holds those that are done."""

    def __init__(self, circuit: Circuit, run: StudyRun) -> None:
        self.circuit = circuit
        self.run = run
        self.tables: dict[str, pd.DataFrame] = {}

    def experiments(self) -> dict[str, Callable[[], pd.DataFrame]]:
        circuit = self.circuit
        tables = self.tables
        return {
            "described": self.describe,
            "activations": lambda: packed(circuit.fit_pairs, self.fit_values),
            "heads": lambda: find_heads(circuit),
            "sources": lambda: sources_of_the_sum(circuit),
            "clock": lambda: clock(circuit, self.described),
            "adding": lambda: without_adding_neurons(circuit, tables["clock"]),
            "groups": lambda: without_each_group(circuit, self.described),
            "hybrids": lambda: hybrids(circuit, self.described),
            "limits": lambda: limits(circuit),
            "errors": lambda: treat_errors(circuit, self.grid, self.described, tables["heads"], operand_rows(self.run)),
            "attention": lambda: attention_in_errors(circuit, self.grid, tables["heads"]),
        }

    def left_out(self) -> dict[str, str]:
        """The experiments that cannot apply to this model, each with the reason. This needs no search."""
        lm = self.circuit.lm
        prompts = self.circuit.fit_prompts[:16]
        layers = self.circuit.layers
        if any(len(ids) > 1 for ids in spellings(lm, prompts)):
            raise NotApplicable(
                f"{lm.source} needs several tokens for some numbers below 1,000, so its circuit cannot be taken apart. "
                "`numlib measure neurons` still finds and tests it."
            )
        trials: dict[tuple[str, ...], Callable[[], Any]] = {
            ("sources",): lambda: activations(lm, prompts, site="attention", layers=layers),
            ("heads", "errors", "attention"): lambda: activations(lm, prompts, site="pattern", layers=layers),
            ("clock", "adding"): lambda: Network(lm, prompts, layers[0]),
            ("errors", "attention"): lambda: wrong_sums_with_donors(self.circuit, self.grid),
        }
        reasons: dict[str, str] = {}
        for names, trial in trials.items():
            try:
                trial()
            except NotApplicable as error:
                reasons |= dict.fromkeys(names, str(error).split(". ")[0].rstrip("."))
        return reasons

    @cached_property
    def fit_values(self) -> np.ndarray:
        circuit = self.circuit
        return activations(circuit.lm, circuit.fit_prompts, site="neurons", units=circuit.ranking.head(DESCRIBED))

    def describe(self) -> pd.DataFrame:
        """The formulas are fitted on the sums of the search, and scored on the test sums."""
        circuit = self.circuit
        units = circuit.ranking.head(DESCRIBED)[["layer", "neuron"]]
        test_values = activations(circuit.lm, circuit.test_prompts, site="neurons", units=units)
        values = np.vstack([self.fit_values, test_values])
        pairs = np.vstack([circuit.fit_pairs, circuit.test_pairs])
        is_test = np.arange(len(pairs)) >= len(circuit.fit_pairs)
        return units.join(describe(pairs, values, is_test, circuit.seed))

    @property
    def described(self) -> pd.DataFrame:
        """The circuit's own rows."""
        return self.tables["described"].head(len(self.circuit.neurons))

    @cached_property
    def grid(self) -> pd.DataFrame:
        circuit = self.circuit
        precomputed = stored_for("answers-add", circuit.lm, template=circuit.template)
        if precomputed is not None:
            return precomputed
        count = 25 * len(circuit.fit_pairs)
        ask_sums = partial(evaluate, circuit.lm, "add", count, circuit.template, seed=circuit.seed)
        return self.run.step(ask_sums, "neurons", "answers", uses_lm=True)


def ranking_of(circuit: Circuit, run: StudyRun) -> pd.DataFrame:
    ranking = stored_for("neurons-ranking", run.lm, template=run.template)
    if ranking is not None and (ranking.attrs["size"], ranking.attrs["seed"], {}) == (run.size, run.seed, run.samples):
        return ranking
    return search_once(circuit, run)


def measure_neuron_account(run: StudyRun) -> Tables:
    circuit = circuit_of(run)
    account = Account(circuit, run)
    with run.lm.cached():
        left_out = account.left_out()
        for name, reason in left_out.items():
            print(f"neurons-{name} will be left out: {reason}.", file=sys.stderr)
        circuit.ranking = ranking_of(circuit, run)
        inputs = checksum(*map(pd.util.hash_pandas_object, (circuit.ranking, account.grid)))
        for name, compute in account.experiments().items():
            if name not in left_out:
                account.tables[name] = run.step(compute, "neurons", name, inputs, uses_lm=True)
                yield f"neurons-{name}", circuit.with_provenance(account.tables[name])
