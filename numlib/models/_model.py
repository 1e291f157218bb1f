"""A live language model, and what can be done to it for a while: edited number rows, and interventions."""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from numlib._base import NumlibError, warn
from numlib._devices import device_name
from numlib.embeddings import NumberEmbeddings, evaluating, number_tokens, unwrapped
from numlib.models._corrections import Adjust, Correction
from numlib.models._custom import checksum, is_customised
from numlib.models._layout import Layout, find_layout
from numlib.storage import atomic_path, content_digest, digest, stamps

if TYPE_CHECKING:
    from numlib.models._interventions import Intervention
    from numlib.models._prompter import At
    from numlib.models._prompts import Prompts

_MERGE = "If it has an adapter, merge that first, with peft's `merge_and_unload`."


class _Repair(Protocol):
    def _on(self, model: "LanguageModel") -> AbstractContextManager[Any]: ...


class LanguageModel:
    """A transformers model with its tokenizer. Make one with :func:`load_model`.

    A network of your own stays as it is: trainable, in its mode, and with your hooks, which see plain batches.

    Attributes
    ----------
    network
        The transformers model. numlib runs it in evaluation mode.
    tokenizer
        Its tokenizer.
    source, revision
        The hub id or folder, and the hub commit (None for a folder).
    """

    def __init__(self, network: Any, tokenizer: Any, source: str, revision: str | None) -> None:
        if not hasattr(unwrapped(network), "get_output_embeddings") or not callable(tokenizer):
            raise NumlibError("Give a transformers model and its tokenizer, or call `load_model` with a model's name.")
        self.network = network
        self.tokenizer = tokenizer
        self.source = source
        self.revision = revision
        self._edits: list[str] = []
        self._interventions: list[Intervention] = []
        self._corrections: list[Correction] = []
        self._may_run = False  # whether the interventions are taken care of, by applying or by bypassing them
        self._kept: dict[Any, tuple[int, torch.Tensor]] | None = None  # states, inside `steady`
        self._as_loaded: Any = None  # its fingerprint, if the book stores results for this model
        self._found: tuple[Any, Layout] | None = None
        # Tokens in one forward pass. A CPU is fastest while they fit its cache; it halves on out-of-memory.
        self._batch_tokens = 640 if self.device.type == "cpu" else 16_384

    def __repr__(self) -> str:
        return f"LanguageModel({self.source!r}, {self.dtype}, {self.device.type})"

    @property
    def _core(self) -> Any:
        return unwrapped(self.network)

    @property
    def device(self) -> torch.device:
        """Where inputs go."""
        device: torch.device = self._core.device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype(self) -> str:
        """The weights' type, which is ``"float32"``, ``"bfloat16"`` or ``"float16"``."""
        return str(self._core.dtype).removeprefix("torch.")

    @property
    def tied(self) -> bool:
        """Whether the output head and the input embeddings are one matrix."""
        head = getattr(self._core.get_output_embeddings(), "weight", None)
        return head is self._core.get_input_embeddings().weight

    @property
    def layers(self) -> list[int]:
        """The states that analyses read by default, numbered as in transformers' ``hidden_states``."""
        return self._layout.readable

    @cached_property
    def _whole_numbers(self) -> bool:
        """Whether each of 0..999 is one token, as in all the models of the probes paper."""
        return len(number_tokens(self.tokenizer, range(1000))) == 1000

    @property
    def _layout(self) -> Layout:
        modules = list(self.network.modules())  # a user may add or remove layers at any time
        if self._found is None or self._found[0] != modules:
            self._found = modules, find_layout(self._core, self.source, self.device)
        return self._found[1]

    def _run(self, last_only: bool = False, **inputs: Any) -> Any:
        """One forward pass. With ``last_only``, the architecture may leave out the earlier tokens' logits."""
        if self._interventions and not self._may_run:
            raise NumlibError("This analysis cannot apply an intervention. Run it outside `intervene`.")
        if self._corrections and not self._may_run:
            raise NumlibError("This analysis explains the network's own logits. Run it outside the repair's block.")
        if last_only and "logits_to_keep" in inspect.signature(self._core.forward).parameters:
            inputs["logits_to_keep"] = 1
        with evaluating(self.network):
            return self._core(**{"use_cache": False, "return_dict": True} | inputs)

    @contextmanager
    def _bypassing_interventions(self) -> Iterator[None]:
        before, self._may_run = self._may_run, True
        try:
            yield
        finally:
            self._may_run = before

    def _require_generation(self) -> None:
        if reason := self._layout.no_generation:
            raise NumlibError(
                f"{self.source} {reason}. Give a model that generates text; `activations`, `number_states` and "
                "`load_embeddings` read this one."
            )

    def _decode(self, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
        """Some tokenizers drop a text's first space, unless they are shown what the tokens come ``after``."""
        decode, before = partial(self.tokenizer.decode, clean_up_tokenization_spaces=False), list(after[-8:])
        text, start = decode([*before, *tokens]), decode(before) if before else ""
        return str(text[len(start) :] if text.startswith(start) else decode(list(tokens)))

    def _encode(self, texts: Sequence[str], start: bool = True) -> list[list[int]]:
        """Texts with the model's ``start`` token if it has one. If it is to go on from them, they get no end token."""
        bare, whole = (self.tokenizer("7", add_special_tokens=each)["input_ids"] for each in (False, start))
        appended = whole[::-1].index(bare[-1]) if bare and self._layout.generates else 0
        encoded = self.tokenizer(list(texts), add_special_tokens=start)["input_ids"]
        self._warn_of_unknown(texts, encoded)
        return self._checked([ids[: len(ids) - appended] for ids in encoded])

    def _warn_of_unknown(self, texts: Sequence[str], encoded: list[list[int]]) -> None:
        unknown, token = self.tokenizer.unk_token_id, self.tokenizer.unk_token
        if unknown in (None, self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            return
        if lost := [text for text, ids in zip(texts, encoded, strict=True) if unknown in ids and token not in text]:
            warn(
                f"The tokenizer of {self.source} has no token for a part of {lost[0][:80]!r}, and reads {token} there. "
                "The model cannot tell such parts apart. Write them in another way."
            )

    def _checked(self, sequences: list[list[int]]) -> list[list[int]]:
        rows = self._core.get_input_embeddings().weight.shape[0]
        for index, ids in enumerate(sequences):
            if len(ids) and not 0 <= min(ids) <= max(ids) < rows:
                raise NumlibError(
                    f"Prompt {index} has a token that is not among the {rows:,} of {self.source}. "
                    "Use the tokenizer that the model was trained with, or resize its embeddings."
                )
        return sequences

    def _provenance(self) -> dict[str, Any]:
        return {
            "model": self.source,
            "revision": self.revision,
            "dtype": self.dtype,
            "device": device_name(self.device),
            "edits": [
                *getattr(self._core.config, "numlib_edits", ()),
                *self._edits,
                *map(str, self._interventions),
                *["hooks or modules of the user's own"] * is_customised(self.network),
            ],
        }

    @property
    def _runs_users_code(self) -> bool:
        return bool(self._interventions) or is_customised(self.network)

    def _fingerprint(self) -> str | None:
        """Everything that the outputs depend on; None where a user's code runs, which may depend on anything."""
        network, tokenizer = self._core, self.tokenizer
        if self._runs_users_code:
            return None
        self._encode(["7"])  # a fast tokenizer describes itself with the settings of its last call
        tokens = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else tokenizer.get_vocab()
        ends = getattr(getattr(network, "generation_config", None), "eos_token_id", None), tokenizer.eos_token_id
        offloaded = stamps(self.source) if any(weight.is_meta for weight in network.parameters()) else None
        config = network.config.to_json_string(), network.config._attn_implementation
        return digest(self._provenance(), config, checksum(network), offloaded, tokens, tokenizer.chat_template, ends)

    def generate(self, prompts: "Prompts | Sequence[str]", max_new_tokens: int = 32) -> list[str]:
        """The text that the model writes after each prompt, greedily, and under any edit or intervention.

        It stops at ``max_new_tokens``, or before an end token.
        """
        from numlib.models._ask import write

        return write(self, prompts, max_new_tokens)

    def intervene(
        self, fn: Callable[[torch.Tensor, np.ndarray], Any], site: str = "residual", *, layer: int, at: "At" = -1
    ) -> AbstractContextManager["LanguageModel"]:
        """Edit one token's activations in every prompt, inside a ``with`` block. Blocks can be nested.

        Parameters
        ----------
        fn
            ``fn(states, rows)`` returns the new states, as a tensor or an array. ``states`` is a float32 tensor on
            the CPU, of shape (n, width), and ``rows`` an array of those prompts' row numbers, counted from 0.
            The prompts come in batches and in any order, each once.
        site, layer, at
            As for :func:`activations`. An index counts within the prompt, so -1 is its last token even while
            the model goes on writing.

        Examples
        --------
        >>> donors = activations(lm, other_prompts, at="a")  # doctest: +SKIP
        >>> with lm.intervene(lambda states, rows: donors[12][rows], layer=12, at="a"):  # doctest: +SKIP
        ...     ask(lm, prompts)
        """
        from numlib.models._interventions import intervening

        return intervening(self, fn, site, layer, at)

    @contextmanager
    def _corrected(self, layers: Sequence[int], adjust: Adjust, name: str = "a correction") -> Iterator[None]:
        correction = Correction(self._layout, layers, adjust)
        with correction.attached(self._core), ExitStack() as undo:
            self._corrections.append(correction)
            undo.callback(self._corrections.remove, correction)
            self._edits.append(name)
            undo.callback(self._edits.remove, name)
            yield

    @contextmanager
    def using(self, embeddings: NumberEmbeddings | _Repair, head: bool = False) -> Iterator["LanguageModel"]:
        """Apply a repair, or replace the model's number rows, inside a ``with`` block. It is undone however that ends.

        Parameters
        ----------
        embeddings
            A :class:`numlib.repair.Repair`; or the new input rows, and values that they lack keep their rows.
        head
            On a tied model, whether the output head sees the new rows too. An untied head is never
            edited, so there it changes nothing.
        """
        if not isinstance(embeddings, NumberEmbeddings):
            if not hasattr(embeddings, "_on"):
                raise NumlibError(f"Give a repair or number embeddings, not a {type(embeddings).__name__}.")
            with embeddings._on(self):
                yield self
            return
        inputs, output = self._core.get_input_embeddings(), self._core.get_output_embeddings()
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

    def _rows_of(self, embeddings: NumberEmbeddings) -> torch.Tensor:
        table = self._core.get_input_embeddings()
        weight = table.weight
        if not isinstance(table, torch.nn.Embedding):
            raise NumlibError(
                f"The embeddings of {self.source} are wrapped in a {type(table).__name__}, so its rows are not what "
                f"the model receives. {_MERGE}"
            )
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
        """Write the model as it is now, with any edit, to a new folder that plain transformers loads.

        An edit is recorded in its ``config.json``, under ``numlib_edits``, and so in the results of the saved model.
        """
        folder = Path(folder).expanduser()
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise NumlibError(f"{folder} exists and is not empty. Give a new folder; nothing is overwritten.")
        if self._interventions:
            raise NumlibError("An intervention is code, not weights, and would not be saved. Save outside `intervene`.")
        if self._corrections:
            raise NumlibError(
                "A repair is no part of the weights, and would not be saved. Use the repair's own `save`."
            )
        if self._edits and getattr(self.network, "peft_config", None):
            raise NumlibError(f"{self.source} would be saved as its adapter alone, without the edit. {_MERGE}")
        configs = self.network.config, self.network.config.get_text_config()
        with atomic_path(folder) as staged, ExitStack() as undo:
            for config in (each for each in configs if hasattr(each, "tie_word_embeddings")):
                undo.callback(setattr, config, "tie_word_embeddings", config.tie_word_embeddings)
                config.tie_word_embeddings = self.tied  # an edit of the input rows alone unties the head
            if self._edits:
                config = self.network.config
                earlier = getattr(config, "numlib_edits", [])
                undo.callback(
                    lambda: setattr(config, "numlib_edits", earlier) if earlier else delattr(config, "numlib_edits")
                )
                edited = self.source + f" at {self.revision}" * bool(self.revision)
                config.numlib_edits = [*earlier, *(f"{edit}, edited in {edited}" for edit in self._edits)]
            self.network.save_pretrained(staged)
            self.tokenizer.save_pretrained(staged)


def check_model(model: Any) -> LanguageModel:
    if isinstance(model, LanguageModel):
        return model
    if isinstance(model, str | os.PathLike):
        raise NumlibError(f"This needs the model itself, not its name. Pass `load_model({os.fspath(model)!r})`.")
    raise NumlibError(
        f"This needs a LanguageModel, not a {type(model).__name__}. "
        "Pass `load_model(name)`, or `load_model(network, tokenizer=tokenizer)` for a network of your own."
    )
