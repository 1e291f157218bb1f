"""The chapter "Does a designed code help?": its tables, and the verdicts on them.

The runs are in `aoe_benchmark`, `aoe_rivals`, `unseen_numbers` and `aoe_paper`.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from numlib import NumlibError
from numlib.aoe import over_seeds
from numlib.runs import StudyRun
from numlib.stats import student
from numlib.storage import published, stored

from .aoe_benchmark import MARGIN, VARIANTS, measure_aoe_benchmark, settings_for
from .aoe_figures import training_curves
from .aoe_paper import measure_aoe_paper
from .aoe_rivals import measure_aoe
from .unseen_numbers import measure_aoe_unseen, unseen_tasks

__all__ = ["MARGIN", "VARIANTS", "training_curves", "unseen_tasks"]  # for the chapter, besides the functions below

TABLES = ("waves", "search", "rivals", "ablations", "trials", "benchmark", "unseen")


def results(size: str = "quick", device: str = "auto", seed: int = 0) -> dict[str, pd.DataFrame]:
    """The tables by name: the precomputed ones, or at "full" size, measured now."""
    if size != "full":
        return {name: stored(name, "aoe") for name in TABLES}
    run = StudyRun(None, size=size, device=device, seed=seed)
    return dict([*measure_aoe(run), *measure_aoe_benchmark(run), *measure_aoe_unseen(run)])


def changes_for(name: str, n: int, code: str = "AOE") -> dict[str, Any]:
    """What the stored benchmark changes in a code's `tuned_recipe` on this dataset."""
    return settings_for(name, n, code, stored("trials", "aoe"))


def named(runs: pd.DataFrame) -> pd.DataFrame:
    """With a column `dataset`, such as "schubert 4"."""
    sizes = (" " + runs.n.astype("string")).fillna("")
    return runs.assign(dataset=runs.task + sizes)


def right_rows(runs: pd.DataFrame) -> np.ndarray:
    """For each seed and test row, whether the answer was right."""
    right = np.ones((len(runs), runs.test_rows.iloc[0]))
    for index, wrong in enumerate(runs.sort_values("seed").wrong_rows):
        right[index, wrong] = 0
    return right


def difference(ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    """The mean difference of two arrays from `right_rows`, with a 95% interval that covers both seeds and test rows.

    Runs with one seed start from the same layers and read the same batches, so they are compared in pairs.
    """
    gains = ours - theirs
    by_seed = gains.mean(axis=1)
    # A made-up row for each side keeps the interval open where both networks get every row right (Bonett and Price).
    by_row = np.append(gains.mean(axis=0), [1, -1])
    seeds_part = student(pd.Series(by_seed))
    rows_part = stats.norm.ppf(0.975) * stats.sem(by_row)
    reach = np.hypot(seeds_part, rows_part)
    return {"difference": gains.mean(), "low": gains.mean() - reach, "high": gains.mean() + reach}


def verdict(low: float, high: float) -> str:
    if low > -MARGIN and high < MARGIN:
        return "level"
    if low > 0:
        return "ahead"
    return "behind" if high < 0 else "undecided"


def differences(runs: pd.DataFrame) -> pd.DataFrame:
    """For each dataset of the benchmark: AOE's accuracy less the learned table's, its interval, and the verdict."""
    if "wrong_rows" not in runs:
        raise NumlibError("These runs do not record their wrong rows. Make them with `numlib measure aoe_benchmark`.")
    rows = []
    for dataset, part in named(runs).groupby("dataset", sort=False):
        found = difference(right_rows(part[part.method == "AOE"]), right_rows(part[part.method == "learned"]))
        rows.append({"dataset": dataset, **found, "verdict": verdict(found["low"], found["high"])})
    return pd.DataFrame(rows)


def beside_poster(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each dataset, with the poster's accuracies, our means over the seeds, and the `differences`.

    `reached` says whether our AOE has the poster's figure to its two decimals.
    """
    poster = named(published("poster")).set_index("dataset")
    ours = over_seeds(named(runs), ["method", "dataset"]).set_index(["method", "dataset"])

    table = pd.DataFrame({"poster_table": poster.baseline / 100, "poster_AOE": poster.AOE / 100})
    for column, method in {"table": "learned", "AOE": "AOE"}.items():
        table[column] = ours.accuracy[method]
        table[f"{column}_low"] = ours.low[method]
        table[f"{column}_high"] = ours.high[method]
        table[f"{column}_balanced"] = ours.balanced[method]
    for method in ("majority", "shortcut", "logistic", "MLP"):
        table[method] = ours.accuracy[method]
    table["reached"] = reaches_poster(table, "AOE")
    return table.join(differences(runs).set_index("dataset")).reset_index()


def reaches_poster(table: pd.DataFrame, column: str) -> pd.Series:
    """Where a column of `beside_poster` has the published accuracy of AOE, to its two decimals."""
    return (100 * table[column]).round(2) >= (100 * table.poster_AOE).round(2)


def poster_table_is_idle(table: pd.DataFrame) -> pd.Series:
    """Where the poster's learned table scores less than three points above our majority rate."""
    return table.poster_table - table.majority < 0.03


def with_the_papers_recipe(size: str, device: str, seed: int) -> pd.DataFrame:
    """Both codes' scores on all thirteen datasets, trained now. The column `case` names the dataset and the code."""
    tables = dict(measure_aoe_paper(StudyRun(None, size=size, device=device, seed=seed)))
    scores = named(tables["scores"])
    return scores.assign(case=scores.dataset + ", " + scores.method)


def paper_beside_poster(scores: pd.DataFrame) -> pd.DataFrame:
    """Those scores beside the published ones, in per cent."""
    poster = named(published("poster")).set_index("dataset")
    ours = 100 * scores.pivot_table("accuracy", "dataset", "method", sort=False)
    columns = {"published AOE": poster.AOE, "AOE": ours.AOE, "published table": poster.baseline, "table": ours.learned}
    return pd.DataFrame(columns).loc[ours.index].reset_index()


def lead_over(unseen: pd.DataFrame, code: str, rival: str) -> pd.DataFrame:
    """For each question: how far one code is ahead of another, on one test, with Student's interval over the draws."""
    accuracy = unseen.pivot_table("accuracy", ["task", "seed"], "method", sort=False)
    leads = (accuracy[code] - accuracy[rival]).groupby("task", sort=False)
    reach = leads.agg(student)
    return pd.DataFrame({"lead": leads.mean(), "low": leads.mean() - reach, "high": leads.mean() + reach})


def best_codes(scores: pd.DataFrame) -> str:
    """The best code of a table from `over_seeds`, with those whose interval meets the best one's."""
    best = scores.loc[scores.accuracy.idxmax()]
    level = scores[scores.high >= best.low].sort_values("accuracy", ascending=False).method
    if best.low < 0.6:
        return "none works"
    return "any, even noise" if "random" in set(level) else ", ".join(level)
