"""What the user's own estimators and losses are shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlgauge.core.data.nested_arrays import mapped
from rlgauge.core.data.step_columns import StepColumns
from rlgauge.core.errors import InputError, describe
from rlgauge.core.identity.code_references import CodeReference
from rlgauge.offline.estimators.q_functions import Array
from rlgauge.policies.running.log_probs import ActionLogProbs


@dataclass(frozen=True)
class LoggedSteps:
    """Some steps of a log, one episode or one batch, with what a policy makes of them.

    Attributes:
        observations: As logged.
        actions: As logged, but within their bounds.
        rewards: As logged.
        log_probs: Of those actions under the policy that is being evaluated.
        behaviour_log_probs: Under the one that took them, if known.
        greedy_actions: The evaluated policy's likeliest actions, if it has such.
        gamma: The discount.
    """

    observations: Any
    actions: Array
    rewards: Array
    log_probs: Array
    behaviour_log_probs: Array | None
    greedy_actions: Array | None
    gamma: float


def pieces(
    steps: StepColumns, action_probs: ActionLogProbs, gamma: float, ends: Array
) -> Iterator[LoggedSteps]:
    """Yields the steps up to each of some rows."""
    columns = steps.observations, steps.actions, steps.rewards, action_probs.log_probs
    for start, stop in zip(np.append(0, ends[:-1]).tolist(), ends.tolist(), strict=True):
        parts = (
            None if column is None else mapped(lambda part, at=slice(start, stop): part[at], column)  # type: ignore[misc]
            for column in (*columns, steps.log_probs, action_probs.greedy)
        )
        yield LoggedSteps(*parts, gamma)  # type: ignore[arg-type, call-arg]


def estimator_terms(
    code: CodeReference, steps: StepColumns, action_probs: ActionLogProbs, gamma: float
) -> Array:
    """Returns each episode's numerator and denominator, of shape [2, E]."""
    try:
        estimator = code() if isinstance(code.get(), type) else code.get()
        terms = map(estimator.estimate, pieces(steps, action_probs, gamma, steps.lasts + 1))
        pairs = [term if isinstance(term, tuple) else (term, 1) for term in terms]
        return np.array(pairs, np.float64).reshape(len(steps.ids), 2).T
    except Exception as error:
        raise InputError(
            f"The estimator {code} failed: {describe(error)}\nIts `estimate(episode)` returns a "
            "number, or a numerator and a denominator."
        ) from error
