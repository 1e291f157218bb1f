"""A live causal language model: loading it, editing its number rows for a while, and saving it."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from numlib._base import NumlibError
from numlib.embeddings._checkpoint import Checkpoint
from numlib.embeddings._tokens import load_tokenizer, number_tokens
from numlib.storage._files import content_digest

if TYPE_CHECKING:
    from numlib.embeddings import NumberEmbeddings

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def _contiguous(_: Any, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return (args[0].contiguous(), *args[1:])


class LanguageModel:
    """A transformers model with its tokenizer. Make one with :func:`load_model`.

    Attributes
    ----------
    network
        The transformers model, in evaluation mode.
    tokenizer
        Its tokenizer.
    source, revision
        The hub id or folder, and the hub commit (None for a folder).
    """

    def __init__(self, network: Any, tokenizer: Any, source: str, revision: str | None) -> None:
        self.network = network.eval().requires_grad_(False)
        # Given a strided input, a frozen matrix is multiplied with each row apart, many times more slowly.
        network.get_output_embeddings().register_forward_pre_hook(_contiguous)
        self.tokenizer = tokenizer
        self.source = source
        self.revision = revision
        self._edits: list[str] = []
        # Tokens in one forward pass. A CPU is fastest while they fit its cache; it halves on out-of-memory.
        self._batch_tokens = 640 if self.device.type == "cpu" else 16_384

    def __repr__(self) -> str:
        return f"LanguageModel({self.source!r}, {self.dtype}, {self.device.type})"

    @property
    def device(self) -> torch.device:
        """Where inputs go."""
        device: torch.device = self.network.device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype(self) -> str:
        """The weights' type, which is ``"float32"``, ``"bfloat16"`` or ``"float16"``."""
        return str(self.network.dtype).removeprefix("torch.")

    @property
    def tied(self) -> bool:
        """Whether the output head and the input embeddings are one matrix."""
        return self.network.get_output_embeddings().weight is self.network.get_input_embeddings().weight

    @cached_property
    def _whole_numbers(self) -> bool:
        """Whether each of 0..999 is one token, as in all the models of the probes paper."""
        return len(number_tokens(self.tokenizer, range(1000))) == 1000

    def _provenance(self) -> dict[str, Any]:
        return {
            "model": self.source,
            "revision": self.revision,
            "dtype": self.dtype,
            "device": device_name(self.device),
            "edits": list(self._edits),
        }

    def _fingerprint(self) -> list[Any]:
        """Everything that the outputs depend on. Checksums catch weights changed on disk or by hand."""
        checksums = hashlib.sha256()
        for weight in self.network.parameters():
            if not weight.is_meta:
                checksums.update(weight.sum(-1).float().cpu().numpy().tobytes())
        files = sorted(Path(self.source).glob("*")) if self.revision is None else []
        stamps = [(file.name, file.stat().st_mtime_ns) for file in files if file.is_file()]
        return [self._provenance(), self.network.config.to_json_string(), checksums.hexdigest(), stamps]

    @contextmanager
    def using(self, embeddings: "NumberEmbeddings", head: bool = False) -> Iterator["LanguageModel"]:
        """Replace the model's number rows inside a ``with`` block; they come back however it ends.

        Parameters
        ----------
        embeddings
            The new input rows. Values that it lacks keep their rows.
        head
            On a tied model, whether the output head sees the new rows too. An untied head is never
            edited, so there it changes nothing.
        """
        inputs, output = self.network.get_input_embeddings(), self.network.get_output_embeddings()
        ids = self._rows_of(embeddings)
        rows = torch.tensor(embeddings.vectors).to(inputs.weight)
        original, tied = inputs.weight.data[ids].clone(), self.tied
        with ExitStack() as undo:
            if tied and not head:
                undo.callback(setattr, output, "weight", output.weight)
                output.weight = torch.nn.Parameter(output.weight.data.clone(), requires_grad=False)
            undo.callback(inputs.weight.data.index_copy_, 0, ids, original)
            inputs.weight.data.index_copy_(0, ids, rows)
            content = content_digest(ids.cpu().numpy(), embeddings.vectors)
            self._edits.append(f"{content} {'input and head' if tied and head else 'input'}")
            undo.callback(self._edits.pop)
            yield self

    def _rows_of(self, embeddings: "NumberEmbeddings") -> torch.Tensor:
        weight = self.network.get_input_embeddings().weight
        if weight.is_meta:
            raise NumlibError(f"The embeddings of {self.source} are offloaded. Free some memory to edit them.")
        if embeddings.layer is not None:
            raise NumlibError(
                f"These are states of layer {embeddings.layer}. Only rows from `load_embeddings` are weights."
            )
        if embeddings.side == "output" and not embeddings.tied:
            raise NumlibError("These are rows of an output head. Load them with side='input' to edit a model.")
        if embeddings.vectors.shape[1] != weight.shape[1]:
            raise NumlibError(
                f"The rows are {embeddings.vectors.shape[1]} wide, but those of {self.source} are "
                f"{weight.shape[1]} wide. Load the embeddings from the same model."
            )
        values = embeddings.values.tolist()
        tokens = number_tokens(self.tokenizer, values, embeddings.prefix)
        if missing := [value for value in values if value not in tokens]:
            raise NumlibError(
                f"{len(missing)} values, such as {missing[0]}, are not one token in {self.source}. "
                "Load the embeddings from the same model."
            )
        return torch.tensor([tokens[value] for value in values], device=weight.device)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model as it is now, with any edit, to a new folder that plain transformers loads."""
        folder = Path(folder).expanduser()
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise NumlibError(f"{folder} exists and is not empty. Give a new folder; nothing is overwritten.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        config = self.network.config
        with (
            tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch,
            ExitStack() as undo,
        ):
            undo.callback(setattr, config, "tie_word_embeddings", config.tie_word_embeddings)
            config.tie_word_embeddings = self.tied  # an edit of the input rows alone unties the head
            staged = Path(scratch, "model")
            self.network.save_pretrained(staged)
            self.tokenizer.save_pretrained(staged)
            if folder.exists():
                folder.rmdir()
            staged.rename(folder)


def load_model(
    source: str | os.PathLike[str], revision: str | None = None, device: str = "auto", dtype: str = "auto"
) -> LanguageModel:
    """Load a causal language model from a hub id or a checkpoint folder.

    Parameters
    ----------
    device
        ``"auto"`` takes CUDA, then MPS, then the CPU. On CUDA it uses accelerate's device map, so a model
        larger than one GPU is spread over all of them. Or name one: ``"cpu"``, ``"cuda:1"``, ``"mps"``.
    dtype
        ``"auto"`` takes the checkpoint's own type, or float32 on a CPU with no instructions for that type.
        Or name one: ``"float32"``, ``"bfloat16"``, ``"float16"``.
    """
    from transformers import AutoConfig, AutoModelForCausalLM

    if dtype != "auto" and dtype not in _DTYPES:
        raise NumlibError(f"Unknown dtype {dtype!r}. Choose from 'auto', {', '.join(map(repr, _DTYPES))}.")
    placement = _placement(device)
    checkpoint = Checkpoint.find(source, revision)
    tokenizer = load_tokenizer(checkpoint)
    chosen = _DTYPES.get(dtype) or checkpoint.load(AutoConfig, "configuration").dtype or torch.float32
    if dtype == "auto" and placement == "cpu" and not (chosen == torch.bfloat16 and cpu_has_bfloat16()):
        chosen = torch.float32
    network, report = checkpoint.load(
        AutoModelForCausalLM, "weights", dtype=chosen, device_map=placement, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):  # transformers would fill them at random
        raise NumlibError(
            f"{checkpoint.name} lacks {len(missing)} weights of a causal language model, such as {missing[0]}. "
            "Give a complete checkpoint of a model that generates text."
        )
    return LanguageModel(network, tokenizer, checkpoint.name, checkpoint.commit)


def cpu_has_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def _placement(device: str) -> str:
    """The ``device_map`` for a device's name."""
    if device == "auto":
        return "auto" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    present = ["cpu", *(["mps"] if torch.backends.mps.is_available() else [])]
    if torch.cuda.is_available():
        present += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if device not in present:
        raise NumlibError(f"There is no device {device!r} here. Choose from 'auto', {str(present)[1:-1]}.")
    return device


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def resolve_device(device: str) -> torch.device:
    """The one device for a network that needs no more."""
    return torch.device(_placement(device).replace("auto", "cuda"))
