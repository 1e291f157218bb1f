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
# # A repair without labels
#
# A model that gets most sums right has nearly learned the rule. **Can its own answers teach a small
# correction that removes most of its remaining errors?**

# %% [markdown] tags=["precomputed"]
# For granite they can. Our *repair* is a probe that reads the answer from the model's last states, and
# it removes 97% of the wrong differences and 82% of the wrong sums. For sums, just writing the larger
# operand first does about as well. In two other models the repair helps less, and a simpler remedy does
# as well or better.

# %% [markdown]
# Read this chapter if you need fewer wrong sums or differences from a model whose weights you have, in
# prompts of a fixed form.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
size = "quick"  # "full" measures everything afresh, at the paper's scale
device = "auto"
dtype = "float32"
template = None  # a prompt for addition, such as "Q: {a} + {b} = "
seed = 0

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from numlib import plant_embeddings
from numlib.analysis import compare_answers
from numlib.models import load_model
from numlib.probes import SpectralProbe
from numlib.repair import fit_repair
from numlib.runs import begin, load_study, origin, record, say, show
from numlib.storage import stored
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

# %% tags=["precomputed", "remove-input"]
study = load_study("repair_figures")
study.overview()

# %% [markdown] tags=["precomputed"]
# Each dot is the share of a model's errors that one remedy removes, with its interval. Left of zero, a
# remedy adds errors. An arrow marks an interval that goes on past the edge. The grey remedies are the
# rivals of the repair, which we explain below.

# %% [markdown]
# ## A pupil that outdoes its teacher
#
# Just before a model answers, a probe that looks for waves can often read the sum from its
# [state](layers.ipynb). The repair needs no more than that. It does not assume that the model itself
# uses those waves.

# %% tags=["remove-input"]
load_study("diagram").transformer({"output": "the repair adds\nto these scores"})

# %% [markdown]
# The model's last step, its *output head*, scores each possible answer with a separate vector, and each
# of those vectors has its own quirks. We build a toy model of this. Its states are clean waves with a
# little noise, and its head is a noisy copy of the same waves.

# %%
rng = np.random.default_rng(seed)
waves = plant_embeddings(periods=(10, 100, 1000), noise=0, trend=0, seed=seed).vectors
true_sums = rng.integers(1000, size=6000)
states = waves[true_sums] + 0.1 * waves.std() * rng.standard_normal(
    waves[true_sums].shape
)
head = waves + 0.5 * waves.std() * rng.standard_normal(waves.shape)
own_answers = (states @ head.T - (head**2).sum(axis=1) / 2).argmax(axis=1)

# %% [markdown]
# Now we fit the [spectral probe](probes.ipynb) to those states. We give it no true sum, only the
# model's own answers, of which some are wrong. The head has a separate vector for each answer,
# so each can be wrong in its own way. The probe uses the same few waves for every answer, so
# scattered wrong labels average out. We call this probe the *read-out*.

# %%
read_out = SpectralProbe(candidates=range(1000)).fit(states[:4000], own_answers[:4000])

model_errors = (own_answers[4000:] != true_sums[4000:]).sum()
read_out_errors = (read_out.predict(states[4000:]) != true_sums[4000:]).sum()
print(
    f"errors in 2,000 new sums: the model {model_errors}, its read-out {read_out_errors}"
)

# %% [markdown]
# ## On a real model
#
# `fit_repair` does the same with a real model's late states. The read-out's scores are then added
# to the model's own scores, its *logits*, for the number tokens.
# ([Sun et al. (2025)](https://arxiv.org/abs/2507.12379) also read the right sum from a
# model that errs, but they fit their probes to true answers.)

# %%
lm = load_model(model, revision, device, dtype)
count = 10_000 if size == "full" else 2000
pairs = make_pairs("add", count, seed=seed, split="development")
texts = arithmetic_prompts("add", pairs, template).texts  # prompts, and no answers
repair = fit_repair(lm, texts, seed=seed)

if repair.active:
    print(
        f"it agrees with {repair.about['agreement']:.0%} of the model's held-out answers"
    )
else:
    print("the repair declines, and will change nothing")

# %% [markdown]
# The read-out is trained on the model's answers alone, but **the fit does use true sums in one place**:
# to decide whether to keep the repair. It works out which rule the prompts ask for, such as $a + b$ or
# $a - b$, by trying each against the model's answers. At least half of the answers must be right by
# that rule. And on held-out prompts, the repair must not lower that share. Otherwise the fit
# *declines*. So you need not supply any answers, but a repair cannot be checked on a task whose answers
# nobody can compute.
#
# A repair is active inside a `with` block. Errors are rare, so in a quick run we try it on new sums whose
# operands are both over 350. The control is the simplest other remedy: we ask the same sums with the
# larger operand first.

# %%
pairs = np.random.default_rng(seed).permutation(make_pairs("add", split="test"))
pairs = pairs[:50_000] if size == "full" else pairs[pairs.min(axis=1) > 350][:150]

with lm.cached():  # the second pass then runs only what the repair changes
    before = evaluate(lm, "add", pairs, template)
    with lm.using(repair):
        after = evaluate(lm, "add", pairs, template)
    reordered = evaluate(lm, "add", np.sort(pairs)[:, ::-1], template)

live = compare_answers(before, after, fields=("a", "b"))
control = compare_answers(before, reordered, fields=("a", "b"))
record("errors removed by the repair", live, "removed")

# %% tags=["remove-input"]
both = before[["a", "b", "expected", "answer"]].assign(repaired=after.answer)
changed = both[before.reply != after.reply]
say(
    f"In {origin(before)}, **the repair takes the errors in {live.pairs:,} sums from",
    f"{live.before} to {live.after}**. Writing the larger operand first takes them to",
    f"{control.after}.",
    "Here are some of the answers that the repair changed." if len(changed) else "",
)
if len(changed):
    show(changed.head(5))

# %% [markdown]
# So few errors cannot tell us whether the repair or reordering is the better. For a long test beside
# more remedies, run `numlib measure repair --model MODEL`.

# %% [markdown] tags=["precomputed"]
# ## Is it better than simpler remedies?
#
# The book's long study sets the repair beside four other remedies. No setting was chosen on its test
# pairs. Granite's errors are so rare that we [estimate them from a weighted
# sample](#how-the-rare-errors-were-counted).
#
# - *Reordering* writes the larger operand first.
# - A *vote* asks both a + b and b + a, and takes the answer that the model is surer of.
# - The *other template* is the best of a dozen or so other wordings, chosen on development pairs.
# - *Fine-tuning* trains the model on its own answers, by LoRA. It costs more than the repair, so it
#   gets fewer answers to learn from, and we did not search for its best settings. With more effort it
#   might do better.

# %% tags=["precomputed", "remove-input"]
fitted = stored("repair-fits", study.GRANITE).set_index("task").fitted
say(
    f"Granite's repairs were fitted on {fitted['add']:,} sums and on {fitted['sub']:,}",
    f"differences. Each fine-tuning had {load_study('repair').TAUGHT} of those answers.",
)

# %% [markdown] tags=["precomputed"]
# In each table, *removed* is the share of errors that go, less the right answers that break. The last
# column compares the repair with that remedy on the same pairs. It says that the repair is "ahead" only
# if the interval of their difference lies above zero. If the interval includes zero, it says "undecided".
#
# ### Differences
#
# The operands of a difference cannot be swapped, so only two of the remedies apply.


# %% tags=["precomputed", "remove-input"]
def report(case):
    say(study.described(case))
    show(study.remedies(case), {"removed": "z.0%"})


report("granite's differences")

# %% [markdown] tags=["precomputed"]
# **The repair removes 97% of granite's wrong differences, and clearly beats both rivals.**
# Fine-tuning on the same kind of answers comes nearest, with 67%.
#
# ### Sums
#
# Nine in ten of granite's [wrong sums](arithmetic.ipynb) have the smaller operand first, so here reordering
# is a strong rival.

# %% tags=["precomputed", "remove-input"]
report("granite's sums")

# %% [markdown] tags=["precomputed"]
# **On granite's sums, the repair is not clearly better than reordering**, which needs no fit. It
# removes 82% of the errors, and reordering 80%. The vote is close behind. So if you can reorder your
# prompts, do that first.
#
# Is anything then left for the repair to do? We look only at the sums that already have the larger operand
# first.

# %% tags=["precomputed", "remove-input"]
report("granite's sums, larger first")

# %% [markdown] tags=["precomputed"]
# **Where the larger operand already comes first, the repair removes 96% of the errors**, more than any
# other remedy. But those errors are few: about one sum in a thousand.

# %% [markdown] tags=["precomputed"]
# ## Does it help other models?
#
# SmolLM2 writes digit by digit, and it never holds its whole answer at once. Before each digit it
# knows the rest of the sum only roughly, so it guesses at the carry. Those guesses are wrong in a
# regular way, and a read-out of its digits would learn them too.
#
# But the digits can correct each other. Say that the model writes `361` for `371`. We train a first
# read-out at each digit, on the model's own answers. Before the tens digit, it may find that the last
# two digits are about `69`. Before the units digit, it finds exactly `1`. The nearest number that ends
# in `1` is `71`, so we correct that answer. The final read-outs are trained on the corrected answers.
# We test it on operands of three digits.

# %% tags=["precomputed", "remove-input"]
report("SmolLM2's sums")

# %% [markdown] tags=["precomputed"]
# **On SmolLM2 the repair removes 37% of the errors, and the vote does as well**, with 38%. The vote
# needs no fit, but it asks each sum twice. The other three remedies make no clear difference.
#
# SmolLM2 also shows why the fit checks itself against true sums. We fitted it a second time, on fewer
# prompts.

# %% tags=["precomputed", "remove-input"]
for fit in stored("repair-fits", study.SMOLLM2).itertuples():
    outcome = "was kept." if pd.isna(fit.reason) else f"declined: “{fit.reason}”"
    say(f"The fit on {fit.fitted:,} prompts {outcome}")

# %% [markdown] tags=["precomputed"]
# The rule in that message is a + b. Without the check, the smaller fit would have been kept, though it
# broke more sums than it fixed.
#
# SmolLM3 hardly errs with a good prompt, so it gets a poor one, `#{a}+{b}=`.

# %% tags=["precomputed", "remove-input"]
report("SmolLM3's sums")

# %% [markdown] tags=["precomputed"]
# **On SmolLM3 the repair removes only 21% of the errors, and the vote 73%.** A better prompt removes
# nearly all of them, as we should expect, since we chose a poor one. So try another wording before you
# fit a repair.

# %% [markdown]
# ## Does it harm anything else?
#
# A sum beyond the fitted range gives a state that looks familiar, and a read-out that has never met
# its answer would misread it. So the repair is on only if the prompt has a template that it was fitted on,
# with numbers in the same range. On any other prompt it is off and changes nothing, unlike an
# [edit of the embeddings](intervention.ipynb). The price is that it does not help there either.
#
# Where it is on, it can switch only to an answer whose logit is within 4 of the model's top choice. So an
# answer of which the model is very sure always stands.
#
# ## Shipping it
#
# One command fits a repair, tests it, and saves it with its evidence in a file of a few megabytes. For
# sums it also tests reordering on your model, and tells you if the repair is not clearly better. The file
# [works with plain transformers](reference/repair.md), and refuses other weights.
#
# ```bash
# numlib repair MODEL --out my-repair
# ```
#
# ```python
# with load_repair("my-repair").applied(network):
#     network.generate(**inputs)
# ```

# %% [markdown] tags=["precomputed"]
# ## How the rare errors were counted
#
# A random sample of granite's sums holds almost no errors. But the book has its stored answer to every
# pair. So we sorted the test pairs by whether that answer was wrong, and by how sure it was. We drew
# equally many from each group, asked them afresh in bfloat16, and weighted each by the number of pairs
# that it stands for.
#
# An operand that the model handles badly spoils many pairs at once, so the intervals resample whole
# operands. They have one blind spot. A remedy might break a few of the many answers that the model was
# sure of, and a small sample can miss that. The repair is the least likely to do so, since it cannot
# overturn a very sure answer.

# %% [markdown]
# ## Summary

# %% [markdown] tags=["precomputed"]
# - A read-out that is trained on granite's own answers removes 97% of its wrong differences. True results
#   serve only to decide whether to keep it.
# - It removes 82% of granite's wrong sums, but writing the larger operand first removes 80% with no
#   fit. Where it already comes first, the repair removes 96% of the few errors.
# - On SmolLM2 it removes 37%, and a vote over both orders does as well. On SmolLM3 it removes 21%, and
#   falls well behind the vote.

# %% [markdown]
# A model that is mostly right can teach a smooth read-out that is right more often than itself. That
# works only for errors that the read-out cannot learn too.
#
# The [next chapter](deployment.ipynb) turns to long numbers and rounded weights.
#
# ## Exercises
#
# 1. Raise the noise of the planted head until it is wrong most of the time. When does the
#    read-out begin to fail too?
# 2. Fit the repair on 500 prompts, and on 5,000. How does its agreement with the model
#    change, and why does it decline on too few?
# 3. Fit one repair to two templates at once. Does it need as many prompts of each?
