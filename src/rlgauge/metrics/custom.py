"""The user's own metrics: a class that folds steps, or a function of a whole episode."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rlgauge.core.identity.code_references import CodeReference
from rlgauge.core.interfaces.protocols import Metric, Step, Trajectory
from rlgauge.metrics.info import number


@dataclass(frozen=True)
class CustomMetric:
    """A metric of the user's under its name."""

    name: str
    code: CodeReference

    def start(self) -> Metric:
        """Returns the fold for one episode."""
        if isinstance(self.code.get(), type):
            fold: Metric = self.code()
            return fold
        return _Collector(self.code)

    def finish(self, fold: Metric) -> dict[str, float]:
        """Returns a fold's values by name."""
        result = fold.result()
        values = result if isinstance(result, Mapping) else {self.name: result}
        return {
            str(name): number(value, f"the metric {name!r}")
            for name, value in values.items()
            if value is not None
        }


class _Collector:
    def __init__(self, function: Callable[[Trajectory], Any]) -> None:
        self._function = function
        self._trajectory = Trajectory()

    def update(self, step: Step) -> None:
        trajectory = self._trajectory
        if not trajectory.observations:
            trajectory.observations.append(step.observation)
        trajectory.observations.append(step.next_observation)
        trajectory.actions.append(step.action)
        trajectory.rewards.append(step.reward)
        trajectory.infos.append(step.info)

    def result(self) -> Any:
        return self._function(self._trajectory)
