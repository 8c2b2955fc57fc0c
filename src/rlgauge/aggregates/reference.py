"""Puts the tasks on one scale, on which a low and a high reference are 0 and 1."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from rlgauge.aggregates.tables import Score, label_at, number_at
from rlgauge.core.errors import InputError, suggest
from rlgauge.core.paths import user_path
from rlgauge.core.text import listing
from rlgauge.formats.files import FormatError, reading
from rlgauge.formats.tables import read_table

_COLUMNS = (
    ("task", "game", "env", "condition"),
    ("low", "random", "min"),
    ("high", "human", "max"),
)
_REMEDY = "A reference has the columns task, low and high, or task, random and human."


def normalized(rows: Iterable[Score], reference: Any) -> list[Score]:
    """Returns (score - low) / (high - low) for each row.

    Args:
        rows: The scores.
        reference: A table's path, or a mapping of tasks to pairs.
    """
    ends, rows = _read(reference), list(rows)
    plain = [_plain(task) for task in ends]
    near = {key: task for key, task in zip(plain, ends, strict=True) if plain.count(key) == 1}
    matches = {t: t if t in ends else near.get(_plain(t)) for t in {row.task: 0 for row in rows}}
    if lacking := [task for task, match in matches.items() if match is None]:
        raise InputError(
            f"`reference` has no row for {listing(lacking)}.{suggest(lacking[0], ends)} Add it, or "
            "leave the task out of the scores."
        )
    scales = {task: ends[match] for task, match in matches.items() if match is not None}
    for task, (low, high) in scales.items():
        if low == high or not math.isfinite(high - low):
            raise InputError(
                f"`reference` has {low:g} and {high:g} for {task}. Give two different numbers."
            )
    return [
        row._replace(score=(row.score - low) / (high - low))
        for row in rows
        for low, high in [scales[row.task]]
    ]


def _plain(task: str) -> str:
    """Lets ALE/BankHeist-v5, BankHeistNoFrameskip-v4 and bank_heist be one game."""
    return re.sub(r"^ale/|(noframeskip|deterministic)?-v\d+$|[\W_]", "", task.casefold())


def _read(reference: Any) -> dict[str, tuple[float, float]]:
    if isinstance(reference, Mapping):
        try:
            return {str(task): (float(low), float(high)) for task, (low, high) in reference.items()}
        except (TypeError, ValueError):
            raise InputError("`reference` should map each task to two numbers.") from None
    if not isinstance(reference, str | os.PathLike):
        raise InputError("`reference` should be a table's path, or a mapping of tasks to pairs.")
    with reading(path := user_path(reference), _REMEDY):
        table = read_table(path, names=[name for names in _COLUMNS for name in names])
        found = []
        for names in _COLUMNS:
            if not (present := [name for name in names if name in table.columns]):
                raise FormatError(f"it has no column called {names[0]} or {names[1]}")
            found.append(present[0])
        ends: dict[str, tuple[float, float]] = {}
        for row in range(len(table.lines)):
            pair = number_at(table, found[1], row), number_at(table, found[2], row)
            if ends.setdefault(task := label_at(table, found[0], row), pair) != pair:
                raise FormatError(f"{table.place(row)} gives {task} other values than before")
        return ends
