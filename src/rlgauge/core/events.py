"""What a run tells its sinks."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class RunStarted:
    """The plan is made. `saved` of its `episodes` were found in the run folder."""

    episodes: int
    saved: int
    may_stop_sooner: bool = False


@dataclass(frozen=True)
class Progressed:
    """More was done for a policy. The counts are of what is new."""

    policy: str
    episodes: int
    failed: int
    steps: int


@dataclass(frozen=True)
class RunEnded:
    """Nothing more will run, whether the run is complete or not."""


Event = RunStarted | Progressed | RunEnded


class Sink(Protocol):
    """Receives a run's events. A sink that raises is dropped with a warning."""

    def __call__(self, event: Event, /) -> None:
        """Handles one event."""
