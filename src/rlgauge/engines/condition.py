"""What an engine needs to know about a condition."""

from dataclasses import dataclass

from rlgauge.environments.task import Task
from rlgauge.metrics.measures import Measures

#: Where an episode is cut when neither the environment nor the user sets a limit.
DEFAULT_STEP_CAP = 100_000


@dataclass(frozen=True)
class Condition:
    """A task, how long an episode on it may last, and what is measured.

    Attributes:
        key: Its hash. Instances are never shared between different keys.
        task: Makes its environment.
        step_limit: The length at which an episode is cut.
        measures: The discount and the metrics.
    """

    key: str
    task: Task
    step_limit: int
    measures: Measures
