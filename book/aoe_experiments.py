# ---
# jupyter:
#   jupytext:
#     cell_metadata_filter: tags,-all
#     formats: ipynb,py:percent
#     notebook_metadata_filter: -jupytext.text_representation.jupytext_version
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Does a designed code help?
#
# The [last chapter](adeles.ipynb) built AOE, a code that keeps a number's arithmetic. Its authors
# report that a small transformer does far better with AOE than with a *learned table* of
# embeddings, the usual kind. **Does that hold when both are trained with equal care?**

# %% [markdown] tags=["default-model"]
# Not in our small networks. On our versions of the authors' 13 datasets, AOE is clearly ahead on none,
# and its published lead is large mostly because the authors' table had learned next to nothing. AOE does
# help with new numbers that lie between those seen in training.

# %% tags=["parameters", "hide-cell"]
size = "quick"  # "full" runs every experiment afresh, with no budget; it wants a GPU
device = "auto"
dataset: str = None  # another of the thirteen for the live run, such as "schubert 5"
folder: str = None  # where that dataset's official files are, if you have them
table: str = None  # or a CSV file of your own sequences, with classes or real labels
recipe = "ours"  # or "paper": the authors' own network and settings, for the live run
seed = 0

# %% tags=["hide-input"]
import pandas as pd

from numlib import NumlibError, aoe, plots
from numlib.acd import TASKS, load_task
from numlib.runs import begin, literal, load_study, record, say, show

begin(
    size=size,
    device=device,
    dataset=dataset,
    folder=folder,
    table=table,
    recipe=recipe,
    seed=seed,
)
datasets = [f"{name} {n}" for name, n in TASKS]
if dataset is not None and str(dataset).lower() not in datasets:
    raise NumlibError(
        f"There is no dataset {dataset!r}. Choose from {', '.join(datasets)}."
    )
if recipe not in ("ours", "paper"):
    raise NumlibError(f"There is no recipe {recipe!r}. Choose ours or paper.")
if table is not None and (dataset or folder or recipe == "paper"):
    raise NumlibError(
        "A table of your own is trained with our recipe, in place of a dataset. "
        "Leave out dataset, folder and recipe, or else table."
    )
study = load_study("aoe_experiments")
figures = load_study("aoe_figures")

is_one_task = dataset or folder or table or recipe == "paper"
results = study.results("quick" if is_one_task else size, device, seed)
compared = study.beside_poster(results["benchmark"])
figures.accuracies(compared)

# %% [markdown]
# Each line is one of the thirteen datasets on Bae and Lee's poster. The open marks are their
# **published** accuracies, and the filled ones are ours. The grey bar is our rows' *majority rate*: the
# score for always giving the commonest label, without looking at the question. A network that
# stands on that bar has learned nothing, and beating it shows nothing about codes.
#
# We run no language model in this chapter. We train small networks from nothing: first on one task
# here, and then on all thirteen in a longer run, whose results are stored.
#
# ## One task, live
#
# The datasets come from [combinatorics](reference/datasets.md). In each, a row is a short list of small
# integers, and its label is some property of the object that they describe. You do not need the
# mathematics. In the one called mHeight 8, a row is the numbers 0 to 7 in some order, and its label
# depends on where a certain pattern of four of them occurs. We generate the rows ourselves, from the
# published definitions, so ours are like the authors' but not the same. (Below, *released* means that
# we follow the rules of the published files, and not one of our own variants.)

# %%
name, n = (dataset or "mheight 8").lower().split()
if table:
    task = aoe.read_task(table, seed=seed)
elif folder:
    task = load_task(name, int(n), folder=folder)
else:
    task = load_task(name, int(n), study.VARIANTS.get(name))
task

# %% [markdown]
# The network is a transformer of six blocks, which reads one token for each number. The two rivals
# differ only in the number's vector. AOE's is fixed, and the table's starts as noise and is trained.
#
# A comparison is fair only if neither side got more care. So each code had an equally long search for its
# settings, such as the learning rate. The searches used only *validation rows*, which are held back from
# the training rows. `tuned_recipe` gives the result.

# %%
test_rows = None if size == "full" else 20_000
if recipe == "paper":
    tested, histories = load_study("aoe_paper").paper_runs(task, size, seed, device)
else:
    budget = None if size == "full" else 300_000  # numbers read in training
    scores, histories = [], {}
    for code in ("AOE", "learned"):
        changes = study.changes_for(name, int(n), code)
        settings = aoe.tuned_recipe(code, max_tokens=budget, **changes)
        model = aoe.train(task, settings, seed=seed, device=device)
        scores.append(model.score(task, test_rows).assign(method=code))
        histories[code] = model.history
    tested = pd.concat(scores)
study.training_curves(histories)

# %% [markdown]
# Now the test rows. We set three simple methods beside the networks: always the commonest label,
# logistic regression, and a plain network of two layers (an MLP). *Balanced accuracy* is the mean of
# the accuracies within each class that the test rows hold, so a common label cannot flatter it. It
# jumps about from run to run, since the rarest class has only a few rows.

# %% tags=["hide-input", "nbval-ignore-output"]
simple = aoe.baselines(task, test_rows=test_rows, seed=seed)
live = aoe.over_seeds(pd.concat([simple, tested]))
measure = "r2" if task.is_regression else "accuracy"
record(f"test {measure}", live, measure, "method")
columns = ["method", measure, "low", "high", "balanced", "mae"]
show(live.filter(columns), dict.fromkeys(["accuracy", "balanced"], ".1%"))

# %% tags=["remove-input"]
weights = [f"{run.parameters:,} with {run.method}" for run in tested.itertuples()]
say(
    f"On {literal(task.name)}, the trainable weights number {' and '.join(weights)}.",
    f"The test has {live.test_rows.iloc[-1]:,} rows.",
)
if recipe == "paper" and size == "quick":
    say(
        "At quick size the paper's recipe hardly trains. For its result, set `size` to `full`."
    )
assert is_one_task or (live.accuracy.tail(2) > 0.95).all()

# %% [markdown] tags=["default-model"]
# Both networks get nearly every row right, and so does the MLP. This task does not need a good code.

# %% [markdown]
# ## All thirteen datasets
#
# Now the whole benchmark, which the first picture showed. We split the rows afresh for it, trained each
# code three times, and scored every network once.
#
# We could not afford a search on every dataset. Five had their own: the three lattice sets, quivers and
# Schubert 6. Six more use what each code's search found on weaving 6, Schubert 4 and mHeight 8. On the two
# weaving sets, both codes got the same settings, which were chosen for AOE. That would if anything favour it.
#
# Who reaches the published accuracy of AOE? A *shortcut* is a
# [known simple rule](reference/datasets.md#shortcuts-and-variants) that solves much of a dataset
# without its mathematics, and with no network.

# %% tags=["hide-input"]
names = {"poster_AOE": "published AOE", "AOE": "our AOE", "table": "our table"}
per_cent = 100 * compared.set_index("dataset")[[*names, "shortcut"]]
per_cent = per_cent.rename(columns=names)
show(per_cent.reset_index(), dict.fromkeys(per_cent, ".2f"))

# %% tags=["remove-input"]
reached = {
    column: study.reaches_poster(compared, column).sum()
    for column in ("AOE", "table", "shortcut")
}
is_idle = study.poster_table_is_idle(compared)
say(
    f"Our AOE reaches the published figure on **{reached['AOE']} of {len(compared)}** datasets.",
    f"Our learned table reaches it on **{reached['table']}**, and a shortcut on",
    f"{reached['shortcut']}. The poster's own learned table scores less than three",
    f"points above the majority rate on **{is_idle.sum()}**.",
)

# %% tags=["remove-input"]
if recipe == "paper" and not (dataset or folder):
    repeated = study.with_the_papers_recipe(size, device, seed)
    record("test accuracy by the paper's recipe", repeated, "accuracy", "case")
    say(
        "Those were our networks. Here are the paper's own, trained in this run, in per cent."
    )
    repeated = study.paper_beside_poster(repeated)
    show(repeated, dict.fromkeys(repeated.columns[1:], ".2f"))

# %% [markdown] tags=["default-model"]
# So AOE's published accuracies are within reach, but they say little about AOE. A learned table gets
# there nearly as often, and so, on many datasets, does a shortcut. What we cannot repeat is the
# failure of the published table. On most datasets it stands at or near the majority rate, which means
# that it had learned next to nothing.
#
# Both of our networks miss on Schubert 6. They read only a small part of its rows, so that miss shows
# what brief training buys, and does not refute the poster.

# %% [markdown]
# ## Is either code ahead?
#
# To compare two codes we look at their difference, and at its 95% interval, which covers both the
# luck of training and the choice of test rows. Before the runs, we fixed a margin of one point, the
# grey band. The codes are *level* if the whole interval lies in the band. Otherwise AOE is *ahead*
# or *behind* if the interval leaves out zero, and the rest is *undecided*.

# %% tags=["hide-input"]
figures.differences_figure(compared)

# %% tags=["remove-input"]
for verdict, rows in compared.groupby("verdict"):
    listed = ", ".join(rows.dataset)
    if verdict in ("ahead", "behind"):
        listed = "; ".join(
            f"{row.dataset}, by {100 * row.difference:+.1f} points ({100 * row.low:+.1f} to {100 * row.high:+.1f})"
            for row in rows.itertuples()
        )
    say(f"AOE is **{verdict} on {len(rows)}**: {listed}.")

# %% [markdown] tags=["default-model"]
# Neither code is clearly ahead on any dataset. That does not make them equal everywhere. Where the
# verdict is undecided, three runs are too few to rule out a lead of a point or more. But every interval
# lies within five points of zero, while the published leads reach fifty.

# %% [markdown]
# These verdicts hold for short training, since each network had only a few minutes on one core. The
# learning curves show how far each had got. There is a line for each run, and the slider changes the
# dataset.

# %% tags=["hide-input"]
figures.stored_curves(study.named(results["benchmark"]), first="quiver 11")

# %% [markdown] tags=["default-model"]
# On the lattice sets, quivers and Schubert 6, the curves of both codes rise up to their last point,
# and they rise together. Longer training would probably lift both, and we do not know which would end
# on top.

# %% [markdown]
# ## Numbers that training never showed
#
# Those datasets hold a dozen different numbers at most, each seen thousands of times. A network can
# learn whatever it needs about so few, which leaves a code little to offer. A designed code ought to
# win on new numbers, for which a table has no trained row.
#
# We ask three yes-or-no questions: is $a + b = c$ (*sum*), is $a < b$ (*comparison*), and is $a$ a
# multiple of $b$ (*divisibility*)? Training uses four fifths of the integers below 300. There are
# four tests:
#
# - *seen*: new problems about the training numbers;
# - *gaps*: the other fifth of the numbers;
# - *larger*: numbers from 300 to 2,999;
# - *tenths*: the seen problems with every number divided by ten, such as "is 2.4 a multiple of 0.6?"
#
# The table is bound to fail on the last three, so we add rivals that could succeed.
#
# - *digits* learns a vector for each digit in each decimal place, and adds them up. It is the
#   simplest remedy, since a new number in the gaps is made of digits that training did show.
# - *FoNE* ([Zhou et al., 2025](https://arxiv.org/abs/2502.09741)) has a clock for each
#   decimal place.
# - *xVal* ([Golkar et al., 2023](https://arxiv.org/abs/2310.02989)) multiplies one learned
#   vector by the value.
# - *BitTokens* ([Kreitner et al., 2025](https://arxiv.org/abs/2510.06824)) lists the bits of the
#   number, and of its reciprocal.
# - *waves* copies the strongest [clocks](fourier.ipynb) of the book's default model, as the Fourier
#   code of the last chapter did.
# - *random* is the control: a frozen table of noise, which tells numbers apart and no more.
#
# Each cell below is an accuracy in per cent, and 50 is guessing. It is the mean of five draws, each
# with other hidden numbers and other problems. Point at a cell for its interval.

# %% tags=["hide-input"]
unseen = aoe.over_seeds(results["unseen"], ["task", "test", "method"])
figures.unseen_map(unseen)

# %% [markdown]
# Here are the gaps again, with AOE's lead over the digits in points, and its interval over the draws.

# %% tags=["hide-input"]
gaps = results["unseen"].query("test == 'gaps'")
means = gaps.pivot_table("accuracy", "task", "method", sort=False)[["AOE", "digits"]]
leads = 100 * study.lead_over(gaps, "AOE", "digits")
show(means.join(leads).reset_index(), {"AOE": ".1%", "digits": ".1%", "lead": "+z.1f"})
sizes = gaps.test_rows
print(f"a draw has {sizes.min():,} to {sizes.max():,} test problems")

# %% [markdown] tags=["default-model"]
# Here a designed code does help. On the gaps, the learned table is at or near guessing, as it must be.
# On sums it fails even with numbers that it has seen, because it only learns its training problems by
# heart. The digits do much better, so much of the gain needs no design. AOE still leads them clearly,
# by 7.4 points on sums and 15.7 on divisibility, where it has the remainders for its four primes ready
# made. On comparison both are nearly perfect.
#
# AOE is not alone in this. In the map, FoNE does as well on sums, and the waves on divisibility. And
# no code carries over well to larger numbers, although all of the designed ones can write them.

# %% [markdown]
# ## Which code should I use?
#
# Each row is a kind of task that this book has tried, here or, for a language model, in [a later
# chapter](training.ipynb). It names the best code, and any whose interval meets the best one's. The
# first row is from a separate comparison of all the codes on Schubert 4, with another split. *None
# works* means that no code is clearly ten points above guessing. All the codes are [torch
# modules](reference/codes.md).

# %% tags=["hide-input"]
rivals = aoe.over_seeds(study.named(results["rivals"]), ["dataset", "method"])
in_a_language_model = aoe.over_seeds(load_study("training").results()["codes"])
kinds = {
    "A few different numbers, each seen often": rivals.query("dataset == 'schubert 4'"),
    "A language model that must write sums": in_a_language_model,
}
questions = {"comparison": "Comparison", "sum": "Sums", "divisibility": "Divisibility"}
tests = {
    "gaps": "new numbers in range",
    "larger": "larger numbers",
    "tenths": "tenths",
}
for (question, test), rows in unseen.groupby(["task", "test"], sort=False):
    if test in tests:
        kinds[f"{questions[question]}: {tests[test]}"] = rows

advice = [
    (kind, study.best_codes(rows), rows.accuracy.max()) for kind, rows in kinds.items()
]
show(pd.DataFrame(advice, columns=["task", "use", "best_score"]), {"best_score": ".1%"})

# %% [markdown]
# ## Which parts of AOE matter?
#
# AOE writes a number as a small grid: a *real row* with its value, and a row of digits for each prime.
# Here we take parts of the grid away, on two small datasets. "One digit" keeps only the last digit of
# each row. We train briefly so that differences can show, and tune nothing again. These runs use [an
# earlier split](reference/methods.md#reused-test-data), whose test scores had guided the settings
# that we did not search for, such as the length of a run.

# %% tags=["hide-input"]
parts = aoe.over_seeds(study.named(results["ablations"]), ["method", "dataset"])
by_part = parts.set_index(["method", "dataset"])
smaller_codes = ["no real row", "real row alone", "prime 2 alone", "one digit"]
shown = by_part.loc[["AOE", *smaller_codes]].reset_index()
plots.method_scores(shown, rows="method", series="dataset")

# %% tags=["remove-input"]
is_worse = by_part.high.loc[smaller_codes] - by_part.low["AOE"] < 0
hurts = is_worse.groupby("method").any()
if hurts.any():
    say(f"Clearly worse than the whole code: **{', '.join(hurts.index[hurts])}**.")
else:
    say(
        "**These runs cannot tell any smaller code from the whole.** The intervals overlap, and the",
        "datasets have so few different numbers that they hardly test what AOE knows of arithmetic.",
    )

# %% [markdown]
# The authors also add a *2-D positional code*, which tells the network in which row and column of the
# grid a digit stands. If a number's whole grid is one token, as in the networks above, every token gets
# the same 2-D code, and it tells the network nothing. It can matter only if each cell of the grid is a
# token of its own. That is costly, so we try it on divisibility, where a problem has just two numbers.

# %% tags=["hide-input"]
cells = by_part.loc[["cells", "cells, no 2-D code"], ["accuracy", "low", "high"]]
cells.insert(0, "2-D code", ["with", "without"])
show(cells.reset_index(drop=True), {"accuracy": ".0%"})

with_code, without = cells.itertuples()
helps = "clearly helps" if with_code.low > without.high else "does not clearly help"
say(f"With a token for each cell, the 2-D code **{helps}**.")

# %% [markdown]
# ## Summary

# %% [markdown] tags=["default-model"]
# - With equal care, AOE is level with a learned table on 7 of the 13 datasets, and the other 6 are
#   undecided. It is clearly ahead on none.
# - The published table stands near the majority rate on 10 of them. Compare a baseline with that rate
#   before you compare anything with the baseline.
# - On new numbers within the range of training, AOE beats both a learned table and a learned vector
#   for each digit, at sums and divisibility. Other designed codes can match it.
# - Far outside that range, no code that we tried is reliable.

# %% [markdown]
# Our networks are smaller than the authors', and train for minutes where theirs had a GPU. To run
# their own network and settings, with a learned table beside it, see
# [the manual](reference/datasets.md#repeat-the-papers-training).
#
# That ends the story. To go further, [the atlas](atlas.ipynb) sets several language models side by side.
#
# ## Exercises
#
# 1. The Schubert data has a shortcut, which its variant `hard` takes away. Run `aoe.compare_encoders` on
#    `load_task("schubert", 4, "hard")`. How much of each score is left?
# 2. Train AOE on `study.unseen_tasks("divisibility")["larger"]` with `primes=(11, 13)`.
#    Predict the accuracy first.
# 3. Write a CSV file of your own, in which the label says whether three numbers are in order. Which
#    code do you expect to win? Set the parameter `table` to its path, and add that code to the live
#    run.
