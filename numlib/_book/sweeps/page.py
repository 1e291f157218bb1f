"""A sweep's comparison page: every measure across its runs, and what became of each job. It needs no network."""

from pathlib import Path

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from numlib import plots
from numlib._book.chapter.records import run_labels
from numlib.storage import bundle_root, write_text

_PAGE = jinja2.Environment(autoescape=True).from_string(
    """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>A numlib sweep</title>
<style>
  :root { color-scheme: light dark; }
  body { font: 16px/1.5 system-ui, sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em; }
  li { overflow-wrap: anywhere; }
  h2::first-letter { text-transform: uppercase; }
</style>
<script defer src="assets/plotly.min.js"></script>
<script defer src="assets/figures.js"></script>
<h1>A numlib sweep</h1>
<p>{{ done | length }} of {{ done | length + others | length }} jobs are done. Whiskers are 95% intervals.
<a href="results.parquet">results.parquet</a> has every value, with its sample size and provenance.
{% if stored %}Values marked “stored” were not measured by this sweep, but ship with the book.{% endif %}</p>
{% macro item(job) %}<li>{% if job.notebook %}<a href="{{ job.notebook | urlencode }}">{{ job.job }}</a>
{%- else %}{{ job.job }}{% endif %}{% if job.state != "done" %}: {{ job.error or job.state }}{% endif %}</li>
{% endmacro %}
{% if others %}<h2>Not done</h2><ul>{% for job in others %}{{ item(job) }}{% endfor %}</ul>{% endif %}
{% for measure, figure, payload in figures %}
<h2>{{ measure }}</h2>
<div class="numlib-figure" style="height:{{ figure.layout.height }}px"></div>
<script type="application/json">{{ payload | safe }}</script>
{% endfor %}
<h2>Notebooks and reports</h2><ul>{% for job in done %}{{ item(job) }}{% endfor %}</ul>
</html>"""
)


def write_page(results: pd.DataFrame, jobs: pd.DataFrame, out: Path) -> None:
    case = results.case.where(results.origin != "stored", results.case + " (stored)")
    rows = results.assign(run=run_labels(results), case=case).drop_duplicates(["run", "measure", "case"])
    figures = []
    for measure, table in rows.groupby("measure", sort=False):
        figure = plots.comparison(table, str(measure))
        figures.append((measure, figure, figure.to_json().replace("<", "\\u003c")))
    done, others = (list(jobs[(jobs.state == "done") == wanted].itertuples()) for wanted in (True, False))
    write_text(get_plotlyjs(), out / "assets" / "plotly.min.js")
    write_text(
        (bundle_root() / "book" / "_static" / "figures.js").read_text(encoding="utf-8"), out / "assets" / "figures.js"
    )
    page = _PAGE.render(figures=figures, done=done, others=others, stored=(results.origin == "stored").any())
    write_text(page, out / "index.html")
