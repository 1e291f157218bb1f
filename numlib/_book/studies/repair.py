"""The repair from a model's own answers. At quick size, one fit and one test; at full size, its rivals and its reach.

A tokenizer that splits numbers gets the quick study at either size, first on sums of two-digit numbers.
"""

import warnings
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from numlib._book.repair.judging import Fitted, flags, judge, right_tokens
from numlib._book.repair.rivals import fine_tuned, one_hot, some_of, with_truth
from numlib._book.studies.measure import Subject, Tables
from numlib.analysis import compare_answers, perplexity_change, sample_paragraphs
from numlib.edits import pca_edit, smooth_embeddings
from numlib.models import LanguageModel, Prompts, surprise
from numlib.repair import OwnAnswers, Repair, fit_repair, late_layers, learn, own_answers, repair_of, split_pairs
from numlib.storage import digest, text_of
from numlib.tasks import arithmetic_prompts, evaluate, make_pairs

_REPAIR = "the repair"
_UNSURE, _SURE = 2000, 1000  # of the test sums, for the rivals that need a pass of their own


def _changes(
    test: str, judged: pd.DataFrame, methods: Sequence[str], against: str = "unedited"
) -> Iterator[dict[str, Any]]:
    for method in methods:
        before, after = (judged.assign(correct=judged[each]) for each in (against, method))
        yield {"test": test, "method": method, "against": against, **compare_answers(before, after, fields=("a", "b"))}


def _one_fit(model: LanguageModel, fitting: Any, held: Any, template: str | None, seed: int) -> pd.DataFrame:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The repair cannot help")  # the table says so
        repair = fit_repair(model, arithmetic_prompts("add", fitting, template), seed=seed)
    after = before = evaluate(model, "add", held, template)
    if repair.active:
        with model.using(repair):
            after = evaluate(model, "add", held, template)
    (row,) = _changes("sums", before.assign(unedited=before.correct, **{_REPAIR: after.correct}), [_REPAIR])
    return pd.DataFrame(
        [row | {"fitted": len(fitting)} | {key: repair.about.get(key) for key in ("agreement", "reason")}]
    )


def _quick(subject: Subject) -> Tables:
    model, seed, count = subject.live, subject.seed, subject.samples.get("add", 2000)
    grids = {"sums": make_pairs("add")}
    if not model._whole_numbers:
        grids = {"sums of two-digit numbers": np.indices((90, 90)).reshape(2, -1).T + 10} | grids
    parts = []
    for name, grid in grids.items():
        n = count if name == next(iter(grids)) else 300
        compute = partial(_one_fit, model, *split_pairs(grid, 3 * n // 2, n, seed), subject.template, seed)
        parts.append(subject.step(compute, "repair of", name, live=True).assign(test=name))
    yield "repair", pd.concat(parts, ignore_index=True)


def _products(pairs: np.ndarray) -> Prompts:
    """Each pair in two poor wordings. In the default one, the whole grid has too few errors to tell anything."""
    wordings = [("A result of multiplying", "and", "is"), ("We get", "x", "=")]
    table = arithmetic_prompts("mul", pairs).table.merge(
        pd.DataFrame(wordings, columns=["lead", "sign", "end"]), "cross"
    )
    return Prompts(table, "{lead} {a} {sign} {b} {end} ")


class _Full:
    """Each part is computed only if a step that is not yet kept needs it."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.model, self.seed = subject, subject.live, subject.seed
        products = split_pairs(make_pairs("mul"), 2300, 10**6, self.seed)
        self.fitting = {
            "add": arithmetic_prompts(
                "add", make_pairs("add", 10_000, seed=self.seed, split="development"), subject.template
            ),
            "sub": arithmetic_prompts("sub", make_pairs("sub", 5000, seed=self.seed, split="development")),
            "mul": _products(products[0]),
        }
        pool = make_pairs("add", split="test")
        half = np.random.default_rng(self.seed).permutation(pool[pool[:, 0] < pool[:, 1]])
        self.pairs = np.concatenate([(some := half[: subject.samples.get("add", 50_000) // 2]), some[:, ::-1]])
        self.tests = {
            "sums": arithmetic_prompts("add", self.pairs, subject.template),
            "differences": arithmetic_prompts("sub", make_pairs("sub", 7500, seed=self.seed, split="test")),
            "products": _products(products[1]),
        }
        self.left_out = np.random.default_rng(self.seed).permutation(499)[:50] + 1
        self.own, self.repair, self.judged = cache(self._own), cache(self._repair), cache(self._judged)

    def _own(self, task: str) -> OwnAnswers:
        return own_answers(self.model, self.fitting[task], late_layers(self.model))

    def _repair(self, task: str) -> Repair:
        return repair_of(self.model, self.fitting[task], self.own(task), self.seed)

    def _fits(self, *tasks: str) -> dict[str, Fitted]:
        repairs = {f"fitted on {task}" if index else _REPAIR: self.repair(task) for index, task in enumerate(tasks)}
        return {name: (each._read_out, each.about.get("layers", [])) for name, each in repairs.items()}

    def _judged(self, test: str) -> pd.DataFrame:
        def compute() -> pd.DataFrame:
            own_task = dict(zip(self.tests, self.fitting, strict=True))[test]
            fits = self._fits(own_task, *(task for task in self.fitting if task != own_task))
            if test == "sums":
                own, fitting = self.own("add"), self.fitting["add"]
                others = {
                    "a one-hot read-out": learn(own, self.seed, one_hot, 0),
                    "the repair, given true answers": learn(
                        with_truth(own, right_tokens(self.model, fitting)), self.seed
                    ),
                    "left out": learn(
                        some_of(own, ~fitting.table[["a", "b"]].isin(self.left_out).any(axis=1).to_numpy()), self.seed
                    ),
                }
                fits |= {name: (read_out, found.get("layers", [])) for name, (read_out, found) in others.items()}
            return judge(self.model, self.tests[test], fits, vote=test == "sums")

        return self.subject.step(compute, "repair on", test, live=True)

    def fits(self) -> pd.DataFrame:
        keys = ("template", "prompts", "layers", "mix", "confidence", "agreement", "changed", "reason")
        rows = [{"task": task} | {key: self.repair(task).about.get(key) for key in keys} for task in self.fitting]
        return pd.DataFrame(rows)

    def elsewhere(self) -> pd.DataFrame:
        few, rng = self.pairs[:1000], np.random.default_rng(self.seed)
        large = np.column_stack([a := rng.integers(500, 999, 1000), rng.integers(1, 1000 - a)])
        asked = {
            "as a question": arithmetic_prompts("add", few, "Q: What is {a} + {b}? A: "),
            "with a plus sign": arithmetic_prompts("add", few, "The result of {a}+{b} is "),
            "operands above the fitted ones": arithmetic_prompts("add", large, self.subject.template),
        }
        if (tokenizer := self.model.tokenizer).chat_template:
            turn = [{"role": "user", "content": "What is {a} + {b}?"}]
            chat = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
            asked["in a chat"] = Prompts(asked["as a question"].table, f"{chat}The answer is ")
        judged = {name: judge(self.model, prompts, self._fits("add")) for name, prompts in asked.items()}
        return pd.DataFrame(row for name, each in judged.items() for row in _changes(name, each, [_REPAIR]))

    def costly_rivals(self) -> pd.DataFrame:
        """On the sums that the model is least sure of, which hold nearly all its errors, and a sample of the rest."""
        model, rows, by_doubt = self.model, self.subject.operands, self.judged("sums").sort_values("probability")
        some = pd.concat(
            [by_doubt[:_UNSURE], by_doubt[_UNSURE:].sample(_SURE, random_state=self.seed)], ignore_index=True
        )
        doubt, rng = np.argsort(self.own("add").logits.max(axis=1)), np.random.default_rng(self.seed)
        taught = self.fitting["add"][self.own("add").prompts[np.r_[doubt[:600], rng.permutation(doubt[600:])[:400]]]]
        edits = {
            "smoothing": model.using(smoothed := smooth_embeddings(rows), head=True),
            "PCA": model.using(pca_edit(rows, smoothed), head=True),
            "LoRA on true answers": fine_tuned(model, taught, self.seed),
        }
        for name, edit in edits.items():
            with edit:
                some[name] = evaluate(model, "add", some[["a", "b"]], self.subject.template).correct
        return pd.DataFrame(
            [
                *_changes("the least sure sums", some[:_UNSURE], [_REPAIR, *edits]),
                *_changes("a sample of the other sums", some[_UNSURE:], [_REPAIR, *edits]),
                *(row for name in edits for row in _changes("the least sure sums", some[:_UNSURE], [_REPAIR], name)),
            ]
        )

    def text(self, texts: list[str]) -> pd.DataFrame:
        before, tables = surprise(self.model, texts), []
        for name, edit in ((_REPAIR, self.repair("add")), ("smoothing", smooth_embeddings(self.subject.operands))):
            with self.model.using(edit, head=True):
                tables.append(perplexity_change(before, surprise(self.model, texts), self.seed).assign(method=name))
        return pd.concat(tables, ignore_index=True)


def _full(subject: Subject) -> Tables:
    texts = sample_paragraphs() if subject.text is None else text_of(subject.text.expanduser()).splitlines()
    texts = [line for line in texts if line.strip()]
    study, step = _Full(subject), partial(subject.step, live=True)
    rows: list[dict[str, Any]] = []
    yield "repair-fits", step(study.fits, "repair's fits")
    for test in study.tests:
        judged = study.judged(test)
        methods = [name for name in judged.select_dtypes(bool) if name not in ("unedited", "left out")]
        rows += _changes(test, judged, methods)
    sums = study.judged("sums")
    for rival in ("a one-hot read-out", "a vote over both orders", "the repair, given true answers"):
        rows += _changes("sums", sums, [_REPAIR], rival)
    unseen = sums[np.isin(sums[["a", "b"]], study.left_out).any(axis=1)]
    rows += _changes("operands left out of the fit", unseen.assign(**{_REPAIR: unseen["left out"]}), [_REPAIR])
    yield (
        "repair",
        (table := pd.concat([pd.DataFrame(rows), step(study.elsewhere, "repair elsewhere")], ignore_index=True)),
    )
    if "disagreement" in sums and 0 < sums.unedited.sum() < len(sums):
        yield "repair-flags", flags(sums, subject.seed)
    yield "repair-text", step(partial(study.text, texts), "repair on text", digest(texts))
    yield "repair", pd.concat([table, step(study.costly_rivals, "repair's costly rivals")], ignore_index=True)


def run(subject: Subject) -> Tables:
    for name, table in (_full if subject.size == "full" and subject.live._whole_numbers else _quick)(subject):
        table.attrs = subject.live._provenance() | {"template": subject.template}
        yield name, table
