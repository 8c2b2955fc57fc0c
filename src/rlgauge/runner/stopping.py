"""Gives up on what only ever fails, so that a broken run does not take hours to say so."""

from collections import Counter
from collections.abc import Collection, Sequence

from rlgauge.core.records import Row
from rlgauge.results.manifest import CellKey
from rlgauge.runner.plan import Cell, Plan

#: A cell is given up when its first episodes have all failed. Going by order rather than by
#: arrival matters, because failures tend to arrive first.
FIRST_FAILURES = 32
#: Failures are cheap, so a cell of up to this many episodes is always seen through.
ALWAYS_FINISHED = 100
#: A crash or a hang costs a worker and perhaps several timeouts, so fewer of those suffice.
FIRST_CRASHES = 8
#: The whole run is given up after this many failures, or twice FIRST_CRASHES, without a success,
#: once they come from this many policies and conditions or from all that there are.
RUN_FAILURES, RUN_SPREAD = 200, 5


class FailureWatch:
    """Watches the rows of a run.

    Args:
        plan: The run.
        succeeded: The cells that hold an ok episode already.
    """

    def __init__(self, plan: Plan, succeeded: Collection[CellKey]) -> None:
        self._plan = plan
        self._succeeded = set(succeeded)
        self._first_failures: Counter[CellKey] = Counter()
        self._first_crashes: Counter[CellKey] = Counter()
        self._failures = self._crashes = 0
        self._policies: set[str] = set()
        self._conditions: set[str] = set()

    def hopeless(self, cell: Cell, rows: Sequence[Row], crashed: bool) -> list[Cell]:
        """Takes a cell's new rows, and returns the cells that are not worth going on with."""
        if cell.key in self._succeeded or not all(row.failure for row in rows):
            self._succeeded.add(cell.key)
            return []
        numbers = [cell.numbers.index(row.episode.number) for row in rows]
        self._first_failures[cell.key] += sum(number < FIRST_FAILURES for number in numbers)
        self._first_crashes[cell.key] += crashed * sum(number < FIRST_CRASHES for number in numbers)
        self._failures += len(rows)
        self._crashes += crashed * len(rows)
        self._policies.add(cell.key.policy)
        self._conditions.add(cell.key.condition)
        if self._is_run_hopeless():
            return self._plan.cells
        is_long = len(cell.numbers) > ALWAYS_FINISHED
        fails = is_long and self._first_failures[cell.key] == FIRST_FAILURES
        return [cell] if fails or self._first_crashes[cell.key] == FIRST_CRASHES else []

    def _is_run_hopeless(self) -> bool:
        if self._succeeded or (
            self._failures <= RUN_FAILURES and self._crashes < 2 * FIRST_CRASHES
        ):
            return False
        keys = {cell.key for cell in self._plan.cells}
        policies, conditions = map(set, zip(*keys, strict=True))
        return (
            len(keys) > RUN_SPREAD  # A few cells are better judged one by one.
            and len(self._policies) >= min(RUN_SPREAD, len(policies))
            and len(self._conditions) >= min(RUN_SPREAD, len(conditions))
        )
