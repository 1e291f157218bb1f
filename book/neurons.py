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
# angles on their clocks. The last neurons write out the answer's rough size, its tens and its last digit.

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
from numlib.storage import stored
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
# `rank_neurons` trains such a mask for many sizes of circuit at once, after [Arora et al.
# (2026)](https://arxiv.org/abs/2609.25518). So it returns a ranking, with the most needed neuron first.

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
# `Ablation` keeps the given neurons, and holds the others at their means. The control keeps as many
# neurons in each block, drawn at random.

# %% tags=["remove-input"]
say(figures.verdict(curve))

# %% [markdown] tags=["precomputed"]
# The book's precomputed study of granite tries circuits of many sizes, on 1,000 new sums.

# %% tags=["remove-input", "precomputed"]
plots.size_curves(result("sufficiency"))

# %% [markdown] tags=["precomputed"]
# The mask's first 200 neurons get 95.7% of the sums right, and the whole model gets 99.4%. So the
# 200 are nearly *sufficient*. [Attribution](attribution.ipynb), which judges each neuron apart from
# the others, ranks them much worse. The 200 are also *necessary*. If we ablate only them, the model
# gets no sum right, and if we ablate 200 at random it still gets 90.5%.
#
# This holds for our prompt and our range of operands. And a mean is a gentle replacement, since it
# favours no answer. If the other neurons get their activations from a different sum, and so push for
# its answer, the 200 win only 65% of the time.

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
# The book's study does the same with a longer list, which also has waves in $a - b$. The periods of a
# neuron's strongest waves then put it in a *group*, which is its colour in the first picture. Periods
# over 150 give a number's *size* (79 neurons). Periods such as 100 and 25 say where it lies within its
# hundred, which we call its *tens* (55 neurons). Periods of 10 or less give its *last digit* (54
# neurons). The other 12 follow $a - b$, and so tell the operands' *order*.

# %% [markdown] tags=["precomputed"]
# ## Two heads sort the operands
#
# Why the larger and the smaller? The operands are at other tokens, so attention heads must bring
# them. To find which, we *patch* a head: while the model adds 200 + 40, one head gets the output
# that it has for 310 + 40. If that head carries the changed operand, the logit of 350 should gain
# on that of 240. We measure this gain as a share of what really changing the operand would give.
#
# In that example the changed operand is the larger. We also patch from 310 + 450 into 200 + 450,
# where the same operand is the smaller. We make the same 32 changes in both roles.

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
# These are the four strongest heads in the model's later half. **Head 4 of block 23 carries an
# operand only when it is the larger, and head 11 only when it is the smaller.** Each moves the
# model's preference 92% of the way to the changed sum.
#
# ## Sixteen neurons add the angles
#
# After those heads, the last token holds a wave in each operand. How can a neuron turn the two into a
# wave in their sum? Each of granite's neurons has two inputs, called its *gate* and its *up*, and it
# *multiplies* them. (The gate first goes through a smooth ramp, which bends a wave but keeps its period.)
#
# On a clock of period 100, the larger operand has the angle $\alpha = 2\pi \times \text{larger} / 100$,
# and the smaller has $\beta$. Suppose that one input is $\cos\alpha$, and the other is $\cos\beta$. Then
# a school identity does the rest:
#
# $$\cos\alpha \, \cos\beta = \tfrac12 \cos(\alpha + \beta) + \tfrac12 \cos(\alpha - \beta).$$
#
# The first term is a wave in $a + b$, and the second is a by-product. This is the *Clock* account of
# addition ([Kantamneni and Tegmark, 2025](https://arxiv.org/abs/2502.00873)), and [the first
# page](index.ipynb) draws it for a real neuron. To test it, we fit waves to each neuron's two inputs. The
# identity then says how strong a wave in $a + b$ its output should have.
#
# **Six neurons of block 24 add the tens in this way, and ten of block 26 add the last digits.** They are
# the stars of the first picture. In each, the predicted wave is over nine tenths as high as the measured one.
# If we pair their gates with other neurons' ups, it is under a tenth as high. Size needs no such neurons,
# because a slow wave is close to a straight line, and two lines can simply be added.
#
# Does the model need these sixteen? We ablate them in the *whole* model, and see which part of the
# answer goes wrong. For the sum 615, the answer 315 has only its size wrong, 645 only its tens, and 618
# only its last digit. The controls ablate as many neurons of the same block, drawn at random from the
# rest of the circuit or from the whole block.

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
# in 99%. Without those of block 26 it is the other way round: 94% and 48%. The controls leave the
# stars' part of the answer nearly intact. So the stars do much of the adding, but not all. We have not
# traced the rest.
#
# ## Three groups write the answer
#
# If the groups do what their names say, then ablating one should spoil only its own part of the
# answer. Here we keep only the 200, and then ablate one group too. The control ablates as many of the
# 200 at random.

# %% tags=["hide-input", "precomputed"]
without = result("groups").query("part != 'whole answer' and group != 'order'")
cases = np.where(
    without.units == "random",
    "without " + without.neurons.astype(str) + " at random",
    "without the group for " + without.group,
)
figures.parts(without.assign(case=np.where(without.neurons, cases, "all 200")))

# %% [markdown] tags=["precomputed"]
# Without a group, its own part is right in 27% of the sums or fewer, and the other two parts in 86%
# or more. Ablating as many neurons at random spoils every part at once.
#
# We can even write a new answer. Suppose that the model should say 615, and we give the tens group the
# activations that it has for a sum of 342. The model should then keep the 6 and the 5, and say 645. For
# each of the three groups, it says exactly such a *hybrid* in more than half of about 870 cases. With as
# many random neurons from the other sum, it hardly ever does.
#
# ## Cutting the adder out
#
# If the account is right, the neurons after the two heads should add with no transformer around them.
# In the first picture, 174 lie below the heads. We add the next 26 from those blocks in the ranking, so
# that the new set is as large as the circuit. They all keep granite's own weights.
#
# All the rest of the model is replaced by two look-up tables, one for the larger operand and one for
# the smaller. A row holds a number for each neuron's gate and up. For 347 + 268, a neuron's inputs are
# the sum of row 347 of the first table, row 268 of the second, and what the earlier neurons send it.
# Each neuron then raises or lowers the logits of 0 to 999, and the highest logit is the answer.
#
# We fit the tables to what the rest of granite really supplies to these neurons and to the logits.
# Neither table sees both operands, so neither can hold a sum. This *cut-out* is one page of NumPy, which
# runs on [the first page](index.ipynb) of this book too.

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
# model, since the tables keep what the ablated neurons knew about each single operand. But the tables
# alone get almost no sum right. And with tables for the first and the second operand, unsorted, the
# cut-out does badly. So the sorting matters.
#
# Does it get its answers in granite's way? We ablate the same stars or group in both, on 1,000 sums.
# Where granite is then wrong, the cut-out gives the very same wrong number in 34% to 60% of the cases.
# By chance it would do so in 8% to 20%. So it fails much as granite does, though not sum for sum.

# %% [markdown] tags=["precomputed"]
# ## Why does it ever go wrong?
#
# Granite gets [0.6% of all sums wrong](arithmetic.ipynb). Of those errors, 69% lie in just 6% of the
# sums, whose operands are both 300 or more, less than 100 apart, and have the smaller first. Close
# numbers are hard to sort, though we do not know why one order is the harder. If the two heads blur the
# operands, everything after them adds the wrong waves.
#
# To test that, we take 554 wrong sums. If we ask them as $b + a$, the model gets 90% of them right. So we
# ask $a + b$ again, but patch in what the two heads give for the other order. The control instead moves the
# operands' embeddings a little, at random. We split the wrong answers by what they are off by.

# %% tags=["hide-input", "precomputed"]
errors = result("errors")
treatments = {
    "the two heads, from b + a": "the two heads, from b + a",
    "embeddings moved at random": "control",
}
slips = {"hundreds": "off by hundreds", "tens": "off by tens", "other": "off otherwise"}
rows = []
for column, name in treatments.items():
    for slip, label in slips.items():
        is_fixed = errors[column][errors.slip == slip]
        rows.append({"edit": name, "slip": label, **share(is_fixed, name="fixed")})
figures.dots(pd.DataFrame(rows), "fixed", "wrong sums made right (%)", "slip", "edit")

# %% [markdown] tags=["precomputed"]
# The model is [unsure of most of its wrong
# answers](arithmetic.ipynb#does-the-model-know-when-it-is-wrong), so even the control fixes 45% of
# them. **The two heads' outputs from $b + a$ fix 87%.** They do least for errors of whole
# hundreds, whose cause we have not found.
#
# ## Two doubts
#
# **Could the mask have made it up?** A search with thousands of free choices might build a circuit that
# the model does not use. Indeed the same search, aimed at the wrong answer $a + b + 10$, finds 200
# neurons that give it for 40% of the sums. But the true circuit is right more than twice as often, and
# two other seeds find 92% and 93% of its neurons. And the mask was never trained to give neurons that each
# spoil just one part of the answer.
#
# **Do other models have such a circuit?** In part. We ran a shorter search in SmolLM2-360M and SmolLM3-3B.
# Ablating 200 chosen neurons ends their adding too, and ablating 200 at random does not. But those 200
# alone get only 41% and 60% of the sums right. A longer search might find better ones.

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
# - A learned mask finds 200 neurons that get 95.7% of granite's sums right, with the others at their
#   means.
# - Two heads sort the operands. Sixteen neurons multiply their waves, which adds the angles, though
#   some of the adding is done elsewhere. The three groups write the sum's size, its tens and its last
#   digit.
# - Cut out of the model and fed by two tables, the neurons still add, and they fail much as granite
#   does.
# - Most wrong sums go wrong at the two heads, on operands that are large and close.

# %% [markdown]
# - A learned mask ranks neurons by how much the answer needs them. Test the first few on other problems,
#   beside as many random neurons.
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
