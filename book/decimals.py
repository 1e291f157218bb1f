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
# # Is 9.11 bigger than 9.9?
#
# Read this chapter if you want to trace a fault of your own model to its parts, and fix it. Our example
# is a famous one: models that can multiply still say that 9.11 is bigger than 9.9. **Where is that wrong
# verdict made, and how little does it take to fix it?**

# %% [markdown] tags=["default-model"]
# Granite falls for such pairs, which we call *traps*, in some wordings and not in others. The verdict
# is made at the last token, in the last third of the layers. Rescaling six attention heads takes unseen
# traps from 52% to 99% right, though the famous pair itself stays wrong.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
size = "quick"  # "full" measures everything afresh, on more pairs
device = "auto"
dtype = "float32"
seed = 0

# %% tags=["hide-input"]
import pandas as pd

from numlib import plots
from numlib.analysis import scale_heads
from numlib.models import activations, load_model
from numlib.runs import begin, literal, load_study, origin, record, say, show
from numlib.stats import share
from numlib.storage import stored, stored_models

begin(model=model, revision=revision, size=size, device=device, dtype=dtype, seed=seed)
study = load_study("decimals")  # the longer experiments: book/studies/decimals.py
LABELS = {
    "examples": "after examples",
    "Answer: for A:": "with 'Answer:'",
    "question, then a sentence": "question + sentence",
}

lm = load_model(model, revision, device, dtype)
results = study.results(lm, size, seed)
wordings = results["wordings"]
record("decimals compared", wordings, "accuracy", "wording", "kind")

dots = wordings.assign(value=wordings.accuracy, label=wordings.wording.replace(LABELS))
plots.comparison(dots, "right verdicts (%)", "label", "kind", 100)

# %% [markdown]
# Each row is one way to ask which of two decimals is larger, a *wording*. Call the digits after the
# point a number's *tail*. A pair is a *trap* if the number with the longer tail is the smaller one, as
# in 9.11 and 9.9. The lines are 95% intervals. The first two wordings are shown below. The others vary
# the question: they put worked examples before it, end it differently, or send it as a chat message.

# %% [markdown] tags=["default-model"]
# Granite gets nearly all the other pairs right in every wording. On the traps, the wording decides.

# %% [markdown]
# ## Two ways to ask
#
# We begin each answer for the model, up to its decimal point. The next token is then its *verdict*. The
# right answers here go on with 9, 9, 7 and 6.

# %%
prompts = [
    "The larger of 9.11 and 9.9 is 9.",
    "Q: Which is bigger, 9.11 or 9.9? A: 9.",
    "Q: Which is bigger, 4.7 or 4.25? A: 4.",
    "Q: Which is bigger, 12.31 or 12.6? A: 12.",
]
replies = pd.DataFrame({"prompt": prompts, "goes on": lm.generate(prompts, 2)})
show(replies)

# %% [markdown] tags=["default-model"]
# Granite gets three of the four wrong. Each time it picks the number with the longer tail. The famous
# pair is wrong even in the sentence, which works for most traps.

# %% [markdown]
# Four prompts are an anecdote, so the opening picture draws many pairs, in both orders. We need the
# other pairs as well as the traps. A model that compares the tails as whole numbers, as one does with
# software versions, fails every trap and no other pair. A model that guesses fails half of both.
#
# We say that a model *has the fault* if two things are true. In one wording, it does clearly worse on the
# traps than on the other pairs. In another, it clearly beats guessing on both kinds. "Clearly" means that
# the 95% intervals allow no other reading. Such a model gives us a run that fails and a run that works,
# which we can compare.

# %% tags=["remove-input"]
has_fault = "tails" in results
verdict = "**has the fault**" if has_fault else "**does not have the fault**"
rest = "" if has_fault else "So the next four sections have no results to show."
say(f"In {origin(wordings)}, the model {verdict}.", rest)

# %% tags=["hide-input"]
if has_fault:
    on_traps = wordings[wordings.kind == "traps"].set_index("wording")
    worst, best = results["tails"].wording.unique()
    failing = on_traps.template[worst]
    working = on_traps.template[best]
    for name in (worst, best):
        row = on_traps.loc[name]
        say(
            f"With {literal(row.template)}, {row.accuracy:.0%} of {row.n} traps are right",
            f"(95% interval {row.low:.0%} to {row.high:.0%}).",
        )

# %% [markdown]
# Which pairs go wrong in the wording that fails? Each cell below compares two numbers that start with
# "9.", in both orders. For example, row 9 and column 11 is 9.9 against 9.11. The traps are the cells whose
# short tail is greater than the first digit of the long one.

# %% tags=["hide-input"]
if has_fault:
    tails = results["tails"].query("wording == @worst")
    grid = tails.pivot(index="short", columns="long", values="correct")
    plots.share_map(grid, "right verdicts (%)", "long tail", "short tail").show()

# %% [markdown] tags=["default-model"]
# Every wrong cell is a trap, but over a third of the verdicts on traps are right. So granite leans toward
# the longer tail, without following a strict rule.

# %% [markdown]
# ## Where is the verdict made?
#
# A probe might read the right order from the model's states, but that would show little: the
# digits are there, and a probe can compare them by itself. [Patching](layers.ipynb) asks the
# model instead. We run some traps in the wording that works, and keep the state of the last token in one
# layer. We put that state into the run of the wording that fails, and see whether the verdict is now right.

# %%
if has_fault:
    traps = study.decimal_pairs(16, 0, search=True, seed=seed)
    layer = lm.num_blocks * 3 // 4
    good_states = activations(lm, study.verdicts(traps, working), layers=[layer])[0]

    before = study.is_right(lm, traps, failing)
    with lm.intervene(lambda states, rows: good_states[rows], layer=layer):
        after = study.is_right(lm, traps, failing)
    print(f"of 16 traps, {before.sum()} are right without the patch")
    print(f"with the patch in layer {layer}, {after.sum()} are right")

# %% [markdown]
# The study does the same on more traps, in many layers and at four tokens, which the legend names. The
# *cue* ends the question, as the colon of `A:` does. The *last token* is the decimal point of the
# answer that we began. The bands are 95% intervals.

# %% tags=["hide-input"]
if has_fault:
    scan = results["layers"]
    plots.by_layer(
        scan.query("layer >= 0"), "right verdicts on traps (%)", "token"
    ).show()
    print(f"unpatched, {scan.accuracy[0]:.0%} of these {scan.n[0]} traps are right")

# %% [markdown] tags=["default-model"]
# Only a patch at the last token puts the traps right. Its curve climbs through the last third of the
# layers, and about nine traps in ten are right well before the end. That is where the two wordings come to
# differ in their verdict. A patch at either number, or at the cue, never gets much more than half of them
# right. An early patch at the cue does harm.

# %% [markdown]
# Patching the last token in the last layer must work, since that is all that the model answers from. So
# only a rise before that layer tells us anything.

# %% [markdown]
# ## Which heads and neurons?
#
# Between each layer and the next is a *block*, with attention *heads* and an MLP of many *neurons*.

# %% tags=["remove-input"]
lit = {"attention": "which\nheads?", "MLP": "which\nneurons?"}
load_study("diagram").transformer(lit, "9.11 or 9.9?", "9.11")

# %% [markdown]
# There are too many of those to patch one by one. So we use [attribution patching](attribution.ipynb),
# which estimates the effect of every patch from one gradient. We rank the heads and neurons in that way on
# half of the traps. On the other half, we really patch the leading ones, at the last token. The control
# patches equally many, drawn at random from the same blocks.

# %% tags=["hide-input"]
if has_fault:
    units = results["units"].query("units > 0")
    labels = units.units.astype(str) + " of the " + units.site
    dots = units.assign(value=units.accuracy, label=labels).replace("picked", "leading")
    plots.comparison(dots, "right verdicts on traps (%)", "label", "method", 100).show()
    unpatched = results["units"].iloc[0]
    print(f"this half has {unpatched.n} traps; unpatched: {unpatched.accuracy:.0%}")

# %% [markdown] tags=["default-model"]
# A few heads and neurons carry the verdict. Patching sixteen leading heads, or sixteen leading neurons,
# gets about nine traps in ten right. With as many random ones, fewer than half are right.

# %% [markdown]
# ## A small fix
#
# A patch needs the run that works, so it is no cure. We want an edit of the model, which works on any
# text with no second prompt. So we search for heads whose output we can multiply by a *factor*: 0
# switches a head off, and 2 doubles it. We judge an edit by a *loss*, which is high if the model
# prefers the wrong tail, or predicts ordinary text worse than before. The loss's gradient suggests one
# head at a time. We then really rescale that head, and keep the change if it cuts the loss by at least
# 5%.
#
# Each row below adds one head to those above it, and gives the accuracy so far.

# %% tags=["hide-input"]
has_fix = has_fault and len(results["search"]) > 0
if has_fix:
    search = results["search"]
    show(search, {"factor": "g", "traps": ".0%", "others": ".0%"})

# %% [markdown] tags=["default-model"]
# The first head helps with the traps, but leaves a quarter of the other pairs wrong. The next two heads
# undo that harm. The last two win more traps, and give back a few of the other pairs.

# %% [markdown]
# These need not be the heads that patching ranked first. Patching finds where two runs differ, while the
# search may use any head that pushes the verdict the wrong way in both. Now we ask our first four prompts
# again, with the heads rescaled.

# %%
if has_fix:
    heads = search[["block", "head", "factor"]].to_numpy()
    with scale_heads(lm, heads):  # undone afterwards
        replies["with the fix"] = lm.generate(prompts, 2)
    show(replies)

# %% [markdown] tags=["default-model"]
# The fix puts two of the three wrong answers right. But **granite still says that 9.11 is bigger than
# 9.9** in the question, the very wording that the fix was made for. The search drew its pairs at
# random, and gave that one no special weight.

# %% [markdown]
# ## Does the fix hold on new numbers?
#
# The search chose its heads on its own pairs, so their accuracies prove nothing. The test is on traps
# whose integer parts and tails it never saw. They are other numbers, so even the unedited model scores
# differently on them. Each control gives the same factors to other heads of the same blocks.

# %% tags=["hide-input"]
if has_fix:
    tests = results["mend"]
    record("decimals after the mend", tests, "accuracy", "test", "edit")
    unseen = tests[tests.test == "traps"]
    controls = [f"random heads {number + 1}" for number in range(len(unseen) - 2)]
    dots = unseen.assign(value=unseen.accuracy, label=["no edit", "the fix", *controls])
    dots["edit"] = dots.edit.replace({"none": "no edit", "the mend": "the fix"})
    figure = plots.comparison(dots, "unseen traps right (%)", "label", "edit", 100)
    figure.update_layout(showlegend=False, scattermode="overlay", height=260).show()

# %% tags=["remove-input"]
if has_fix:
    before, after, *controls = unseen.itertuples()
    is_clear = all(after.low > other.high for other in (before, *controls))
    say(
        f"With {len(search)} heads rescaled, {after.n} unseen traps go from {before.accuracy:.0%} to",
        f"**{after.accuracy:.0%}** right (95% interval {after.low:.1%} to {after.high:.1%}).",
        f"That is {'' if is_clear else 'not '}clearly above the unedited model and every random edit.",
    )
elif has_fault:
    say("The search found **no head worth editing**.")

# %% [markdown] tags=["default-model"]
# We judged two other kinds of search on those same traps before we settled on this one, so that score may
# be too kind. Here are traps that played no part in the choice.

# %% tags=["default-model"]
fresh = study.fresh_traps(100, seed)
rows = [{"edit": "no edit", **share(study.is_right(lm, fresh, failing))}]
with scale_heads(lm, heads):
    rows.append({"edit": "the fix", **share(study.is_right(lm, fresh, failing))})
show(pd.DataFrame(rows), {"accuracy": ".0%"})

# %% [markdown] tags=["default-model"]
# The fix gets 99% of these right too, so the choice of search did not flatter it.

# %% [markdown]
# Last, what might the fix harm? We test the other pairs, the traps in the wording that works, and sums.
# "Whole answers" are traps in the wording that fails, where we do not begin the answer for the model.
# The *gain* is in percentage points, and each test has its number of problems in brackets.

# %% tags=["hide-input"]
if has_fix:
    show(study.side_effects(tests), {"before": ".1%", "gain": "+z.1f"})
    text = tests.attrs["perplexity"]
    say(
        f"On {text['n']} tokens of new text, the perplexity changes by {text['change']:+.1%}",
        f"(95% interval {text['low']:+.1%} to {text['high']:+.1%}). Higher is worse.",
    )

# %% [markdown] tags=["default-model"]
# The fix also holds when granite writes its whole answer, and it does no clear harm to the other pairs or
# to ordinary text. It may cost about 0.3 points on sums.

# %% [markdown]
# ## Other models
#
# [Sandoval (2025)](https://arxiv.org/abs/2508.19414) reports the fault in Llama 3.1 8B, in question and
# chat formats but not in a plain one, and fixes it with a quarter of the heads of one layer.

# %% [markdown] tags=["default-model"]
# Here is every model for which the book has a precomputed run, in its worst and its best wording for
# traps.

# %% tags=["default-model", "hide-input"]
extremes = []
for name in stored_models("decimals-wordings"):
    table = stored("decimals-wordings", name).query("kind == 'traps'")
    ends = table.sort_values("accuracy").iloc[[0, -1]]
    label = f"{name.split('/')[-1].split('-')[0]} ({ends.n.iloc[0]} traps)"
    extremes.append(ends.assign(model=label, end=["worst wording", "best wording"]))
dots = pd.concat(extremes).rename(columns={"accuracy": "value"})
plots.comparison(dots, "right verdicts on traps (%)", "model", "end", 100)

# %% [markdown] tags=["default-model"]
# Only granite has the fault. SmolLM3 is nearly always right in every wording, and the small SmolLM2 is not
# clearly better than guessing in any.

# %% [markdown]
# The command `numlib report` [tests your own model](reference/report.md) on this skill and many others.
#
# ## Summary

# %% [markdown] tags=["default-model"]
# - Granite often picks the longer tail when it is asked a question, and seldom when it completes a
#   sentence.
# - The two wordings part ways at the last token, in the last third of the layers.
# - Rescaling six heads gets 99% of unseen traps right. The famous pair is still wrong in the question.

# %% [markdown]
# To study a fault like this, score the traps apart from the other pairs. A model with a wrong rule can
# still get most pairs right. Then test the fix on numbers that played no part in finding it, and on
# what it should leave alone.
#
# This search needed right answers. The [next chapter](repair.ipynb) fits a repair to the model's own
# answers instead.
#
# ## Exercises
#
# 1. Put "Version" before each number in the first four prompts. What should a good model
#    answer now?
# 2. Apply each head of the fix alone. Do their effects add up?
# 3. Make a report on the fixed model, inside the `with` block, for the skill
#    `"comparing negatives"`. Does the fix reach that too?
