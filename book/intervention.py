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
# # A repair without labels
#
# If we understand how a model holds numbers, we should be able to fix its arithmetic. We
# try three ways, each built on the last: the paper's edit of a few rows, a cleaning of all
# rows, and a read-out of the model's own states. **Can we remove most of a model's errors,
# without showing it a single true sum, and without harming anything else?**

# %% tags=["parameters"]
model = "ibm-granite/granite-4.0-350m"
revision = None
size = "quick"  # "full" measures everything afresh, at the paper's scale
device = "auto"
dtype = "float32"
template = None  # a prompt for addition, such as "Q: {a} + {b} = "
seed = 0

# %% tags=["hide-input"]
import warnings

import numpy as np
import pandas as pd

from numlib import NumlibWarning, arithmetic, load_embeddings, plant_embeddings, plots
from numlib.analysis import compare_answers
from numlib.arithmetic import compare_edits, random_edit, smooth_embeddings
from numlib.edits import pca_edit
from numlib.models import load_model
from numlib.repair import fit_repair
from numlib.runs import begin, literal, origin, record, say, show, skippable, stored_for
from numlib.storage import published, stored, stored_models
from numlib.tasks import arithmetic_prompts, evaluate, make_pairs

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
# ## The paper's repair
#
# [Kadlčík et al. (2025)](https://arxiv.org/abs/2506.08966) edit only the rows that their
# sinusoidal probe misses. They freeze the probe, and move each such row by gradient descent
# until the probe reads it. Then they test on problems that involve those numbers. Their
# **published** error rates, in per cent, for four repaired tokens:

# %% tags=["remove-input"]
show(published("intervention"), {"before": ".1f", "after": ".1f"})

# %% [markdown]
# An edit's control moves each row exactly as far in a random direction. And there are two
# *modes*. A tied model uses the same rows to read numbers and to score its answer, so we can
# edit the *input rows* alone, or the *tied head too*.

# %%
lm = load_model(model, revision, device, dtype)


def number_rows():
    """The rows that the prompts use. A tokenizer that splits numbers has none."""
    return load_embeddings(model, revision, arithmetic.operand_prefix(lm, template))


with skippable():
    emb = number_rows()

# %% tags=["hide-input"]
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
# ## Cleaning every row
#
# A number's row is a shared pattern of waves, plus something of its own. Waves sit at a few
# frequencies, while noise spreads over all of them. So we can clean a table the way one
# cleans a recording: turn down the frequencies that do not stand out. On a planted table:

# %%
clean = plant_embeddings(noise=0, trend=0, seed=seed).vectors
noisy = plant_embeddings(noise=0.2, trend=0, seed=seed).vectors

waves = np.fft.rfft(noisy, axis=0)
power = (abs(waves) ** 2).mean(axis=1, keepdims=True)
gain = (1 - np.median(power) / power).clip(0)  # near 0 for noise, near 1 for a spike
fit = np.fft.irfft(gain * waves, axis=0)

print(f"noise before: {(noisy - clean).std():.3f}, after: {(fit - clean).std():.3f}")

# %% [markdown]
# That is *spectral smoothing*. In a real model the remainder may be how it knows that 404 is
# an error and 365 a year, so each row moves only half of the way, and
# [some things are spared](reference/methods.md#edits). We test on sums that played no part
# in choosing those settings.

# %%
smoothed = smooth_embeddings(emb)
if kept is not None:
    smoothings = kept.query("edit.str.contains('smoothing') and task == 'add'")
else:
    n = 50_000 if size == "full" else 500
    smoothings = measure("add", "smoothing", smoothed, n)

# %% tags=["remove-input"]
say(f"These results are from {origin(smoothings)}.")
tabulate(smoothings)
verdicts(smoothings)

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
# ## Learning from the model's own answers
#
# Edits of rows touch every text that has a number in it, and a model that reads digit by
# digit has no such rows. So we turn to the other end of the model. Just before it answers,
# its state holds the sum as waves. The head reads that state with a separate row for each
# number, and each row has its own quirks.
#
# Suppose that we read the state with the [spectral probe](probes.ipynb) instead. We have no
# true sums to fit it to, but we have the model's answers, and most of those are right. The
# probe shares its waves among all answers, so it can learn the rule and cannot learn the
# exceptions. Its scores are then added to the logits of the number tokens.
# ([Sun et al. (2025)](https://arxiv.org/abs/2507.12379) also read the right sum from a
# model that errs, but they fit their probes to true answers.)
#
# Three things limit the harm it can do. It acts only where the model is about to write a
# number, and only on a state like those that it was fitted to. And it can overturn only a
# lead of four logits, so it chooses among answers that the model already considers.

# %%
with skippable():
    n = 10_000 if size == "full" else 2000
    pairs = make_pairs("add", n, seed=seed, split="development")
    texts = arithmetic_prompts("add", pairs, template).texts  # no answers, only prompts
    with warnings.catch_warnings(action="ignore", category=NumlibWarning):
        fix = fit_repair(lm, texts, seed=seed)

if fix.active:
    say(
        f"Fitted on {n:,} prompts, the read-out gives {fix.about['agreement']:.0%}",
        "of the model's own answers to prompts that it has not seen.",
    )
else:
    say(f"**The repair declines, and will change nothing.** {fix.about['reason']}")

# %% [markdown]
# A repair holds inside a `with` block. Here it is on new sums, with those that it changed.

# %%
n = 50_000 if size == "full" else 600
pairs = make_pairs("add", n, seed=seed, split="test")

before = evaluate(lm, "add", pairs, template)
with lm.using(fix):
    after = evaluate(lm, "add", pairs, template) if fix.active else before

both = before[["a", "b", "expected", "answer"]].assign(repaired=after.answer)
changed = both[before.reply != after.reply]
if len(changed):
    show(changed.head(8))

# %% tags=["remove-input"]
live = compare_answers(before, after, fields=("a", "b"))
record("errors removed by the repair", live, "removed")
say(
    f"In {origin(before)}, the errors in {live.pairs:,} sums go from {live.before} to",
    f"{live.after}: {live.fixed} are fixed and {live.broken} broken.",
)

# %% [markdown]
# A good model errs too rarely for so few sums to tell much. The rest of this section shows
# the book's long study of `granite-4.0-350m`, in float32, with 10,000 prompts for the fit.
# Nothing was chosen on its test sums.

# %% tags=["remove-input"]
GRANITE = "ibm-granite/granite-4.0-350m"
study = stored("repair", GRANITE)
effects = study[study.against == "unedited"]


def counts(rows, *labels):
    columns = [*labels, "pairs", "errors", "fixed", "broken", "removed", "low", "high"]
    formats = dict.fromkeys(["pairs", "errors", "fixed", "broken"], ",")
    rows = rows.assign(errors=rows.before, low=rows.low.where(np.isfinite(rows.low)))
    show(rows[columns], formats | {"removed": "z.0%"})


def by_test(rows):
    """McNemar's verdict on each row."""
    sign = np.sign(rows.removed).where(rows.p_value < 0.05, 0)
    words = {1: "**helps**", 0: "makes no clear difference", -1: "**does harm**"}
    found = [
        f"{word} on: {'; '.join(rows.test[sign == each])}."
        for each, word in words.items()
        if (sign == each).any()
    ]
    say("The repair", " It ".join(found))


def removal(row):
    return f"**{row.removed:z.0%}** ({row.low:z.0%} to {row.high:z.0%})"


on_sums = effects.query("test == 'sums' and not method.str.startswith('fitted')")
main = on_sums.iloc[0]
say(
    f"On {main.pairs:,} sums, the repair takes the errors from {main.before} to",
    f"{main.after}. It removes {removal(main)}, with no true answer.",
)
dots = on_sums.assign(value=on_sums.removed, run="")
figure = plots.comparison(dots, "errors removed (%)", "method", scale=100)
figure.update_layout(showlegend=False).show()
counts(on_sums, "method")

# %% [markdown]
# Each rival stands for another explanation. *A one-hot read-out* goes through the same
# steps with no waves, so it asks whether any second opinion would do. *A vote* adds up the
# model's log-probabilities for a + b and b + a, which takes two passes and knows that
# addition commutes. The same repair *given true answers* shows what labels would add.
#
# Three more rivals change the model itself: the two edits of rows from above, with the tied
# head, and a short LoRA fine-tune on 1,000 true sums. We ask them the test sums that the
# unedited model is least sure of, and a sample of the others to see what they break there.

# %% tags=["remove-input"]
counts(effects[effects.test == "the least sure sums"], "method")
others = effects[effects.test == "a sample of the other sums"]
duels = study[study.against != "unedited"]
sides = {
    "fewer errors than": duels[(duels.p_value < 0.05) & (duels.low > 0)],
    "more errors than": duels[(duels.p_value < 0.05) & (duels.high < 0)],
}
level = duels.drop(pd.concat(sides.values()).index)
say(
    f"Of {others.pairs.iloc[0]:,} other sums, they break:",
    "; ".join(f"{row.method} {row.broken}" for row in others.itertuples()) + ".",
    *(
        f"Pair by pair, the repair leaves **clearly {side}**: {'; '.join(rows.against)}."
        for side, rows in sides.items()
        if len(rows)
    ),
    f"It is not clearly apart from: {'; '.join(level.against)}." * bool(len(level)),
)

# %% [markdown]
# ## Does it harm anything else?
#
# Nothing in the method knows what a sum is, so we fit a repair to each operation, and test
# each on all three. The products are asked in two poor wordings, since with a good one the
# model hardly errs.

# %% tags=["remove-input"]
own = {"sums": "add", "differences": "sub", "products": "mul"}
crossed = effects[effects.test.isin(own)]
crossed = crossed[crossed.method.str.fullmatch("the repair|fitted on .*")]
fitted = crossed.method.str[-3:].where(
    crossed.method != "the repair", crossed.test.map(own)
)
names = {task: name for name, task in own.items()}
counts(crossed.assign(fitted_on=fitted.map(names)), "test", "fitted_on")
by_test(crossed[crossed.method == "the repair"])
for row in stored("repair-fits", GRANITE).dropna(subset="reason").itertuples():
    say(f"The repair of {names[row.task]} **declined**. {row.reason}")

# %% [markdown]
# *Perplexity* measures how surprised the model is by ordinary text; lower is better. We use
# paragraphs of Wikipedia that are rich in numbers.

# %% tags=["remove-input"]
costs = stored("repair-text", GRANITE)
columns = ["method", "tokens", "n", "before", "change", "low", "high"]
show(costs[columns], {"n": ",", "before": ".1f", "change": "+z.1%"})

# %% [markdown]
# ## How far does it carry?
#
# The repair of sums was fitted to one wording, and to operands below 500. For the first row
# below it was fitted again without 50 of those operands. In the chat, the model's turn is
# begun for it.

# %% tags=["remove-input"]
tried = [*own, "the least sure sums", "a sample of the other sums"]
carried = effects[~effects.test.isin(tried)]
counts(carried, "test")
by_test(carried)

# %% [markdown]
# Its gate knows a strange state, but not a familiar one with a meaning that it never met.
# So fit it to prompts like those that you will ask. A list of texts may mix several wordings.
#
# And other models? SmolLM3 hardly errs with a good prompt, so it gets a poor one,
# `#{a}+{b}=`. SmolLM2 writes digit by digit, and gets the same method at each digit of its
# answer. Its prompt is `Q: {a} + {b} = `, the best of four that we tried.

# %% tags=["remove-input"]
rest = pd.concat(
    stored("repair", name).assign(model=name.split("/")[-1])
    for name in stored_models("repair")
    if name != GRANITE
)
show(rest[["model", "test", "pairs", "before", "after"]], {"pairs": ","})
for row in rest[rest.reason.isna()].itertuples():
    say(
        f"For {literal(row.model)} it fixes {row.fixed} sums and breaks {row.broken}. That",
        f"removes {row.removed:.0%} of the errors (95% interval {row.low:.0%} to",
        f"{row.high:.0%}), which is **{'a' if row.low > 0 else 'no'} clear gain**.",
    )
for row in rest.dropna(subset="reason").itertuples():
    say(f"For {literal(row.model)} on {row.test}, it **declined**. {row.reason}")

# %% [markdown]
# ## Can it tell when the model is wrong?
#
# Even without changing an answer, the read-out's disagreement could serve as a warning. Its
# rival is the model's own doubt. The *AUC* is the chance that a wrong sum gets a stronger
# warning than a right one; *caught* is the share of errors among the 1% of sums with the
# strongest.

# %% tags=["remove-input"]
flags = stored("repair-flags", GRANITE)
spans = [f"{row.auc_low:.3f} to {row.auc_high:.3f}" for row in flags.itertuples()]
flags = flags.assign(AUC=flags.auc, its_interval=spans, errors=flags.n)
columns = ["signal", "errors", "AUC", "its_interval", "caught", "low", "high"]
show(flags[columns], {"AUC": ".3f", "caught": ".0%"})

# %% [markdown]
# ## Shipping it
#
# One command fits a repair, tests it, and saves it with its evidence in a file of a few
# megabytes. It [works with plain transformers](reference/repair.md), and refuses other weights.
#
# ```bash
# numlib repair ibm-granite/granite-4.0-350m --out granite-repair
# ```
#
# ```python
# with load_repair("granite-repair").applied(network):
#     network.generate(**inputs)
# ```
#
# ## Which waves does the model use?
#
# One question is left from the rows. Smoothing's filter can take waves *out*. If accuracy
# falls further without a band of frequencies than under a random edit of the same size, the
# model relies on that band.

# %%
with skippable():
    cuts = stored_for("bands", lm, size, template)
    if cuts is None:
        n, emb = 5000 if size == "full" else 40, number_rows()
        pairs = make_pairs("add", n, seed=seed, split="test")
        cuts = arithmetic.ablate_frequencies(lm, emb, "add", pairs, template, seed=seed)

# %%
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
# - A row that pleases a probe need not please the model.
# - A model that is mostly right can teach a smooth read-out that is right more often than
#   itself. One that is mostly wrong cannot.
# - Judge a repair on pairs that did not choose it, by what it breaks as well as what it
#   fixes, beside the simplest rivals, and on the tasks and text that it should leave alone.
#
# So far the waves were simply there. [Part III](training.ipynb) asks where they come from.
#
# ## Exercises
#
# 1. Fit the repair on 500 prompts, and on 5,000. How does its agreement with the model
#    change, and why does it decline on too few?
# 2. Fit one repair to two wordings at once. Does it carry over to a third?
# 3. Use `arithmetic.remove_band(emb, 0.495, 0.5)` to take out parity alone. Predict the
#    commonest wrong distance, then check with `errors_by_distance`.
