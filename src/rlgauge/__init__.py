"""How good a reinforcement-learning policy really is, whatever trained it.

Each name is imported when it is first used, so that `import rlgauge` costs next to nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rlgauge.core.errors import EpisodeError, Error, InputError, StoreError
from rlgauge.core.version import __version__

if TYPE_CHECKING:
    from rlgauge.aggregates.api import aggregate
    from rlgauge.aggregates.results import Aggregates
    from rlgauge.core.protocols import Context, Metric, Policy, Step, Trajectory
    from rlgauge.core.records import RunWarning
    from rlgauge.diagnosis.checkup import Checkup, check
    from rlgauge.offline.api import estimate
    from rlgauge.offline.custom import LoggedSteps
    from rlgauge.offline.results import OfflineResults
    from rlgauge.replaying.api import replay
    from rlgauge.reporting.api import charts, report
    from rlgauge.results.decisions.comparison import Comparison
    from rlgauge.results.estimates import Estimate
    from rlgauge.results.results import Results, compare, load
    from rlgauge.results.seats import Matchup
    from rlgauge.results.summary import Summary
    from rlgauge.runner.api import evaluate, run
    from rlgauge.runner.merging import merge
    from rlgauge.suite.specs import ConditionSpec, PolicySpec, Suite
    from rlgauge.training.tracker import Tracker

__all__ = [
    "Aggregates",
    "Checkup",
    "Comparison",
    "ConditionSpec",
    "Context",
    "EpisodeError",
    "Error",
    "Estimate",
    "InputError",
    "LoggedSteps",
    "Matchup",
    "Metric",
    "OfflineResults",
    "Policy",
    "PolicySpec",
    "Results",
    "RunWarning",
    "Step",
    "StoreError",
    "Suite",
    "Summary",
    "Tracker",
    "Trajectory",
    "__version__",
    "aggregate",
    "charts",
    "check",
    "compare",
    "estimate",
    "evaluate",
    "load",
    "merge",
    "replay",
    "report",
    "run",
]

_HOMES = {
    "Aggregates": "aggregates.results",
    "Comparison": "results.decisions.comparison",
    "Checkup": "diagnosis.checkup",
    "ConditionSpec": "suite.specs",
    "Context": "core.protocols",
    "Estimate": "results.estimates",
    "LoggedSteps": "offline.custom",
    "OfflineResults": "offline.results",
    "Matchup": "results.seats",
    "Metric": "core.protocols",
    "Policy": "core.protocols",
    "PolicySpec": "suite.specs",
    "Results": "results.results",
    "RunWarning": "core.records",
    "Step": "core.protocols",
    "Suite": "suite.specs",
    "Summary": "results.summary",
    "Tracker": "training.tracker",
    "Trajectory": "core.protocols",
    "aggregate": "aggregates.api",
    "check": "diagnosis.checkup",
    "compare": "results.results",
    "estimate": "offline.api",
    "evaluate": "runner.api",
    "load": "results.results",
    "merge": "runner.merging",
    "charts": "reporting.api",
    "replay": "replaying.api",
    "report": "reporting.api",
    "run": "runner.api",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any name at all.

    def __getattr__(name: str) -> Any:
        if name in ("jax", "testing", "wrappers"):
            return importlib.import_module(f"rlgauge.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'rlgauge' has no attribute {name!r}")
        return getattr(importlib.import_module(f"rlgauge.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
