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

# %% [markdown] tags=["compared"]
# # Numbers with no neighbours
#
# A [probe](probes.ipynb) reads 347 best when it has seen 346 and 348. **Can a probe read a number when it
# has seen nothing near it?** Read this chapter if you want to test a probe on values that are unlike those
# it was trained on.

# %% [markdown] tags=["default-model"]
# Our "kernel" probe can: with 50 consecutive numbers hidden, it still reads 99.4% of granite's. It even
# reads numbers whose first or last digit it has never met. So the embeddings hold more than how a
# number is written.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
device = "auto"  # these two matter only where a model has to be run
dtype = "auto"
size = "quick"  # "full" measures afresh what the book has stored
seed = 0

# %% tags=["hide-input", "needs-whole-numbers"]
import numpy as np

from numlib import NotApplicable, plant_digits, plots
from numlib.probes import KernelProbe, cross_validate, kernel_mix
from numlib.runs import (
    begin,
    literal,
    load_numbers,
    load_rivals,
    load_study,
    origin,
    record,
    say,
    show,
    stored_for,
)

begin(
    model=model,
    revision=revision,
    size=size,
    device=device,
    dtype=dtype,
    seed=seed,
)

emb = load_numbers(model, revision, device=device, dtype=dtype)
X = emb.vectors
y = emb.values
rivals = load_rivals(emb, seed=seed, device=device, dtype=dtype)

table = stored_for("extrapolation", emb, size)
if table is None:
    table = load_study("extrapolation").beside_rivals(emb, rivals, seed=seed)
record("accuracy by what is held out", table, "accuracy", "data", "held_out", "probe")

dots = table.assign(value=table.accuracy)
axis = "held-out values read exactly (%)"
plots.comparison(dots.query("data == 'model'"), axis, "held_out", "probe", 100).show()
say(f"These are from {origin(table)}, on {len(y)} values, with 95% intervals.")

# %% [markdown]
# Each row's label says which numbers we hid from the probes, before asking for those very numbers. The
# digit probe and the spectral probe are [from before](probes.ipynb), and this chapter builds the kernel
# probe.
#
# | Held out | For example | The probe never sees |
# |---|---|---|
# | runs of 50 | 350 to 399 | a number's neighbours |
# | a hundred | 300 to 399 | one of the ten first digits |
# | two hundreds | 200 to 399 | two of the ten first digits |
# | a last digit | all that end in 7 | one of the ten last digits |
# | two last digits | all that end in 2 or in 7 | two of the ten last digits |

# %% [markdown] tags=["default-model"]
# The kernel probe reads at least nineteen values in twenty in every test. The other two do well only on
# random values, and with two hundreds held out they read fewer than one in five.

# %% [markdown]
# ## Turning the probe round
#
# So far a probe has gone from the vector to the number. With a thousand dimensions and a thousand
# examples, it can lean on all sorts of accidents that hold only near the training values. Let us go the
# other way: *predict each number's vector*. To read a vector, we then name the number whose prediction
# is nearest to it.
#
# We plant a *digit lookup*, which adds up one random vector for each digit in each place, and we hide
# all of 350 to 399. Still, 372 has something in common with numbers that we do see, such as 312, 172
# and 874. Counting shared digits gives a *kernel*, a measure of how alike two numbers are. With it we
# predict a hidden vector as a weighted sum of the seen ones, in which similar numbers weigh most. This
# is kernel ridge regression.

# %%
planted = plant_digits(noise=0.5, seed=seed)
n = planted.values
hidden = (n >= 350) & (n < 400)

# For every two numbers, in how many places they have the same digit.
kernel = sum(n[:, None] // place % 10 == n // place % 10 for place in (1, 10, 100))

# Predict every number's vector from the seen ones. The identity stands for their noise.
among_seen = kernel[~hidden][:, ~hidden] + np.eye(950)
coefficients = np.linalg.solve(among_seen, planted.vectors[~hidden])
predicted = kernel[:, ~hidden] @ coefficients

# For each hidden vector, name the number whose prediction is nearest.
distances = np.linalg.norm(planted.vectors[hidden, None] - predicted, axis=2)
guesses = distances.argmin(axis=1)
print(f"{(guesses == n[hidden]).sum()} of 50 exactly right")

# %% [markdown]
# numlib's `KernelProbe` works in this way, and gives the same answers.

# %%
probe = KernelProbe(candidates=range(1000)).fit(planted.vectors[~hidden], n[~hidden])
print(f"{(probe.predict(planted.vectors[hidden]) == guesses).mean():.0%} are the same")

# %% [markdown]
# ## The kernel probe
#
# For a real model we do not know what makes two numbers alike. So `KernelProbe` starts
# with about seventy guesses $K_j$, such as *the same tens digit*, *the same remainder after dividing by 7*
# or *a similar size*, and mixes them:
#
# $$K = \sum_j w_j K_j + \text{noise}, \qquad w_j \ge 0.$$
#
# It chooses the weights $w_j$ that best account for which training vectors resemble which. Then it does
# what we just did.
#
# <details><summary>The statistics behind it</summary>
#
# This is a Gaussian process: the vectors are taken to be normally distributed with the covariance $K$, and
# the weights make the training vectors as likely as possible. Two details matter. A training number's
# prediction would be almost its own vector, quirks and all, which would give it an unfair advantage over
# an unseen number. So each training number is predicted from the *other* numbers. And in measuring the
# distance to a prediction, coordinates that are hard to predict count for less.
#
# </details>
#
# We developed this probe on the embeddings of the book's default model and [three others](atlas.ipynb),
# so its scores on those are not a fresh test. On [six other
# models](reference/methods.md#the-kernel-probe) it does less well.
#
# We hold out 50 consecutive values, which we call a *run*, and do so for each run in turn. The weights are
# learned afresh each time.

# %% tags=["needs-consecutive-values"]
if not 4 <= len(set(y // 50)) <= len(y) // 2:
    raise NotApplicable("These values do not fall into four or more runs of 50.")
result = cross_validate(KernelProbe(), X, y, seed=seed, run_length=50)
plots.margins(result).show()

misses = result.to_frame().query("value != prediction")
if len(misses):
    show(misses[["value", "prediction"]].head(8))

# %% tags=["remove-input"]
low, high = result.interval
say(
    f"From the vectors of {literal(emb.source)}, it reads **{result.accuracy:.1%}** of",
    f"{len(y)} values (95% interval {low:.1%} to {high:.1%}).",
)

# %% [markdown]
# Each dot is a number's *margin*, which says how much better its vector fits its own prediction than
# any other. A dot below zero is a miss, and the table lists the first misses. The accuracy's interval
# may look wide for so many values. But values that are hidden together tend to succeed or fail
# together, so they count as fewer independent trials.

# %% [markdown] tags=["language-model", "default-model"]
# The few misses are at the far left. When the first run is held out, the probe has never seen a number
# of one digit, and nothing tells it what those look like.

# %% [markdown]
# ## Is that more than the notation?
#
# A high score is easy to over-read. The probe is built on decimal digits, so it should do well on *any*
# code by digit. One control is therefore our random lookup, which does not know that 4 lies next to 5.
# The others are the model before training, and its vectors shuffled among the values. Where those are
# mere noise, we put them only to the first two tests.

# %% tags=["hide-input"]
plots.comparison(dots.query("probe == 'kernel'"), axis, "held_out", "data", 100)

# %% [markdown] tags=["default-model"]
# The lookup nearly keeps up with granite until two of the ten digits are hidden from one place. Then it
# falls to about half, while granite hardly drops. The untrained model reads nothing.

# %% [markdown]
# The lookup can pass the test of a whole hundred *by elimination*: a first digit that the probe has
# never seen must be the one that is missing. That is why we also hide two at once. Between two unseen
# digits a lookup can only guess, and is right half of the time. To beat that, the vectors must say
# something about the digits themselves, such as which is larger or which is even. Hiding two of the ten
# digits at a time gives only five separate trials, so even a perfect score has a long whisker there.

# %% tags=["remove-input"]
kernel_rows = table.query("probe == 'kernel'")
real = kernel_rows.query("data == 'model'").set_index("held_out")
best_control = kernel_rows.query("data != 'model'").groupby("held_out").high.max()
ahead = real.index[real.low > best_control.reindex(real.index)]
if len(ahead):
    say(
        f"With *{'* or *'.join(ahead)}* held out, the model's interval lies above every",
        "control's. **Its vectors hold more than the notation.**",
    )
else:
    say("**In no test** does the model's interval lie above every control's.")

# %% [markdown]
# ## What the geometry is made of
#
# The weights $w_j$ are a finding of their own. Each says how much variance goes with its kernel, so
# they split the variance among the vectors into five kinds:
#
# - *digits*, such as having the same tens digit;
# - *residues*, such as having the same remainder after dividing by 3;
# - *size*;
# - *combinations* of those, such as the same last digit among numbers of similar size;
# - each number's *own* part, which it shares with no other.
#
# Before we believe such a split, we plant one, and let `kernel_mix` find it.

# %% tags=["hide-input"]
n = np.arange(500)
random_rows = np.random.default_rng(seed).standard_normal((6, 500, 128))
parts = {
    "digits": random_rows[0, n % 10] + random_rows[1, n // 10 % 10],
    "residues": random_rows[2, n % 3] + random_rows[3, n % 7],
    "size": random_rows[4].cumsum(axis=0),  # a random walk
    "own": random_rows[5],
}
planted_shares = {"digits": 0.4, "residues": 0.2, "size": 0.3, "own": 0.1}
vectors = sum(
    part * np.sqrt(planted_shares[kind] / part.var(axis=0).mean())
    for kind, part in parts.items()
)

mix = kernel_mix(vectors, n, seed=seed)
mix["planted"] = mix.kind.map(planted_shares).fillna(0)
show(mix[["kind", "planted", "share"]], {"planted": ".0%", "share": ".0%"})

# %% [markdown]
# The planted shares come back to within a few points. Now the real vectors.

# %% tags=["needs-more-values", "hide-input"]
mixes = {"model": kernel_mix(X, y, seed=seed)}
if emb.layer is not None and "untrained" in rivals:
    mixes["untrained"] = kernel_mix(rivals["untrained"].vectors, y, seed=seed)
figure = plots.mix_shares(mixes)
for kind, colour in load_study("extrapolation").COLOURS.items():
    figure.update_traces(marker_color=colour, selector={"name": kind})
figure.show()

for data, mix in mixes.items():
    record("share of the geometry", mix.assign(data=data), "share", "data", "kind")
show(mixes["model"][["kind", "share", "low", "high"]], {"share": ".0%"})

# %% [markdown] tags=["default-model"]
# Size is the largest shared part of granite's vectors, at 30%. The digits account for 18%, and residues
# for 6%. The rest is mostly each number's own.

# %% [markdown]
# A digit lookup would have only *digits* and *own*. So a large share for size or for residues
# suggests knowledge that the notation does not give. The *own* share may be noise, or meaning of
# another kind, such as that 404 is an error. Do not read the shares too exactly, because the kinds
# overlap: the last digit is also the residue mod 10, and the first digit is a rough size. The
# intervals allow for the choice of values, and not for our choice of kernels.

# %% [markdown]
# ## Summary

# %% [markdown] tags=["default-model"]
# - The kernel probe reads 99.4% of granite's numbers without having seen their neighbours.
# - With two of the ten digits hidden from one place, it still reads nearly all, where a random lookup
#   by digit gets half.
# - More of the vectors' variance goes with a number's size than with its digits.

# %% [markdown]
# When you report a probe's score, say what was held out: random values test interpolation, and runs
# test extrapolation. Only hidden digits test whether there is more in the vectors than the notation.
#
# That a probe can read the value does not show that the *model* uses it. The
# [next chapter](attribution.ipynb) asks which parts of the model make its answer.
#
# ## Exercises
#
# 1. In the first example, hide 300 to 399, and then 300 to 499. Predict both scores.
# 2. Plant a lookup by the digits of base 7. How well does `KernelProbe` read it, and where
#    does `kernel_mix` put its variance?
# 3. Fit `KernelProbe(candidates=range(1000))` to a random 50 values. How many of the others
#    does it read, and how many does the spectral probe?
