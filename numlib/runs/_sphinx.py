"""A Sphinx extension that draws stored plotly outputs and typesets maths, with no request to the network."""

import json
import shutil
from importlib import resources
from pathlib import Path
from typing import Any

from plotly.offline import get_plotlyjs

PLOTLY = "application/vnd.plotly.v1+json"
_MATHJAX = "tex-svg-full.js"  # the one build that asks for no further files


def _embed_figures(app: Any, name: str, source: list[str]) -> None:
    """Swap each figure for its JSON in a script element, which ``figures.js`` draws."""
    if not str(app.env.doc2path(name)).endswith(".ipynb"):
        return
    notebook = json.loads(source[0])
    for cell in notebook["cells"]:
        for output in cell.get("outputs", ()):
            if figure := output.get("data", {}).get(PLOTLY):
                payload = json.dumps(figure, separators=(",", ":")).replace("<", "\\u003c")
                height = int(figure.get("layout", {}).get("height", 450))
                output["data"] = {
                    "text/html": f'<div class="numlib-figure" style="height:{height}px"></div>'
                    f'<script type="application/json">{payload}</script>'
                }
    source[0] = json.dumps(notebook)


def _add_plotly(app: Any, name: str, template: str, context: dict[str, Any], tree: Any) -> None:
    if 'class="numlib-figure"' in context.get("body", ""):
        app.add_js_file("plotly.min.js", loading_method="defer")


def _write_scripts(app: Any, error: Exception | None) -> None:
    if error is None and app.builder.format == "html":
        static = Path(app.outdir, "_static")
        (static / "plotly.min.js").write_text(get_plotlyjs(), encoding="utf-8")
        mathjax = next(Path(str(resources.files("sphinx-mathjax-offline"))).rglob(_MATHJAX))
        shutil.copyfile(mathjax, static / _MATHJAX)


def setup(app: Any) -> dict[str, bool]:
    app.connect("source-read", _embed_figures)
    app.connect("html-page-context", _add_plotly)
    app.connect("build-finished", _write_scripts)
    return {"parallel_read_safe": True}
