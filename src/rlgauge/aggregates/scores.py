"""Scores from tables, run folders and arrays."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlgauge.core.errors import InputError
from rlgauge.core.paths import user_path
from rlgauge.core.records import RunWarning
from rlgauge.core.text import counted, listing, shorten
from rlgauge.formats.files import FormatError, reading
from rlgauge.formats.tables import Table, read_table
from rlgauge.results.decisions.samples import sample_of
from rlgauge.results.results import Results, as_results, labelled

_ROLES = {
    "algorithm": ("algorithm", "algo", "method", "agent", "policy"),
    "task": ("task", "game", "env", "environment", "env_id", "condition"),
    "run": ("run", "run_id", "trial", "seed"),
    "score": ("score", "return", "episode_return", "mean_return", "reward", "mean", "value"),
    "step": ("step", "steps", "timestep", "timesteps", "frames"),
    "episode": ("episode",),
}
_KNOWN = [name for names in _ROLES.values() for name in names]
_RUN_LIKE = re.compile(r"((run|seed|trial)[ _-]?)?\d+", re.IGNORECASE)
#: What pandas and R call the row numbers that they save.
_INDEX = re.compile(r"unnamed: \d+|index|__index_level_\d+__|\.\.\.1|")
_REMEDY = (
    "A table of scores has the columns algorithm, task, run and score. Or it has two of the first "
    "three, and a column of scores for each value of the third."
)


class Score(NamedTuple):
    """What one training run scored on one task, at some step if that is known."""

    algorithm: str
    task: str
    run: str
    step: int | None
    score: float


class Scores:
    """Reads every source.

    Attributes:
        rows: The scores.
        incomplete: The algorithms whose scores leave out failed episodes.
        warnings: What was left out.
    """

    def __init__(self, sources: Any, metric: str) -> None:
        self.rows: list[Score] = []
        self.incomplete: set[str] = set()
        self.warnings: list[RunWarning] = []
        given = list(sources) if isinstance(sources, list | tuple) else [sources]
        if not given:
            raise InputError("Name a table of scores, or run folders.")
        runs = [source for source in given if _is_run(source)]
        found = list(self._of_runs(as_results(runs), metric)) if runs else []
        for source in (source for source in given if not _is_run(source)):
            found += _of_source(source, self.warnings)
        seen = set()
        for row in found:
            if row[:4] in seen:
                raise InputError(
                    f"There are two scores for {_named(row)}. Give each training run its own "
                    "label, or add a column called step or episode."
                )
            seen.add(row[:4])
        self.warnings += _about_names(found)
        self.rows = [row for row in found if math.isfinite(row.score)]
        if not self.rows:
            raise InputError("There is no finite score to aggregate. Check the column of scores.")
        if blank := [_named(row) for row in found if not math.isfinite(row.score)]:
            message = (
                f"{counted(len(blank), 'score is', 'scores are')} empty or not finite, and left "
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
                score = float(values.mean()) if len(values) else math.nan
                yield Score(algorithm, cell.condition, run, policy.step, score)
        if self.incomplete:
            message = (
                f"Episodes of {listing(sorted(self.incomplete))} have failed or not run. The "
                "scores leave them out and may flatter. Finish the runs, or set `failure_return`."
            )
            self.warnings.append(RunWarning("failed-episodes", message))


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


def _of_source(source: Any, warnings: list[RunWarning]) -> Iterable[Score]:
    if isinstance(source, str | os.PathLike):
        with reading(path := user_path(source), _REMEDY):
            return _of_table(read_table(path, names=_KNOWN), path.stem, warnings)
    if hasattr(source, "columns"):  # Of pandas or Arrow.
        if any(getattr(getattr(source, "index", None), "names", ())):
            source = source.reset_index()
        columns = source.to_pydict() if hasattr(source, "to_pydict") else source.to_dict("list")
        table = Table(
            {str(name).lower(): values for name, values in columns.items()},
            *(range(1, len(source) + 1), "row", list(map(str, columns))),
        )
        with reading(Path("the table"), _REMEDY):
            return _of_table(table, "all", warnings)
    if isinstance(source, Mapping):
        return [row for name, array in source.items() for row in _of_array(str(name), array)]
    raise InputError(
        f"Scores are a table, a run or a mapping of algorithms to arrays, not a "
        f"{type(source).__name__}."
    )


def _of_array(algorithm: str, given: Any) -> Iterator[Score]:
    try:
        tasks = given if isinstance(given, Mapping) else dict(enumerate(np.asarray(given).T))
        for task, scores in tasks.items():
            for run, score in enumerate(scores):
                yield Score(algorithm, str(task), str(run), None, float(score))
    except (TypeError, ValueError):
        raise InputError(
            f"The scores of {algorithm} should be numbers in the shape [runs, tasks], or a mapping "
            "of tasks to lists of them."
        ) from None


def _of_table(table: Table, title: str, warnings: list[RunWarning]) -> list[Score]:
    roles = {
        role: name
        for role, names in _ROLES.items()
        if (name := next((n for n in names if n in table.columns), None))
    }
    if "episode" in roles and roles.get("run") == "seed" and _seeds_are_the_episodes(table, roles):
        del roles["run"]
    headers = dict(zip(table.columns, table.headers, strict=True))
    rest = [n for n in table.columns if n not in roles.values() and not _INDEX.fullmatch(n)]
    values, across = [roles["score"]] if "score" in roles else [], None
    if not values:
        values, across = rest, _spread_role(roles, [headers[name] for name in rest])
    warnings += _about_layout(table, roles, across, [] if across else rest)
    groups: dict[tuple[Any, ...], list[float]] = defaultdict(list)
    for row in range(len(table.lines)):
        key = {"algorithm": title, "task": "task", "run": "0" if "episode" in roles else str(row)}
        key |= {role: label_at(table, roles[role], row) for role in key if role in roles}
        if "run" not in roles and "step" in roles:
            key["run"] = "0"
        step = _step_at(table, roles["step"], row) if "step" in roles else None
        for name in values:
            labels = key | ({across: headers[name].strip()} if across else {})
            apart = None if "episode" in roles else row
            groups[*labels.values(), step, apart].append(number_at(table, name, row))
    return [Score(a, t, r, step, sum(s) / len(s)) for (a, t, r, step, _), s in groups.items()]


def _seeds_are_the_episodes(table: Table, roles: Mapping[str, str]) -> bool:
    """Whether each seed has one episode. A training run's seed has several."""
    pairs = set(zip(*(map(str, table.columns[roles[r]]) for r in ("run", "episode")), strict=True))
    return len(pairs) == len({seed for seed, _ in pairs}) and len({e for _, e in pairs}) > 1


def _about_layout(
    table: Table, roles: Mapping[str, str], across: str | None, unused: Sequence[str]
) -> Iterator[RunWarning]:
    numeric = [n for n in unused if all(isinstance(v, int | float) for v in table.columns[n])]
    if len(numeric) > 1 and not {"algorithm", "task", "run"} <= roles.keys():
        message = (
            f"The scores are those of the column {roles['score']}, and {listing(numeric)} are not "
            "used. If those are the scores, remove that column."
        )
        yield RunWarning("table-assumed", message)
    if across != "run" and not roles.keys() & {"run", "episode", "step"}:
        message = (
            "There is no column called run, so each row is taken for a training run. If the rows "
            "are episodes, the intervals are far too narrow: add a column called run or episode."
        )
        yield RunWarning("table-assumed", message)


def _spread_role(roles: Mapping[str, str], headers: Sequence[str]) -> str:
    """Returns what the columns of a wide table stand for."""
    lacking = [role for role in ("task", "algorithm", "run") if role not in roles]
    if not headers or len(lacking) in (0, 3):
        raise FormatError("it has no column called score")
    is_runs = "run" in lacking and all(_RUN_LIKE.fullmatch(name.strip()) for name in headers)
    return "run" if is_runs else lacking[0]


def label_at(table: Table, column: str, row: int) -> str:
    """Returns a cell that names something."""
    value = table.columns[column][row]
    if value is None or value != value:
        raise FormatError(f"{table.place(row)} has no {column}")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def number_at(table: Table, column: str, row: int) -> float:
    """Returns a cell that holds a number, or NaN for an empty one."""
    value = table.columns[column][row]
    if value is not None and (not isinstance(value, int | float) or 1e150 < abs(value) < math.inf):
        shown = shorten(repr(value), 40)
        raise FormatError(f"{table.place(row)} has {shown} for {column}, which is no usable number")
    return math.nan if value is None else float(value)


def _step_at(table: Table, column: str, row: int) -> int:
    if not (step := number_at(table, column, row)).is_integer():
        raise FormatError(f"{table.place(row)} has no whole number for {column}")
    return int(step)
