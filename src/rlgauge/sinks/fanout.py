"""Sends each event to every sink, so that no sink can stop a run."""

from collections.abc import Iterable

from rlgauge.core.data.records import RunWarning
from rlgauge.core.errors import describe
from rlgauge.core.identity.hashing import name_of
from rlgauge.core.interfaces.events import Event, Sink


class Fanout:
    """Drops a sink that raises, and notes that in `warnings`."""

    def __init__(self, sinks: Iterable[Sink]) -> None:
        self._sinks = list(sinks)
        self.warnings: list[RunWarning] = []

    def __call__(self, event: Event) -> None:
        """Passes an event on."""
        for sink in list(self._sinks):
            try:
                sink(event)
            except Exception as error:
                self._sinks.remove(sink)
                message = (
                    f"{name_of(sink)} failed and was switched off: {describe(error)}. The results "
                    "are unaffected. Check where it writes to."
                )
                self.warnings.append(RunWarning("sink-failed", message))
