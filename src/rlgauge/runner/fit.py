"""Tries a policy against a condition, before any episode runs."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from rlgauge.core.agents import Agent, FitContext, Fitted, Sampler
from rlgauge.core.errors import InputError, describe
from rlgauge.core.parcel import Parcel
from rlgauge.core.protocols import Env, Spaces
from rlgauge.core.records import RunWarning
from rlgauge.core.references import spell_arguments
from rlgauge.core.structures import spaces_key
from rlgauge.engines.lineups import Lineup
from rlgauge.engines.sampling import Samples, sample_episodes
from rlgauge.environments.compiled import CompiledEnv
from rlgauge.environments.inspection import every_layer, protocol_of
from rlgauge.runner.condition_plans import ConditionPlan
from rlgauge.runner.policy_plans import PolicyPlan
from rlgauge.runner.recording import require_recordable


@dataclass(frozen=True)
class Fit:
    """How a policy meets a condition.

    Attributes:
        spaces: What it sees and acts in.
        key: Equal for the conditions that one running policy can serve together.
        fitted: Its agent, and what that declares.
        parcel: The agent, for jobs to carry.
        doubts: Clauses about it.
        protocol: The Atari settings under which it plays.
        seats: In a game, the name of each agent's policy.
    """

    spaces: Spaces
    key: Hashable
    fitted: Fitted
    parcel: Parcel[Agent]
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
    layers = every_layer(probe) + (every_layer(task.view(probe)) if task.kind == "vector" else [])
    key = spaces_key(spaces), tuple(type(layer).__name__ for layer in layers), task.kind
    if key not in policy.fitted:
        is_compiled = condition.is_compiled
        sampler = None if is_compiled else _sampler(agent, condition, spaces)
        fitted = agent.fit(FitContext(spaces, sampler, layers, has_exact_spaces=not is_compiled))
        policy.fitted[key] = fitted, Parcel(fitted.agent)
    fitted, parcel = policy.fitted[key]
    agent, doubts = fitted.agent, list(fitted.doubts)
    _require_time_limit(policy.loaded.max_steps, condition)
    if isinstance(probe, CompiledEnv):
        from rlgauge.engines.jax.chunks import CompiledRollout

        CompiledRollout(agent, condition.condition, probe)
    trained_with = policy.loaded.env.kwargs if policy.loaded.env else {}
    if lacking := {k: v for k, v in trained_with.items() if k not in condition.record.kwargs}:
        clause = f"it was trained with the constructor arguments {spell_arguments(lacking)}"
        doubts.append(RunWarning("env-differs", clause))
    if (facts := condition.condition.recording) is not None:
        require_recordable(policy.loaded, fitted, facts)
    seats = {}
    if isinstance(agent, Lineup):
        names = list(policy.record.members)
        seats = {str(a): names[at] for a, at in agent.assign(list(probe.action_space)).items()}  # type: ignore[call-overload]
    return Fit(spaces, key, fitted, parcel, doubts, protocol, seats)


def _sampler(agent: Agent, condition: ConditionPlan, spaces: Spaces) -> Sampler:
    @functools.cache
    def of_all_seats(count: int, steps: int) -> Samples:
        options = condition.starts.options_at(np.arange(count) % len(condition.starts))
        return sample_episodes(agent, condition.condition, spaces, options, steps)

    return lambda count, steps, seat: of_all_seats(count, steps).get(seat, [])


def _require_time_limit(trained: int | None, condition: ConditionPlan) -> None:
    limit = condition.record.step_limit
    if trained and trained < limit and not condition.record.identity["max_steps"]:
        raise InputError(
            f"Its config.yml has a TimeLimit of {trained:,} steps, and episodes here last up to "
            f"{limit:,}. Set `max_steps` to the one that you mean."
        )
