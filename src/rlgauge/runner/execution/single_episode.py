"""Runs a stored episode again, to replay it."""

from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rlgauge.core.data.records import Row
from rlgauge.core.errors import EpisodeError
from rlgauge.core.identity.hashing import plain
from rlgauge.core.interfaces.protocols import Observer
from rlgauge.core.lazy_pickle import LazyPickle
from rlgauge.executors.in_process import InProcessExecutor
from rlgauge.results.store.rows import columns_of, table_of
from rlgauge.runner.execution.driver import Driver
from rlgauge.runner.execution.failure_limit import FailureLimit
from rlgauge.runner.execution.scheduler import Scheduler
from rlgauge.runner.planning.plan import Cell, Plan
from rlgauge.suite.starts import Starts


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
    conditions[cell.condition] = replace(
        conditions[cell.condition], lazy_pickle=LazyPickle(watched)
    )
    options = plan.options.model_copy(update={"on_error": "raise"})
    plan = replace(plan, options=options, cells=[cell], conditions=conditions)
    driver = Driver(plan, FailureLimit(plan, ()), lambda _, new: rows.extend(new), lambda _: None)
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
