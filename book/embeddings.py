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

# %% [markdown] tags=["compared"]
# # Number embeddings
#
# A language model holds a small number as a learned vector, its *embedding*. **Do those vectors know
# anything about numbers?**

# %% [markdown] tags=["default-model"]
# They do. In granite, the small model that this book studies, numbers that are close in value have
# similar vectors, and so do numbers that end in the same digit.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"  # a hub id, a folder, or a file of vectors
revision = None
device = "auto"  # these two matter only where a model has to be run
dtype = "auto"
seed = 0

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from numlib import NotApplicable, plant_digits, plant_embeddings, plots
from numlib.geometry import principal_components
from numlib.runs import begin, literal, load_numbers, load_study, record, say, show
from numlib.stats import share

begin(model=model, revision=revision, device=device, dtype=dtype, seed=seed)

emb = load_numbers(model, revision, device=device, dtype=dtype)
plots.similarity(emb).update_layout(height=400)

# %% [markdown]
# Each cell compares the vectors of two numbers, for the first 130. The brighter it is, the more they
# point the same way. The measure is the cosine of their angle, after subtracting the mean of all the
# vectors.

# %% [markdown] tags=["default-model"]
# The bright band along the diagonal says that neighbours are alike. The thin lines parallel to it
# say that a number also resembles those ten, twenty and thirty away. The large squares are
# families: the numbers of one digit, of two and of three.

# %% [markdown]
# ## Where the vectors come from

# %% [markdown] tags=["language-model"]
# To a model, 347 is a piece of text like any other. A *tokenizer* cuts the text into pieces, called
# *tokens*, and the model looks up each token's embedding in a table. The vectors then pass through a
# stack of *blocks*, which work out the next token. This chapter is about the table alone, which is lit
# below.

# %% tags=["language-model", "remove-input"]
load_study("diagram").transformer({"embeddings": None})

# %% [markdown] tags=["language-model"]
# The table starts as noise, and nothing tells the model that 347 has anything to do with 348. Any
# order in it was learned from text.
#
# Only a number that is one token has an embedding. Some tokenizers keep every number up to 999 whole,
# and some keep the common ones. Others spell out each digit, so their table has nothing for 347. To
# study a model of that kind, we [take a vector from further
# in](reference/probing.md#which-tokens-are-read), after it has read the whole number.

# %% tags=["remove-input"]
absent = np.ptp(emb.values) + 1 - len(emb)
if absent:
    plots.coverage(emb).show()
say(
    f"{literal(emb.source)} has a vector of {emb.vectors.shape[1]} dimensions for each of",
    f"**{len(emb)} values** from {emb.values[0]} to {emb.values[-1]}.",
    f"Another {absent} values in that range have none." if absent else "",
    f"The tokenizer splits {len(emb.left_out)} values." if emb.left_out else "",
    "The model is *tied*: it also uses these vectors to score its output."
    if emb.tied
    else "",
)

# %% [markdown]
# Shaded sentences like that one are written by the chapter's code. To get them for a model of your own,
# change the parameters, which are folded at the top of each chapter.
#
# ## Are neighbours really alike?
#
# Eyes find patterns in anything, so we count. For each number we find the most similar vector, and
# ask whether it belongs to a value within 10.
#
# We count again on two *controls*, which show what simpler explanations would give. The first is the same
# vectors, shuffled among the values. The second is a *digit lookup*, which has one random vector for
# each digit in each place. Its 347 is the vector for three hundreds, plus that for four tens, plus
# that for seven units, plus some noise. So it knows how numbers are written, and nothing more.


# %%
def near_in_value(table):
    """For each number: is its most similar vector that of a value within 10 of it?"""
    rows = table.vectors - table.vectors.mean(axis=0, dtype=float)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)
    cosines = rows @ rows.T
    np.fill_diagonal(cosines, -1)
    return abs(table.values[cosines.argmax(axis=1)] - table.values) <= 10


lookup = plant_digits(width=emb.vectors.shape[1], values=emb.values, seed=seed)
tables = {"real": emb, "shuffled": emb.shuffled(seed), "digit lookup": lookup}

# %% tags=["hide-input"]
counts = [
    {"vectors": name, **share(near_in_value(table), name="near_in_value")}
    for name, table in tables.items()
]
show(pd.DataFrame(counts).rename(columns={"n": "numbers"}), {"near_in_value": ".1%"})

# %% [markdown] tags=["default-model"]
# **For 97% of numbers, the most similar vector belongs to a near neighbour.** The shuffled vectors give
# 1%, and the digit lookup 38%. So granite does more than count the digits that two numbers share. It
# could still be going by the digits alone, if the first digits counted most. [A later
# chapter](extrapolation.ipynb) has a test that the digits alone cannot pass.

# %% [markdown]
# ## What a clock looks like
#
# What could make numbers ten apart alike? Think of a *clock* whose hand goes round once every $T$
# numbers. For the number $n$, its tip is at
#
# $$\left(\cos\frac{2\pi n}{T},\ \sin\frac{2\pi n}{T}\right).$$
#
# A clock of *period* $T = 10$ shows the last digit, and one of period 100 shows the last two. Each
# of the tip's two coordinates rises and falls with $n$ as a wave.
#
# Before we look for clocks in a model, we practise on vectors whose answer we know. We *plant* those
# two clocks, and a straight line for size, in random directions of a 64-dimensional space, and add
# noise. Then we apply *principal component analysis* (PCA), which finds the directions in which the
# vectors vary most. It is never told which vector belongs to which number.

# %%
planted = plant_embeddings(periods=(10, 100), noise=0.05, trend=2.0, seed=seed)
plots.components(principal_components(planted, n=6))

# %% [markdown]
# Each panel is one direction, or *component*, and its heading gives its share of the variance. A dot
# shows how far one number's vector lies along that direction.
#
# PCA has found all that we planted. The first component is the line, the next four are the clocks'
# waves, and the sixth is noise. But the two clocks are equally strong, so it has mixed them. The
# visible swings have period 100. The wave of period 10 is too fast to follow at this scale, so it shows
# as a thickening of those curves. Drag across a panel to zoom in on it.
#
# ## The main directions
#
# Now the model's own vectors, which our tables call *real*. The picture follows Figure 3 of
# [Kadlčík et al. (2025)](https://arxiv.org/abs/2506.08966), a study of number embeddings. The next
# chapters follow it too, and call it *the paper*.

# %%
plots.components(principal_components(emb, n=8))

# %% [markdown] tags=["default-model"]
# Over the numbers of three digits, the first three components change slowly: a slope, an arch and one
# long wave. Together they tell a number's rough size. **The next four each have a pattern that repeats
# every hundred numbers, like our planted clock.** In the fourth it is a sawtooth, and in the
# fifth a wave.

# %% [markdown]
# The shuffled control has exactly the same vectors, and so the same shares of variance. Only their
# order is lost, and every pattern goes with it.

# %% tags=["hide-input"]
plots.components(principal_components(emb.shuffled(seed), n=2))

# %% [markdown] tags=["needs-values-that-lie-close-together"]
# ## Are there fast clocks?
#
# A clock of period 10 is too fast to see in those panels, so we count again. Its hand points the same
# way after 10 numbers, and the opposite way after 5. So we correlate each of the first 16 components
# with itself 10 numbers later, and also 5 numbers later.
#
# A slow curve hardly moves in ten numbers, so both of its correlations are high. We count a component
# as a *fast clock* only if it goes away and comes back. Its correlation after 10 numbers must be above
# 0.5, and at least 0.25 higher than after 5. This is a rough test, which a clock for odd and even
# passes too.


# %% tags=["hide-input"]
def repeats(table, step=10):
    """Each component's correlation between the values n and n + step."""
    found = principal_components(table, n=16)
    scores = found.scores[:, found.explained > 1e-9]
    earlier = scores[np.isin(table.values + step, table.values)]
    later = scores[np.isin(table.values - step, table.values)]
    pairs = zip(earlier.T, later.T, strict=True)
    return np.array([np.corrcoef(a, b)[0, 1] for a, b in pairs])


if min(np.isin(emb.values + step, emb.values).sum() for step in (5, 10)) < 10:
    raise NotApplicable("Fewer than ten pairs of these values lie 5 or 10 apart.")

rows = []
for data, table in {"real": emb, "permuted": emb.shuffled(seed)}.items():
    after_ten = repeats(table, 10)
    repeating = abs(after_ten) > 0.5
    turning = (after_ten > 0.5) & (after_ten - repeats(table, 5) > 0.25)
    rows.append((data, len(after_ten), repeating.sum(), turning.sum()))
counts = pd.DataFrame(rows, columns=["data", "n", "repeat_after_10", "turn_within_10"])

record("components that repeat after 10", counts, "repeat_after_10", "data")
record("components that turn within 10", counts.head(1), "turn_within_10")
headings = {"data": "vectors", "n": "components", "turn_within_10": "fast clocks"}
show(counts[list(headings)].replace("permuted", "shuffled").rename(columns=headings))

# %% [markdown] tags=["default-model"]
# **Of granite's first 16 components, 6 hold a fast clock.** After shuffling, none does.

# %% [markdown] tags=["needs-whole-numbers"]
# ## A closer look
#
# To see a fast clock, zoom in. Here is one component at a time. A dot's height, or *score*, is how far
# the number's vector lies along it, and the colour is the number's last digit. Move the slider. A fast
# clock shows as a zigzag that repeats with the colours.

# %% tags=["hide-input"]
plots.component_browser(principal_components(emb, n=16), first=100).show()

# %% [markdown] tags=["default-model"]
# The first component mostly falls with size, though even it jumps at the multiples of ten. The zigzag is
# clearest in the fourth component and the seventh, where the last digit sets more than half of the
# variance.

# %% [markdown]
# ## Summary

# %% [markdown] tags=["default-model"]
# - Granite's embeddings know which numbers are close: 97% are most like a near neighbour.
# - Their main directions are slow curves for size, and waves that repeat as clocks do.

# %% [markdown]
# - Eyes need controls. Shuffled vectors have no order, and a digit lookup has only the notation.
# - PCA finds structure without being told the values, but it mixes waves of equal strength.
#
# The [next chapter](fourier.ipynb) separates the waves, and names their periods.
#
# ## Exercises
#
# 1. Raise the planted `noise` until the clocks vanish from the first six components.
#    Predict first: with more dimensions, say `width=256`, does that happen sooner or later?
# 2. GPT-2 has one token for `"42"` and another for `" 42"`. Load
#    `openai-community/gpt2` with `prefix=" "`, and draw `plots.coverage`. Which numbers keep a token,
#    and why those?
# 3. Change `near_in_value` to ask whether the most similar vector has the same last
#    digit. What should the shuffled control give?
