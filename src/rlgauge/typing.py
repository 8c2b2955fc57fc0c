"""The protocols that your code may implement, and the classes of what rlgauge returns."""

from rlgauge.aggregates.results import Aggregates
from rlgauge.core.protocols import Context, Metric, Policy, Step, Trajectory
from rlgauge.core.records import RunWarning
from rlgauge.diagnosis.checkup import Checkup
from rlgauge.offline.custom import LoggedSteps
from rlgauge.offline.results import OfflineResults
from rlgauge.results.decisions.comparison import Comparison
from rlgauge.results.estimates import Estimate
from rlgauge.results.seats import Matchup
from rlgauge.results.summary import Summary

__all__ = [
    "Aggregates",
    "Checkup",
    "Comparison",
    "Context",
    "Estimate",
    "LoggedSteps",
    "Matchup",
    "Metric",
    "OfflineResults",
    "Policy",
    "RunWarning",
    "Step",
    "Summary",
    "Trajectory",
]
