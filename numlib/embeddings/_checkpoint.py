"""A checkpoint, in a folder or on the Hugging Face hub, and clear words for why one cannot be had."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors

from numlib._base import NumlibError

_GGUF = (
    "{name} is in GGUF format, which numlib does not read. "
    "Use the original model's repository or folder, with .safetensors weights."
)


@contextmanager
def explained(name: str, revision: str | None = None) -> Iterator[None]:
    """Turn the hub's refusals, however deeply wrapped, into a message with the model and the next step."""
    try:
        yield
    except NumlibError:
        raise
    except Exception as error:
        chain: list[BaseException] = [error]
        while (cause := chain[-1].__cause__) is not None:
            chain.append(cause)
        message = _explain(chain, name, revision)
        if message is None:
            raise
        raise NumlibError(message) from error


def _explain(chain: list[BaseException], name: str, revision: str | None) -> str | None:
    def found(*kinds: type[BaseException]) -> bool:
        return any(isinstance(error, kinds) for error in chain)

    if found(errors.GatedRepoError):
        return (
            f"{name} is gated. Accept its licence at https://huggingface.co/{name}, "
            "then log in with `hf auth login` or set HF_TOKEN."
        )
    if found(errors.RevisionNotFoundError):
        return f"{name} has no revision {revision!r}. Give a branch, tag or commit that it has, or none."
    if found(errors.RepositoryNotFoundError, errors.HFValidationError):
        return (
            f"{name} is neither a local path nor a model on the hub. Check the spelling (owner/name); "
            "for a private model, log in with `hf auth login`."
        )
    for error in chain:
        if isinstance(error, errors.HfHubHTTPError):
            return (
                f"The hub answered HTTP {error.response.status_code} for {name}. "
                "Check the model's spelling and your access to it, or try again later."
            )
    # The hub's HTTP library differs between its releases, so its base class is matched by name.
    transport = any(kind.__name__ == "TransportError" for error in chain for kind in type(error).__mro__)
    if transport or found(errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError, ConnectionError):
        return (
            f"{name} is not in the cache and the hub cannot be reached: you seem to be offline. "
            "Connect once (and unset HF_HUB_OFFLINE), or give a checkpoint folder."
        )
    return None


@dataclass(frozen=True)
class Checkpoint:
    """A folder (``commit`` is None), or a hub repository pinned to one commit."""

    name: str
    commit: str | None

    @classmethod
    def find(cls, source: str | os.PathLike[str], revision: str | None) -> "Checkpoint":
        """Resolve a source. A revision that the hub's cache knows is not looked up again."""
        name = os.fspath(source)
        path = Path(name).expanduser()
        if name.lower().endswith(".gguf"):
            raise NumlibError(_GGUF.format(name=name))
        if name and path.exists():
            if revision is not None:
                raise NumlibError(f"{name} is a local path, which has no revisions. Leave revision out.")
            if not (path / "config.json").is_file():
                raise _no_config(name, [file.name for file in path.glob("*")])
            return cls(str(path), None)
        with explained(name, revision):
            config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
            if not isinstance(config, str):
                try:
                    config = hub.hf_hub_download(name, "config.json", revision=revision)
                except errors.RemoteEntryNotFoundError:
                    raise _no_config(name, hub.list_repo_files(name, revision=revision)) from None
        return cls(name, Path(config).parent.name)

    def local(self, filename: str) -> Path | None:
        """The file's path if it is on this machine already."""
        if self.commit is None:
            path = Path(self.name, filename)
            return path if path.is_file() else None
        cached = hub.try_to_load_from_cache(self.name, filename, revision=self.commit)
        return Path(cached) if isinstance(cached, str) else None

    def fetch(self, filename: str) -> Path | None:
        """The whole file, downloaded if need be; None if the checkpoint has no such file."""
        if self.commit is None or self.local(filename):
            return self.local(filename)
        try:
            return Path(hub.hf_hub_download(self.name, filename, revision=self.commit))
        except errors.EntryNotFoundError as error:
            # A mirror's plain 404 arrives wrapped in the error for a failed connection.
            response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
            if response is None or response.status_code != 404:
                raise
            return None

    def read_json(self, filename: str) -> dict[str, Any] | None:
        path = self.fetch(filename)
        try:
            return None if path is None else dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise self.damaged(filename) from error

    def damaged(self, filename: str) -> NumlibError:
        return NumlibError(f"{filename} of {self.name} is truncated or damaged. Download or copy it again.")

    def load(self, auto_class: Any, what: str, **options: Any) -> Any:
        """Call a transformers ``from_pretrained``, never with remote code."""
        options = {"revision": self.commit, "trust_remote_code": False} | options
        try:
            with explained(self.name, self.commit):
                return auto_class.from_pretrained(self.name, **options)
        except (NumlibError, MemoryError):
            raise
        except Exception as error:  # transformers, tokenizers and safetensors share no error class
            reason = str(error).strip().split("\n")[0]
            raise NumlibError(
                f"transformers cannot load the {what} of {self.name}: {reason} Check that its files are "
                "complete, and upgrade transformers if the model is new. numlib runs no remote code."
            ) from error


def _no_config(name: str, files: list[str]) -> NumlibError:
    if any(file.lower().endswith(".gguf") for file in files):
        return NumlibError(_GGUF.format(name=name))
    return NumlibError(
        f"{name} has no config.json, so it is not a transformers checkpoint. "
        "Give the folder that `save_pretrained` wrote, or a hub id."
    )
