"""The scores of run folders, joined with those of tables."""

import math
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlgauge.aggregates.tables import Score, scores_of
from rlgauge.core.data.records import RunWarning
from rlgauge.core.errors import InputError
from rlgauge.core.paths import user_path
from rlgauge.core.text import counted, listing
from rlgauge.results.decisions.samples import sample_of
from rlgauge.results.results import Results, as_results, labelled


class Scores:
    """Reads every source.

    Attributes:
        rows: The scores.
        incomplete: The algorithms whose scores leave out failed episodes.
        warnings: What was left out.
    """

    def __init__(self, sources: object, metric: str, columns: Mapping[Any, str]) -> None:
        self.rows: list[Score] = []
        self.incomplete: set[str] = set()
        self.warnings: list[RunWarning] = []
        given = list(sources) if isinstance(sources, list | tuple) else [sources]
        if not given:
            raise InputError("Name a table of scores, or run folders.")
        runs = [source for source in given if _is_run(source)]
        found = list(self._of_runs(as_results(runs), metric)) if runs else []
        for source in (source for source in given if not _is_run(source)):
            found += scores_of(source, columns, self.warnings)
        seen = set()
        for row in found:
            if row[:4] in seen:
                raise InputError(
                    f"There are two scores for {_named(row)}. Give each training run its own "
                    "label, or name the columns for the run, the step or the episode in `columns`."
                )
            seen.add(row[:4])
        self.warnings += _about_names(found)
        _require_no_hidden_failure(found)
        self.rows = [row for row in found if math.isfinite(row.score)]
        if not self.rows:
            raise InputError("There is no finite score to aggregate. Check the column of scores.")
        if blank := [_named(row) for row in found if not math.isfinite(row.score)]:
            message = (
                f"{counted(len(blank), 'score is', 'scores are')} empty, and left "
                f"out: {listing(blank, 3)}. If training failed there, the results flatter: enter "
                "the score that a failure earns."
            )
            self.warnings.append(RunWarning("missing-scores", message))

    def _of_runs(self, runs: list[Results], metric: str) -> Iterator[Score]:
        seen = set()
        for results, (label, manifest, tables) in zip(runs, labelled(runs), strict=True):
            column = results._column(metric)
            current = set(manifest.policies)
            if (end := manifest.latest_step) is not None:  # A restart abandons what came later.
                latest = {(p.algorithm, p.run, p.step): n for n, p in manifest.policies.items()}
                last = list(latest)[-1][:2]
                current = {n for at, n in latest.items() if at[:2] != last or (at[2] or 0) <= end}
            for cell, table in zip(manifest.cells, tables, strict=True):
                if cell.policy not in current:
                    continue
                policy = manifest.policies[cell.policy]
                sample = sample_of(manifest, cell, table, column)
                is_alone = policy.run is None and policy.step is None
                algorithm = policy.algorithm or (cell.policy if is_alone else "all")
                # A policy that two folders hold is still one training run.
                if is_alone and (algorithm, policy.hash, cell.condition) in seen:
                    continue
                seen.add((algorithm, policy.hash, cell.condition))
                run = policy.run or (f"{label}/{cell.policy}" if is_alone else label)
                if sample.failed or len(table) < len(cell.numbers):
                    self.incomplete.add(algorithm)
                values = sample.term.values
                if policy.step is not None and not len(table):  # It has yet to be evaluated.
                    continue
                score = float(values.mean()) if len(values) else math.nan
                yield Score(algorithm, cell.condition, run, policy.step, score)
        if self.incomplete:
            message = (
                f"Episodes of {listing(sorted(self.incomplete))} have failed or not run. The "
                "scores leave them out and may flatter. Finish the runs, or set `failure_return`."
            )
            self.warnings.append(RunWarning("failed-episodes", message))


def _require_no_hidden_failure(rows: Sequence[Score]) -> None:
    """Refuses the scores that show a failed training run, if leaving them out would hide it."""
    remedy = "Enter the score that a failure earns there, or in a run folder set `failure_return`."
    for row in (row for row in rows if math.isinf(row.score)):
        raise InputError(f"The score of {_named(row)} is {row.score}. {remedy}")
    last = {row[:3]: row for row in sorted(rows, key=lambda row: row.step or 0)}
    scored = {row[:3] for row in rows if not math.isnan(row.score)}
    for row in (row for key, row in last.items() if key in scored and math.isnan(row.score)):
        raise InputError(
            f"The last score of a run is empty: that of {_named(row)}. {remedy} To judge the run "
            "at an earlier step, remove that row."
        )


def _about_names(rows: Sequence[Score]) -> Iterator[RunWarning]:
    for side in (0, 1):
        spellings: dict[str, list[str]] = defaultdict(list)
        for name in dict.fromkeys(row[side] for row in rows):
            spellings[unicodedata.normalize("NFKC", str(name)).casefold().strip(". ")].append(
                ascii(name)
            )
        for names in (names for names in spellings.values() if len(names) > 1):
            message = f"{listing(names)} are kept apart. If they are one, spell them alike."
            yield RunWarning("similar-names", message)


def _is_run(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return isinstance(source, Results) or (is_path and os.path.isdir(user_path(source)))


def _named(row: Score) -> str:
    step = "" if row.step is None else f" at step {row.step:,}"
    return f"run {row.run} of {row.algorithm} on {row.task}{step}"
