# ---
# jupyter:
#   jupytext:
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
# # Repairing the embeddings
#
# A number's embedding is a shared pattern of waves, plus something of its own. If that
# remainder is what trips the model up, then removing it should help. **Can we make a model
# better at arithmetic by editing its number rows, without showing it a single sum?**

# %% tags=["parameters"]
model = "ibm-granite/granite-4.0-350m"
revision = None
size = "quick"  # "full" measures everything afresh, at the paper's scale
device = "auto"
dtype = "float32"
template = None  # a prompt for addition, such as "Q: {a} + {b} = "
seed = 0

# %%
import numpy as np
import pandas as pd

from numlib import SplitNumbers, arithmetic, load_embeddings, plant_embeddings, plots
from numlib.arithmetic import compare_edits, make_pairs, random_edit, smooth_embeddings
from numlib.edits import pca_edit
from numlib.models import load_model
from numlib.runs import begin, origin, record, say, show, skip_rest, stored_for
from numlib.storage import published, stored, stored_models

begin(
    model=model,
    revision=revision,
    size=size,
    device=device,
    dtype=dtype,
    template=template,
    seed=seed,
)

# %% [markdown]
# ## Cleaning a planted table
#
# Waves sit at a few frequencies, while noise spreads over all of them. So we can clean a
# table the way one cleans a recording: transform it over value, turn down the frequencies
# that do not stand out, and transform back.

# %%
clean = plant_embeddings(noise=0, trend=0, seed=seed).vectors
noisy = plant_embeddings(noise=0.2, trend=0, seed=seed).vectors

waves = np.fft.rfft(noisy, axis=0)
power = (abs(waves) ** 2).mean(axis=1, keepdims=True)
gain = (1 - np.median(power) / power).clip(0)  # near 0 for noise, near 1 for a spike
fit = np.fft.irfft(gain * waves, axis=0)

print(f"noise before: {(noisy - clean).std():.3f}, after: {(fit - clean).std():.3f}")

# %% [markdown]
# That is *spectral smoothing*. In a real model we cannot be sure that the remainder is
# noise: it may be how the model knows that 404 is an error and 365 a year. So we move each
# row only part of the way to the fit, and we measure what we break as well as what we fix.
#
# An edit's control moves each row exactly as far in a random direction. And
# there are two *modes*. A tied model uses the same rows to read numbers and to score its
# answer, so we can edit the *input rows* alone, or the *tied head too*.
#
# ## The paper's repair
#
# [Kadlčík et al. (2025)](https://arxiv.org/abs/2506.08966) edit only the rows that their
# sinusoidal probe misses. They freeze the probe, and move each such row by gradient descent
# until the probe reads it. Then they test on problems that involve those numbers. Their
# **published** error rates, in per cent, for four repaired tokens:

# %% tags=["remove-input"]
show(published("intervention"), {"before": ".1f", "after": ".1f"})

# %%
lm = load_model(model, revision, device, dtype)
try:  # the rows that the prompts use, which in some models have a leading space
    emb = load_embeddings(model, revision, arithmetic.operand_prefix(lm, template))
except SplitNumbers:
    skip_rest(
        "This model's tokenizer splits numbers, so they have no rows to edit."
        " The [layers chapter](layers.ipynb) patches and steers their states instead."
    )

# %%
kept = stored_for("edits", lm, size, template)


def measure(task, name, edit, n, involving=None):
    """An edit and its random control, on `n` test pairs."""
    pairs = make_pairs(task, split="test")
    if involving is not None:
        result = pairs.sum(axis=1) if task == "add" else pairs.prod(axis=1)
        pairs = pairs[np.isin(np.c_[pairs, result], involving).any(axis=1)]
    pairs = np.random.default_rng(seed).permutation(pairs)[:n]
    both = {
        name: edit,
        f"random, as large as {name}": random_edit(emb, edit, seed=seed),
    }
    wording = template if task == "add" else None
    table = compare_edits(lm, task, both, pairs, wording).assign(task=task)
    del table.attrs["task"], table.attrs["template"]  # so that tasks can share a table
    return table


# %%
if kept is not None and kept.edit.str.contains("repair").any():
    repairs, count = (
        kept[kept.edit.str.contains("repair")],
        kept.attrs["repaired_tokens"],
    )
    fours = stored_for("four-rows", lm, size, template)
else:
    n, folds = (50_000, None) if size == "full" else (300, 2)
    repaired = arithmetic.repair_embeddings(emb, max_folds=folds, seed=seed)
    moved = emb.values[(repaired.vectors != emb.vectors).any(axis=1)]
    count, involving = len(moved), moved if len(moved) else None
    repairs = pd.concat(
        measure(task, "the repair", repaired, n, involving) for task in ("add", "mul")
    )
    fours = None
    if count > 4:
        four = np.sort(np.random.default_rng(seed).permutation(moved)[:4])
        some = np.where(
            np.isin(emb.values, four)[:, None], repaired.vectors, emb.vectors
        )
        fours = measure("add", "the repair", emb.with_vectors(some), n, four)
        fours = fours.assign(choice="at random", rows=", ".join(map(str, four)))
plots.edit_effects(repairs)

# %% [markdown]
# Marks to the left of the dotted line are improvements. An edit *fixes* some problems and
# *breaks* others; McNemar's test asks whether one count is larger than the other by more than
# chance. It takes the problems to be independent, although errors gather on a few operands.
# The whiskers are 95% intervals that allow for this, so they are the sterner test. We call a
# change clear only if it passes both.


# %% tags=["remove-input"]
def tabulate(table):
    p_value = ["< 0.001" if p < 0.001 else f"{p:.3f}" for p in table.p_value]
    short = table.assign(edit=table.edit.str.split(",").str[0], p_value=p_value)
    columns = ["task", "edit", "mode", "pairs", "before", "fixed", "broken", "p_value"]
    formats = dict.fromkeys(["pairs", "errors", "fixed", "broken"], ",")
    show(short[columns].rename(columns={"before": "errors"}), formats)


def verdicts(table):
    record("share of errors removed", table, "removed", "task", "edit", "mode")
    names = {"add": "sums", "sub": "differences", "mul": "products"}
    edited = {"input rows": "in the input rows", "tied head too": "in the head too"}
    real = table[~table.edit.str.contains("random")]
    for task, rows in real.groupby("task", sort=False):
        sentences = []
        for row in rows.itertuples():
            sure = row.p_value < 0.05
            effect = "no clear change"
            effect = "**fewer errors**" if sure and row.low > 0 else effect
            effect = "**more errors**" if sure and row.high < 0 else effect
            sentences.append(
                f"edited {edited[row.mode]}, {effect} ({row.before:,} → {row.after:,})"
            )
        say(f"On {rows.pairs.iloc[0]:,} {names[task]}: {'; '.join(sentences)}.")


say(f"In {origin(repairs)}, the repair moved {count} of the {len(emb)} rows.")
tabulate(repairs)
verdicts(repairs)

# %% [markdown]
# The repair makes a row please the *probe*. Nothing says that the model reads numbers the
# same way, and the more tokens the probe misses, the more rows get pushed toward its taste.
# So this may be unfair to the paper, which moved four rows. We repair only four as well, and
# test on sums that involve them. A stored run chooses them in three ways: the worst read, those
# with the most errors on development pairs, and at random.

# %% tags=["remove-input"]
if fours is None:
    say("The repair above is already as small as that.")
else:
    record("errors removed by four rows", fours, "removed", "choice", "edit", "mode")
    own, control = (fours[fours.edit.str.contains("random") == each] for each in (0, 1))
    view = own.assign(repaired=own.after, at_random=control.after.to_numpy())
    columns = ["choice", "rows", "mode", "pairs", "before", "repaired", "at_random"]
    names = {"before": "errors", "at_random": "moved_at_random"}
    show(view[columns].rename(columns=names), {"pairs": ","})
    sure = own[own.p_value < 0.05]
    say(
        f"In {origin(fours)}, the repair of four rows leaves clearly fewer errors in",
        f"**{(sure.low > 0).sum()} of these {len(own)} tests**, and clearly more in",
        f"{(sure.high < 0).sum()}.",
    )

# %% [markdown]
# ## Spectral smoothing
#
# Smoothing edits rows a little, and uses no probe. It spares two things that are no noise:
# the numbers below 100, and whatever the multiples of a number have in common. An edit holds
# inside a `with` block and is undone afterwards, however the block ends. Here are the sums
# that the model is least sure of in a small sample, before and after.

# %%
smoothed = smooth_embeddings(emb)
sample = arithmetic.evaluate(lm, "add", make_pairs("add", 300, seed=seed), template)
doubtful = sample.nsmallest(5, "probability")

with lm.using(smoothed, head=True):
    again = arithmetic.evaluate(lm, "add", doubtful, template)

view = doubtful[["a", "b", "expected", "answer", "probability"]].reset_index(drop=True)
view = view.assign(smoothed=again.answer, its_probability=again.probability)
show(view, {"probability": ".2f", "its_probability": ".2f"})

# %% [markdown]
# That proves nothing: we picked the doubtful cases, and almost any edit would shake some of
# them loose. A fair test takes pairs at random, from the four fifths that played no part in
# choosing the smoothing's settings.

# %%
if kept is not None:
    smoothings = kept[kept.edit.str.contains("smoothing")]
else:
    n = 50_000 if size == "full" else 500
    smoothings = pd.concat(
        measure(task, "smoothing", smoothed, n) for task in ("add", "sub", "mul")
    )
plots.edit_effects(smoothings)

# %% tags=["remove-input"]
say(f"These results are from {origin(smoothings)}.")
tabulate(smoothings)
verdicts(smoothings)
best = smoothings.query("task == 'add' and edit == 'smoothing'").iloc[-1]
if best.before:
    say(
        f"In the mode *{best['mode']}*, smoothing removes **{best.removed:.0%}** of the",
        f"addition errors (95% interval {best.low:.0%} to {best.high:.0%}).",
    )

# %% [markdown]
# A random edit is an easy control to beat. The simplest other explanation is that *any*
# cleaning helps, waves or no waves. So we move each row just as far toward its projection on
# the table's first 64 principal components, which know nothing of the values.

# %%
rivals = stored_for("rivals", lm, size, template)
if rivals is None:
    pairs = make_pairs(
        "add", 50_000 if size == "full" else 500, seed=seed, split="test"
    )
    both = {"smoothing": smoothed, "PCA": pca_edit(emb, smoothed)}
    rivals = compare_edits(lm, "add", both, pairs, template).assign(against="unedited")

# %% tags=["remove-input"]
record("errors removed, beside PCA", rivals, "removed", "edit", "against", "mode")
columns = ["edit", "against", "mode", "before", "after", "removed", "low", "high"]
show(rivals[columns], {"removed": "z.0%"})
say(
    f"These are errors on {rivals.pairs.iloc[0]:,} sums, in {origin(rivals)}.",
    *(
        f"In the mode *{row.mode}*, smoothing is"
        + (" **clearly better than** PCA." if row.low > 0 else "")
        + (" **clearly worse than** PCA." if row.high < 0 else "")
        + (" **not clearly apart from** PCA." if row.low <= 0 <= row.high else "")
        for row in rivals.query("against == 'PCA'").itertuples()
    ),
)

# %% [markdown]
# Read all three tasks, not just the best, and the counts as well as the shares: two dozen
# errors cannot show that a task is unharmed, and most wrong differences may be
# [one and the same slip](arithmetic.ipynb). What is noise to addition may be knowledge to
# multiplication: that 893 is a multiple of 47 makes only faint waves, which a plain filter
# turns down with the rest.
#
# The table shows this, in the errors that `granite-4.0-350m` makes on development pairs with
# the tied head edited (a stored run; the sums are estimated from a sample). *Plain* is the
# filter of our planted example, at half strength, and each later row names what it
# changes. *Start* spares smaller numbers; *divisors* keeps what the multiples of each number up
# to it share. Our default is marked. It is the only one with no more wrong products
# than before, and for that it gives up some of the gain on sums.

# %% tags=["remove-input"]
tried = stored("tuning", "ibm-granite/granite-4.0-350m")
default = tried.attrs["chosen"]
tried = tried[tried["mode"] == "tied head too"].set_index(["task", "setting"])
sums, products = tried.loc["add"], tried.loc["mul"]
knobs = sums.loc[:, "strength":"divisors"].astype("string").fillna("all")
rows = [("unedited", f"{sums.before[0]}", products.before[0])]
for setting, row in knobs.iterrows():
    changes = [f"{name} {row[name]}" for name in knobs if row[name] != knobs[name][0]]
    errors = f"{sums.after[setting]:.0f} ± {1.96 * sums.error[setting]:.0f}"
    name = ", ".join(changes).replace(" True", "").replace("_", " ") or "plain"
    chosen = all(
        str(default[each]) == row[each].replace("all", "None") for each in knobs
    )
    name += " (the default)" * chosen
    rows.append((name, errors, round(products.after[setting])))
heads = [f"of {sums.pairs[0]:,} sums", f"of {products.pairs[0]:,} products"]
show(pd.DataFrame(rows, columns=["smoothing", *heads]))

# %% [markdown]
# Does smoothing help another model? Here is the share of errors removed in every stored run of
# addition. SmolLM3 gets the settings that were chosen on granite. It has the poor prompt
# `#{a}+{b}=` on purpose, since with a good one it hardly errs.

# %% tags=["remove-input"]
others = pd.concat(
    stored("edits", name)
    .query("task == 'add' and edit.str.contains('smoothing')")
    .assign(model=name.split("/")[-1])
    for name in stored_models("edits")
)
others = others.assign(edit=others.edit.str.split(",").str[0], errors=others.before)
columns = ["model", "edit", "mode", "pairs", "errors", "removed", "low", "high"]
show(others[columns], {"pairs": ",", "removed": ".0%"})

# %% [markdown]
# ## What does it cost?
#
# The remainder that we turned down may matter outside arithmetic. *Perplexity* measures how
# surprised the model is by a text; lower is better. We use short everyday paragraphs full of
# numbers, and look at all their tokens, and at the number tokens alone.

# %%
costs = stored_for("perplexity", lm, size)
if costs is None:
    control = random_edit(emb, smoothed, seed=seed)
    costs = arithmetic.compare_perplexity(
        lm, {"smoothing": smoothed, "random": control}
    )

# %% tags=["remove-input"]
own = costs[~costs.edit.str.contains("repair")]
own = own.assign(edit=own.edit.str.split(",").str[0]).drop(columns="after")
show(own, {"before": ".1f", "change": "+.1%"})
numbers = costs.query("tokens == 'numbers'").n.max()
for edit in ("smoothing", "the repair"):
    changes = [
        f"**{row.change:+.0%}** ({row.low:+.0%} to {row.high:+.0%}; {row.mode})"
        for row in costs.query("edit == @edit and tokens == 'numbers'").itertuples()
    ]
    if changes:
        say(
            f"In {origin(costs)}, {edit} changes the perplexity of number tokens by",
            f"{' and by '.join(changes)}. That rests on {numbers} number tokens.",
        )

# %% [markdown]
# If the trade suits you, `lm.save("new-folder")` inside the `with` block writes a model
# that plain transformers loads.
#
# ## Which waves does the model use?
#
# The same filter can take waves *out*. If accuracy falls further without a band of
# frequencies than under a random edit of the same size, the model relies on that band.

# %%
cuts = stored_for("bands", lm, size, template)
if cuts is None:
    pairs = make_pairs("add", 5000 if size == "full" else 40, seed=seed, split="test")
    cuts = arithmetic.ablate_frequencies(lm, emb, "add", pairs, template, seed=seed)
plots.ablation(cuts.query("kind == 'band'"), "frequencies removed (cycles per unit)")

# %% [markdown]
# The first band is size, and the second holds period 100. The others are centred on the
# harmonics of the last digit: 0.1, 0.2, 0.3, 0.4 and 0.5. Now the other way round: how few
# frequencies are enough? Each has a cosine and a sine, so a fair rival is twice as many
# principal components.

# %%
plots.ablation(cuts.query("kind == 'count'"), "frequencies kept, of 500")

# %% tags=["remove-input"]
removed, random = (
    cuts[cuts.edit == edit].set_index("setting")
    for edit in ("band removed", "random edit")
)
needed = removed.index[removed.high < random.low]
say(
    f"In {origin(cuts)}, on {cuts.pairs[0]} sums, the unedited model gets",
    f"{cuts.accuracy[0]:.1%} right. Removal is clearly worse than a random edit for",
    f"**{len(needed)} of the {len(removed)} bands**"
    + (f" ({', '.join(needed)})." if len(needed) else "."),
)
for count in (10, 100):
    left = {
        row.edit: f"{row.accuracy:.0%} ({row.low:.0%} to {row.high:.0%})"
        for row in cuts[cuts.setting == str(count)].itertuples()
    }
    say(
        f"With only the {count} strongest frequencies it gets **{left['strongest']}**;",
        f"with {2 * count} principal components, {left['PCA of equal rank']}; with",
        f"{count} random frequencies, {left['random']}.",
    )

# %% [markdown]
# ## Summary
#
# - A probe shows what is readable. An edit shows what the model uses.
# - Judge an edit on pairs that did not choose it, by what it breaks as well as what it
#   fixes, and beside edits of the same size: a random one, and the simplest that might work.
# - A gain on one task can be a loss on another, or on ordinary text, so measure that too.
#
# ## Exercises
#
# 1. Plant `noise=1.0`. How much of the noise does the filter remove now, and why does it
#    start to eat the signal?
# 2. Smooth the small numbers too, with `start=0`. What happens to the perplexity of number
#    tokens?
# 3. Use `arithmetic.remove_band(emb, 0.495, 0.5)` to take out parity alone. Predict the
#    commonest wrong distance, then check with `errors_by_distance`.
