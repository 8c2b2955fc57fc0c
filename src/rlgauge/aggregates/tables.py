"""Scores from tables, long or wide, and from arrays."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlgauge.core.errors import InputError
from rlgauge.core.paths import user_path
from rlgauge.core.records import RunWarning
from rlgauge.core.text import listing, shorten
from rlgauge.formats.files import FormatError, reading
from rlgauge.formats.tables import Table, read_table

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


def scores_of(source: Any, named: Mapping[str, str], warnings: list[RunWarning]) -> Iterable[Score]:
    """Reads a source whose columns may be `named` by their roles, and adds to the warnings."""
    if isinstance(source, str | os.PathLike):
        known = [*_KNOWN, *map(str.lower, named.values())]
        with reading(path := user_path(source), _REMEDY):
            return _of_table(read_table(path, names=known), path.stem, named, warnings)
    if hasattr(source, "columns"):  # Of pandas or Arrow.
        if any(getattr(getattr(source, "index", None), "names", ())):
            source = source.reset_index()
        columns = source.to_pydict() if hasattr(source, "to_pydict") else source.to_dict("list")
        table = Table(
            {str(name).lower(): values for name, values in columns.items()},
            *(range(1, len(source) + 1), "row", list(map(str, columns))),
        )
        with reading(Path("the table"), _REMEDY):
            return _of_table(table, "all", named, warnings)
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


def _roles(table: Table, named: Mapping[str, str]) -> dict[str, str]:
    """Returns the column for each role that has one."""
    given = {role: name.lower() for role, name in named.items()}
    if lacking := [name for name in given.values() if name not in table.columns]:
        raise FormatError(f"it has no column {lacking[0]}, only {listing(list(table.columns), 12)}")
    free = table.columns.keys() - given.values()
    roles = {
        role: name
        for role, names in _ROLES.items()
        if (name := next((n for n in names if n in free), None))
    }
    roles |= given
    is_guessed = "episode" in roles and roles.get("run") == "seed" and "run" not in given
    if is_guessed and _seeds_are_the_episodes(table, roles):
        del roles["run"]
    return roles


def _of_table(
    table: Table, title: str, named: Mapping[str, str], warnings: list[RunWarning]
) -> list[Score]:
    roles = _roles(table, named)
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
    if unused and not {"algorithm", "task", "run"} <= roles.keys():
        message = (
            f"The scores are those of the column {roles['score']}, and {listing(unused)} "
            f"{'are' if len(unused) > 1 else 'is'} not used. To group by one, name it in "
            "`columns`, as algorithm=NAME. If they hold the scores, remove the first."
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
