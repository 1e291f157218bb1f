"""The report as one page that needs no network. All that a model or a user wrote is escaped by the template."""

from pathlib import Path
from typing import Any

import jinja2

from numlib.report._findings import against_first, findings, knows_better, length_of


def _ranged(score: dict[str, Any]) -> str:
    return f"{score['accuracy']:.0%} ({score['low']:.0%} to {score['high']:.0%}) of {score['n']:,}"


def reproduction(report: dict[str, Any], failure: dict[str, Any]) -> str:
    """A line of Python that gives the reply again, as the start of what it writes."""
    revision = f", {report['revision']!r}" * bool(report["revision"])
    model = f"load_model({report['model']!r}{revision}, dtype={report['dtype']!r})"
    return f"from numlib.models import load_model; print({model}.generate([{failure['prompt']!r}], 24))"


def page(report: dict[str, Any]) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"ranged": _ranged, "percent": "{:.0%}".format}
    helpers = (against_first, findings, knows_better, length_of, reproduction)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(reports=[report, *report["others"]], **{each.__name__: each for each in helpers})
