"""The policy of any model that maps a batch of observations, and its memory, to outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlgauge.core.protocols import RESTART, Batching, Context, Space
from rlgauge.core.records import RunWarning
from rlgauge.core.structures import stacked
from rlgauge.policies.agents import entered
from rlgauge.policies.choosing import Chooser, Outputs, State
from rlgauge.policies.distributions import Array


class Model:
    """A network, a table or the like. B is the batch.

    Attributes:
        memory: What an episode starts with, each part without the axis B.
        repeats: False if it is known to answer the same inputs differently.
        is_reset: Whether `begin` clears a memory that is inside the user's object.
    """

    memory: Sequence[Array] = ()
    repeats = True
    is_reset = False

    def begin(self, seed: int) -> None:
        """Clears the memory that an opaque model keeps inside."""

    def __call__(self, observations: Any, memory: Sequence[Array], masks: Array | None) -> Outputs:
        """Runs the model on stacked observations."""
        raise NotImplementedError


class ModelPolicy:
    """Keeps each episode's memory and noise beside a model.

    Attributes:
        doubts: What was noticed while the model was tried out.
        outputs: How many numbers it gave then for a row.
    """

    outputs = 0

    def __init__(
        self,
        model: Model,
        reads: Space | None,
        chooser: Chooser,
        batching: Batching,
        doubts: Sequence[RunWarning] = (),
    ) -> None:
        self.reads, self.batching, self.doubts = reads, batching, doubts
        self.model, self.chooser, self.is_reset = model, chooser, model.is_reset

    def __enter__(self) -> None:
        entered(self.model).__enter__()

    def __exit__(self, *error: Any) -> None:
        entered(self.model).__exit__(*error)

    def start(self, context: Context) -> State:
        """Returns the state of a new episode."""
        self.model.begin(context.seed)
        return State(context, self.model.memory)

    def act(self, observations: Any, states: Sequence[State | None]) -> Any:
        """Returns an array of B actions."""
        if self.reads is None:
            observations = stacked(observations)
        goes_on = [s and RESTART not in s.context.info for s in states] if self.model.memory else []
        memory = [
            np.stack(
                [
                    s.memory[at] if s and on else initial
                    for s, on in zip(states, goes_on, strict=True)
                ]
            )
            for at, initial in enumerate(self.model.memory)
        ]
        masks = self.chooser.masks(states)
        outputs = self.model(observations, memory, masks)
        actions = self.chooser.choose(outputs, states, masks)
        if memory:
            for row, state in enumerate(states):
                if state:
                    state.memory = [part[row] for part in outputs.memory]
        return actions
