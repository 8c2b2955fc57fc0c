"""Adds to recorded steps the probabilities of their actions."""

from typing import Any

import numpy as np

from rlgauge.core.data.records import Row, RunWarning
from rlgauge.core.data.step_columns import StepColumns
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.agents import Agent, FittedAgent
from rlgauge.core.interfaces.protocols import Env, Spaces
from rlgauge.environments.task import Task
from rlgauge.policies.protocol import LoadedPolicy
from rlgauge.policies.running.log_probs import LogProbEvaluator
from rlgauge.results.store.trajectories import describe_space


def recording_facts(task: Task, probe: Env, limit: int | None) -> dict[str, Any]:
    """Returns what a condition's recordings say of it, and its spaces under "spaces"."""
    spaces = Spaces(probe.observation_space, probe.action_space)
    if (
        task.kind.has_seats
        or getattr(spaces.action, "shape", None) is None
        or not _has_one_shape(spaces.observation)
    ):
        raise InputError(
            "`record` needs one agent, with declared spaces, observations of one shape, and an "
            "action that is a number or an array. Leave it off."
        )
    # A policy's bounds on its observations may be others, and only the size of a Discrete matters.
    observation = (
        None if getattr(spaces.observation, "shape", 0) else describe_space(spaces.observation)
    )
    return {
        "horizon": limit,
        "action_space": describe_space(spaces.action),
        "observation_space": observation,
        "spaces": spaces,
    }


def _has_one_shape(space: object) -> bool:
    parts = getattr(space, "spaces", ())
    if space is None or type(space).__name__ in ("Sequence", "Graph", "OneOf"):
        return False
    return all(map(_has_one_shape, parts.values() if isinstance(parts, dict) else parts))


def recording_caveats(policy: LoadedPolicy, fitted: FittedAgent) -> list[RunWarning]:
    """Says why a policy's recording will be of little use to `offline`."""
    if (annotation := annotation_of(policy, fitted)) is None:
        message = (
            "it tells no probabilities, so its recording has none. An estimate needs `behaviour`"
        )
        return [RunWarning("recording-lacks-probabilities", message)]
    if not annotation[0]:
        message = (
            "its actions are greedy, so its recording explores nothing, and says nothing about a "
            "policy that acts otherwise. Set `actions` to sampled"
        )
        return [RunWarning("greedy-recording", message)]
    return []


class LogProbAnnotator:
    """Runs a second copy of the policy along finished episodes, as `offline` will run another.

    Args:
        agent: The policy.
        facts: From `recording_facts`.
        sampled: Whether its actions are drawn. Otherwise each has the probability 1.
        own: The user's object, if it has a `log_prob`.
    """

    def __init__(self, agent: Agent, facts: Any, sampled: bool, own: Any) -> None:
        self._evaluator = (
            LogProbEvaluator(agent, facts["spaces"], facts["limit"], True, own and own.value)
            if sampled
            else None
        )

    def __call__(self, rows: list[Row]) -> None:
        """Adds the column, where the policy's distribution is known."""
        if not (records := [row.trajectory for row in rows if row.trajectory]):
            return
        lengths = np.array([len(record["reward"]) for record in records])
        logs = np.zeros(lengths.sum())
        if self._evaluator:
            columns = {
                name: np.concatenate([record[name] for record in records]) for name in records[0]
            }
            parts = {name[4:]: part for name, part in columns.items() if name.startswith("obs.")}
            ids = np.arange(len(records))
            steps = StepColumns(
                ids,
                lengths,
                ids < 0,
                columns.get("obs", parts),
                columns["action"],
                columns["reward"],
                None,
                columns.get("action_mask"),
            )
            try:
                action_probs = self._evaluator(steps)
            except InputError as error:
                raise InputError(
                    f"Cannot record the probabilities of the actions: {error}."
                ) from None
            if not action_probs.is_exact:
                return
            logs = action_probs.log_probs
        for record, own in zip(records, np.split(logs, lengths.cumsum()[:-1]), strict=True):
            record["action_logp"] = own


def annotation_of(policy: LoadedPolicy, fitted: FittedAgent) -> tuple[bool, Any] | None:
    """Returns the last two arguments of a `LogProbAnnotator`, or None if there can be none."""
    if policy.likelihood:
        return True, policy.likelihood
    is_sampled = (fitted.actions or policy.options.actions) == "sampled"
    return (is_sampled, None) if fitted.gives_distribution else None


def require_recordable(policy: LoadedPolicy, fitted: FittedAgent, facts: object) -> None:
    """Refuses, before any episode runs, a policy whose probabilities cannot be worked out."""
    if annotation := annotation_of(policy, fitted):
        try:
            LogProbAnnotator(fitted.agent, facts, *annotation)
        except InputError as error:
            raise InputError(
                "Its probabilities cannot be recorded, since its own wrappers need more than the "
                "environment's observations, as Atari's do. Make them the task's `wrappers`."
            ) from error
