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
# # Reading the exact value
#
# A *probe* is a small model that we train to read a number's value from its embedding. **Can a probe
# name, exactly, a number that it has never seen?**

# %% [markdown] tags=["default-model"]
# Yes, if it reads the embedding's [clocks](fourier.ipynb). Our "spectral" probe names 99.9% of
# granite's numbers exactly, where a plain linear probe names 0.8%. That shows that the value is stored,
# but not that the model understands it.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
device = "auto"  # these two matter only where a model has to be run
dtype = "auto"
size = "quick"  # "full" runs the two slow probes on all 20 folds, not on 2
seed = 0

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from numlib import NotApplicable, plant_embeddings, plots
from numlib.probes import LinearProbe, SpectralProbe, compare_probes, cross_validate
from numlib.runs import (
    begin,
    literal,
    load_numbers,
    load_rivals,
    load_study,
    record,
    say,
    show,
)
from numlib.storage import published, stored, stored_models

begin(
    model=model,
    revision=revision,
    size=size,
    device=device,
    dtype=dtype,
    seed=seed,
)

emb = load_numbers(model, revision, device=device, dtype=dtype)
X, y = emb.vectors, emb.values
folds = min(20, len(y))
slow_folds = 2 if size == "quick" and len(y) > 200 else None
table = compare_probes(X, y, folds=folds, slow_folds=slow_folds, seed=seed)
plots.probe_accuracy(table).update_layout(height=320)

# %% [markdown]
# Six kinds of probe read the same vectors. Each bar is the share of unseen numbers that one of them
# names exactly, with its 95% interval. The sinusoidal probe reads clocks too, but only a fixed set of
# them. The grey crosses are the same probes on shuffled vectors and on noise, where there is nothing to
# read.

# %% [markdown] tags=["language-model"]
# A probe is no part of the language model, and changes nothing in it. It only looks at the embeddings.

# %% tags=["language-model", "remove-input"]
load_study("diagram").transformer({"embeddings": "a probe reads\nthese"})

# %% [markdown]
# ## Why the probe's shape matters
#
# There is only one vector for 347, so a probe that has seen it could simply remember it. We therefore
# use *cross-validation*. It splits the values at random into 20 groups, or *folds*, and reads each
# fold with a probe that was trained on the other 19.
#
# To practise, we make up vectors in which three clocks are planted, of periods 10, 100 and 1000. Like
# the hands of a watch, together they fix a number exactly. The obvious probe is a linear regression
# from the vector to the value.

# %%
planted = plant_embeddings(periods=(10, 100, 1000), noise=0.05, seed=seed)
linear = cross_validate(LinearProbe(), planted.vectors, planted.values, seed=seed)
print(f"{linear.accuracy:.0%} exactly right")

# %% [markdown]
# It fails, although the value is there. A regression reads the value along one direction, as from a
# ruler, and the planted vectors do also have one direction that grows with the number. But to be exact it
# would have to read that ruler to a part in a thousand, and a little noise spoils that.
#
# A probe that knows about clocks has an easier job. It reads each hand roughly, and then picks the
# number that fits all the readings best. That takes six lines:

# %%
angles = 2 * np.pi * planted.values[:, None] / np.array([10, 100, 1000])
hands = np.hstack([np.cos(angles), np.sin(angles)])  # where each number's hands point
unseen = np.random.default_rng(seed).random(1000) < 0.2

weights = np.linalg.lstsq(planted.vectors[~unseen], hands[~unseen])[0]
readings = planted.vectors[unseen] @ weights
guesses = planted.values[(readings @ hands.T).argmax(axis=1)]

print(f"{(guesses == planted.values[unseen]).sum()} of {unseen.sum()} exactly right")

# %% [markdown]
# The vectors are the same, and the conclusion is the opposite. **A probe that fails may just be the
# wrong probe.** That is the point of [Kadlčík et al. (2025)](https://arxiv.org/abs/2506.08966).
#
# A real model has many clocks, and we would rather not choose among them. So our *spectral probe* reads
# a hand for every frequency of [the last chapter's spectrum](fourier.ipynb). On the training values it
# measures how noisy each reading is. When it picks a number, a clean reading counts for much and a
# noisy one for little.

# %%
probe = SpectralProbe(candidates=range(1000))
probe.fit(planted.vectors[~unseen], planted.values[~unseen])
agrees = probe.predict(planted.vectors[unseen]) == guesses
print(f"{agrees.mean():.0%} of its answers are the same as ours")

# %% [markdown]
# ## Six probes
#
# Each probe in the opening picture makes its own bet about how a number is stored. The first four are
# from Kadlčík et al., whose work we call *the paper*.
#
# Linear and log-linear
# : bet on a ruler. They predict $n$, or $\log(1 + n)$, by linear regression, and round the result.
#
# Binary and sinusoidal
# : give each possible answer a fixed code: its bits, or a fixed set of sines and cosines. They learn to
#   match an embedding with its number's code, so they miss any clock that this code lacks.
#
# Digit
# : reads one clock for each decimal place, whose hand has ten positions, one for each digit
#   ([Levy and Geva, 2024](https://arxiv.org/abs/2410.11781)).
#
# Spectral
# : reads every clock, as above.
#
# Every probe also faces two controls: the vectors shuffled among the values, and random noise in their
# place. If it got more than a few lucky hits on those, the test would be leaking the answer. The binary
# and sinusoidal probes are slow to train, so they are tested on two folds only, unless you set the
# chapter's parameter `size` to `"full"`.

# %% tags=["hide-input", "nbval-ignore-output"]
real = table[table.data == "real"].set_index("probe", drop=False)
controls = table[table.data != "real"]

record("probe accuracy", table, "accuracy", "probe", "data")
scores = real[["probe", "n", "accuracy", "low", "high"]]
show(scores.rename(columns={"n": "tested"}), {"accuracy": ".1%"})
print(f"best control: {controls.accuracy.max():.1%}; chance: {1 / len(y):.1%}")

# %% tags=["remove-input"]
if (controls.low > 5 / len(y)).any():
    say("**A control scores well above chance, so do not trust that probe here.**")
else:
    say(
        f"From the embeddings of {literal(emb.source)}, the spectral probe reads",
        f"**{real.accuracy['spectral']:.1%}** of {len(y)} unseen values exactly.",
    )

# Step-by-step training ends a little differently on another CPU, so check a range.
if model in stored_models("probes") and (revision, seed) == (None, 0):
    longer = stored("probes", model).query("data == 'real'").set_index("probe")
    assert ((real.accuracy - longer.accuracy).abs() < 0.15).all()

# %% [markdown] tags=["default-model"]
# The two rulers fail, as one did on the planted clocks. The digit probe reads 93%, and the spectral
# probe nearly everything. **So the exact value is in the embedding**, and the lower scores tell us
# about those probes, not about granite.

# %% [markdown] tags=["needs-whole-numbers"]
# ## Which numbers are missed?
#
# The spectral probe gives every candidate a score. A number's *margin* is its own score minus that of
# the best other candidate. So a negative margin is a miss. Its units are arbitrary: compare a number's
# margin with those of the others. The table lists the five lowest.

# %% tags=["hide-input"]
result = cross_validate(SpectralProbe(), X, y, folds, seed)
plots.margins(result).update_layout(height=320).show()

hardest = (
    result.to_frame().nsmallest(5, "margin").rename(columns={"prediction": "read_as"})
)
show(hardest[["value", "read_as", "margin"]], {"margin": ".0f"})

# %% [markdown] tags=["default-model"]
# **The only miss is 0, which is read as 1.** The other low margins are mostly small numbers too.
# Those have many uses in text besides counting, so their vectors may have other work to do.

# %% [markdown] tags=["needs-consecutive-values"]
# ## Do a number's neighbours help the probe?
#
# With random folds, a probe that is asked about 347 has nearly always seen 346 and 348. For a harder
# test, we hold out 10 or 50 consecutive values together. Such values tend to succeed or fail together,
# so the intervals are wider.

# %% tags=["hide-input"]
lengths = [length for length in (10, 50) if 4 <= len(set(y // length)) < len(y)]
if not lengths:
    raise NotApplicable("These values do not fall into four or more runs.")
spectral = pd.concat(
    compare_probes(
        X, y, ["spectral"], controls=[], run_length=length, seed=seed
    ).assign(run_length=length)
    for length in (1, *lengths)
)
record("accuracy with runs held out", spectral, "accuracy", "run_length")

by_length = spectral[["run_length", "n", "accuracy", "low", "high"]]
headings = {"run_length": "consecutive", "n": "tested"}
show(by_length.rename(columns=headings), {"accuracy": ".1%"})

# %% tags=["remove-input"]
is_lower = spectral.high.iloc[-1] < spectral.low.iloc[0]
say(
    f"With {lengths[-1]} consecutive values held out, the spectral probe reads",
    f"{spectral.accuracy.iloc[-1]:.1%}, against {spectral.accuracy.iloc[0]:.1%} with random folds.",
    "**So it reads a number more often if it was trained on the numbers around it.**"
    if is_lower
    else "**That is no clear loss.**",
)

# %% [markdown] tags=["needs-whole-numbers"]
# ## Has the model learned anything?
#
# Shuffles and noise show that a probe does not cheat. They do not show that the model has learned much.
# So we give the spectral probe two more controls from the [last chapter](fourier.ipynb): the model
# before training, and the digit lookup. The lookup has a random vector for each digit in each place,
# and adds up those of a number's digits, plus noise of the same variance. It knows how 347 is written,
# and nothing of what it means.

# %% tags=["hide-input"]
rival_vectors = load_rivals(emb, seed=seed, device=device, dtype=dtype)
rivals = load_study("extrapolation").held_out_tests(
    rival_vectors, ["random values"], ["spectral"], seed=seed
)
rivals = rivals[["data", "n", "accuracy", "low", "high"]]
show(rivals.rename(columns={"data": "vectors", "n": "tested"}), {"accuracy": ".1%"})

# %% [markdown] tags=["default-model"]
# Nothing can be read from the untrained model, so training put the value there. But the digit lookup,
# which knows no arithmetic, is read 90% of the time. **So the probe's success shows that a number's
# digits are stored, and little more.** It does not show that granite understands them, or uses them.

# %% [markdown] tags=["language-model"]
# ## Beside the paper
#
# Here is the paper's Figure 1, with our results added. Filled marks are ours. *This run* is the model
# that we have just probed. The *precomputed* rows are the book's longer runs, in which every probe was
# tested on all 20 folds. SmolLM3 is a larger model, of three billion parameters. Hollow marks are the
# authors' published figures, for ten models that we did not run. (We train the same probes as they do,
# with a [faster optimiser](reference/methods.md#probes).)

# %% tags=["language-model", "hide-input"]
runs = {"this run": table}
for name in stored_models("probes"):
    runs[f"{name.split('/')[-1]}, precomputed"] = stored("probes", name)
load_study("probes").figure_one(runs, published("figure1"))

# %% [markdown] tags=["language-model"]
# In the published rows the sinusoidal probe (circles) leads, and is above 94% for eight models of ten.
# On OLMo 2 32B it is as poor as the others, so that its circle hides among their marks, and the paper
# concludes that this model lacks the waves.

# %% [markdown] tags=["default-model"]
# Granite is a warning against that conclusion. **The sinusoidal probe misses more than half of its
# numbers, though the spectral probe (diamonds) shows that they are there.** The sinusoidal probe's
# fastest wave is $\sin n$, whose period is about six. So it has no wave for granite's [strong
# clocks](fourier.ipynb) of period two, three and five, and its other periods do not fit the decimal
# clocks exactly. That may be why it fails. Whether the spectral probe would read OLMo is untested.

# %% [markdown] tags=["language-model"]
# The paper's sequel, [Štefánik et al. (2026)](https://arxiv.org/abs/2510.26285), answers the same
# weakness with a probe that learns its own frequencies. We have not run it beside ours.

# %% [markdown]
# ## Summary

# %% [markdown] tags=["default-model"]
# - Granite's embeddings hold the exact value: the spectral probe reads 99.9% of unseen numbers.
# - It reads 84.5% when 50 consecutive numbers are held out, so it leans on their neighbours. A digit
#   lookup is read well too, so all this shows little more than that the digits are there.

# %% [markdown]
# - Test a probe on values that it has not seen, and beside controls.
# - A probe's score is a lower bound on what the vectors hold.
#
# The [next chapter](arithmetic.ipynb) makes the model use its numbers. For a probe that needs no
# neighbours, see [Numbers with no neighbours](extrapolation.ipynb).
#
# ## Exercises
#
# 1. In the six-line probe, drop the period 100. Which numbers does it now confuse?
# 2. Cross-validate `DigitProbe(base=b)` for $b$ from 2 to 12. Which bases work, and what
#    does the spectrum say about why?
# 3. A simple code can be learned from few examples. With `numlib.probes.learning_curve` and
#    `plots.learning_curves`, find how many values the spectral probe needs to read 90% of the others.
