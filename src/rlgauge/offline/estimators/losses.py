"""The validation loss: how well a policy predicts the logged actions. It is not a value."""

from dataclasses import dataclass

import numpy as np

from rlgauge.core.data.step_columns import StepColumns
from rlgauge.core.errors import InputError, describe
from rlgauge.core.identity.code_references import CodeReference
from rlgauge.offline.estimators.custom import pieces
from rlgauge.offline.estimators.q_functions import Array
from rlgauge.policies.running.log_probs import ActionLogProbs

BUILT_IN = ("nll", "action_error")


@dataclass(frozen=True)
class LossSpec:
    """A loss, and the size of the batches that a function of the user's gets."""

    loss: str | CodeReference
    batch_size: int

    @property
    def name(self) -> str:
        """What it is called in the results."""
        return self.loss if isinstance(self.loss, str) else self.loss.name

    def by_step(
        self, steps: StepColumns, action_probs: ActionLogProbs, is_discrete: bool, gamma: float
    ) -> Array:
        """Returns each step's loss. A batch's mean is given to each of its steps."""
        if self.loss == "nll":
            return -action_probs.log_probs
        if self.loss == "action_error":
            if action_probs.greedy is None:
                raise InputError("The loss action_error needs a policy with a likeliest action.")
            errors = (action_probs.greedy.reshape(steps.actions.shape) - steps.actions).reshape(
                len(steps.actions), -1
            )
            return np.asarray(
                (errors != 0).any(axis=1) if is_discrete else (errors**2).mean(axis=1), float
            )
        assert isinstance(self.loss, CodeReference)
        count = len(steps.actions)
        ends = np.append(np.arange(self.batch_size, count, self.batch_size), count)
        try:
            batches = pieces(steps, action_probs, gamma, ends)
            losses = [
                np.broadcast_to(np.asarray(self.loss(b), float), len(b.actions)) for b in batches
            ]
        except Exception as error:
            raise InputError(
                f"The loss {self.loss} failed: {describe(error)}\nIt takes a batch, and returns a "
                "number for each step or their mean."
            ) from error
        return np.concatenate(losses)
