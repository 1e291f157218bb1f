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

# %% [markdown] tags=["language-model", "reads-grids"]
# # Following a number through the layers
#
# An embedding is only where a number starts. Each block then adds to the token's vector, its *state*.
# **Where are the operands, where does their sum appear, and does the answer obey what we find there?**
# Read this chapter if you want to probe or patch a model's states yourself.

# %% [markdown] tags=["default-model"]
# Granite copies both operands to the end of the prompt early, and makes their sum only in its last few
# blocks. If we replace an operand's state by its waves alone, the model still adds. If we do that to
# the sum's state, the answer is lost.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
size = "quick"  # "full" takes more prompts, and every layer
device = "auto"
dtype = "float32"
task = "add"  # or "sub" or "mul"
template = None  # a prompt for that task, such as "Q: {a} + {b} = "
seed = 0

# %% tags=["hide-input", "needs-a-state-for-each-token"]
import numpy as np
import pandas as pd

from numlib import NotApplicable, analysis, plots
from numlib.models import activations, ask, every_token, load_model, tokenize
from numlib.probes import SpectralProbe, cross_validate, transfer_probe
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
from numlib.tasks import arithmetic_prompts, evaluate

begin(
    model=model,
    revision=revision,
    size=size,
    device=device,
    dtype=dtype,
    task=task,
    template=template,
    seed=seed,
)
study = load_study("layers")  # the longer experiments: book/studies/layers.py

lm = load_model(model, revision, device, dtype)
full = size == "full"
prompts = arithmetic_prompts(task, 6000 if full else 1500, template, seed=seed)
answers = np.array(prompts.expected)
layers = lm.layers if full else lm.layers[::-2][::-1]

states = study.read_states(lm, prompts, layers)
readable = study.probe_map(states, prompts, task, layers, seed)
plots.layer_map(readable)

# %% [markdown]
# A bright cell means that a [probe](probes.ipynb) reads a number exactly from one state. A row says which
# number, and at which token: "a at end" is the first operand, read at the end of the prompt. A column is
# a *layer*, the states after that many blocks. So layer 0 is the embedding, and the model answers from the
# last.

# %% tags=["remove-input"]
answer_name = study.ANSWER_NAMES[task]
is_read = readable.query(
    "position == 'end' and target == @answer_name and accuracy >= 0.5"
)
start = f"first in layer {is_read.layer.iloc[0]}" if len(is_read) else "in none"
say(
    f"Of the {len(layers)} layers that we measured in {literal(lm.source)},",
    f"*{answer_name}* is read at least half of the time **{start}**.",
)

# %% [markdown] tags=["default-model"]
# Both operands are *copied* early: from layer 4 on, the probe reads them at the end of the prompt more
# than nine times in ten, until they fade in the last layer. The sum is *computed* late.

# %% [markdown]
# ## A planted adder
#
# How could a block add? If $a$ and $b$ are hands on a clock, then turning one by the other
# gives the hand of $a + b$. Let us plant two pretend layers: the first holds both operands'
# hands side by side, and the second holds the turned ones.

# %%
rng = np.random.default_rng(seed)
a, b = rng.integers(100, size=(2, 600))
hands = [np.exp(2j * np.pi * n[:, None] / np.array([10, 40, 200])) for n in (a, b)]
planted = {"side by side": np.hstack(hands), "turned": hands[0] * hands[1]}

for name, state in planted.items():
    state = state.view(float) + 0.05 * rng.standard_normal(state.view(float).shape)
    read = cross_validate(SpectralProbe(), state, a + b, folds=5, seed=seed)
    print(f"{name}: the sum is read {read.accuracy:.0%} of the time")

# %% [markdown]
# Both layers determine the sum, but the probe reads it only from the second. It reads each hand
# with a linear map. Adding two angles takes products of coordinates, which a linear map cannot
# form. This weakness makes the probe useful: where it can read a sum, the model has done the work.

# %% [markdown]
# ## How the map is made
#
# We give the model many sums, and keep its states at three tokens: the last of $a$, the
# last of $b$, and the end of the prompt. That is one call of `activations`. (Set `task` to study
# differences or products instead.) A spectral probe is then fitted on four fifths of the values, and must
# read the other fifth. Here are a few cells of the row for the sum.

# %%
print(repr(prompts.texts[0]), "should be followed by", answers[0])

candidates = np.arange(1000)
probe = SpectralProbe(penalty=0.03, standardise=True, candidates=candidates)
for layer, end_states in list(zip(layers, states["end"], strict=True))[::-7]:
    result = cross_validate(probe, end_states, answers, 5, seed, max_folds=1)
    print(f"layer {layer:2}: {result.accuracy:.0%} of held-out answers are read")

# %% [markdown]
# The map has every second layer, unless you set the parameter `size` to `"full"`. In its last row, the
# control, the values are shuffled among the states. (If the tokenizer spells out digits, the operands
# may be readable even in an untrained model. Only the rows for the sum then show what the model has
# learned.)

# %% [markdown] tags=["needs-a-linear-output-head"]
# ## What would the model say if it stopped early?
#
# Reading the sum from the last layer is no feat, since the model does so itself. It
# normalises the last state, and multiplies it by one row for each token, which gives the
# tokens' scores, or *logits*. The *logit lens* does the same to an earlier state. `unembed` is
# that last step of the model. We let it choose among the answers' first tokens.

# %%
right_tokens = np.array([ids[0] for ids in tokenize(lm, prompts).answer_ids()])
tokens = np.unique(right_tokens)
index = max(len(layers) - 2, 0)  # a late layer, but not the last

lens_logits = lm.unembed(states["end"][index], tokens.tolist())
is_right = tokens[lens_logits.argmax(axis=1)] == right_tokens
print(f"in layer {layers[index]}, the lens is right {is_right.mean():.0%} of the time")

# %% [markdown]
# `analysis.logit_lens` does this for any prompts. Here it stands beside the probe, on the same held-out
# sums. If an answer takes several tokens, both are scored on its first.

# %%
lens = study.probe_beside_lens(lm, prompts, states["end"], layers, seed)
plots.by_layer(lens, "answers right (%)").show()

record("sums read", lens.query("layer == layer.max()"), "accuracy", "layer", "method")
record("first layer in which the probe leads", lens.attrs, "probe_leads")

# %% tags=["remove-input"]
lead = lens.attrs["probe_leads"]
where = "in none" if lead is None else f"first in layer {lead}"
say(
    "Of the layers that we measured, the probe is clearly ahead of the lens and the",
    f"control **{where}**.",
)

# %% [markdown] tags=["default-model"]
# In layer 26 the probe reads about two sums in five, and the lens almost none. So the sum is taking shape
# there, in a form that the output cannot yet use. In the last layer both read nearly every sum.

# %% [markdown] tags=["needs-several-layers"]
# ## Is it one code throughout?
#
# A number may be readable in two layers and yet be written differently in each. So we fit the probe for
# $b$ on one layer and test it on the others. A bright cell means that two layers share a code.

# %%
moved = transfer_probe(states["b"], prompts.table.b, layers=layers, seed=seed)
study.transfer_map(moved)

# %% [markdown] tags=["default-model"]
# The middle of the map is one bright square: a probe from any middle layer reads most values in the
# others. The code drifts slowly there. It changes sharply only just after the embedding, and in the
# last layers.

# %% [markdown]
# And is it a code for arithmetic, or for numbers? We move the probe that was fitted on operands to
# everyday sentences, such as "She turned to page 347".

# %%
everyday = study.transfer_to_sentences(lm, prompts, states, layers, seed)
plots.by_layer(everyday, "values read from sentences (%)")

# %% [markdown] tags=["default-model"]
# In the early layers it is a code for numbers: the probe that was fitted on operands reads nearly every
# value in the sentences. Later the two settings part ways. In the last layer that probe reads almost
# nothing, although one that is fitted on the sentences themselves still reads them all.

# %% [markdown] tags=["needs-wrong-numbers-from-the-model"]
# ## Where does a wrong sum come from?
#
# A model may never find the right sum, or it may find it and lose it. We take sums that it
# gets wrong, and ask whether each layer's probe reads the right sum or the model's wrong one. A probe
# could hit either by a near miss. So the control is a *decoy*, which is as far from the right sum as the
# wrong answer is, but on the other side.

# %% tags=["hide-input"]
grid = stored_for(f"answers-{task}", lm, size, template)
if grid is None:
    grid = evaluate(lm, task, 100_000 if full else 300, template, seed=seed)
most = 1000 if full else 120
errors = grid[~grid.correct].sample(frac=1, random_state=seed).head(most)
if errors.empty:
    raise NotApplicable(f"The model gets all of these {len(grid):,} problems right.")

suspects = arithmetic_prompts(task, errors[["a", "b"]], template)
trace = analysis.trace_errors(
    lm, prompts, layers=layers, n=most, among=suspects, states=states["end"], seed=seed
)
if trace.empty:
    raise NotApplicable(
        "No wrong answer is a number within the range of the right ones."
    )
red = {"marker_color": plots.theme.RED, "fillcolor": "rgba(213,94,0,0.15)"}
plots.error_trace(trace).update_traces(red, selector={"legendgroup": "wrong"})

# %% tags=["hide-input"]
found = analysis.first_readable(trace)
earlier = analysis.first_readable(trace[trace.layer < trace.layer.max()])
record("read in some layer of a wrong sum", found, "share", "value")
record("read before the last layer of a wrong sum", earlier, "share", "value")

shares = found[["value", "n", "share", "low", "high"]].assign(earlier=earlier.share)
headings = {"share": "read in any layer", "earlier": "before the last"}
show(shares.rename(columns=headings), dict.fromkeys(headings.values(), ".0%"))

# %% [markdown] tags=["default-model"]
# Some layer reads the right sum in 61% of the errors, and the decoy in only 6%. But it is usually the last
# layer that does. The model seldom has the right sum early and then loses it.

# %% [markdown]
# Has the probe found hidden knowledge? There is a simpler explanation. A model that errs is usually torn
# between two answers, so the right sum may just be its *second choice*, which its output already shows.

# %%
is_held = trace.eval("read == right").groupby(trace.row).any()
is_second = analysis.second_choice(lm, suspects[is_held.index.to_numpy()])

second = share(is_second, name="share")
record("right sum is the second choice", second, "share")
both = [share(is_held.to_numpy(), name="share"), second]
ways = ["read in some layer", "the second choice"]
show(pd.DataFrame(both, ways).reset_index(names="the right sum is"), {"share": ".0%"})

# %% tags=["remove-input"]
verdict = "not clearly more or less"
if both[0]["low"] > second["high"]:
    verdict = "clearly more"
elif both[0]["high"] < second["low"]:
    verdict = "clearly less"
say(
    f"In the errors of {origin(grid)}, the probes find the right sum",
    f"**{verdict} often than the model's second choice does**.",
)

# %% [markdown] tags=["default-model"]
# The right sum is the model's second choice in 80% of the errors. A look at its runner-up finds the right
# sum more often than all our probes do.

# %% [markdown] tags=["needs-states-that-can-be-patched"]
# ## Does the answer obey?
#
# A probe shows what *could* be used. To see what *is* used, we intervene. *Patching* runs the
# model on $a + b$, but in one layer replaces the state of $a$ by that of another number $a'$,
# taken from a *donor* prompt. If the model now says $a' + b$, the answer has *followed* the patch.

# %%
count = 200 if full else 30
last = layers[-1]
patched_layers = (
    lm.site_layers() if full else sorted({last // 7, last // 2, last * 6 // 7})
)
layer = patched_layers[0]

own_prompts, donors = study.trials(lm, task, template, count, seed)
operand = every_token(prompts.fields[0], occurrence=0)
donor_states = activations(lm, donors, at=operand, layers=[layer])[0]


def put_donor(states, rows, token):
    return donor_states[rows, token]


with lm.intervene(put_donor, layer=layer, at=operand):
    said = ask(lm, own_prompts).answer
follows = said.astype(object).fillna(-1) == donors.expected

library = analysis.patch(lm, own_prompts, donors, at=operand, layers=[layer])
print(f"by hand {follows.mean():.0%} follow; by patch() {library.follows[0]:.0%}")

# %% [markdown]
# Now we patch in less than the whole state. From other numbers, we learn to predict a state from its
# number's waves, and we patch in the prediction for $a'$. `analysis.StateFits` makes these replacements:
#
# - The *helix fit* of [Kantamneni and Tegmark (2025)](https://arxiv.org/abs/2502.00873) is a line and
#   four circles.
# - The *spectral fit* has up to a hundred circles.
# - *PCA* keeps the leading principal components of the donor's real state. We try it twice, once with
#   the spectral fit's number of dimensions and once with the helix's. It knows nothing of waves, so a
#   fit must beat its match in PCA to show that waves are special.
# - The *control* is a fit to shuffled values.

# %%
patched = study.patch_operand(lm, task, patched_layers, count, template, seed=seed)
plots.by_layer(patched, "answers that follow (%)", column="follows").show()

whole = patched.query("method == 'whole state'")
for row in whole.itertuples():
    print(f"layer {row.layer}: {row.follows:.0%} follow the whole state")


# %% [markdown] tags=["default-model"]
# Patching the whole state works in layers 4 and 14, and never in layer 24. By then the model has
# fetched $a$ from its token for the last time. In layer 14 the probe can already read a copy of $a$ at
# the end of the prompt. Our patch leaves that copy alone, and yet the answer follows the patch. So the
# early copy does not decide the answer.

# %% [markdown]
# An exact answer is a strict test, so the table adds a gentler one: how far the model's preference between
# the two sums has *moved*, where 1 is all the way. Merely erasing $a$ moves it half way, as the control
# shows.


# %% tags=["hide-input"]
def tabulate(table, layer, what):
    rows = table[table.layer == layer]
    record(f"answers that follow {what}", rows, "follows", "layer", "method")
    print(f"in layer {layer}, on {rows.n.iloc[0]} problems:")
    shown = rows[["method", "follows", "low", "high", "moved"]]
    shown = shown.assign(method=shown.method.str.replace(" as large as", ", size of"))
    show(shown, {"follows": ".0%", "moved": "z.2f"})
    print(
        f"asked outright, the model gets {rows.ceiling.iloc[0]:.0%} of the donors right"
    )


tabulate(patched, layer, "a patched operand")

# %% [markdown] tags=["default-model"]
# The answer follows the spectral fit in 93% of cases, and never follows the control. But it follows PCA
# of the same size in 100%, and the helix too is no better than its match in PCA. So waves are enough to
# carry the operand, but **they are not ahead of principal components**, and this test does not single
# them out.

# %% [markdown]
# Last, we patch the *sum*, at the prompt's end and in a late layer. **Here the fits are told the
# donor's true sum**, so this is no way to improve a model. It tests whether waves of the sum are what
# the last layers listen to.

# %%
end_states = dict(zip(layers, states["end"], strict=True))
late = {layer: end_states[layer] for layer in layers[-5 if full else -2 : -1]}
if not late:
    raise NotApplicable("This model has only one layer to read.")
summed = study.patch_answer(lm, task, prompts, late, count, seed=seed)
tabulate(summed, max(late), "a patched sum")

# %% [markdown] tags=["default-model"]
# For the sum, the waves are not enough. They move the model's preference most of the way, but the exact
# answer follows the spectral fit in only 3% of cases. It follows PCA of the same size in 100%. So the
# fitted waves carry part of the sum, and the last layers need more than that to get it exactly right.

# %% [markdown]
# ## Summary

# %% [markdown] tags=["default-model"]
# - Granite copies both operands to the end of the prompt early, and makes their sum in the last few layers.
# - When it errs, a probe often reads the right sum. But the right sum is the model's own second choice
#   more often still.
# - A state that is built from waves can stand in for an operand, but not for the sum. PCA of the same
#   size does as well for the operand, and far better for the sum.

# %% [markdown]
# Three lessons hold for any model. A linear probe cannot add, so where it reads a sum, the model has made
# that sum. A probe on a late layer may only repeat what the model is about to say, so compare it with the
# model's own output. And what is readable need not be used, so test it with a patch.
#
# The [next chapter](decimals.ipynb) uses patching to track down a famous mistake.
#
# ## Exercises
#
# 1. A number of nine digits takes several tokens. Does the last one's state hold them all? Find out with
#    `study.read_long_numbers(lm, 9, layers=layers)`.
# 2. Lower `frequencies` in `study.patch_operand` until fewer than half of the answers follow.
#    Does PCA of equal size fail sooner or later?
# 3. Set `template` to `"Q: {a} + {b} = "`. Does the sum appear in the same layer?
# 4. *Steering* keeps the state of $a$, and adds the step from its fit to that of $a'$. Try it with
#    `steer=True` in `study.patch_operand`. Does it work as often as patching?
# 5. Set `task` to `"sub"`. Is a difference worked out in the same layers as a sum?
