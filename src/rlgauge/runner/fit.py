"""Tries a policy against a condition, before any episode runs."""

from collections.abc import Hashable
from typing import Any

import gymnasium
from gymnasium import spaces as kinds

from rlgauge.core.errors import InputError, describe
from rlgauge.core.protocols import Env, Spaces
from rlgauge.core.records import RunWarning
from rlgauge.core.references import spell_arguments
from rlgauge.runner.condition_plans import ConditionPlan
from rlgauge.runner.policy_plans import PolicyPlan


def try_fit(
    policy: PolicyPlan, condition: ConditionPlan, probe: Env
) -> tuple[Spaces, tuple[RunWarning, ...]]:
    """Returns the spaces that a policy would meet, and the doubts about it there.

    Raises:
        InputError: It cannot act in them. The message does not name the policy.
    """
    task, agent = condition.condition.task, policy.loaded.agent
    env = probe
    try:
        if policy.loaded.foreign_adapter:  # It might change the instance that others are tried on.
            env = task.make()
        adapted = agent.adapt(gymnasium.Wrapper(env))
        spaces = Spaces(
            getattr(adapted, "observation_space", None), getattr(adapted, "action_space", None)
        )
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Its wrappers raised {describe(error)}\nCheck them and their arguments."
        ) from error
    finally:
        if env is not probe:
            task.close(env)
    if (key := spaces_key(spaces)) not in policy.doubts:
        policy.doubts[key] = agent.check(spaces)
    doubts = list(policy.doubts[key])
    trained_with = policy.loaded.env.kwargs if policy.loaded.env else {}
    if lacking := {k: v for k, v in trained_with.items() if k not in condition.record.kwargs}:
        clause = f"it was trained with the constructor arguments {spell_arguments(lacking)}"
        doubts.append(RunWarning("env-differs", clause))
    return spaces, tuple(doubts)


def spaces_key(value: Any) -> Hashable:
    """Tells spaces apart exactly, which their own `==` does not."""
    if isinstance(value, Spaces):
        return spaces_key(value.observation), spaces_key(value.action)
    if isinstance(value, kinds.Dict):
        return tuple((key, spaces_key(part)) for key, part in value.spaces.items())
    if isinstance(value, kinds.Tuple):
        return tuple(map(spaces_key, value.spaces))
    if isinstance(value, kinds.Box):
        return str(value.dtype), value.shape, hash(value.low.tobytes() + value.high.tobytes())
    return repr(value)
