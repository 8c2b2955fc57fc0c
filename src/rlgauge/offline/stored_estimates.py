"""Estimates in a run folder: `offline.jsonl`, with a line for each time that some were made."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rlgauge.core.errors import StoreError
from rlgauge.formats.files import MIB, FormatError, parse_json, read_bytes, reading
from rlgauge.offline.results import OfflineResults
from rlgauge.results.store.folder import OFFLINE


@dataclass(frozen=True)
class StoredEstimates:
    """Estimates, and if they are of a snapshot, its training step and its hash."""

    results: OfflineResults
    step: int | None = None
    hash: str | None = None


@dataclass(frozen=True)
class OfflineHistory:
    """All that a folder holds."""

    entries: list[StoredEstimates]

    def to_dict(self) -> dict[str, Any]:
        """Returns the keys of the latest estimates, and all of them under "offline"."""
        warnings = dict.fromkeys(w for entry in self.entries for w in entry.results.warnings)
        every = {
            "offline": list(map(asdict, self.entries)),
            "warnings": list(map(asdict, warnings)),
        }
        return self.entries[-1].results.to_dict() | every

    def to_text(self, full: bool = False) -> str:
        """Returns the latest estimates or, with `full`, all."""
        shown = self.entries if full else self.entries[-1:]
        more = (
            ["Earlier estimates are printed with --full."] if len(shown) < len(self.entries) else []
        )
        return "\n\n".join([*more, *(entry.results.to_text() for entry in shown)])


def append(folder: Path, entry: StoredEstimates) -> None:
    """Adds a line. It starts with a line break, which ends any line that a crash cut short."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / OFFLINE).open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(asdict(entry), allow_nan=False))
    except OSError as error:
        raise StoreError(
            f"Cannot save to {folder}: {error.strerror}. Make room or give another folder."
        ) from error


def read(folder: Path) -> list[StoredEstimates]:
    """Returns the whole lines, of which there may be none."""
    if not os.path.isfile(path := folder / OFFLINE):
        return []
    entries, adapter = [], TypeAdapter(StoredEstimates)
    with reading(path, "Restore it from a copy."):
        for line in read_bytes(path, 256 * MIB).splitlines():
            with suppress(FormatError, ValidationError):
                entries.append(adapter.validate_python(parse_json(line)))
    return entries
