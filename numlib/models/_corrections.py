"""Corrections of the logits, made from the states of the same token."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from numlib._base import NumlibError
from numlib.models._layout import Layout

Adjust = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # states and logits, a row for each token: new logits


class Correction:
    """While it is attached, each call of the network gives corrected logits, whoever makes the call.

    The engine stops its passes before the head. It takes what was ``seen`` along, and calls ``adjust`` itself.
    """

    def __init__(self, layout: Layout, layers: Sequence[int], adjust: Adjust) -> None:
        if missing := [layer for layer in layers if layer not in layout.places]:
            raise NumlibError(f"The model's state {missing[0]} cannot be read while it runs. Use another model.")
        self._places, self.adjust = [layout.places[layer] for layer in layers], adjust
        self.width = sum(layout.widths[layer] or 0 for layer in layers)
        self.deferred = False
        self._seen: dict[int, torch.Tensor] = {}

    def seen(self, like: torch.Tensor) -> torch.Tensor:
        """The last pass's states side by side, at as many of its last tokens as ``like`` has."""
        states = [self._seen.pop(index)[:, -like.shape[1] :].to(like.device) for index in range(len(self._places))]
        return torch.cat(states, dim=-1)

    def _keep(self, index: int, state: torch.Tensor) -> torch.Tensor:
        self._seen[index] = state.detach()
        return state

    def _corrected(self, logits: torch.Tensor) -> torch.Tensor:
        return self.adjust(self.seen(logits).flatten(0, 1), logits.flatten(0, 1)).reshape(logits.shape)

    def _after_pass(self, _: Any, __: Any, output: Any) -> Any:
        if self.deferred:
            return output
        if isinstance(output, Mapping):
            output.logits = self._corrected(output["logits"])  # type: ignore[attr-defined]
            return output
        at = int(output[0].ndim == 0)  # after the loss, if there is one
        return (*output[:at], self._corrected(output[at]), *output[at + 1 :])

    @contextmanager
    def attached(self, network: torch.nn.Module) -> Iterator[None]:
        with ExitStack() as hooks:
            hooks.callback(self._seen.clear)
            for index, place in enumerate(self._places):
                hooks.enter_context(place.hooked(partial(self._keep, index)))
            hooks.enter_context(network.register_forward_hook(self._after_pass))
            yield


@contextmanager
def deferred(corrections: Sequence[Correction]) -> Iterator[None]:
    with ExitStack() as undo:
        for each in corrections:
            undo.callback(setattr, each, "deferred", False)
            each.deferred = True
        yield
