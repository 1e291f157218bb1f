"""Sentences and tables computed by a chapter. They are plain outputs, so nbval compares them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd

from numlib._base import NumlibError, RunFailed
from numlib.storage import cells_of

SKIPPED = "numlib_skipped"  # marks the output after which cells are skipped
NOT_RUN = "Skipped, for the reason given above. To go on, run the chapter again from its top."


def literal(text: Any) -> str:
    """Markdown that shows ``text`` exactly, whatever it holds. Wrap any model name or template in it."""
    text = str(text).replace("\n", "\\n").replace("\r", "\\r")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if text.startswith(("`", " ")) or text.endswith("`") else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def say(*sentences: str) -> None:
    """Show ``sentences`` of Markdown that state a result, as one paragraph."""
    from IPython.display import Markdown, display

    display(Markdown(" ".join(filter(None, sentences))))


def skip_rest(reason: str) -> None:
    """Show the ``reason`` why the rest of a chapter cannot apply, and run none of it until ``begin`` is called."""
    _skip("rest", f"**The rest of this chapter is skipped.** {reason}", "begin(")


@contextmanager
def skippable(*, goes_on: bool = False) -> Iterator[None]:
    """Start a part of a chapter that may not apply to every model or set of values.

    If numlib refuses something inside the block, the page gives the reason, and no cell runs until the next one
    that has such a block. A block that ``goes_on`` from the part above is skipped with it. Outside a notebook the
    error is raised as usual.
    """
    try:
        yield
    except NumlibError as error:
        if isinstance(error, RunFailed):
            raise
        opening = "The rest of this part" if goes_on else "This part"
        if not _skip("part", f"**{opening} is skipped.** {literal(error)}", "begin(", "with skippable()"):
            raise


def _skip(kind: str, text: str, *until: str) -> bool:
    """Pass over cells up to one with a line that starts in one of these ways. Returns whether there are cells."""
    from IPython import get_ipython
    from IPython.display import Markdown, display

    def skipping(lines: list[str]) -> list[str]:
        if any(line.startswith(until) for line in lines):
            shell.input_transformers_cleanup.remove(skipping)
        elif not any(line.startswith("model = ") for line in lines):
            return [f"print({NOT_RUN!r})\n"]
        return lines

    display(Markdown(text), metadata={SKIPPED: kind})
    if (shell := get_ipython()) is not None:
        shell.input_transformers_cleanup.append(skipping)
    return shell is not None


def show(table: pd.DataFrame, formats: Mapping[str, str] | None = None) -> None:
    """Show a ``table`` without its index.

    ``formats`` gives format specs by column, such as ``{"accuracy": ".1%"}``; other reals get three digits.
    Columns ``low`` and ``high`` become one interval, in the format of the column before them.
    """
    from IPython.display import HTML, display

    cells = pd.DataFrame(cells_of(table, formats or {}))
    markup = cells.to_html(index=False, border=0, classes="mathjax_ignore tex2jax_ignore")
    display(HTML(markup))
