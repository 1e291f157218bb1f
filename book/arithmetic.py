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

# %% [markdown] tags=["language-model", "compared", "reads-grids", "measures-grids"]
# # Where arithmetic goes wrong
#
# So far we have only read numbers. Now the model must calculate, and add two numbers below 500. **Which
# sums does it get wrong?**

# %% [markdown] tags=["default-model"]
# Granite gets 0.6% of the sums of numbers below 500 wrong. Nine in ten of those have the smaller number
# first, and they are mostly sums of two large numbers that lie close together.

# %% tags=["parameters", "hide-cell"]
model = "ibm-granite/granite-4.0-350m"
revision = None
size = "quick"  # "full" measures everything afresh, at the paper's scale
device = "auto"
dtype = "float32"
task = "add"  # or "sub" or "mul"; the text speaks of sums
template = None  # a prompt for that task, such as "Q: {a} + {b} = "
seed = 0

# %% tags=["hide-input"]
import numpy as np
import pandas as pd

from numlib import analysis, plots
from numlib.analysis import error_link, error_rate, errors_by
from numlib.models import load_model
from numlib.probes import SinusoidalProbe, SpectralProbe, cross_validate
from numlib.runs import (
    begin,
    literal,
    load_numbers,
    load_study,
    origin,
    record,
    say,
    show,
    stored_for,
)
from numlib.storage import published, stored, stored_models
from numlib.tasks import evaluate, make_pairs, operand_prefix, rank_templates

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
study = load_study("arithmetic")
NOUNS = {"add": "sums", "sub": "differences", "mul": "products"}
RATES = {"error_rate": ".2%", "pairs": ",", "errors": ","}

lm = load_model(model, revision, device, dtype)
ranking = stored_for(f"prompts-{task}", lm, size)
if ranking is None:
    ranking = rank_templates(lm, task, 1000 if size == "full" else 100)

answers = {}
checks = {}  # where there is a precomputed run, 100 of its problems are asked again
for name in NOUNS:
    grid = stored_for(f"answers-{name}", lm, size, template)
    if grid is not None:
        answers[name] = grid
        some = grid.sample(min(100, len(grid)), random_state=seed)
        again = evaluate(lm, name, some, grid.attrs["template"])
        checks[name] = again.merge(some, on=["a", "b"], suffixes=("", "_before"))
        continue
    if name == task:
        its_template = template or ranking.template[0]
    else:
        its_template = rank_templates(lm, name).template[0] if size == "full" else None
    count = None if size == "full" else 1000  # None asks for every pair
    answers[name] = evaluate(lm, name, count, its_template, seed=seed)

studied = answers[task]
study.error_map(studied)

# %% [markdown]
# Each mark is one wrong answer, placed by the problem's two numbers, its *operands*. Above the dotted
# line, the smaller one comes first. Point at a mark to see what the model said.

# %% tags=["remove-input"]
rate = error_rate(studied)
say(
    f"In {origin(studied)}, **{rate.errors:,} of {rate.pairs:,} {NOUNS[task]} are wrong",
    f"({rate.error_rate:.2%})**.",
    ""
    if task in checks or size == "full"
    else "That is a sample, so a blank place may not have been asked.",
)

# %% [markdown]
# ## Asking a model
#
# Now the whole model runs, and we look only at what comes out.

# %% tags=["remove-input"]
lit = {"output": "we take the\nlikeliest token"}
load_study("diagram").transformer(lit, prompt="… plus 268 is")

# %% [markdown]
# We write the start of a sentence, such as `The result of 347 plus 268 is`, with no examples and no
# working. The model continues it with its
# likeliest token, again and again, until its number ends. A reply with no number counts as wrong.

# %%
first = evaluate(lm, task, [(3, 2), (48, 17), (347, 268)], template)
show(first[["a", "b", "expected", "answer", "probability"]], {"probability": ".2f"})

# %% [markdown]
# ## How often is it wrong?
#
# We follow the paper of [Kadlčík et al. (2025)](https://arxiv.org/abs/2506.08966), whose tasks are
# every sum of two numbers below 500, and every positive difference below 1000. We also test every
# product below 1000. Asking them all takes hours, so this page uses the book's precomputed answers. For
# a model that has none, it asks a sample.

# %% tags=["hide-input"]
rates = []
for name, table in answers.items():
    rates.append({"task": name, **error_rate(table)})
    record("error rate", rates[-1], "error_rate", "task", source=table)
rates = pd.DataFrame(rates).replace({"task": NOUNS})
show(rates[["task", "pairs", "errors", "error_rate", "low", "high"]], RATES)

if checks:
    both = pd.concat(checks.values())[["answer", "answer_before"]].astype("string")
    is_same = both.answer.fillna("") == both.answer_before.fillna("")
    say(
        f"To check the precomputed answers, this run put {len(both)} of the problems to the model",
        f"again. It gave the same answer to {is_same.sum()} of them.",
    )

# %% [markdown] tags=["default-model"]
# Errors are rare in all three tasks. Differences are the hardest, at 1.7%.

# %% [markdown]
# ## Which sums go wrong?
#
# The map shows where to look, and now we count. First we group the problems by the order of their
# operands, and then by their size.

# %%
sign = np.sign(studied.a - studied.b)
order = sign.map({-1: "smaller first", 0: "equal", 1: "larger first"})
show(errors_by(studied.assign(order=order), "order"), RATES)

# %% tags=["hide-input"]
is_large = (studied.a >= 300) & (studied.b >= 300)
regions = is_large.map({True: "both 300 or more", False: "the rest"})
show(errors_by(studied.assign(operands=regions), "operands"), RATES)

# %% [markdown] tags=["default-model"]
# **With the smaller number first, 1,370 sums go wrong. With the very same numbers the other way
# round, only 141 do.** So granite does not treat $a + b$ and $b + a$ alike. The
# [next chapter](neurons.ipynb) shows why order can matter: granite first works out which operand is the
# larger, and that step sometimes fails.
#
# Size matters too. Where both operands are 300 or more, the error rate is 2.9%, against 0.16%
# elsewhere. On the map, most of these errors lie in a band just above the diagonal, where the two
# operands are close.

# %% [markdown]
# ## How far off are the errors?
#
# A model that held each number as one blurry size would mostly miss by 1 or 2. One that works with
# [clocks](fourier.ipynb) would miss by 10 or 100. Suppose that it reads the clock of period 10 rightly,
# and the clock of period 100 a little wrongly. Then it gets the last digit right, and says 187 for 177.
# Here are the eight commonest slips, the commonest first, with 95% intervals.

# %% tags=["hide-input"]
distances = analysis.errors_by_distance(studied).head(8)
plots.shares(distances, "answer − true answer", "share of wrong numbers (%)").show()

slips = (studied.answer - studied.expected)[~studied.correct].dropna().abs()
say(
    f"Of {len(slips):,} wrong numbers, {(slips == 10).sum():,} are off by exactly 10 either way,",
    f"{(slips == 100).sum():,} by exactly 100, and {(slips == 1).sum():,} by 1.",
)

# %% [markdown] tags=["default-model"]
# **More than half of granite's wrong sums are off by exactly 10 or 100.** Few are off by 1, though
# about one in nine is off by 2. So one blurry size cannot explain most of the errors. Clocks can, but
# so can a model that works digit by digit. The next chapter looks inside, and finds clocks.

# %% [markdown] tags=["needs-a-task-with-carries"]
# ## Are carries to blame?
#
# People slip when a column adds up to ten or more, and they have to *carry* a 1. (In subtraction they
# borrow one.) Problems with more carries tend to have larger operands, so we compare only those whose
# operands both have three digits.

# %% tags=["hide-input"]
three_digits = studied[(studied.a >= 100) & (studied.b >= 100)]
show(study.errors_by_carry(three_digits, task), RATES)

# %% [markdown] tags=["default-model"]
# **In part.** Two carries raise the error rate from 0.67% to 1.15%. The order of the operands
# mattered far more.

# %% [markdown] tags=["needs-probabilities"]
# ## Does the model know when it is wrong?
#
# The model gives a probability to its own answer. Here are those probabilities, for right answers and
# for wrong ones. The bars of each colour are shares of that kind of answer. The paper's Figure 2 does
# the same for its own models.

# %% tags=["hide-input"]
plots.confidence(studied).show()

sure = analysis.confidence(studied)
record("AUROC of confidence", {**sure, "n": len(studied)}, "auroc", source=studied)
scores = pd.DataFrame([sure])[["right", "wrong", "caught", "auroc", "low", "high"]]
headings = {"right": "when right", "wrong": "when wrong", "auroc": "AUROC"}
formats = {"when right": ".2f", "when wrong": ".2f", "AUROC": ".1%", "caught": ".0%"}
show(scores.rename(columns=headings), formats)

# %% [markdown]
# The first two columns are the median probabilities. *Caught* is the share of the errors that we would
# find by checking only the least confident 5% of answers. The *AUROC* is the chance that a wrong answer
# is less confident than a right one, so 50% would be no information.

# %% [markdown] tags=["default-model"]
# **Granite does know.** It typically gives a right answer 0.99 and a wrong one 0.49. Checking its least
# confident answers would catch 96% of the errors.

# %% [markdown]
# ## Are the embeddings to blame?
#
# The paper's [sinusoidal probe](probes.ipynb) reads a number's value from its embedding, and we say
# that it *misses* a number if it reads another value. The paper suggests that a missed number has a
# poor embedding, and so causes errors. It counts the share of errors that have such an operand. Before
# we copy that, let us try it on two pretend models. In both, the probe misses half of the numbers. One
# model errs at random. The other errs three times as often when an operand is missed.

# %%
rng = np.random.default_rng(seed)
pairs = pd.DataFrame(make_pairs("add", 50_000, seed=seed), columns=["a", "b"])
missed = rng.choice(500, 250, replace=False)
exposed = pairs.isin(missed).any(axis=1)

links = {}
for name, risk in {"no link": 0.01, "threefold": np.where(exposed, 0.03, 0.01)}.items():
    correct = rng.random(len(pairs)) > risk
    links[name] = error_link(pairs.assign(correct=correct), missed)

# %% tags=["hide-input"]
SHARES = {"share_of_errors": ".0%", "base_rate": ".0%", "risk_ratio": ".2f"}
show(pd.DataFrame(links).T.reset_index(names="pretend model"), SHARES)

# %% [markdown]
# Even with no link, three errors in four have a missed operand, simply because three *problems* in
# four do. That is the *base rate*. What tells the two models apart is the *risk ratio*: the error rate
# with a missed operand, divided by the rate without one. A ratio of 1 means no link.
#
# Now the real model. As [we saw](probes.ipynb#beside-the-paper), that probe suits some models much
# better than others, so it may miss many numbers. Do problems with a number that it misses go wrong
# more often?

# %% tags=["hide-input"]
tokens = stored_for("tokens", lm, size)
if tokens is None:
    prefix = operand_prefix(lm, template)
    emb = load_numbers(model, revision, prefix, device=device, dtype=dtype)
    probes = {"sinusoidal": SinusoidalProbe(), "spectral": SpectralProbe()}
    tokens = pd.concat(
        cross_validate(probe, emb.vectors, emb.values, seed=seed)
        .to_frame()
        .assign(probe=name)
        for name, probe in probes.items()
    )

# The page shows the first of these. All three are recorded, for comparing runs.
suspects = {
    name: tokens.query("probe == @name and value != prediction").value
    for name in ("sinusoidal", "spectral")
}
spectral = tokens.query("probe == 'spectral'")
closest_calls = spectral.nsmallest(len(spectral) // 10, "margin")
suspects["spectral, lowest tenth"] = closest_calls.value

rows = []
for name, missed in suspects.items():
    for operation in dict.fromkeys([task, "add", "sub"]):
        link = error_link(answers[operation], missed, seed=seed)
        rows.append({"probe": name, "missed": len(missed), "task": operation, **link})
table2 = pd.DataFrame(rows)

for name, rows in table2.groupby("task"):
    counted = rows.assign(n=len(answers[name]))
    record("risk ratio", counted, "risk_ratio", "probe", "task", source=answers[name])

by_probe = table2.replace({"task": NOUNS}).drop(columns="missed").set_index("probe")
show(by_probe.loc["sinusoidal"], SHARES)

# %% tags=["remove-input"]
sentences = [
    f"That probe misses {len(suspects['sinusoidal'])} of {len(spectral):,} numbers."
]
for link in by_probe.loc["sinusoidal"].itertuples():
    verdict = (
        "more" if link.low > 1 else "less" if link.high < 1 else "not clearly more"
    )
    if pd.isna(link.risk_ratio):
        sentences.append(f"There are too few cases to form a ratio for {link.task}.")
    else:
        sentences.append(
            f"The {link.task} with a missed operand are **{verdict} likely to be wrong**."
        )
say(*sentences)

# %% [markdown] tags=["default-model"]
# **For sums we find no link.** It sounds damning that 76% of wrong sums have a missed operand, but so do
# 82% of all sums. **For differences the link is clear:** those with a missed operand are wrong 1.66
# times as often.

# %% [markdown]
# But a link need not be a cause. The probe misses more numbers of some sizes than of others, and size
# itself makes a problem harder or easier. So the control is a random list of numbers that are about as
# large. It has as many numbers from 0 to 99 as the list of missed ones, as many from 100 to 199, and so
# on. If such lists give the same risk ratio, then size is enough to explain it. Here the interval is
# that of the random lists: 95% of them give a ratio within it.

# %% tags=["hide-input"]
rows = []
for link in table2.query("probe == 'sinusoidal'").itertuples():
    control = study.size_matched_ratio(
        answers[link.task], suspects["sinusoidal"], spectral.value, seed
    )
    rows.append(
        {"task": NOUNS[link.task], "missed_numbers": link.risk_ratio, **control}
    )
headings = {"missed_numbers": "risk ratio", "random_numbers": "with random lists"}
table = pd.DataFrame(rows).rename(columns=headings)
show(table, dict.fromkeys(headings.values(), ".2f"))

# %% [markdown] tags=["default-model"]
# **Size explains the link.** For differences, random numbers of the same sizes give 1.62, almost the
# same ratio as the missed ones. For sums, numbers of those sizes happen to be the easier ones, so both
# ratios are below one. So nothing here shows that hard-to-read embeddings cause errors.

# %% [markdown]
# The direct test is to [change the embeddings](intervention.ipynb), which a later chapter does.
#
# ## Summary

# %% [markdown] tags=["default-model"]
# - Granite gets 1,512 of 249,001 sums wrong, and 1,370 of those have the smaller number first.
# - Its commonest slip is exactly 10, and it is unsure when it slips.
# - A difference is more often wrong if the paper's probe misses one of its operands. The size of those
#   operands is enough to explain that. For sums we find no such link.

# %% [markdown]
# - Where the errors lie, and how large they are, says more than their count.
# - A share of errors means nothing without its base rate.
#
# The [next chapter](neurons.ipynb) looks inside the model as it adds.
#
# ## For the sceptic
#
# ### The prompt matters
#
# The wording of a prompt is its *template*. We tried the paper's templates on a fixed fifth of all
# pairs, the *development pairs*, and kept the best. (The counts above include that fifth.) One kind is
# risky: a prompt that begins with a number. Many models treat a text's first token as a mere marker of
# the start, and lose what it says. We test that by putting something harmless first. (numlib warns
# about the risky template, as you will see.)

# %% tags=["hide-input"]
rows = []
for start in ("", "Q: "):
    trial_template = start + "{a} plus {b} equals "
    pairs = make_pairs("add", 60, split="development")
    trial = evaluate(lm, "add", pairs, trial_template)
    rows.append({"template": repr(trial_template), **error_rate(trial)})
trials = pd.DataFrame(rows)[["template", "pairs", "error_rate", "low", "high"]]
show(trials, {"error_rate": ".0%"})
say(f"The best of the paper's templates is {literal(ranking.template[0])}.")

# %% [markdown] tags=["default-model"]
# A leading `Q:` takes granite from all 60 sums wrong to all of them right.
#
# The paper scores only a reply's first token. To save time, our precomputed runs also stop at the first
# token if it is right, and read on only if it is not. That would count `815` as right even if the model
# went on to write `8150`. So we read a sample of granite's replies to their end.

# %% tags=["default-model", "remove-input"]
endings = stored("endings", "ibm-granite/granite-4.0-350m")
say(
    f"Of {endings.n.sum():,} right first tokens, **{endings.errors.sum()} went on into a wrong number**."
)

# %% [markdown]
# ### Other models
#
# These are error rates in per cent. The first rows are the book's precomputed runs. The others are the
# paper's Table 1, for models that we did not run.

# %% tags=["hide-input"]
rows = []
for other in stored_models("answers-add"):
    row = {"model": other.split("/")[-1], "source": "ours"}
    for name in ("add", "sub"):
        row[name] = 100 * error_rate(stored(f"answers-{name}", other)).error_rate
    rows.append(row)
others = pd.concat([pd.DataFrame(rows), published("table1").assign(source="published")])
show(others.rename(columns=NOUNS), {"sums": ".2f", "differences": ".2f"})

# %% [markdown]
# With a good prompt, all but one of these models err on less than 3% of both tasks.
#
# ## Exercises
#
# 1. Draw `study.error_map(answers["sub"])`. Where do the wrong differences lie, and what is their
#    commonest slip?
# 2. Repeat the risk ratio for problems whose operands both have three digits. Does it move?
# 3. Evaluate `HuggingFaceTB/SmolLM2-135M-Instruct`, which writes one digit at a time, with
#    `chat=True` and the template `"What is {a} + {b}?"`. Which outcomes appear?
