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

# %% [markdown] tags=["compares-runs"]
# # An atlas of models
#
# Models are trained apart, on different text and with different tokenizers. **Do they arrive at the same
# picture of numbers?** Read this chapter if you want to compare models, or to add your own.
#
# In part. The waves of the book's five models have much the same periods. But the decimal notation and
# the numbers' sizes explain a good part of their likeness, and having the waves does not mean that a
# model can add.

# %% tags=["parameters", "hide-cell"]
results: str = None  # the folder of a sweep of your own, whose models are added
device = "auto"  # these two matter only where a model has to be run
dtype = "auto"
seed = 0

# %% tags=["hide-input"]
import numpy as np
import pandas as pd
from IPython.utils.capture import capture_output

from numlib import NumlibError, plant_digits, plant_embeddings, plots
from numlib.geometry import compare_spaces
from numlib.runs import (
    atlas_results,
    begin,
    literal,
    load_numbers,
    load_study,
    run_labels,
    say,
    show,
)

begin(results=results, device=device, dtype=dtype, seed=seed)
study = load_study("atlas")

table = atlas_results(results)  # a row for each measured value
table = table.assign(run=run_labels(table)).drop_duplicates(["run", "measure", "case"])

spaces = {}
with capture_output() as notes:  # they are shown with the table of models
    for row in table.drop_duplicates("model").itertuples():
        revision = None if pd.isna(row.revision) else row.revision
        try:
            numbers = load_numbers(row.model, revision, device=device, dtype=dtype)
            spaces[row.run.split(",")[0]] = numbers
        except NumlibError as error:
            say(f"{literal(row.model)} is left out: {literal(error)}")

alike = compare_spaces(spaces, seed=seed)
study.spectra(spaces)

# %% [markdown]
# Each line is the [spectrum](fourier.ipynb) of one model's number vectors. A spike is a wave, so spikes
# that stand above one another are clocks that the models share. The slowest waves, which follow a
# number's size, are left out.

# %% tags=["remove-input"]
say(
    f"Any two of these {len(spaces)} models share **at least {20 * alike.shared.min():.0f} of their 20",
    f"highest spikes**. Shuffled vectors share at most {20 * alike.shared_shuffled.max():.0f}.",
)

# %% [markdown]
# ## The models
#
# The rest of our figures come from a precomputed [sweep](reference/sweeps.md), which is a run of the
# earlier chapters on several models. One command adds yours:
#
# ```bash
# numlib run atlas --model my-org/my-model --out my-atlas
# ```


# %% tags=["hide-input"]
def measure(name):
    return table[table.measure == name]


show(study.overview(table), {"tokens": ".0f", "read": ".1%"})
notes.show()

# %% [markdown]
# *Tokens* counts the values from 0 to 999 that the tokenizer keeps whole. A model with only ten has no
# embedding for 347, so for it we take [a layer's state](layers.ipynb) after it has read all three digits.
# The periods are those of the four strongest waves. *Read* is the share of values that the
# [kernel probe](extrapolation.ipynb) names exactly, when 50 consecutive ones are held out together.
#
# We developed that probe on the four sets of embeddings in the book's own sweep, so their scores are not a
# fresh test. On [six other models](reference/methods.md#the-kernel-probe) it does less well.
#
# ## Are they all made of waves?
#
# *Sparsity* is the share of the [spectrum's](fourier.ipynb) power in its strongest 5% of
# frequencies. Beside each model stand three controls: its vectors shuffled, a random digit lookup,
# and the same model untrained.

# %% tags=["hide-input"]
spiky = measure("sparsity").replace({"real": "trained", "permuted": "shuffled"})
plots.comparison(spiky, "sparsity (%)", rows="run", series="case", scale=100)

# %% tags=["remove-input"]
real = spiky.query("case == 'trained'").set_index("run").value
shuffles = spiky.query("case == 'shuffled'").set_index("run").high
lookups = spiky.query("case == 'digit lookup'").set_index("run").value
say(
    f"**{(real > shuffles).sum()} of the {len(real)} models** are sparser than any shuffle,",
    f"and {(real > lookups.reindex(real.index)).sum()} of them sparser than the digit lookup.",
)

# %% [markdown]
# The lookup has learned nothing. And a model that is fed single digits has sparse states even before
# training. So waves alone are weak evidence of learning.
#
# ## Can the value be read?
#
# Here are the six probes of [Reading the exact value](probes.ipynb), on every model, in random
# folds. The binary and sinusoidal probes have wide intervals where they were tested on only two
# folds.

# %% tags=["hide-input"]
probes = study.with_cases(measure("probe accuracy"), "probe", "data")
axis = "held-out values read exactly (%)"
plots.comparison(probes.query("data == 'real'"), axis, "probe", scale=100).show()

best_control = probes.query("data != 'real'").value.max()
print(f"from shuffled vectors or noise, no probe reads more than {best_control:.1%}")

# %% tags=["remove-input"]
ranges = probes.query("data == 'real'").groupby("probe").value.agg(["min", "max"])
for_probe = "The {} probe reads {min:.0%} to {max:.0%} of a model's values."
named = [name for name in ("spectral", "sinusoidal") if name in ranges.index]
say(*(for_probe.format(name, **ranges.loc[name]) for name in named))

# %% [markdown]
# Where two probes disagree on the same vectors, the lower score tells us about that probe. But a strong
# probe also reads vectors that have learned nothing, as long as the digits are in them. So we need a
# test that the digits alone cannot pass. We use the kernel probe, and [hide whole families of
# numbers](extrapolation.ipynb) from its training. The rows name what is hidden. With all the numbers
# that end in 7 hidden, a random digit lookup still passes, since the one unknown digit must be 7. With
# those that end in 2 or in 7 hidden, it can only guess between the two, and gets half. The same goes
# for one and for two hundreds.

# %% tags=["hide-input"]
by_test = measure("accuracy by what is held out")
held = study.with_cases(by_test, "data", "test", "probe")
tests = ["a hundred", "two hundreds", "a last digit", "two last digits"]
hard = held[(held.probe == "kernel") & held.test.isin(tests)]
real = hard.query("data == 'model'")
lookup = hard.query("data == 'digit lookup'")

one_lookup = lookup.drop_duplicates("test").assign(run="digit lookup")
dots = pd.concat([real, one_lookup])
plots.comparison(dots, "read by the kernel probe (%)", "test", scale=100)

# %% tags=["remove-input"]
paired = real.merge(lookup, on=["run", "test"], suffixes=("", "_lookup"))
paired = paired[paired.test.str.startswith("two")]
is_ahead = (paired.low > paired.high_lookup).groupby(paired.run).all()
say(
    f"In both of the harder tests, **{is_ahead.sum()} of the {len(is_ahead)} models** are clearly above a",
    "lookup of the same values.",
    "Their vectors hold more than the notation." if is_ahead.any() else "",
)

# %% [markdown]
# ## Can they calculate?
#
# Each model gets the book's default prompts, unless its sweep chose others. Where the book has a longer
# [precomputed run](arithmetic.ipynb) of a model, we show that.

# %% tags=["hide-input"]
errors = study.error_rates(table)
plots.comparison(errors, "wrong answers (%)", "run", "case", scale=100).show()

sums = errors.query("case == 'sums'").rename(columns={"value": "wrong_sums"})
sums_table = sums[["run", "wrong_sums", "n"]].rename(columns={"run": "model"})
show(sums_table, {"n": ",", "wrong_sums": ".1%"})

# %% tags=["remove-input"]
readable = probes.query("probe == 'spectral' and data == 'real' and value > 0.95").model
unable = sums[sums.model.isin(readable) & (sums.low > 0.5)].model.nunique()
say(
    f"**{unable} of the models** get most sums wrong, although their numbers can be read."
)

# %% [markdown]
# ## What else can they do?
#
# [`numlib report`](reference/report.md) gives every model the same problems, with longer and longer
# numbers. It mixes three prompt templates, so that one poor prompt cannot decide a score. A cell is the
# mean accuracy over those lengths. So it ranks the models, and is no measure of how hard a skill is. To
# add your own models here, give your sweep `report: true`.

# %% tags=["hide-input"]
skills = study.skill_scores()
grid = study.skill_grid(skills, measure("accuracy by skill"))
plots.share_map(grid, "right answers (%)").show()

widest = ((skills.high - skills.low) / 2).max()
print(
    f"a cell has {skills.n.min()} to {skills.n.max()} answers, and is within ±{widest:.0%}"
)

# %% [markdown]
# The last column is what guessing would score. A model that does not even reply in the right form can
# score less. A model's own report also says at which length of number each skill fails.
#
# ## Is it the same picture?
#
# One model's fifth coordinate has nothing to do with another's, and their widths may differ. What we can
# compare is *who is similar to whom*. *Representational similarity analysis* (RSA) takes the cosine of
# every pair of numbers in each model, and correlates the two lists. To try it, we plant two tables with the
# same clocks but different widths, and one with other clocks.

# %%
planted = {
    "narrow": plant_embeddings((2, 10, 100), width=32, trend=0, seed=seed),
    "wide": plant_embeddings((2, 10, 100), width=256, trend=0, seed=seed + 1),
    "other": plant_embeddings((4, 8, 25), width=32, trend=0, seed=seed + 2),
}
trial = compare_spaces(planted, peaks=3, seed=seed)
show(trial[["first", "second", "rsa", "low", "high"]], {"rsa": "z.2f"})

# %% [markdown]
# It finds the twins, and is not fooled by a table that is merely wavy. Here are the models. The last row is
# the best score that shuffled vectors reach.

# %% tags=["hide-input"]
study.space_map(alike, "rsa", "RSA")

# %% [markdown]
# Relatives are alike for a plain reason: distilgpt2 was trained to imitate GPT-2. But likeness between the
# others need not mean a shared algorithm either. All these models read the same decimal notation, and all
# know that near numbers are near. So we compare each with two tables that have only that: a digit lookup,
# and a random walk over the values.

# %% tags=["hide-input"]
rows = []
for name, space in spaces.items():
    lookup = plant_digits(0, width=256, values=space.values, seed=seed)
    steps = np.random.default_rng(seed).standard_normal(lookup.vectors.shape)
    for control, vectors in {"lookup": lookup.vectors, "walk": steps.cumsum(0)}.items():
        both = {name: space, control: lookup.with_vectors(vectors)}
        rows.append(compare_spaces(both, shuffles=1, seed=seed))
simple = pd.concat(rows).rename(columns={"first": "model", "second": "control"})
by_control = simple.pivot_table("rsa", "model", "control", sort=False)
show(by_control.reset_index(names="RSA of"), dict.fromkeys(by_control, "z.2f"))

# %% [markdown]
# These scores set a bar. Two models have more in common than notation or size only if they are more
# like each other than either is like a control. That is a low bar, since a mix of the two controls
# might score more than either.

# %% tags=["remove-input"]
highest = simple.groupby("model").high.max()
bar = np.maximum(alike["first"].map(highest), alike["second"].map(highest))
above = alike[alike.low > bar]
apart = [name for name in spaces if name not in {*above["first"], *above["second"]}]
say(
    f"**{len(above)} of the {len(alike)} pairs** are clearly above that bar.",
    f"None of them includes {' or '.join(map(literal, apart))}."
    if len(above) and apart
    else "",
)

# %% [markdown]
# ## Summary
#
# - The book's five models share most of their periods, but notation and size account for a good part of
#   their likeness. SmolLM3 is more like a random walk than like any of the others.
# - How well numbers can be read and how well a model calculates are separate questions.
# - Compare models through what needs no common axes: similarities, periods and accuracies.
# - Judge a likeness against the notation and size, not only against shuffled values, and remember which
#   models are relatives.
#
# The [next page](replication.ipynb) holds all of this against the claims of the two papers.
#
# ## Exercises
#
# 1. Keep only the values from 100 up, and compare the spaces again. How much of the likeness
#    was just the number of digits?
# 2. Compare GPT-2's tokens with a leading space and without. Is a model more like itself than
#    like its neighbours?
# 3. Add a model of your own. Before it runs, predict its leading periods.
