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
# # Where the waves come from
#
# Every embedding starts as noise. **When do the waves appear, and what in the text puts them there?** Read
# this chapter if you train models.
#
# In a small network that learns to add, the waves begin to grow before the skill does. But waves
# also grow from text with no arithmetic in it, so they alone do not show that a model can add.

# %% tags=["parameters", "hide-cell"]
size = "quick"  # "full" repeats the stored runs, with ten seeds
device = "auto"  # for those runs; the live ones are too small to gain from a GPU
seed = 0

# %% tags=["hide-input"]
from tempfile import TemporaryDirectory

import pandas as pd
import torch
from torch import nn
from transformers import PrinterCallback, Trainer, TrainingArguments

from numlib import NumberEmbeddings, aoe, geometry, plots
from numlib.runs import begin, load_study, record, say, show
from numlib.tracking import NumberTracker

begin(size=size, device=device, seed=seed)
study = load_study("training")

results = study.results(size, device, seed)
measures = {
    "sparsity": "sparsity",
    "sums_right": "unseen sums right",
    "accuracy": "probe, random folds",
    "runs_accuracy": "probe, runs held out",
    "kappa_5": "κ, mod 5",
    "kappa_10": "κ, last digit",
}
texts = results["texts"].rename(columns=measures)
plots.runs_by_step(texts, "text", list(measures.values())).update_layout(height=400)

# %% [markdown]
# Each line is a tiny language model as it learns one of four made-up texts, of which only *arithmetic*
# has true sums. The score shown is *sparsity*: how much of the number embeddings lies in a few waves.
# It ends higher than it began on three of the texts, and highest on *neighbours*, which has no
# arithmetic. On *arithmetic* it rises and then falls back. The slider chooses another score, and its
# next stop shows which network can add.
#
# We first watch waves grow in the simplest case, and then come back to these texts. The same tools work on
# [your own training runs](reference/training.md).
#
# ## A clock with 53 hours
#
# We start where the answer is known. [Nanda et al. (2023)](https://arxiv.org/abs/2301.05217)
# showed that a small transformer adds on a clock by placing the numbers on circles. Ours has
# one block. It reads $a$ and $b$, and must name $(a + b) \bmod 53$.

# %% tags=["hide-input"]
P, WIDTH = 53, 64


class Adder(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Parameter(torch.randn(P, WIDTH) / 8)
        self.places = nn.Parameter(torch.randn(2, WIDTH) / 8)
        self.attention = nn.MultiheadAttention(WIDTH, 4, bias=False, batch_first=True)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 256), nn.ReLU(), nn.Linear(256, WIDTH)
        )
        self.head = nn.Linear(WIDTH, P)

    def forward(self, pairs):
        both = nn.functional.embedding(pairs, self.rows) + self.places
        x = both[:, 1] + self.attention(both[:, 1:], both, both)[0][:, 0]
        return self.head(x + self.mlp(x))


# %% [markdown]
# It trains on three fifths of the pairs. $a + b$ and $b + a$ stay on the same side of the
# split, or one would give the other away. One line, `tracker.measure`, does the watching.

# %%
torch.manual_seed(seed)
pairs = torch.cartesian_prod(torch.arange(P), torch.arange(P))
seen = (torch.rand(P, P) < 0.6)[pairs.amin(dim=1), pairs.amax(dim=1)]


def learn(answers, steps=1500):
    network = Adder()
    optimiser = torch.optim.AdamW(network.parameters(), 5e-3, (0.9, 0.98), 1e-8, 1.0)
    # The rate falls to zero in the last 300 steps, so no spike in the loss ends the run.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (steps - step) / 300)
    )
    tracker = NumberTracker(modulus=P, keep_rows=True)
    right = []
    for step in range(steps + 1):
        batch = torch.multinomial(seen.float(), 384)
        loss = nn.functional.cross_entropy(network(pairs[batch]), answers[batch])
        if step % 100 == 0 or (step < 500 and step % 25 == 0):  # the ring forms early
            tracker.measure(NumberEmbeddings(range(P), network.rows), step, loss)
            hits = (network(pairs).argmax(dim=1) == answers).float()
            right.append((hits[seen].mean().item(), hits[~seen].mean().item()))
        loss.backward()
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    table = tracker.results
    table[["seen pairs right", "unseen pairs right"]] = right
    return table, tracker.rows


clock, rows = learn(pairs.sum(dim=1) % P)
plots.tracked(clock, ["seen pairs right", "unseen pairs right", "sparsity"])

# %% [markdown]
# The network gets its training pairs right, and the loss falls, well before it can add. Sparsity is the
# share of the embeddings' power in the strongest 5% of the waves. A clock of 53 has room for only 26
# waves, so here that is just the strongest one. It needs no test data, and yet it begins to rise before
# the score on unseen pairs does: the circles come first, and then they are used.
#
# Might any long training do that, as weight decay wears the noise away? The control is the
# same run on a table of random answers, which can only be learned by heart.

# %%
by_heart, _ = learn(torch.randint(P, (len(pairs),)))

# %% tags=["hide-input", "nbval-ignore-output"]
ends = {"sums": clock.iloc[-1], "random answers": by_heart.iloc[-1]}
shares = {"seen pairs right": ".0%", "unseen pairs right": ".0%"}
summary = pd.DataFrame(ends).T[[*shares, "sparsity"]]
show(summary.reset_index(names="trained on"), shares | {"sparsity": ".2f"})

# %% tags=["remove-cell"]
assert seed or summary["unseen pairs right"]["sums"] > 0.9
assert seed or summary.sparsity["sums"] > 2 * summary.sparsity["random answers"]

# %% [markdown]
# Both networks learn their training pairs, but only the one that can add has grown waves. That is one seed
# each, so change `seed` to see others.
#
# Here are the numbers in the plane of the strongest wave. We find that plane from other numbers than
# the one that we draw, so mere noise would not make a ring. A dot's colour is the angle that it should
# have. Point at the dots to see their numbers. Neighbours on the ring are not 1 apart, because the wave
# goes round several times as the numbers run from 0 to 52. Drag the slider back to step 0, and watch
# the ring form.

# %%
final = geometry.spectrum(rows[max(rows)], modulus=P)
plots.circles_by_step(rows, period=1 / final.frequencies[final.power.argmax()])

# %% [markdown]
# ## Do waves prove arithmetic?
#
# On the clock, only the network that learned to add grew waves. A language model has other reasons to
# grow them. [Fu et al. (2026)](https://arxiv.org/abs/2604.20817) find spikes at periods 2, 5 and 10 in
# the mere counts of numbers in text, since round numbers are common. [Karkada et al.
# (2026)](https://arxiv.org/abs/2602.15029) show that smooth curves follow when words that are near each
# other tend to occur together.
#
# So we write four texts in which we control the reason. All have the numbers 0 to 99.
#
# - *arithmetic* has true sums and differences, most often of round numbers.
# - *frequencies* has the very same numbers in a random order, so it keeps only how common each one is.
# - *neighbours* has them ordered so that those of a sentence are near each other.
# - *shuffled* is the arithmetic with every number renamed. It is just as easy to learn, but
#   the names no longer follow the values.

# %% tags=["hide-input"]
kinds = ("arithmetic", "frequencies", "neighbours", "shuffled")
examples = [study.generated_text(kind, 1000, seed)[1] for kind in kinds]
show(pd.DataFrame({"text": kinds, "a sentence": examples}))


# %% [markdown]
# The learner is a Llama of two blocks. Inside a transformers `Trainer`, watching it takes one
# more argument. Here is a short run on the text *frequencies*.


# %%
def fit(network, tokenizer, kind, *callbacks, steps=150):
    ids = tokenizer(study.generated_text(kind, 128 * steps, seed)).input_ids
    with TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=128,
            learning_rate=5e-3,
            logging_steps=15,
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
            seed=seed,
        )
        data = [{"input_ids": each, "labels": each} for each in ids]
        trainer = Trainer(network, settings, train_dataset=data, callbacks=[*callbacks])
        trainer.remove_callback(PrinterCallback)
        trainer.train()


network, tokenizer = study.tiny_language_model(seed)
tracker = NumberTracker(tokenizer, values=range(100))
fit(network, tokenizer, "frequencies", tracker)
names = {"accuracy": "probe's accuracy", "sparsity_shuffled": "sparsity if shuffled"}
plots.tracked(tracker.results.rename(columns=names), ["sparsity", *names.values()])

# %% [markdown]
# There is nothing to learn here but which numbers are common. Sparsity rises all the same, above that
# of the same embeddings in a shuffled order, while the [spectral probe](probes.ipynb) still reads no
# value.
#
# The opening picture has longer runs on all four texts. Here is where they end, with whiskers over the
# range of the seeds. The probe is tested on random held-out
# values, and on runs of consecutive ones. κ says how well a linear classifier reads a remainder: 0 is
# guessing, and 1 is perfect.

# %% tags=["hide-input"]
ends = texts[texts.step == texts.step.max()]
scores = ends.melt("text", list(measures.values()), var_name="measure")
by_text = scores.groupby(["text", "measure"], sort=False).value
ranges = by_text.agg(value="mean", low="min", high="max").reset_index()
for name, means in ranges.groupby("measure", sort=False):
    record(f"{name}, after training", means[["text", "value"]], "value", "text")
plots.comparison(ranges, "score at the end", "measure", "text").show()

print(f"{ends.seed.nunique()} seeds of {ends.step.max():,} steps")
losses = ends.groupby("text", sort=False).loss.mean()
print("loss:", ", ".join(f"{text} {loss:.2f}" for text, loss in losses.items()))

# %% [markdown]
# Each text leaves a different mark.
#
# - *frequencies*: common round numbers are enough to put spikes in a spectrum, but they leave no
#   value that a probe can read.
# - *neighbours*: nearness alone draws a smooth curve. It is very sparse, and a probe finds most
#   values on it. **Yet this network cannot add at all.**
# - *arithmetic*: to add, a network must tell a number from its neighbours *exactly*, and for that it
#   grows waves of short period. The probe then reads every value. But the waves need not be decimal
#   ones. The two rows for κ show that this network has a clock of period 5, and none for the last
#   digit.
# - *shuffled*: this reaches about the same loss as *arithmetic*, so its network has learned the same,
#   under other names. Our measures, and our test sums, go by the true values, and see none of it.
#
# ## A head start
#
# If the network must grow such waves before it can add, why not hand them over? A `NumberCode` is a
# fixed code for numbers, and `replacing` holds it in place of a model's number embeddings while the
# rest trains. Here is FoNE ([Zhou et al., 2025](https://arxiv.org/abs/2502.09741)), which has a circle
# for each decimal place.

# %%
network, tokenizer = study.tiny_language_model(seed)
with aoe.NumberCode("FoNE", 64, range(100)).replacing(network, tokenizer, range(100)):
    fit(network, tokenizer, "frequencies", steps=30)

after = NumberTracker(tokenizer, values=range(100)).measure(network, step=30)
print(f"the code is still in place: κ for the last digit is {after['kappa_10']:.1f}")

# %% [markdown]
# It is still a plain transformers model, which saves and loads as any other. Does a code help? We train
# on the text *arithmetic* with each of several codes, and score the sums that the text leaves out.
# *learned* is the network with embeddings of its own, and *waves* is a code that nobody designed: the
# strongest periods of granite, each at its own amplitude. *random* is the control, a frozen table of
# noise. xVal, BitTokens and AOE are other designed codes, from the chapters on [adeles](adeles.ipynb)
# and [their experiments](aoe_experiments.ipynb).

# %% tags=["hide-input"]
coded = results["codes"]
scores = aoe.over_seeds(coded)
record("sums right after a short training", scores, "accuracy", "method")

figure = plots.method_scores(scores.assign(code=scores.method), "code")
figure.update_yaxes(categoryarray=scores.sort_values("accuracy").method[::-1])
figure.update_layout(showlegend=False, scattermode="overlay", height=320).show()
print(
    f"{scores.seeds.max()} seeds of {coded.steps.max()} steps; {scores.test_rows.max():,} test facts"
)

# %% tags=["remove-input"]
by_code = scores.set_index("method")
ahead = by_code.index[by_code.low > by_code.high["learned"]]
say(
    f"Clearly ahead of the network with its own embeddings: **{', '.join(ahead) or 'no code'}**."
)

# %% [markdown] tags=["default-model"]
# After this short training, the network gets nearly every unseen sum right with FoNE, and about nine in
# ten with *waves*. With its own embeddings it gets about a third. AOE, BitTokens and xVal do worse than
# that here.

# %% [markdown]
# The frozen random table shows that freezing alone does not help. FoNE's decimal circles do, because they
# are one good set of waves for adding, ready made.
#
# This measures how soon a network learns, and not how well it does in the end. Given longer, it learns
# the sums with its own embeddings too, as it did above. Also, this model uses the same embeddings to
# give its answer. So a code must be easy for the network to produce, and not only to read.
#
# ## Summary
#
# - On a clock, circles form well before the network can add, and do not form when it can only memorise.
# - In a language model, spikes can come from how common numbers are, and a readable curve
#   from which numbers occur together. Neither shows that it can add.
# - Track several measures, and compare with a run that differs in one thing.
# - Waves that a model would have to grow can be given to it.
#
# The [next chapter](atlas.ipynb) asks whether large models that were trained apart end with the same
# waves.
#
# ## Exercises
#
# 1. Set the weight decay of the clock to 0. Does the network still learn to add, and what
#    does sparsity say?
# 2. κ for the last digit ends *below* zero on the neighbours' text. Why would a classifier that
#    goes by a number's neighbours be wrong more often than chance?
# 3. Draw `plots.spectrum_by_step(rows, modulus=P)`. Do the same waves win with another `seed`?
# 4. Fine-tune a model of your own with `NumberTracker` among the callbacks. Does its number
#    structure move at all?
