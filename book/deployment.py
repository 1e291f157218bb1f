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

# %% [markdown] tags=["language-model"]
# # Numbers in deployment
#
# Read this chapter if you serve a model that has to calculate. In real use a model gets long numbers, and
# its weights have often been rounded to save memory. **What do those two things do to its sums, and what
# can we do about it?**

# %% [markdown] tags=["precomputed"]
# Granite gets most long sums wrong when their numbers differ in length, and thousands separators fix
# most of those. It gets only 0.5% of short sums wrong, but with its weights rounded to 4 bits, that
# grows to between 4.2% and 11.5%.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
device = "auto"
dtype = "float32"
seed = 0

# %% tags=["needs-a-decoder", "hide-input"]
import gguf
import numpy as np
import pandas as pd
import torch

from numlib import load_embeddings, plots
from numlib.models import Prompts, ask, load_model
from numlib.probes import SpectralProbe, cross_validate
from numlib.runs import (
    begin,
    literal,
    load_study,
    origin,
    record,
    say,
    show,
    stored_for,
)
from numlib.stats import share
from numlib.storage import stored
from numlib.tasks import arithmetic_prompts, make_pairs

begin(model=model, revision=revision, device=device, dtype=dtype, seed=seed)
study = load_study("deployment")  # the longer runs: book/studies/deployment.py
results = load_study("deployment_results")

lm = load_model(model, revision, device, dtype)
answers = stored_for("deployment-separators", lm)
if answers is None:
    answers = study.answer_long_sums(lm, study.long_sums(5, seed=seed))
    answers.attrs = lm.provenance()

accuracy = study.by_case(answers, "case").replace(results.SHORT_CASES)
dots = accuracy.assign(value=accuracy.accuracy)
plots.comparison(dots, "long sums right (%)", "case", "written", 100)

# %% tags=["remove-input"]
say(
    f"These are {len(answers)} sums of 4 to 7 digits, from {origin(answers)}. Each was written plainly, as",
    "in 78412, and with thousands separators, as in 78,412. The lines are 95% intervals.",
)

# %% [markdown]
# The rows are three *cases*. In the first, both operands and their sum are equally long. In the second,
# the sum has one more digit than the operands. In the third, the second operand has one digit less than
# the first.

# %% [markdown] tags=["needs-a-decoder"]
# ## Long numbers are cut in the wrong places
#
# Why should the cases differ? We add from the right: units to units, thousands to thousands. But many
# tokenizers cut a long number into threes *from the left*. Look at where the cuts fall in one sum, written
# plainly and with separators.


# %%
def cut(text):
    tokens = [lm.decode([token]) for token in lm.encode([text], start_token=False)[0]]
    return "|".join(tokens)


print(f"{'plain':>12}   {'separators':>14}")
for number in (78412, 56390, 78412 + 56390):
    print(f"{cut(str(number)):>12}   {cut(f'{number:,}'):>14}")

# %% [markdown]
# If the cuts are from the left, `784|12` means 784 hundreds and 12. But the sum has one more digit, so
# `134|802` means 134 *thousands* and 802. The model cannot get there by adding token to token. A separator
# forces a cut, and then the pieces match: 412 + 390 = 802, and 78 + 56 = 134.
#
# If that is why long sums fail, we can predict *which* ones fail. Plain sums should go well when all three
# numbers are equally long, since their cuts then line up. They should fail in the other two cases, and
# separators should help in just those. [Singh and Strouse (2024)](https://arxiv.org/abs/2402.14903) found
# that separators help GPT-3.5 in this way. Here is the test on a few sums of 5 digits.

# %%
sums = study.long_sums(6, digits=range(5, 6), seed=seed)  # a, b, expected and case
plain = Prompts(sums, "The result of {a} plus {b} is ")
separated = Prompts(sums, "The result of {a:,} plus {b:,} is ")

sums["plain"] = ask(lm, plain).correct
sums["separators"] = ask(lm, separated).correct
right = sums.groupby("case", sort=False)[["plain", "separators"]].sum()
show(right.assign(out_of=6).reset_index())

# %% [markdown] tags=["precomputed"]
# ## Separators do not help every sum
#
# The opening picture fits the prediction. But each of its rows is a mean over lengths that we chose, and a
# mean can hide both gains and losses. So here is each kind of sum by itself. The *gain* is the percentage
# points that separators add, on the same sums. The digits are those of the first operand.

# %% tags=["precomputed", "hide-input"]
gains = results.separator_gains(answers)
results.gain_figure(gains).show()

kinds = gains.assign(sums=gains.case + ", " + gains.digits.astype(str))
columns = ["sums", "gain", "low", "high", "plain", "separators"]
show(kinds[columns], {"gain": "+z.0f", "plain": ".0%", "separators": ".0%"})
print(f"each row has {len(answers) // len(gains)} sums")

# %% [markdown] tags=["precomputed"]
# **Where the cuts are out of line, separators gain granite 30 to 77 points**, in seven kinds of sum out
# of eight. The exception is a four-digit number plus a three-digit one. Granite already gets 80% of
# those right, which we did not predict.
#
# Where the cuts line up, there is no steady gain. Separators win 17 points at 4 digits, and **lose 20
# points at 6**, where the plain cuts already fall between the thousands. Among twelve intervals, luck
# alone often puts one clear of zero, so those two results are less sure than the large gains.
#
# Plain accuracy runs from 0% to 88% among the kinds. So how often your own sums fail depends on which
# kinds you have.
#
# Our control is `SmolLM2-360M-Instruct`, which reads and writes one digit at a time. It has no cuts to
# misplace, so separators should gain it nothing.

# %% tags=["precomputed", "hide-input"]
SMOLLM2 = "HuggingFaceTB/SmolLM2-360M-Instruct"
control = results.separator_gains(stored("deployment-separators", SMOLLM2))
results.gain_figure(control).update_xaxes(title="gain in SmolLM2 (points)")

# %% [markdown] tags=["precomputed"]
# That prediction fails. SmolLM2's three cases look much alike, as they should, but separators help it in
# eight of the nine kinds with 5 digits or more. So lining up the cuts is not all that separators can do.
# Perhaps they show which place a digit is in, without any counting; we have not tested that.

# %% [markdown]
# ## Rounding the weights
#
# A weight is usually stored in 16 bits. *Quantisation* stores it in fewer, often 4, so that the
# model fits in a quarter of the memory. With four bits, each weight becomes a whole number from −8
# to 7, times a step. Each group of 32 weights gets a step of its own, chosen so that the weight
# furthest from zero lands on −8.


# %%
def quantise(weights, bits):
    groups = weights.reshape(-1, 32)
    lowest = -(2 ** (bits - 1))
    furthest = groups.gather(1, groups.abs().argmax(dim=1, keepdim=True))
    step = furthest / lowest
    levels = (groups / step + 0.5).floor().clamp(lowest, -lowest - 1)
    stored_step = step.to(torch.float16)
    return (levels * stored_step).reshape(weights.shape)


weights = torch.randn(64, 256, generator=torch.Generator().manual_seed(seed))
for bits in (8, 4, 3):
    error = (quantise(weights, bits) - weights).norm() / weights.norm()
    print(f"{bits} bits change random weights by {error:.1%}")

# %% [markdown]
# With 4 bits, this is the format that the popular program llama.cpp calls Q4_0. We check that
# against its own package, `gguf`.

# %%
q4_0 = gguf.GGMLQuantizationType.Q4_0
theirs = gguf.dequantize(gguf.quantize(weights.numpy(), q4_0), q4_0)
print(np.allclose(quantise(weights, 4), theirs))
print(torch.equal(quantise(weights, 4), study.quantise(weights, 4)))

# %% [markdown]
# Which 32 weights share a step is an accident of how the network's coordinates happen to be numbered.
# Shuffle the columns before grouping them, and the weights are rounded just as finely, but with other
# errors. We call each such grouping a *draw* of the rounding. Draw 0 has no shuffle, so it is llama.cpp's.

# %%
errors = [(study.quantise(weights, 4, draw) - weights).flatten() for draw in (0, 1)]
sizes = [f"{error.norm() / weights.norm():.1%}" for error in errors]
print("two draws change the weights by", " and ".join(sizes))
print(f"the correlation of their errors is {np.corrcoef(errors)[0, 1]:.2f}")

# %% [markdown] tags=["needs-a-decoder", "needs-plain-linear-layers"]
# ## What fewer bits do to sums
#
# Does the model notice the rounding? We round every weight matrix, and ask for sums below 1,000, which
# need no separators. This first try uses only 3 bits, so that a few sums can show the damage.

# %%
prompts = arithmetic_prompts("add", make_pairs("add", 40, seed=seed, split="test"))
rounding = study.Rounding(lm)

before = study.is_right(lm, prompts)
with rounding.rounded(rounding.everything, bits=3):  # undone afterwards
    after = study.is_right(lm, prompts)
change = study.paired_gain(before, after)

# %% tags=["remove-input"]
record("gain from rounding to 3 bits", change | {"n": len(after)}, "gain")
say(
    f"In this run of {literal(model)}, **{before.sum()} of {len(before)} sums are right before rounding,",
    f"and {after.sum()} after it.** The change is {100 * change['gain']:+z.0f} points",
    f"(95% interval {100 * change['low']:+z.0f} to {100 * change['high']:+z.0f}).",
)

# %% [markdown]
# That is one draw, and its interval allows only for the choice of sums. The command
# `numlib measure rounding --model NAME` tries 8 and 4 bits in eight draws, each with sums of its own.

# %% [markdown] tags=["precomputed"]
# Here are its results for our two models. The rows with 16 bits have the original weights, so their
# draws differ only in their sums. Each interval is taken over the draws, so it allows for the luck of
# both the rounding and the sums. The *range* runs from the best draw to the worst.

# %% tags=["precomputed", "hide-input"]
MODELS = {"granite": model, "SmolLM2": SMOLLM2}
tables = [stored("deployment-bits", MODELS[name]).assign(model=name) for name in MODELS]
by_bits = pd.concat(tables, ignore_index=True)
by_bits["run"] = by_bits.model + ", " + by_bits.bits.astype(str) + " bits"
by_bits["percent"] = 100 * by_bits.error_rate
results.draws_figure(by_bits, "percent", "run", "wrong sums (%)").show()

table = results.by_row(by_bits, "error_rate", "run")
table["range"] = results.ranges(by_bits, "error_rate", "run", ".1%")
show(table.rename(columns={"mean": "wrong"}), {"wrong": ".1%"})
for row in by_bits.query("bits == 4 and draw == 0").itertuples():
    print(
        f"{row.model}: {row.n} sums in a draw; draw 0 at 4 bits: {row.error_rate:.1%}"
    )

# %% [markdown] tags=["precomputed"]
# With 8 bits, neither model changes clearly. **With 4 bits, granite gets about fourteen times as many sums
# wrong**, on average. But the draws differ widely: the best gets 4.2% wrong, llama.cpp's own gets 5.3%, and
# the worst 11.5%. So one rounding says little about the next. SmolLM2 goes from 21% wrong to 30%. Its draws
# have fewer sums, so much of their spread is the luck of the sums, as its row for 16 bits shows.
#
# These runs compute in bfloat16, a 16-bit format, for the original weights too. Our rounding is also the
# plainest kind. Formats such as Q4_K_M, GPTQ and AWQ take more care, and we have not counted
# their wrong sums.
#
# People usually judge a rounded model by its *perplexity* on ordinary text: how many tokens it is in effect
# choosing among, at each step. Would that have warned us? Here is its rise above the original's.

# %% tags=["precomputed", "hide-input"]
rounded = by_bits[by_bits.bits < 16].assign(rise=by_bits.ratio - 1)
table = results.by_row(rounded, "rise", "run")
table["range"] = results.ranges(rounded, "rise", "run", "+z.0%")
show(table.rename(columns={"mean": "rise"}), {"rise": "+z.0%"})

four_bits = rounded.query("run == 'granite, 4 bits'")
for column, measure in (("rise", "perplexity"), ("error_rate", "sums")):
    worst = four_bits.loc[four_bits[column].idxmax()]
    say(
        f"Granite's worst draw for {measure} raises the perplexity by {worst.rise:.0%},",
        f"and gets {worst.error_rate:.1%} of the sums wrong.",
    )

# %% [markdown] tags=["precomputed"]
# Perplexity warns that there is damage. But its rise of 48% does not suggest fourteen times the errors, and
# it does not pick out the draw that adds worst. For that you have to ask for some sums.

# %% [markdown] tags=["needs-a-token-for-each-number"]
# ## Can the numbers still be read?
#
# If rounding harms the sums, the first suspects are the number embeddings. We round them, train the
# [spectral probe](probes.ipynb) on the rounded vectors, and let it read values that it has not seen.
# The row for 16 bits is the baseline.

# %%
emb = load_embeddings(model, revision)
rows = []
for bits in (16, 4, 3, 1):
    rounded = study.quantise(torch.tensor(emb.vectors), bits).numpy()
    result = cross_validate(SpectralProbe(), rounded, emb.values, folds=5, seed=seed)
    rows.append({"bits": bits, **share(result.predictions == result.values)})
show(pd.DataFrame(rows), {"accuracy": ".1%"})

# %% [markdown] tags=["default-model"]
# In granite, the probe does not notice 4 bits or 3, and it hardly notices 1. That is probably because
# each [clock](fourier.ipynb) is spread over a thousand coordinates, whose rounding errors mostly cancel.

# %% [markdown] tags=["needs-a-decoder", "needs-plain-linear-layers"]
# ## Where is the damage?
#
# If the damage lies in a small part of the model, the cure is cheap. We can *spare* that part: keep its
# original weights, and round all the rest. The part might be the number embeddings, a few neurons, or some
# whole blocks.

# %% tags=["remove-input"]
lit = {"embeddings": "spare the\nnumbers?", "MLP": "spare a few\nneurons?"}
load_study("diagram").transformer(lit)

# %% [markdown]
# Here is the method, on the same few sums at 3 bits.

# %%
middle = lm.num_blocks // 2
parts = {
    "nothing": {},
    "number embeddings": rounding.number_rows(),
    "earlier blocks": rounding.blocks(range(middle)),
    "later blocks": rounding.blocks(range(middle, lm.num_blocks)),
}
with rounding.rounded(rounding.everything, bits=3) as originals:
    for name, part in parts.items():
        with rounding.spared(part, originals):
            right = study.is_right(lm, prompts)
        print(f"sparing {name}: {right.sum()} of {len(right)} right")

# %% [markdown]
# `numlib measure rounding` does this at 4 bits, in each of its draws. It tries the cheap cure in full,
# by sparing the number embeddings together with 200 *leading* neurons. Those are the 200 that [matter
# most for adding](neurons.ipynb). The control has as many random neurons of the same blocks in their
# place.

# %% [markdown] tags=["precomputed"]
# Each small dot compares two runs with the same draw and the same sums. Its *gain* is the percentage points
# of sums that sparing wins back. Sparing everything gives the original model, so that row is the whole
# damage. The column *weights* is the share of the weights that are spared.


# %% tags=["precomputed", "hide-input"]
def show_sparing(name):
    parts = stored("deployment-parts", MODELS[name])
    gains = results.sparing_gains(parts)
    gains = gains.sort_values("weights", kind="stable")
    results.draws_figure(gains, "gain", "part", f"gain in {name} (points)").show()

    table = results.by_row(gains, "gain", "part")
    table["weights"] = table.part.map(gains.groupby("part").weights.first())
    table = table.rename(columns={"part": "spared", "mean": "gain"})
    show(table, {"gain": "+z.1f", "weights": ".1%"})

    over_random = results.sparing_gains(parts, "embeddings and random neurons")
    leading = over_random[over_random.part == "embeddings and leading neurons"]
    lead = results.over_draws(leading.gain)
    say(
        f"The leading neurons gain {lead['mean']:+z.1f} points over the random ones",
        f"(95% interval {lead['low']:+z.1f} to {lead['high']:+z.1f}).",
    )


show_sparing("granite")

# %% [markdown] tags=["precomputed"]
# **The cheap cure works in part.** The embeddings and the leading neurons are 0.5% of granite's
# weights, and sparing them wins back 2.8 of the 7.2 points that it loses. Most of that is due to the
# neurons: with random ones in their place, there is no clear gain. Sparing the later half of the blocks
# wins back nearly everything, but that is 35% of the weights. (The two halves leave out the table of
# embeddings.) Gains overlap, so they do not add up.
#
# In [the chapter on neurons](neurons.ipynb), those 200 did most of granite's sums by themselves. So why
# does sparing them leave so many errors? There, the other neurons were held still, and the rest of the
# model was exact. Here the other neurons are active and rounded, and so are the attention heads. We
# have not tested which of those causes the remaining errors.
#
# We ran the same search in SmolLM2. Its 200 leading neurons are not enough for most of its sums, so we
# cannot say that they are where it adds.

# %% tags=["precomputed", "hide-input"]
show_sparing("SmolLM2")

# %% [markdown] tags=["precomputed"]
# The pattern is similar, but less sure. The cheap cure wins back 3.8 of SmolLM2's 9.0 points, with an
# interval that reaches almost to zero. The later blocks again matter more than the earlier ones.

# %% [markdown]
# ## Checking a model as it is run
#
# A server can add faults of its own. It may cut numbers with the wrong tokenizer. Or it may apply a
# *repetition penalty*, which discourages any token that is already in the text, and so discourages
# copying a number. One command tests a served model, tries changes such as separators on fresh
# problems, and [checks whether the tokenizer, a penalty or the rounding is at
# fault](reference/served.md#what-went-wrong-in-serving):
#
# ```bash
# numlib report MODEL http://127.0.0.1:8080/v1 --out served
# ```
#
# ## Summary

# %% [markdown] tags=["precomputed"]
# - Granite's tokenizer cuts digits from the left, which spoils most sums whose numbers differ in length.
#   Separators gain 30 to 77 points on seven of those eight kinds. Where the cuts already line up, they can
#   lose as well as gain.
# - Rounding to 8 bits did no clear harm to sums. Plain rounding to 4 bits takes granite from 0.5% wrong to
#   between 4.2% and 11.5%, over eight draws. Perplexity does not show how large that damage is.
# - Sparing the embeddings and the leading neurons undoes about two fifths of the damage. Sparing the later
#   half of the blocks undoes about nine tenths in granite.

# %% [markdown]
# Try separators on each kind of sum that you expect, since a mean can hide a loss. And test the very file
# of rounded weights that you will serve, since another rounding of the same model can add better or worse.
#
# The [next chapter](training.ipynb) goes back to training, and asks where the waves come from.
#
# ## Exercises
#
# 1. Pad both operands with leading zeros to six digits. Predict which of the three cases that mends,
#    and then test it.
# 2. Try 5 and 6 bits, with several values of `draw`. Where do the sums begin to suffer? How many sums do
#    you need to be sure?
# 3. `rounding.where(lambda name: "attn" in name)` is the attention, and `rounding.all_but` turns that
#    into everything else. Is the damage in the attention or in the MLPs?
