"""Turning attention heads down or up."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from numlib._base import NumlibError
from numlib.models import LanguageModel, places_of


def head_count(model: LanguageModel) -> int:
    return int(model._core.config.get_text_config().num_attention_heads)


@contextmanager
def scale_heads(model: LanguageModel, heads: Iterable[Any]) -> Iterator[LanguageModel]:
    """Multiply what some heads write, at every token of any text, inside a ``with`` block.

    ``heads`` lists (block, head, factor), counted from 0; a factor of 0 switches a head off. The weights themselves
    are edited, so ``model.save`` keeps the edit.
    """
    places, count = places_of(model, "heads"), head_count(model)
    with ExitStack() as undo:
        for each in heads:
            if (
                np.shape(each) != (3,)
                or each[0] not in places
                or each[1] not in range(count)
                or not np.isfinite(each[2])
            ):
                raise NumlibError(
                    f"Give (block, head, factor), with a block up to {max(places)} and a head up to {count - 1}, "
                    f"not {each!r:.60}."
                )
            block, head, factor = int(each[0]), int(each[1]), float(each[2])
            module = places[block].module
            weight = module._parameters.get("weight")
            if weight is None or weight.is_meta or not weight.is_floating_point():
                raise NumlibError(
                    f"The weights of {model.source} are offloaded, quantised or adapted. Load it plainly."
                )
            own = weight.data.chunk(count, int(isinstance(module, torch.nn.Linear)))[head]  # GPT-2's are rows
            undo.callback(own.copy_, own.clone())
            own *= factor
            model._edits.append(name := f"head-{block}.{head}×{factor:g}")
            undo.callback(model._edits.remove, name)
        yield model
