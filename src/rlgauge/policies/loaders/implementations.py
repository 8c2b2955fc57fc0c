"""An object that implements the `Policy` protocol itself."""

from dataclasses import dataclass
from typing import get_args

from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.agents import FitContext, FittedAgent
from rlgauge.core.interfaces.protocols import Batching, Policy, Spaces
from rlgauge.policies.inference.fixed_batch import DEFAULT_WIDTH, FixedBatchPolicy
from rlgauge.policies.protocol import LoadedPolicy, Source
from rlgauge.policies.running.agents import BareAgent
from rlgauge.policies.running.user_object import UserObject
from rlgauge.suite.policy_options import PolicyOptions


def accepts(source: Source, options: PolicyOptions) -> bool:
    """Goes by the protocol's members."""
    has_methods = all(callable(getattr(source.value, name, None)) for name in ("start", "act"))
    return bool(source.held) and has_methods and hasattr(source.value, "batching")


def load(source: Source, options: PolicyOptions) -> LoadedPolicy:
    """Prepares the object."""
    assert source.held
    held = source.held
    batching = getattr(held.value, "batching", "")
    if batching not in get_args(Batching) or not hasattr(held.value, "reads"):
        raise InputError(
            "A policy with `start` and `act` also needs `reads`, and `batching` as 'invariant', "
            "'sensitive' or 'opaque'."
        )
    width = {"opaque": 1, "sensitive": options.batch_width or DEFAULT_WIDTH}.get(batching)
    return LoadedPolicy(
        _Implementation(held, width, options.sampled),
        {"kind": "policy"},
        reproducibility="unverified",
        width=width,
        uses=frozenset(["batch_width"] if batching == "sensitive" else []),
        may_preprocess=True,
        likelihood=held if callable(getattr(held.value, "log_prob", None)) else None,
    )


@dataclass(frozen=True, eq=False)
class _Implementation(BareAgent):
    held: UserObject
    width: int | None
    sampled: bool

    def fit(self, context: FitContext) -> FittedAgent:
        reading = ("its `start` and `act` are called as those of a Policy",)
        return FittedAgent(self, reading, None if self.sampled else "own", gives_distribution=False)

    def build(self, spaces: Spaces) -> Policy:
        policy: Policy = self.held.value
        return (
            FixedBatchPolicy(policy, self.width or 1) if policy.batching == "sensitive" else policy
        )
