"""From prompts to the numbers that a model answers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from numlib.models import LanguageModel
from numlib.models._forward import choose, final_states
from numlib.models._generation import end_tokens, generate

_NUMBER = r"-?[0-9]+(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?"
# A reply that more tokens could still make a number, or a longer one.
_OPEN = re.compile(r"\s*-?(?:[0-9]+|[0-9]{1,3}(?:,[0-9]{3})*,[0-9]{0,3}|[0-9]+\.0*)?")
_ANY = re.compile(rf"(?<![0-9])({_NUMBER})")
# A number that is given as a result, and does not itself open a calculation.
_STATED = re.compile(
    rf"(?:=|\b(?:is|equals|equal to|answer):?|\\boxed)[\s*${{]*((?>{_NUMBER}))"
    r"(?! ?(?:[-+×/]|\* ?[0-9]|plus|minus|times))",
    re.IGNORECASE,
)
_THOUGHT = re.compile(r"<think>(?!.*</think>)", re.DOTALL)


@dataclass(frozen=True)
class Reply:
    text: str
    answer: int | None
    probability: float
    numeric: bool  # True also for a number that cannot be the answer: 2.5, or one of 19 digits
    truncated: bool = False


def _reply(text: str, match: re.Match[str] | None, pieces: list[str], chances: list[float]) -> Reply:
    """``pieces[i]`` is the text up to token i. The probability is that of the tokens which spell the number."""
    if match is None:
        return Reply(text, None, chances[0] if chances else math.nan, numeric=False)
    start, end = match.span(1)
    spans = zip(["", *pieces], pieces, chances, strict=False)
    probability = math.prod(chance for before, after, chance in spans if len(after) > start and len(before) < end)
    whole, _, fraction = match[1].replace(",", "").partition(".")
    fits = len(whole.lstrip("-")) <= 18 and not fraction.strip("0")
    return Reply(text, int(whole) if fits else None, probability, numeric=True)


def complete(
    model: LanguageModel,
    prompts: Sequence[list[int]],
    expected: Sequence[int],
    max_new_tokens: int | None,
    packed: bool | None = None,
    states: torch.Tensor | None = None,
) -> list[Reply]:
    """Continue plain prompts greedily until each has spelt a number, or something else.

    Where the tokenizer and the expected answer allow one token, and no limit is given, the first number
    token is the answer, as in the paper. ``states`` are the prompts' final states, if they are known.
    """
    ends = end_tokens(model)
    limit = max_new_tokens or max(len(str(value)) for value in expected) + 8
    tokens: list[list[int]] = [[] for _ in prompts]
    pieces: list[list[str]] = [[] for _ in prompts]
    chances: list[list[float]] = [[] for _ in prompts]
    active = list(range(len(prompts)))
    for step in range(limit):
        if step or states is None:
            states = final_states(model, [prompts[i] + tokens[i] for i in active], packed)
        unfinished = []
        for i, token, chance in zip(active, *choose(model, states), strict=True):
            tokens[i].append(token)
            chances[i].append(chance)
            pieces[i].append(text := model.tokenizer.decode(tokens[i]))
            one_token = max_new_tokens is None and model._whole_numbers and 0 <= expected[i] < 1000
            if token not in ends and _OPEN.fullmatch(text) and not (one_token and text[-1:].isdigit()):
                unfinished.append(i)
        if not (active := unfinished):
            break
    replies = [
        _reply(texts[-1], re.match(rf"\s*({_NUMBER})", texts[-1]), texts, each)
        for texts, each in zip(pieces, chances, strict=True)
    ]
    for i in active:  # digits that the limit cut off may be the start of a longer number
        if pieces[i][-1].strip() and not (model._whole_numbers and re.fullmatch(r"\s*[0-9]{1,3}", pieces[i][-1])):
            replies[i] = Reply(replies[i].text, None, replies[i].probability, numeric=False, truncated=True)
    return replies


def read_chat(prompt: str, pieces: list[str], chances: list[float], ended: bool) -> Reply:
    """After any thinking, the last number stated as a result, or else the last. A cut-off reply has no answer."""
    text = pieces[-1] if pieces else ""
    if not ended or _THOUGHT.search(prompt[prompt.rstrip().rfind("\n") + 1 :] + text):
        return Reply(text, None, math.nan, numeric=False, truncated=True)
    after_thinking = len("".join(text.rpartition("</think>")[:2]))
    numbers = list(_STATED.finditer(text, after_thinking)) or list(_ANY.finditer(text, after_thinking))
    return _reply(text, numbers[-1] if numbers else None, pieces, chances)


def converse(
    model: LanguageModel, texts: Sequence[str], prompts: Sequence[list[int]], max_new_tokens: int | None
) -> list[Reply]:
    """Let a chat model finish its turn for each prompt."""
    replies = []
    for text, (tokens, chances, ended) in zip(texts, generate(model, prompts, max_new_tokens or 256), strict=True):
        pieces = [model.tokenizer.decode(tokens[: i + 1]) for i in range(len(tokens))]
        replies.append(read_chat(text, pieces, chances, ended))
    return replies
