"""The rows of a run in progress: those that were found, those that are missing, and new ones."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlgauge.core.records import Row, RunWarning
from rlgauge.results import trajectories
from rlgauge.results.folder import FolderWriter, read_folder
from rlgauge.results.journal import Entry
from rlgauge.results.manifest import CellKey
from rlgauge.results.results import Results, results_of
from rlgauge.results.rows import RowStore, columns_of, is_null, numbers
from rlgauge.runner.plan import Cell, Plan
from rlgauge.runner.resume import resume


def standing(table: pa.Table, wanted: range) -> tuple[NDArray[np.int64], int]:
    """Returns the wanted episodes that have no ok row in a table, and how many of them failed."""
    episodes = np.arange(wanted.start, wanted.stop, wanted.step)
    stored, ok = numbers(table, "episode"), is_null(table, "error")
    lacking = episodes[~np.isin(episodes, stored[ok])]
    return lacking, int(np.isin(lacking, stored).sum())


class Ledger:
    """Keeps rows in memory and, given a writer, in the run folder."""

    def __init__(self, plan: Plan, writer: FolderWriter | None) -> None:
        self._plan = plan
        self._writer = writer
        self._manifest, self._store = plan.manifest, RowStore()
        if writer and writer.has_run:
            stored, self._store = read_folder(writer.folder)
            resumption = resume(stored, self._store, plan, writer.folder)
            self._manifest = resumption.manifest
            if (
                resumption.discarded
            ):  # First, so that a crash cannot leave old rows under new seeds.
                writer.compact(self._manifest, self._store)
        if writer:
            writer.write_manifest(self._manifest)

    def missing(self) -> list[tuple[Cell, NDArray[np.int64]]]:
        """Returns each cell's episodes that have no ok row. Cells that have failed come last."""
        missing = []
        for cell in self._plan.cells:
            lacking, failed = standing(self._store.table(cell.key), cell.numbers)
            if len(lacking):
                missing.append((failed > 0, cell, lacking))
        return [(cell, episodes) for _, cell, episodes in sorted(missing, key=lambda m: m[0])]

    def succeeded(self) -> set[CellKey]:
        """Returns the cells that hold an ok episode."""
        return {c.key for c in self._plan.cells if self._store.table(c.key)["error"].null_count}

    def save(self, cell: Cell, rows: list[Row]) -> None:
        """Keeps some rows. Their steps go first, so that no saved row lacks them."""
        entry = Entry(cell.key, columns_of(rows), sum(row.seconds for row in rows))
        if self._writer and (facts := self._plan.conditions[cell.condition].condition.recording):
            with self._writer.saving():
                stated = {key: value for key, value in facts.items() if key != "spaces"}
                trajectories.save_part(
                    trajectories.folder_of(self._writer.folder, cell.key), rows, stated
                )
        self._store.add(*entry)  # First, since `finish` replaces the journal with what is here.
        if self._writer:
            self._writer.append(entry)

    def finish(self, seconds: float, warnings: Sequence[RunWarning]) -> Results:
        """Leaves the folder in its finished form, and returns what the plan asked for."""
        noted = list(dict.fromkeys([*self._manifest.warnings, *warnings]))
        update = {"seconds": self._manifest.seconds + seconds, "warnings": noted}
        manifest = self._manifest.model_copy(update=update)
        if self._writer:
            self._writer.compact(manifest, self._store)
            self._writer.write_manifest(manifest)
            for cell in self._plan.cells if self._plan.options.record else ():
                table = self._store.table(cell.key)
                starts = (
                    numbers(table, n)[is_null(table, "error")].tolist() for n in ("episode", "seed")
                )
                with self._writer.saving():
                    folder = trajectories.folder_of(self._writer.folder, cell.key)
                    trajectories.compact(folder, set(zip(*starts, strict=True)))
        return results_of(manifest.restricted(self._plan.manifest.cells), self._store, True)
