"""The append-only file that rows go to as they finish.

A line is a CRC-32 in hex, a space, and JSON with some rows of one cell. A line that a crash cut
short fails its checksum and is passed over, so its episodes simply run again.
"""

import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from rlgauge.core.data.records import CellKey
from rlgauge.results.store.rows import Columns

#: A killed process loses nothing that was appended. A power cut may lose this many seconds.
_SYNC_INTERVAL = 2.0


class JournalEntry(NamedTuple):
    """Some rows of one cell, and the working time that they took."""

    key: CellKey
    rows: Columns
    seconds: float


class Journal:
    """Appends entries to a file, which is made when the first one comes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._synced = monotonic()

    def append(self, entry: JournalEntry) -> None:
        """Writes an entry."""
        record = {**entry.key._asdict(), "seconds": entry.seconds, "rows": entry.rows}
        body = json.dumps(record, separators=(",", ":")).encode()
        line = b"%08x %s\n" % (zlib.crc32(body), body)
        if self._descriptor is None:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
            self._descriptor = os.open(self._path, flags, 0o666)
            line = b"\n" + line  # Ends any line that an earlier writer left unfinished.
        while line:
            line = line[os.write(self._descriptor, line) :]
        if monotonic() - self._synced > _SYNC_INTERVAL:
            os.fsync(self._descriptor)
            self._synced = monotonic()

    def close(self) -> None:
        """Closes the file. Appending opens it again."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def read_entries(lines: Iterator[bytes]) -> Iterator[JournalEntry]:
    """Yields the whole entries among a journal's lines."""
    for line in lines:
        checksum, _, body = line.rstrip(b"\r\n").partition(b" ")
        if body and checksum == b"%08x" % zlib.crc32(body):
            record = json.loads(body)
            key = CellKey(record["policy"], record["condition"])
            if not isinstance(record["rows"], dict):
                raise TypeError("the rows of a line should be lists by column")
            yield JournalEntry(key, record["rows"], float(record["seconds"]))
