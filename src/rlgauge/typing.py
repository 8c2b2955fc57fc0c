"""The protocols that your code may implement, and the classes of what rlgauge returns."""

from rlgauge.aggregates.results import Aggregates
from rlgauge.core.protocols import Context, Metric, Policy, Step, Trajectory
from rlgauge.core.records import RunWarning
from rlgauge.diagnosis.checkup import Checkup
from rlgauge.offline.custom import LoggedSteps
from rlgauge.offline.results import OfflineResults
from rlgauge.policies.protocol import LoadedPolicy, Loader, Source
from rlgauge.results.decisions.comparison import Comparison
from rlgauge.results.estimates import Estimate
from rlgauge.results.seats import Matchup
from rlgauge.results.summary import Summary
from rlgauge.suite.policy_options import PolicyOptions

__all__ = [
    "Aggregates",
    "Checkup",
    "Comparison",
    "Context",
    "Estimate",
    "LoadedPolicy",
    "Loader",
    "LoggedSteps",
    "Matchup",
    "Metric",
    "OfflineResults",
    "Policy",
    "PolicyOptions",
    "RunWarning",
    "Source",
    "Step",
    "Summary",
    "Trajectory",
]
