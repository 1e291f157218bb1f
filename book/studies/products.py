"""The products that the studies of multiplication use, and their one split. This needs no torch.

The split is by a product's value, so 3 × 8, 8 × 3 and 4 × 6 fall on the same side. A quarter of the values are for the
test. The others are for development: most for training, and some for validation, on which settings are chosen.

Intervals treat a value as one sample.
"""

from typing import Any

import numpy as np
import pandas as pd

from numlib.models import Prompts
from numlib.stats import share
from numlib.tasks import arithmetic_prompts, make_pairs

from .shared import shuffled

TEMPLATE = "The result of {a} times {b} is "
OTHER_TEMPLATE = "Q: {a} * {b} = "

# A value's hash puts it into one of eight lots.
LOTS = {"test": (0, 1), "validation": (2,), "training": (3, 4, 5, 6, 7)}
LOTS["development"] = LOTS["validation"] + LOTS["training"]
LOTS["all"] = LOTS["test"] + LOTS["development"]


def in_split(values: Any, split: str) -> np.ndarray:
    """For each value of a product, of any size, whether it belongs to a split that `LOTS` names."""
    lots = pd.util.hash_array(np.atleast_1d(values).astype(np.uint64)) % 8
    return np.isin(lots, LOTS[split])


def product_pairs(split: str, count: int | None = None, seed: int = 0) -> np.ndarray:
    """Factors above 1 of a split's products below 1,000, shuffled: (pairs, 2). A small sample starts a larger one."""
    pairs = make_pairs("mul")
    pairs = pairs[pairs.min(axis=1) > 1]
    return shuffled(pairs[in_split(pairs.prod(axis=1), split)], seed)[:count]


def product_prompts(pairs: np.ndarray, template: str | None = None) -> Prompts:
    return arithmetic_prompts("mul", pairs, template or TEMPLATE)


def share_by_value(hits: Any, values: Any, name: str = "accuracy") -> dict[str, Any]:
    """The share of hits, with an interval that takes whole values as the units that were sampled."""
    values = np.asarray(values)
    return share(np.asarray(hits, dtype=bool), values, name) | {"product_values": len(np.unique(values))}
