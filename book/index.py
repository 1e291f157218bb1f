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
# # How language models represent numbers

# %% [markdown] tags=["replaced-by-walk"]
# A language model turns each short number into a list of about a thousand figures, called its
# *embedding*. This book looks inside them. To see them at work, follow
# **[one sum, start to finish](reference/walk.md)**, through neurons that we cut out of the book's
# default model.

# %% tags=["parameters", "remove-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
device = "auto"
dtype = "auto"
seed = 0

# %% tags=["remove-cell"]
import pandas as pd

from numlib import plots
from numlib.geometry import fit_helix, spectrum
from numlib.runs import begin, literal, load_numbers, load_study, say, stored_for

begin(model=model, revision=revision, device=device, dtype=dtype, seed=seed)

# %% [markdown] tags=["replaced-by-walk"]
# ## Are numbers stored on clocks?
#
# Think of a clock whose hand goes round once every ten numbers. Then 7, 17 and 347 all point the
# same way, and the hand shows a number's last digit. We say that this clock has the *period* 10. A
# few clocks of different periods fix a number exactly, as the hands of a watch fix the time.

# %% tags=["remove-input", "replaced-by-walk"]
emb = load_numbers(model, revision, device=device, dtype=dtype)
peaks = spectrum(emb).peaks(20).query("meaning != 'size'")
periods = sorted(peaks.period.head(min(5, len(emb) // 4 - 1)))
helix = fit_helix(emb, periods, folds=min(10, len(emb)), seed=seed) if periods else None

if helix is not None and helix.has_circles:
    listed = ", ".join(f"{period:.3g}" for period in periods)
    say(
        f"**In {literal(emb.source)}, the numbers lie on such clocks.** The strongest",
        f"{'have the periods' if len(periods) > 1 else 'has the period'} {listed}.",
        "In the picture each dot is one number. Its angle is measured from its embedding, and",
        "its colour shows the angle that it should have. So a good clock has its colours in order.",
        "Drag to turn the picture, and move the slider to see another clock.",
    )
    plots.helix(helix).show()
    say(
        "Besides the clocks, one direction grows with the number. Together they account for",
        f"{helix.explained:.1%} of the variance",
        "among the {} embeddings (95% interval {:.1%} to {:.1%}).".format(
            len(emb), *helix.interval
        ),
        "If the embeddings had nothing to do with the numbers, that would be 0%. So the clocks are",
        "real, though an embedding holds much else.",
    )
else:
    say(
        f"**We find no such clock** in the {len(emb)} numbers of {literal(emb.source)}."
    )
    plots.spectrum(spectrum(emb), spectrum(emb.shuffled(seed))).show()

# %% [markdown] tags=["replaced-by-walk"]
# Clocks alone prove little, since a table that merely looks up each decimal digit fits them too.
# [Waves and the helix](fourier.ipynb) shows how to find them, and how not to be fooled.
#
# ## Can a number be read back from its embedding?
#
# A *probe* is a small model that we train to name a number from its embedding. We always test it
# on numbers that it has never seen, so it has to learn the system.

# %% tags=["remove-input", "replaced-by-walk"]
tests = {"random values": "at random", "runs of 50": "50 in a row"}
precomputed = stored_for("extrapolation", emb)
probes = ["linear"] if precomputed is not None else ["linear", "digit", "kernel"]
held_out_tests = load_study("extrapolation").held_out_tests
live = held_out_tests({"model": emb}, list(tests), probes, seed=seed)
table = pd.concat([live, precomputed]).query(
    "data == 'model' and held_out in @tests and probe != 'spectral'"
)

ours = table[table.probe == "kernel"].set_index("held_out").accuracy
say(
    f"**Our best probe names {ours['random values']:.1%} of {len(emb)} unseen numbers exactly.**"
)
if "runs of 50" in ours:
    say(
        "A harder test hides 50 consecutive numbers at once, so that the probe has seen none of a",
        f"number's neighbours. It then names {ours['runs of 50']:.1%}.",
    )
names = {"linear": "a straight line", "digit": "digit by digit", "kernel": "our best"}
dots = table.assign(
    value=table.accuracy,
    probe=table.probe.map(names),
    hidden="hidden " + table.held_out.map(tests),
)
plots.comparison(dots, "numbers read exactly (%)", "probe", "hidden", 100)

# %% [markdown] tags=["replaced-by-walk"]
# The first two rows are probes from earlier work, and the whiskers are 95% intervals. What an
# embedding seems to hold depends on how we ask. [Reading the exact value](probes.ipynb) and
# [Numbers with no neighbours](extrapolation.ipynb) build these probes.

# %% [markdown] tags=["precomputed"]
# ## The rest of the story
#
# **Granite stores numbers on clocks.** We trained a small model to name a number from its embedding,
# hiding a run of 50 numbers from it each time. It names 99.4% of the hidden ones exactly. That shows
# that the digits are there, but not that granite understands them: vectors that merely add up one
# random vector for each digit also lie on clocks, and can be read as well. [Numbers with no
# neighbours](extrapolation.ipynb) finds what granite knows beyond the digits.
#
# **It adds by turning them,** as you have just seen for numbers below 500. [The neurons that
# add](neurons.ipynb) tests that account in the whole model. By reading those clocks again as it
# answers, we can [repair](repair.ipynb) 82% of its wrong sums, though simply writing the larger number
# first does about as well. A difference cannot be reordered, and there the repair removes 97% of the
# errors. In a larger model, SmolLM3, simpler remedies beat the repair. Longer numbers are [another
# matter](deployment.ipynb), and so is [9.11 against 9.9](decimals.ipynb).
#
# **It multiplies on a slide rule.** Each factor has a hand that turns with its logarithm, and a few
# neurons add the two angles. So if we turn the two hands opposite ways, the turns should cancel, and
# indeed 94% of its products stay right. If we turn them the same way, only 13% do. That is for products
# below 1,000. The hands steer only the leading digits. Granite also has a fallback that we have not
# found: with the hands erased, 84% stay right. In [The slide rule](slide_rule.ipynb) you can turn them
# yourself.
#
# **We can design embeddings ourselves.** We know what numbers are, so we could write their
# embeddings down in place of learning them. [One design](adeles.ipynb) lists a number's last digits
# in the bases 2, 3, 5 and 7. In small networks it does [not clearly beat learned
# embeddings](aoe_experiments.ipynb) on its authors' tasks, but it can help with numbers that training
# left out. You can
# [give your own network one](reference/codes.md).

# %% [markdown]
# ## How to start
#
# **To read,** begin with [Number embeddings](embeddings.ipynb). You need some Python and
# a little linear algebra, and the [glossary](reference/glossary.md) has the terms.
#
# **To play,** [ask the book](reference/ask.md) about a number, a sum or a fraction of your own, or
# switch neurons off in [the explorer](reference/explorer.md).

# %% [markdown] tags=["language-model"]
# **To test your own model,** get [a report](reference/report.md) on where it breaks with numbers,
# or [install numlib](reference/running.md) and make this whole book about it:
#
# ```bash
# numlib run --model openai-community/gpt2 --out gpt2-book
# ```
#
# **To study something other than numbers,** such as the months of the year, see
# [Ask your own question](question.ipynb).
#
# **To teach,** take the [workshop](reference/workshop.md), which runs without wifi.

# %% [markdown]
# The book follows two pieces of work. [Kadlčík et al. (2025)](https://arxiv.org/abs/2506.08966)
# read numbers from embeddings, and a poster that preceded
# [Bae and Lee (2026)](https://arxiv.org/abs/2606.14108) designed embeddings for them.
# [What replicates?](replication.ipynb) tests each of their claims.
# Their figures are always labelled as published, and all others are
# measured here.
