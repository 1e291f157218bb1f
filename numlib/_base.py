"""What every part of numlib shares: its error, its warning and its progress bar."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class NumlibError(ValueError):
    """Input that numlib cannot use. The message names the cause and the fix."""


class NumlibWarning(UserWarning):
    """A result that is valid but probably not what was meant."""


def progress(items: Iterable[Any] | None, label: str, **options: Any) -> tqdm:
    """A progress bar on stderr that appears only once the work has taken two seconds."""
    return tqdm(items, desc=label, delay=2, leave=False, mininterval=1, **options)
