"""Runs jobs in the calling process, where a debugger can follow them."""

from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

from rlgauge.core.randomness.global_state import one_thread
from rlgauge.executors.protocol import Job, JobEnded, JobMessage
from rlgauge.executors.worker_cache import WorkerCache


class InProcessExecutor:
    """Advances its one job whenever it is polled. It cannot outlive a crash or end a hang."""

    slots = 1

    def __init__(self) -> None:
        self._cache = WorkerCache()
        self._running: tuple[int, Generator[Any, None, None]] | None = None
        self._cleanup = ExitStack()
        self._cleanup.enter_context(one_thread())
        self._cleanup.callback(self._cache.close)

    def submit(self, ticket: int, job: Job) -> None:
        """Takes the job, which starts at the next poll."""

        def values() -> Generator[Any, None, None]:
            yield from job(self._cache)

        self._running = ticket, values()

    def poll(self) -> list[JobMessage | JobEnded]:
        """Runs the job until it yields or ends."""
        if self._running is None:
            return []
        ticket, values = self._running
        try:
            return [JobMessage(ticket, next(values))]
        except StopIteration:
            ended = JobEnded(ticket)
        except Exception as error:
            ended = JobEnded(ticket, "raised", error=error)
        self._running = None
        return [ended]

    def cancel(self, ticket: int) -> None:
        """Stops the job where it last yielded."""
        if self._running and self._running[0] == ticket:
            self._running[1].close()
            self._running = None

    def close(self) -> None:
        """Stops the job, and restores the caller's thread settings."""
        with self._cleanup:
            if self._running:
                self.cancel(self._running[0])
