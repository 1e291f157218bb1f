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
# # What replicates?
#
# This book grew from two papers: one on probes that read numbers, and one on a designed code for numbers,
# AOE. **Which of their claims hold when we test them?**
#
# The probes paper is right that an embedding holds a number's exact value, but its way of correcting
# faulty embeddings harms our models. AOE's mathematics is right, but on our versions of its datasets an
# ordinary learned table reaches nearly all of its published scores too.
#
# Read this page if you mean to build on either paper.

# %% tags=["parameters", "remove-cell"]
seed = 0

# %% tags=["hide-input"]
from numlib.runs import begin, load_study, say
from numlib.storage import published

begin(seed=seed)
study = load_study("replication")  # each claim's test: book/studies/replication_*.py
probes_claims = study.probes_paper(seed)
aoe_claims = study.aoe_paper(seed)
study.scoreboard([*probes_claims, *aoe_claims])

# %% [markdown]
# Each bar is a claim. We test it once for each model, task or dataset to which it applies, and the
# numbers in the bar count those tests. The last five bars are about AOE. Where there is a simpler
# explanation, we put a *control* to the same test. If the control passes too, that test shows nothing,
# and we do not count it as a pass.
#
# | Verdict | What it takes |
# |---|---|
# | holds | Every test passes, and no control does. |
# | holds in part | Some tests pass where the control does not. |
# | not shown | Wherever a test passes, the control passes too. |
# | does not hold | No test passes. |
#
# *Not shown* does not mean false. It means that our test cannot tell the claim from the simpler
# explanation.
#
# We could not run the ten models of the probes paper, and we made the AOE paper's datasets anew. So a
# verdict says whether a finding **carries over**, not whether its authors measured rightly.
#
# Below, our figures and verdicts are computed from the book's stored results. Brackets hold 95% intervals,
# and *clearly* means beyond the interval. Each link leads to the section that shows the figures before it.
#
# ## The probes paper
#
# These are the claims of [Kadlčík et al. (2025)](https://arxiv.org/abs/2506.08966). A number is *misread*
# if their sinusoidal probe gets its value wrong.

# %% tags=["remove-input"]
for claim in probes_claims:
    say(claim.markdown())

# %% [markdown]
# ## The AOE paper
#
# These are the claims of [Bae and Lee (2026)](https://arxiv.org/abs/2606.14108), in their paper and on
# their poster. AOE writes a number as an [adele](adeles.ipynb), with one row of digits for each prime. Its
# rival is a learned table, which has one trained vector for each number.

# %% tags=["remove-input"]
for claim in aoe_claims:
    say(claim.markdown())

# %% [markdown]
# ## Claims that we did not test
#
# - **OLMo 2 32B lacks the waves.** The probes paper concludes that from pictures, and from its probe's low
#   score. We did not run that model. But the same probe [fails on a model that has the
#   waves](probes.ipynb#beside-the-paper), so its score alone would not show it.
# - **AOE trains four to five times more slowly**, and fits into any architecture. We trained only our own
#   small transformers, so our times say nothing of the authors' code.
#
# [Štefánik et al. (2026)](https://arxiv.org/abs/2510.26285) carry the probes paper further. We have
# read that paper's abstract and its code, but not its tables, so we give no verdicts.
#
# | Its abstract reports | The nearest result here |
# |---|---|
# | Different families of models develop the same waves. | [The atlas](atlas.ipynb) compares five models, beside a digit lookup, since a shared notation alone makes them alike. |
# | A number's representation is largely interchangeable between settings. | [Following a number through the layers](layers.ipynb) moves a probe between layers, and from sums to everyday sentences. |
# | Making the representation more like waves removes arithmetic errors. | [Smoothing the embeddings](intervention.ipynb#cleaning-every-embedding) removes some, with no clear lead over a cleaning that knows no waves. |
#
# ## Where the probes paper and its code disagree
#
# We read [the authors' code](https://github.com/prompteus/numllama), but did not run it. For AOE we had no
# code, and [our own choices](reference/methods.md#the-aoe-experiments) fill the gaps in the paper.

# %% tags=["remove-input"]
for row in published("disagreements").itertuples():
    lines = [f"**{row.topic}.**", f"*Paper.* {row.paper}", f"*Code.* {row.code}"]
    say("\\\n".join([*lines, f"*numlib.* {row.numlib}"]))
