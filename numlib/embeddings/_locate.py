"""Which tensors of a checkpoint are its text embeddings and its output head.

transformers builds the architecture without weights and says which modules they are. A checkpoint may store
them under older or shorter names, so the stored tensor is the one of the same shape with the closest name.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from numlib._base import NumlibError
from numlib.embeddings._checkpoint import Checkpoint
from numlib.embeddings._weights import Weights


@dataclass(frozen=True)
class Matrices:
    input: str
    output: str | None  # None if the checkpoint stores no head of its own
    tied: bool


def locate(checkpoint: Checkpoint, weights: Weights) -> Matrices:
    network = _skeleton(checkpoint)
    embedding = _text_embedding(network)
    head = getattr(network.get_output_embeddings(), "weight", None)
    names = list(network.named_parameters(remove_duplicate=False))

    def stored(weight: Any, taken: str | None = None) -> str | None:
        aliases = [name for name, parameter in names if parameter is weight]
        # Tensors inside numbered layers are passed over, which spares reading the header of every shard.
        outside = [name for name in weights.names if name in aliases or not any(map(str.isdigit, name.split(".")))]
        ranked = sorted(outside, key=lambda name: _likeness(name, aliases[0]), reverse=True)
        return next((name for name in ranked if name != taken and weights.shape(name) == tuple(weight.shape)), None)

    found = None if embedding is None else stored(embedding)
    if found is None:
        raise NumlibError(
            f"{checkpoint.name} ({type(network).__name__}) stores no text embeddings that match its config.json. "
            "Give a model that reads text, with its own config."
        )
    return Matrices(found, None if head is None else stored(head, taken=found), tied=head is embedding)


def _skeleton(checkpoint: Checkpoint) -> Any:
    import torch
    import transformers

    config = checkpoint.load(transformers.AutoConfig, "configuration")
    named = (getattr(transformers, name, None) for name in config.architectures or ())
    with torch.device("meta"):
        if architecture := next(filter(None, named), None):
            return architecture(config)
        causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
        return auto.from_config(config, trust_remote_code=False)


def _text_embedding(network: Any) -> Any:
    """The declared input embeddings; where those are not text (Whisper, CLIP), the vocabulary's table."""
    import torch

    vocabulary = getattr(network.config.get_text_config(), "vocab_size", None)
    modules = [module for module in network.modules() if getattr(module, "num_embeddings", -1) == vocabulary]
    with suppress(NotImplementedError):
        modules.insert(0, network.get_input_embeddings())
    return next((module.weight for module in modules if isinstance(module, torch.nn.Embedding)), None)


def _likeness(name: str, other: str) -> tuple[int, int]:
    """How many parts two dotted names share at their end, and how many anywhere."""
    ours, theirs = name.split(".")[::-1], other.split(".")[::-1]
    return sum(ours[:end] == theirs[:end] for end in range(1, len(ours) + 1)), len(set(ours) & set(theirs))
