"""Paths that users type."""

import glob
import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expands a leading ~. Unlike `Path.expanduser`, it leaves an unknown user's name as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def matching(path: str | os.PathLike[str]) -> list[Path]:
    """Expands a pattern that is no path itself, since the shells of Windows do not."""
    if os.path.exists(own := user_path(path)):
        return [own]
    return list(map(Path, sorted(glob.glob(str(own))))) or [own]  # noqa: PTH207
