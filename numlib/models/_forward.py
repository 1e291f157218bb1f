"""The forward pass in two halves: the state that reaches the output head, and the token chosen from it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from accelerate.utils import align_module_device

from numlib.models._batches import Batch, Tokens, run_batches, shrink
from numlib.models._cpu import replace_forward, tuned_head
from numlib.models._model import LanguageModel

_RESCORED = 8
# On a CPU, logits come in parts of this many, which fit in 32 MB. The allocator can reuse such a block, but takes a
# larger one fresh from the system each time, and those page faults can cost more than the product.
_CPU_LOGITS = 7_000_000


class _Reached(Exception):
    """Carries the head's input out of a forward pass, so that no logits are computed."""


def head_input(model: LanguageModel, **inputs: Any) -> torch.Tensor:
    """A forward pass as far as the head: its input, of shape (rows, tokens, width)."""

    def stop(_: Any, args: tuple[torch.Tensor, ...]) -> None:
        raise _Reached(args[0])

    try:
        with model.network.get_output_embeddings().register_forward_pre_hook(stop):
            model.network(**inputs)
    except _Reached as reached:
        return reached.args[0]
    raise RuntimeError(f"{model.source} never called its output head.")


@torch.no_grad()
def final_states(model: LanguageModel, sequences: Sequence[Tokens], packed: bool | None = None) -> torch.Tensor:
    """The head's input at each sequence's last token, of shape (sequences, width)."""

    def run(batch: Batch) -> torch.Tensor:
        return head_input(model, **batch.inputs, use_cache=False)[batch.rows, batch.columns]

    members, states = zip(*run_batches(model, sequences, run, packed), strict=True)
    return torch.cat(states)[torch.tensor([i for part in members for i in part]).argsort()]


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

    with model.network.get_output_embeddings().register_forward_hook(rescore):
        yield


def logits_from(model: LanguageModel, states: torch.Tensor) -> torch.Tensor:
    """The model's float32 logits for given inputs to its head.

    The states are slipped into a one-token forward pass, so that whatever the architecture does after its
    head (Granite scales, Gemma caps) is done by its own code.
    """
    head = model.network.get_output_embeddings()
    with head.register_forward_pre_hook(lambda *_: (states[None],)), rescoring(model):
        token = torch.zeros((1, 1), dtype=torch.long, device=model.device)
        return model.network(input_ids=token, attention_mask=token + 1, use_cache=False).logits[0].float()


@contextmanager
def _trunk_run_once(model: LanguageModel) -> Iterator[None]:
    """For many calls of `logits_from`, each of which would read all the weights for a token that it discards."""
    forward = model.network.base_model.forward
    outputs: list[Any] = []

    def once(*args: Any, **kwargs: Any) -> Any:
        if not outputs:
            outputs.append(forward(*args, **kwargs))
        return outputs[0]

    with ExitStack() as undo:
        if model.network.base_model is not model.network:
            replace_forward(model.network.base_model, once, undo)
        yield


@torch.no_grad()
def choose(model: LanguageModel, states: torch.Tensor) -> tuple[list[int], list[float]]:
    """The greedy token over the whole vocabulary for each state, and its probability."""
    tokens: list[int] = []
    probabilities: list[float] = []
    most = _CPU_LOGITS // len(model.tokenizer) if model.device.type == "cpu" else 2048
    with _trunk_run_once(model), tuned_head(model) if len(states) > most else nullcontext():
        while len(tokens) < len(states):
            part = states[len(tokens) :][: max(1, min(model._batch_tokens // 2, most))]
            try:
                logits = logits_from(model, part)
                best = logits.max(-1)
                total = logits.sub_(best.values[:, None]).exp_().sum(-1)
            except (RuntimeError, MemoryError) as error:
                shrink(model, error, len(part), 2 * len(part))
                continue
            tokens += best.indices.tolist()
            probabilities += total.reciprocal().tolist()
    return tokens, probabilities
