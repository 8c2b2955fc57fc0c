"""The contract of an executor. tests/executors/test_contract.py holds each one to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from rlgauge.executors.worker_cache import WorkerCache

#: Every value that a job yields reaches the driver, and shows that the job is alive.
Job = Callable[[WorkerCache], Iterator[Any]]

#: A job may take this many seconds to yield its first value, however short the silence allowed
#: after it: a worker has to start and to import the user's code.
STARTUP_ALLOWANCE = 300.0
#: The longest that `poll` waits for news.
POLL_INTERVAL = 0.1


@dataclass(frozen=True)
class JobMessage:
    """A value that a job yielded."""

    ticket: int
    value: Any


@dataclass(frozen=True)
class JobEnded:
    """The last that is heard of a job.

    Attributes:
        ticket: What the job was submitted under.
        outcome: "crashed" if its worker died, and "hung" if it was killed for its silence.
        reason: How the worker died.
        error: What the job raised.
    """

    ticket: int
    outcome: Literal["done", "raised", "crashed", "hung"] = "done"
    reason: str = ""
    error: BaseException | None = None


class Executor(Protocol):
    """Runs jobs, streams what they yield, and reports crashes and hangs as values."""

    #: How many jobs may be running at once. It may be lowered before the first is submitted.
    slots: int

    def submit(self, ticket: int, job: Job) -> None:
        """Starts a job. Fewer than `slots` must be running."""

    def poll(self) -> list[JobMessage | JobEnded]:
        """Returns what has happened since the last call, in order for each job."""

    def cancel(self, ticket: int) -> None:
        """Stops a job, and frees its slot. No later `poll` mentions it."""

    def close(self) -> None:
        """Stops every job, and leaves no process behind."""
