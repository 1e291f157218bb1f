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
# # Which parts give the answer?
#
# **Which parts of a model write its answer to a sum, and are they the same when it is
# [wrong](arithmetic.ipynb)?** Read this chapter if you want to learn three common ways to give credit to
# a model's parts: direct effects, patching and integrated gradients.

# %% [markdown] tags=["default-model"]
# In granite, the MLPs of the last two blocks write the answer, and their push is missing when it errs.
# The attention heads write far less, and the same ones act most in right and in wrong answers.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
size = "quick"  # "full" measures everything afresh, at the paper's scale
device = "auto"
dtype = "float32"
task = "add"  # or "sub" or "mul"
template = None  # a prompt for that task, such as "Q: {a} + {b} = "
seed = 0

# %% tags=["hide-input"]
import numpy as np
import pandas as pd
import torch

from numlib import NotApplicable, plots
from numlib.analysis import attribute_heads, attribute_tokens, scan_heads
from numlib.models import Prompts, activations, ask, load_model, logits, tokenize
from numlib.runs import (
    begin,
    load_study,
    origin,
    record,
    say,
    show,
    stored_for,
)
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
NOUNS = load_study("shared").NOUNS

lm = load_model(model, revision, device, dtype)
templates = {task: template, "add" if task == "sub" else "sub": None}
most = 2000 if size == "full" else 60

problems = {}
for name, its_template in templates.items():
    table = stored_for(f"answers-{name}", lm, size, template)
    if table is None:
        count = 100_000 if size == "full" else 1000
        table = evaluate(lm, name, count, its_template, seed=seed)
    table = table.sample(frac=1, random_state=seed)
    for kind, is_right in {"right": True, "wrong": False}.items():
        # A near tie can fall the other way in another precision, so ask again.
        picked = table[table.correct == is_right].head(most)
        if len(picked):
            again = evaluate(lm, name, picked, its_template)
            same = again[again.correct == is_right]
            if len(same) >= 4:
                problems[name, kind] = arithmetic_prompts(name, same, its_template)

# %% [markdown] tags=["needs-blocks-that-add-their-outputs"]
# ## Which blocks matter?

# %% tags=["hide-input"]
if not problems:
    raise NotApplicable("There are too few right or wrong answers to study.")
parts = {}
for (name, kind), rows in problems.items():
    parts[f"{NOUNS[name]}, {kind}"] = attribute_heads(lm, rows)

first_name, first = next(iter(parts.items()))
plots.layer_totals(first).show()
noun, kind = first_name.split(", ")
say(
    f"These are {len(first.difference)} {noun} that the model gets {kind},",
    f"chosen from {origin(table)}.",
)

# %% [markdown]
# Each bar is how hard one block's attention heads, or its MLP, push toward the right answer. The model
# gives every token a score, its *logit*, and answers with the highest. We take the right answer's logit
# minus that of the strongest other token. This *logit difference* is positive when the model is right, and
# negative when it is wrong.
#
# Each head and each MLP *adds* its output to the token's state, and the logits are read from that state.
# So the logit difference is exactly a sum, whose terms are the parts' *direct effects*:
#
# $$\Delta = \sum_\text{heads} \Delta_h + \sum_\text{MLPs} \Delta_m + \Delta_\text{rest}.$$
#
# The rest is the embedding and any biases. `attribute_heads` finds the terms, and refuses a model for which
# they do not add up. Here are their means, on problems that the model gets right and on those that it gets
# wrong. (A row needs at least four problems.)

# %% tags=["hide-input"]
rows = []
for name, part in parts.items():
    heads = part.heads.sum(axis=(1, 2)).mean()
    mlps = part.mlps.sum(axis=1).mean()
    rest = (part.embedding + part.biases).mean()
    rows.append((name, len(part.difference), heads, mlps, rest))
totals = pd.DataFrame(rows, columns=["problems", "n", "heads", "MLPs", "rest"])
show(totals, dict.fromkeys(["heads", "MLPs", "rest"], "z.1f"))

# %% [markdown] tags=["default-model"]
# **The MLPs write the answer**, and nearly all of it in the last two blocks. They add 5.3 to a right sum,
# where the heads add 0.1. In wrong answers, the MLPs' push is gone, or points the wrong way.

# %% [markdown]
# Is the work done late? The early blocks push both ways, and so cancel in the picture. So now we add up
# the direct effects ignoring their signs, and take the share of the last quarter of the blocks. An even
# spread would give a quarter. But late blocks may write the most in any task. So the control is a
# prompt with no arithmetic, in which the model only has to copy a number.

# %% tags=["hide-input"]
rng = np.random.default_rng(seed)
numbers = {"x": rng.choice(np.arange(100, 1000), min(most, 900), replace=False)}
copying = Prompts(numbers, "The number {x}, once more, is ", expected="x")
copied = attribute_heads(lm, copying)

late = max(1, lm.num_blocks // 4)
rows = []
for case, part in {"": first, "copying": copied}.items():
    by_block = abs(part.heads.sum(axis=2)) + abs(part.mlps)
    shares = by_block[:, -late:].sum(axis=1) / by_block.sum(axis=1)
    mean = shares.mean()
    half_width = 1.96 * shares.std(ddof=1) / np.sqrt(len(shares))
    rows.append((case, len(shares), mean, mean - half_width, mean + half_width))

lateness = pd.DataFrame(rows, columns=["case", "n", "share", "low", "high"])
record("effect of the last quarter of layers", lateness, "share", "case")
show(lateness.replace("", first_name), {"share": ".0%"})

# %% [markdown] tags=["default-model"]
# The last quarter supplies about two thirds of the direct effects in sums. But it supplies about half in
# mere copying, so much of that lateness has nothing to do with arithmetic.

# %% [markdown]
# This counts *direct* effects only. A head that carries an operand to the place where a
# later MLP adds it gets no credit here, although the answer depends on it.

# %% [markdown] tags=["needs-blocks-that-add-their-outputs"]
# ## The same heads in right and wrong answers?
#
# Here is every head's direct effect, as in Figure 5 of
# [Kadlčík et al. (2025)](https://arxiv.org/abs/2506.08966). Blue heads push toward the right answer, and
# orange ones away from it.

# %% tags=["hide-input"]
plots.heads(parts)

# %% [markdown]
# That paper reports that the same heads are at work in right and wrong answers. The maps cannot show it,
# since a head that pushes both ways has a mean of zero. So we take each head's *strength*, the mean size of
# its effect whatever the sign. Then we correlate the strengths in right answers with those in wrong ones.
#
# There are two controls. Late blocks act more strongly in any case, so we shuffle the heads within each
# block. And some heads may be strong whenever a number comes next, so we also correlate with copying.


# %%
def strength(heads, resample=False):
    rows = rng.integers(len(heads), size=len(heads)) if resample else slice(None)
    return abs(heads[rows]).mean(axis=0)


def alike(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


rows = []
for name in templates:
    if (name, "right") in problems and (name, "wrong") in problems:
        right = parts[f"{NOUNS[name]}, right"].heads
        wrong = parts[f"{NOUNS[name]}, wrong"].heads
        a, b = strength(right), strength(wrong)
        draws = [
            alike(strength(right, True), strength(wrong, True)) for _ in range(500)
        ]
        shuffles = [alike(a, rng.permuted(b, axis=1)) for _ in range(500)]
        interval = np.quantile(draws, [0.025, 0.975])
        controls = np.quantile(shuffles, 0.975), alike(a, strength(copied.heads))
        rows.append((name, len(right) + len(wrong), alike(a, b), *interval, *controls))

# %% tags=["hide-input"]
columns = ["task", "n", "right_with_wrong", "low", "high", "shuffled", "with_copying"]
correlations = pd.DataFrame(rows, columns=columns)
shown = correlations.drop(columns="n").replace({"task": NOUNS})
show(shown, dict.fromkeys(columns[2:], ".2f"))

record("correlation of heads", correlations, "right_with_wrong", "task")
for name, column in {"permuted": "shuffled", "copying": "with_copying"}.items():
    control = correlations[["n", column]].assign(task=correlations.task + f", {name}")
    record("correlation of heads", control, column, "task")

# %% [markdown]
# The column *right with wrong* is the correlation that we care about. *Shuffled* is what chance allows:
# only one shuffle in forty gives more. *With copying* is the correlation between right answers and the
# prompt with no arithmetic.

# %% tags=["remove-input"]
if correlations.empty or (correlations.low <= correlations.shuffled).any():
    say("That **does not show** that the same heads are strong in both.")
elif (correlations.low > correlations.with_copying).all():
    say("**The same heads are strong in both.** Neither control comes as close.")
else:
    say("The same heads are strong in right and wrong answers, **but in copying too**.")

# %% [markdown] tags=["default-model"]
# In granite, both controls are near a half, and the correlation between right and wrong answers is far
# above them.

# %% [markdown] tags=["needs-heads-that-can-be-patched"]
# ## Which heads carry the operands?
#
# To find such heads we *patch*. We run a second prompt, the *donor*, with another first operand,
# and copy one head's output from it into the first run. If the model now leans toward the donor's
# answer, that head carried the operand. Our measure is the logit of the donor's answer, less that
# of the prompt's own.
#
# That takes one run for each head. *Attribution patching* estimates all of them from one gradient.
# We replace each head's output by $(1 - \alpha)$ times its own plus $\alpha$ times the donor's.
# The gradient of our measure with respect to $\alpha$, at $\alpha = 0$, estimates the effect of
# a full swap. In the code, `alphas` holds one for every head.

# %%
prompts, donors = load_study("layers").trials(lm, task, template, 8, seed)
donor_heads = torch.tensor(activations(lm, donors, site="heads"))
alphas = torch.zeros(lm.num_blocks, lm.num_heads, requires_grad=True)


def toward_donor(states, rows, layer):
    by_unit = alphas[layer].repeat_interleave(states.shape[1] // lm.num_heads)
    return states + by_unit * (donor_heads[layer][rows] - states)


first_tokens = [
    [answer[0] for answer in tokenize(lm, each).answer_ids()]
    for each in (donors, prompts)
]
with lm.intervene(toward_donor, "heads", layer=range(lm.num_blocks)):
    scores = logits(lm, prompts, np.transpose(first_tokens))
(scores[:, 0] - scores[:, 1]).mean().backward()
estimates = alphas.grad.numpy()

# %% [markdown]
# A gradient is only a straight-line estimate, so we check it. `scan_heads` really patches one head
# after another. A head's *effect* is the change in our measure, in logits. Blue heads move the answer
# toward the donor's.

# %%
scan = scan_heads(lm, prompts, donors, seed=seed)
scan["estimate"] = estimates[scan.layer, scan["head"]]

# %% tags=["hide-input"]
scan = scan.rename(columns={"layer": "block"})
plots.heat_map(scan, y="block", value="effect").show()

columns = ["block", "head", "estimate", "effect", "low", "high"]
strongest = scan.nlargest(4, "effect")[columns]
show(strongest, {"estimate": "z.1f", "effect": "z.1f"})
print(f"estimates and effects correlate at {scan.estimate.corr(scan.effect):.2f}")

# %% [markdown] tags=["default-model"]
# Two heads of block 23 stand far above the rest: they carry the operand. Yet in sums they write almost
# nothing to the output themselves, so the direct effects missed them. The gradient finds the same two,
# at less than half their true size.

# %% [markdown]
# The estimates can be far off in size, so use them to
# choose heads, and not to measure them. [The manual](reference/circuits.md) has more ways to search.

# %% [markdown] tags=["needs-gradients-of-the-embeddings"]
# ## Which tokens matter?
#
# The last method shares the result among a model's inputs, and needs no knowledge of its parts.
# Take a function whose workings we know, $f(x) = x_0 x_1 + \tanh(3 x_2)$, at
# $x = (2, 1, 2)$. The product gives 2, and the last input gives almost exactly 1. Yet the
# gradient says that the last input does not matter, because $\tanh$ is flat there.
#
# *Integrated gradients* ([Sundararajan et al., 2017](https://arxiv.org/abs/1703.01365))
# fix this. Walk in a straight line from a blank *baseline* $x'$ to the input, and add up
# the gradient on the way:
#
# $$\text{share}_i = (x_i - x'_i) \int_0^1 \partial_i f\big(x' + t\,(x - x')\big)\, dt.$$

# %%
x = np.array([2.0, 1.0, 2.0])  # the baseline is zero

for steps in (2, 64):
    x0, x1, x2 = np.outer(x, (np.arange(steps) + 0.5) / steps)
    gradients = np.array([x1, x0, 3 / np.cosh(3 * x2) ** 2])
    shares = x * gradients.mean(axis=1)
    print(f"{steps:2} steps: shares {shares.round(2)}, adding up to {shares.sum():.2f}")

# %% [markdown]
# The shares must add up to $f(x) - f(x') = 3$. The gap, in either direction, is the
# *convergence error*, and it tells us whether we took enough steps. With two, we did not.
#
# In a model, our baseline is the same prompt with each operand replaced by the *average* of the
# numbers' embeddings, which stands for no number in particular. The other tokens do not change on the
# way, so the two operands share all the credit. First we check convergence on one sum. The shares must
# add up to the change in its logit difference, from the baseline to the real prompt.

# %%
examples = {kind: rows[0] for (name, kind), rows in problems.items() if name == task}
if not examples:
    raise NotApplicable("There are too few right or wrong answers to study.")
example = next(iter(examples.values()))

rows = []
for steps in (16, 256):
    found = attribute_tokens(lm, example, fields=(), steps=steps)
    rows.append((steps, found.difference, found.scores.sum(), found.convergence_error))
columns = ["steps", "change", "sum_of_shares", "convergence_error"]
show(pd.DataFrame(rows, columns=columns), dict.fromkeys(columns[1:], "z.1f"))

# %% [markdown] tags=["default-model"]
# In granite, 16 steps are far too few. With 256, the shares add up.

# %% [markdown]
# On the way from the average number to a real one, the model's answer can change abruptly. So it may take
# far more steps than our toy did. Here are the shares with 256.

# %% tags=["hide-input"]
attributions = {}
for kind, prompt in list(examples.items())[: None if size == "full" else 1]:
    if prompt is not example:
        found = attribute_tokens(lm, prompt, fields=(), steps=256)
    attributions[f"{kind}: answered {ask(lm, prompt).reply[0]!r}"] = found
plots.token_scores(attributions)

# %% [markdown]
# A positive bar pushes toward the right answer, and a negative one toward the strongest other token.
# The grey bar at the end is no token, but the convergence error, so ignore any bar that is not much
# longer. One example is no evidence about sums in general. It also shows the method's limit: a sum
# depends on both operands *jointly*, so any split between them is partly arbitrary.

# %% [markdown]
# ## Summary

# %% [markdown] tags=["default-model"]
# - In granite, the same heads are strong in right and in wrong answers.
# - The last MLPs write the answer, and two heads of block 23 bring the operand.

# %% [markdown]
# Each method has its limit. Direct effects are exact, but see only what writes straight to the output.
# Patching finds the heads that pass something on, at the cost of a run for each. Integrated gradients work
# on any model, but approximately, and relative to a baseline.
#
# The [next chapter](layers.ipynb) follows the operands and their sum from block to block.
#
# ## Exercises
#
# 1. In the toy function, move the baseline to $(1, 1, 1)$. How do the shares change, and
#    what must they add up to now?
# 2. Attribute $a + b$ and $b + a$. Does the larger share follow the position or the value?
# 3. Subtract the mean of `mlps` over right sums from that over wrong ones. Which block
#    accounts for most of the gap?
