"""Tries a policy against a condition, before any episode runs."""

from dataclasses import dataclass
from typing import Any

import gymnasium

from rlgauge.core.errors import InputError, describe
from rlgauge.core.protocols import Env, Spaces
from rlgauge.core.records import RunWarning
from rlgauge.core.references import spell_arguments
from rlgauge.core.structures import spaces_key
from rlgauge.engines.lineups import Lineup
from rlgauge.environments.compiled import CompiledEnv
from rlgauge.environments.inspection import protocol_of
from rlgauge.runner.condition_plans import ConditionPlan
from rlgauge.runner.policy_plans import PolicyPlan
from rlgauge.runner.recording import require_recordable


@dataclass(frozen=True)
class Fit:
    """How a policy meets a condition.

    Attributes:
        spaces: What it sees and acts in.
        doubts: Clauses about it.
        protocol: The Atari settings under which it plays.
        seats: In a game, the name of each agent's policy.
    """

    spaces: Spaces
    doubts: list[RunWarning]
    protocol: dict[str, Any]
    seats: dict[str, str]


def try_fit(policy: PolicyPlan, condition: ConditionPlan, probe: Env) -> Fit:
    """Puts an instance behind a policy's adapter, and asks the policy about the result.

    Raises:
        InputError: It cannot act in them. The message does not name the policy.
    """
    task, agent = condition.condition.task, policy.loaded.agent
    env = probe
    try:
        # It might change the instance that others are tried on.
        if policy.loaded.foreign_adapter and task.kind == "single":
            env = task.make()
        adapted = agent.adapt(gymnasium.Wrapper(task.view(env)))
        protocol = protocol_of(adapted, env)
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
    # The spaces only outline a JAX environment's observations, and tracing sees the real ones.
    is_traced = task.kind == "jax" and policy.loaded.identity.get("kind") == "jax"
    if (key := spaces_key(spaces)) not in policy.doubts and not is_traced:
        policy.doubts[key] = agent.check(spaces)
    doubts = list(policy.doubts.get(key, ()))
    if isinstance(probe, CompiledEnv):
        from rlgauge.engines.jax.chunks import CompiledRollout

        CompiledRollout(agent, condition.condition, probe)
    trained_with = policy.loaded.env.kwargs if policy.loaded.env else {}
    if lacking := {k: v for k, v in trained_with.items() if k not in condition.record.kwargs}:
        clause = f"it was trained with the constructor arguments {spell_arguments(lacking)}"
        doubts.append(RunWarning("env-differs", clause))
    if (facts := condition.condition.recording) is not None:
        require_recordable(policy.loaded, facts)
    seats = {}
    if isinstance(agent, Lineup):
        names = list(policy.record.members)
        seats = {str(a): names[at] for a, at in agent.assign(list(probe.action_space)).items()}  # type: ignore[call-overload]
    return Fit(spaces, doubts, protocol, seats)
