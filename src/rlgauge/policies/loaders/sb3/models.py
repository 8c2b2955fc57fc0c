"""A live Stable-Baselines3 model or policy, or its bound `predict`."""

from dataclasses import replace
from typing import Any

from rlgauge.core.identity.code_references import descends_from
from rlgauge.policies.protocol import LoadedPolicy, Source
from rlgauge.policies.running.user_object import hold
from rlgauge.suite.policy_options import PolicyOptions


def accepts(source: Source, options: PolicyOptions) -> bool:
    """Goes by the base classes."""
    return descends_from(_model(source.value), "stable_baselines3", "BaseAlgorithm", "BasePolicy")


def load(source: Source, options: PolicyOptions) -> LoadedPolicy:
    """Copies the model as it stands, with what its environment does to observations."""
    from rlgauge.policies.loaders.sb3.live import load_model

    if (model := _model(source.value)) is not source.value:
        source = replace(source, value=model, held=hold(model))
    return load_model(source, options)


def _model(value: object) -> Any:
    """`predict` by itself would act without the model's normalizer."""
    owner = getattr(value, "__self__", None)
    return owner if owner is not None and value == getattr(owner, "predict", None) else value
