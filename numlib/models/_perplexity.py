"""How surprised a model is by each token of a text."""

from collections.abc import Sequence
from contextlib import nullcontext

import pandas as pd
import torch

from numlib._base import NumlibError, progress
from numlib.models._batches import check_finite, context_length
from numlib.models._model import LanguageModel, check_model

MAX_TOKENS = 2048


@torch.no_grad()
def surprise(model: LanguageModel, texts: Sequence[str]) -> pd.DataFrame:
    """For every token but each text's first: its ``text``, its ``loss`` in nats, and whether it is a ``number``."""
    check_model(model)._require_generation()
    rows = []
    limit = min(MAX_TOKENS, context_length(model) or MAX_TOKENS)
    for index, text in enumerate(progress(texts, "perplexity")):
        (ids,) = model._encode([text])
        if not 2 <= len(ids) <= limit:
            raise NumlibError(f"Text {index + 1} has {len(ids)} tokens. Give paragraphs of 2 to {limit}.")
        tokens = torch.tensor(ids, device=model.device)
        with nullcontext() if model._interventions else model._bypassing_interventions():  # a repair does apply
            output = model._run(input_ids=tokens[None], attention_mask=torch.ones_like(tokens[None]))
        logits = output.logits[0, :-1].float()
        losses = torch.nn.functional.cross_entropy(logits, tokens[1:].to(logits.device), reduction="none")
        check_finite(model, losses.cpu().numpy(), "logits")
        numbers = (model._decode([token]).strip().isdigit() for token in ids[1:])
        rows += [(index, loss, number) for loss, number in zip(losses.tolist(), numbers, strict=True)]
    return pd.DataFrame(rows, columns=["text", "loss", "number"])
