"""Runs an environment's probes where its episodes will run, so that a crash ends only a worker."""

import faulthandler
import os
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from rlgauge.core.parcel import Parcel
from rlgauge.environments.habits import Habits
from rlgauge.environments.probes.probe import Probe, Refusal
from rlgauge.executors.protocol import Executor, Message
from rlgauge.executors.workspace import Workspace
from rlgauge.runner.placement import Workers

_TICKET = -1


@dataclass(frozen=True)
class _ProbeJob:
    probe: Parcel[Probe]
    timeout: float | None

    def __call__(self, workspace: Workspace) -> Iterator[Habits]:
        (probe := self.probe.open()).task.load()
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123

            def beat() -> None:
                if self.timeout:  # This ends the process even if a step hangs in C.
                    faulthandler.dump_traceback_later(self.timeout, exit=True, file=nowhere)

            try:
                beat()
                habits = probe(beat)
            finally:
                faulthandler.cancel_dump_traceback_later()
        yield habits


class Prober:
    """Probes each condition once, however often it is planned.

    Attributes:
        workers: Where. None is the calling process.
    """

    def __init__(self, workers: Workers | None = None) -> None:
        self.workers = workers
        self._seen: dict[Hashable, Habits] = {}

    def __call__(self, key: Hashable, probe: Probe) -> Habits:
        """Returns the habits of the condition that has some key."""
        if key not in self._seen:
            self._seen[key] = self._run(probe)
        return self._seen[key]

    def _run(self, probe: Probe) -> Habits:
        if not (self.workers and self.workers.are_wanted and probe.steps):
            return probe()
        try:
            (parcel := Parcel(probe)).pack()
        except Exception:  # The run will say that it cannot be sent to a worker.
            return probe.task.habits
        job = _ProbeJob(parcel, self.workers.options.timeout)
        return _result(self.workers.open(), job) or probe.task.habits


def _result(executor: Executor, job: _ProbeJob) -> Habits | None:
    """Returns None if the job fails as the episodes will, which then report it."""
    executor.submit(_TICKET, job)
    habits = None
    while True:
        for event in executor.poll():
            if isinstance(event, Message):
                habits = event.value
            elif isinstance(event.error, Refusal):
                raise Refusal(str(event.error))
            else:
                return habits
