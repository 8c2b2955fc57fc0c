"""Paths that users type."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expands a leading ~. Unlike `Path.expanduser`, it leaves an unknown user's name as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
