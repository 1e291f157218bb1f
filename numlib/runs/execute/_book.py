"""The whole book: execute the chapters that need it, then render the site."""

import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import nbformat
import psutil
import yaml

from numlib._base import NumlibError, warn
from numlib.runs.chapter._handover import Files, as_table, read_files, write_files
from numlib.runs.chapter._parameters import Parameters, refuse_unused
from numlib.runs.chapter._records import joined
from numlib.runs.execute._chapters import (
    COMPARED,
    COMPARES,
    MODEL_ONLY,
    Chapter,
    book_chapters,
    in_order,
    own_chapters,
    run_cache,
    table_of_contents,
)
from numlib.runs.execute._notebook import run_script
from numlib.runs.site.launch import origin_of
from numlib.storage import (
    Cache,
    OutputFolder,
    atomic_path,
    bundle_root,
    bytes_digest,
    file_digest,
    files_in,
    output_folder,
    remove,
    save_result,
    scratch_path,
    write_text,
)

_MEMORY = 4 * 2**30  # of a chapter on the default model
_AUTODOC = re.compile(r"```\{eval-rst\}\s+\.\. \w+:: (\S+).*?```", re.DOTALL)


def run_book(names: Sequence[str], out: Path, parameters: Mapping[str, Any]) -> Path:
    """Run chapters (all, if none is named) and the front page into ``out``; returns the site's first page.

    A name may also be the file of a user's own chapter.
    """
    files = [name for name in names if name.lower().endswith((".py", ".ipynb"))]
    own = own_chapters(files)
    chapters = book_chapters() | own
    to_run = _to_run([*in_order([name for name in names if name not in files]), *own], chapters, parameters)
    front_page = Path(table_of_contents()["root"]).name
    is_only_own = to_run == list(own)
    shared = {name: value for name, value in parameters.items() if name in Parameters.model_fields}
    settings = {name: chapter.settings(parameters if name in to_run else shared) for name, chapter in chapters.items()}

    results: list[Any] = []
    inputs: list[str] = []
    with output_folder(out, "book", "html", "results.parquet") as folder:
        folder.claim(*(f"book/{name}.ipynb" for name in chapters))
        for name, chapter in chapters.items():
            given = {"results": joined(results).to_parquet()} if COMPARES in chapter.tags else {}
            run = _Run(chapter, out / "book", folder.work, settings[name], given)
            write = partial(_write_notebook, folder, name)
            if name == front_page and is_only_own and settings[name] == chapter.defaults:
                write((bundle_root() / "book" / f"{name}.ipynb").read_text(encoding="utf-8"))  # as it was published
                continue
            tables = run.bring_up_to_date(write) if name in (*to_run, front_page) else run.kept()
            if tables is None:
                folder.write(f"book/{name}.ipynb", _placeholder(chapter), ())
                continue
            inputs += [file_digest(run.notebook), *map(bytes_digest, tables.values())]
            results += [as_table(content).assign(chapter=name) for content in tables.values()]
        folder.save("results.parquet", partial(save_result, joined(results)), inputs)
        # The notebooks link to the manual.
        folder.write_folder("book/reference", files_in(bundle_root() / "book" / "reference"), ())
        _publish(folder, chapters, inputs, with_api=not is_only_own)
    return out / "html" / "index.html"


def _to_run(named: list[str], chapters: Mapping[str, Chapter], parameters: Mapping[str, Any]) -> list[str]:
    """The chapters that are named or implied, which between them must take all the parameters."""
    implied = [] if named else list(chapters)
    if "model" in parameters and any(COMPARES in chapters[name].tags for name in named):
        implied = [name for name in chapters if COMPARED in chapters[name].tags]
    # A file of vectors is no model that could be run, so chapters that need one wait to be named.
    wanted = named + [name for name in implied if not chapters[name].needs_whole_model(parameters)]
    declared = {parameter: None for name in wanted for parameter in chapters[name].parameters}
    if "model" in parameters and "model" not in declared and any(chapters[name].folder for name in named):
        warn("Your chapter has no parameter `model`, so only the book's front page is about that model.")
        declared |= {"model": None, "revision": None}
    refuse_unused(parameters, declared)
    return wanted


def _write_notebook(folder: OutputFolder, name: str, notebook: str) -> None:
    """A notebook stands for all that it was made from, so one with other results is moved aside."""
    folder.write(f"book/{name}.ipynb", notebook, [bytes_digest(notebook.encode())])


def _placeholder(chapter: Chapter) -> str:
    """A chapter that was not run keeps its place in the contents, but shows no other run's results."""
    title = chapter.notebook.cells[0].source.splitlines()[0]
    text = f"{title} (not run)\n\nThis chapter was not run. Name `{chapter.name}` in `numlib run` to add it."
    return nbformat.writes(nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(text, id="placeholder")]))


def _publish(folder: OutputFolder, chapters: Mapping[str, Chapter], inputs: Collection[str], with_api: bool) -> None:
    """Render a copy of the book that has this run's notebooks, and nothing else that the user keeps beside them."""
    with scratch_path(folder.work / "site") as scratch:
        source = scratch / "source"
        for name in ("reference", "_static", "_ext"):
            shutil.copytree(bundle_root() / "book" / name, source / "book" / name)
        shutil.copyfile(bundle_root() / "_config.yml", source / "_config.yml")
        if not with_api:  # it imports all of numlib, and takes longer than the rest of the site
            api = source / "book" / "reference" / "api.md"
            write_text(_AUTODOC.sub(r"In Python, see `help(\1)`.", api.read_text(encoding="utf-8")), api)
        contents = table_of_contents()
        own = [{"file": f"book/{name}"} for name, chapter in chapters.items() if chapter.folder]
        if own:
            contents["parts"].insert(0, {"caption": "Your own", "chapters": own})
        (source / "_toc.yml").write_text(yaml.safe_dump(contents, sort_keys=False), encoding="utf-8")
        for name in chapters:
            shutil.copy(folder.path / "book" / f"{name}.ipynb", source / "book")
        render(source, scratch / "html", strict=False)
        folder.write_folder("html", files_in(scratch / "html"), inputs)


def rebuild_checkout(names: Sequence[str]) -> Path:
    """``make book``: execute the chapters in place, with their own defaults, and render ``_build/html``."""
    root = bundle_root()
    with output_folder(root / "_build") as folder:
        _side_by_side([_Run(book_chapters()[name], root / "book", folder.work) for name in in_order(names)])
        return render(root, root / "_build" / "html", origin_of(root))


def _side_by_side(runs: list["_Run"]) -> None:
    """Two chapters at a time if memory allows, since most cannot keep a second core busy."""
    cores = joblib.cpu_count()
    workers = 2 if len(runs) > 1 and cores > 1 and psutil.virtual_memory().available > 2 * _MEMORY else 1
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores // workers)) if workers > 1 else {}
    ended = threading.Event()

    def update(run: _Run) -> None:
        run.bring_up_to_date(
            partial(write_text, target=run.notebook),
            quiet=workers > 1,
            environment=threads,
            stop=lambda: "It was stopped." if ended.is_set() else None,
        )

    runs.sort(key=lambda run: MODEL_ONLY not in run.chapter.tags)  # those that run a model are long, so they go first
    with ThreadPoolExecutor(workers) as pool:
        try:
            for done in as_completed([pool.submit(update, run) for run in runs]):
                done.result()
        finally:
            ended.set()
            pool.shutdown(cancel_futures=True)


def render(source: Path, site: Path, environment: Mapping[str, str] | None = None, strict: bool = True) -> Path:
    """Build the site from executed notebooks. The old site stays until it succeeds.

    If it is ``strict``, any warning fails it. A user's book is not, so that a loose link does not cost them the site.
    """
    with atomic_path(site) as staged, scratch_path(site) as scratch:
        command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build", "-q"]
        command += ["-W", "--keep-going"] if strict else []
        command += ["--path-output", str(scratch), str(source.resolve())]
        built = subprocess.run(
            command, capture_output=True, text=True, check=False, env=os.environ | dict(environment or {})
        )
        if built.returncode:
            said = built.stderr.partition("Traceback")[0].strip() or built.stderr  # its own traceback says nothing
            raise NumlibError(f"Jupyter Book could not render {source}:\n{said[-4000:]}")
        (scratch / "_build" / "html").rename(staged)
    return site / "index.html"


@dataclass
class _Run:
    """A chapter's notebook in a ``folder``. The ``work`` folder keeps its tables, and the notebook of a failed run."""

    chapter: Chapter
    folder: Path
    work: Path
    parameters: Mapping[str, Any] | None = None
    given: Files = field(default_factory=dict)

    @property
    def notebook(self) -> Path:
        return self.folder / f"{self.chapter.name}.ipynb"

    def _cache(self) -> Cache:
        return run_cache(self.work / self.chapter.name, self.chapter.script, self.parameters, self.given)

    def kept(self) -> Files | None:
        """The tables of an earlier run. It counts only while the notebook is the one that it wrote."""
        has_run = self.notebook.exists() and (self.work / self.chapter.name).exists()
        return self._cache().read(file_digest(self.notebook), read_files) if has_run else None

    def bring_up_to_date(self, write: Callable[[str], None], quiet: bool = False, **options: Any) -> Files:
        """Unless its run is kept, execute it and ``write`` its notebook. Returns its tables."""
        chapter = self.chapter
        if (tables := self.kept()) is not None:
            print(f"{chapter.name}: up to date", file=sys.stderr)
            return tables
        start = time.monotonic()
        cache = self._cache()
        label = None if quiet else chapter.name
        outcome = run_script(chapter.script, self.parameters, self.given, folder=chapter.folder, label=label, **options)
        failed = self.work / self.notebook.name
        if outcome.error:
            write_text(outcome.notebook, failed)
            raise NumlibError(f"The chapter {chapter.name} stopped. {outcome.error}\nIts notebook is kept as {failed}.")
        write(outcome.notebook)
        remove(failed)
        remove(self.work / chapter.name)
        if not chapter.folder:  # a user's own may import or read any file, so it always runs
            cache.write(file_digest(self.notebook), partial(write_files, outcome.made))
        print(f"{chapter.name}: ran in {time.monotonic() - start:.0f} s", file=sys.stderr)
        return outcome.made


if __name__ == "__main__":
    try:
        print(rebuild_checkout([] if sys.argv[1:] == ["--render-only"] else sys.argv[1:] or list(book_chapters())))
    except NumlibError as error:
        sys.exit(str(error))
