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
# # Editing the embeddings
#
# A model reads each number from a vector, its embedding. Most embeddings follow a pattern of
# [waves](fourier.ipynb), but some stray from it. **If we correct them, does the model get more sums
# right?**

# %% [markdown] tags=["precomputed"]
# It depends on the edit. One from a recent paper moves the embeddings that its probe misreads, and it
# adds errors in both of our models. Our own edit, *smoothing*, moves most embeddings a little, and
# removes about a third of the wrong sums.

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

from numlib import load_embeddings, plant_embeddings
from numlib.edits import smooth_embeddings
from numlib.models import load_model
from numlib.runs import begin, load_study, origin, record, say, show, stored_for
from numlib.storage import published, stored
from numlib.tasks import evaluate, make_pairs, operand_prefix

begin(
    model=model,
    revision=revision,
    size=size,
    device=device,
    dtype=dtype,
    template=template,
    seed=seed,
)
study = load_study("intervention")  # the longer experiments: book/studies/
lm = load_model(model, revision, device, dtype)
FACTOR = {"factor": ".2f"}

# %% tags=["precomputed", "remove-input"]
study.both_edits()

# %% [markdown] tags=["precomputed"]
# Each mark is the count of wrong sums after an edit, divided by the count before it, with its 95%
# interval. So an edit to the left of the dotted line helps. We try each edit on granite and on SmolLM3,
# a larger model. Only smoothing lands on the left, and all four random edits do harm.

# %% [markdown] tags=["needs-a-token-for-each-number"]
# ## How to test an edit
#
# The embeddings are a table with one vector for each token. A *tied* model uses that table twice: to read
# its input, and again at its output, to score each token as the next one. So an edit reaches both ends of
# such a model.

# %% tags=["remove-input"]
ends = {
    "embeddings": "we edit\nthese vectors",
    "output": "uses them too,\nif it is tied",
}
load_study("diagram").transformer(ends)

# %% [markdown]
# `lm.using` swaps in other embeddings for the numbers, until its block of code ends. We ask the same
# sums without and with the edit, and count the sums that it *fixes* and those that it *breaks*. Here is
# a crude edit, which adds noise. With `head=True`, it reaches the output too.

# %%
emb = load_embeddings(model, revision, operand_prefix(lm, template))
noise = np.random.default_rng(seed).standard_normal(emb.vectors.shape)
noisy = emb.with_vectors(emb.vectors + emb.vectors.std(axis=0) * noise)

pairs = make_pairs("add", 100, seed=seed, split="test")
before = evaluate(lm, "add", pairs, template).correct
with lm.using(noisy, head=True):
    after = evaluate(lm, "add", pairs, template).correct
print(f"of 100 sums, {(after & ~before).sum()} fixed, {(before & ~after).sum()} broken")

# %% [markdown] tags=["default-model"]
# The noise breaks more than half of granite's sums, and fixes none. Granite and SmolLM3 are both tied, so
# our edits reach both of their ends, unless we say otherwise.

# %% [markdown]
# The tests below ask more sums, and report a *factor*: the errors after the edit, divided by
# those before it. A factor of 0.5 halves the errors. We call a change *clear* if the factor's 95% interval
# leaves out 1. Beside each edit stands a control, the *random* edit. It moves each embedding exactly as
# far, but in a random direction.

# %% [markdown] tags=["needs-a-token-for-each-number"]
# ## The paper's edit
#
# A [probe](probes.ipynb) is a small model that reads a number's value from its embedding. The sinusoidal
# probe of [Kadlčík et al. (2025)](https://arxiv.org/abs/2506.08966) misreads a few numbers, whose
# embeddings may be faulty. So the authors freeze the probe, and move each misread embedding by
# gradient descent until the probe reads it well. Then they test on the problems that have such a number
# as an operand or as the result.

# %% tags=["remove-input"]
theirs = published("intervention").set_index("task").loc["add"]
say(
    f"In their **published** result, they move four embeddings of {theirs.model}. Its error rate on such",
    f"sums falls from {theirs.before}% to {theirs.after}%, a factor of {theirs.after / theirs.before:.2f}.",
)

# %% [markdown]
# We follow their code, which takes 5,000 steps of gradient descent. In numlib it is `repair_embeddings`.

# %% tags=["hide-input"]
edits, four_rows = study.papers_edit(lm, emb, size, template, seed)
record("share of errors removed", edits, "removed", "task", "edit", "mode")

tested = study.as_in_the_paper(edits)
sums, products = (tested[tested.task == task] for task in ("add", "mul"))
say(
    f"In {origin(edits)}, the edit moves {edits.attrs['repaired_tokens']} of {len(emb):,} embeddings.",
    study.verdict(edits, "the repair", "it"),
)
show(study.factors(sums, "edit"), FACTOR)
say(f"The paper also tests products. Here are {products.pairs.iloc[0]:,} of those.")
show(study.factors(products, "edit"), FACTOR)

# %% [markdown] tags=["default-model"]
# **Granite's 24 wrong sums become 1,338.** That is worse than the random edit, and products fare no
# better. An embedding that is easier for the probe to read is not easier for the model.
#
# But granite is a poor test of the paper's idea. The paper's model had four misread numbers, and many
# errors to remove. This probe [suits granite badly](probes.ipynb#beside-the-paper), so granite has 571
# misread numbers, and yet hardly any errors.

# %% [markdown] tags=["precomputed"]
# ## A fairer test of the paper's edit
#
# SmolLM3 is nearer to the paper's case, because the probe misreads few of its numbers. But the model
# hardly errs when the prompt is a sentence. So we give it a poor prompt of bare symbols, `#347+268=`, on
# which it errs far more often.
#
# The authors' code also saves the edit after only a hundred
# steps, and we do not know which version the paper used. So we try that one too, as *stopped early*.

# %% tags=["precomputed", "hide-input"]
answers = stored("misread-edit", study.SMOLLM3)
fairer = study.misread_effects(answers)
unedited = answers.query("edit == 'unedited'")
say(
    f"The edit moves {len(answers.attrs['misread'])} embeddings. We ask {len(unedited):,} sums that involve",
    f"them, and with no edit {1 - unedited.correct.mean():.1%} are wrong.",
)
main_edits = fairer.edit.isin(["paper", "random", "paper, stopped early"])
show(study.factors(fairer[main_edits], "edit"), FACTOR)

# %% [markdown] tags=["precomputed"]
# **The paper's edit harms SmolLM3 too.** It turns 162 wrong sums into 233, where the random
# edit gives 280. Stopped early, it makes no clear difference.
#
# In the paper's Llama, the edit removed about a quarter of the errors. Our test is large enough to rule
# that out here, since even the interval for the early stop reaches down only to a factor of 0.89. This
# does not refute the paper's result, which is about another model. It shows that the result does not carry
# over to our two.

# %% [markdown] tags=["needs-a-token-for-each-number"]
# ## Cleaning every embedding
#
# Our own edit needs no probe. Follow one coordinate of the embeddings from 0 to 999, and you see
# [waves](fourier.ipynb), plus what looks like noise. Waves sit at a few frequencies, while noise
# spreads over all of them. So we can clean the table as one cleans a recording: turn down the
# frequencies that do not stand out. We first try that on a made-up table, in which we planted both the
# waves and the noise.

# %%
clean = plant_embeddings(noise=0, trend=0, seed=seed).vectors
noisy = plant_embeddings(noise=0.2, trend=0, seed=seed).vectors

waves = np.fft.rfft(noisy, axis=0)
power = (abs(waves) ** 2).mean(axis=1, keepdims=True)
gain = (1 - np.median(power) / power).clip(0)  # near 0 for noise, near 1 for a spike
fit = np.fft.irfft(gain * waves, axis=0)

print(f"noise before: {(noisy - clean).std():.3f}, after: {(fit - clean).std():.3f}")

# %% [markdown]
# Most of the noise is gone. That is *spectral smoothing*. In a real model the "noise" may be how it knows
# that 404 is an error code and 365 a year. So `smooth_embeddings` is cautious in three ways:
#
# - It moves each embedding only half of the way to its cleaned version.
# - It leaves the numbers below 100 alone.
# - It keeps whatever marks a number as a multiple of 7, or of another small divisor. The model needs
#   those faint marks to [multiply](slide_rule.ipynb), so they are set aside before the cleaning, and
#   put back after it.
#
# We test on sums that [played no part](reference/methods.md#reused-test-data) in choosing those settings.

# %% tags=["hide-input"]
smoothed = smooth_embeddings(emb)
smoothing = study.smoothing_effects(lm, emb, smoothed, size, template, seed)
record("share of errors removed", smoothing, "removed", "task", "edit", "mode")

say(
    f"These figures come from {origin(smoothing)}.",
    study.verdict(smoothing, "smoothing", "smoothing"),
)
show(study.factors(study.as_in_the_paper(smoothing), "edit", "sums"), FACTOR)

# %% [markdown] tags=["default-model"]
# **Granite's 288 wrong sums fall to 185**, while the random edit adds errors. (Its harm is plain from
# fewer sums, so we saved time there.)

# %% [markdown] tags=["precomputed"]
# We chose smoothing's settings on granite. Here is what the same edit does to SmolLM3, with its poor
# prompt.

# %% tags=["precomputed", "hide-input"]
on_smollm3 = study.as_in_the_paper(stored("edits", study.SMOLLM3))
show(study.factors(on_smollm3, "edit", "sums"), FACTOR)

# %% [markdown] tags=["precomputed"]
# The gain carries over: smoothing again removes about a third of the errors.

# %% [markdown]
# A random edit is an easy control to beat. The simplest other explanation is that *any* cleaning helps,
# waves or no waves. So we try a cleaning that knows nothing of waves. It keeps the 64 directions in which
# the embeddings vary most, their principal components, and drops the rest. We move each embedding toward
# that version of itself, as far as smoothing moves it, and call the edit *PCA*.

# %% tags=["hide-input"]
beside_pca = study.pca_effects(lm, emb, smoothed, size, template, seed)
record("errors removed, beside PCA", beside_pca, "removed", "edit", "against", "mode")

compared = study.as_in_the_paper(beside_pca)
compared = compared.assign(change=compared.against + " → " + compared.edit)
say(
    f"These figures come from {origin(beside_pca)}. It is another sample, of",
    f"{compared.pairs.iloc[0]:,} sums, so smoothing's factor may differ from the one above.",
)
show(study.factors(compared, "change"), FACTOR)

# %% [markdown] tags=["default-model"]
# In granite, smoothing leaves 67 errors and PCA leaves 84. The last row compares the two directly, and
# its interval includes a factor of one. **So we cannot say that the waves are the reason why smoothing
# helps.**

# %% [markdown] tags=["needs-a-token-for-each-number"]
# ## Which waves does the model use?
#
# An edit can also take waves *out*, which shows whether the model needs them. A wave's frequency is one
# divided by its period, so a wave that repeats every 10 numbers has the frequency 0.1. We cut the
# frequencies into seven *bands*.
#
# | Band | Frequencies | It tells |
# |---|---|---|
# | 1 | below 0.005 | the number's size |
# | 2 | 0.005 to 0.05 | its tens |
# | 3 | around 0.1 | its last digit |
# | 4 | around 0.2 | its last digit |
# | 5 | around 0.3 | its last digit |
# | 6 | around 0.4 | its last digit |
# | 7 | around 0.5 | its last digit |
#
# A pattern that repeats every 10 numbers is a sum of waves at 0.1, 0.2, 0.3, 0.4 and 0.5. That is why the
# last digit is spread over five bands.
#
# We remove one band at a time at the model's input, and leave its output alone. If accuracy falls
# further than under a random edit of the same size, the model relies on that band.

# %% tags=["hide-input"]
cuts = stored_for("bands", lm, size, template)
if cuts is None:
    pairs = make_pairs("add", 5000 if size == "full" else 40, seed=seed, split="test")
    cuts = study.ablate_frequencies(lm, emb, "add", pairs, template, seed=seed)

bands = cuts.query("kind == 'band'")
bands = bands.assign(setting=(bands.setting.factorize()[0] + 1).astype(str))
study.ablation(bands, "band")

# %% tags=["remove-input"]
removed = bands.query("edit == 'band removed'").set_index("setting")
control = bands.query("edit == 'random edit'").set_index("setting")
needed = removed.index[removed.high < control.low]
say(
    f"In {origin(cuts)}, {cuts.accuracy[0]:.1%} of {cuts.pairs[0]} sums are right with no edit.",
    f"The model clearly relies on these bands: {', '.join(needed) or 'none'}.",
)

# %% [markdown] tags=["default-model"]
# **The two slow bands matter most.** Without band 1, granite gets almost no sum right, and without band 2
# only about one in five. Bands 3, 4 and 7 each cost it about a tenth of its sums. Removing band 5 or 6
# does no clear harm, perhaps because the others tell the last digit too.

# %% [markdown]
# Now the other way round: how few frequencies are enough? We keep only the strongest, and remove the
# rest. One control keeps as many random frequencies. The other keeps only the leading principal
# components, and drops the rest outright. A wave takes two directions, its cosine and its sine, so this
# control keeps two components for each frequency.

# %% tags=["hide-input"]
kept = cuts.query("kind == 'count'").replace({"PCA of equal rank": "PCA"})
study.ablation(kept, "frequencies kept, of 500")

# %% [markdown] tags=["default-model"]
# **The ten strongest frequencies keep more than nine sums in ten right.** PCA keeps only about six in ten
# with as many directions, and ten random frequencies keep none. With thirty frequencies, the waves and PCA
# both keep nearly all.

# %% [markdown]
# ## Summary

# %% [markdown] tags=["default-model"]
# - The paper's edit moves the embeddings that a probe misreads. It takes granite from 24 wrong sums to
#   1,338, and SmolLM3, which is a fairer test, from 162 to 233.
# - Smoothing removes about a third of the wrong sums in both models. In granite it is not clearly better
#   than PCA, which knows nothing of waves.
# - Granite cannot add without its slow waves, and ten frequencies are enough for most of its sums.

# %% [markdown]
# Test an edit on sums that you did not use to design it. Count what it breaks as well as what it fixes, and
# set it beside the simplest other edit.
#
# So far we have studied the number vectors that a model learned for itself. The [next
# chapter](adeles.ipynb) designs some.

# %% [markdown] tags=["needs-a-token-for-each-number"]
# ## For the sceptic
#
# ### Editing the input alone
#
# In a tied model, an edit could act through the output alone, by making some answers likelier. Here
# are the two edits again, made only at the input.

# %% tags=["hide-input"]
for table in (edits, smoothing):
    input_only = table.query("mode == 'input rows' and task == 'add'")
    show(study.factors(input_only, "edit", "sums"), FACTOR)

# %% [markdown] tags=["default-model"]
# The paper's edit still does great harm to granite. Smoothing's gain is smaller, and is no longer clear.

# %% [markdown]
# ### Moving only four embeddings
#
# The paper moved four embeddings. Would the edit work better on so few? We move only four of the
# misread ones, and test on the sums that involve them. We choose the four in three ways: those that the
# probe reads worst, those with the most errors on other sums, and any four, drawn at random.

# %% tags=["hide-input"]
if four_rows is not None:
    record(
        "errors removed by four rows", four_rows, "removed", "choice", "edit", "mode"
    )
    moved_four = study.as_in_the_paper(four_rows).query("edit == 'the repair'")
    show(study.factors(moved_four, "choice"), FACTOR)

# %% [markdown] tags=["default-model"]
# With the first two choices, the paper's edit clearly harms granite.
# The third has too few errors to tell, so its interval has no upper end, which is shown as `inf`.

# %% [markdown] tags=["precomputed"]
# ### Which sums does the paper's edit harm?
#
# We split SmolLM3's sums by where the misread number stands: as an operand, or only as the result.

# %% tags=["precomputed", "hide-input"]
for place, its_answers in answers.groupby("misread"):
    effects = study.misread_effects(its_answers)
    say(f"As the **{place}**, in {effects.pairs[0]:,} sums:")
    show(study.factors(effects[effects.edit.isin(["paper", "random"])], "edit"), FACTOR)

# %% [markdown] tags=["precomputed"]
# The paper's edit harms the sums with a misread operand. Where that number is the result, it takes the
# errors from 45 to 32. That gain is roughly as large as the paper's, and the random edit does harm
# there. But it is only a hint, because its interval includes a factor of one. Besides, the edit may
# simply make the model write the misread numbers more often. That would add errors in sums with other
# results, which we did not ask.
#
# Here are three more edits of the same embeddings, on all of the sums. The first is a random edit as small
# as the one that stopped early. The second moves each embedding towards its PCA version, by the same
# distance as the paper's edit. The third is the paper's edit, made only at the input.

# %% tags=["precomputed", "hide-input"]
show(study.factors(fairer[~main_edits], "edit"), FACTOR)
no_number = unedited.answer.isna().sum()
say(
    f"With no edit, {no_number} of the {(~unedited.correct).sum()} wrong replies do not start with a number."
)

# %% [markdown] tags=["precomputed"]
# The small random edit changes as little as the early stop did. PCA does harm here, unlike in granite,
# where it took the steps of the smoothing and not those of the paper's edit. Made at the input alone,
# the paper's edit makes no clear difference. So none of these edits makes SmolLM3 clearly better. One
# caveat remains: with our poor prompt, some wrong replies are not numbers at all, and the errors of the
# paper's Llama may be of another kind.

# %% [markdown]
# ## Exercises
#
# 1. Smooth with `strength=0.8`. Does it fix more sums, and does it break more? `analysis.compare_edits`
#    counts both, and `study.edit_effects` draws its table.
# 2. Use `numlib.edits.remove_band(emb, 0.495, 0.5)` to take out only the wave for odd and even. Predict
#    how far off the wrong answers will be, then check with `analysis.errors_by_distance`.
