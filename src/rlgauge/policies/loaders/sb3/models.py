"""A live Stable-Baselines3 model or policy."""

from rlgauge.core.references import descends_from
from rlgauge.policies.protocol import LoadedPolicy, Source
from rlgauge.suite.policy_options import PolicyOptions


def accepts(source: Source, options: PolicyOptions) -> bool:
    """Goes by the base classes."""
    return descends_from(source.value, "stable_baselines3", "BaseAlgorithm", "BasePolicy")


def load(source: Source, options: PolicyOptions) -> LoadedPolicy:
    """Copies the model as it stands, with what its environment does to observations."""
    from rlgauge.policies.loaders.sb3.live import load_model

    return load_model(source, options)
