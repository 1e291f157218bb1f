"""A published claim, our evidence on it, and the verdict that follows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

PASSES = "passes"
CONTROL_PASSES = "the control passes too"
FAILS = "fails"


@dataclass
class Evidence:
    """Each figure in the `text` is shown in the `section`, such as "atlas.ipynb#the-models". Tests check that.

    Without a section, the result appears nowhere but on the page of claims.
    """

    text: str
    section: str | None = None

    def markdown(self) -> str:
        return f'{self.text} (<a href="{self.section}">Evidence</a>.)' if self.section else self.text


def outcomes(passes: Iterable[Any], control_passes: Iterable[Any] | None = None) -> list[str]:
    """The outcome of each test. A control is held to the same rule, and a test that it passes too shows nothing."""
    passes = list(passes)
    control_passes = [False] * len(passes) if control_passes is None else list(control_passes)
    results = []
    for passed, control_passed in zip(passes, control_passes, strict=True):
        if not passed:
            results.append(FAILS)
        else:
            results.append(CONTROL_PASSES if control_passed else PASSES)
    return results


@dataclass
class Claim:
    """`tests` has one of the `outcomes` for each model, task or dataset, and `rule` says what passes."""

    title: str
    source: str
    theirs: str
    ours: Sequence[Evidence]
    rule: str
    tests: Sequence[str]
    control: str | None = None

    @property
    def verdict(self) -> str:
        if PASSES in self.tests:
            return "holds" if set(self.tests) == {PASSES} else "holds in part"
        return "not shown" if CONTROL_PASSES in self.tests else "does not hold"

    def markdown(self) -> str:
        anchor = "-".join(re.findall(r"[a-z0-9]+", self.title.lower()))
        link = f'<a id="{anchor}" href="#{anchor}">§</a>'
        score = f"Tests passed: {self.tests.count(PASSES)} of {len(self.tests)}."
        if CONTROL_PASSES in self.tests:
            score += f" In {self.tests.count(CONTROL_PASSES)}, the control passes too."
        control = f" The control is {self.control}." if self.control else ""
        lines = [
            f"{link} **{self.title}: {self.verdict}.**",
            f"*Published* ({self.source}). {self.theirs}",
            f"*To pass:* {self.rule}.{control}",
            f"*Ours.* {' '.join(evidence.markdown() for evidence in self.ours)}",
            score,
        ]
        return "\\\n".join(lines)


def with_interval(value: float, row: Any, spec: str = ".1%") -> str:
    return f"{value:{spec}} ({row.low:{spec}} to {row.high:{spec}})"
