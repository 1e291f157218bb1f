"""Given answers, weighed in one pass: against each other, or against all else that the model could say."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from numlib._base import NumlibError
from numlib.models._forward import next_logits, next_ranks
from numlib.models._interventions import intervened
from numlib.models._model import LanguageModel, check_model
from numlib.models._prompter import Prompter
from numlib.models._prompts import Prompts


class Contrast:
    """Prompts with their expected answers and a rival to each, ready to be run under one edit after another."""

    def __init__(self, model: LanguageModel, prompts: Prompts, rivals: Sequence[Any]) -> None:
        check_model(model)._require_generation()
        prompter = Prompter(model, prompts)
        if len(rivals) != len(prompter.prompts):
            raise NumlibError(
                f"There are {len(prompter.prompts)} prompts but {len(rivals)} other answers. Give one each."
            )
        self.prompts = prompter.encode()
        self._answers = list(zip(*map(self.prompts.answer_tokens, (prompter.prompts.expected, rivals)), strict=True))
        # A step is a prompt and the start of one of its answers. At each, the two answers' next tokens are weighed.
        starts = (
            (i, tuple(each[:cut])) for i, both in enumerate(self._answers) for each in both for cut in range(len(each))
        )
        self._steps = {step: index for index, step in enumerate(dict.fromkeys(starts))}
        self._next = np.array(
            [[each[min(len(start), len(each) - 1)] for each in self._answers[i]] for i, start in self._steps]
        )

    def run(self) -> pd.DataFrame:
        """For each prompt, whether each token of the ``own`` answer, or of the ``rival``, is the model's first choice.

        ``lead`` is the rival's logit less the own answer's, at the first token in which they differ; NaN if none does.
        """
        with intervened(self.prompts) as tokens:
            sequences = [[*tokens[i], *start] for i, start in self._steps]
            chosen, logits = next_logits(self.prompts.model, sequences, self._next)
        rows = []
        for i, (own, rival) in enumerate(self._answers):
            said = [
                all(chosen[self._steps[i, tuple(each[:cut])]] == each[cut] for cut in range(len(each)))
                for each in (own, rival)
            ]
            fork = next((cut for cut, pair in enumerate(zip(own, rival, strict=False)) if pair[0] != pair[1]), None)
            rows.append((*said, np.nan if fork is None else np.diff(logits[self._steps[i, tuple(own[:fork])]]).item()))
        return pd.DataFrame(rows, columns=["own", "rival", "lead"])


def answer_ranks(model: LanguageModel, prompts: Prompts) -> list[np.ndarray]:
    """For each token of each expected answer, its place among the model's choices after the ones before it."""
    check_model(model)._require_generation()
    prompter = Prompter(model, prompts)
    encoded = prompter.encode()
    answers = encoded.answer_tokens(prompter.prompts.expected)
    with intervened(encoded) as tokens:
        starts = [
            [*own, *answer[:cut]] for own, answer in zip(tokens, answers, strict=True) for cut in range(len(answer))
        ]
        ranks = next_ranks(model, starts, [token for answer in answers for token in answer])
    return np.split(ranks, np.cumsum([len(answer) for answer in answers])[:-1])
