"""What only the chapter on adeles uses: numbers beyond fractions, one comparison, and figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import sympy

from numlib import NotApplicable, NumberEmbeddings, NumlibError
from numlib.aoe import Adele, AdelicEncoder
from numlib.plots.theme import BLUE, DOTS, GREY, SEQUENTIAL, add_slider, colourbar, text, themed, whiskers
from numlib.stats import bootstrap

MAX_SPAN = 20_000  # of the values, for the Fourier code
SPARE_DIGITS = 30


# Beyond fractions


@dataclass
class ComplexAdele:
    """A complex number with rational parts, as a pair of adeles. It has +, - and *."""

    real: Any
    imaginary: Any = 0

    def __post_init__(self) -> None:
        if not isinstance(self.real, Adele):
            self.real = Adele(self.real)
        if not isinstance(self.imaginary, Adele):
            self.imaginary = Adele(self.imaginary, self.real.primes, self.real.digits)

    def as_complex(self, other: Any) -> "ComplexAdele":
        """A plain number gets this one's primes and digits."""
        if isinstance(other, ComplexAdele):
            return other
        if not isinstance(other, Adele):
            other = Adele(other, self.real.primes, self.real.digits)
        return ComplexAdele(other)

    def __add__(self, other: Any) -> "ComplexAdele":
        other = self.as_complex(other)
        return ComplexAdele(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: Any) -> "ComplexAdele":
        other = self.as_complex(other)
        return ComplexAdele(self.real - other.real, self.imaginary - other.imaginary)

    def __rsub__(self, other: Any) -> "ComplexAdele":
        return self.as_complex(other) - self

    def __mul__(self, other: Any) -> "ComplexAdele":
        other = self.as_complex(other)
        real = self.real * other.real - self.imaginary * other.imaginary
        imaginary = self.real * other.imaginary + self.imaginary * other.real
        return ComplexAdele(real, imaginary)

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"ComplexAdele({self.real.real}, {self.imaginary.real})"


def approximate(value: Any, max_denominator: int) -> Fraction:
    """The fraction nearest to a real number, such as `sympy.pi`, up to this denominator.

    Closer fractions have ever better real parts but unrelated p-adic digits, so always
    state the bound.
    """
    if max_denominator < 1:
        raise NumlibError(f"max_denominator must be positive, not {max_denominator}.")
    whole_digits = len(str(abs(int(value))))
    digits = whole_digits + 2 * len(str(max_denominator)) + SPARE_DIGITS
    close = sympy.Rational(sympy.N(value, digits))
    return Fraction(close.p, close.q).limit_denominator(max_denominator)


# Do language models find this code?


def circles(values: np.ndarray, periods: Sequence[float] | np.ndarray) -> np.ndarray:
    """The cosine and the sine of each period, side by side."""
    angles = 2 * np.pi * np.mod(values[:, None], periods) / np.asarray(periods)
    return np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(len(values), -1)


def fourier_code(values: np.ndarray, vectors: np.ndarray, is_training: np.ndarray, count: int) -> np.ndarray:
    """Circles of the periods that have the most power in the training rows."""
    # A multiple of 100, so that the periods 2, 5, 10 and 100 are on the grid.
    length = 100 * int(np.ceil((np.ptp(values) + 1) / 100))
    training = vectors[is_training]
    signals = np.zeros((length, vectors.shape[1]))
    signals[values[is_training] % length] = training - training.mean(axis=0)
    power = np.square(np.abs(np.fft.rfft(signals, axis=0)[1:])).sum(axis=1)
    frequencies = 1 + np.argsort(-power, kind="stable")[:count]
    return circles(values, length / frequencies)


def share_explained(residual: np.ndarray, total: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return 1 - (weights @ residual) / (weights @ total)


def explain_embeddings(
    embeddings: NumberEmbeddings,
    primes: Sequence[int] = (2, 3, 5, 7),
    digits: int = 5,
    *,
    folds: int = 10,
    seed: int = 0,
) -> pd.DataFrame:
    """The share of held-out embeddings' variance that a linear map predicts from a code.

    The codes are AOE and three that are as wide. FoNE has a circle for each power of
    ten. The Fourier code has the strongest frequencies of each fold's training rows, so
    it alone is fitted to the model. The control is AOE, shuffled.

    There is a row for each `code`: its `width`, how many of its columns are
    `independent` over the `n` values, and the share `explained`, with a 95% interval
    `low`, `high` from resampling the values.
    """
    values = embeddings.values
    vectors = embeddings.vectors.astype(np.float64)
    are_integers = values.dtype.kind != "f" and len(set(values)) == len(values)
    if not (are_integers and 2 <= folds <= len(values) and np.ptp(values) < MAX_SPAN):
        raise NotApplicable(
            f"This comparison needs two or more folds, and one row for each of at least "
            f"as many integers, within a span of {MAX_SPAN:,}. Choose such items."
        )

    adelic = AdelicEncoder(primes, digits).fit_transform(values).astype(np.float64)
    circle_count = adelic.shape[1] // 2
    powers_of_ten = [10.0 ** min(place + 1, 300) for place in range(circle_count)]
    fixed_codes = {
        "AOE": adelic,
        "FoNE": circles(values, powers_of_ten),
        "shuffled AOE": np.random.default_rng(seed).permutation(adelic),
    }
    fold_of_value = np.random.default_rng(seed).permutation(len(values)) % folds

    rows = []
    for name in ("AOE", "FoNE", "Fourier", "shuffled AOE"):
        residual = np.empty(len(values))
        total = np.empty(len(values))
        for fold in range(folds):
            test = fold_of_value == fold
            code = fixed_codes[name] if name in fixed_codes else fourier_code(values, vectors, ~test, circle_count)
            inputs = code - code[~test].mean(axis=0)
            targets = vectors - vectors[~test].mean(axis=0)
            weights, _, rank, _ = np.linalg.lstsq(inputs[~test], targets[~test], 1e-6)
            errors = targets[test] - inputs[test] @ weights
            residual[test] = np.square(errors).sum(axis=1)
            total[test] = np.square(targets[test]).sum(axis=1)
        statistic = partial(share_explained, residual, total)
        low, high = bootstrap(statistic, len(values), seed)
        rows.append(
            {
                "code": name,
                "width": code.shape[1],
                "independent": int(rank),
                "n": len(values),
                "explained": 1 - residual.sum() / total.sum(),
                "low": float(low),
                "high": float(high),
            }
        )
    return pd.DataFrame(rows)


# Figures


def cluster_places(digits: np.ndarray, prime: int) -> np.ndarray:
    """A point of the complex plane for each row of digits, which starts with the last.

    Each digit chooses a direction, and moves the point less far than the digit before.
    """
    if prime == 2:
        step = 0.64j  # two branches would fall on one line, so each level turns a quarter
    else:
        sine = np.sin(np.pi / prime)
        step = 0.85 * sine / (1 + sine)  # so that neighbouring clusters do not touch
    directions = 1j * np.exp(2j * np.pi * digits / prime)
    return directions @ step ** np.arange(digits.shape[1])


def padic_clusters(primes: Sequence[int] = (2, 3, 5, 7), most: int = 400) -> go.Figure:
    """The integers from 0 up. Those that share their last digits in base p lie together.

    A slider moves through the primes. Each shows as many integers as its largest power
    up to `most`.
    """
    figure = themed(height=560, showlegend=False, margin_l=10)
    for prime in primes:
        depth = max(1, int(np.log(most) / np.log(prime)))
        values = np.arange(prime**depth)
        digits = values[:, None] // prime ** np.arange(depth) % prime
        places = cluster_places(digits, prime)
        spellings = [" ".join(map(str, reversed(row))) for row in digits]
        figure.add_scatter(
            x=np.float32(places.real),
            y=np.float32(places.imag),
            mode="markers",
            marker={"size": 5, "color": values, "colorscale": DOTS, "colorbar": colourbar("the integer", len=0.7)},
            text=[f"{n} = {spellings[n]} in base {prime}" for n in values],
            hoverinfo="text",
        )
    figure.update_xaxes(visible=False)
    figure.update_yaxes(visible=False, scaleanchor="x")
    labels = [str(prime) for prime in primes]
    return add_slider(figure, "p = ", labels, active=min(1, len(primes) - 1))


def adelic_rows(vectors: np.ndarray, labels: Sequence[object], primes: Sequence[int]) -> go.Figure:
    """The digits in an `AdelicEncoder`'s vectors, as a heat map with a column for each."""
    digits = vectors.reshape(len(vectors), len(primes) + 1, -1)[:, 1:]
    places = digits.shape[2]
    shades = digits / (np.array(primes)[:, None] - 1)
    heatmap = go.Heatmap(
        x=[text(label) for label in labels],
        z=np.float32(shades.reshape(len(vectors), -1).T),
        customdata=digits.reshape(len(vectors), -1).T.astype(np.int32),
        colorscale=SEQUENTIAL,
        colorbar=colourbar("digit", len=0.7, tickvals=[0, 1], ticktext=["0", "p − 1"]),
        hovertemplate="%{x}: digit %{customdata}<extra></extra>",
    )
    figure = themed(go.Figure(heatmap), "number", height=420)
    for band in range(1, len(primes)):
        figure.add_hline(y=band * places - 0.5, line={"color": "white", "width": 2})
    return figure.update_yaxes(
        tickvals=[(band + 0.5) * places - 0.5 for band in range(len(primes))],
        ticktext=[f"p = {prime}" for prime in primes],
        autorange="reversed",
    )


def explained(table: pd.DataFrame) -> go.Figure:
    """The table of `explain_embeddings`, as bars."""
    figure = themed(x="code", y="held-out variance predicted (%)", height=320)
    return figure.add_bar(
        x=table.code.str.replace(" ", "<br>"),
        y=np.float32(100 * table.explained),
        marker_color=[GREY if "shuffled" in code else BLUE for code in table.code],
        error_y=whiskers(table, "explained"),
        hovertemplate="%{y:.1f}%<extra></extra>",
    )
