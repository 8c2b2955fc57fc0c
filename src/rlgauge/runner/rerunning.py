"""Runs a stored episode again: to replay it, or to see whether a folder's rows still hold."""

from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rlgauge.core.errors import EpisodeError
from rlgauge.core.identity import plain
from rlgauge.core.parcel import Parcel
from rlgauge.core.protocols import Observer
from rlgauge.core.records import CellKey, Row
from rlgauge.executors.in_process import InProcessExecutor
from rlgauge.results.manifest import Manifest, PolicyRecord
from rlgauge.results.rows import RowStore, columns_of, is_null, table_of
from rlgauge.runner.driver import Driver
from rlgauge.runner.plan import Cell, Plan
from rlgauge.runner.scheduler import Scheduler
from rlgauge.runner.stopping import FailureWatch
from rlgauge.suite.starts import Starts

#: Two readings may agree on one episode by chance.
_VERIFIED = 3


def misread_policies(stored: Manifest, store: RowStore, plan: Plan) -> frozenset[str]:
    """Returns the hashes of the policies whose stored rows came from another reading of them.

    A hash covers what the user gave, and not what rlgauge inferred about how to call it. So where
    the stored line about that is another or missing, a few stored episodes are run again.
    """
    if stored.machine != plan.manifest.machine:  # Its rows may differ anyway, as a warning says.
        return frozenset()
    before = {record.hash: _lines(record) for record in stored.policies.values()}
    keys: set[CellKey] = set(map(stored.key, stored.cells))
    misread, tried = set(), set()
    for cell in plan.cells:
        policy = cell.key.policy
        is_doubtful = before.get(policy) != _lines(plan.policies[cell.policy].record)
        if not (cell.fitted.is_inferred and is_doubtful and cell.key in keys) or policy in tried:
            continue
        table = store.table(cell.key)
        for row in table.take(np.flatnonzero(is_null(table, "error"))[:_VERIFIED]).to_pylist():
            tried.add(policy)
            first = _outcome(run_again(plan, cell, row))
            is_other = first != (row["episode_return"], row["length"], row["fingerprint"])
            if is_other and first == _outcome(run_again(plan, cell, row)):
                misread.add(policy)
                break
    return frozenset(misread)


def _lines(record: PolicyRecord) -> list[str]:
    return [record.reading, *(member.reading for member in record.members.values())]


def _outcome(row: Row) -> tuple[Any, ...]:
    return row.episode_return, row.length, row.fingerprint


def run_again(
    plan: Plan, cell: Cell, stored: dict[str, Any], observer: Observer | None = None
) -> Row:
    """Runs one episode under its own number, on which its row in a fixed batch depends."""
    number, rows = stored["episode"], list[Row]()
    own = np.array(stored["seed"], np.int64), np.array(stored["reset_options"], object)
    starts = Starts(np.broadcast_to(own[0], number + 1), np.broadcast_to(own[1], number + 1))
    cell = replace(cell, starts=starts, numbers=range(number, number + 1))
    conditions = list(plan.conditions)
    watched = replace(conditions[cell.condition].condition, observer=observer)
    conditions[cell.condition] = replace(conditions[cell.condition], parcel=Parcel(watched))
    options = plan.options.model_copy(update={"on_error": "raise"})
    plan = replace(plan, options=options, cells=[cell], conditions=conditions)
    driver = Driver(plan, FailureWatch(plan, ()), lambda _, new: rows.extend(new), lambda _: None)
    with closing(InProcessExecutor()) as executor, suppress(EpisodeError):
        driver.run(executor, Scheduler(plan, [(cell, np.array([number]))], 1))
    return rows[0]


def differences_of(stored: dict[str, Any], row: Row) -> dict[str, list[Any]]:
    """Returns the stored and the new value of each column in which a row differs."""
    (new,) = table_of([columns_of([row])]).to_pylist()
    # By their spelling, which tells every two floats apart and lets NaN equal itself.
    return {
        name: plain([stored.get(name), value])
        for name, value in new.items()
        if name != "agents" and repr(stored.get(name)) != repr(value)
    } | ({"agents": plain([_seats(stored), _seats(new)])} if _seats(stored) != _seats(new) else {})


def _seats(row: dict[str, Any]) -> list[Any]:
    return [[s["agent"], s["episode_return"], s["length"]] for s in row["agents"] or ()]
