"""The user's JAX functions, and `random`, as actors."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces as kinds

from rlgauge.core import jax_tracing
from rlgauge.core.data.nested_arrays import spaces_key
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.jax_protocols import JaxActor, PurePolicy
from rlgauge.core.interfaces.protocols import Space
from rlgauge.core.text import listing
from rlgauge.policies.readings.ambiguity_errors import ReadingOption, ambiguous
from rlgauge.policies.running.action_selection import choice_sizes


def function_actor(
    policy: PurePolicy, space: Space, sampled: bool, action_output: str | None = None
) -> JaxActor:
    """Returns the actor of an apply function."""
    apply = (sampled and policy.when_sampled) or policy.apply
    has_memory, takes_key = policy.memory is not None, policy.takes_key

    def act(params: object, key: object, observation: object, memory: object) -> Any:
        outputs = apply(
            params, observation, *([memory] if has_memory else []), *([key] if takes_key else [])
        )
        if has_memory:
            if not (isinstance(outputs, tuple) and len(outputs) == 2):
                raise InputError("A policy with a memory must return (outputs, memory).")
            outputs, memory = outputs
        if isinstance(outputs, tuple):
            outputs = _part_that_acts(outputs, space, action_output)
        action, is_finite = _action(outputs, space, jax.random.fold_in(key, 1) if sampled else None)
        return action, memory, is_finite

    form = (
        jax_tracing.hashable(apply),
        has_memory,
        takes_key,
        sampled,
        action_output,
        spaces_key(space),
    )
    return JaxActor(form, act, policy.params, policy.memory)


def _is_distribution(output: object) -> bool:
    return hasattr(output, "mode") and hasattr(output, "sample")


def _part_that_acts(outputs: tuple[Any, ...], space: Any, chosen: str | None) -> Any:
    """Returns the one part of a tuple that can be an action, going by shapes alone."""
    names = getattr(outputs, "_fields", None) or list(map(str, range(len(outputs))))
    if chosen is not None:
        positions = {n: at for at, name in enumerate(names) for n in (name, str(at))}
        if chosen not in positions:
            raise InputError(
                f"It has no output {chosen!r}. Set `action_output` to one of {listing(names, 12)}."
            )
        return outputs[positions[chosen]]
    sizes, size = choice_sizes(space), math.prod(space.shape or ())

    def fits(part: Any) -> bool:
        if not hasattr(part, "dtype"):
            return _is_distribution(part)
        is_float = jnp.issubdtype(part.dtype, jnp.floating)
        is_choice = bool(sizes) and not isinstance(space, kinds.MultiBinary)
        return bool(part.size == (sum(sizes) if is_choice and is_float else size))

    fitting = [at for at, part in enumerate(outputs) if fits(part)] or [0]
    first = outputs[fitting[0]]
    if fitting[0] == 0:  # A value that follows the action often has fewer axes.
        axes = math.inf if _is_distribution(first) else jnp.ndim(first)
        fitting = [0, *(at for at in fitting[1:] if getattr(outputs[at], "ndim", axes) >= axes)]
    if len(fitting) > 1:
        raise ambiguous([ReadingOption({"action_output": at}) for at in fitting])
    return first


def _action(outputs: Any, space: Any, key: Any) -> tuple[Any, Any]:
    if _is_distribution(outputs):
        is_finite = ~jnp.isnan(getattr(outputs, "logits", 0.0)).any()
        action, is_legal = _given(
            outputs.mode() if key is None else outputs.sample(seed=key), space
        )
        return action, is_finite & is_legal
    outputs, sizes = jnp.asarray(outputs), choice_sizes(space)
    is_choice = sizes and not isinstance(space, kinds.MultiBinary)
    if is_choice and outputs.size == sum(sizes) and jnp.issubdtype(outputs.dtype, jnp.floating):
        return chosen(outputs.ravel(), sizes, space, key)
    return _given(outputs, space)


def chosen(logits: Any, sizes: Any, space: Any, key: Any) -> tuple[Any, Any]:
    """Returns the best option of each choice, or with a key a draw, and whether there is one."""
    noisy = logits if key is None else logits + jax.random.gumbel(key, logits.shape)
    parts = jnp.split(noisy, np.cumsum(sizes)[:-1])
    action = jnp.stack([part.argmax() for part in parts]).reshape(space.shape)
    is_finite = jnp.stack([jnp.isfinite(part.max()) for part in parts]).all()
    return (action + getattr(space, "start", 0)).astype(jnp.int32), is_finite & ~jnp.isnan(
        logits
    ).any()


def _given(action: Any, space: Any) -> tuple[Any, Any]:
    if space.shape is None or action.size != math.prod(space.shape):
        raise InputError(
            f"It returns the shape {action.shape} for one observation, and the actions are "
            f"{space}. Return an action, or a logit for each option, and check its last layer."
        )
    action = action.reshape(space.shape)
    if not (sizes := choice_sizes(space)):
        return action, jnp.isfinite(action).all()
    # JAX clamps an index that is out of range, so nothing later would notice.
    options = (action - getattr(space, "start", 0)).ravel()
    is_legal = (options >= 0) & (options < np.array(sizes)) & (options == jnp.round(options))
    return action.astype(jnp.int32), is_legal.all()


def random_actor(space: Any) -> JaxActor:
    """Returns one that draws uniformly, or from a normal distribution where there are no bounds."""
    sizes = choice_sizes(space)
    if not (sizes or isinstance(space, kinds.Box)):
        raise InputError(f"On a JAX environment it cannot draw from {space}. Give a function.")

    def act(params: object, key: Any, observation: object, memory: Any) -> Any:
        if sizes:
            options = jax.random.randint(key, (len(sizes),), 0, np.array(sizes, np.int32))
            action = (options.reshape(space.shape) + getattr(space, "start", 0)).astype(jnp.int32)
        elif space.is_bounded():
            action = jax.random.uniform(key, space.shape, minval=space.low, maxval=space.high)
        else:
            action = jnp.clip(jax.random.normal(key, space.shape), space.low, space.high)
        return action, memory, True

    return JaxActor(("random", spaces_key(space)), act)


def memory_of(actor: JaxActor, observation: object) -> Any:
    """Traces an actor, and returns the shapes of its memory."""
    shape = jax.tree.map(lambda part: part.shape, observation)
    _, later, _ = jax_tracing.shapes_of(
        actor.act,
        *(actor.params, jax_tracing.root_keys(0), observation, actor.memory),
        what="The policy",
        remedy=f"Check that its parameters are those of this network, for observations of {shape}.",
    )
    return jax_tracing.widest(
        jax.eval_shape(lambda x: x, actor.memory), later, "The policy's memory"
    )
