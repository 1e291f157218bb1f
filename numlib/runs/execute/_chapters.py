"""Which chapters there are, what each says of itself, and what makes an earlier run of one out of date."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import yaml

from numlib._base import NumlibError
from numlib.embeddings import Checkpoint
from numlib.runs.chapter._parameters import Parameters, check_parameters, is_file_of_vectors
from numlib.runs.execute._settings import Parameter, declared_in
from numlib.storage import Cache, bundle_root, bytes_digest, data_digest, stamps

# Tags of a cell.
MODEL_ONLY = "language-model"  # it has no place in a book about a file of vectors; on the title, nor has the chapter
DEFAULTS_ONLY = "default-model"  # it states what was found with the chapter's default parameters
PRECOMPUTED = "precomputed"  # it tells of a stored study of the default model, whatever the other parameters
# Tags of a chapter's title.
COMPARES = "compares-runs"  # it is given the results of the other chapters
COMPARED = "compared"  # it is run to add a model to such a comparison
READS_GRIDS = "reads-grids"  # it is given a sweep's grids of arithmetic
MAKES_GRIDS = "measures-grids"  # at full size, a sweep measures those grids for it


def tags_of(cell: Any) -> list[str]:
    return cell.metadata.get("tags", [])


@dataclass(frozen=True)
class Chapter:
    """Its ``script`` is a percent script or a notebook, as text. A user's own chapter has a ``folder``."""

    name: str
    script: str
    folder: Path | None = None

    @cached_property
    def notebook(self) -> Any:
        try:
            return jupytext.reads(self.script, "ipynb" if self.script.lstrip().startswith("{") else "py:percent")
        except (ValueError, AttributeError, nbformat.ValidationError) as error:
            raise NumlibError(f"Cannot read {self.name}: {error}. Give a notebook, or a percent script.") from None

    @property
    def tags(self) -> set[str]:
        return {tag for title in self.notebook.cells[:1] for tag in tags_of(title)}

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        source = next((cell.source for cell in self.notebook.cells if "parameters" in tags_of(cell)), "")
        try:
            return declared_in(source)
        except (SyntaxError, ValueError):
            raise NumlibError(
                f"The parameters cell of {self.name} must assign only plain values, such as seed = 0. "
                "Move anything else to the next cell."
            ) from None

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in self.parameters.items()}

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """All its parameters. Those that are ``given`` get their types, and are checked."""
        chosen = {name: self.parameters[name].converted(given[name]) for name in given if name in self.parameters}
        check_parameters(chosen)
        return self.defaults | chosen

    def takes_list(self, name: str) -> bool:
        return name in self.parameters and bool(re.search("list|tuple|Sequence", str(self.parameters[name].kind)))

    def needs_whole_model(self, settings: Mapping[str, Any]) -> bool:
        """Whether it runs its model, and that is only a file of vectors."""
        return MODEL_ONLY in self.tags and is_file_of_vectors(settings.get("model"))


def table_of_contents() -> dict[str, Any]:
    return yaml.safe_load((bundle_root() / "_toc.yml").read_text(encoding="utf-8"))


def book_chapters() -> dict[str, Chapter]:
    """The executable chapters in reading order, and then the front page."""
    contents = table_of_contents()
    files = [chapter["file"] for part in contents["parts"] for chapter in part["chapters"]] + [contents["root"]]
    scripts = [bundle_root() / f"{file}.py" for file in files]
    return {path.stem: Chapter(path.stem, path.read_text(encoding="utf-8")) for path in scripts if path.exists()}


def in_order(names: Sequence[str]) -> list[str]:
    known = book_chapters()
    if unknown := [name for name in names if name not in known]:
        raise NumlibError(f"There is no chapter {unknown[0]!r}. Choose from {', '.join(known)}.")
    return [name for name in known if name in names]


def own_chapters(files: Sequence[str]) -> dict[str, Chapter]:
    """A user's own scripts or notebooks, by the name of their page."""
    chapters: dict[str, Chapter] = {}
    for file in files:
        path = Path(file).expanduser()
        page = re.sub(r"[^\w-]", "-", path.stem)
        if page.lower() in map(str.lower, [*book_chapters(), *chapters]):
            raise NumlibError(f"The book has a chapter {page!r} already. Give your copy of {path.name} another name.")
        try:
            chapters[page] = Chapter(page, path.read_text(encoding="utf-8-sig"), path.resolve().parent)
        except (OSError, UnicodeError) as error:
            raise NumlibError(f"Cannot read {path}: {error}. Give a notebook, or a script in UTF-8.") from None
    return chapters


def run_cache(place: Path, script: str, parameters: Mapping[str, Any] | None, given: Mapping[str, bytes]) -> Cache:
    """Where a script's run is kept. It depends on its text, its parameters, their files and the tables given to it."""
    settings = parameters or {}
    texts = [str(value) for name, value in settings.items() if name == "model" or name not in Parameters.model_fields]
    paths = [text for text in texts if os.path.exists(os.path.expanduser(text))]  # noqa: PTH110, PTH111 (never raises)
    tables = {name: bytes_digest(content) for name, content in given.items()}

    def inputs() -> Any:
        return script, repr(parameters), tables, data_digest(), [stamps(path) for path in paths], weights_of(settings)

    return Cache(place, inputs)


def weights_of(settings: Mapping[str, Any]) -> tuple[str | None, Any]:
    """What the name of a chapter's model stands for now: a branch's commit, and an adapter's base."""
    with suppress(NumlibError), warnings.catch_warnings(action="ignore"):  # the chapter itself says what is wrong
        if settings.get("model") and not is_file_of_vectors(settings["model"]):
            checkpoint = Checkpoint.find(settings["model"], settings.get("revision"))
            is_whole = checkpoint.local("config.json") and not checkpoint.local("adapter_config.json")
            base = checkpoint if is_whole else checkpoint.base
            return checkpoint.commit, base.commit or stamps(base.name)
    return None, None
