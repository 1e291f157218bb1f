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
# # Following a number through the layers
#
# An embedding is only where a number starts. Each layer then adds to the token's vector, its
# *state*, and attention copies parts of one token's state into later ones. **Where are the
# operands, where does their sum appear, and does the answer obey what we find there?**
#
# Layer 0 is the embedding, and the last layer is what the model answers from. Every probe
# here is the [spectral one](probes.ipynb), tested on values that it was not fitted to.

# %% tags=["parameters"]
model = "ibm-granite/granite-4.0-350m"
revision = None
size = "quick"  # "full" takes more prompts, and every layer
device = "auto"
dtype = "float32"
template = None  # a prompt for addition, such as "Q: {a} + {b} = "
seed = 0

# %% tags=["hide-input"]
import numpy as np
from scipy.stats import binomtest

from numlib import layers, plots
from numlib.analysis import second_choice
from numlib.arithmetic import evaluate
from numlib.models import load_model
from numlib.probes import SpectralProbe, cross_validate
from numlib.runs import (
    begin,
    literal,
    origin,
    record,
    say,
    show,
    skip_rest,
    skippable,
    stored_for,
)
from numlib.tasks import arithmetic_prompts

begin(
    model=model,
    revision=revision,
    size=size,
    device=device,
    dtype=dtype,
    template=template,
    seed=seed,
)


# %% tags=["remove-cell"]
def against(one, other):
    if one.low > other.high:
        return "clearly above"
    return "clearly below" if one.high < other.low else "not clearly apart from"


def report(table, layer, what):
    rows = table[table.layer == layer]
    record(f"answers that follow {what}", rows, "follows", "layer", "method")
    formats = {"follows": ".0%", "stays": ".0%", "moved": "z.2f"}
    show(rows.drop(columns=["layer", "n"]), formats)
    found = {row.method: row for row in rows.itertuples()}
    waves = found.get("spectral fit") or found["steered"]
    control, pca = found["control"], found.get("PCA as large as spectral")
    say(
        f"With {what} in layer {layer}, the answer follows waves alone in",
        f"**{waves.follows:.0%}** of {waves.n} trials, which is {against(waves, control)} the control"
        + (f" and {against(waves, pca)} PCA of equal size." if pca else "."),
        f"Asked for the other sum outright, the model is right in {table.attrs['ceiling']:.0%}.",
        "**These fits use the true answer.**" * table.attrs["uses_answer"],
    )


# %% [markdown]
# ## A planted adder
#
# How could a layer add? If $a$ and $b$ are hands on a clock, then turning one by the other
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
# Both layers determine the sum, but the probe reads it only from the second. It is linear, so
# it cannot do the turning itself. That makes it useful: where a sum becomes readable, the
# model has done the work.
#
# ## A map of what can be read
#
# We give the model a sample of sums and keep its states at three tokens: the last of $a$, the
# last of $b$, and the end of the prompt, from which it answers.

# %%
lm = load_model(model, revision, device, dtype)
full = size == "full"
chosen = lm.layers if full else lm.layers[::-2][::-1]
if not chosen:
    skip_rest("This model gives no states that are one vector for each token.")

# %%
states = layers.sum_states(
    lm, 6000 if full else 1500, template, layers=chosen, seed=seed
)
readable = layers.probe_layers(states, seed=seed)
plots.layer_map(readable)

# %% [markdown]
# Read each row from left to right. A row that lights up late at a later token shows a number
# being *copied* there. A row for $a + b$ shows one being *computed*. The control deals the
# values to the states at random. If the tokenizer spells out digits, the operands may be
# readable [even without training](probes.ipynb); their sum is the row that needs learning.

# %% tags=["remove-input"]
sentences = []
for target in ("a", "b", "a + b"):
    rows = readable.query("position == 'end' and target == @target")
    top, half = rows.loc[rows.accuracy.idxmax()], rows[rows.accuracy >= 0.5]
    start = f"from layer {half.layer.iloc[0]}" if len(half) else "in no layer"
    sentences.append(
        f"*{target}* is read at least half of the time **{start}**, and at best"
        f" {top.accuracy:.0%} ({top.low:.0%} to {top.high:.0%}, of {top.n} prompts)"
    )
say(
    f"At the prompt's end in {literal(lm.source)}, {'; '.join(sentences)}.",
    f"No control is above {readable.control.max():.0%}.",
)

# %% [markdown]
# Reading the sum from the last layer is no feat, since the model does so itself. The fair
# baseline is the *logit lens*: send an earlier state straight to the model's output, and see
# which number it would say. Where the probe is ahead, the sum exists in a form that the
# output cannot yet use.

# %%
with skippable():
    lens = layers.logit_lens(states, seed=seed)
    plots.by_layer(lens, "sums right (%)").show()

# %% tags=["remove-input"]
record("sums read", lens.query("layer == layer.max()"), "accuracy", "layer", "method")
record("first layer in which the probe leads", lens.attrs, "probe_leads")
if not lens.attrs["whole_sums"]:
    say("Sums take several tokens here, so both are scored on the first token alone.")
if (lead := lens.attrs["probe_leads"]) is None:
    say("In no layer does the probe clearly know more than the lens and the control.")
else:
    probe, plain, _ = lens[lens.layer == lead].itertuples()
    say(
        f"The probe first knows clearly more at **layer {lead}**: {probe.accuracy:.0%}",
        f"({probe.low:.0%} to {probe.high:.0%}) of {probe.n} held-out sums, against the",
        f"lens's {plain.accuracy:.0%} ({plain.low:.0%} to {plain.high:.0%}).",
    )

# %% [markdown]
# ## Is it one code throughout?
#
# A number may be readable in two layers and yet be written differently in each. So we fit
# the probe for $b$ on one layer and test it on the others. A bright square is a run of layers
# that share a code; a bright diagonal alone would be a code that keeps changing.

# %%
with skippable():
    moved = layers.transfer_between_layers(states, seed=seed)
    plots.transfer_map(moved).show()

# %% [markdown]
# And is it a code for arithmetic, or for numbers? We move the probe from sums to everyday
# sentences, such as "She turned to page 347".

# %%
everyday = layers.transfer_to_sentences(states, seed=seed)
plots.by_layer(everyday, "values read from sentences (%)")

# %% tags=["remove-input"]
middle = states.layers[len(states.layers) // 2]
there = moved.query("fitted == @middle and tested != @middle")
from_sums, own, control = everyday.query("layer == @middle").itertuples()
say(
    f"The probe of the middle layer, {middle}, reads at least half of the held-out values in",
    f"**{(there.accuracy >= 0.5).sum()} of the {len(there)} other layers** shown. From",
    f"{own.n} sentences it reads **{from_sums.accuracy:.0%}** ({from_sums.low:.0%} to",
    f"{from_sums.high:.0%}). A probe fitted on sentences reads {own.accuracy:.0%}, and the",
    f"control {control.accuracy:.0%}.",
)

# %% [markdown]
# ## Numbers of several tokens
#
# No tokenizer has a token for 804,117,352. The model meets it in pieces, and only the last
# piece can have seen them all. Does its state hold the whole number? We give each group of
# three digits a probe of its own. The last group is the easiest, being nearest.

# %%
early, n = (chosen, 6000) if full else (chosen[: max(1, len(chosen) * 3 // 4)], 2000)
with skippable():
    long = layers.read_long_numbers(lm, 9, n, layers=early, seed=seed)
    plots.by_layer(long, "read exactly (%)", series="part").show()

# %% [markdown]
# Here is each group, and the whole number, in the layer that read its *training* numbers
# best. The control is the last group with its values dealt at random.

# %% tags=["remove-input"]
best = long[long.layer == long.part.map(long.attrs["best_layer"])]
best = best.set_index("part").loc[long.part.unique()].reset_index()
show(best, {"accuracy": ".0%"})

# %% [markdown]
# ## Where does a wrong sum come from?
#
# A model may never find the right sum, or it may find it and lose it. We take sums that it
# gets wrong, and ask each layer's probe what it reads. It could hit either value by a near
# miss, so one control is a *decoy*, as far from the right sum as the wrong answer but on the
# other side. The sterner control needs no probe at all. A model that errs is usually torn
# between two answers, so we ask how often the right sum is simply its own *second choice*.

# %%
answers = stored_for("answers-add", lm, size, template)
if answers is None:
    answers = evaluate(lm, "add", 100_000 if full else 300, template, seed=seed)
with skippable():
    trace = layers.trace_errors(states, answers, 1000 if full else 120, seed=seed)
    found = layers.first_readable(trace)
    earlier = layers.first_readable(trace[trace.layer < trace.layer.max()])

# %% tags=["remove-input"]
if trace.empty:
    say(f"Skipped: {origin(answers)} has no wrong number within the range of the sums.")
else:
    plots.error_trace(trace).show()
    right, wrong, decoy = found.itertuples()
    record("read in some layer of a wrong sum", found, "share", found.columns[0])
    show(found, {"share": ".0%", "lost": ".0%", "median_first_layer": ".0f"})
    held = trace.eval("read == right").groupby([trace.a, trace.b]).any()
    second = second_choice(lm, arithmetic_prompts("add", list(held.index), template))
    low, high = binomtest(int(second.sum()), len(second)).proportion_ci(method="wilson")
    baseline = {"share": second.mean(), "low": low, "high": high, "n": len(second)}
    record("right sum is the second choice", baseline, "share")
    record("read before the last layer of a wrong sum", earlier, "share", "value")
    gained, lost = int((held & ~second).sum()), int((second & ~held).sum())
    ahead = gained > lost and binomtest(gained, gained + lost).pvalue < 0.05
    early, _, early_decoy = earlier.itertuples()
    say(
        f"Of {right.n} wrong sums from {origin(answers)}, some layer holds the right sum in",
        f"{right.share:.0%} ({right.low:.0%} to {right.high:.0%}), and the decoy in",
        f"{decoy.share:.0%}. But the right sum is the model's second choice in",
        f"**{second.mean():.0%}** ({low:.0%} to {high:.0%}). The probes find {gained} that it",
        f"misses, and miss {lost} that it finds.",
        "**So the layers hold more than the output shows.**"
        if ahead
        else "**So the probes find it no more often than the output itself does.**",
        f"Before the last layer, the right sum is read in {early.share:.0%} ({early.low:.0%}"
        f" to {early.high:.0%}), and the decoy in {early_decoy.share:.0%}"
        f" ({early_decoy.low:.0%} to {early_decoy.high:.0%})." * (early.n > 0),
    )

# %% [markdown]
# ## Does the answer obey?
#
# A probe shows what *could* be used. To see what *is* used, we intervene. *Patching* runs the
# model on $a + b$, but in one layer replaces the state of $a$ by that of another number $a'$.
# If the model now says $a' + b$, the answer has *followed* the patch.
#
# Then we patch in less than the whole state: only what waves of $a'$ predict, fitted without
# $a'$. The *helix* of [Kantamneni and Tegmark (2025)](https://arxiv.org/abs/2502.00873) is a
# line and four circles; the *spectral fit* has up to a hundred circles. Each has a rival with
# as many principal components of the true state. The control is a fit to shuffled values.

# %%
trials, last = 200 if full else 30, chosen[-1]
inner = None if full else sorted({last // 7, last // 2, last * 6 // 7})  # None is all
with skippable():
    patched = layers.patch_operand(lm, inner, trials, template, seed=seed)
    plots.by_layer(patched, "answers that follow (%)", column="follows").show()

# %% [markdown]
# A patch works only while later layers still read the operand from its own token. Where
# the line of the whole state falls, attention has already copied some of it away. In the
# table, the answer *stays* if it is still $a + b$.
# An exact answer is a stern test, so the last column adds a gentler one: how far the model's
# preference between the two sums has *moved*, where 1 is all the way. Merely erasing $a$ moves
# it half way, as the control shows.

# %% tags=["remove-input"]
report(patched, patched.layer.min(), "a patched operand")

# %% [markdown]
# *Steering* keeps the state of $a$, and adds the step from the fit of $a$ to the fit of $a'$.
# It needs no state of $a'$ at all. The control is a step as long, in a random direction.

# %%
steered = layers.steer_operand(lm, inner and inner[:1], trials, template, seed=seed)
report(steered, steered.layer.min(), "steering")

# %% [markdown]
# Last, we patch the *sum*, at the prompt's end and in a late layer. Here the fits are told
# the true answer, so this is no way to improve a model. It tests whether waves of the sum are
# what the last layers listen to.

# %%
late = [layer for layer in states.layers if layer < last][-4 if full else -1 :]
with skippable():
    summed = layers.patch_sum(states, late, trials, seed=seed)
    report(summed, late[-1], "a patched sum")

# %% [markdown]
# ## Summary
#
# - A linear probe cannot add, so where a sum is readable, the model has made it. With more
#   prompts, the probe may find it a little earlier.
# - Set the probe beside the logit lens and the model's second choice, or the last layers
#   will flatter it.
# - A number of several tokens has no embedding, but its last token has a state. That is how
#   the rest of this book treats a model that reads digit by digit.
# - What is readable need not be used. Patch the fit, beside as many principal components and
#   a control.
#
# The [next chapter](decimals.ipynb) uses patching to track down one famous fault.
#
# ## Exercises
#
# 1. Read six-digit numbers with `read_long_numbers`. Is the first group easier when it is
#    nearer to the last token?
# 2. Lower `frequencies` in `patch_operand` until fewer than half of the answers follow.
#    Does PCA of equal size fail sooner or later?
# 3. Set `template` to `"Q: {a} + {b} = "`. Does the sum appear in the same layer?
