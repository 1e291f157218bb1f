"""Long greedy replies, for chat models: transformers' own ``generate``, with each token's probability."""

from collections.abc import Sequence
from typing import Any

import torch

from numlib.models._batches import Batch, Tokens, run_batches
from numlib.models._forward import rescoring
from numlib.models._model import LanguageModel


def end_tokens(model: LanguageModel) -> set[int]:
    declared = model.network.generation_config.eos_token_id
    return {*(declared if isinstance(declared, list) else [declared]), model.tokenizer.eos_token_id} - {None}


def generate(
    model: LanguageModel, sequences: Sequence[Tokens], max_new_tokens: int
) -> list[tuple[list[int], list[float], bool]]:
    """For each sequence: the reply's tokens, their probabilities, and whether the model ended it."""
    from transformers import GenerationConfig

    ends = sorted(end_tokens(model))
    # A checkpoint's own settings may ask for sampling or penalties, which would make the choice not greedy.
    greedy = GenerationConfig(
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        no_repeat_ngram_size=0,
        max_new_tokens=max_new_tokens,
        eos_token_id=ends or None,
        pad_token_id=ends[0] if ends else 0,
    )

    def run(batch: Batch) -> Any:
        chances: list[torch.Tensor] = []

        def record(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            chances.append(scores.softmax(-1).amax(-1))
            return scores

        output = model.network.generate(**batch.inputs, generation_config=greedy, logits_processor=[record])
        new = output[:, batch.inputs["input_ids"].shape[1] :]
        return zip(new.tolist(), torch.stack(chances, 1).tolist(), strict=True)

    replies = {}
    with rescoring(model):
        for members, results in run_batches(model, sequences, run, packed=False):
            for index, (tokens, chances) in zip(members, results, strict=True):
                length = next((i for i, token in enumerate(tokens) if token in ends), len(tokens))
                replies[index] = (tokens[:length], chances[:length], length < len(tokens))
    return [replies[index] for index in range(len(sequences))]
