"""For "The slide rule": which part of the answer fails, when two-digit factors have a product above 1,000?

A wrong answer's middle digits and divisors are set against those of the numbers that are about as far from the product,
and end in the same digit.
"""

import numpy as np
import pandas as pd

from numlib.models import LanguageModel, ask

from .products import in_split, product_prompts, share_by_value
from .shared import shuffled

PLACES = {"thousands": 1000, "hundreds": 100, "tens": 10, "last digit": 1}
DIVISORS = (4, 3, 7, 11)  # the last two digits tell the first, and only all four digits tell the others


def large_pairs(split: str, count: int | None = None, seed: int = 0) -> np.ndarray:
    """Two-digit factors of a split's products of four digits, shuffled: (pairs, 2)."""
    pairs = np.mgrid[10:100, 10:100].reshape(2, -1).T
    products = pairs.prod(axis=1)
    return shuffled(pairs[(products >= 1000) & in_split(products, split)], seed)[:count]


def large_answers(lm: LanguageModel, pairs: np.ndarray, template: str | None) -> pd.DataFrame:
    """The `answer` is -1 where the reply gives no whole number of three to six digits, as when it repeats a factor."""
    table = ask(lm, product_prompts(pairs, template), max_new_tokens=8)
    answers = pd.to_numeric(table.answer, errors="coerce")
    is_whole = (answers % 1 == 0) & answers.between(100, 999_999)
    return table[["a", "b", "reply"]].assign(answer=answers.where(is_whole, -1).astype(int))


def has_part(numbers: np.ndarray, product: int) -> dict[str, np.ndarray]:
    """By part, whether the numbers have it as the product does. A divisor counts only if the product has it."""
    parts = {"within 5%": abs(numbers - product) <= 0.05 * product}
    parts |= {name: numbers // place % 10 == product // place % 10 for name, place in PLACES.items()}
    return parts | {f"divisible by {each}": numbers % each == 0 for each in DIVISORS if product % each == 0}


def about_as_far(answer: int, product: int) -> np.ndarray:
    """The wrong numbers on either side of the product, from half as far as the answer to half as far again."""
    distance = abs(answer - product)
    steps = np.arange((distance + 1) // 2, distance * 3 // 2 + 1)
    return np.concatenate([product - steps, product + steps])


def score_wrong_answers(table: pd.DataFrame) -> pd.DataFrame:
    """How often a wrong answer has each part right, beside the `chance` of a guess that is as good in other ways.

    For the leading digits, the guess is the wrong answer to any problem. For the last digit, it is any number about as
    far from the product. For the other parts, it is such a number with the same last digit as the answer.
    """
    table = table.assign(total=table.a * table.b)
    wrong = table[(table.answer != table.total) & (table.answer >= 0)]
    rows = []
    for answer, product in zip(wrong.answer, wrong.total, strict=True):
        as_far = about_as_far(answer, product)
        of_any = has_part(wrong.answer.to_numpy(), product)
        chances = has_part(as_far[as_far % 10 == answer % 10], product)
        chances["last digit"] = has_part(as_far, product)["last digit"]
        chances |= {part: of_any[part] for part in ("within 5%", "thousands")}
        for part, is_right in has_part(np.array(answer), product).items():
            rows.append((part, product, bool(is_right), chances[part].mean()))
    cases = pd.DataFrame(rows, columns=["part", "total", "is_right", "chance"])

    whole = share_by_value(table.answer == table.total, table.total, "value")
    scores = [{"answers": "all", "part": "whole answer", **whole}]
    for part, some in cases.groupby("part", sort=False):
        score = share_by_value(some.is_right, some.total, "value")
        scores.append({"answers": "wrong", "part": part, **score, "chance": some.chance.mean()})
    return pd.DataFrame(scores)
