"""Keeps arrays in memory up to a budget, and past it in a temporary file."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rlgauge.core.errors import StoreError

Columns = dict[str, NDArray[Any]]
BUDGET = 80 * 2**20


@dataclass(frozen=True)
class _Spilled:
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class SpillBuffer:
    """Holds tables whose rows are read back by ranges."""

    def __init__(self) -> None:
        self._tables: list[Mapping[str, NDArray[Any] | _Spilled]] = []
        self._held = 0
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._tables)

    def add(self, columns: Columns) -> None:
        """Appends a table."""
        size = sum(column.nbytes for column in columns.values())
        if self._held + size <= BUDGET:
            self._held += size
            self._tables.append(columns)
        else:
            self._tables.append({name: self._spill(column) for name, column in columns.items()})

    def read(self, index: int, start: int = 0, stop: int | None = None) -> Columns:
        """Returns some rows of a table."""
        return {name: self._rows(kept, start, stop) for name, kept in self._tables[index].items()}

    def close(self) -> None:
        """Drops everything."""
        self._tables.clear()
        if self._file:
            self._file.close()

    def _spill(self, column: NDArray[Any]) -> _Spilled:
        try:
            self._file = self._file or tempfile.TemporaryFile(prefix="rlgauge-")  # noqa: SIM115
            offset = self._file.seek(0, 2)
            self._file.write(np.ascontiguousarray(column).reshape(-1).view(np.uint8).data)
        except OSError as error:
            raise StoreError(
                f"Cannot sort the log in {tempfile.gettempdir()}: {error.strerror}. Make room "
                "there, or set TMPDIR to another folder."
            ) from error
        return _Spilled(offset, column.dtype, column.shape)

    def _rows(self, kept: NDArray[Any] | _Spilled, start: int, stop: int | None) -> NDArray[Any]:
        if not isinstance(kept, _Spilled):
            return kept[start:stop]
        assert self._file
        rows = np.empty(
            ((kept.shape[0] if stop is None else stop) - start, *kept.shape[1:]), kept.dtype
        )
        self._file.seek(kept.offset + start * kept.dtype.itemsize * int(np.prod(kept.shape[1:])))
        self._file.readinto(rows.reshape(-1).view(np.uint8).data)  # type: ignore[attr-defined]
        return rows
