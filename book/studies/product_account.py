"""For "The slide rule": what picks the exact integer? `numlib measure products` tests the account on test values.

It takes the groups from `numlib measure product_groups`, or finds them itself. The predictions come last in its tables.

The model must have gated MLPs, and a token for each number below 1,000.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from numlib.runs import StudyRun, stored_for

from . import product_votes as votes
from .product_circuit import ProductCircuit
from .product_edits import GroupEdits
from .product_groups import groups_once
from .product_hybrids import kept_primes, score_hybrids
from .product_large import large_answers, large_pairs, score_wrong_answers
from .product_predictions import verdicts
from .shared import Tables, checksum
from .slide_rule_circuit import CIRCUIT, cached
from .slide_rule_turning import ALONE, NET, RANDOM

SPLIT = "test"


class ProductAccount:
    def __init__(self, circuit: ProductCircuit, groups: pd.DataFrame) -> None:
        self.circuit = circuit
        self.groups = groups
        self.seed = circuit.seed
        self.products = circuit.test_pairs.prod(axis=1)
        self.for_divisors = (groups.group == "divisors").to_numpy()

    def experiments(self) -> dict[str, Callable[[], pd.DataFrame]]:
        circuit = self.circuit
        edits = GroupEdits(circuit, self.groups)
        count = None if circuit.run.size == "full" and not circuit.run.samples else len(circuit.test_pairs)
        return {
            "formulas": self.formulas,
            "spectra": self.spectra,
            "fine-waves": self.without_fine_waves,
            "valuations": self.valuations,
            "remainders": self.remainders,
            "removed": edits.removed,
            "swapped": edits.swapped,
            "hybrid-answers": edits.hybrid_answers,
            "large-answers": lambda: large_answers(circuit.lm, large_pairs(SPLIT, count, self.seed), circuit.template),
        }

    def formulas(self) -> pd.DataFrame:
        pairs = np.vstack([self.circuit.fit_pairs, self.circuit.test_pairs])
        activations = np.vstack([self.circuit.fit_activations, self.circuit.test_activations])
        return votes.score_accounts(pairs, activations, SPLIT, self.groups, self.seed)

    def spectra(self) -> pd.DataFrame:
        usual_votes = self.circuit.votes * self.circuit.fit_activations.std(axis=0)[:, None]
        return votes.vote_spectra(usual_votes[self.for_divisors], SPLIT, self.seed)

    def without_fine_waves(self) -> pd.DataFrame:
        with self.circuit.ablation.keep(self.circuit.neurons):
            logits = self.circuit.test_logits()
        return votes.without_fine_waves(logits, self.products, self.groups.attrs["frequencies"])

    def scores(self) -> dict[str, np.ndarray]:
        """By source, how far each answer's logit is moved from its mean: (prompts, answers)."""
        activations = self.circuit.test_activations[:, self.for_divisors]
        sources = {"divisors": activations @ self.circuit.votes[self.for_divisors]}
        sources["whole model"] = self.circuit.test_logits()
        return {source: logits - logits.mean(axis=0) for source, logits in sources.items()}

    def valuations(self) -> pd.DataFrame:
        rows = [
            {"source": source, **votes.adding_of_valuations(scores, self.circuit.test_pairs, prime, self.seed)}
            for source, scores in self.scores().items()
            for prime in (2, 3)
        ]
        return pd.DataFrame(rows)

    def remainders(self) -> pd.DataFrame:
        tables = [
            votes.remainders(scores, self.products, self.seed).assign(source=source)
            for source, scores in self.scores().items()
        ]
        return pd.concat(tables, ignore_index=True)


def primes_under_turns(turns: pd.DataFrame) -> pd.DataFrame:
    """Which primes the wrong answers of the turning test keep. An answer of 1,000 or more takes several tokens."""
    turns = turns[turns.answer.notna()]
    is_net_turn = turns.edit.isin([NET, ALONE])
    is_one_token = turns.answer < 1000
    answers = {
        "net turns": turns[is_net_turn & is_one_token],
        "net turns, to 1,000 or more": turns[is_net_turn & ~is_one_token],
        "random edit": turns[(turns.edit == RANDOM) & is_one_token],
    }
    return pd.concat([kept_primes(table).assign(edit=edit) for edit, table in answers.items()], ignore_index=True)


def measure_products(run: StudyRun) -> Tables:
    circuit = ProductCircuit(run, SPLIT)
    template = circuit.fit_prompts.template
    groups = stored_for("products-groups", run.lm, template=run.template)
    if groups is None:
        groups = groups_once(run).head(CIRCUIT)
    groups_key = checksum(pd.util.hash_pandas_object(groups[["layer", "neuron", "group"]]))
    circuit.neurons = groups[["layer", "neuron"]]

    with cached(run.lm):
        tables = {
            name: run.step(compute, "products", name, groups_key, uses_lm=True)
            for name, compute in ProductAccount(circuit, groups).experiments().items()
        }
    tables["peaks"] = votes.peak_ranks(tables["spectra"], groups.attrs["frequencies"][:2])
    tables["hybrids"] = score_hybrids(tables["hybrid-answers"])
    turns = stored_for("slide-rule-turns", run.lm, template=run.template)
    if turns is not None:
        tables["kept-primes"] = primes_under_turns(turns[turns.template == template])
    tables["large"] = score_wrong_answers(tables["large-answers"])
    tables["predictions"] = verdicts(tables)
    for name, table in tables.items():
        table.attrs = run.lm.provenance() | {"template": template, "frequencies": groups.attrs["frequencies"]}
        yield f"products-{name}", table
