"""The rollout loop for vector environments: that of the lanes, with the steps taken together.

Episode k is played in slot k mod the number of slots. So each slot has a fixed quota, and one
whose episodes are short does not get more of them.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from rlgauge.core.data.records import Episode, ProgressReport, Row
from rlgauge.core.randomness.global_state import seed_global_generators
from rlgauge.core.stand_in_env import StandInEnv
from rlgauge.engines.condition import Condition
from rlgauge.engines.instance_pool import EnvLease, skip_starts
from rlgauge.engines.lane_count import even_width, most_lanes
from rlgauge.engines.lane_engine import LaneEngine, RolloutSetup
from rlgauge.engines.queue import EpisodeQueue
from rlgauge.environments.reset_options import reset_options
from rlgauge.environments.vectors.base import FirstSlot, Vector


class VectorEngine(LaneEngine):
    """Runs episodes on a vector environment in waves, each of which resets all slots together."""

    steps_together = True

    def __init__(self, rollout: RolloutSetup, episodes: Sequence[Episode], alone: bool) -> None:
        self._condition = rollout.conditions[episodes[0].condition]
        self._size = self._condition.task.slots
        self._stand_ins: dict[Episode, tuple[int, StandInEnv]] = {}
        self._suspects: set[Episode] = set()
        self._shared_fault: BaseException | None = None
        self._death: BaseException | None = None
        super().__init__(rollout, episodes, alone)

    def _lay_out(self, episodes: Sequence[Episode]) -> tuple[EpisodeQueue, int, bool]:
        rollout = self._rollout
        rows = self._size or getattr(rollout.policy, "width", None)
        lanes = rollout.lanes or rows or even_width(len(episodes), most_lanes(rollout.policy.reads))
        return EpisodeQueue(episodes, rows), 1 if self._alone else min(lanes, rows or lanes), False

    def run(self) -> Generator[ProgressReport, None, None]:
        """Yields reports until every episode has its row."""
        with ExitStack() as self._cleanup:
            self._open()
            yield from super().run()

    def _open(self) -> None:
        self._cleanup.close()
        task = self._condition.task
        vector = task.make()
        assert isinstance(vector, Vector)
        self._cleanup.callback(task.close, vector)
        self._cleanup.enter_context(vector.in_use())
        self._vector, self._next_start = vector, 0

    def _go_to_start(self, episode: Episode) -> None:
        """Where the starts go in turn, episode k is alone in the vector's k-th wave."""
        if self._next_start > episode.number:
            self._open()
        skipped = episode.number - self._next_start
        self._next_start = episode.number + 1
        with suppress(Exception):  # The episode's own reset will meet the same fault.
            skip_starts(FirstSlot(self._vector), self._condition, episode, skipped)

    def _has_room(self) -> bool:
        return not self._live

    def _admit(self) -> None:
        wave: list[Episode] = []
        while self._waiting and len(wave) < self._width and self._suspects.isdisjoint(wave):
            if wave and self._waiting.first in self._suspects:
                break
            if episode := self._waiting.take():
                wave.append(episode)
        if self._condition.task.findings.starts_in_turn:
            self._go_to_start(wave[0])
        slots = [e.number % self._size if self._size else at for at, e in enumerate(wave)]
        self._stand_ins = {e: (i, self._vector.slot(i)) for e, i in zip(wave, slots, strict=True)}
        self._shared_fault = None
        if self._alone:
            seed_global_generators(wave[0].seed)
        seeds = {slot: episode.seed for slot, episode in zip(slots, wave, strict=True)}
        common = self._condition.reset_options
        options = {i: reset_options(common, e.options) for i, e in zip(slots, wave, strict=True)}
        self._deliver(wave, self._vector.begin, seeds, options)
        for episode in wave:
            self._start(episode)

    def _acquire(self, condition: Condition, episode: Episode) -> EnvLease:
        return EnvLease(condition.task.wrap(self._stand_ins[episode][1]), condition)

    def _step_together(self, turns: Sequence[tuple[int, Any, Any]]) -> None:
        actions = {}
        for _, lane, action in turns:
            slot, stand_in = self._stand_ins[lane.episode]
            actions[slot] = stand_in.action = action
        if turns:
            self._deliver([lane.episode for _, lane, _ in turns], self._vector.advance, actions)

    def _deliver(self, episodes: list[Episode], call: Any, *arguments: Any) -> None:
        try:
            results = dict.fromkeys(arguments[0], self._death) if self._death else call(*arguments)
        except (Exception, SystemExit) as error:
            results = dict.fromkeys(arguments[0], error)
            if not self._vector.survives_errors:  # Later errors would only hide this one.
                self._death = error
            elif len(self._stand_ins) > 1:
                self._shared_fault = error
        for episode in episodes:
            slot, stand_in = self._stand_ins[episode]
            stand_in.result = results[slot]

    def _record(self, row: Row) -> None:
        """When the whole vector fails, each of its episodes is tried in a wave of its own."""
        if row.failure and self._shared_fault and row.failure.exception is self._shared_fault:
            self._suspects.add(row.episode)
            self._waiting.release(row.episode)
            self._waiting.put_back(row.episode)
        else:
            super()._record(row)
