"""What follows an episode step by step: the user's metrics, a recording, and a replay."""

from dataclasses import replace
from typing import Any

import numpy as np

from rlgauge.core.data.nested_arrays import stacked
from rlgauge.core.data.records import Row
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.protocols import Observer, Step
from rlgauge.engines.condition import Condition
from rlgauge.metrics.custom import CustomMetric


class StepListener:
    """Each method does nothing unless a subclass needs it."""

    def begin(self, observation: Any, info: Any) -> None:
        """Takes what `reset` has returned."""

    def before_step(self) -> None:
        """Is called while the environment is still in the state that an action was chosen for."""

    def after_step(self, step: Step) -> None:
        """Takes a step."""

    def completed(self, row: Row) -> Row:
        """Returns the finished episode's row, with whatever this adds to it."""
        return row


def listeners_for(condition: Condition, meter: Any) -> list[StepListener]:
    """Returns those that a condition asks for, for the episode of one meter."""
    listeners: list[StepListener] = []
    if condition.measures.custom:
        listeners.append(_MetricsListener(condition.measures.custom))
    if condition.recording:
        listeners.append(_TrajectoryListener(meter))
    if condition.observer:
        listeners.append(_ReplayListener(condition.observer, meter))
    return listeners


class _MetricsListener(StepListener):
    def __init__(self, metrics: tuple[CustomMetric, ...]) -> None:
        self._metrics = metrics

    def begin(self, observation: Any, info: Any) -> None:
        self._folds = [metric.start() for metric in self._metrics]

    def after_step(self, step: Step) -> None:
        for fold in self._folds:
            fold.update(step)

    def completed(self, row: Row) -> Row:
        values = dict(row.metrics or {})
        for metric, fold in zip(self._metrics, self._folds, strict=True):
            for name, value in metric.finish(fold).items():
                if name in values:
                    raise InputError(f"Two metrics give a value called {name!r}")
                values[name] = value
        return row._replace(metrics=values or None)


class _TrajectoryListener(StepListener):
    def __init__(self, meter: Any) -> None:
        self._meter = meter

    def begin(self, observation: Any, info: Any) -> None:
        self._first = observation
        self._steps: list[Step] = []
        self._masks: list[Any] = []

    def before_step(self) -> None:
        context = self._meter.context
        self._masks.append(context.mask() if context else None)

    def after_step(self, step: Step) -> None:
        self._steps.append(replace(step, info={}))

    def completed(self, row: Row) -> Row:
        steps, space = self._steps, self._meter.action_space
        seen = stacked([self._first, *(step.next_observation for step in steps)])
        seen = np.column_stack(seen) if isinstance(seen, tuple) else seen
        columns = {}
        for key, part in seen.items() if isinstance(seen, dict) else [("", seen)]:
            columns[f"obs.{key}".rstrip(".")] = part[:-1]
            columns[f"next_obs.{key}".rstrip(".")] = part[1:]
        actions = np.array([step.action for step in steps], space.dtype)
        is_last = np.arange(len(steps)) == len(steps) - 1
        columns |= {
            "action": actions.reshape(-1, *space.shape or ()),
            "reward": np.array([step.reward for step in steps]),
            "terminated": is_last & bool(row.terminated),
            "truncated": is_last & bool(row.truncated),
        }
        if known := [mask for mask in self._masks if mask is not None]:
            every = [np.ones_like(known[0]) if mask is None else mask for mask in self._masks]
            columns["action_mask"] = np.stack(every)
        return row._replace(trajectory=columns)


class _ReplayListener(StepListener):
    def __init__(self, observer: Observer, meter: Any) -> None:
        self._observer, self._meter = observer, meter

    def begin(self, observation: Any, info: Any) -> None:
        self._observer.begin(self._meter.env, observation, info)

    def after_step(self, step: Step) -> None:
        flags = step.terminated, step.truncated
        self._observer.step(step.action, (step.next_observation, step.reward, *flags, step.info))
