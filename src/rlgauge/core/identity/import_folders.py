"""The folders of the user's files, from which those may import their neighbours, as scripts do."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_lock = threading.RLock()
_added: list[str] = []
_open_blocks = 0


def add_import_folder(folder: Path) -> None:
    """Puts a folder at the end of `sys.path`."""
    with _lock:
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
            if _open_blocks:
                _added.append(str(folder))


@contextmanager
def import_folders_removed() -> Iterator[None]:
    """Takes off the folders that a block adds, once no other thread is in such a block."""
    global _open_blocks
    with _lock:
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            while _added and not _open_blocks:
                with suppress(ValueError):  # The user's code has taken it off.
                    sys.path.remove(_added.pop())
