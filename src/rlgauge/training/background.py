"""The thread that evaluates in the background, and the snapshots that wait for it."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from rlgauge.executors.protocol import Executor, Job, JobEnded, JobMessage

T = TypeVar("T")
#: Beside the one being evaluated. This bounds the memory.
MOST_WAITING = 2


class Aborted(BaseException):
    """Unwinds an evaluation that is no longer wanted."""


class Abortable:
    """An executor whose `poll` raises Aborted once another thread has set `aborted`."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self.slots = executor, executor.slots
        self._running: set[int] = set()
        self.aborted = False

    def submit(self, ticket: int, job: Job) -> None:
        """Starts a job."""
        self._executor.submit(ticket, job)
        self._running.add(ticket)

    def poll(self) -> list[JobMessage | JobEnded]:
        """Returns the news."""
        if self.aborted:
            raise Aborted
        events = self._executor.poll()
        self._running -= {event.ticket for event in events if isinstance(event, JobEnded)}
        return events

    def cancel(self, ticket: int) -> None:
        """Stops a job."""
        self._running.discard(ticket)
        self._executor.cancel(ticket)

    def clear(self) -> None:
        """Stops the jobs that an error has left behind."""
        for ticket in list(self._running):
            self.cancel(ticket)

    def close(self) -> None:
        """Ends the workers."""
        self._executor.close()


class BackgroundEvaluator(Generic[T]):
    """Works through items in order on one thread, which lasts until `close`.

    Workers are started and ended only there, since Linux ties a child to the thread that made it.

    Args:
        work: Handles an item. What it raises is kept in `error`, and no further item is handled.
        end: Is called last.
    """

    def __init__(self, work: Callable[[T], None], end: Callable[[], None]) -> None:
        self._work, self._end = work, end
        self._items: deque[T] = deque()
        self._changed = threading.Condition()
        self._is_busy = self._is_closing = False
        self.error: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, name="rlgauge", daemon=True)
        self._thread.start()

    def put(self, item: T, skip: bool) -> list[T]:
        """Adds an item once there is room. With `skip`, makes room, and returns what went."""
        with self._changed:
            skipped = self.drop() if skip and len(self._items) >= MOST_WAITING else []
            self._changed.wait_for(lambda: len(self._items) < MOST_WAITING or self.error)
            self._items.append(item)
            self._changed.notify_all()
            return skipped

    def drop(self) -> list[T]:
        """Removes and returns those that are waiting."""
        with self._changed:
            dropped, self._items = list(self._items), deque()
            return dropped

    def wait(self) -> None:
        """Returns when all is done, or at once if the work itself asks, as a sink may."""
        if threading.current_thread() is self._thread:
            return
        with self._changed:
            self._changed.wait_for(lambda: not (self._items or self._is_busy) or self.error)

    def close(self) -> None:
        """Finishes what is there, and ends the thread."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        self._thread.join()

    def _serve(self) -> None:
        try:
            while True:
                with self._changed:
                    self._is_busy = False
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._items or self._is_closing)
                    if not self._items:
                        return
                    item, self._is_busy = self._items.popleft(), True
                    self._changed.notify_all()
                self._work(item)
                del item
        except BaseException as error:
            with self._changed:
                self.error = error
                self._changed.notify_all()
        finally:
            self._end()
