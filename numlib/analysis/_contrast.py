"""The logit difference: how much a model prefers another answer to a prompt's own. Every causal test measures it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from numlib._base import NotApplicable, NumlibError, warn
from numlib.analysis._answer_steps import is_first_choice
from numlib.models import (
    LanguageModel,
    Prompts,
    TokenizedPrompts,
    ask,
    every_token,
    logits,
    score_tokens,
    tokenize,
)
from numlib.models.engine import At, activations_by_layer
from numlib.stats import bootstrap, student

_SPARE_TOKENS = 12  # for a plain reply, beyond twice the longest answer's


class Contrast:
    """Prompts, each with its own answer and a target answer, ready to be run under one intervention after another.

    The two answers are compared at their *fork*, the first token in which they differ. To patch the tokens ``at``
    some place, the targets must be prompts, the *donors*.

    Attributes
    ----------
    rows
        The prompts that are used. Those whose answers have no fork are left out, with a warning.
    prompts, donors
        Those prompts, and their donors if the targets are prompts.
    at
        The tokens to patch. A field stands for all of its tokens: 12 does not become 62 by its last digit.
    """

    def __init__(
        self, model: LanguageModel, prompts: Prompts, targets: Prompts | Sequence[Any], at: At | None = None
    ) -> None:
        has_donors = isinstance(targets, Prompts)
        if at is not None and not (has_donors and isinstance(prompts, Prompts) and len(prompts) == len(targets)):
            raise NumlibError("Give Prompts, and as donors equally many other Prompts, each with its expected answer.")
        self.model = model
        self.at: Any = every_token(at) if isinstance(at, str) else at
        all_prompts = tokenize(model, prompts)
        all_donors: Any = tokenize(model, targets) if has_donors else None
        own = all_prompts.answer_ids()
        other = all_prompts.answer_ids(targets.expected if isinstance(targets, Prompts) else list(targets))

        forks = np.array(list(map(_fork, own, other)))
        is_used = _kept(forks >= 0, "their two answers are the same, or one starts the other", "Give other answers.")
        if at is not None:
            is_aligned = self._token_counts(all_prompts) == self._token_counts(all_donors)
            fix = "Choose donors that have as many, or patch the last token alone by its index."
            is_used[is_used] = _kept(is_aligned[is_used], "their donors have another number of tokens there", fix)

        self.rows = np.flatnonzero(is_used)
        self.prompts = all_prompts.take(self.rows)
        self.donors: Any = all_donors.take(self.rows) if has_donors else None
        self._all_prompts = prompts
        self._all_donors = all_donors
        self._own = [own[row] for row in self.rows]
        self._other = [other[row] for row in self.rows]
        self._forks = forks[self.rows]

    @torch.no_grad()
    def differences(self, prompts: TokenizedPrompts, copies: int = 1) -> np.ndarray:
        """The target's logit less the own answer's, of shape (copies, prompts)."""
        shared = [answer[:fork] for answer, fork in zip(self._own, self._forks, strict=True)]
        pairs = [[own[fork], other[fork]] for own, other, fork in zip(self._own, self._other, self._forks, strict=True)]
        values = logits(self.model, prompts.followed_by(shared).repeat(copies), np.tile(pairs, (copies, 1)))
        return (values[:, 1] - values[:, 0]).double().numpy().reshape(copies, -1)

    def outcomes(self, prompts: TokenizedPrompts) -> pd.DataFrame:
        """For each prompt: whether the model writes its ``own`` answer, or the ``target``, and their ``difference``."""
        count = len(prompts)
        twice = prompts.take(np.tile(np.arange(count), 2))
        scores = score_tokens(self.model, twice, self._own + self._other)
        is_written = is_first_choice(scores)
        at_fork = scores.logit[scores.step == np.tile(self._forks, 2)[scores.prompt]].to_numpy()
        difference = at_fork[count:] - at_fork[:count]
        return pd.DataFrame({"own": is_written[:count], "target": is_written[count:], "difference": difference})

    def answers(self) -> dict[str, Any]:
        """The columns ``reply`` and ``answer``. Prompts that were given as tokens cannot be asked, and have neither."""
        if not isinstance(self._all_prompts, Prompts):
            return {}
        limit = None if self._all_prompts.chat else 2 * max(map(len, self._own + self._other)) + _SPARE_TOKENS
        asked = ask(self.model, self._all_prompts, max_new_tokens=limit).iloc[self.rows]
        return {"reply": asked.reply.array, "answer": asked.answer.array}

    def donor_activations(self, site: str, layers: Sequence[int]) -> dict[int, np.ndarray]:
        """By layer, for all the donors: (donors, tokens, width). One that has fewer tokens there repeats its last."""
        by_layer = activations_by_layer(self.model, self._all_donors, self.at, site, layers)
        counts = self._token_counts(self._all_donors)
        tokens = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        return {
            layer: np.take_along_axis(states.reshape(*tokens.shape, -1), tokens[..., None], 1)
            for layer, states in by_layer.items()
        }

    def _token_counts(self, prompts: TokenizedPrompts) -> np.ndarray:
        starts, stops = prompts.span(self.at)
        return stops - starts


def mean_with_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row of shape (cases, prompts): its mean and Student's 95% interval, which is NaN for one prompt."""
    mean = values.mean(axis=1)
    half_width = student(pd.DataFrame(values.T)).to_numpy()
    return mean, mean - half_width, mean + half_width


def share_of_the_way(shifts: np.ndarray, whole_way: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """The columns of ``moved``: mean shifts of shape (cases, prompts), over the mean way from prompt to donor."""
    low, high = bootstrap(lambda weights: weights @ shifts.T / (weights @ whole_way)[:, None], len(whole_way), seed)
    if len(whole_way) < 2:
        low = high = np.full(len(shifts), np.nan)
    return {"moved": shifts.mean(axis=1) / (whole_way.mean() or np.nan), "moved_low": low, "moved_high": high}


def _fork(first: list[int], second: list[int]) -> int:
    return next((step for step, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), -1)


def _kept(is_usable: np.ndarray, reason: str, fix: str) -> np.ndarray:
    if not is_usable.any():
        raise NotApplicable(f"No prompt can be used: {reason}. {fix}")
    if not is_usable.all():
        warn(f"{(~is_usable).sum()} prompts are left out: {reason}.")
    return is_usable
