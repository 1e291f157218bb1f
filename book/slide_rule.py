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
# # The slide rule
#
# A circular slide rule puts each number at the angle of its logarithm. Adding two angles then
# multiplies the numbers. **Does a language model multiply in that way?**

# %% [markdown] tags=["precomputed"]
# Granite does. Its slide rule gives a product's leading digits, and further neurons pick the exact
# integer. Drag a knob to turn a factor *inside the model*, and see what it then says. Turn the other as
# far the opposite way, and the two turns should cancel.

# %% tags=["precomputed", "remove-input"]
from numlib.runs import load_study
from numlib.storage import stored

GRANITE = "ibm-granite/granite-4.0-350m"
load_study("slide_rule_dial").slide_rule(stored("slide-rule-dial", GRANITE))

# %% [markdown] tags=["precomputed"]
# On these dials, going once round multiplies by ten, so 2.2, 22 and 220 all lie at the mark 2.2. The
# third dial lays the two angles end to end. Its long hand points at the product's leading digits: 9.24
# may stand for 92.4 or 924. The answers are real: we made each turn in `granite-4.0-350m`, in steps of
# 18°, and recorded its reply. We chose the six products before we turned them, so you will find misses
# too.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
size = "quick"  # "full" turns 400 products, not 40
device = "auto"
dtype = "float32"
template = None  # a prompt for multiplication, such as "Q: {a} * {b} = "
seed = 0

# %% tags=["hide-input"]
from pathlib import Path

import numpy as np
import pandas as pd

from numlib import plots
from numlib.analysis import fit_formulas
from numlib.models import activations, ask, load_model
from numlib.runs import begin, literal, load_study, origin, record, say, show
from numlib.storage import stored_models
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
products = load_study("products")  # each is a file in book/studies
rule = load_study("slide_rule_waves")
figures = load_study("slide_rule_figures")

# %% [markdown]
# As with addition, we will look for the answer in the neurons of a block's MLP.

# %% tags=["remove-input"]
lit = {"MLP": "does it add\nthe angles?"}
load_study("diagram").transformer(lit, prompt="Q: 22×42=", answer="924")

# %% [markdown]
# ## The turning test
#
# [Addition](neurons.ipynb) uses clocks that go round once for each 10 or 100 that you add. This
# clock runs on the logarithm. Since $\log_{10} 22 = 1.34$, the *angle* of 22 is 0.34 of a circle,
# as is that of 220. A number's *wave* is the cosine and sine of its angle. We also include those of
# twice the angle, which let the wave have a sharper shape.
#
# Take the model's state at the last token of many products, and regress it on the two factors'
# waves. That gives a direction for each cosine and sine. To *turn* a factor, subtract its wave
# along those directions, and add the wave of another angle. The prompt stays as it is.


# %%
def waves(pairs, turns=0):
    angles = 2 * np.pi * (np.log10(pairs) + turns)  # products, 2 factors
    angles = np.hstack([angles, 2 * angles])
    return np.hstack([np.cos(angles), np.sin(angles)])


def wave_directions(pairs, states):
    # Sizes and last digits are fitted too, or the waves would absorb them.
    last_digits = np.eye(10)[pairs % 10].reshape(len(pairs), -1)
    terms = np.hstack([waves(pairs), np.log(pairs), last_digits])
    return np.linalg.lstsq(terms, states)[0][:8]


def turning_edit(directions, pairs, turns):
    return (waves(pairs, turns) - waves(pairs)) @ directions


TURNS = {"none": (0, 0), "opposite ways": (0.25, -0.25), "the same way": (0.25, 0.25)}

# %% [markdown]
# We turn both factors by a quarter of a circle, either *opposite ways* or *the same way*. On a slide
# rule the first cancels, and the second moves the answer half way round.
#
# First we try it on made-up states, in which we have planted the two waves. In place of a model, three
# lines read the two angles and add them. We ask for 12 × 34, which is 408, and which a dial shows as
# 4.1.

# %%
rng = np.random.default_rng(seed)
planted = rng.standard_normal((8, 64))
fit_pairs = products.product_pairs("training", 800 if size == "full" else 200, seed)
noisy_states = waves(fit_pairs) @ planted + rng.normal(0, 0.1, (len(fit_pairs), 64))
directions = wave_directions(fit_pairs, noisy_states)

pair = np.array([[12, 34]])
for name, turns in TURNS.items():
    state = waves(pair) @ planted + turning_edit(directions, pair, turns)
    cosines, sines = (state @ np.linalg.pinv(planted)).reshape(2, 4)
    angle = np.arctan2(sines, cosines)[:2].sum() / (2 * np.pi)
    print(f"{name:>13}: 12 × 34 reads {10 ** (angle % 1):.1f}")

# %% [markdown]
# Opposite turns cancelled. Two quarter turns the same way multiplied 4.1 by $\sqrt{10}$, which
# makes 13, and the dial shows that as 1.3. A model that ignored the waves, or was merely upset by
# the edit, would treat both pairs of turns alike.

# %% [markdown] tags=["needs-a-decoder"]
# ## Turning a real model
#
# We look for the block that adds the angles, which is the one where a wave of the *product* grows
# most. We edit the state just before it, and let the model answer. The control is an
# edit of the same length in a random direction. We split the products by their *value*, so 12 × 34
# and 24 × 17 stay together, and test only on values that the fit has not seen.

# %%
is_vectors = Path(model).expanduser().is_file()
lm = None if is_vectors else load_model(model, revision, device, dtype)
obstacle = figures.obstacle(lm, template)  # such as a model that cannot multiply
pairs = products.product_pairs("test", 400 if size == "full" else 40, seed)
prompts = arithmetic_prompts("mul", pairs, template)
fit_prompts = arithmetic_prompts("mul", fit_pairs, template)


def answers_with(edit, block):
    with lm.intervene(lambda states, rows: states.numpy() + edit[rows], layer=block):
        return ask(lm, prompts, max_new_tokens=5)


if not obstacle:
    states = activations(lm, fit_prompts)  # layers, products, width
    block = rule.adding_block(fit_pairs, states)
    directions = wave_directions(fit_pairs, states[block])
    edits = {name: turning_edit(directions, pairs, TURNS[name]) for name in TURNS}

    lengths = np.linalg.norm(list(edits.values()), axis=2, keepdims=True).max(axis=0)
    noise = rng.standard_normal(edits["none"].shape)
    edits["random edit"] = lengths * noise / np.linalg.norm(noise, axis=1)[:, None]
    with lm.cached():
        answers = {name: answers_with(edit, block) for name, edit in edits.items()}

# %% tags=["remove-input"]
if obstacle:
    say(obstacle)
else:
    shares = figures.shares_right(answers)
    shares.attrs = answers["none"].attrs
    record("products right under the turning test", shares, "right", "edit")
    show(shares, {"right": ".0%"})
    say(
        f"In {origin(shares)}, we edited before block {block}.", figures.verdict(shares)
    )

# %% [markdown] tags=["default-model"]
# The two pairs of turns differ only in one sign. Yet one leaves 85% of the products right, and the
# other leaves 10%. A random edit mostly misses the directions that matter, so it is mild too.

# %% [markdown] tags=["needs-a-decoder", "needs-MLPs-with-neurons"]
# ## Which neurons add the angles?
#
# In most of today's models, a neuron multiplies two inputs, called its gate and its up. If one is a wave
# in $a$, with the angle $\alpha$, and the other a wave in $b$, with $\beta$, then it adds the angles:
#
# $$2 \cos\alpha \, \cos\beta = \cos(\alpha + \beta) + \cos(\alpha - \beta).$$
#
# The sum of the angles is that of $ab$, and their difference is that of $a/b$. So a neuron that makes a
# wave in $ab$ should also make one in $a/b$, which nobody asked for. We
# take the block's neurons with the strongest waves in $ab$, and let `fit_formulas` choose four
# terms for each. The control may use only the waves of $a$ and $b$.

# %%
a, b = fit_pairs.T
terms = pd.DataFrame()
for name, number in {"a": a, "b": b, "ab": a * b, "a/b": a / b}.items():
    terms[f"cos {name}"] = np.cos(2 * np.pi * np.log10(number))
    terms[f"sin {name}"] = np.sin(2 * np.pi * np.log10(number))

neurons = [] if obstacle else figures.angle_neurons(lm, block, fit_pairs, template)
if len(neurons):
    values = activations(lm, fit_prompts, site="neurons", units=neurons)
    formulas = fit_formulas(values, terms, size=4, groups=a * b, seed=seed)
    control = fit_formulas(values, terms.iloc[:, :4], size=4, groups=a * b, seed=seed)

# %% tags=["remove-input"]
ORDER = ["a", "b", "ab", "a/b"]
if len(neurons):
    described = {
        "neuron": [f"{block}.{neuron}" for neuron in neurons.neuron],
        "waves in": [
            ", ".join(sorted({term.split()[1] for term in chosen}, key=ORDER.index))
            for chosen in formulas.terms
        ],
        "explained": formulas.explained,
        "control": control.explained,
    }
    show(pd.DataFrame(described).head(10), {"explained": "z.0%", "control": "z.0%"})
    say(
        f"These are shares of each neuron's variance in {literal(lm.source)}, on held-out values."
    )
elif obstacle:
    say("Without the turning test, there is no block to look in.")
else:
    say(f"No neuron of block {block} has a clear wave in the product.")

# %% [markdown] tags=["default-model"]
# Only these eight of the block's neurons have a clear wave in $ab$. Each also has one in $a/b$, as the
# identity demands.

# %% [markdown] tags=["precomputed"]
# ## Wrong answers follow the hand
#
# From here on we use the book's precomputed study of granite, which gets over 99% of the products below
# 1,000 right. Before each test we wrote down what a slide rule predicts. We then tested that on a
# quarter of the products' values, which the study had not used.
#
# A slide rule also predicts the *wrong* answers. Here both factors of 500 products are turned at
# random.


# %% tags=["remove-input", "precomputed"]
def result(name):
    return stored(name, GRANITE)


figures.shifts(result("slide-rule-turns"))

# %% [markdown] tags=["precomputed"]
# On the flat line, 32% of the products stay right in spite of the turns. Most of the others follow the
# diagonal, whose ends wrap round into the corners. Of all the changed answers, 70% land within 15% of
# the predicted leading digits, where chance is 9%. The misses include replies with no number, which are
# not drawn.
#
# We also ask in symbols, with a prompt such as `Q: 12 * 34 = ` in place of the sentence. And we ask
# a second model, SmolLM3-3B.

# %% tags=["remove-input", "precomputed"]
names = {"granite": GRANITE, "SmolLM3": "HuggingFaceTB/SmolLM3-3B"}
figures.turning({name: stored("slide-rule-turning", names[name]) for name in names})

# %% [markdown] tags=["precomputed"]
# Asked in words, granite gets 94% right under opposite turns, 13% under turns the same way, and 82%
# under a random edit. In symbols the three come in the same order, but the model is easier to upset.
# There, turns the same way often bring a reply with no number, and only 42% of the wrong replies follow
# the hand, where we had expected at least half.
#
# **SmolLM3 shows the effect only in part.** Editing a block's input showed no clear effect, whichever
# block we chose, so we had to edit inside block 25, between its attention and its MLP. There the sign
# matters too: in words, 99% stay right under opposite turns and 59% under turns the same way. But its
# wrong answers do not clearly follow the hand. We held it to 13 of the predictions that we had written
# down for granite, and only 4 came true.
#
# ## A circuit of 300 neurons
#
# We rank the neurons of blocks 14 to 27 by a learned mask, [as we did for sums](neurons.ipynb). We keep
# those at the top of the ranking, and hold the others at their means.

# %% tags=["remove-input", "precomputed"]
plots.size_curves(result("slide-rule-sufficiency"))

# %% [markdown] tags=["precomputed"]
# The first 300 keep 88.6% of the products right, just short of our aim of 90%. Two other seeds give
# 88.8% and 87.4%. Without these 300, granite gets 0.3% right. They include 104 of addition's 200
# neurons. Much of that overlap is to be expected, since 300 random neurons that are equally active
# include 74.
#
# Where does the wave of the product begin?

# %% tags=["remove-input", "precomputed"]
figures.waves_by_block(result("slide-rule-blocks"))

# %% [markdown] tags=["precomputed"]
# It appears at once, in block 24, where eight neurons add the angles. Their unwanted wave in $a/b$
# hardly reaches the state, presumably because it cancels among the eight. Are these eight enough to
# move the answer? We record their activations with both factors turned the same way, and copy just
# those into a run with no turn. That spoils most answers: only 19% of products stay right, against 99%
# with eight other active neurons.
#
# So they steer the answer. But **granite can often do without them**. With the eight held at their
# means, it still gets 77% right. Something backs the slide rule up, and we have not found it.
#
# ## Does the dial repeat at ten?
#
# We chose base 10 ourselves, so here is a test that turns nothing. While granite works on 340 × 2, we
# replace the wave of 340 by the wave that granite itself makes for a smaller factor. That might be 68,
# which is 340 divided by 5, or 34, which is 340 divided by 10. If the dial repeats at ten, then the
# wave of 34 should do no harm.

# %% tags=["remove-input", "precomputed"]
figures.period(result("slide-rule-transplants"))

# %% [markdown] tags=["precomputed"]
# It does almost none: 99% stay right. But the curve is lopsided, and falls more slowly on the right. So
# a smooth fit to it puts the repeat at 10.7 (95% interval 10.5 to 11.0). We can also ask which base of
# the logarithm fits the states best, and that is 10.3 (10.2 to 10.4). So we have shown "near ten", and
# not "exactly ten".
#
# ## Is the dial already in the embeddings?
#
# We fit a probe for the angle on 100 to 999, and try it on
# 10 to 99. We correlate its reading with the true angle among numbers with the same first digit, so
# that digit cannot help. The controls are shuffled embeddings, and made-up ones that change
# smoothly with size and never repeat.

# %% tags=["remove-input", "precomputed"]
atlas = stored_models("slide-rule-embeddings")
figures.embeddings({name: stored("slide-rule-embeddings", name) for name in atlas})

# %% [markdown] tags=["precomputed"]
# In granite 34 lands where 340 does, with a correlation of 0.90. But GPT-2, which cannot multiply,
# reaches 0.80, so having the dial is not the same as using it. SmolLM2 (starred) has no tokens for
# such numbers, so we read its states, and find no clear dial.
#
# ## What picks the exact integer?
#
# A slide rule says "about 920", and not 924. A clue lies in the wrong answers below 1,000 that granite
# gives after a turn. If the true product is a multiple of 7, then 76% of those wrong answers are
# multiples of 7 too. For other products only 6% are. There is a dull explanation: for 14 × 6, the model
# might just answer with another multiple of 14. So we leave out the answers that are multiples of the
# factor with the 7 in it. Of the 29 that remain, 52% are still multiples of 7.
#
# So we sorted the circuit's neurons by the formula that fits each best. There are 197 for *size*, which
# follow the angles and the plain logarithms. There are 43 for the *last digit*, 56 for *divisors*, and
# 4 that fit nothing. One neuron, for example, fires when 7 divides the product, and votes for every
# multiple of 7. To test the groups, we keep the circuit alone, and give one group its activations from
# another product, the donor. Which parts of the answer become the donor's? The picture gives the share
# of answers that have the donor's size (to within a tenth), last digit or divisor, less the share that
# would by chance.

# %% tags=["remove-input", "precomputed"]
figures.swaps(result("products-swapped"))

# %% [markdown] tags=["precomputed"]
# Each group brings its own part, and hardly any other. Sometimes we can name the new answer, a
# *hybrid* of the two products. For example, 40 × 9 with the divisors of 15 × 11 gives 330, which is
# near 360, ends in 0, and is a multiple of 3 and 11. Granite says exactly such a hybrid in 23% of
# cases, against 1% with random neurons.
#
# So granite describes a number partly by the primes that divide it. [A later chapter](adeles.ipynb)
# builds that idea into an embedding on purpose.
#
# ## Above 1,000, the middle digits fail
#
# Granite gets only 42.5% of two-digit by two-digit products right once they pass 1,000. Such an answer
# takes several tokens, so a vote for "every multiple of 7" has no one token to go to. We predicted that
# wrong answers would keep their first and last digits, and lose the rest. The picture counts only the
# wrong answers, and shows how often each part of them is still right.

# %% tags=["remove-input", "precomputed"]
figures.wrong_parts(result("products-large"))

# %% [markdown] tags=["precomputed"]
# The thousands are right in 91% and the last digit in 89%, far more often than in a guess. For the
# hundreds, the tens and the divisors, the control is a random number that misses by about as much and
# ends alike. Granite does no better, with one exception that we did not predict: a divisor of 3
# survives in 63%, against 35%.
#
# ## Cutting the multiplier out
#
# As [with the adder](neurons.ipynb#cutting-the-adder-out), we can run the neurons with no transformer
# around them. This *cut-out* keeps 500 of granite's neurons, and you can try it in [the
# explorer](reference/explorer.md). Look-up tables feed the neurons. Each table sees only one of the
# factors, which run from 2 to 99. To be sure that the tables do not simply hold the answers, we test on
# products whose values were not used to fit them. We also try the tables without the neurons.

# %% tags=["remove-input", "precomputed"]
scores = result("cut-out-product-scores").query("problems == 'held out'")
scores = scores.query("shipped or neurons != 'ranked'")
labels = {
    "whole model": "granite",
    "ranked": "the cut-out",
    "none": "its tables alone",
    "random": "with random neurons",
}
scores = scores.assign(model=scores.neurons.map(labels), right=scores.accuracy)
show(scores[["model", "n", "right", "low", "high"]], {"right": ".1%"})

# %% [markdown] tags=["precomputed"]
# The neurons do the multiplying. The cut-out gets 96.5% of these products right, or 93.5% if each value
# counts once, however many pairs of factors give it. Its tables alone get 2.6%.
#
# ## What stays unexplained
#
# - **What backs the slide rule up**, when its eight neurons are removed.
# - **How the groups share the work.** Each can impose its part of an answer, but the others can often
#   stand in for it. We expected that removing a group would spoil its own part in particular. But
#   removing as many of the 300 at random usually spoils that part just as much.
# - **Why granite says only one in four of the hybrids that we predict.**
# - **A quarter of what a typical neuron does.** Longer formulas of 16 terms explain 74% of its
#   variance. A mere list of sixteen factors that it responds to, with terms such as "$a$ is 17", would
#   explain 40%.
#
# <details><summary>The count of predictions</summary>
#
# Of our 29 predictions about granite's turns and its circuit, 25 held. Of 73 about the exact
# integer and large products, many of them related, 63 held. The stored tables whose names end in
# `predictions` list them all. The studies `slide_rule_predictions.py` and `product_predictions.py` say
# how they were tested.
#
# </details>

# %% [markdown]
# ## Summary

# %% [markdown] tags=["precomputed"]
# - Granite holds each factor as an angle, on a dial that repeats at about ten. Eight neurons of
#   block 24 add the two angles, by the same identity with which it [adds numbers](neurons.ipynb).
# - Turns that cancel mostly leave the answer alone. When other turns change it, it usually moves as
#   a slide rule would.
# - Votes for divisors and for the last digit help to pick the exact integer. We understand that
#   step only in part.

# %% [markdown]
# - A wave that fits the states may still go unused. Turn it, and see whether the answer turns with it.
# - Two edits that differ only in a sign are each other's control, since both disturb the model alike.
#
# To run the longer experiments on your own model, use `numlib measure slide_rule --model` with its name.
# The [next chapter](intervention.ipynb) goes back to the embeddings, and edits them.
#
# ## Exercises
#
# 1. Set `block` one higher before the directions are fitted. Does it still matter whether the turns
#    cancel, and why?
# 2. Erase the waves, with the edit `(waves(fit_pairs).mean(axis=0) - waves(pairs)) @ directions`.
#    Is that worse than turning them the same way? What does that say about ablation as a test?
# 3. Make `waves` use logarithms to base 3. Does the test still find a slide rule?

# %% [markdown] tags=["precomputed"]
# 4. The slide rule opens on 22 × 42 = 924. Work out the leading digits after half a turn of one
#    factor, and then try it. Which of the primes of 924 does granite's answer keep?
