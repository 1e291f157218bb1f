"""A report's opening sentences, computed from its results."""

from collections.abc import Iterable
from typing import Any


def _listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def length_of(skill: dict[str, Any], length: int) -> str:
    first, _, rest = skill["unit"].partition(" of the ")
    plural = {"digits": "digit", "decimal places": "decimal place", "powers of ten": "power of ten"}
    return f"{length} {plural[first] if length == 1 else first}" + f" of the {rest}" * bool(rest)


def knows_better(skill: dict[str, Any]) -> bool:
    """Whether the probe is clearly ahead of the model, of the problem alone, and of guessing."""
    inside = skill.get("inside", {})
    if "probe" not in inside:
        return False
    chance = next(each["chance"] for each in skill["lengths"] if each["length"] == skill["breaks_at"])
    return bool(inside["probe"]["low"] > max(inside["model"]["high"], inside["control"]["high"], chance))


def findings(report: dict[str, Any]) -> list[str]:
    skills, said = report["skills"], []
    works = [name for name, each in skills.items() if each["breaks_at"] is None]
    never = [name for name, each in skills.items() if each["breaks_at"] == each["lengths"][0]["length"]]
    breaks = [
        f"{name} at {length_of(each, each['breaks_at'])}" for name, each in skills.items() if name not in works + never
    ]
    if len(never) == len(skills):
        above = [name for name, each in skills.items() if each["low"] > each["chance"]]
        said.append("It can do none of this reliably: every skill fails at its shortest length, in every wording.")
        said.append(f"It beats guessing only in {_listed(above)}." if above else "In no skill does it beat guessing.")
    else:
        said += [f"With the right wording, it manages {_listed(works)} at every length tried."] if works else []
        said += [f"These work on short numbers, and then break: {_listed(breaks)}."] if breaks else []
        said += [f"It fails even the shortest problems in {_listed(never)}."] if never else []
    gaps = sorted(((name, each) for name, each in skills.items() if each["wording_gap"]["clear"]), key=_gap)
    if gaps:
        (name, skill), gap = gaps[-1], gaps[-1][1]["wording_gap"]
        best, worst = (
            f"{skill['wordings'][gap[end]]['accuracy']:.0%} with the {gap[end]}" for end in ("best", "worst")
        )
        several = f"{len(gaps)} of the skills, most of all for " * (len(gaps) > 1)
        said.append(f"The wording clearly matters for {several}{name}: {best}, {worst}.")
    else:
        said.append("No wording is clearly better than another.")
    if hidden := [name for name, each in skills.items() if knows_better(each)]:
        said.append(f"It holds more than it says: a probe reads the answer clearly better in {_listed(hidden)}.")
    elif len(works) < len(skills):
        said.append("Where it fails, a probe does not find the answer inside it clearly more often.")
    return said


def _gap(item: tuple[str, dict[str, Any]]) -> float:
    return float(item[1]["wording_gap"]["difference"])


def against_first(report: dict[str, Any]) -> str:
    gains = {name: each["difference"] for name, each in report["against_first"].items() if each["clear"]}
    sides = {
        "better": [name for name in gains if gains[name] > 0],
        "worse": [name for name in gains if gains[name] < 0],
    }
    clauses = [f"clearly {word} at {_listed(names)}" for word, names in sides.items() if names]
    return (
        f"On the same problems as the first model, it is {'; and '.join(clauses) or 'clearly different at no skill'}."
    )
