"""For "The slide rule": the turning test.

The last token's state before one block holds a wave for each factor. If that block adds the two angles, then turns that
cancel leave the answer alone, and other turns move its leading digits by their sum.

The waves are turned at a *site*. That is "residual", the state before the block; or "attention", the state that its MLP
reads, for a model whose heads fetch the factors in the very block that adds them.

The block is the one where it matters most, on validation values, whether two turns cancel. If none stands out at the
first site, as in SmolLM3, the second is tried. An answer has the predicted leading digits if its angle is within 1/16
of a turn (15%) of the turned product's.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from numlib import NotApplicable
from numlib.models import LanguageModel, Prompts, activations, ask
from numlib.runs import progress

from . import slide_rule_waves as rule
from .products import product_pairs, product_prompts, share_by_value
from .shared_model import is_right, spellings

LEAST_ACCURACY = 0.5  # of a model that can multiply
CLEAR_GAP = 0.5  # between the shares that stay right when turns cancel and when they do not
REPLY_TOKENS = 5  # enough for "1,638." to end
DIAL_PRODUCTS = 6
DIAL_STEPS = 20  # in a full turn

NONE = "none"
CANCEL = "opposite ways"
NET = "the same way"
ALONE = "one factor alone"
RANDOM = "random edit"
MAIN_EDITS = (NONE, CANCEL, NET, RANDOM)


def check_multiplies(lm: LanguageModel, template: str | None = None) -> None:
    """Raise NotApplicable unless the model writes a product below 1,000 as one token, and is mostly right."""
    prompts = product_prompts(product_pairs("validation", 24), template)
    if any(len(ids) > 1 for ids in spellings(lm, prompts, np.unique(product_pairs("all").prod(axis=1)))):
        raise NotApplicable(
            f"{lm.source} needs several tokens for some numbers below 1,000, and the turning test edits only the state "
            "that gives the first. Choose a model with a token for each, such as the book's default or SmolLM3."
        )
    hits = is_right(lm, prompts)
    if hits.mean() < LEAST_ACCURACY:
        raise NotApplicable(
            f"{lm.source} gets {hits.sum()} of {len(hits)} products right in the prompt {prompts.template!r}, too few "
            "to ask how it multiplies. Try another template, or a larger model."
        )


def replies(lm: LanguageModel, prompts: Prompts) -> pd.DataFrame:
    """The model's `reply`, and as `answer` its integer, if it has one.

    The first token is not enough, since a turned answer is often above 1,000, or the start of the question again.
    """
    table = ask(lm, prompts, max_new_tokens=REPLY_TOKENS)
    numbers = pd.to_numeric(table.answer, errors="coerce").astype(float)
    is_integer = (numbers % 1 == 0) & (numbers.abs() < 10**15)
    return pd.DataFrame({"answer": numbers.where(is_integer).astype("Int64"), "reply": table.reply})


def answers_of(table: pd.DataFrame) -> np.ndarray:
    """The column `answer`, with -1 where the reply was no integer."""
    return np.asarray(table.answer.fillna(-1), dtype=np.int64)


def adding(lm: LanguageModel, edit: np.ndarray, block: int, site: str = "residual") -> AbstractContextManager[Any]:
    """Inside the `with` block, each prompt's row of `edit` is added to the last token's state at a block's site."""
    return lm.intervene(lambda states, rows: states + torch.tensor(edit[rows], dtype=states.dtype), site, layer=block)


def read_states(lm: LanguageModel, prompts: Prompts, block: int, site: str) -> np.ndarray:
    before = activations(lm, prompts, layers=[block])[0]
    return before if site == "residual" else before + activations(lm, prompts, site=site, layers=[block])[0]


def adds_attention_as_it_is(lm: LanguageModel, prompts: Prompts, block: int) -> bool:
    """Whether the block is a plain sum of its parts, with no factor or norm, as the site "attention" needs."""
    try:
        parts = read_states(lm, prompts, block, "attention") + activations(lm, prompts, site="mlp", layers=[block])[0]
    except NotApplicable:
        return False
    after = read_states(lm, prompts, block + 1, "residual")
    return bool(np.linalg.norm(parts - after) < 0.02 * np.linalg.norm(after))


def drawn_turns(count: int, seed: int) -> np.ndarray:
    """From 1/8 to 3/8 of a turn either way, so that twice the turn is at least a quarter from a whole one."""
    rng = np.random.default_rng([seed, 1])
    return rng.uniform(1 / 8, 3 / 8, count) * rng.choice([-1, 1], count)


def scan_blocks(
    lm: LanguageModel, fit_pairs: np.ndarray, pairs: np.ndarray, template: str | None, blocks: list[int], seed: int
) -> pd.DataFrame:
    """A row for each block: the waves in log ab and log a/b that enter and leave it, and the turning test before it.

    If no block stands out, the three across which the wave in log ab grows most are also tested before their MLPs.
    """
    fit_prompts = product_prompts(fit_pairs, template)
    layers = range(blocks[0], blocks[-1] + 2)
    states = dict(zip(layers, activations(lm, fit_prompts, layers=layers), strict=True))
    prompts = product_prompts(pairs, template)
    turns = drawn_turns(len(pairs), seed)

    def row(block: int, site: str, fit_states: np.ndarray) -> dict[str, Any]:
        columns: dict[str, Any] = {"block": block, "site": site, "n": len(pairs)}
        columns["product_in"], columns["ratio_in"] = rule.joint_shares(fit_pairs, fit_states)
        columns["product_out"], columns["ratio_out"] = rule.joint_shares(fit_pairs, states[block + 1])
        directions = rule.wave_directions(fit_pairs, fit_states)
        for name, turn_b in {"right_opposite": -turns, "right_same": turns}.items():
            with adding(lm, rule.turning_edit(directions, pairs, turns, turn_b), block, site):
                columns[name] = is_right(lm, prompts).mean()
        return columns

    rows = [row(block, "residual", states[block]) for block in progress(blocks, "blocks")]
    scan = pd.DataFrame(rows)
    if (scan.right_opposite - scan.right_same).max() < CLEAR_GAP:
        for block in scan.block[(scan.product_out - scan.product_in).nlargest(3).index].tolist():
            if adds_attention_as_it_is(lm, prompts, block):
                rows.append(row(block, "attention", read_states(lm, fit_prompts, block, "attention")))
    return pd.DataFrame(rows)


def best_place(scan: pd.DataFrame) -> tuple[int, str]:
    """The block and site at which it matters most whether the turns cancel."""
    best = scan.loc[(scan.right_opposite - scan.right_same).idxmax()]
    return int(best.block), best.site


class Turning:
    """The turning test in one prompt. The waves' directions are fitted on `fit_pairs`, and `pairs` are turned."""

    def __init__(
        self,
        lm: LanguageModel,
        block: int,
        fit_pairs: np.ndarray,
        pairs: np.ndarray,
        template: str | None,
        seed: int,
        site: str = "residual",
    ) -> None:
        self.lm = lm
        self.site = site
        self.block = block
        self.seed = seed
        self.fit_pairs = fit_pairs
        self.pairs = pairs
        self.products = pairs.prod(axis=1)
        self.prompts = product_prompts(pairs, template)
        self.template = self.prompts.template
        self.turns = drawn_turns(len(pairs), seed)

    def read(self, pairs: np.ndarray) -> np.ndarray:
        return read_states(self.lm, product_prompts(pairs, self.template), self.block, self.site)

    def adding(self, edit: np.ndarray) -> AbstractContextManager[Any]:
        return adding(self.lm, edit, self.block, self.site)

    @cached_property
    def fit_states(self) -> np.ndarray:
        return self.read(self.fit_pairs)

    @cached_property
    def states(self) -> np.ndarray:
        return self.read(self.pairs)

    @cached_property
    def directions(self) -> np.ndarray:
        return rule.wave_directions(self.fit_pairs, self.fit_states)

    def edit(self, turn_a: Any, turn_b: Any) -> np.ndarray:
        return rule.turning_edit(self.directions, self.pairs, turn_a, turn_b)

    def edits(self) -> Iterator[tuple[str, Any, Any, np.ndarray]]:
        """Each edit's name, its two turns, and what it adds to the states."""
        rng = np.random.default_rng([self.seed, 2])
        is_first = rng.random(len(self.pairs)) < 0.5
        turns_by_name = {
            NONE: (0.0, 0.0),
            CANCEL: (self.turns, -self.turns),
            NET: (self.turns, self.turns),
            ALONE: (np.where(is_first, 2 * self.turns, 0), np.where(is_first, 0, 2 * self.turns)),
            "any turns": tuple(rng.uniform(-0.5, 0.5, (2, len(self.pairs)))),
        }
        for name, (turn_a, turn_b) in turns_by_name.items():
            yield name, turn_a, turn_b, self.edit(turn_a, turn_b)

        noise = rng.standard_normal(self.states.shape)
        lengths = np.linalg.norm([self.edit(self.turns, -self.turns), self.edit(self.turns, self.turns)], axis=2)
        yield RANDOM, np.nan, np.nan, noise * (lengths.max(axis=0) / np.linalg.norm(noise, axis=1))[:, None]
        fit_means = rule.factor_waves(self.fit_pairs).mean(axis=0)
        yield "waves erased", np.nan, np.nan, (fit_means - rule.factor_waves(self.pairs)) @ self.directions

    def answers(self, main_edits_only: bool = False) -> pd.DataFrame:
        """A row for each edit and product. `edit_length` is in units of the state's own length."""
        edits = [edit for edit in self.edits() if edit[0] in MAIN_EDITS or not main_edits_only]
        tables = []
        for name, turn_a, turn_b, edit in progress(edits, "edits"):
            table = pd.DataFrame(self.pairs, columns=["a", "b"])
            table = table.assign(template=self.template, edit=name, turn_a=turn_a, turn_b=turn_b)
            table["edit_length"] = np.linalg.norm(edit, axis=1) / np.linalg.norm(self.states, axis=1)
            with self.adding(edit):
                tables.append(table.join(replies(self.lm, self.prompts)))
        return pd.concat(tables, ignore_index=True).round(4)

    def dial(self) -> pd.DataFrame:
        """The answers over a grid of both turns, for the first products that are easy to read and differ in angle."""
        readable = self.pairs[(self.pairs.min(axis=1) >= 6) & (self.pairs.max(axis=1) < 50)]
        is_repeated = pd.Series(rule.leading_digits(readable.prod(axis=1))).duplicated().to_numpy()
        chosen = pd.DataFrame(readable[~is_repeated][:DIAL_PRODUCTS], columns=["a", "b"])
        steps = np.arange(DIAL_STEPS) / DIAL_STEPS
        table = chosen.merge(pd.DataFrame({"turn_a": steps}), how="cross")
        table = table.merge(pd.DataFrame({"turn_b": steps}), how="cross")

        pairs = table[["a", "b"]].to_numpy()
        edit = rule.turning_edit(self.directions, pairs, table.turn_a.to_numpy(), table.turn_b.to_numpy())
        with self.adding(edit):
            return table.join(replies(self.lm, product_prompts(pairs, self.template)))


def summary(turns: pd.DataFrame) -> pd.DataFrame:
    """For each prompt and edit, the share of answers that stay right, and of the others the share that was predicted.

    By chance, an answer would be as near to the prediction for another product's net turn.
    """
    rows = []
    for (template, edit), table in turns.groupby(["template", "edit"], sort=False):
        products = (table.a * table.b).to_numpy()
        answers = answers_of(table)
        net_turns = (table.turn_a + table.turn_b).to_numpy()
        is_wrong = answers != products
        outcomes = {"right": (~is_wrong, products)}
        if is_wrong.any() and np.nan_to_num(net_turns).any():
            for name, predicting_turns in {"predicted": net_turns, "chance": np.roll(net_turns, 1)}.items():
                hits = rule.is_predicted(answers, products, predicting_turns)
                outcomes[name] = hits[is_wrong], products[is_wrong]
        for name, (hits, values) in outcomes.items():
            row = {"template": template, "edit": edit, "outcome": name, "edit_length": table.edit_length.mean()}
            rows.append(row | share_by_value(hits, values, "share"))
    return pd.DataFrame(rows)
