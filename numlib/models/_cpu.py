"""What makes long runs of packed batches faster on a CPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.nn import functional as F

from numlib.models._batches import can_pack
from numlib.models._model import LanguageModel, cpu_has_bfloat16

_WORTH_TUNING = 200  # prompts


@contextmanager
def tuned_for_cpu(model: LanguageModel, prompts: int = _WORTH_TUNING) -> Iterator[None]:
    """Inside the block, run the model's trunk the way that profiled fastest. No gradients flow there.

    oneDNN reorders a bfloat16 matrix for every product; here each is reordered once, and swapped rather than
    copied. In float32 that costs memory and gains little. On rows this short, plain attention beats the fused kernel.
    Entering and leaving each cost one pass over the weights, so for a few prompts it does nothing; nor does it
    elsewhere than on x86 CPUs.
    """
    with ExitStack() as undo:
        if prompts >= _WORTH_TUNING and _applies(model):
            undo.callback(model.network.set_attn_implementation, model.network.config._attn_implementation)
            model.network.set_attn_implementation("eager")
            for module in model.network.base_model.modules():
                _reorder(model, module, undo, swap=True)
        yield


@contextmanager
def tuned_head(model: LanguageModel) -> Iterator[None]:
    """The same for the output head. It may be the input embeddings too, so here the matrix is copied."""
    with ExitStack() as undo:
        if _applies(model):
            _reorder(model, model.network.get_output_embeddings(), undo, swap=False)
        yield


def _reorder(model: LanguageModel, module: torch.nn.Module, undo: ExitStack, swap: bool) -> None:
    if model.dtype != "bfloat16" or type(module) is not torch.nn.Linear or "forward" in vars(module):
        return
    undo.callback(vars(module).pop, "forward", None)
    if not cpu_has_bfloat16():
        # Summing in float32 and rounding once is what bfloat16 hardware does, and far faster than its emulation.
        bias = None if module.bias is None else module.bias.float()
        vars(module)["forward"] = lambda x: F.linear(x.float(), module.weight.float(), bias).to(x.dtype)
        return
    blocked = torch.ops.mkldnn._reorder_linear_weight(module.weight.data, model._batch_tokens)
    vars(module)["forward"] = lambda x: torch.ops.mkldnn._linear_pointwise(x, blocked, module.bias, "none", [], "")
    if swap:
        undo.callback(lambda: setattr(module.weight, "data", blocked.to_dense()))
        module.weight.data = module.weight.new_empty(0)


def _applies(model: LanguageModel) -> bool:
    return (
        model.device.type == "cpu"
        and can_pack(model, 1)
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and model.dtype in ("float32", "bfloat16")
    )
