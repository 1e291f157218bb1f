"""Links from a page to the glossary: the first use of each term gets one, with the definition as its tooltip."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup, NavigableString, Tag

GLOSSARY = "book/reference/glossary"
_WITHOUT_LINKS = (GLOSSARY, "book/reference/api", "book/reference/bibliography")
# These are everyday words too. They count as terms only where a page defines them, which it does in italics.
_EVERYDAY = (
    "block",
    "carry",
    "circuit",
    "clock",
    "control",
    "fold",
    "frequency",
    "head",
    "kernel",
    "margin",
    "state",
    "tied",
)
_ENTRY = re.compile(r"^(\S.*)\n  (\S.*)$", re.MULTILINE)


@cache
def _definitions(glossary: str) -> dict[str, str]:
    """By term, its definition as plain text."""
    definitions = {}
    for term, definition in _ENTRY.findall(glossary):
        definition = re.sub(r" See \[.*", "", definition)
        definitions[term] = re.sub(r"[*$`]", "", definition)
    return definitions


def link_terms(app: Any, name: str, page: BeautifulSoup) -> None:
    source = Path(app.srcdir, f"{GLOSSARY}.md")
    if name in _WITHOUT_LINKS or not source.exists():
        return
    definitions = _definitions(source.read_text(encoding="utf-8"))
    terms = {term.lower(): term for term in definitions}
    longest_first = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w-])({longest_first})s?(?![\w-])".replace(r"\ ", r"\s"), re.IGNORECASE)
    address = app.builder.get_relative_uri(name, GLOSSARY)

    linked = set()
    for text in page.select("p, p em, p strong"):
        if text.find_parent(class_=["cell", "toctree-wrapper"]) or text.find_parent("a"):
            continue
        for words in [child for child in text.children if isinstance(child, NavigableString)]:
            pieces: list[str | Tag] = []
            done = 0
            for match in pattern.finditer(words):
                key = " ".join(match[1].lower().split())
                if key in linked or (key in _EVERYDAY and text.name != "em"):
                    continue
                linked.add(key)
                term = terms[key]
                attributes = {"class": "numlib-term", "title": definitions[term]}
                attributes["href"] = f"{address}#term-{term.replace(' ', '-')}"
                pieces += [words[done : match.start()], page.new_tag("a", attrs=attributes, string=match[0])]
                done = match.end()
            if pieces:
                words.replace_with(*pieces, words[done:])
