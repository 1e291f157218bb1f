"""The walk, "One sum, start to finish": its measurements, and its place in the book.

walk.html is its text. It fills book/reference/walk.md in every book. In a book about the default model it also opens
the first page, in place of the cells tagged `replaced-by-walk`, which a notebook shows instead.
"""

import json
import shutil
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import pandas as pd

from numlib.storage import stored
from walk_neuron import ADDER, neuron_data

GRANITE = "ibm-granite/granite-4.0-350m"
WALK = "book/reference/walk"
PLACE = '<div class="walk-place"></div>'
REPLACED = "replaced-by-walk"


def _answers(task: str) -> pd.DataFrame:
    """Granite's answers to all that the cut-out takes."""
    table = stored(f"answers-{task}", GRANITE)
    lowest, highest = np.load(ADDER / f"{task}.npz")["operands"]
    return table[table.a.between(lowest, highest) & table.b.between(lowest, highest)]


def _errors(task: str) -> list[tuple[int, int, int | str]]:
    wrong = _answers(task).query("not correct")
    said = ["no number" if pd.isna(answer) else int(answer) for answer in wrong.answer]
    return list(zip(wrong.a.tolist(), wrong.b.tolist(), said, strict=True))


def walk_data() -> dict[str, Any]:
    numbers = stored("numbers", GRANITE).set_index("value").loc[range(500)].astype(float).round(2)
    attention = stored("neurons-attention", GRANITE).query("kind == 'any sum'")
    return {
        "hands": {
            period: {wave: numbers[f"{wave}_{period}"].tolist() for wave in ("cos", "sin")} for period in (100, 10, 2)
        },
        "attention": attention[["a", "b", "larger", "smaller"]].astype(float).round(3).to_dict("list"),
        "errors": {task: _errors(task) for task in ("add", "mul")},
        "neurons": neuron_data(),
    }


def _example(attention: pd.DataFrame, sums: pd.DataFrame) -> pd.Series:
    """Of the wrong sums that are right the other way round, one with a sure answer and a head that looks away."""
    mirrors = sums.query("correct").rename(columns={"a": "b", "b": "a"})[["a", "b"]]
    errors = attention.merge(sums.query("not correct and a < b")).merge(mirrors)
    return errors.loc[(errors.probability - errors.larger).idxmax()]


def _cut_out_figures() -> dict[str, str]:
    """What walk.html quotes of the cut-out's scores on problems that it was not fitted to."""
    sums = stored("cut-out-scores", GRANITE).query("problems == 'held out'")
    products = stored("cut-out-product-scores", GRANITE).query("problems == 'held out'")
    figures = {}
    for noun, scores in {"sum": sums, "product": products}.items():
        shipped = scores.query("shipped").iloc[0]
        figures[f"{noun}_neurons"] = f"{shipped['count']}"
        figures[f"{noun}_tests"] = f"{shipped.n:,}"
        figures[f"{noun}_accuracy"] = f"{shipped.accuracy:.1%}"
        figures[f"{noun}_interval"] = f"{shipped.low:.1%} to {shipped.high:.1%}"
        figures[f"{noun}_by_tables"] = f"{scores[scores.neurons == 'none'].accuracy.item():.0%}"
        figures[f"{noun}_by_random"] = f"{scores[scores.neurons == 'random'].accuracy.item():.0%}"
    return figures


def _granite_figures() -> dict[str, str]:
    """What walk.html quotes of granite's own answers and attention."""
    sums = _answers("add")
    products = _answers("mul")
    attention = stored("neurons-attention", GRANITE)
    wrong = sums.query("not correct")
    example = _example(attention, sums)
    return {
        "attention_sums": f"{(attention.kind == 'any sum').sum()}",
        "all_sums": f"{len(sums):,}",
        "wrong_sums": f"{len(wrong):,}",
        "smaller_first": f"{(wrong.a < wrong.b).mean():.0%}",
        "example_smaller": f"{example.a}",
        "example_larger": f"{example.b}",
        "on_larger": f"{example.larger:.0%}",
        "on_smaller": f"{1 - example.larger:.0%}",
        "example_answer": f"{example.answer}",
        "example_truth": f"{example.expected}",
        "all_products": f"{len(products):,}",
        "least_wrong_product": f"{products.expected[~products.correct].min()}",
        "wrong_products": f"{(~products.correct).sum()}",
    }


def _downloads() -> list[Path]:
    return [ADDER / "adder.py", *sorted(ADDER.glob("*.npz")), ADDER / "README.md"]


def markup(root: str) -> str:
    """The walk's HTML, for a page from which `root` leads to the top of the site."""
    links = [f'<a href="{root}_static/adder/{file.name}" download>{file.name}</a>' for file in _downloads()]
    downloads = f"{', '.join(links[:-1])} and {links[-1]}"
    text = Path(__file__).with_name("walk.html").read_text(encoding="utf-8")
    return Template(text).substitute(_cut_out_figures() | _granite_figures(), root=root, downloads=downloads)


def open_first_page(app: Any, page: str, source: list[str]) -> None:
    """A run on another model has left out the cells tagged `precomputed`, and so keeps its own opening."""
    if page != app.config.root_doc:
        return
    notebook = json.loads(source[0])
    cells = notebook["cells"]
    tags = [cell["metadata"].get("tags", []) for cell in cells]
    if any("precomputed" in its_tags for its_tags in tags):
        title, *rest = (cell for cell, its_tags in zip(cells, tags, strict=True) if REPLACED not in its_tags)
        notebook["cells"] = [title, {"cell_type": "markdown", "id": "walk", "metadata": {}, "source": PLACE}, *rest]
        source[0] = json.dumps(notebook)


def fill_place(app: Any, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    if PLACE in context.get("body", ""):
        context["body"] = context["body"].replace(PLACE, markup("../" * page.count("/")))
        context["has_walk"] = True
        app.add_css_file("walk.css")
        app.add_css_file("walk-marks.css")


def copy_downloads(app: Any) -> None:
    folder = Path(app.outdir, "_static", "adder")
    folder.mkdir(parents=True, exist_ok=True)
    for file in _downloads():
        shutil.copyfile(file, folder / file.name)
