"""What the repair is set against: other read-outs of the same states, and a fine-tune on true answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from numlib._base import progress
from numlib._book.repair.judging import right_tokens
from numlib._devices import training
from numlib.models import LanguageModel, Prompter, Prompts, run_batches
from numlib.repair import OwnAnswers, Scorer

_STEP, _EPOCHS, _BLOCKS = 16, 2, 8  # of the fine-tune: prompts in a step, and how many of the last blocks it adapts


def one_hot(x: np.ndarray, y: np.ndarray, candidates: np.ndarray) -> Scorer:
    """Ridge regression to each answer apart, which knows nothing of waves."""
    scaler = StandardScaler().fit(x)
    ridge = Ridge(0.003 * x.shape[1]).fit(scaler.transform(x), (y[:, None] == candidates).astype(np.float32))
    return lambda states: np.asarray(ridge.predict(scaler.transform(states)))


def some_of(own: OwnAnswers, kept: np.ndarray) -> OwnAnswers:
    """The answers to the ``kept`` prompts, given as a mask."""
    rows, places = kept[own.prompts], np.cumsum(kept) - 1
    states = {layer: each[rows] for layer, each in own.states.items()}
    return replace(
        own, states=states, logits=own.logits[rows], prompts=places[own.prompts[rows]], asked=int(kept.sum())
    )


def with_truth(own: OwnAnswers, tokens: np.ndarray) -> OwnAnswers:
    """As if the model had been sure of each prompt's right token."""
    return replace(own, logits=np.where(own.tokens == tokens[own.prompts, None], 0, -30).astype(np.float32))


@contextmanager
def fine_tuned(model: LanguageModel, prompts: Prompts, seed: int) -> Iterator[None]:
    """Inside the block, the model has a LoRA of rank 8, trained on the first token of the prompts' true answers."""
    from peft import LoraConfig, get_peft_model

    encoded = Prompter(model, prompts).encode()
    targets = torch.tensor(right_tokens(model, prompts), device=model.device)
    late = {module for block in model._layout.blocks[-_BLOCKS:] for module in block.modules()}
    names = [name for name, each in model._core.named_modules() if each in late and isinstance(each, torch.nn.Linear)]
    torch.manual_seed(seed)
    adapted = get_peft_model(model._core, LoraConfig(r=8, lora_alpha=16, target_modules=names))
    try:
        optimiser = torch.optim.Adam([each for each in adapted.parameters() if each.requires_grad], 2e-4)
        order = np.concatenate(
            [np.random.default_rng([seed, epoch]).permutation(len(targets)) for epoch in range(_EPOCHS)]
        )
        steps = np.array_split(order, -(-len(order) // _STEP))
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, len(steps))
        with training():
            for rows in progress(steps, "LoRA"):
                optimiser.zero_grad()
                sequences = [encoded.tokens[row] for row in rows]
                for members, output in run_batches(
                    model, sequences, lambda batch: model._run(True, **batch.inputs), False
                ):
                    loss = torch.nn.functional.cross_entropy(output.logits[:, -1].float(), targets[rows[members]])
                    (loss * len(members) / len(rows)).backward()
                optimiser.step()
                schedule.step()
        adapted.requires_grad_(False)
        yield
    finally:
        adapted.unload()
        vars(model._core).pop("peft_config", None)
