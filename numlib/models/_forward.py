"""The next token. Where the architecture allows, it is found in two halves: the head's input, then the logits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from accelerate.utils import align_module_device

from numlib.models._batches import Batch, Tokens, check_finite, run_batches, shrink, takes_shortcuts
from numlib.models._corrections import deferred
from numlib.models._cpu import tuned_head
from numlib.models._custom import is_customised
from numlib.models._model import LanguageModel
from numlib.models._steady import passed_over, resumed

_RESCORED = 8
# On a CPU, logits come in parts of this many, which fit in 32 MB. The allocator can reuse such a block, but takes a
# larger one fresh from the system each time, and those page faults can cost more than the product.
_CPU_LOGITS = 7_000_000


class _Reached(Exception):
    """Carries the head's input out of a forward pass, so that no logits are computed."""


def head_input(model: LanguageModel, **inputs: Any) -> torch.Tensor:
    """A forward pass as far as the head: its input, of shape (rows, tokens, width), then what any corrections need."""

    def stop(_: Any, args: tuple[torch.Tensor, ...]) -> None:
        raise _Reached(args[0])

    try:
        with model._core.get_output_embeddings().register_forward_pre_hook(stop):
            model._run(**inputs)
    except _Reached as reached:
        states = reached.args[0]
        return (
            torch.cat([states, *(each.seen(states) for each in model._corrections)], -1)
            if model._corrections
            else states
        )
    raise RuntimeError(f"{model.source} never called its output head.")


@torch.no_grad()
def final_states(model: LanguageModel, sequences: Sequence[Tokens], packed: bool | None = None) -> torch.Tensor | None:
    """The head's input at each sequence's last token, for :func:`choose`; None if the model must be run whole."""
    if not takes_shortcuts(model):
        return None

    def run(batch: Batch) -> torch.Tensor:
        with resumed(model, batch):
            return head_input(model, **batch.inputs)[batch.rows, batch.columns]

    return _in_order(model, sequences, run, packed)


def _in_order(
    model: LanguageModel, sequences: Sequence[Tokens], run: Callable[[Batch], torch.Tensor], packed: bool | None
) -> torch.Tensor:
    members, results = zip(*run_batches(model, sequences, run, packed), strict=True)
    return torch.cat(results)[torch.tensor([i for part in members for i in part]).argsort()]


def last_logits(model: LanguageModel, batch: Batch) -> torch.Tensor:
    """Float32 logits for the token after each of a batch's sequences."""
    if takes_shortcuts(model):
        return logits_from(model, head_input(model, **batch.inputs)[batch.rows, batch.columns])
    with rescoring(model):
        return model._run(**batch.inputs, last_only=True).logits[:, -1].float()


@torch.no_grad()
def _from_next_logits(
    model: LanguageModel, sequences: Sequence[Tokens], tokens: np.ndarray, read: Callable[..., list[torch.Tensor]]
) -> np.ndarray:
    """The columns that ``read`` makes of the logits after each sequence, and of those of its row of ``tokens``."""

    def columns(logits: torch.Tensor, members: Any) -> torch.Tensor:
        check_finite(model, logits.amax(-1).cpu().numpy(), "logits")
        some = logits.gather(1, torch.tensor(tokens[members], device=logits.device))
        return torch.column_stack([each.cpu().double() for each in read(logits, some)])

    if (states := final_states(model, sequences)) is None:
        return _in_order(
            model, sequences, lambda batch: columns(last_logits(model, batch), batch.members), None
        ).numpy()
    return _through_head(model, states, columns).numpy()


def next_logits(model: LanguageModel, sequences: Sequence[Tokens], tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The greedy token after each sequence, and the logits there of its row of ``tokens``."""
    found = _from_next_logits(model, sequences, tokens, lambda logits, some: [logits.max(-1).indices, some])
    return found[:, 0].astype(np.int64), found[:, 1:]


def next_ranks(model: LanguageModel, sequences: Sequence[Tokens], tokens: Sequence[int]) -> np.ndarray:
    """The place of each sequence's token among the model's choices after it, from 1."""
    above = _from_next_logits(model, sequences, np.c_[tokens], lambda logits, own: [(logits > own).sum(-1)])
    return 1 + above[:, 0].astype(np.int64)


@torch.no_grad()
def states_and_choices(
    model: LanguageModel, sequences: Sequence[Tokens], layers: Sequence[int], tokens: np.ndarray
) -> list[np.ndarray]:
    """After each sequence: the layers' joined states, the ``tokens``' log-probabilities, and the best other's."""
    latest: list[torch.Tensor] = []

    def note(states: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        latest[:] = [states]
        return logits

    def columns(logits: torch.Tensor, _: Any = None) -> torch.Tensor:
        logits, ids = logits.log_softmax(-1), torch.tensor(tokens, device=logits.device)
        states = latest[0].reshape(len(logits), -1, latest[0].shape[1])[:, -1].float()
        found = torch.column_stack([states, logits[:, ids], logits.index_fill(1, ids, -1e30).amax(1)]).cpu()
        check_finite(model, found.numpy(), "logits")
        return found

    with model._corrected(layers, note), model._bypassing_interventions():
        if (states := final_states(model, sequences)) is None:
            found = _in_order(model, sequences, lambda batch: columns(last_logits(model, batch)), None)
        else:
            found = _through_head(model, states, columns)
    return [each.contiguous().numpy() for each in (*found[:, :-1].tensor_split([-len(tokens)], dim=1), found[:, -1])]


@torch.no_grad()
def next_tokens(
    model: LanguageModel, sequences: Sequence[Tokens], packed: bool | None = None
) -> tuple[list[int], list[float]]:
    """The greedy token after each sequence, and its probability."""
    if (states := final_states(model, sequences, packed)) is not None:
        return choose(model, states)
    best = _in_order(model, sequences, lambda batch: _best(model, last_logits(model, batch)), packed)
    return best[:, 0].long().tolist(), best[:, 1].tolist()


def _best(model: LanguageModel, logits: torch.Tensor) -> torch.Tensor:
    """For each row of logits, which it overwrites: the largest one's index and probability."""
    best = logits.max(-1)
    chances = logits.sub_(best.values[:, None]).exp_().sum(-1).reciprocal().cpu()
    check_finite(model, chances.numpy(), "logits")
    return torch.stack([best.indices.cpu().double(), chances.double()], dim=1)


@contextmanager
def rescoring(model: LanguageModel) -> Iterator[None]:
    """Give the leading tokens float32 logits. In 16 bits they tie about as often as a model errs."""

    def rescore(head: Any, args: tuple[torch.Tensor, ...], logits: torch.Tensor) -> torch.Tensor:
        if logits.dtype == torch.float32:
            return logits
        logits = logits.float()
        leaders = logits.topk(min(_RESCORED, logits.shape[-1])).indices
        with align_module_device(head):
            weights = head.weight[leaders.to(head.weight.device)].to(logits)
            exact = (weights * args[0].to(logits).unsqueeze(-2)).sum(-1)
            if getattr(head, "bias", None) is not None:
                exact += head.bias.to(logits)[leaders]
        return logits.scatter_(-1, leaders, exact)

    def contiguous(_: Any, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        """Given a strided input, a frozen matrix is multiplied with each row apart, many times more slowly."""
        return (args[0].contiguous(), *args[1:])

    head = model._core.get_output_embeddings()
    with ExitStack() as hooks:
        if type(head) is torch.nn.Linear and not is_customised(head, hooks=False):
            hooks.enter_context(head.register_forward_pre_hook(contiguous))
            hooks.enter_context(head.register_forward_hook(rescore, prepend=True))  # a user's hook has the last word
        yield


def logits_from(model: LanguageModel, states: torch.Tensor) -> torch.Tensor:
    """The model's float32 logits for given inputs to its head.

    The states are slipped into a one-token pass without blocks, so that whatever the architecture does after its
    head (Granite scales, Gemma caps) is done by its own code.
    """
    head, widths = model._core.get_output_embeddings(), [each.width for each in model._corrections]
    states, *seen = states.split([states.shape[1] - sum(widths), *widths], dim=1)
    with (
        deferred(model._corrections),
        head.register_forward_pre_hook(lambda *_: (states[None],)),
        rescoring(model),
        passed_over(model._layout.blocks),
    ):
        token = torch.zeros((1, 1), dtype=torch.long, device=model.device)
        logits = model._run(input_ids=token, attention_mask=token + 1).logits[0].float()
    for correction, own in zip(model._corrections, seen, strict=True):
        logits = correction.adjust(own, logits)
    return logits


def choose(model: LanguageModel, states: torch.Tensor) -> tuple[list[int], list[float]]:
    """The greedy token over the whole vocabulary for each state, and its probability."""
    best = _through_head(model, states, lambda logits, _: _best(model, logits))
    return best[:, 0].long().tolist(), best[:, 1].tolist()


@torch.no_grad()
def _through_head(
    model: LanguageModel, states: torch.Tensor, read: Callable[[torch.Tensor, slice], torch.Tensor]
) -> torch.Tensor:
    """What ``read(logits, which states)`` keeps of the states' logits, which are never all in memory at once."""
    most = _CPU_LOGITS // len(model.tokenizer) if model.device.type == "cpu" else 2048
    results, done = [], 0
    with tuned_head(model) if len(states) > most else nullcontext():
        while done < len(states):
            part = slice(done, min(len(states), done + max(1, min(model._batch_tokens // 2, most))))
            try:
                results.append(read(logits_from(model, states[part]), part))
            except (RuntimeError, MemoryError) as error:
                shrink(model, error, part.stop - done, 2 * (part.stop - done))
                continue
            done = part.stop
    return torch.cat(results)
