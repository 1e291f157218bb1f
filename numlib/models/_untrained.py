"""The control for anything that is read from states: the same architecture with random weights."""

import copy
from typing import Any

import psutil
import torch

from numlib._base import NumlibError
from numlib._devices import resolve_device
from numlib.embeddings import Checkpoint, architecture, is_live, live_parts, load_tokenizer, unwrapped
from numlib.models._load import weights_type
from numlib.models._model import LanguageModel


def load_untrained(
    source: Any,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    *,
    tokenizer: Any = None,
    seed: int = 0,
) -> LanguageModel:
    """A model as it was before training: its architecture and tokenizer, with weights drawn from ``seed``.

    The arguments are those of :func:`load_model`, and no weights are downloaded. Whatever can also be read from this
    model comes from how numbers are written, and not from learning. It has to fit on one device.
    """
    import transformers

    if is_live(source):
        network, tokenizer, name = live_parts(source, revision, tokenizer)
        config, build = copy.deepcopy(unwrapped(network).config), type(unwrapped(network))
    else:
        checkpoint = Checkpoint.find(source, revision)
        tokenizer, name = load_tokenizer(checkpoint) if tokenizer is None else tokenizer, checkpoint.name
        config, build = checkpoint.base.load(transformers.AutoConfig, "configuration"), architecture(checkpoint.base)
    place, make = resolve_device(device), getattr(build, "from_config", None) or build._from_config
    chosen = weights_type(dtype, config.dtype, place.type)
    with torch.random.fork_rng(devices=[]):
        with torch.device("meta"):
            needed = sum(weight.nbytes for weight in make(config, dtype=chosen).parameters())
        free = min(
            psutil.virtual_memory().available, torch.cuda.mem_get_info(place)[0] if place.type == "cuda" else 1e30
        )
        if needed > free:
            raise NumlibError(
                f"An untrained copy of {name} needs {needed / 1e9:.1f} GB both in memory and on its device, and "
                f"{free / 1e9:.1f} GB are free. Free some, or take a smaller model of the same family as the control."
            )
        torch.default_generator.manual_seed(seed)
        network = make(config, dtype=chosen)
    if len(tokenizer) > network.get_input_embeddings().num_embeddings:  # as an adapter with tokens of its own has
        network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    return LanguageModel(network.to(place).eval().requires_grad_(False), tokenizer, f"{name}, untrained", None)
