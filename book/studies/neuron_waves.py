"""For "The neurons that add": where waves in the sum first appear, and which neurons make them by multiplying.

A neuron adds angles if the product-to-sum identity predicts most of its wave in a + b. Only waves with at least a
fifteenth of the strongest one's amplitude count.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from numlib.models import LanguageModel, Prompts, activations
from numlib.stats import bootstrap

from .cut_out_fit import Recording
from .cut_out_network import Network, adder
from .neuron_circuit import Circuit
from .neuron_formulas import term_name, waves

FAST_PERIODS = (100, 50, 10, 5)  # two of the tens, and two of the last digit
OPERANDS = ("larger", "smaller")
STRONG = 1 / 15  # of the strongest wave's amplitude; the parts of a weaker wave are mostly noise


def sources_of_the_sum(circuit: Circuit) -> pd.DataFrame:
    """For each block's attention and MLP: the share of its output's variance in fast waves of a + b.

    That is what they explain beyond the operands' waves. Half of the test sums are fitted, and half are scored.
    """
    pairs = circuit.test_pairs
    half = len(pairs) // 2
    designs = [waves(pairs, names, FAST_PERIODS).to_numpy() for names in (OPERANDS, (*OPERANDS, "a + b"))]
    rows = []
    for site in ("attention", "mlp"):
        outputs = activations(circuit.lm, circuit.test_prompts, site=site, layers=circuit.layers)
        for layer, output in zip(circuit.layers, outputs, strict=True):
            fitted, scored = np.split(output - output[:half].mean(axis=0), [half])
            errors = [
                ((scored - design[half:] @ np.linalg.lstsq(design[:half], fitted)[0]) ** 2).sum(axis=1)
                for design in designs
            ]
            share = ratio(errors[0] - errors[1], (scored**2).sum(axis=1), circuit.seed)
            rows.append({"layer": layer, "site": site, **share})
    return pd.DataFrame(rows)


def ratio(parts: np.ndarray, wholes: np.ndarray, seed: int) -> dict[str, float]:
    low, high = bootstrap(lambda weights: weights @ parts / (weights @ wholes), len(parts), seed)
    return {"n": len(parts), "share": parts.sum() / wholes.sum(), "low": float(low), "high": float(high)}


def phasors(pairs: np.ndarray, signal: np.ndarray, period: float) -> dict[str, complex]:
    """By variable, the wave of one period as a complex number c, which stands for Re(c · exp(2πi x / period))."""
    names = [*OPERANDS, "a + b", "larger − smaller"]
    design = waves(pairs, names, [period]).to_numpy()
    cos, sin = np.linalg.lstsq(design - design.mean(axis=0), signal - signal.mean())[0].reshape(-1, 2).T
    return dict(zip(names, cos - 1j * sin, strict=True))


def sum_from_product(first: dict[str, complex], second: dict[str, complex]) -> complex:
    """The wave in a + b that arises when two signals with waves in the operands are multiplied."""
    return (first["larger"] * second["smaller"] + first["smaller"] * second["larger"]) / 2


def read_inputs(
    lm: LanguageModel, prompts: Prompts, units: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Some neurons' gates and ups, each of shape (prompts, units), and the f for which a neuron is f(gate) × up."""
    network = Network(lm, prompts, units.layer.min())
    recording = Recording(network, prompts.table[["a", "b"]].to_numpy(), network.streams(prompts))
    gates = np.zeros((len(prompts), len(units)))
    ups = np.zeros_like(gates)
    for block, some in units.reset_index(drop=True).groupby("layer"):
        neurons = network.neurons(some)
        for name, inputs in (("gate", gates), ("up", ups)):
            inputs[:, some.index] = recording.readings(neurons, name) / recording.scale(block) + neurons.biases[name]
    return gates, ups, adder.OPENINGS[network.last.opening]


def clock(circuit: Circuit, described: pd.DataFrame) -> pd.DataFrame:
    """A row for each fast wave in a + b in a neuron's formula, with the shares of it that have each origin.

    `product` is what the identity predicts from the operands' waves, and `passed_on` came in as a wave in the sum. The
    `control` applies the identity to this neuron's gate and another's up. A neuron `adds` if a strong wave of it is
    mostly product.
    """
    gates, ups, open_gate = read_inputs(circuit.lm, circuit.test_prompts, circuit.neurons)
    fast_waves = [
        (rank, period)
        for rank, terms in enumerate(described.terms)
        for period in FAST_PERIODS
        if {term_name("a + b", period, function) for function in ("cos", "sin")} & set(terms)
    ]
    rng = np.random.default_rng(circuit.seed)
    rows = []
    for rank, period in fast_waves:
        other = rng.choice([other for other, _ in fast_waves if other != rank] or [rank - 1])
        gate = gates[:, rank]
        opening = open_gate(gate)
        up = ups[:, rank]
        in_output, in_gate, in_opening, in_up, in_other_up = (
            phasors(circuit.test_pairs, signal, period) for signal in (opening * up, gate, opening, up, ups[:, other])
        )
        slope = np.cov(opening, gate)[0, 1] / gate.var(ddof=1)
        product = sum_from_product(in_opening, in_up)
        passed_on = opening.mean() * in_up["a + b"] + up.mean() * slope * in_gate["a + b"]
        control = sum_from_product(in_opening, in_other_up)
        actual = in_output["a + b"]
        shares = [(part / actual).real for part in (product, passed_on, control)]
        rows.append((rank, described.layer[rank], period, abs(actual), abs(in_output["larger − smaller"]), *shares))

    columns = ["rank", "layer", "period", "sum_amplitude", "gap_amplitude", "product", "passed_on", "control"]
    table = pd.DataFrame(rows, columns=columns)  # there may be no such wave
    table["strong"] = table.sum_amplitude > STRONG * table.sum_amplitude.max()
    table["adds"] = table.strong & (table["product"] > 0.5)
    return table
