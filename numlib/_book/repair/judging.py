"""Many read-outs judged on one pass. They change only the logits, so one-token answers need no second pass."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from numlib._base import progress
from numlib._stats import bootstrap, share
from numlib.models import CHUNK, LanguageModel, Prompter, Prompts, states_and_choices, tuned_for_cpu
from numlib.repair import ReadOut, late_layers, number_vocabulary

Fitted = tuple[ReadOut | None, list[int]]  # a read-out, unless it declined, and its layers
_FLAGGED = 0.01


def right_tokens(model: LanguageModel, prompts: Prompts) -> np.ndarray:
    return np.array([each[0] for each in Prompter(model, prompts).encode().answer_tokens(prompts.expected)])


def judge(model: LanguageModel, prompts: Prompts, fits: Mapping[str, Fitted], vote: bool = False) -> pd.DataFrame:
    """The prompts' table, with whether the whole vocabulary's top token is right: ``unedited``, and under each fit.

    It adds the model's ``probability``, and the first fit's ``disagreement`` with it. A ``vote`` adds up the
    log-probabilities of a + b and b + a, which must both be among the prompts.
    """
    (tokens, _), layers = number_vocabulary(model), late_layers(model)
    sequences, right = Prompter(model, prompts).encode().tokens, right_tokens(model, prompts)
    order, parts, kept = np.array(sorted(range(len(prompts)), key=sequences.__getitem__)), [], []
    with tuned_for_cpu(model, len(order)):
        for rows in progress(np.array_split(order, -(-len(order) // CHUNK)), "answers", unit=" chunks"):
            states, logits, others = map(
                torch.tensor, states_and_choices(model, [sequences[i] for i in rows], layers, tokens)
            )
            by_layer, top = dict(zip(layers, states.chunk(len(layers), 1), strict=True)), logits.amax(1).maximum(others)
            part, revised = pd.DataFrame({"probability": top.exp()}, rows), {"unedited": logits}
            for name, (read_out, own) in fits.items():
                x = torch.cat([by_layer[layer] for layer in own or layers], 1)
                revised[name] = logits if read_out is None else read_out.revised(x, logits, top)
                if read_out is not None and name == next(iter(fits)):
                    scores = read_out.read(x)[0]
                    part["disagreement"] = -scores.log_softmax(1).gather(1, logits.argmax(1, keepdim=True))[:, 0]
            for name, each in revised.items():
                part[name] = (tokens[each.argmax(1).numpy()] == right[rows]) & (each.amax(1) > others).numpy()
            parts.append(part)
            kept += [logits.numpy()] * vote
    table = pd.concat([prompts.table.reset_index(drop=True), pd.concat(parts).sort_index()], axis=1)
    if vote:
        every = np.concatenate(kept)[np.argsort(order)]
        twins = pd.MultiIndex.from_frame(table[["a", "b"]]).get_indexer(pd.MultiIndex.from_frame(table[["b", "a"]]))
        table["a vote over both orders"] = tokens[(every + every[twins]).argmax(axis=1)] == right
    return table


def flags(judged: pd.DataFrame, seed: int) -> pd.DataFrame:
    """How well each signal picks out the model's errors: its ``auc``, and the share ``caught`` in its top 1%."""
    wrong, rows = ~judged.unedited.to_numpy(), []
    signals = {"the model's doubt": -judged.probability, "the read-out's disagreement": judged.disagreement}
    for name, signal in signals.items():
        above = np.searchsorted(np.sort(signal[~wrong]), signal[wrong]) / (~wrong).sum()  # each error's part of the AUC
        low, high = bootstrap(lambda weights, above=above: weights @ above / len(above), len(above), seed)  # type: ignore[misc]
        caught = share((signal.rank(ascending=False) <= _FLAGGED * len(signal)).to_numpy()[wrong], name="caught")
        rows.append(
            {"signal": name, "auc": roc_auc_score(wrong, signal), "auc_low": float(low), "auc_high": float(high)}
            | caught
        )
    return pd.DataFrame(rows)
