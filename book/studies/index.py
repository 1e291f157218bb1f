"""The README's findings, written from the stored results. `python -m book.studies.index` brings them up to date."""

import re
import textwrap
from pathlib import Path

from numlib.storage import stored

from .aoe_experiments import beside_poster, poster_table_is_idle, reaches_poster
from .shared import GRANITE, ROOT

_SECTION = re.compile(r"(?<=^## Findings\n\n).*?(?=\n\n## )", re.DOTALL | re.MULTILINE)


def _clocks() -> str:
    held_out = stored("results", "atlas").query("measure == 'accuracy by what is held out'").set_index("model")
    models = held_out.query("case == 'model, runs of 50, kernel'").value
    lookup = held_out.query("case == 'digit lookup, runs of 50, kernel'").value
    return (
        "**Numbers are stored on clocks, and can be read back exactly.** A small model, tested on 50 consecutive "
        f"numbers that it has never seen, names {models[GRANITE]:.1%} of granite's from their embeddings. That shows "
        "that the digits are there, not that they are understood: a random vector for each digit scores "
        f"{lookup[GRANITE]:.0%}."
    )


def _cut_out() -> str:
    scores = stored("cut-out-scores", GRANITE).query("problems == 'held out'")
    shipped = scores.query("shipped").iloc[0]
    others = scores.set_index("neurons").accuracy
    return (
        f"**{shipped['count']} of granite's neurons add, even when they are cut out of it.** Fed by two fitted look-up "
        f"tables, one for each operand, they get {shipped.accuracy:.1%} of {shipped.n:,} new sums of numbers below 500 "
        f"right (granite: {others['whole model']:.1%}; as many random neurons: {others['random']:.1%}). A few multiply "
        "two waves, which adds their angles. Three groups then vote for the sum's size, tens and last digit."
    )


def _slide_rule() -> str:
    turning = stored("slide-rule-turning", GRANITE).query("outcome == 'right'")
    right = turning[turning.template == turning.template.iloc[0]].set_index("edit")
    return (
        "**Granite multiplies on a circular slide rule.** It adds the angles of two waves in the factors' logarithms. "
        f"If we turn the waves opposite ways, {right.share['opposite ways']:.0%} of {right.n['none']} new products "
        f"below 1,000 stay right. Turned the same way, {right.share['the same way']:.0%} do "
        f"({right.share['random edit']:.0%} after a random edit as large). It steers only the leading digits, and "
        f"granite has some other way too: with the waves erased, {right.share['waves erased']:.0%} stay right."
    )


def _designed_codes() -> str:
    table = beside_poster(stored("benchmark", "aoe"))
    reached = {name: reaches_poster(table, name).sum() for name in ("AOE", "table", "shortcut")}
    leads = table.verdict.isin(["ahead", "behind"]).sum()
    return (
        f"**A designed code works, but so do learned embeddings.** On our regenerations of its {len(table)} datasets, "
        f"with minutes of training, AOE reaches its authors' published accuracy on {reached['AOE']}. Ordinary learned "
        f"embeddings reach it on {reached['table']}, and simple shortcut rules on {reached['shortcut']}. Tuned alike, "
        f"the two clearly differ on {leads or 'none'} of the datasets. The authors' "
        f"own baseline hardly beats guessing the commonest label on {poster_table_is_idle(table).sum()}."
    )


def findings() -> str:
    points = (_clocks(), _cut_out(), _slide_rule(), _designed_codes())
    return "\n".join(textwrap.fill(point, 120, initial_indent="- ", subsequent_indent="  ") for point in points)


def with_findings(readme: Path) -> str:
    return _SECTION.sub(lambda _: findings(), readme.read_text(encoding="utf-8"), count=1)


if __name__ == "__main__":
    path = ROOT / "README.md"
    path.write_text(with_findings(path), encoding="utf-8")
