"""HDF5 files: D4RL's flat arrays, whose episodes end at `terminals` or `timeouts`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlgauge.core.errors import InputError, describe, require
from rlgauge.formats.files import MIB, FormatError, read_start
from rlgauge.offline.logs.columns import NAMES, Batch

_BATCH_BYTES = 32 * MIB
#: An array takes no room until it is written, so a small file can declare terabytes of zeros.
_UNWRITTEN_BYTES, _PACKING = 256 * MIB, 10_000
_KNOWN = frozenset(name for names in NAMES.values() for name in names.split())


def is_hdf5(path: Path) -> bool:
    """Whether a file starts as HDF5 does."""
    return read_start(path, 4) == b"\x89HDF"


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Opens a file, and turns whatever h5py raises in the block into a FormatError."""
    require("h5py", "h5py", f"Reading {path.name}")
    import h5py

    try:
        with h5py.File(path, "r") as file:
            yield file
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, MemoryError, TypeError, ValueError) as error:
        raise FormatError(f"it is cut off or damaged ({describe(error)})") from None


def members(group: Any) -> dict[str, Any]:
    """Returns what a group itself holds. Links could lead to any file on this machine."""
    import h5py

    found = {n: group[n] for n in group if isinstance(group.get(n, getlink=True), h5py.HardLink)}
    for name, member in found.items():
        if not isinstance(member, h5py.Dataset):
            continue
        if member.external or member.is_virtual:
            raise FormatError(f"its {name} is kept in another file")
        if (
            member.shape
            and member.nbytes > _UNWRITTEN_BYTES + _PACKING * member.id.get_storage_size()
        ):
            raise FormatError(f"its {name} has the shape {member.shape}, but was never filled")
    return found


def read_flat(path: Path) -> Iterator[Batch]:
    """Yields the arrays at the top, and those under infos that have a known name."""
    with opened(path) as file:
        top = members(file)
        if any(name.startswith("episode_") for name, m in top.items() if not hasattr(m, "shape")):
            raise FormatError("it is part of a Minari dataset, so give that dataset's folder")
        infos = members(top["infos"]) if hasattr(top.get("infos"), "keys") else {}
        arrays = {name: m for name, m in infos.items() if name in _KNOWN} | top
        arrays = {name: array for name, array in arrays.items() if getattr(array, "shape", ())}
        count = (
            len(arrays["rewards"])
            if "rewards" in arrays
            else max(map(len, arrays.values()), default=0)
        )
        arrays = {name: array for name, array in arrays.items() if len(array) == count}
        size = max(
            1, _BATCH_BYTES * count // max(1, sum(array.nbytes for array in arrays.values()))
        )
        for first in range(0, count, size):
            columns = {name: array[first : first + size] for name, array in arrays.items()}
            yield Batch(columns, lambda row, first=first: f"{path}, row {first + row} (from 0)")  # type: ignore[misc]
