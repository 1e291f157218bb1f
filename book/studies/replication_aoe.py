"""The claims of Bae and Lee's poster and paper on adelic embeddings."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np
import pandas as pd

from numlib.aoe import Adele
from numlib.storage import stored, stored_models

from .aoe_experiments import beside_poster, poster_table_is_idle, reaches_poster
from .replication_claim import Claim, Evidence, outcomes
from .replication_equation import EQUATIONS, SOLUTION
from .shared import short_name


def equation_replies() -> pd.DataFrame:
    return pd.concat(stored("equation", model).assign(model=short_name(model)) for model in stored_models("equation"))


def models_fail_the_equation() -> Claim:
    replies = equation_replies()
    posters, padded = (replies[replies.equation == equation] for equation in EQUATIONS)

    def answers(rows: pd.DataFrame) -> str:
        said = ["no number" if pd.isna(answer) else f"{answer:g}".replace("-", "−") for answer in rows.answer]
        return " and ".join(f"{model} answers {answer}" for model, answer in zip(rows.model, said, strict=True))

    return Claim(
        "A model fails at a simple equation",
        "the poster's motivation",
        f"Asked to solve {EQUATIONS[0]}, an unnamed model answers −0.21. The solution is {SOLUTION}.",
        [
            Evidence(
                f"Asked in the poster's words, {answers(posters)}. With the equation written as {EQUATIONS[1]},"
                f" {answers(padded)}. One reply says little about other models or other wordings."
            ),
        ],
        "the model gives a wrong number",
        outcomes(posters.outcome == "wrong number"),
    )


def adele_claims(seed: int) -> Iterator[Claim]:
    printed = {2: "11011", 3: "01212", 5: "00012", 7: "54130"}
    computed = {prime: "".join(map(str, Adele("7/5").expansion(prime))) for prime in printed}
    yield Claim(
        "The adele of 7/5 is as printed",
        "Appendix A.2",
        "In bases 2, 3, 5 and 7 it is …11011, …01212, 1.2 and …54130.",
        [Evidence(f"Without the point, its last five digits are {', '.join(computed.values())}.")],
        "the same digits, in each base",
        outcomes(printed[prime] == computed[prime] for prime in printed),
    )

    rng = np.random.default_rng(seed)
    pairs = [(Fraction(a, b), Fraction(c, d)) for a, b, c, d in rng.integers(1, 1000, (500, 4)).tolist()]
    sums = [Adele(x) + Adele(y) == Adele(x + y) for x, y in pairs]
    products = [Adele(x) * Adele(y) == Adele(x * y) for x, y in pairs]
    yield Claim(
        "Adeles add and multiply row by row",
        "Section 2",
        "It is stated as a property.",
        [
            Evidence(
                f"Of {len(pairs)} pairs of random fractions, {sum(sums)} sums and {sum(products)} products come out"
                " right, but for digits that the rows are too short to know. Rows add with carries, not as vectors."
            )
        ],
        "every sum is right, and so is every product",
        outcomes([all(sums), all(products)]),
    )


def experiment_claims() -> Iterator[Claim]:
    """The claims that rest on "The AOE experiments"."""
    table = beside_poster(stored("benchmark", "aoe"))
    section = "aoe_experiments.ipynb#all-thirteen-datasets"
    verdicts = table.verdict.value_counts()
    yield Claim(
        "AOE brings high accuracy",
        "Table 1",
        f"A six-layer network with AOE scores from {table.poster_AOE.min():.1%} to {table.poster_AOE.max():.0%}.",
        [
            Evidence(
                f"On our regenerations of the datasets, AOE reaches the published accuracy on"
                f" {table.reached.sum()} of {len(table)}, and a learned table on"
                f" {reaches_poster(table, 'table').sum()}.",
                section,
            )
        ],
        "at least the published accuracy",
        outcomes(table.reached, reaches_poster(table, "table")),
        control="the same network with a learned table",
    )
    yield Claim(
        "AOE beats a learned table",
        "Table 1",
        f"It is ahead on {(table.poster_table < table.poster_AOE).sum()} of {len(table)} datasets, and level on"
        f" {(table.poster_table == table.poster_AOE).sum()}.",
        [
            Evidence(
                f"With both tuned alike, AOE is {', '.join(f'{name} on {count}' for name, count in verdicts.items())}."
                " Level means surely within a point, and undecided that the interval is too wide to say.",
                "aoe_experiments.ipynb#is-either-code-ahead",
            ),
            Evidence(
                f"On {poster_table_is_idle(table).sum()} datasets, the authors' learned table scores less than three"
                " points above always giving the commonest label.",
                section,
            ),
        ],
        "AOE is clearly ahead",
        outcomes(table.verdict == "ahead"),
    )


def aoe_paper(seed: int) -> list[Claim]:
    return [models_fail_the_equation(), *adele_claims(seed), *experiment_claims()]
