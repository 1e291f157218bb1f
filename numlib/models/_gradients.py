"""Integrated gradients (Sundararajan et al., 2017) over a prompt's tokens, through captum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from numlib._base import NumlibError
from numlib.models._batches import Tokens
from numlib.models._model import LanguageModel
from numlib.models._parts import strongest_rivals


@dataclass(frozen=True)
class Attribution:
    """How much each token of a prompt raises a target's logit above its strongest rival's.

    Attributes
    ----------
    tokens, scores
        Each token as text, and its share in logits.
    difference
        The logit difference with the prompt, minus that with the baseline.
    convergence_error
        The sum of the scores minus ``difference``. It shrinks as the steps grow; trust no score smaller than it.
    """

    tokens: list[str]
    scores: np.ndarray
    difference: float
    convergence_error: float


def token_gradients(
    model: LanguageModel, sequence: Tokens, target: int, replaced: Sequence[int], blank: Tokens, steps: int
) -> Attribution:
    """In the baseline, the tokens at the ``replaced`` positions are the mean of the ``blank`` tokens."""
    from captum.attr import IntegratedGradients

    if not 2 <= steps <= 10_000:
        raise NumlibError(f"steps must be from 2 to 10,000, not {steps}.")
    embed, head = model.network.get_input_embeddings(), model.network.get_output_embeddings()

    def logits(embeddings: torch.Tensor) -> torch.Tensor:
        with head.register_forward_pre_hook(lambda _, args: (args[0][:, -1:].contiguous(),)):
            return (
                model.network(inputs_embeds=embeddings.to(model.network.dtype), use_cache=False).logits[:, -1].float()
            )

    with torch.no_grad():
        real = embed(torch.tensor([list(sequence)], device=model.device)).float()
        baseline = real.clone()
        baseline[0, list(replaced)] = embed(torch.tensor(list(blank), device=model.device)).float().mean(0)
        ends = logits(torch.cat([real, baseline]))
        rival = int(strongest_rivals(ends[:1], torch.tensor([target], device=ends.device)))
    method = IntegratedGradients(lambda embeddings: (each := logits(embeddings))[:, target] - each[:, rival])
    scores, error = method.attribute(
        real,
        baseline,
        n_steps=steps,
        internal_batch_size=max(1, model._batch_tokens // (4 * len(sequence))),  # gradients keep every activation
        return_convergence_delta=True,
    )
    with_prompt, with_baseline = (ends[:, target] - ends[:, rival]).tolist()
    tokens = [model.tokenizer.decode([token]) for token in sequence]
    return Attribution(tokens, scores[0].sum(-1).detach().cpu().numpy(), with_prompt - with_baseline, float(error))
