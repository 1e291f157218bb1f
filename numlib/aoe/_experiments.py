"""A fair comparison of encoders: equal tuning on validation rows, then one look at the test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from numlib._base import NumlibError
from numlib._progress import progress
from numlib.acd import Task
from numlib.aoe._recipe import Recipe
from numlib.aoe._scores import measure_of, trivial_answer
from numlib.aoe._training import TEST_ROWS, held_back, train
from numlib.stats import student
from numlib.storage import Cache, stored

#: What :func:`tune` searches, each on a logarithmic scale.
SPACE = {"learning_rate": (0.003, 0.015), "weight_decay": (0.005, 0.3), "scale": (0.12, 0.7)}


def tune(
    tasks: Sequence[Task], recipe: Recipe, trials: int = 8, *, seed: int = 0, device: str = "auto"
) -> pd.DataFrame:
    """Search a recipe's learning rate, weight decay and scale with Optuna, on validation rows alone.

    The first trial is the recipe as given. The same call resumes a killed search.

    Returns
    -------
    pandas.DataFrame
        The trials, best first: their three settings, and ``error``, the validation errors as a share of those
        that the commonest label makes, averaged over the tasks. For a regression it is 1 − R².
    """
    import optuna

    if not (1 <= trials <= 10_000 and len(tasks)):
        raise NumlibError(f"Tuning needs a task and from 1 to 10,000 trials, not {len(tasks)} and {trials}.")

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=4, seed=seed))
    given = {name: getattr(recipe, name) for name in SPACE}
    space = {name: (min(low, given[name]) or low, max(high, given[name])) for name, (low, high) in SPACE.items()}
    study.enqueue_trial({name: given[name] or space[name][0] for name in SPACE})
    rows = []
    cache = Cache("runs", lambda: ([task._digest() for task in tasks], repr(recipe), seed, device))
    for number in progress(range(trials), f"tuning {recipe.encoder}"):
        trial = study.ask()
        settings: dict[str, Any] = {name: trial.suggest_float(name, *space[name], log=True) for name in space}
        errors = []
        for index, task in enumerate(tasks):
            validate = partial(_validation_error, task, replace(recipe, **settings), seed, device)
            errors.append(cache.table((settings, index), validate).error[0])
        error = float(np.mean(errors))
        study.tell(trial, error)
        rows.append({"encoder": recipe.encoder, "trial": number, **settings, "error": error})
    cache.clear()
    return pd.DataFrame(rows).sort_values("error", kind="stable", ignore_index=True)


def _validation_error(task: Task, recipe: Recipe, seed: int, device: str) -> pd.DataFrame:
    labels = task.y_train[held_back(task)[1]]
    trivial = 1 if task.is_regression else max((labels != trivial_answer(task)).sum(), 1) / len(labels)
    score = train(task, recipe, seed=seed, device=device).history[f"validation_{measure_of(task)}"].iloc[-1]
    return pd.DataFrame({"error": [(1 - score) / trivial]})


def tuned_recipe(encoder: str, search: pd.DataFrame | None = None, **changes: Any) -> Recipe:
    """An encoder's best recipe in a ``search`` from :func:`tune`, by default the book's, with any ``changes``."""
    recipe = Recipe(encoder)
    trials = (stored("search", "aoe") if search is None else search).query("encoder == @encoder")
    if trials.empty:
        raise NumlibError(f"That search has no trial of {encoder}. Run `tune` for it.")
    best = trials[list(SPACE)].iloc[trials.error.argmin()].to_dict()
    return replace(recipe, **best | changes)


def compare_encoders(
    task: Task,
    recipes: Mapping[str, Recipe] | Sequence[str] = ("AOE", "learned"),
    *,
    seeds: Sequence[int] = (0,),
    test_rows: int | None = TEST_ROWS,
    device: str = "auto",
) -> pd.DataFrame:
    """Train with each recipe and seed, and score the task's first ``test_rows`` test rows (None for all).

    Parameters
    ----------
    recipes
        Recipes by name, or the names of encoders, which then get their :func:`tuned_recipe`.

    Returns
    -------
    pandas.DataFrame
        For each ``method`` and ``seed``: the ``accuracy`` with its 95% interval ``low``, ``high``; the
        ``balanced`` accuracy, which weighs all classes alike; and the ``parameters``, ``tokens`` and ``seconds``
        of training; and the ``training_accuracy``, on up to 2,000 rows that were trained on. A regression has
        ``r2``, the mean absolute error ``mae`` and ``training_r2`` instead. The same call resumes a killed run.
    """
    named = recipes if isinstance(recipes, Mapping) else {name: tuned_recipe(name) for name in recipes}
    if not (len(named) and len(seeds)) or (test_rows is not None and test_rows < 1):
        raise NumlibError("A comparison needs at least one recipe, one seed and one test row.")

    def train_and_score(recipe: Recipe, seed: int) -> pd.DataFrame:
        return train(task, recipe, seed=seed, device=device).score(task, test_rows)

    runs = []
    cache = Cache("runs", lambda: (task._digest(), task._digest("test"), test_rows, device))
    for name, recipe in named.items():
        for seed in seeds:
            run = cache.table((repr(recipe), int(seed)), partial(train_and_score, recipe, seed))
            run.insert(0, "method", name)
            runs.append(run)
    cache.clear()
    return pd.concat(runs, ignore_index=True)


def over_seeds(runs: pd.DataFrame, by: Sequence[str] = ("method",)) -> pd.DataFrame:
    """Mean scores over seeds, for each value of the columns ``by``.

    The interval covers both that for the test rows and, with several seeds, Student's for their spread.

    Returns
    -------
    pandas.DataFrame
        The mean scores of the ``runs``, which are rows as :func:`compare_encoders` gives them, with ``low``, ``high``
        and the number of ``seeds``.
    """
    groups = runs.groupby(list(by), sort=False)
    measure = "r2" if "r2" in runs else "accuracy"
    least = -np.inf if "r2" in runs else 0
    table = groups[list(runs.filter([measure, "low", "high", "balanced", "mae", f"training_{measure}"]))].mean()
    count = groups.size()
    spread = groups[measure].agg(student).fillna(0)
    table["low"] = np.minimum(table.low, table[measure] - spread).clip(least, 1)
    table["high"] = np.maximum(table.high, table[measure] + spread).clip(least, 1)
    return table.assign(
        seeds=count, test_rows=groups["test_rows" if "test_rows" in runs else "n"].first()
    ).reset_index()
