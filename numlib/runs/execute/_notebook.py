"""One chapter: from its script, through a kernel, to a notebook without run-to-run noise."""

import ast
import os
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from numlib.runs.chapter._handover import FOLDER, Files, as_table, read_files, write_files
from numlib.runs.chapter._parameters import is_file_of_vectors
from numlib.runs.chapter._records import with_parameters
from numlib.runs.execute._chapters import DEFAULTS_ONLY, MODEL_ONLY, PRECOMPUTED, Chapter, tags_of, weights_of
from numlib.runs.execute._images import embed_images
from numlib.runs.execute._sections import execute_cells
from numlib.storage import shareable

# A download bar would be a widget that only the first run has, and the site draws figures from their JSON.
QUIET_KERNEL = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "PLOTLY_RENDERER": "plotly_mimetype"}
_FOLDED = {"hide-input", "remove-input"}
_SOCKET_FOLDER = 70  # bytes; a socket's whole path must stay under 104
WIDGET = "application/vnd.jupyter.widget-view+json"
_DIED = "Its kernel died, most likely for lack of memory. Try a 16-bit dtype, fewer workers or a larger machine."


@dataclass(frozen=True)
class Outcome:
    """An executed notebook as JSON, the tables that it handed back, and why it stopped early, if it did."""

    notebook: str
    made: Files
    error: str | None


def run_script(
    script: str,
    parameters: Mapping[str, Any] | None,
    given: Files,
    *,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    label: str | None = None,
    stop: Callable[[], str | None] = lambda: None,
) -> Outcome:
    """Execute a chapter's text in the current folder, with a progress bar if it has a ``label``.

    Its modules and images may lie in a ``folder`` of its own. The kernel is killed as soon as ``stop`` gives a reason.
    Without parameters no cell is injected, and the notebook stays paired with its script.
    """
    chapter = Chapter(label or "the chapter", script)
    settings = {**chapter.defaults, **(parameters or {})}
    notebook = _prepared(chapter, settings)
    if parameters:
        _inject(notebook, settings)
    with tempfile.TemporaryDirectory() as scratch:
        write_files(given, Path(scratch, "given"))
        variables = os.environ | QUIET_KERNEL | {FOLDER: scratch, **(environment or {})}
        variables.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask sets it, and it slows inference by a third
        error = _run_in_kernel(notebook, variables, folder, label, stop)
        made = read_files(Path(scratch, "made"))
    if error:
        notebook.cells.insert(0, nbformat.v4.new_raw_cell(f"This notebook stopped. {error}"))
        return Outcome(_as_text(notebook, folder), {}, _without_login(shareable(error)))
    if "results" in made:
        settings["revision"] = weights_of(settings)[0] or settings.get("revision")
        made["results"] = with_parameters(as_table(made["results"]), settings).to_parquet()
    return Outcome(_as_text(notebook, folder), made, None)


def _prepared(chapter: Chapter, settings: Mapping[str, Any]) -> Any:
    """Its notebook, without any earlier outputs and without the cells that do not hold for these ``settings``."""
    left_out = {"injected-parameters"}  # by an earlier run
    if is_file_of_vectors(settings.get("model")):
        left_out.add(MODEL_ONLY)
    changed = {name for name, default in chapter.defaults.items() if settings[name] != default}
    if changed - {"device"}:
        left_out.add(DEFAULTS_ONLY)
    if changed & {"model", "revision"}:
        left_out.add(PRECOMPUTED)
    notebook = chapter.notebook
    notebook.cells[1:] = [cell for cell in notebook.cells[1:] if left_out.isdisjoint(tags_of(cell))]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
    notebook.nbformat_minor = nbformat.v4.nbformat_minor
    notebook.metadata = {
        "jupytext": notebook.metadata.get("jupytext", {}),
        "kernelspec": {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"},
        "language_info": {"name": "python", "pygments_lexer": "ipython3"},
    }
    return notebook


def _inject(notebook: Any, settings: Mapping[str, Any]) -> None:
    """Add a cell that assigns the settings. The page shows it in the place and the manner of the cell of defaults."""
    source = "\n".join(f"{name} = {ast.unparse(ast.Constant(value))}" for name, value in settings.items())
    index = ["parameters" in tags_of(cell) for cell in notebook.cells].index(True)
    defaults = notebook.cells[index]
    tags = ["injected-parameters" if tag == "parameters" else tag for tag in tags_of(defaults)]
    notebook.cells.insert(index + 1, nbformat.v4.new_code_cell(source, metadata={"tags": tags}))
    defaults.metadata["tags"] = [*tags_of(defaults), "remove-cell"]
    del notebook.metadata["jupytext"]


def _run_in_kernel(
    notebook: Any, variables: Mapping[str, str], folder: Path | None, label: str | None, stop: Callable[[], str | None]
) -> str | None:
    """Returns why it stopped early, if it did."""
    # This interpreter, even where a user's kernel named python3 is another.
    kernel: Any = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    arguments = ["--log-level=CRITICAL"]  # a busy kernel would log an error when it is shut down
    if folder:  # where JupyterLab has it: after the standard library, and before all else
        arguments += ["-c", f"import sys as _sys; _sys.path.insert([*_sys.path, ''].index(''), {str(folder)!r})"]
    # A busy cluster's file system is slow.
    client = NotebookClient(
        notebook, kernel, extra_arguments=arguments, startup_timeout=600, raise_on_iopub_timeout=True
    )
    errors: list[str] = []
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.25):
            if reason := stop():
                errors.append(reason)
                with suppress(AttributeError):  # until the kernel has started
                    kernel.provisioner.process.kill()

    short = "/tmp" if os.name == "posix" and len(os.fsencode(tempfile.gettempdir())) > _SOCKET_FOLDER else None
    with tempfile.TemporaryDirectory(dir=short) as sockets:
        if os.name == "posix":  # sockets in the file system, which no other user can listen to
            kernel.transport = "ipc"
            kernel.ip = f"{sockets}/kernel"
        threading.Thread(target=watch, daemon=True).start()
        try:
            with client.setup_kernel(cleanup_kc=True, env=variables):
                execute_cells(client, label)
            return None
        except CellExecutionError as error:
            errors.append(f"{error.ename}: {error.evalue}")
        except RuntimeError as error:
            errors.append(_DIED if isinstance(error, DeadKernelError) else str(error))
        finally:
            finished.set()
    return errors[0]


def _as_text(notebook: Any, folder: Path | None) -> str:
    for index, cell in enumerate(notebook.cells):
        tags = tags_of(cell)
        cell.id = f"cell-{index}"
        cell.metadata = {"tags": tags} if tags else {}
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if _is_lasting(output)]
            if set(tags) & _FOLDED:  # JupyterLab and Colab know no tags, but each has a way of its own
                cell.metadata |= {"jupyter": {"source_hidden": True}, "cellView": "form"}
        elif folder:
            embed_images(cell, folder)
    return _without_login(nbformat.writes(nbformat.from_dict(shareable(notebook))))


def _without_login(text: str) -> str:
    """A traceback can quote a request's headers, and a mirror's token need not look like Hugging Face's."""
    token = huggingface_hub.get_token() or ""
    return text.replace(token, "[token]") if len(token) >= 8 else text


def _is_lasting(output: Any) -> bool:
    """Progress bars differ from run to run, and a widget would be dead without its kernel."""
    return output.get("name") != "stderr" and WIDGET not in output.get("data", ())
