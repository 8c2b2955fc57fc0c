"""Finds out how someone else's network may be batched."""

from typing import Any

import numpy as np

from rlgauge.core.data.nested_arrays import mapped
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.protocols import Batching, Policy, Space
from rlgauge.core.randomness.global_state import RandomState, seed_global_generators
from rlgauge.policies.inference.fixed_batch import FixedBatchPolicy
from rlgauge.policies.networks.distributions import Array
from rlgauge.policies.networks.spaces import example
from rlgauge.policies.running.action_selection import ActionChooser
from rlgauge.policies.running.agents import entered
from rlgauge.policies.running.model_policy import Model, ModelPolicy


class HiddenStateError(InputError):
    """A network whose answers change from call to call, which no other reading would mend."""


def batching_of(model: Model, space: Space, width: int) -> Batching | None:
    """Returns how a model may be batched at a width, or None if its rows depend on one another.

    This seeds the global generators. Nothing here is timed, so the answer repeats.
    """
    examples = example(space, np.random.default_rng(0), 2 * width)

    def run(rows: Any) -> Array:
        model.begin(0)
        memory = [np.stack([part] * len(rows)) for part in model.memory]
        return np.array(model(mapped(lambda part: part[rows], examples), memory, None).center)

    seed_global_generators(0)
    before, rows = RandomState.capture(), np.arange(width)
    with entered(model):
        first = run(rows)
        if model.keeps_memory or before.has_moved():
            return "opaque"
        if not model.repeats:
            return "sensitive"
        if first.tobytes() != run(rows).tobytes():
            raise HiddenStateError(
                "It answers the same observations differently, so it keeps a memory or draws "
                "from a generator of its own. Give it a `reset(seed)` method that clears that."
            )
        among_others = run(np.where(rows == 0, 0, rows + width))
    return "sensitive" if first[0].tobytes() == among_others[0].tobytes() else None


def batched_policy(
    model: Model, space: Space | None, chooser: ActionChooser, batching: Batching, width: int
) -> Policy:
    """Returns the policy that runs a model as `batching_of` has found that it may."""
    policy = ModelPolicy(model, space, chooser, batching)
    return policy if batching == "opaque" else FixedBatchPolicy(policy, width)
