"""Runs jobs side by side, and gives their results in order."""

from collections.abc import Iterable, Iterator
from typing import Any

from rlgauge.core.errors import EpisodeError
from rlgauge.executors.protocol import Executor, Job, JobMessage


def results_in_order(executor: Executor, jobs: Iterable[Job], first_ticket: int) -> Iterator[Any]:
    """Runs jobs that each yield one value, and yields those in the jobs' order.

    Sums that are added in one order have the same bits on any executor. A job whose worker dies is
    tried once more.
    """
    waiting = enumerate(jobs, first_ticket)
    running: dict[int, Job] = {}
    done: dict[int, Any] = {}
    retried: set[int] = set()
    due = first_ticket
    while True:
        while (
            len(running) < executor.slots
            and len(done) <= executor.slots
            and (new := next(waiting, None))
        ):
            running[new[0]] = new[1]
            executor.submit(*new)
        if not running and not done:
            return
        for event in executor.poll() if running else ():
            if isinstance(event, JobMessage):
                done[event.ticket] = event.value
            elif event.error:
                raise event.error
            elif event.ticket in done or event.ticket < due:
                del running[event.ticket]
            elif event.ticket in retried:
                raise EpisodeError(f"A worker died twice on one part of the work: {event.reason}.")
            else:
                retried.add(event.ticket)
                executor.submit(event.ticket, running[event.ticket])
        while due in done:
            yield done.pop(due)
            due += 1
