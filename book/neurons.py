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
# # The neurons that add
#
# A model stores each number as [waves](fourier.ipynb), like the hands of several clocks. **Which of
# its neurons add two numbers, and how?**

# %% [markdown] tags=["precomputed"]
# In granite, about 200 neurons do it, and each is a dot below. Two attention heads fetch the larger and
# the smaller number. Sixteen neurons, the stars, then do much of the adding, by adding the two numbers'
# angles on their clocks. Others write out the answer's rough size, its tens and its last digit.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
size = "quick"  # "full" searches afresh, on 4,000 sums
device = "auto"
dtype = "float32"
template = None  # a prompt for addition, such as "Q: {a} + {b} = "
seed = 0

# %% tags=["hide-input"]
import numpy as np
import pandas as pd
import torch

from numlib import plots
from numlib.analysis import Ablation, fit_formulas, rank_neurons
from numlib.models import Prompts, activations, load_model, logits, tokenize
from numlib.runs import begin, load_study, origin, record, say, show, stored_for
from numlib.stats import share
from numlib.storage import stored, stored_models
from numlib.tasks import arithmetic_prompts, make_pairs

begin(
    model=model,
    revision=revision,
    size=size,
    device=device,
    dtype=dtype,
    template=template,
    seed=seed,
)
study = load_study("neurons")  # the longer experiments: book/studies/neuron*.py
figures = load_study("neuron_figures")

# %% tags=["precomputed", "remove-input"]
GRANITE = "ibm-granite/granite-4.0-350m"


def result(name):
    """One table of the book's precomputed study of granite."""
    return stored(f"neurons-{name}", GRANITE)


neurons = result("described").head(200)
figures.circuit_map(neurons, result("clock"), result("heads"))

# %% [markdown] tags=["precomputed"]
# **These are the 200 neurons that matter most for adding.** Granite's later half has 28,672 neurons in
# all. The model works from the top of the picture to the bottom. A neuron's colour says which part of a
# number it deals with: its size, its tens or its last digit. The early neurons follow that part of an
# operand, and the late ones follow that part of the sum. The grey ones tell which operand is the
# larger.
#
# We will find these neurons, say what each one does, and then cut them out of the model. You can
# try them in [the neuron explorer](reference/explorer.md).

# %% [markdown]
# Each block of a transformer has two parts. Its attention *heads* copy from earlier tokens. Its MLP is a
# small network with one hidden layer, whose units are the block's *neurons*.

# %% tags=["remove-input"]
load_study("diagram").transformer({"MLP": "which of its\nneurons add?"})

# %% [markdown]
# ## Finding a planted circuit
#
# To switch a neuron off, we hold it at its mean activation, so that it says the same about every
# prompt. That is called *ablation*. A *circuit* is a small set of neurons that still does the job
# when all the others are ablated.
#
# We cannot try every set, so we learn one. Each neuron gets a *mask* between 0 (at its mean) and 1
# (as it is). We train the masks to keep the answers right, with a penalty on their total. Here is
# that search on a tiny model that we have wired by hand. It says the remainder of a number after
# dividing by 5, and only ten of its 256 neurons take part.

# %%
tiny, planted = study.planted_model(seed)
problems = Prompts({"n": range(100)}, "{n}", lambda row: row.n % 5)
answers = torch.tensor(tokenize(tiny, problems).answer_ids())[:, 0]

means = torch.tensor(activations(tiny, problems, site="neurons").mean(axis=1))
scores = torch.zeros(means.shape, requires_grad=True)  # blocks, neurons
optimiser = torch.optim.Adam([scores], lr=0.2)


def blend(states, rows, layer):
    mask = scores[layer].sigmoid()
    return means[layer] + mask * (states - means[layer])


with tiny.intervene(blend, "neurons", layer=[0, 1]):
    for _ in range(50):
        loss = torch.nn.functional.cross_entropy(logits(tiny, problems), answers)
        optimiser.zero_grad()
        (loss + 0.01 * scores.sigmoid().sum()).backward()
        optimiser.step()

kept = pd.DataFrame(
    np.argwhere(scores.detach().numpy() > 0), columns=["layer", "neuron"]
)
print(f"the mask keeps {len(kept)} neurons; {len(kept.merge(planted))} were planted")

# %% [markdown]
# `rank_neurons` does the same, with one change that is due to
# [Arora et al. (2026)](https://arxiv.org/abs/2609.25518). It has no penalty. Each step draws a
# number $k$ at random, and keeps only the $k$ neurons with the highest scores. So a neuron that
# even the smallest circuits need is pushed to the very top, and the scores become a ranking.

# %%
ranking = rank_neurons(tiny, problems, steps=50, seed=seed)
print(f"of its first ten, {len(ranking.head(10).merge(kept))} are those of our mask")

# %% [markdown] tags=["needs-MLPs-with-neurons"]
# ## A circuit in a real model
#
# We ask "The result of 347 plus 268 is", with operands from 1 to 499. We search the later half of
# the model's blocks (in a large model, the last third), at the token from which it answers.
# **Everything else stays in place**: the earlier blocks, the other tokens, and all the attention
# heads. The search sees only a fixed fifth of the pairs, and we test on others. It takes a few
# minutes, so we use the book's result if it has one.

# %%
lm = load_model(model, revision, device, dtype)
blocks = study.searched_blocks(lm, size)


def sums(split, count):
    return arithmetic_prompts(
        "add", make_pairs("add", count, seed=seed, split=split), template
    )


ranking = stored_for("neurons-ranking", lm, size, template)
if ranking is None:
    count, steps = (4000, 400) if size == "full" else (600, 80)
    ranking = rank_neurons(
        lm, sums("development", count), blocks, steps=steps, seed=seed
    )
circuit = ranking.head(200)

ablation = Ablation(lm, sums("development", 200), blocks, exact_tokens=True)
curve = ablation.curve(sums("test", 100), circuit, [len(circuit)], seed=seed)
record("sums right with a circuit alone", curve, "accuracy", "units", "size")

say(f"The ranking is from {origin(ranking)}.")
show(curve.rename(columns={"size": "kept"}), {"kept": ",", "accuracy": ".0%"})

# %% [markdown]
# `Ablation` keeps the given neurons, and holds the others at their means. A sum counts as right
# only if its answer is the model's first choice among all tokens. The control keeps as many neurons
# in each block, drawn at random.

# %% tags=["remove-input"]
say(figures.verdict(curve))

# %% [markdown] tags=["precomputed"]
# ## When are 200 neurons enough?
#
# From here on we use the book's precomputed study of granite. It searched blocks 14 to 27 on 4,000
# sums, and tested on 1,000 others.

# %% tags=["hide-input", "precomputed"]
plots.size_curves(result("sufficiency"))

# %% [markdown] tags=["precomputed"]
# The mask's first 200 neurons get 95.7% of the sums right, and the whole model gets 99.4%. So the
# 200 are nearly *sufficient*. [Attribution](attribution.ipynb), which judges each neuron apart from
# the others, ranks them much worse. The 200 are also *necessary*. If we ablate only them, the model
# gets no sum right, and if we ablate 200 at random it still gets 90.5%.
#
# But "enough" has conditions. It holds for ablation to the mean, at the last token, for operands
# below 500. Each later row here changes one thing.

# %% tags=["hide-input", "precomputed"]
limits = result("limits").set_index("case")
elsewhere = result("elsewhere").query("test == 'kept'").set_index("prompts")
conditions = {
    "as above": result("sufficiency").replace("learned mask", "ranked"),
    "an operand of 500 or more": limits.loc["an operand of 500 or more"],
    "the prompt “Q: a + b = ”": elsewhere.loc["sums, another template"],
    "ablating at earlier tokens too": limits.loc["from the first operand on"],
    "other neurons from another problem": result("resampled"),
    "subtraction": elsewhere.loc["differences"],
}
rows = []
for condition, table in conditions.items():
    whole = table[table.units == "whole model"].iloc[0]
    alone = table[(table.units == "ranked") & (table.get("size", 200) == 200)].iloc[0]
    rows.append((condition, alone.accuracy, alone.low, alone.high, whole.accuracy))
columns = ["condition", "the 200", "low", "high", "whole model"]
show(pd.DataFrame(rows, columns=columns), {"the 200": ".0%", "whole model": ".0%"})

# %% [markdown] tags=["precomputed"]
# Each row has 300 to 1,000 problems. If we also ablate at every token from the first operand on,
# the 200 get 76%. So other neurons do some of the work there. A mean is also a gentle replacement,
# since it favours no answer. We can instead give the other neurons their activations from a
# different problem, so that they push for its answer. Then the 200 win only 65% of the time.

# %% [markdown] tags=["needs-MLPs-with-neurons"]
# ## What does each neuron compute?
#
# A neuron has one activation for each sum, so we can draw it as a map over $a$ and $b$. Move the
# slider through four of the circuit's neurons. A name such as 23.1612 means neuron 1612 of block 23.

# %% tags=["hide-input"]
measured = stored_for("neurons-activations", lm, size, template)
if measured is None:
    measured = study.circuit_activations(lm, circuit, sums("development", 2000))

labels = {}
for rank in (36, 44, 24, 0):  # their places in the ranking
    if rank < len(circuit):
        labels[rank] = f"{circuit.layer[rank]}.{circuit.neuron[rank]}"
figures.neuron_maps(measured, labels)

# %% [markdown] tags=["default-model"]
# The first is a surprise. Its stripes turn a corner where $a = b$, so it follows neither $a$ nor
# $b$, but whichever is *smaller*. The second is a wave in the sum, of period 100. The third says
# which operand is the larger. The fourth changes slowly, with the size of the numbers.

# %% [markdown]
# To go beyond looking, we write down candidate terms, and let `fit_formulas` choose a few for each
# neuron. It takes one term at a time, always the one that improves the fit most, and scores the
# *formula* on sums that it has not seen. We try two equally long lists of candidates. One has waves
# in the first and the second operand, and the other in the larger and the smaller.

# %%
a, b = measured[["a", "b"]].to_numpy(int).T
values = measured.drop(columns=["a", "b"]).iloc[:, :200]  # sums, neurons
larger = np.maximum(a, b)
smaller = np.minimum(a, b)


def fit_waves(variables):
    terms = {}
    for name, x in variables.items():
        for period in (2, 5, 10, 25, 50, 100, 250, 500, 1000):
            terms[f"cos({name}, {period})"] = np.cos(2 * np.pi * x / period)
            terms[f"sin({name}, {period})"] = np.sin(2 * np.pi * x / period)
    pair = 1000 * larger + smaller  # a + b and b + a are held out together
    return fit_formulas(values, terms, size=8, groups=pair, seed=seed)


by_place = fit_waves({"a": a, "b": b, "a + b": a + b})
by_order = fit_waves({"larger": larger, "smaller": smaller, "a + b": a + b})
for rank, name in list(labels.items())[:2]:
    print(name, "starts with", " and ".join(by_order.terms[rank][:2]))

# %% tags=["hide-input"]
scores = {
    "larger, smaller, a + b": by_order.explained,
    "a, b, a + b": by_place.explained,
    "control: shuffled sums": by_order.shuffled,
}
rows = [(name, r2.median(), (r2 > 0.5).sum()) for name, r2 in scores.items()]
columns = ["waves in", "variance explained (median)", "neurons over 50%"]
show(pd.DataFrame(rows, columns=columns), {"variance explained (median)": "z.0%"})
say(
    f"These are {values.shape[1]} neurons on {len(values):,} sums, from {origin(measured)}."
)

# %% [markdown] tags=["default-model"]
# Eight terms describe most of a typical neuron, and the list with the larger and the smaller
# operand describes more neurons.

# %% [markdown] tags=["precomputed"]
# The book's study fits formulas of 16 terms, from a longer list. They explain 86% of the median
# neuron's variance.
#
# The periods of a neuron's strongest waves put it in a *group*, which is its colour in the first
# picture. Periods over 150 give a number's *size* (79 neurons). Periods such as 100 and 25 say
# where it lies within its hundred, which we call its *tens* (55 neurons). Periods of 10 or less
# give its *last digit* (54 neurons). The other 12 follow $a - b$, and so tell the operands'
# *order*.

# %% [markdown] tags=["precomputed"]
# ## Two heads sort the operands
#
# Why the larger and the smaller? The operands are at other tokens, so attention heads must bring
# them. To find which, we *patch* a head: while the model adds 200 + 40, one head gets the output
# that it has for 310 + 40. If that head carries the changed operand, the logit of 350 should gain
# on that of 240. We measure this gain as a share of what really changing the operand would give.
#
# In that example the changed operand is the larger. We also patch from 310 + 450 into 200 + 450,
# where it is the smaller. We make the same 32 changes in both roles, half of them in the first
# operand. So a head that merely prefers large numbers, or the first number, would act alike in
# both.

# %% tags=["hide-input", "precomputed"]
heads = result("heads").head(4)
rows = []
for role in ("larger", "smaller"):
    moved = heads[[f"moves_{role}{end}" for end in ("", "_low", "_high")]]
    moved = moved.set_axis(["moved", "low", "high"], axis=1)
    name = "head " + heads.layer.astype(str) + "." + heads["head"].astype(str)
    rows.append(moved.assign(role=role, name=name))
figure = figures.dots(pd.concat(rows), "moved", "answer moved (%)", "name", "role")
figure.update_layout(legend_title={"text": "changed operand", "side": "top"})

# %% [markdown] tags=["precomputed"]
# These are the four strongest of the 224 heads in blocks 14 to 27. **Head 4 of block 23 carries an
# operand only when it is the larger, and head 11 only when it is the smaller.** Each moves the
# model's preference 92% of the way to the changed sum. On sums in either order, they give 96% and
# 87% of their attention to that operand.
#
# ## Sixteen neurons add the angles
#
# Where does a wave in $a + b$ first appear? For each block's attention and MLP, we measure how much
# of the output is such waves, of periods 100, 50, 10 and 5.

# %% tags=["hide-input", "precomputed"]
sources = result("sources").replace("mlp", "MLP")
figure = plots.by_layer(sources, "variance in waves of a + b (%)", "site", "share")
figure.update_layout(xaxis_title="block", yaxis_range=[-5, 45])

# %% [markdown] tags=["precomputed"]
# There is none until the MLP of block 24. (A fit to mere noise scores a little below zero on
# held-out sums.) The attention of block 27 brings such waves too, as strongly as its MLP. They come
# from other tokens, so the model also adds somewhere outside our circuit.
#
# How can an MLP add two angles? Each of granite's neurons has two inputs, called its *gate* and its
# *up*. Its output is their product, $\operatorname{silu}(\text{gate}) \times \text{up}$. Silu is a
# smooth ramp, which bends a wave but keeps its period. On a clock of period 100, the larger operand
# has the angle $\alpha = 2\pi \times \text{larger} / 100$, and the smaller has $\beta$. Suppose
# that one input is $\cos\alpha$, and the other is $\cos\beta$. Then a school identity does the
# rest:
#
# $$\cos\alpha \, \cos\beta = \tfrac12 \cos(\alpha + \beta) + \tfrac12 \cos(\alpha - \beta).$$
#
# This is the *Clock* account of addition ([Kantamneni and Tegmark,
# 2025](https://arxiv.org/abs/2502.00873)). To test it, we take every neuron with a strong wave in
# $a + b$ of period 100 (the tens), or 10 or 5 (the last digit). (That need not be its strongest wave,
# so it may have another colour in the first picture.) It may have *made* that wave, by the identity,
# from the operands' waves in its inputs. Or the sum's wave was already in its inputs, and it only
# *passed it on*.
#
# To tell which, we fit waves to the neuron's two inputs, and work out the wave in $a + b$ that each
# route would give. The table gives that wave as a share of the one in the neuron's real output. It is
# an estimate, so it can come out a little too large.

# %% tags=["hide-input", "precomputed"]
waves = result("clock").query("strong and period != 50")
groups = np.where(waves.period == 100, "tens", "last digit")
rows = []
for (group, block), some in waves.groupby([groups, "layer"]):
    weights = some.sum_amplitude**2  # a stronger wave counts for more
    shares = np.average(some[["product", "passed_on"]], axis=0, weights=weights)
    rows.append((group, block, some["rank"].nunique(), *shares))
columns = ["wave of the", "block", "neurons", "made", "passed on"]
table = pd.DataFrame(rows, columns=columns).sort_values(columns[:2], ascending=[0, 1])
show(table, {"made": "z.0%", "passed on": "z.0%"})

# %% [markdown] tags=["precomputed"]
# **Six neurons of block 24 add the tens in this way, and ten of block 26 add the last digits.** The
# identity predicts nearly all of their wave in the sum. As a control, we pair their gates with other
# neurons' ups, and then the identity predicts almost nothing. The sixteen also have a wave in the
# operands' difference, which is the identity's useless second term.
#
# The table's other neurons only pass the wave on. Size needs no product, because a slow wave is
# close to a straight line, and two lines can simply be added.
#
# Does the model need these sixteen? We ablate them in the *whole* model, and see which part of the
# answer goes wrong. The size counts as right if the answer is within 50 of the sum. The tens count as
# right if the answer's last two digits, read as a number, are within 5 of the sum's. So for 615, the
# answer 625 has only its tens wrong, and 618 only its last digit.
#
# Two controls ablate as many neurons of the same block, drawn at random for each problem. One draws
# them from the rest of the circuit, and one from the whole block.

# %% tags=["hide-input", "precomputed"]
adding = result("adding").query("part != 'whole answer'")
names = {
    "nothing": "none ablated",
    "adding": "without block {0}'s {1} stars",
    "others of the circuit": "without {1} other circuit neurons",
    "any of the block": "without {1} at random",
}
cases = [names[row.units].format(row.block, row.neurons) for row in adding.itertuples()]
figures.parts(adding.assign(case=cases))

# %% [markdown] tags=["precomputed"]
# Without the stars of block 24, the tens are right in only 44% of 1,000 sums, and the last digit still
# in 99%. Without those of block 26 it is the other way round: 94% and 48%. So they do much of the
# adding, but not all. We have not traced the rest.
#
# Random neurons of the block change almost nothing. The rest of the circuit matters too, but for
# different parts of the answer. Without six others in block 24, the tens stay right in 98%. Without ten
# others in block 26, the last digit stays right in 95%.
#
# ## Three groups write the answer
#
# If the groups do what their names say, then ablating one should spoil only its own part of the
# answer. Here we start from the 200 alone.

# %% tags=["hide-input", "precomputed"]
without = result("groups").query("part != 'whole answer' and group != 'order'")
cases = np.where(
    without.units == "random",
    "without " + without.neurons.astype(str) + " at random",
    "without the group for " + without.group,
)
figures.parts(without.assign(case=np.where(without.neurons, cases, "none ablated")))

# %% [markdown] tags=["precomputed"]
# Without a group, its own part is right in 27% of the sums or fewer, and the other two parts in 86%
# or more. Ablating as many neurons at random spoils every part at once.
#
# A stricter test predicts a *new* answer. We give one group the activations that it has for another
# sum. Suppose that the model should answer 615, and the other sum is 342.
#
# - With the **size** of 342, it should keep its ending and move as near to 342 as it can: 315.
# - With the **tens** of 342, it should keep the 6 and the 5, and end as near to 42 as it can: 645.
# - With the **last digit** of 342, it should give the nearest number that ends in 2: 612.
#
# We count only cases in which this *hybrid* is neither of the two sums, about 870 for each group.

# %% tags=["hide-input", "precomputed"]
hybrids = result("hybrids").set_index(["units", "group"])
table = hybrids.loc["the group", ["hybrid", "low", "high"]]
table["random neurons"] = hybrids.hybrid["random"]
table = table.reset_index().rename(columns={"hybrid": "says the hybrid"})
show(table, {"says the hybrid": ".0%", "random neurons": ".0%"})

# %% [markdown] tags=["precomputed"]
# More often than not, the model says exactly the hybrid, out of a thousand possible answers. With as
# many random neurons from the other sum, it hardly ever does. The groups are not wholly independent,
# though, and the prediction is weakest for the tens.
#
# ## Cutting the adder out
#
# If the account is right, the neurons after the two heads should add with no transformer around them.
# So we drop the circuit's neurons before block 23, and fill their places from further down the ranking.
# That makes 200 again: the 174 in the first picture that lie below the heads, and 26 new ones. They
# keep granite's own weights.
#
# All else that feeds them is replaced by two look-up tables, one for the larger operand and one for
# the smaller. For 347 + 268, a neuron's gate gets one number from row 347 of the first table, one
# from row 268 of the second, and the outputs of the earlier neurons. Its up is made in the same
# way. Each neuron then raises or lowers the logits of 0 to 999, and the highest logit is the
# answer.
#
# The rest of the model adds to those logits too, so a row also holds a contribution to each logit. We fit
# the tables' entries to what the rest of granite really supplies, on many sums. Neither table sees both
# operands, so neither can hold a sum, and any adding is the neurons' work. This *cut-out* is one page
# of NumPy, which runs on [the first page](index.ipynb) of this book too.

# %% tags=["precomputed"]
adder = load_study("cut_out_network").adder  # book/adder/adder.py
group_of = adder.load("add")["group"]

print("347 + 268 =", adder.answer(347, 268))
for group in ("size", "tens", "last digit"):
    answer = adder.answer(347, 268, off=group_of == group)
    print(f"without the group for {group}: {answer}")

# %% [markdown] tags=["precomputed"]
# Each group takes its own part of the answer with it. Here is the cut-out on 2,000 sums that it was
# not fitted on, in either order.

# %% tags=["hide-input", "precomputed"]
scores = stored("cut-out-scores", GRANITE).query("problems == 'held out'")
ranked = scores.query("neurons == 'ranked' and count == 200")
cases = {
    "granite itself": scores.query("neurons == 'whole model'"),
    "the cut-out": ranked.query("shipped"),
    "with the operands unsorted": ranked.query("not shipped"),
    "200 random neurons": scores.query("neurons == 'random'"),
    "the tables alone": scores.query("neurons == 'none'"),
}
table = pd.concat(cases, names=["adder"]).reset_index()
show(table[["adder", "accuracy", "low", "high"]], {"accuracy": ".1%"})

# %% [markdown] tags=["precomputed"]
# **The cut-out gets 99.4% right, about as many as granite itself.** That beats the circuit inside the
# model. The cut-out always sorts rightly, and its tables keep what the ablated neurons knew about each
# single operand. But the tables alone get almost no sum right. With tables for the first and the second
# operand, unsorted, the cut-out does badly. So the sorting matters.
#
# Is the cut-out *faithful*, or does it get its answers in some other way than granite? We ablate the
# same neurons in it and in the whole model, on 1,000 sums, and see whether they fail alike.

# %% tags=["hide-input", "precomputed"]
right = stored("cut-out-faithfulness", GRANITE)
right = right.query("units == 'the set' and part == 'whole answer'")
right = right.pivot(index="off", columns="system", values="accuracy")
same = stored("cut-out-agreement", GRANITE).set_index("off").drop("nothing")
same = same.query("units == 'the set' and against == 'whole model' and sums == 'wrong'")
table = pd.DataFrame(
    {
        "granite right": right["whole model"],
        "cut-out right": right["cut-out"],
        "same error": same.same,
        "by chance": same.chance,
    },
    index=same.index.rename("ablated"),
)
table.index = table.index.str.replace("adding, ", "stars of ")
show(table.reset_index(), dict.fromkeys(table, ".0%"))

# %% [markdown] tags=["precomputed"]
# Both lose most of their sums, and the cut-out a few more. Where granite is now wrong, the cut-out
# gives the very same wrong number in 34% to 60% of the cases. If its errors were shuffled among those
# sums, it would do so in 8% to 20%. So it fails in granite's way, though not sum for sum.

# %% [markdown] tags=["precomputed"]
# ## Why does it ever go wrong?
#
# Granite gets [0.6% of all sums wrong](arithmetic.ipynb). Of those errors, 69% lie in just 6% of the
# sums, whose operands are both 300 or more, less than 100 apart, and have the smaller first. Close
# numbers are hard to sort, though we do not know why one order is the harder. If the two heads blur the
# operands, everything after them adds the wrong waves.
#
# We call a problem *blurred* if either head gives the wrong operand over 20% of the attention that it
# pays to operands. That is so in 59% of 150 wrong sums, and in 2% of 150 sums at random. A stricter
# control takes sums that are as hard: close neighbours of the wrong ones, which the model gets right.
# There it is 31% of 131 right sums. So blurring goes with errors, but does not always end in one.
#
# To show a cause, we try to fix a larger sample of wrong answers. We can give one group of neurons its
# activations from another problem with the same answer, which the model gets right. Or we can give the
# two heads their outputs from $b + a$, since the model gets 90% of these problems right in that order.
# The control moves the operands' embeddings a little, at random. We sort the wrong answers by what they
# are off by: whole hundreds, other whole tens, or anything else.

# %% tags=["hide-input", "precomputed"]
errors = result("errors")
treatments = {
    "size": "new activations for size",
    "tens": "new activations for tens",
    "last digit": "new activations for last digit",
    "the two heads, from b + a": "the two heads, from b + a",
    "embeddings moved at random": "control",
}
slips = {"hundreds": "off by hundreds", "tens": "by tens", "other": "otherwise"}
rows = []
for column, name in treatments.items():
    for slip, label in slips.items():
        is_fixed = errors[column][errors.slip == slip]
        rows.append({"case": name, "slip": label, **share(is_fixed, name="fixed")})
figures.dots(pd.DataFrame(rows), "fixed", "wrong sums made right (%)", "case", "slip")

# %% [markdown] tags=["precomputed"]
# The model is [unsure of most of its wrong
# answers](arithmetic.ipynb#does-the-model-know-when-it-is-wrong), so even the control fixes 45% of
# these 554. But each kind of error has its group, which fixes 82% to 92% of that kind. **The two
# heads' outputs from $b + a$ fix 87% of all the errors.** They do least for errors of whole
# hundreds, whose cause we have not found.
#
# <details><summary>Could a cut-out make these errors too?</summary>
#
# Ours sorts perfectly, and gets 88% of granite's wrong sums
# right. So we let each table see a blend of both operands, as its head does. With granite's measured
# attention, the cut-out then gives granite's own wrong answer in 26% of 394 wrong sums, up from 5%.
# With attention that is itself predicted from tables, it does so in 19%, but it also gets 1.1% of the
# right sums wrong. Most of its errors would then not be granite's, so we left the heads out.
#
# </details>
#
# ## Checks, and other models
#
# **Could the mask have made it up?** A search with thousands of free choices might build a circuit that
# the model does not use. Two other seeds find 92% and 93% of the same 200 neurons. But the same search,
# aimed at the wrong answer $a + b + 10$, finds 200 neurons that give it for 40% of the sums. So a mask
# has real power to bend an answer. But the true circuit is right more than twice as often. And it
# passes the tests of heads, stars and groups above, for which no mask was trained.
#
# **Do other models have such a circuit?** We ran a shorter search in two more. SmolLM2 writes digit
# by digit, so we ablate before each digit.

# %% tags=["hide-input", "precomputed"]
rows = []
for name in stored_models("neurons-sufficiency"):
    alone = stored("neurons-sufficiency", name)
    removed = stored("neurons-necessity", name)
    cases = {
        "whole model": alone.query("units == 'whole model'"),
        "200 kept": alone.query("units == 'learned mask' and size == 200"),
        "800 kept": alone.query("units == 'learned mask' and size == 800"),
        "800 kept at random": alone.query("units == 'random' and size == 800"),
        "200 ablated": removed.query("units == 'ranked'"),
        "200 ablated at random": removed.query("units == 'random'"),
    }
    run = name.split("/")[-1]
    rows += [some.assign(case=case, run=run) for case, some in cases.items()]
figures.dots(pd.concat(rows), "accuracy", "sums right (%)", "case", "run")

# %% [markdown] tags=["precomputed"]
# In all three models, ablating 200 chosen neurons ends their adding, and ablating 200 at random does
# not. But in the other two, those 200 alone get only 41% and 60% of the sums right. A longer search
# might find better ones.
# <details><summary>Does SmolLM3 sort its operands, and can its adder be cut out?</summary>
#
# **SmolLM3 sorts its operands too.** We fit look-up tables to each block's state, once for sorted
# operands and once for unsorted ones. At its block 20, tables for the larger and the smaller operand
# explain 78% of the variance of the last token's state, and tables for the first and the second only
# 52%. In granite, the sorted tables begin to fit better at block 23, where its two heads are.
#
# But SmolLM3's errors depend less on the order. Take the sums that are wrong in one order only. In
# granite, 95% of 1,373 are wrong with the smaller operand first. In SmolLM3, 62% of 168 are. (It hardly
# errs on our sentence, so we gave it the poor prompt `#347+268=`.)
#
# SmolLM3's cut-out is only half a success. With 800 neurons it gets 52% of 400 held-out sums right, and
# with 800 random ones none. It had a shorter search and fewer sums to fit than granite's, so a better
# one may exist.
#
# </details>

# %% [markdown]
# ## What others have found
#
# Circuits for adding have been found in larger models.
# [Nikankin et al. (2025)](https://arxiv.org/abs/2410.21272) kept 3,200 neurons in the later half of
# Llama 3 8B, and it could still add. [Baeumel et al. (2025)](https://arxiv.org/abs/2508.02513) found
# separate groups of neurons for the units, the tens and the hundreds, and changed one digit of an
# answer by intervening on its group. [Feucht et al. (2026)](https://arxiv.org/abs/2605.01148) found
# 28 neurons in one block of Llama 3.1 8B that add waves, in one cluster for each period.
#
# ## Summary

# %% [markdown] tags=["precomputed"]
# - A learned mask finds 200 neurons that get 95.7% of granite's sums right. That holds at the last
#   token, for operands below 500, and with the others at their means.
# - Two heads sort the operands. Sixteen neurons multiply their waves, which adds the angles, though
#   some of the adding is done elsewhere. Three groups then write the sum's size, its tens and its last
#   digit.
# - Cut out of the model and fed by two tables, the neurons still add, and they fail much as granite
#   does.
# - Most wrong sums go wrong at the two heads, on operands that are large and close.

# %% [markdown]
# - A learned mask ranks neurons by how much the answer needs them. Test the first few on other problems,
#   beside as many random ones.
# - A formula of a few waves says what a neuron responds to. Only an intervention shows what it is for.
#
# To take your own model's circuit apart, run `numlib measure neurons neuron_account --model` with its
# name. The [next chapter](slide_rule.ipynb) turns from sums to products.
#
# ## Exercises
#
# 1. Raise the penalty in the first search to 1. How many planted neurons are kept, and which
#    problems go wrong?
# 2. Use `ablation.remove` on the first 10 neurons of `circuit`, and then on the first 50. How few
#    does it take to halve the accuracy?
# 3. Give `fit_waves` the variable $a - b$ too. Which neurons gain most, and in which blocks are they?

# %% [markdown] tags=["precomputed"]
# 4. Switch off the cut-out's neurons one at a time, with `off=[0]`, `off=[1]` and so on. Which one
#    matters most?
# 5. `Ablation(lm, prompts, site="heads")` ablates heads. Remove head 11 of block 23, and look at
#    the wrong answers. What has the model lost?
