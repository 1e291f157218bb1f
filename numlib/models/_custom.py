"""Whether a network runs a user's own code, and a checksum of all else that decides its outputs.

numlib's shortcuts (packing, cutting a prompt short, keeping results) rest on knowing what a network does. With a hook,
a replaced forward pass or a module from elsewhere it does not know, so it takes none.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn.modules import module as every_module

_KNOWN = {"torch", "transformers", "kernels", "accelerate", "bitsandbytes", "numlib"}
_CHUNK = 2**20
_CAPTURING = "_output_capturing_hooks_installed"  # transformers' note to itself


def _is_foreign(function: Any) -> bool:
    function = getattr(function, "func", function)  # a partial
    home = getattr(function, "__globals__", {}).get("__name__") or type(function).__module__
    return home.partition(".")[0] not in _KNOWN


def _hooks(network: torch.nn.Module) -> Iterator[dict[int, Any]]:
    yield from (every_module._global_forward_hooks, every_module._global_forward_pre_hooks)
    for module in network.modules():
        yield from (module._forward_hooks, module._forward_pre_hooks)


def is_customised(network: torch.nn.Module, hooks: bool = True) -> bool:
    hooked = hooks and any(_is_foreign(hook) for each in _hooks(network) for hook in each.values())
    return hooked or any(_is_foreign(module) or _is_foreign(module.forward) for module in network.modules())


@contextmanager
def without_hooks(network: torch.nn.Module) -> Iterator[None]:
    """Keep a user's hooks from seeing an input that is not theirs."""
    with ExitStack() as undo:
        for hooks in _hooks(network):
            for key in [key for key, hook in hooks.items() if _is_foreign(hook)]:
                undo.callback(hooks.__setitem__, key, hooks[key])
                hooks[key] = lambda *_: None
        yield


@contextmanager
def leaving_no_hooks(network: torch.nn.Module) -> Iterator[None]:
    """Once asked for its hidden states, a transformers model would keep the hooks that collect them."""
    before = [(module, set(module._forward_hooks), _CAPTURING in vars(module)) for module in network.modules()]
    try:
        yield
    finally:
        for module, keys, captured in before:
            for key in set(module._forward_hooks) - keys:
                del module._forward_hooks[key]
            if not captured:
                vars(module).pop(_CAPTURING, None)


@cache
def _multipliers() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 2**31, _CHUNK, dtype=np.int32) | 1


def checksum(network: torch.nn.Module) -> str:
    """Changes with any bit of a weight or buffer, with their order, and with a module's plain settings.

    It is summed where the weights are, so none crosses from a GPU. Offloaded weights are not read.
    """
    found = hashlib.sha256()
    for name, module in network.named_modules():
        plain = {key: each for key, each in vars(module).items() if isinstance(each, int | float | str)}
        found.update(
            repr((name, type(module), [(k, v) for k, v in plain.items() if k[0] != "_" and k != "training"])).encode()
        )
    found.update(_summed((*network.parameters(), *network.buffers())))
    return found.hexdigest()


def _summed(tensors: Iterable[torch.Tensor]) -> bytes:
    multipliers: dict[torch.device, torch.Tensor] = {}
    found = []
    for tensor in tensors:
        if tensor.numel() and not tensor.is_meta:
            if tensor.device not in multipliers:
                multipliers[tensor.device] = torch.tensor(_multipliers(), device=tensor.device)
            bits = tensor.detach().reshape(-1).view(torch.int16 if tensor.element_size() > 1 else torch.int8)
            sums = [
                (part * multipliers[tensor.device][: len(part)]).sum(dtype=torch.int32) for part in bits.split(_CHUNK)
            ]
            found.append(torch.stack(sums).cpu().numpy().tobytes())
    return b"".join(found)


def weights_digests(network: torch.nn.Module) -> Iterator[str]:
    """The weights alone, rounded to each 16-bit type. One checkpoint loaded in two precisions shares one of the two."""
    for dtype in (torch.bfloat16, torch.float16):
        rounded = (each.detach().to(dtype) if each.is_floating_point() else each for each in network.parameters())
        yield hashlib.sha256(_summed(rounded)).hexdigest()
