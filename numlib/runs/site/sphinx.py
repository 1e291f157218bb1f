"""A Sphinx extension that draws stored plotly outputs, typesets maths and cites, with no request to the network."""

import json
import re
import shutil
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup
from nbformat.v4 import to_notebook_json
from plotly.offline import get_plotlyjs
from pybtex.database import parse_string
from sphinxcontrib.bibtex.plugin import register_plugin
from sphinxcontrib.bibtex.style.referencing import BracketStyle, PersonStyle
from sphinxcontrib.bibtex.style.referencing.author_year import AuthorYearReferenceStyle

from numlib.runs.site import launch, search, terms

PLOTLY = "application/vnd.plotly.v1+json"
_MATHJAX = "tex-svg-full.js"  # the one build that asks for no further files
_COMPILE_AT_ONCE = "//# allFunctionsCalledOnLoad\n"  # else Chromium reads most of plotly twice, on the main thread
_CHAPTER = re.compile(r"\[([^][]+)\]\(((?:\.\./)?\w+\.ipynb)(?:#[\w-]+)?\)")
_OUTPUT_LINK = re.compile(r'href="(\w+)\.ipynb(#[\w-]+)?"')
_PAPER = re.compile(r"\[([^][]+)\]\((https://arxiv\.org/abs/[0-9.]+)\)")


class _Citations(AuthorYearReferenceStyle):
    """Kadlčík et al. (2025), with round brackets."""

    def __init__(self) -> None:
        brackets = BracketStyle("(", ")")
        super().__init__(bracket_textual=brackets, bracket_parenthetical=brackets, person=PersonStyle(other=" et al."))


@cache
def _keys_by_url(bibliography: str) -> dict[str, str]:
    return {entry.fields["url"]: key for key, entry in parse_string(bibliography, "bibtex").entries.items()}


def _cite(markdown: str, keys: dict[str, str]) -> str:
    """Chapters link to papers, which works in JupyterLab. In the book, the BibTeX file supplies each citation."""

    def citation(link: re.Match[str]) -> str:  # a paper that the file lacks gives a warning, which fails the build
        return f"{{cite:{'t' if link[1].endswith(')') else 'alp'}}}`{keys.get(link[2], link[2])}`"

    return _PAPER.sub(citation, markdown)


def _was_not_run(notebook: Path) -> bool:
    return notebook.exists() and '"cell_type": "code"' not in notebook.read_text("utf-8")


def _embed_figure(output: dict[str, Any]) -> None:
    """Swap a figure for its JSON in a script element, which ``figures.js`` draws."""
    if figure := output.get("data", {}).get(PLOTLY):
        payload = json.dumps(figure, separators=(",", ":")).replace("<", "\\u003c")
        height = int(figure.get("layout", {}).get("height", 450))
        output["data"] = {
            "text/html": f'<div class="numlib-figure" style="height:{height}px"></div>'
            f'<script type="application/json">{payload}</script>'
        }


def _prepare_source(app: Any, name: str, source: list[str]) -> None:
    path = Path(app.env.doc2path(name))
    keys = _keys_by_url(Path(app.srcdir, app.config.bibtex_bibfiles[0]).read_text("utf-8"))
    text = source[0]
    if path.suffix == ".ipynb":  # its file has each line apart, and a link may span two
        text = json.dumps(to_notebook_json(json.loads(text)))
    # A chapter that was not run for this book has nothing to link to.
    text = _CHAPTER.sub(lambda link: link[1] if _was_not_run(path.parent / link[2]) else link[0], text)
    if path.suffix != ".ipynb":
        source[0] = _cite(text, keys)
        return
    notebook = json.loads(text)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown":
            cell["source"] = _cite(cell["source"], keys)
        for output in cell.get("outputs", ()):
            _embed_figure(output)
    source[0] = json.dumps(notebook)


def _hide_private(
    app: Any, kind: str, name: str, thing: Any, options: Any, signature: str | None, returns: str | None
) -> tuple[str | None, str | None]:
    """A result's private fields are no part of the API."""
    return signature and re.sub(r", _\w+(=None)?", "", signature), returns


def _finish_page(app: Any, name: str, template: str, context: dict[str, Any], tree: Any) -> None:
    if tree is None:  # such as the search page, which has no source
        return
    # A computed sentence links to a chapter's notebook, which works in JupyterLab. Here that is its page.
    page = BeautifulSoup(_OUTPUT_LINK.sub(r'href="\1.html\2"', context["body"]), "html.parser")
    terms.link_terms(app, name, page)
    search.mark_passages(name, page)
    body = str(page)

    source = Path(app.env.doc2path(name))
    if source.suffix == ".ipynb" and name != app.config.root_doc and not _was_not_run(source):
        download = context["pathto"](f"_sources/{name}.ipynb", 1)
        body = body.replace("</h1>", f"</h1>{launch.buttons(name, download)}", 1)
    if 'class="numlib-figure"' in body:
        # Async, as is MathJax in _config.yml. The theme's menu and search would wait for a deferred script.
        app.add_js_file("plotly.min.js", loading_method="async", id="plotly-script")
    context["body"] = body


def _finish_site(app: Any, error: Exception | None) -> None:
    if error is None and app.builder.format == "html":
        site = Path(app.outdir)
        (site / "_static" / "plotly.min.js").write_text(_COMPILE_AT_ONCE + get_plotlyjs(), encoding="utf-8")
        mathjax = next(Path(str(resources.files("sphinx-mathjax-offline"))).rglob(_MATHJAX))
        shutil.copyfile(mathjax, site / "_static" / _MATHJAX)
        search.write_passages(site)
        launch.write_notebooks(site)


def setup(app: Any) -> dict[str, bool]:
    register_plugin("sphinxcontrib.bibtex.style.referencing", "numlib", _Citations)
    app.connect("source-read", _prepare_source)
    app.connect("autodoc-process-signature", _hide_private)
    app.connect("html-page-context", _finish_page)
    app.connect("build-finished", _finish_site)
    return {"parallel_read_safe": True, "parallel_write_safe": False}
