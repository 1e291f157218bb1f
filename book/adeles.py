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

# %% [markdown]
# # Adeles: a number from every side
#
# So far, the model has learned its number vectors. But we know what numbers are. **Can we design
# vectors that we can add and multiply, as we do the numbers themselves?**
#
# Yes: list a number's value and its last five digits in each prime base $p$ = 2, 3, 5, 7. Such lists
# add and multiply as at school, though a network still has to learn to carry. The list is a shortened
# *adele*. Each column below is the digits of one integer.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"  # used in one section only
revision = None
seed = 0

# %% tags=["hide-input"]
from fractions import Fraction

import pandas as pd
import sympy
import torch

from numlib.aoe import Adele, AdelicEncoder, NumberCode
from numlib.runs import begin, literal, load_numbers, load_study, record, say, show

begin(model=model, revision=revision, seed=seed)
study = load_study("adeles")

numbers = range(-20, 101)
encoder = AdelicEncoder(primes=(2, 3, 5, 7), digits=5)
study.adelic_rows(encoder.fit_transform(numbers), numbers, encoder.primes)

# %% [markdown]
# Each band is one prime base $p$, with five digits in
# it. A band's bottom line is the last digit, which repeats every $p$ numbers, and the line above it
# repeats every $p^2$. So these are [clocks](fourier.ipynb) again, whose periods are powers of primes.
#
# A rule that turns numbers into vectors is a *number code*. Bae and Lee proposed this one on a research
# poster, as the *adelic operation-preserved embedding* (AOE). It takes the place of the
# learned embeddings of numbers, and the rest of the network stays as it is.

# %% tags=["remove-input"]
load_study("diagram").transformer({"embeddings": "written down,\nnot learned"})

# %% [markdown]
# To see why it works, you need no number theory beyond remainders.
#
# ## Digits that run to the left
#
# To find the last digit of $a + b$ or of $a \times b$, you need only the last digits of
# $a$ and $b$. The same goes for the last two digits, or the last five, and in any base.
# Carries only ever move left. So *the end of a number is a small world of its own*.
#
# Take a counter with five wheels in base 7, and turn it back one step from zero. It shows
# 66666. In that world, 66666 *is* $-1$: add one, and the carry runs off the left edge. That is why the
# opening picture is bright just left of zero.
#
# Fractions live there too. We find their digits as we would an integer's, from the right. The last
# digit is the one that you must subtract to leave a multiple of 7. For a fraction, that means a
# multiple of 7 in the numerator. (Sevenths need digits after a point, which come later.) Then divide by
# 7, which shifts the digits one place to the right, and repeat.
#
# Take one fifth. Its last digit is 3, because $1/5 - 3 = -14/5$. Dividing by 7 leaves $-2/5$, whose
# last digit is 1, because $-2/5 - 1 = -7/5$. So one fifth ends in 13. To check, multiply 13 by 5 in
# base 7. You get 101, which ends in 01, as five fifths should.


# %%
def last_digits(number, base, count):
    digits = []
    for _ in range(count):
        # Take the digit that leaves a multiple of the base, and shift right.
        digit = next(d for d in range(base) if (number - d).numerator % base == 0)
        number = (number - digit) / base
        digits.insert(0, digit)
    return digits


for number in (Fraction(-1), Fraction(1, 5), Fraction(7, 5)):
    print(f"{number!s:>3} in base 7 ends in", *last_digits(number, 7, 9))

# %% [markdown]
# The digits never stop, but they repeat, as the decimals of a fraction do. An endless expansion like
# this, in a prime base $p$, is a *$p$-adic number*. We use prime bases because any other tells nothing
# new. The last digits in base 10, for example, follow from those in bases 2 and 5.
#
# ## A different idea of closeness
#
# How can endless sixes be $-1$? The number with $k$ sixes is $7^k - 1$, so it differs from $-1$ by
# $7^k$. Ordinarily that is huge. But call two numbers *close* when they share many last digits, which
# is when a high power of $p$ divides their difference. Then $7^k$ is tiny, and each further six brings
# us closer to $-1$. Here are the integers, placed by that closeness.

# %% tags=["hide-input"]
study.padic_clusters(primes=(2, 3, 5, 7))

# %% [markdown]
# The last digit chooses one of $p$ big clusters, the digit before it a cluster inside that
# one, and so on. Colour is ordinary size, and every cluster holds all colours: $p$-adic
# closeness knows nothing about size. Move the slider: **each prime sorts the integers in a way of
# its own**, so each adds something that the others do not know.
#
# ## All the views at once
#
# An *adele* lists a number's ordinary, real value together with its expansion for every
# prime. AOE keeps a few primes and the last few digits. This is the example on Bae and Lee's
# poster:

# %%
x = Adele(Fraction(7, 5), primes=(2, 3, 5, 7), digits=5)
x

# %% [markdown]
# The prime 5 divides the denominator, so that expansion needs a digit after the point:
# $7/5 = 1 + 2 \cdot 5^{-1}$.
#
# **Adeles add and multiply row by row.** That is the sense in which they preserve operations. The
# poster opens with a language model that solves $5.9 = x + 5.11$ as $x = -0.21$, where $x$ is really
# 0.79. We subtract the two adeles:

# %%
solution = Adele("5.9") - Adele("5.11")
solution

# %% [markdown]
# Those digits were computed without the real value, and **they alone fix the answer**, if it is a
# simple enough fraction. The four rows can be filled in about $(2 \cdot 3 \cdot 5 \cdot 7)^5$ ways,
# which is 400 billion. So no two simple fractions need share the same
# digits, and `reconstruct` works back from the rows to the fraction.

# %%
print("from the digits alone:", solution.reconstruct())
print(f"guaranteed for numerators and denominators up to {solution.bound:,}")

# %% [markdown]
# ## The small print
#
# "Preserved" needs two warnings. First, **the rows add with carries**. They do not add as
# plain vectors, which is the only adding that a linear layer can do. Here is 1 + 1 in base 2.

# %%
one, two = Adele(1).expansion(2), Adele(2).expansion(2)
print("as vectors, 1 + 1 gives", tuple(digit + digit for digit in one))
print("but the row of 2 is    ", two)

# %% [markdown]
# Second, five digits are not always enough. In base 5, one fifth is 0000.1 and four fifths is 0000.4.
# Each has spent one of its five digits after the point, so its row says nothing about the fifth place
# before the point. Their sum is 0001.0. That is a whole number, so all five of its digits belong before
# the point. We know only four of them. `Adele` keeps track, and writes a question mark.

# %%
Adele("1/5") + Adele("4/5")

# %% [markdown]
# ## From adeles to vectors
#
# AOE's vector is these rows, laid end to end. It does not mark the point, so the point must stand in the
# same place for every number. So `fit_transform` first looks at your numbers, and leaves enough places
# after the point for all of them. A later number that needs more room is refused.
#
# Here is 7/5 again. The first row holds its real value, after some zeros that make all rows equally long.
# The other four are its digits for 2, 3, 5 and 7.

# %%
encoder = AdelicEncoder(primes=(2, 3, 5, 7), digits=5)
print(encoder.fit_transform(["7/5"]).reshape(5, 5))

# %% [markdown]
# In a network, `NumberCode` takes the place of `nn.Embedding`. The real value would drown the small
# digits, so `NumberCode` centres and scales the vectors on the numbers that training will use. It also
# pads the 25 entries with zeros, up to the network's width, which is 32 here.

# %%
embed = NumberCode("AOE", 32, fit_on=range(1000), primes=(2, 3, 5, 7), digits=5)
tokens = torch.tensor([[3, -4, 1_000_003]])
print(tuple(embed(tokens).shape), "with", len(list(embed.parameters())), "parameters")

# %% [markdown]
# **There is nothing to train, and no table that a new integer could fall outside of.** A negative
# number and one above a million got their vectors like any other.
#
# ## Do language models find this code?
#
# Learned embeddings have clocks, and so has AOE. Are they the same clocks? We fit a linear map from
# AOE to a model's embeddings, and see how much of their variance it predicts for held-out numbers.
#
# Two other codes with about as many entries stand beside it. *FoNE*
# ([Zhou et al., 2025](https://arxiv.org/abs/2502.09741)) has a clock for each power of ten. *Fourier*
# has the model's own strongest clocks, so it alone is tailored to the model. The control is AOE,
# shuffled among the numbers.

# %% tags=["hide-input"]
emb = load_numbers(model, revision)
bridge = study.explain_embeddings(emb, primes=(2, 3, 5, 7), digits=5, seed=seed)
record("variance that a code predicts", bridge, "explained", "code")

study.explained(bridge).show()
show(bridge[["code", "independent", "explained", "low", "high"]], {"explained": ".1%"})

# %% [markdown]
# The column *independent* counts the entries of a code that the fit can use. Its other entries are the
# same for all of the model's numbers, or follow from the rest. A useless fit does a little worse than
# guessing the mean, and so scores below zero.

# %% tags=["remove-input"]
adelic, *rivals, control = bridge.itertuples()
ahead = " and ".join(rival.code for rival in rivals if rival.low > adelic.high)
say(
    f"AOE predicts **{adelic.explained:.0%}** of the variance in {literal(emb.source)}.",
    f"{ahead or 'No other code'} can predict clearly more.",
)

# %% [markdown] tags=["default-model"]
# **Granite is closer to decimal clocks than to AOE.** The decimal clocks of FoNE predict 15% of its
# variance and AOE only 11%, though AOE has twice as many independent columns. Some overlap is to be
# expected, since ten is two times five: those two primes share clocks with decimal notation. Granite
# and AOE also share the [clock of period three](fourier.ipynb).

# %% [markdown]
# ## Summary
#
# - The last digits of a number, in a prime base, form a world that is closed under $+$, $-$
#   and $\times$, and that holds negative numbers and fractions.
# - An adele is the real value with those digits for each prime. Enough digits fix the number.
# - AOE preserves arithmetic *with carries* and to a finite precision. A network still has to
#   learn the carries.
#
# Whether the code helps a network is a question for experiment, and for the
# [next chapter](aoe_experiments.ipynb).
#
# ## Beyond fractions
#
# The poster leaves three questions open: numbers that are spelt in words, complex numbers and
# irrational ones. The first two are easy. Words can be parsed, and a complex number with rational
# parts is a pair of adeles. Below, $(1/2 + 3i)(1/2 - 3i)$ comes out as $37/4$.

# %%
print(Adele("three hundred and fifty") == Adele(350))
study.ComplexAdele("1/2", 3) * study.ComplexAdele("1/2", -3)

# %% [markdown]
# Irrational numbers are a real obstacle. We can replace $\pi$ by a fraction. Here are five ever closer
# ones, with their last digits in two bases.


# %% tags=["hide-input"]
def written(adele, prime):
    digits, after = (
        "".join(map(str, adele.expansion(prime))),
        adele.fraction_digits(prime),
    )
    return f"...{digits[:-after]}.{digits[-after:]}" if after else f"...{digits}"


rows = []
for bound in (10, 10**3, 10**5, 10**7, 10**9):
    near = Adele(study.approximate(sympy.pi, bound))
    ends = {f"base {p}": written(near, p) for p in (3, 5)}
    error = float(abs(sympy.pi - near.real).evalf(30))
    rows.append({"fraction": str(near.real), "real_error": error, **ends})
show(pd.DataFrame(rows), {"real_error": ".0e"})

# %% [markdown]
# **The real value converges, and the digits jump about.** More digits would not help. Adding $1/7^{20}$
# to a fraction hardly changes its size, and yet changes its units digit in base 3 and in base 5. So
# nearness to $\pi$ says nothing about them. An irrational number's AOE vector describes the
# *approximation*, which must therefore be stated.
#
# ## Exercises
#
# 1. Work out the last four digits of $1/3$ in base 2 by hand. Check by multiplying by 3.
# 2. Find the smallest positive integer that `reconstruct` fails to give back from the primes
#    2 and 3 with three digits. Compare it with `bound`.
# 3. Run `study.explain_embeddings` with the primes (2, 5), and then with (3, 7). Which pair carries
#    the overlap, and what does the [spectrum](fourier.ipynb) lead you to expect?
