"""The results of a run, fresh or loaded from its folder."""

import io
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, Literal, TextIO, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlgauge.core.errors import InputError, StoreError, suggest
from rlgauge.core.paths import user_path
from rlgauge.core.records import RunWarning
from rlgauge.core.text import listing
from rlgauge.results import export, layout
from rlgauge.results.export import FORMATS, Format
from rlgauge.results.findings import find_warnings
from rlgauge.results.folder import MANIFEST, holds_run, read_folder, replacing
from rlgauge.results.manifest import Manifest
from rlgauge.results.rows import RowStore, episode_table, is_null, numbers, with_all_metrics
from rlgauge.results.seats import Matchup, matchups
from rlgauge.results.summary import Summary, reported, summarize


class Results:
    """Every episode of a run, and what can be said from them. Print it for the summary.

    A cell is one policy on one condition. `evaluate` and `load` make these; the constructor is
    not public.
    """

    def __init__(
        self, manifest: Manifest, tables: Sequence[pa.Table], seconds: Sequence[float]
    ) -> None:
        self._manifest = manifest
        self._tables = with_all_metrics(manifest, tables)
        self._reported = list(map(reported, manifest.cells, self._tables))
        self._seconds = list(seconds)

    @cached_property
    def episodes(self) -> pa.Table:
        """One row for each finished episode, by policy, condition and episode."""
        return episode_table(self._manifest, self._tables)

    @property
    def returns(self) -> NDArray[np.float64]:
        """The returns of the ok episodes of the one cell, in order.

        Of an unfinished run it holds, like the summary, those before the first missing episode.
        """
        if len(self._tables) != 1:
            raise InputError(
                f"These results hold {len(self._tables)} cells, whose returns should not be mixed. "
                f"Pick one first, as in results.select(policy={self.policies[0]!r}, "
                f"condition={self.conditions[0]!r}).returns."
            )
        (table,) = self._reported
        return numbers(table, "episode_return")[is_null(table, "error")].astype(np.float64)

    @cached_property
    def summary(self) -> list[Summary]:
        """The statistics of each cell."""
        cells = zip(self._manifest.cells, self._reported, self._seconds, strict=True)
        return [summarize(self._manifest, *cell) for cell in cells]

    @cached_property
    def warnings(self) -> list[RunWarning]:
        """The reasons to doubt these results, each with a `code` and a `message`."""
        return find_warnings(self._manifest, self.summary, self._reported)

    @cached_property
    def cross_play(self) -> list[Matchup]:
        """Each policy's return against each other, over both seatings, if they played so."""
        return matchups(self._manifest, self._reported)

    @property
    def policies(self) -> list[str]:
        """The names of the policies."""
        return list(self._manifest.policies)

    @property
    def conditions(self) -> list[str]:
        """The names of the conditions."""
        return list(self._manifest.conditions)

    @property
    def failed(self) -> int:
        """The number of failed episodes, in all cells."""
        return sum(len(table) - table["error"].null_count for table in self._tables)

    @property
    def provenance(self) -> dict[str, Any]:
        """The settings, hashes and package versions behind the rows, as in `run.json`."""
        return self._manifest.model_dump(mode="json")

    def select(
        self,
        policy: str | Iterable[str] | None = None,
        condition: str | Iterable[str] | None = None,
    ) -> "Results":
        """Returns the results of only some policies and conditions, given by name."""
        policies = _chosen("policy", policy, self._manifest.policies)
        conditions = _chosen("condition", condition, self._manifest.conditions)
        cells = self._manifest.cells
        kept = [
            i for i, c in enumerate(cells) if c.policy in policies and c.condition in conditions
        ]
        if not kept:
            raise InputError("None of those policies met those conditions. Select others.")
        manifest = self._manifest.restricted([cells[i] for i in kept])
        return Results(
            manifest.model_copy(update={"seconds": 0.0}),  # That was the time of the whole run.
            [self._tables[i] for i in kept],
            [self._seconds[i] for i in kept],
        )

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--json` prints: the summary and the warnings, in strict JSON values."""
        return {
            "summary": list(map(asdict, self.summary)),
            "warnings": list(map(asdict, self.warnings)),
            **({"cross_play": list(map(asdict, self.cross_play))} if self.cross_play else {}),
            "confidence": self._manifest.confidence,
            "seconds": self._manifest.seconds,
        }

    def to_text(self, full: bool = False) -> str:
        """Returns what `print` shows. With `full`, a large run shows all its tables too."""
        return layout.render(self._manifest, self.summary, self.cross_play, self.warnings, full)

    def export(
        self,
        to: str | os.PathLike[str] | TextIO,
        table: Literal["summary", "episodes"] = "summary",
        format: Format | None = None,
    ) -> None:
        """Writes the summary or the episodes as "csv", "json" or "markdown".

        Args:
            to: An open text file, or a path. A file that is there is replaced once all is written.
            table: Which of the two.
            format: By default the one that the path's suffix stands for: .csv, .json or .md.
        """
        path = user_path(to) if isinstance(to, str | os.PathLike) else None
        format = format or FORMATS.get(path.suffix.lower() if path else "")
        if format is None or format not in FORMATS.values():
            raise InputError(
                "Give `format` as csv, json or markdown, or a .csv, .json or .md file."
            )
        if table not in ("summary", "episodes"):
            raise InputError(f"There is no table {table!r}. Export the summary or the episodes.")
        if path is None:
            self._write(cast(TextIO, to), table, format)
            return
        if path.name == MANIFEST and holds_run(path.parent):
            raise InputError(f"{path} is part of a run. Export to another name.")
        try:
            with replacing(path) as file:
                text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
                self._write(text, table, format)
                text.detach()
        except OSError as error:
            raise StoreError(
                f"Cannot write {path}: {error.strerror}. Give another path."
            ) from error

    def _write(self, file: TextIO, table: str, format: Format) -> None:
        manifest, is_summary = self._manifest, table == "summary"
        flat = export.summary_records(self.summary) if is_summary else []
        names = list(flat[0]) if is_summary else self.episodes.column_names
        records = flat if is_summary else export.episode_records(self.episodes)
        if format == "csv":
            export.write_csv(names, records, file)
        elif format == "json":
            rest = self.to_dict()
            summary = rest.pop("summary")
            export.write_json(table, summary if is_summary else records, rest, file)
        elif is_summary:
            heading = [layout.title(manifest)] if len(manifest.conditions) == 1 else []
            text = [
                *heading,
                *layout.notes(manifest, self.summary, True),
                *layout.warning_lines(self.warnings),
            ]
            export.write_markdown(layout.grids(manifest, self.summary, True), text, file)
        else:
            rows = (["" if v is None else str(v) for v in record.values()] for record in records)
            export.write_markdown(
                [layout.Grid(names, rows, 2)], layout.warning_lines(self.warnings), file
            )

    def __repr__(self) -> str:
        return self.to_text()


def _chosen(kind: str, given: str | Iterable[str] | None, names: Collection[str]) -> set[str]:
    chosen = list(names if given is None else [given] if isinstance(given, str) else given)
    for name in chosen:
        if name not in names:
            known = suggest(str(name), names) or f" There are {listing(list(map(repr, names)), 8)}."
            raise InputError(f"There is no {kind} called {name!r}.{known}")
    return set(chosen)


def results_of(manifest: Manifest, store: RowStore, only_planned: bool = False) -> Results:
    """Returns the results of a manifest's cells, perhaps without episodes beyond those planned."""
    tables, seconds = [], []
    for cell in manifest.cells:
        table = store.table(key := manifest.key(cell))
        count = len(table)
        if only_planned:
            table = table.slice(0, np.searchsorted(numbers(table, "episode"), cell.episodes))
        tables.append(table)
        seconds.append(store.seconds[key] * (len(table) / count if count else 1))
    return Results(manifest, tables, seconds)


def load(folder: str | os.PathLike[str]) -> Results:
    """Reads the run in a folder, also while it is going on. Nothing in the folder is executed.

    Raises:
        InputError: The folder holds no run, or a damaged one.
    """
    return results_of(*read_folder(user_path(folder)))
