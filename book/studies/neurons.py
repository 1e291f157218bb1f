"""The experiments of "The neurons that add".

`numlib measure neurons` finds a circuit in any decoder, and tests it. With `--size full` it also checks the search
itself. neuron_account.py then takes the circuit apart.

The search gives each neuron a score, starting from its gradient attribution. It turns the scores into a soft mask that
keeps a given number of neurons, and holds the rest at their means. At full size it trains the scores for 400 steps to
make the right answer likely. Each step tries budgets from 50 to 800 neurons, so one ranking serves all those sizes.
"""

from functools import partial

import numpy as np
import pandas as pd
import torch

from numlib.analysis import Ablation
from numlib.models import LanguageModel, Prompts, activations, load_model
from numlib.runs import StudyRun, progress
from numlib.tasks import arithmetic_prompts

from .neuron_circuit import Circuit, circuit_of, drawn, search_once
from .neuron_circuit import searched_blocks as searched_blocks  # for the chapter
from .neuron_formulas import packed
from .shared import Tables
from .training import tiny_language_model

SIZES = (25, 50, 100, 200, 400, 800)
SEEDS = 3
OTHER_TEMPLATE = "Q: {a} + {b} = "


# Is there a small circuit?


def sufficiency(circuit: Circuit) -> pd.DataFrame:
    """Accuracy against the number of neurons kept, for the mask, for plain attribution and for random sets."""
    sizes = [size for size in SIZES if size <= len(circuit.ranking)]
    table = circuit.ablation.curve(circuit.test_prompts, circuit.ranking, sizes, seed=circuit.seed)
    by_attribution = circuit.search(method="attribution")
    rows = [
        {"units": "attribution", "size": size, **circuit.accuracy(circuit.ablation.keep(by_attribution.head(size)))}
        for size in progress(sizes, "attribution")
    ]
    table = pd.concat([table.replace("ranked", "learned mask"), pd.DataFrame(rows)], ignore_index=True)
    table.attrs = {"first_block": circuit.layers[0], "last_block": circuit.layers[-1], "steps": circuit.steps}
    table.attrs["searched_sums"] = len(circuit.fit_pairs)
    return table


def necessity(circuit: Circuit) -> pd.DataFrame:
    sizes = [len(circuit.neurons)]
    return circuit.ablation.curve(circuit.test_prompts, circuit.neurons, sizes, remove=True, seed=circuit.seed)


def circuit_activations(lm: LanguageModel, neurons: pd.DataFrame, prompts: Prompts) -> pd.DataFrame:
    """The neurons' activations for each sum, in the form of the stored table `neurons-activations`."""
    values = activations(lm, prompts, site="neurons", units=neurons)
    table = packed(prompts.table[["a", "b"]].to_numpy(), values)
    table.attrs |= lm.provenance()
    return table


# Could the mask have made it up?


def overlap(first: pd.DataFrame, second: pd.DataFrame, size: int) -> float:
    """The share of one ranking's first neurons that are among another's."""
    return len(first.head(size).merge(second.head(size), on=["layer", "neuron"])) / size


def other_searches(circuit: Circuit) -> pd.DataFrame:
    """The same search with other seeds, one for 100 neurons alone, and one toward answers that are 10 too large."""

    def ten_too_large(pairs: np.ndarray) -> Prompts:
        pairs = pairs[pairs.sum(axis=1) < 990]
        table = pd.DataFrame(pairs, columns=["a", "b"])
        return Prompts(table, circuit.fit_prompts.template, pairs.sum(axis=1) + 10)

    searches = {f"seed {circuit.seed}": (circuit.ranking, circuit.test_prompts)}
    for seed in range(circuit.seed + 1, circuit.seed + SEEDS):
        searches[f"seed {seed}"] = circuit.search(seed=seed), circuit.test_prompts
    searches["trained for 100"] = (circuit.search(sizes=(80, 130), steps=circuit.steps * 3 // 4), circuit.test_prompts)
    searches["toward a + b + 10"] = (
        circuit.search(ten_too_large(circuit.fit_pairs)),
        ten_too_large(circuit.test_pairs),
    )

    rows = []
    for name, (ranking, prompts) in progress(searches.items(), "other searches"):
        for size in (100, 200, 400):
            accuracy = circuit.accuracy(circuit.ablation.keep(ranking.head(size)), prompts)
            rows.append({"search": name, "size": size, **accuracy, "overlap": overlap(ranking, circuit.ranking, size)})
    return pd.DataFrame(rows)


def resampled(circuit: Circuit) -> pd.DataFrame:
    """Accuracy when the other neurons act as for another sum, which pulls toward a rival answer."""
    others = circuit.prompts(np.roll(circuit.test_pairs, 1, axis=0))
    ablation = Ablation(circuit.lm, others, circuit.layers, paired=True, exact_tokens=True)
    sizes = [size for size in (200, 400, 800, 1600) if size <= len(circuit.ranking)] or None
    return ablation.curve(circuit.test_prompts, circuit.ranking, sizes, seed=circuit.seed)


def elsewhere(circuit: Circuit) -> pd.DataFrame:
    """The circuit of sums, on another template and on differences. The means are those of the new prompts."""
    count = max(len(circuit.test_pairs) * 2 // 5, 2)
    cases = {"sums, another template": ("add", OTHER_TEMPLATE), "differences": ("sub", None)}
    tables = []
    for name, (task, template) in cases.items():
        reference = arithmetic_prompts(task, drawn(task, "development", count, circuit.seed), template)
        prompts = arithmetic_prompts(task, drawn(task, "test", count, circuit.seed), template)
        ablation = Ablation(circuit.lm, reference, circuit.layers, exact_tokens=True)
        for test in ("kept", "removed"):
            table = ablation.curve(prompts, circuit.neurons, [len(circuit.neurons)], remove=test == "removed")
            tables.append(table.assign(prompts=name, test=test))
    return pd.concat(tables, ignore_index=True)


def measure_neurons(run: StudyRun) -> Tables:
    circuit = circuit_of(run)
    experiments = {"sufficiency": sufficiency, "necessity": necessity}
    if run.size == "full":
        experiments |= {"searches": other_searches, "resampled": resampled, "elsewhere": elsewhere}
    with run.lm.cached():
        circuit.ranking = search_once(circuit, run)
        yield "neurons-ranking", circuit.with_provenance(circuit.ranking)
        for name, experiment in experiments.items():
            table = run.step(partial(experiment, circuit), "neurons", name, uses_lm=True)
            yield f"neurons-{name}", circuit.with_provenance(table)


# For the chapter


def planted_model(seed: int) -> tuple[LanguageModel, pd.DataFrame]:
    """A tiny Llama that says n mod 5 after a number n, and the ten of its 256 neurons that do it.

    A neuron of block 0 notices each remainder, and one of block 1 turns that into the answer. The other neurons are
    just as active, but write where nothing reads.
    """
    network, tokenizer = tiny_language_model(seed)
    embeddings = network.model.embed_tokens.weight
    head = network.lm_head.weight = torch.nn.Parameter(torch.zeros_like(embeddings))
    axes = torch.eye(embeddings.shape[1])
    rng = np.random.default_rng(seed)
    planted = []
    with torch.no_grad():
        embeddings[:, :15] = 0  # five axes for the input, five for the middle, and five for the answer
        embeddings[:100, :5] = 0.2 * axes[np.arange(100) % 5, :5]
        head[:5] = axes[10:15]
        for layer, block in enumerate(network.model.layers):
            block.self_attn.o_proj.weight.zero_()
            block.mlp.down_proj.weight[:15] = 0
            block.mlp.down_proj.weight *= 0.01
            block.mlp.gate_proj.weight *= 20
            block.mlp.up_proj.weight *= 20
            for remainder, neuron in enumerate(rng.choice(128, 5, replace=False)):
                block.mlp.gate_proj.weight[neuron] = axes[5 * layer + remainder]
                block.mlp.up_proj.weight[neuron] = axes[5 * layer + remainder]
                block.mlp.down_proj.weight[:, neuron] = 0.02 * axes[5 * (layer + 1) + remainder]
                planted.append((layer, neuron))
    return load_model(network, tokenizer=tokenizer), pd.DataFrame(planted, columns=["layer", "neuron"])
