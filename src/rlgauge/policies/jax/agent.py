"""A JAX function as a policy, which also runs on Gymnasium environments."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from rlgauge.core import tracing
from rlgauge.core.errors import InputError
from rlgauge.core.protocols import Batching, Context, Policy, Spaces
from rlgauge.core.pure import Actor, PurePolicy, WithoutParams
from rlgauge.core.records import RunWarning
from rlgauge.policies.agents import BareAgent
from rlgauge.policies.fit import example
from rlgauge.policies.fixed_rows import FixedRows, default_width
from rlgauge.policies.held import Held
from rlgauge.policies.jax.functions import function_actor, memory_of
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.suite.specs import PolicySpec


def load_pure(held: Held, spec: PolicySpec) -> LoadedPolicy:
    """Prepares a policy, which is identified by its arrays as well as by its code."""
    digest, size, policy = hashlib.sha256(), 0, _as_policy(held)
    for path, leaf in jax.tree.leaves_with_path((policy.params, policy.memory)):
        if (array := np.asarray(leaf)).dtype.kind in "OSU":
            raise InputError(
                f"The policy's parameters hold a {type(leaf).__name__} at "
                f"{jax.tree_util.keystr(path[1:])}. Give a tree of arrays."
            )
        digest.update(f"{jax.tree_util.keystr(path)}{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
        size += array.size
    width = spec.batch_width or default_width(size)
    return LoadedPolicy(
        JaxAgent(held, spec.actions == "sampled", width),
        {"kind": "jax", "params": digest.hexdigest(), "actions": spec.actions},
        name="policy" if isinstance(held.value, PurePolicy) else "",
        reproducibility="unverified",
        device=jax.default_backend(),
        width=width,
        uses=frozenset(["batch_width"]),
    )


def _as_policy(held: Held) -> PurePolicy:
    """Anything else is a function of an observation and a key, such as Brax's."""
    if isinstance(held.value, PurePolicy):
        return held.value
    return PurePolicy(WithoutParams(held.value, held), takes_key=True)


@dataclass(frozen=True, eq=False)
class JaxAgent(BareAgent):
    """A `PurePolicy`, whether it samples, and the rows of each call outside the JAX engine."""

    held: Held
    sampled: bool
    width: int

    @property
    def policy(self) -> PurePolicy:
        """The function and its parameters."""
        return _as_policy(self.held)

    def check(self, spaces: Spaces) -> list[RunWarning]:
        """Traces it."""
        self.build(spaces)
        return []

    def build(self, spaces: Spaces) -> Policy:
        """Returns it as the lane engine calls it."""
        if spaces.observation is None or spaces.action is None:
            raise InputError("A JAX policy needs the environment's spaces. Declare them.")
        actor = function_actor(self.policy, spaces.action, self.sampled)
        return FixedRows(_OnHost(actor, spaces), self.width)


@dataclass(slots=True)
class _State:
    root: Any
    memory: Any
    step: int = 0


class _OnHost:
    """Its keys are those that the JAX engine would give."""

    batching: Batching = "sensitive"

    def __init__(self, actor: Actor, spaces: Spaces) -> None:
        assert spaces.observation is not None
        assert spaces.action is not None
        self.reads, self._dtype = spaces.observation, spaces.action.dtype
        observation = jax.tree.map(lambda x: x[0], example(self.reads, np.random.default_rng(0), 1))
        like = memory_of(actor, observation)
        self._params = jax.device_put(actor.params)
        self._spare = _State(tracing.root_keys(0), jax.device_get(tracing.cast(actor.memory, like)))

        def act(params: Any, root: Any, step: Any, observation: Any, memory: Any) -> Any:
            key = tracing.policy_key(root, step)
            action, memory, is_finite = actor.act(params, key, observation, memory)
            return action, tracing.cast(memory, like), is_finite

        self._act = jax.jit(jax.vmap(act, (None, 0, 0, 0, 0)))

    def start(self, context: Context) -> _State:
        return _State(tracing.root_keys(context.seed), self._spare.memory)

    def act(self, observations: Any, states: Sequence[_State | None]) -> Any:
        rows = [state or self._spare for state in states]
        roots, steps = np.stack([r.root for r in rows]), np.array([r.step for r in rows], np.int32)
        memory = jax.tree.map(lambda *parts: np.stack(parts), *(row.memory for row in rows))
        results = self._act(self._params, roots, steps, observations, memory)
        actions, memory, is_finite = jax.device_get(results)
        if not all(fine for fine, state in zip(is_finite, states, strict=True) if state):
            raise InputError("The policy's action is not finite, or is outside the action space")
        for row, state in enumerate(states):
            if state:
                state.memory, state.step = (
                    jax.tree.map(lambda x, r=row: x[r], memory),
                    state.step + 1,
                )
        return actions.astype(self._dtype)
