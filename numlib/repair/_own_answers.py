"""What a model does as it answers: its state and its logits before each number token that it writes."""

import copy
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from numlib._base import NumlibError, progress
from numlib.models import CHUNK, Asker, LanguageModel, Prompter, Prompts, states_and_choices, tuned_for_cpu
from numlib.storage import Cache, atomic_path, digest

_SAMPLE = 128  # prompts, which show whether another pass over all is needed
_LONGEST = 12  # tokens of an answer


@dataclass(frozen=True)
class OwnAnswers:
    """A row for each number token of each answer. ``logits`` are log-probabilities of the ``tokens``."""

    tokens: np.ndarray
    values: np.ndarray  # of the tokens
    states: dict[int, np.ndarray]  # by layer
    logits: np.ndarray
    prompts: np.ndarray  # whose answer each row is part of
    asked: int


def number_vocabulary(model: LanguageModel) -> tuple[np.ndarray, np.ndarray]:
    """Every token of one to three digits, with or without a space, and its value."""
    near = sorted(token for text, token in model.tokenizer.get_vocab().items() if re.search("[0-9]$", text))
    rows = model._core.get_input_embeddings().weight.shape[0]
    spelt = {token: model._decode([token]) for token in near if token < rows}
    found = {token: int(text) for token, text in spelt.items() if re.fullmatch(" ?[0-9]{1,3}", text)}
    if len(set(found.values())) < 10:
        raise NumlibError(f"The tokenizer of {model.source} has no tokens for digits, so there is nothing to repair.")
    return np.array([*found]), np.array([*found.values()])


def _openings(model: LanguageModel, prompts: Prompts) -> dict[int, list[int]]:
    """By row, the tokens up to the number with which the model answers: after a space, a sign, or a chat's working."""
    asker, found = Asker(model, prompts), {}
    replies = asker.in_chunks(asker.answers, np.arange(len(prompts)))
    for row, (text, reply, number) in enumerate(
        zip(asker.texts(prompts.texts), replies.reply, replies.number, strict=True)
    ):
        if isinstance(number, str):
            digits = number.lstrip("-−")
            start = reply.rfind(digits) if asker.chat else reply.find(digits)
            bare, whole = asker.tokens([text + reply[:start], text + reply[: start + len(digits)]])
            found[row] = bare if whole[: len(bare)] == bare else bare[:-1]  # the space may be inside the number's token
    return found


def own_answers(model: LanguageModel, prompts: Prompts, layers: list[int]) -> OwnAnswers:
    prompts = copy.copy(prompts)
    prompts.expected = [None] * len(prompts)
    tokens, values = number_vocabulary(model)
    sequences = dict(enumerate(Prompter(model, prompts).encode().tokens))
    fingerprint = model._fingerprint() if len(prompts) > CHUNK else None
    cache = Cache("runs", lambda: fingerprint and [fingerprint, layers, digest(prompts.texts), prompts.chat])

    def compute(some: list[list[int]]) -> dict[str, np.ndarray]:
        states, logits, others = states_and_choices(model, some, layers, tokens)
        return {"states": states, "logits": logits, "is_number": logits.max(axis=1) > others}

    def save(part: dict[str, np.ndarray], path: Path) -> None:
        with atomic_path(path) as temporary:
            safetensors.numpy.save_file(part, temporary)

    def share_of_numbers() -> float:
        every = list(sequences.values())
        return float(compute(every[:: -(-len(every) // _SAMPLE)])["is_number"].mean()) if every else 0

    parts: list[tuple[np.ndarray, np.ndarray]] = []
    owners: list[list[int]] = []  # for each token of the answers, the prompts that have one
    with tuned_for_cpu(model, len(prompts)):
        if prompts.chat or share_of_numbers() < 0.9:
            sequences = _openings(model, prompts)
        while sequences and len(owners) < _LONGEST and (not owners or share_of_numbers() >= 0.25):
            order, longer = sorted(sequences, key=sequences.__getitem__), {}
            for start in progress(
                range(0, len(order), CHUNK), f"token {len(owners) + 1} of the answers", unit=" chunks"
            ):
                some = [sequences[row] for row in order[start : start + CHUNK]]
                part = cache.kept(digest(some), partial(compute, some), safetensors.numpy.load_file, save)
                parts.append((part["states"][part["is_number"]], part["logits"][part["is_number"]]))
                said = np.array(order[start : start + CHUNK])[part["is_number"]].tolist()
                for row, token in zip(said, tokens[parts[-1][1].argmax(axis=1)].tolist(), strict=True):
                    longer[row] = [*sequences[row], token]
            owners.append(list(sequences := longer))
    cache.clear()
    if not parts:
        return OwnAnswers(tokens, values, {}, np.empty((0, len(tokens))), np.empty(0, int), len(prompts))
    states, logits = map(np.concatenate, zip(*parts, strict=True))
    by_layer = dict(zip(layers, np.split(states, len(layers), axis=1), strict=True))
    return OwnAnswers(tokens, values, by_layer, logits, np.concatenate(owners).astype(int), len(prompts))
