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
# # Waves and the helix
#
# A *clock* that turns once every $T$ numbers leaves a wave of period $T$ in the
# [embeddings](embeddings.ipynb). **Which periods does a model use?**

# %% [markdown] tags=["default-model"]
# Granite's strongest periods are 100, 2, 3, 5, 10 and 4. All of them but 3 can be read off a number's
# last two digits, so the clock of period 3 is the surprise.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
device = "auto"  # these two matter only where a model has to be run
dtype = "auto"
periods: list[float] = None  # of the helix, as in [2, 5, 10]; else the strongest
seed = 0

# %% tags=["hide-input"]
from numbers import Real

import numpy as np
import pandas as pd

from numlib import NumlibError, plant_embeddings, plots
from numlib.geometry import fit_helix, sparsity, spectrum
from numlib.probes import residue_kappa
from numlib.runs import (
    begin,
    literal,
    load_numbers,
    load_rivals,
    load_study,
    record,
    say,
    show,
)

begin(
    model=model,
    revision=revision,
    device=device,
    dtype=dtype,
    periods=periods,
    seed=seed,
)
if periods is not None and not (
    isinstance(periods, list | tuple | range)
    and 1 <= len(periods) <= 20
    and all(isinstance(period, Real) and 2 <= period < np.inf for period in periods)
):
    raise NumlibError(
        f"The parameter periods cannot be {periods!r}. Give 1 to 20 periods of at least 2, "
        "such as [7] or [2, 5, 10]. With papermill, pass a list with -y."
    )

emb = load_numbers(model, revision, device=device, dtype=dtype)
controls = load_rivals(emb, seed=seed, device=device, dtype=dtype)
waves = spectrum(emb, components=128)
plots.spectrum(waves, spectrum(emb.shuffled(seed))).update_layout(height=340)

# %% [markdown]
# This is the *spectrum* of the number vectors. A spike at *frequency* $f$ is a wave of period
# $T = 1/f$, and its height is the wave's strength. So a spike at 0.25 has the period 4. Anything that
# changes slowly with a number's size shows at the far left. The grey line is the same vectors, shuffled
# among the values. The picture tries only evenly spaced frequencies, so a period that falls between two
# of them, such as 3, looks weaker than it is.

# %% [markdown] tags=["language-model"]
# We are still at the model's entrance, and no block has run yet.

# %% tags=["language-model", "remove-input"]
load_study("diagram").transformer({"embeddings": "which waves\nare in them?"})

# %% [markdown]
# ## Finding planted periods
#
# The spectrum comes from the *Fourier transform*. Take one coordinate of the vectors, and call its
# value for the number $n$ the score $s_n$. To ask whether the $N$ scores hold a wave of frequency
# $f$, multiply them by that wave and average:
#
# $$A(f) = \left|\frac{2}{N}\sum_{n=0}^{N-1} s_n\, e^{-2\pi i f n}\right|.$$
#
# The complex exponential is a short way to try the cosine and the sine at once. Waves of other
# frequencies cancel, and what is left is the *amplitude* of this one. (For the period 2, which has no
# sine, leave out the factor 2.) NumPy's FFT does that for all frequencies at once. Let us make up
# vectors in which the periods 4 and 25 are planted, and search one coordinate for them.

# %%
planted = plant_embeddings(periods=(4, 25), noise=0.05, trend=0, seed=seed)
column = planted.vectors[:, planted.vectors.var(axis=0).argmax()]

amplitudes = 2 * abs(np.fft.rfft(column - column.mean())) / len(column)
strongest = np.argsort(amplitudes)[-2:]
print("periods found:", np.sort(len(column) / strongest))

# %% [markdown]
# It finds both. Our library's `spectrum` does the same for up to 128 principal components, and keeps the
# largest amplitude at each frequency. That gave the opening picture, which is Figure 4 of
# [Kadlčík et al. (2025)](https://arxiv.org/abs/2506.08966) for our vectors.
#
# ## The spectrum of real vectors
#
# Even the spectrum of noise has peaks. So we list a peak only if it stands out from noise, and from the
# frequencies around it. We then find its exact frequency, and measure its amplitude there. Here are the
# strongest, in order.

# %% tags=["hide-input"]
peaks = waves.peaks(8)
clocks = peaks.query("meaning != 'size'").rename(columns={"magnitude": "amplitude"})
if len(clocks):
    show(clocks, {"period": ".4g", "frequency": ".3f", "amplitude": ".2g"})

leading = clocks.head(4)
ranks = range(1, len(leading) + 1)
record("leading period", leading.assign(rank=ranks), "period", "rank")

# %% tags=["remove-input"]
named = ", ".join(f"{period:.3g}" for period in clocks.period.head(6))
verb = "periods are" if len(clocks) > 1 else "period is"
verdict = f"the leading {verb} **{named}**" if named else "**no period stands out**"
say(f"In the {len(emb)} number vectors of {literal(emb.source)}, {verdict}.")

# %% [markdown] tags=["default-model"]
# **Every period in the table divides 100, except 3.** So all the others can be read off a number's
# last two digits. The period 3 cannot.

# %% [markdown]
# Not every spike is a clock of its own. A pattern that repeats every $T$ numbers, and is not a pure
# wave, is a sum of waves of periods $T$, $T/2$, $T/3$ and so on. These are its *harmonics*. The last
# digit repeats every 10 numbers, so its harmonics include the periods 5 and 2. Those spikes may be clocks
# of their own, or parts of one pattern for the last digit. A spectrum cannot tell which.

# %% [markdown] tags=["needs-enough-values-for-a-helix"]
# ## The helix
#
# Can we see the clocks themselves? A circle for a period and a line for size make a *helix*, the
# shape of a spring. [Kantamneni and Tegmark (2025)](https://arxiv.org/abs/2502.00873) describe a
# number's vector $x_n$ by one line and a few circles:
#
# $$x_n \approx m + n\,u + \sum_T \left(v_T \cos\frac{2\pi n}{T}
#   + w_T \sin\frac{2\pi n}{T}\right).$$
#
# Least squares finds the offset $m$ and the directions $u$, $v_T$ and $w_T$. We give it a circle for
# each of the strongest periods. Among hundreds of dimensions, even noise can be fitted to a circle. So
# each point below is *held out*: it is placed by a fit that did not see it.

# %%
if periods is None:
    most_circles = min(5, len(emb) // 4 - 1)  # fewer, if there are few numbers
    periods = sorted(clocks.period.head(most_circles)) or [10]  # 10, if none stands out

helix = fit_helix(emb, periods, seed=seed)
plots.helix(helix).show()

# %% [markdown]
# Each dot is a number, coloured by its remainder after dividing by the period. Drag to turn the
# figure, and choose a period with the slider.

# %% [markdown] tags=["default-model"]
# We are looking nearly down the length of the spring, so its coils merge into one noisy ring. With period
# ten, the colours of the last digits go round it in order. That ring is the face of a clock.

# %% [markdown]
# How much of the vectors does the helix predict? The table gives its share of the variance of held-out
# vectors. Below zero means worse than guessing the mean. Beside the real vectors stand the two controls
# of the last chapter. One is the same vectors, shuffled. The other is the *digit lookup*, which makes a
# number's vector by adding one random vector for each of its digits, and some noise.
#
# Size alone predicts something too. So the last two columns are *gains*. They say how many percentage
# points the helix gains over a straight line in $n$, and over a smooth curve, which is a polynomial
# with as many terms as the helix.

# %% tags=["hide-input"]
fits = {
    "real": helix,
    "shuffled": fit_helix(emb.shuffled(seed), periods, seed=seed),
    "digit lookup": fit_helix(controls["digit lookup"], periods, seed=seed),
}
shares = pd.DataFrame(
    [
        (name, fit.explained, *fit.interval, fit.beyond_line, fit.beyond_curve)
        for name, fit in fits.items()
    ],
    columns=["data", "share", "low", "high", "gain_on_line", "gain_on_curve"],
)
gains = dict.fromkeys(["gain_on_line", "gain_on_curve"], "+z.1%")
show(shares.rename(columns={"data": "vectors"}), {"share": "z.1%", **gains})

explained = shares.head(2).replace("shuffled", "permuted").assign(n=len(emb))
record("variance in the helix", explained, "share", "data")

# %% tags=["remove-input"]
if helix.has_circles:
    say(
        f"The helix predicts {helix.explained:.0%} of the variance, clearly more than the line or",
        "the curve. **So a part of each vector goes round these circles.**",
    )
else:
    say(
        "The helix does not clearly beat both the line and the curve.",
        "**These periods make no helix here.**",
    )

# %% [markdown] tags=["default-model"]
# The helix is real, but it is only 12% of the variance. And the digit lookup, which has learned
# nothing, has a helix of 13%. (Its figure depends on how much noise we gave it, so a small gap means
# nothing.) The last digit repeats every ten numbers, so any vectors that depend on the digits contain
# waves. **A helix alone shows little more than that numbers have digits.**

# %% [markdown] tags=["needs-several-values-for-each-remainder"]
# ## What goes beyond the digits?
#
# A clock of period $T$ should tell us $n \bmod T$, the remainder after dividing by $T$. So we train a
# linear classifier to name that remainder, and test it on numbers that it has not seen. Its score is
# Cohen's $\kappa$: accuracy, rescaled so that guessing gives 0 and perfection gives 1.
#
# We try 2, 5, 10 and 100, which the last digits give away, and 3 and 7, which they do not. We add any
# other whole period among the model's four strongest. The bars set the model beside its
# shuffled vectors. The table sets it beside the digit lookup, which is the stricter control.

# %%
whole = {int(period) for period in leading.period if period % 1 == 0 and period <= 100}
moduli = sorted({2, 3, 5, 7, 10, 100} | whole)
residues = residue_kappa(emb.vectors, emb.values, moduli, seed=seed)

lookup = controls["digit lookup"]
by_digits = residue_kappa(lookup.vectors, lookup.values, moduli, seed=seed)

# %% tags=["hide-input"]
real = residues.query("data == 'real'")[["modulus", "kappa", "low", "high"]]
in_lookup = by_digits.query("data == 'real'").set_index("modulus").kappa
real["digit_lookup"] = real.modulus.map(in_lookup)
record("kappa of remainders", residues, "kappa", "modulus", "data")
plots.kappa(residues).update_layout(height=280).show()
show(real, {"kappa": "z.2f", "digit_lookup": "z.2f"})

# %% tags=["remove-input"]
beyond = real.modulus[real.low > real.digit_lookup + 0.2]
listed = " and ".join(f"mod {modulus}" for modulus in beyond)
subject = f"**The remainder {listed}**" if listed else "No remainder"
say(f"{subject} is read far better than from a digit lookup.")

# %% [markdown] tags=["default-model"]
# The decimal remainders are read perfectly, from granite and from the digit lookup alike. The remainder
# mod 3 sets them apart: granite scores 1.00, and the lookup does no better than guessing. **So granite
# has learned a fact of arithmetic that a number's last digits do not give away.** Of the remainder mod
# 7 it has only a trace, 0.08.

# %% [markdown]
# ## Summary

# %% [markdown] tags=["default-model"]
# - Granite's embeddings contain waves. The strongest have the periods 100, 2, 3, 5, 10 and 4.
# - The clock of period 3 tells something that a number's last digits do not.

# %% [markdown]
# - The Fourier transform separates the waves, and names their periods.
# - Even a digit lookup has waves, a helix and decimal remainders. So compare with one, on held-out numbers.
#
# Remainders are pieces of a number. The [next chapter](probes.ipynb) asks for all of it.
#
# ## For the sceptic: spikes prove little
#
# A spiky spectrum is often taken as a sign of learning. To measure it, take the share of the squared
# amplitudes that lies in the strongest 5% of frequencies. We call that *sparsity*. A few pure waves
# score 1. The interval for the shuffled vectors is the range of 39 shuffles. We also score the digit
# lookup, and the model before training, when its weights are random.

# %% tags=["hide-input"]
spiky = sparsity(emb, shuffles=39, seed=seed)

scores = [{"data": "real", "sparsity": spiky.score}]
scores.append(
    {"data": "shuffled", "sparsity": spiky.shuffled, **spiky[["low", "high"]]}
)
for name, table in controls.items():
    scores.append({"data": name, "sparsity": spectrum(table).sparsity})
scores = pd.DataFrame(scores).assign(n=len(emb))
record("sparsity", scores.replace("shuffled", "permuted"), "sparsity", "data")
show(scores.rename(columns={"data": "vectors", "n": "numbers"}), {"sparsity": ".2f"})

# %% [markdown] tags=["default-model"]
# Training raised granite's sparsity from 0.06 to 0.59. But the digit lookup scores 0.72, although half
# of its variance is noise. So digits alone are enough for a spiky spectrum.

# %% [markdown]
# A spike need not even be a clock. [Fu et al. (2026)](https://arxiv.org/abs/2604.20817) found spikes
# at periods 2, 5 and 10 in a plain count of how often each number occurs in text, because round
# numbers are common. We can plant that: pure noise, in which only the multiples of ten are marked.

# %%
noise = plant_embeddings(periods=(), noise=0.1, trend=0, seed=seed)
marked = noise.with_vectors(noise.vectors + 0.2 * (noise.values % 10 == 0)[:, None])
print("peaks at the frequencies", np.sort(spectrum(marked).peaks(5).frequency))

last_digit = residue_kappa(marked.vectors, marked.values, moduli=[10], seed=seed)
print(f"kappa for the last digit: {last_digit.kappa.iloc[0]:.2f}")

# %% [markdown]
# Those are the spikes of period 10 and its harmonics. Yet $\kappa$ is low, since these vectors cannot
# tell a 7 from an 8. That is why we asked a classifier, and did not stop at the spectrum.
#
# ## Exercises
#
# 1. Plant period 7. Why is its spike wider than that of period 4, and what range of
#    `values` would make it sharp?
# 2. Some tokenizers keep only the round numbers. Plant period 4, and set the vectors above 600 to zero,
#    except for the multiples of 5. Which false peaks does NumPy's FFT show? Now leave those `values` out
#    instead, and use `spectrum`, which allows for gaps.
# 3. Set `periods` to `[10]`, and then add the harmonics 5, 10/3 and 10/4. How much more variance
#    does the helix predict? Compare with adding three periods chosen at random.
