"""The claims of Kadlčík et al. (2025) on reading numbers, and on where a model errs."""

from collections.abc import Iterator
from functools import cache

import pandas as pd

from numlib.analysis import confidence, error_link, error_rate
from numlib.storage import published, stored, stored_models

from .arithmetic import size_matched_ratio
from .intervention import SMOLLM3, as_in_the_paper, misread_effects
from .replication_claim import Claim, Evidence, outcomes, with_interval
from .shared import GRANITE, NOUNS, short_name, spread

PAPER_TASKS = ("add", "sub")
WEAKER_PROBES = ["linear", "log-linear", "binary"]
NEARLY_PERFECT = 0.94  # eight of the paper's ten models are above this
READING_IN_ATLAS = "atlas.ipynb#can-the-value-be-read"


# Reading the stored results


@cache
def atlas() -> pd.DataFrame:
    return stored("results", "atlas")


def measured(measure: str, case: str = "") -> pd.DataFrame:
    """A row for each of the atlas's models that has embeddings for numbers."""
    table = atlas()
    reads_digits = table.query("measure == 'values with a token' and value < 50").model
    rows = table[(table.measure == measure) & (table.case == case) & ~table.model.isin(reads_digits)]
    return rows.set_index("model", drop=False).rename_axis(None)


def probe_accuracy(probe: str, data: str = "real") -> pd.DataFrame:
    """From all 20 folds where the book has them, and else from the atlas."""
    rows = measured("probe accuracy", f"{probe}, {data}").copy()
    for model in stored_models("probes"):
        table = stored("probes", model).set_index(["probe", "data"])
        scores = table.loc[(probe, data), ["accuracy", "low", "high", "n"]]
        rows.loc[model, ["value", "low", "high", "n"]] = list(scores)
    return rows


def best_weaker_probe(data: str = "real") -> pd.DataFrame:
    scores = pd.concat(probe_accuracy(probe, data) for probe in WEAKER_PROBES)
    return scores.sort_values("value").drop_duplicates("model", keep="last").loc[probe_accuracy("sinusoidal").index]


def probe_evidence(scores: pd.DataFrame, opening: str) -> list[Evidence]:
    """Two sections show the probes' scores: one has the runs of all folds, and the atlas has the other models."""
    has_all_folds = scores.model.isin(stored_models("probes"))

    def listed(rows: pd.DataFrame) -> str:
        return " and ".join(f"{row.value:.1%} of the numbers in {short_name(row.model)}" for row in rows.itertuples())

    return [
        Evidence(f"{opening} {listed(scores[has_all_folds])}.", "probes.ipynb#beside-the-paper"),
        Evidence(f"A shorter test gives {listed(scores[~has_all_folds])}.", READING_IN_ATLAS),
    ]


# The claims


def value_can_be_read() -> Claim:
    figure1 = published("figure1")
    trained = measured("probe accuracy", "spectral, real")
    untrained = measured("accuracy by what is held out", "untrained, random values, spectral").loc[trained.index]
    return Claim(
        "An embedding holds the exact value",
        "abstract",
        f"A probe reads over {NEARLY_PERFECT:.0%} of the numbers in"
        f" {(figure1.sinusoidal > 100 * NEARLY_PERFECT).sum()} of {len(figure1)} models.",
        [
            Evidence(
                f"Our own probe, the spectral one, reads {spread(trained.value, '.1%')} of held-out numbers in the"
                f" models that have embeddings for numbers. In the control it reads {spread(untrained.value)}.",
                READING_IN_ATLAS,
            )
        ],
        f"clearly over {NEARLY_PERFECT:.0%}",
        outcomes(trained.low > NEARLY_PERFECT, untrained.low > NEARLY_PERFECT),
        control="the same model before training",
    )


def probe_claims() -> Iterator[Claim]:
    figure1 = published("figure1")
    sinusoidal = probe_accuracy("sinusoidal")
    on_shuffled = probe_accuracy("sinusoidal", "permuted")
    yield Claim(
        "The sinusoidal probe is nearly perfect",
        "Figure 1",
        f"It reads from {figure1.sinusoidal.min():.1f}% to {figure1.sinusoidal.max():.1f}% of the numbers,"
        f" with a median of {figure1.sinusoidal.median():.1f}%.",
        probe_evidence(sinusoidal, "It reads"),
        f"clearly over {NEARLY_PERFECT:.0%}",
        outcomes(sinusoidal.low > NEARLY_PERFECT, on_shuffled.low > NEARLY_PERFECT),
        control="shuffled embeddings",
    )

    weaker = best_weaker_probe()
    published_wins = figure1.sinusoidal > figure1[WEAKER_PROBES].max(axis=1)
    yield Claim(
        "That probe beats three simpler ones",
        "Figure 1",
        f"It beats the linear, log-linear and binary probes on {published_wins.sum()} of {len(figure1)} models.",
        probe_evidence(weaker, "The best of those three reads"),
        "the sinusoidal probe is clearly ahead",
        outcomes(sinusoidal.low > weaker.high, on_shuffled.low > best_weaker_probe("permuted").high),
        control="shuffled embeddings",
    )

    runs = atlas().query("measure == 'probe accuracy' and not case.str.endswith('real')")
    yield Claim(
        "Probes read nothing from noise",
        "Section 3",
        "They score 0 on shuffled embeddings and on Gaussian noise.",
        [Evidence(f"The best score is {runs.value.max():.1%}, which a lucky hit or two can give.", READING_IN_ATLAS)],
        "no probe is clearly above 0.5% on that model",
        outcomes(runs.groupby("model").low.max() < 0.005),
    )


def embeddings_are_waves() -> Claim:
    turning = measured("components that turn within 10").loc[GRANITE]
    real, shuffled, lookup = (measured("sparsity", case) for case in ("real", "permuted", "digit lookup"))
    return Claim(
        "Sparse spectra show learned waves",
        "Figures 3 and 4",
        "In most models, the principal components look like waves and the spectrum is sparse. The paper takes"
        " that as a sign of learned waves.",
        [
            Evidence(
                f"Of the first {turning.n} components of {short_name(GRANITE)}, {turning.value:.0f} hold a fast wave.",
                "embeddings.ipynb#are-there-fast-clocks",
            ),
            Evidence(
                f"In our models, the strongest 5% of frequencies hold {spread(real.value)} of the power, against"
                f" {spread(shuffled.value)} after shuffling. In the control they hold {spread(lookup.value)}.",
                "atlas.ipynb#are-they-all-made-of-waves",
            ),
        ],
        "a sparser spectrum than any shuffle has",
        outcomes(real.value > shuffled.high, lookup.value > shuffled.high),
        control="a digit lookup, which adds up one random vector for each digit, and so holds only the notation",
    )


def error_rate_claims() -> Iterator[Claim]:
    rates = {
        (model, task): error_rate(stored(f"answers-{task}", model))
        for model in (SMOLLM3, GRANITE)
        for task in PAPER_TASKS
    }
    table1 = published("table1")
    section = "arithmetic.ipynb#other-models"

    def rates_of(model: str) -> str:
        return " and ".join(f"{rates[model, task].error_rate:.2%} of {NOUNS[task]}" for task in PAPER_TASKS)

    yield Claim(
        "With a good prompt, models rarely err",
        "Table 1",
        f"The error rate is under 3% in both tasks for {(table1[['add', 'sub']].max(axis=1) < 3).sum()} of"
        f" {len(table1)} models.",
        [
            Evidence(
                f"{short_name(SMOLLM3)} errs on {rates_of(SMOLLM3)}, and {short_name(GRANITE)} on {rates_of(GRANITE)}."
                " These are our only models with a token for every number in the tasks, as the paper's have.",
                section,
            )
        ],
        "clearly under 3%, for each model and task",
        outcomes(rate.high < 0.03 for rate in rates.values()),
    )
    yield Claim(
        "Larger models err less",
        "Table 1",
        f"Wrong sums fall from {table1['add'][0]}% for {table1.model[0]} to {table1['add'][3]}% for {table1.model[3]}.",
        [
            Evidence(
                f"SmolLM3, our larger model, errs on {rates_of(SMOLLM3)}, and granite on {rates_of(GRANITE)}. They"
                " differ in more than size, so this is weak evidence.",
                section,
            )
        ],
        "the larger model makes clearly fewer errors",
        outcomes(rates[SMOLLM3, task].high < rates[GRANITE, task].low for task in PAPER_TASKS),
    )


def errors_are_less_confident() -> Claim:
    sure = confidence(stored("answers-add", GRANITE))
    return Claim(
        "Wrong answers are less confident",
        "Figure 2",
        "It is shown in a picture, for two models.",
        [
            Evidence(
                f"Draw one wrong sum of {short_name(GRANITE)} and one right one. The chance that the wrong one is the"
                f" less confident is {with_interval(sure.auroc, sure)}.",
                "arithmetic.ipynb#does-the-model-know-when-it-is-wrong",
            )
        ],
        "a wrong answer is less confident than a right one clearly more than half of the time",
        outcomes([sure.low > 0.5]),
    )


def misread_numbers_explain_errors(seed: int) -> Claim:
    tokens = stored("tokens", GRANITE).query("probe == 'sinusoidal'")
    misread = tokens.query("value != prediction").value
    sentences = []
    passes = []
    control_passes = []
    for task in PAPER_TASKS:
        answers = stored(f"answers-{task}", GRANITE)
        link = error_link(answers, misread, seed=seed)
        control = pd.Series(size_matched_ratio(answers, misread, tokens.value, seed))
        sentences.append(
            f"For {NOUNS[task]}, a misread operand multiplies the risk of an error by"
            f" {with_interval(link.risk_ratio, link, '.2f')}, and the control by"
            f" {with_interval(control.random_numbers, control, '.2f')}."
        )
        passes.append(link.low > 1)
        control_passes.append(control.low > 1)
    shares = published("table2")[["add", "sub"]]
    return Claim(
        "Misread numbers explain many errors",
        "abstract and Table 2",
        f"From {shares.min(axis=None):.0f}% to {shares.max(axis=None):.0f}% of errors have an operand that the probe"
        " misreads. The paper does not say how many right answers have one.",
        [
            Evidence(
                f"We test {short_name(GRANITE)}. {' '.join(sentences)}", "arithmetic.ipynb#are-the-embeddings-to-blame"
            )
        ],
        "the risk clearly rises",
        outcomes(passes, control_passes),
        control="random numbers of the same sizes as the misread ones",
    )


def head_claims() -> Iterator[Claim]:
    def correlations(suffix: str) -> pd.DataFrame:
        return pd.DataFrame(
            {task: measured("correlation of heads", task + suffix).loc[GRANITE] for task in PAPER_TASKS}
        ).T

    real, shuffled, copying = map(correlations, ("", ", permuted", ", copying"))
    listed = " and ".join(f"{with_interval(row.value, row, '.2f')} for {NOUNS[task]}" for task, row in real.iterrows())
    yield Claim(
        "Errors use the same attention heads",
        "Figure 5",
        "The same attention heads are active in right and in wrong answers. It is shown in pictures, for one model.",
        [
            Evidence(
                f"We measure how strongly each head of {short_name(GRANITE)} acts on the answer. Between right and"
                f" wrong answers, those strengths correlate at {listed}. Shuffled heads reach"
                f" {spread(shuffled.value, '.2f')}, and the control {spread(copying.value, '.2f')}.",
                "attribution.ipynb#the-same-heads-in-right-and-wrong-answers",
            )
        ],
        "a correlation clearly above that of shuffled heads",
        outcomes(real.low > shuffled.value, copying.value > shuffled.value),
        control="the correlation with a prompt in which the model only copies a number",
    )

    late, in_copying = (measured("effect of the last quarter of layers", case).loc[GRANITE] for case in ("", "copying"))
    yield Claim(
        "Arithmetic is done in late layers",
        "Figure 5 and Appendix A.2",
        "The active heads of Llama 3 1B are in its layers 13 to 15.",
        [
            Evidence(
                f"In {short_name(GRANITE)}, the last quarter of the blocks has"
                f" {with_interval(late.value, late, '.0%')} of the direct effect on a sum's answer. In the control"
                f" it has {with_interval(in_copying.value, in_copying, '.0%')}.",
                "attribution.ipynb#which-blocks-matter",
            )
        ],
        "the last quarter has clearly over half of the effect",
        outcomes([late.low > 0.5], [in_copying.low > 0.5]),
        control="a prompt in which the model only copies a number",
    )


def edit_claim(task: str, tests: dict[str, tuple[pd.Series, pd.Series, str]]) -> Claim:
    """For each model, `tests` has the effect of the edit, that of its control, and the section that shows them."""
    theirs = published("intervention").set_index("task").loc[task]
    noun = NOUNS[task]
    evidence = []
    results = []
    for model, (edit, control, section) in tests.items():
        prompt = " with a poor prompt" if model == SMOLLM3 else ""
        text = (
            f"On {short_name(model)}{prompt}, the errors in {edit.pairs:,.0f} such {noun} go from {edit.before:,.0f} to"
            f" {edit.after:,.0f}, and to {control.after:,.0f} under the control."
        )
        evidence.append(Evidence(text, f"intervention.ipynb#{section}"))
        results += outcomes([edit.low > 0], [control.low > 0])
    return Claim(
        f"Editing misread numbers fixes {noun}",
        "Section 4",
        f"With four embeddings of {theirs.model} moved, the errors on {noun} that involve them fall from"
        f" {theirs.before}% to {theirs.after}%.",
        evidence,
        "clearly fewer errors",
        results,
        control="a random edit of the same size",
    )


def edit_claims() -> Iterator[Claim]:
    granite = as_in_the_paper(stored("edits", GRANITE)).set_index(["task", "edit"])
    smollm3 = misread_effects(stored("misread-edit", SMOLLM3)).set_index("edit")

    def on_granite(task: str) -> tuple[pd.Series, pd.Series, str]:
        effects = granite.loc[task]
        return effects.loc["the repair"], effects.loc["random, as large as the repair"], "the-paper-s-edit"

    on_smollm3 = (smollm3.loc["paper"], smollm3.loc["random"], "a-fairer-test-of-the-paper-s-edit")
    yield edit_claim("add", {SMOLLM3: on_smollm3, GRANITE: on_granite("add")})
    yield edit_claim("mul", {GRANITE: on_granite("mul")})


def probes_paper(seed: int) -> list[Claim]:
    return [
        value_can_be_read(),
        *probe_claims(),
        embeddings_are_waves(),
        *error_rate_claims(),
        errors_are_less_confident(),
        misread_numbers_explain_errors(seed),
        *head_claims(),
        *edit_claims(),
    ]
