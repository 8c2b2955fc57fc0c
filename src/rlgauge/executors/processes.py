"""Runs jobs in worker processes on this machine.

Each worker is a process of its own with a connection of its own, so that one can die or be killed
while the others go on. loky starts them, since it needs no `if __name__ == "__main__"` guard.
The command's first ones are forked instead, where that is safe.
"""

import multiprocessing.resource_tracker
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from time import monotonic
from typing import Any

import loky
import loky.backend.resource_tracker
from typing_extensions import Self

from rlgauge.core.startup import WORKER_VARIABLES
from rlgauge.executors.forking import prepared_to_fork, serve_as_copy
from rlgauge.executors.protocol import POLL_INTERVAL, STARTUP_ALLOWANCE, Job, JobEnded, JobMessage
from rlgauge.executors.worker import kill_family, pickled, serve

_SECONDS_TO_EXIT = 5.0


def usable_cores() -> int:
    """Returns the cores that this process's affinity and its container's quota allow."""
    return int(loky.cpu_count())


class _Worker:
    def __init__(self, process: Any, connection: Connection) -> None:
        self.process, self.connection = process, connection
        self.ticket: int | None = None
        self.deadline = 0.0

    @classmethod
    def spawned(cls, modules: Sequence[str]) -> Self:
        context = loky.backend.get_context("loky")
        ours, theirs = context.Pipe()
        arguments = theirs, os.getpid(), modules
        with theirs, _children_allowed():
            (process := context.Process(target=serve, args=arguments, env=WORKER_VARIABLES)).start()
        return cls(process, ours)

    @classmethod
    def forked(cls, others: Sequence["_Worker"]) -> Self:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        arguments = theirs, os.getpid(), [ours, *(other.connection for other in others)]
        with theirs, _children_allowed():
            (process := context.Process(target=serve_as_copy, args=arguments)).start()
        return cls(process, ours)

    def stop(self, grace: float = 0.0) -> int:
        """Ends the process after some seconds in which it may end by itself. Returns its code."""
        self.connection.close()
        if grace:
            self.process.join(grace)
        kill_family(self.process.pid)
        self.process.join()
        return int(self.process.exitcode)


class ProcessExecutor:
    """Workers that stay up from job to job, and are replaced when they die.

    Args:
        slots: The number of workers.
        silence: Seconds after which a job that has yielded nothing is taken to have hung.
        modules: What a worker imports as it starts.
    """

    def __init__(
        self, slots: int, silence: float | None = None, modules: Sequence[str] = ()
    ) -> None:
        self.slots, self._modules = slots, modules
        self._silence = silence or float("inf")
        self._workers: list[_Worker] = []

    def start_early(self, count: int) -> None:
        """Starts the first workers of a process that has run none of the user's code."""
        with prepared_to_fork(self._modules) as may_fork:
            while may_fork and len(self._workers) < count:
                with _interrupts_held():
                    self._workers.append(_Worker.forked(self._workers))
        self._start(count)

    def _start(self, count: int) -> None:
        """Starts the workers that are lacking, and waits for none. They import side by side."""
        for worker in [w for w in self._workers if w.ticket is None and not w.process.is_alive()]:
            self._retire(worker)
        while len(self._workers) < count:
            _start_resource_trackers()
            with _interrupts_held():
                self._workers.append(_Worker.spawned(self._modules))

    def submit(self, ticket: int, job: Job) -> None:
        """Sends a job to an idle worker."""
        self._start(self.slots)
        worker = next(worker for worker in self._workers if worker.ticket is None)
        content = pickled(job)
        worker.ticket = ticket
        worker.deadline = monotonic() + max(self._silence, STARTUP_ALLOWANCE)
        with suppress(ConnectionError):  # The next poll reports its death.
            worker.connection.send((ticket, content, sys.path))

    def poll(self) -> list[JobMessage | JobEnded]:
        """Waits briefly for news from any worker."""
        busy = [worker for worker in self._workers if worker.ticket is not None]
        wait([worker.connection for worker in busy], POLL_INTERVAL)
        return [event for worker in busy for event in self._hear(worker)]

    def _hear(self, worker: _Worker) -> Iterator[JobMessage | JobEnded]:
        ticket = worker.ticket
        assert ticket is not None
        # Judged before reading, so that nothing is missed that came in time or before the death.
        alive, late = worker.process.is_alive(), monotonic() > worker.deadline
        try:
            while worker.connection.poll():
                event = worker.connection.recv()
                late, worker.deadline = False, monotonic() + self._silence
                yield event
                if isinstance(event, JobEnded):
                    worker.ticket = None
                    return
                if alive:
                    return  # One at a time, so that a fast worker is held back by a slow driver.
        except (EOFError, OSError):
            alive = False
        if not alive:
            yield JobEnded(ticket, "crashed", _cause(self._retire(worker, grace=1.0)))
        elif late:
            self._retire(worker)
            yield JobEnded(ticket, "hung")

    def cancel(self, ticket: int) -> None:
        """Kills the job's worker."""
        for worker in [worker for worker in self._workers if worker.ticket == ticket]:
            self._retire(worker)

    def close(self) -> None:
        """Kills busy workers, and lets idle ones close their environments first."""
        try:
            for worker in self._workers:
                worker.connection.close()
            for worker in sorted(self._workers, key=lambda worker: worker.ticket is None):
                is_idle = worker.ticket is None and worker.deadline  # It has had a job.
                self._retire(worker, _SECONDS_TO_EXIT if is_idle else 0.0)
        finally:  # Ctrl-C may have ended the waiting.
            while self._workers:
                self._retire(self._workers[0])

    def _retire(self, worker: _Worker, grace: float = 0.0) -> int:
        code = worker.stop(grace)
        self._workers.remove(worker)
        return code


def _cause(code: int) -> str:
    if code >= 0:
        return f"it exited with code {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    hint = ", perhaps for using too much memory" if name == "SIGKILL" else ""
    return f"it was killed by {name}{hint}"


_starting = threading.Lock()


@contextmanager
def _children_allowed() -> Iterator[None]:
    """Lets a daemon, such as a pool's process, start workers. They end with it by themselves."""
    process = multiprocessing.current_process()
    if not process.daemon and not _starting.locked():
        yield
        return
    with _starting:
        process.daemon = False
        try:
            yield
        finally:
            process.daemon = True


def _start_resource_trackers() -> None:
    """Left to loky, starting them would let through the Ctrl-C that is being held back."""
    if os.name == "posix":
        loky.backend.resource_tracker.ensure_running()
        multiprocessing.resource_tracker.ensure_running()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Holds Ctrl-C back. A new process inherits that, and so is safe until it has its handler."""
    if os.name != "posix":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
