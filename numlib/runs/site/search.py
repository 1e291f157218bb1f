"""The passages that the book's search looks through, each with an anchor of its own. ``search.js`` reads them."""

import json
import shutil
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup

_PASSAGES = "h1, h2, h3, p, tr, dt"
_HIDDEN = '[data-for="mul"]'  # what the walk shows only after a reader has chosen a product
_PAGES: dict[str, Any] = {}  # by name: the name again, the title and the sections


def mark_passages(name: str, page: BeautifulSoup) -> None:
    sections: list[tuple[str, list[tuple[str, str]]]] = []
    hidden = {id(string) for tag in page.select(_HIDDEN) for string in tag.strings}
    for number, tag in enumerate(page.select(_PASSAGES)):
        separator = " " if tag.name == "tr" else ""
        shown = separator.join(string for string in tag.strings if id(string) not in hidden)
        text = " ".join(shown.split()).removesuffix("#")
        if not text or tag.find_parent("tr") or tag.find_parent(class_="toctree-wrapper"):
            continue
        if tag.name.startswith("h") or (tag.name == "dt" and tag.get("id")):  # a heading, an API name or a term
            anchor = str(tag.get("id") or (tag.parent and tag.parent.get("id")) or "")
            title = anchor if "sig" in tag.get_attribute_list("class") else text
            sections.append((title, [(anchor, title)]))
        elif sections:
            tag["id"] = anchor = str(tag.get("id") or f"passage-{number}")
            sections[-1][1].append((anchor, text))
    if sections:
        _PAGES[name] = name, sections[0][0], sections


def write_passages(site: Path) -> None:
    """The theme's search page loads these two files by name."""
    passages = json.dumps(sorted(_PAGES.values()), separators=(",", ":"))
    _PAGES.clear()
    (site / "searchindex.js").write_text(f"const numlibPassages = {passages};", encoding="utf-8")
    shutil.move(site / "_static" / "search.js", site / "_static" / "searchtools.js")
