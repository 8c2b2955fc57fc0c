"""`random`, the baseline that ignores its observations."""

from rlgauge.policies.protocol import LoadedPolicy, Source
from rlgauge.policies.running.action_selection import masking
from rlgauge.policies.running.random import RandomAgent
from rlgauge.suite.policy_options import PolicyOptions


def accepts(source: Source, options: PolicyOptions) -> bool:
    """Goes by the word."""
    return isinstance(source.value, str) and source.value == "random"


def load(source: Source, options: PolicyOptions) -> LoadedPolicy:
    """Returns the baseline."""
    obeys = masking(options.masks, "obeyed")
    identity = {"kind": "random", "masks": obeys}
    return LoadedPolicy(
        RandomAgent(obeys), identity, name="random", source="random", adapters=frozenset()
    )
