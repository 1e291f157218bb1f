"""Asking the same prompts again and again: each pass skips the blocks below its first edit."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from numlib.models._batches import Batch
from numlib.models._cpu import replace_forward, tuned_for_cpu
from numlib.models._layout import Place, block_input
from numlib.models._model import LanguageModel


@contextmanager
def steady(model: LanguageModel, prompts: int = 0) -> Iterator[None]:
    """For about so many ``prompts`` in all, during which only `using` and `intervene` change the model."""
    before, model._kept = model._kept, {}
    try:
        with tuned_for_cpu(model, prompts):
            yield
    finally:
        model._kept = before


@contextmanager
def passed_over(blocks: list[torch.nn.Module]) -> Iterator[None]:
    with ExitStack() as undo:
        for block in blocks:
            replace_forward(block, lambda *args, **kwargs: block_input(args, kwargs), undo)
        yield


@contextmanager
def resumed(model: LanguageModel, batch: Batch) -> Iterator[None]:
    """Start a pass from the state that this batch kept, and keep the last state that no intervention has reached.

    So a scan that moves up through the layers holds one layer's states at a time.
    """
    if (kept := model._kept) is None or model._corrections:  # which read the blocks that would be skipped
        yield
        return
    blocks, inputs = model._layout.blocks, batch.inputs
    first_edited = min([len(blocks) - 1, *(each.layer for each in model._interventions)])
    rows_in_use = tuple(edit.split()[0] for edit in model._edits)  # whether or not the head is edited too
    key = rows_in_use, *(str(inputs[name].tolist()) for name in ("input_ids", "position_ids") if name in inputs)

    def keep(state: torch.Tensor) -> torch.Tensor:
        kept[key] = first_edited, state
        return state

    with ExitStack() as undo:
        undo.enter_context(Place(blocks[first_edited], is_input=True).hooked(keep, first=True))
        if key in kept and kept[key][0] <= first_edited:
            start, state = kept[key]
            undo.enter_context(Place(blocks[start], is_input=True).hooked(lambda _: state, first=True))
            undo.enter_context(passed_over(blocks[:start]))
        yield
