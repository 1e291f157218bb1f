"""Running prompts with a user's edits of their activations.

A token that is to be edited gets an id beyond the vocabulary, which says both what token it is and whose. So
batching keeps it apart from its twins in other prompts, and everything that runs token ids runs edited ones too.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from numlib._base import NumlibError, as_array
from numlib.models._layout import Place
from numlib.models._model import LanguageModel
from numlib.models._prompter import At, Encoded
from numlib.models._sites import by_token, never_called, places_of, site_layers


@dataclass(frozen=True, eq=False)
class Intervention:
    fn: Callable[[torch.Tensor, np.ndarray], Any]
    site: str
    layer: int
    at: At
    place: Place

    def __str__(self) -> str:
        return f"an intervention on {self.site} {self.layer}"


def _takes_two_arguments(fn: Any) -> bool:
    try:
        inspect.signature(fn).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # a built-in function does not say
        pass
    return True


@contextmanager
def intervening(model: LanguageModel, fn: Any, site: str, layer: int, at: At) -> Iterator[LanguageModel]:
    if not _takes_two_arguments(fn) or np.ndim(layer) or layer is None:
        raise NumlibError("Give a function fn(states, rows) and one layer. For several layers, nest the blocks.")
    (layer,) = site_layers(model, site, layer)
    model._interventions.append(added := Intervention(fn, site, layer, at, places_of(model, site)[layer]))
    try:
        yield model
    finally:
        model._interventions.remove(added)


@contextmanager
def intervened(prompts: Encoded, reaches_all: bool = True) -> Iterator[list[list[int]]]:
    """Yield the prompts' tokens in the form in which, inside this block, the model's interventions apply to them.

    Unless the work ``reaches_all`` tokens and layers, an intervention may rightly never be called.
    """
    model = prompts.model
    if not model._interventions:
        with model._bypassing_interventions():  # so that any correction applies
            yield prompts.tokens
        return
    marks = _Marks(prompts)
    with ExitStack() as hooks, model._bypassing_interventions():
        hooks.enter_context(model._core.register_forward_pre_hook(marks.take_off, with_kwargs=True, prepend=True))
        for index, each in enumerate(model._interventions):
            hooks.enter_context(each.place.hooked(partial(marks.edit, index)))
        yield marks.tokens
    if reaches_all and not all(marks.results):
        raise never_called(model)


class _Marks:
    """Mark 1 + prompt × interventions + i stands for the token of that prompt which intervention i edits.

    A token that several interventions edit carries the mark of the first.
    """

    def __init__(self, prompts: Encoded) -> None:
        self._prompts, self._all = prompts, list(prompts.model._interventions)
        self._size = prompts.model._core.get_input_embeddings().weight.shape[0]
        positions = np.column_stack([prompts.positions(each.at) for each in self._all])
        self._edited_by = (positions[:, :, None] == positions[:, None, :]).reshape(-1, len(self._all))  # by mark
        self.tokens = [list(each) for each in prompts.tokens]
        for mark, position in enumerate(positions.ravel().tolist()):
            if (tokens := self.tokens[mark // len(self._all)])[position] < self._size:
                tokens[position] += self._size * (1 + mark)
        # A prompt may be run again, as for each new token. It then gets the same edit, even from a random function.
        self.results: list[dict[int, torch.Tensor]] = [{} for _ in self._all]

    def take_off(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        self._in_batch = (kwargs["input_ids"] // self._size).cpu() - 1
        return args, kwargs | {"input_ids": kwargs["input_ids"] % self._size}

    def edit(self, index: int, tensor: torch.Tensor) -> torch.Tensor:
        marks, results = self._in_batch.numpy(), self.results[index]
        rows, columns = np.nonzero((marks >= 0) & self._edited_by[marks, index])
        if not len(rows):
            return tensor
        owners = marks[rows, columns] // len(self._all)
        states = by_token(self._prompts.model, tensor, self._in_batch.shape).clone()
        if fresh := [i for i in np.unique(owners, return_index=True)[1].tolist() if owners[i] not in results]:
            given = states[rows[fresh], columns[fresh]].float().cpu()
            returned = self._all[index].fn(given, self._prompts.rows[owners[fresh]])
            results.update(zip(owners[fresh].tolist(), _checked(returned, given.shape), strict=True))
        states[rows, columns] = torch.stack([results[owner] for owner in owners.tolist()]).to(states)
        return states.reshape(tensor.shape)


def _checked(returned: Any, shape: torch.Size) -> torch.Tensor:
    """One vector serves for all the prompts."""
    array = as_array(returned)
    if array.dtype.kind not in "fiu" or array.shape not in (shape, shape[1:]):
        got = "nothing" if returned is None else f"the shape {array.shape}"
        raise NumlibError(
            f"The intervention was given states of shape {tuple(shape)}, and returned {got}. "
            "Return new states of that shape; `rows` says which prompts they belong to."
        )
    if not np.isfinite(array).all():
        raise NumlibError("The intervention returned NaN or infinity. Check it for a division by zero.")
    return torch.tensor(np.array(array, dtype=np.float32)).expand(shape)
