"""What the outputs of someone else's network mean, which it does not say itself."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces as kinds

from rlgauge.core.errors import InputError
from rlgauge.core.protocols import Space
from rlgauge.policies.choosing import Outputs, choice_sizes
from rlgauge.policies.distributions import Array, Bernoulli, Categorical, Gaussian, Given
from rlgauge.policies.fit import outline
from rlgauge.suite.fields import Meaning

#: Where several outputs have names, the one to go by.
OUTPUT_NAMES = ("action", "actions", "logits", "probs", "probabilities", "q_values", "dist")
_SUM_TOLERANCE = 1e-3


def categorical(space: Any) -> Categorical:
    """Returns the distribution of logits over a Discrete or MultiDiscrete space."""
    start = space.start if np.any(space.start) else None
    return Categorical(tuple(choice_sizes(space)), space.shape, start)


def clipped(space: kinds.Box) -> Gaussian:
    """Returns the distribution that brings actions within a space's bounds."""
    dtype = np.result_type(space.dtype, np.float32)
    return Gaussian(space.low.astype(dtype), space.high.astype(dtype), False, "none")


class Head:
    """Reads a network's outputs for an action space.

    Attributes:
        meaning: The user's word, or "auto" until `settle` has seen some outputs.
    """

    def __init__(self, space: Space | None, meaning: Meaning) -> None:
        self.space, self.meaning = space, meaning
        self._shape = getattr(space, "shape", None) or ()
        self._size = math.prod(self._shape)
        self._chooses = isinstance(space, kinds.Discrete | kinds.MultiDiscrete)
        self._logits: Any = categorical(space) if self._chooses else None
        self._actions: Any = Given(None if space is None else self._shape)
        if isinstance(space, kinds.MultiBinary):
            self._logits = Bernoulli(self._shape)
        elif isinstance(space, kinds.Box):
            self._actions = clipped(space)
        elif not (self._chooses or space is None):
            raise InputError(
                f"A network's outputs cannot be read as {outline(space)} actions. Give a function "
                "from one observation to one action instead."
            )
        if meaning in ("logits", "probabilities") and self._logits is None:
            raise InputError(f"{meaning.title()} need discrete actions, not {space}.")

    def settle(self, values: Array) -> None:
        """Decides, from the outputs for some varied observations, what they mean."""
        if self.meaning != "auto":
            return
        values = values.reshape(len(values), -1)
        within = bool(((values >= 0) & (values <= 1)).all())
        if self._logits is None or (values.shape[1] == self._size and self._chooses):
            self.meaning = "actions"
        elif not self._chooses:
            is_whole = values.dtype.kind != "f"
            self.meaning = "actions" if is_whole else "probabilities" if within else "logits"
        elif within and (values % 1).any() and values.shape[1] == sum(self._logits.sizes):
            sums = np.array([choice.sum(axis=1) for choice in self._logits.split(values)])
            self.meaning = "probabilities" if abs(sums - 1).max() < _SUM_TOLERANCE else "logits"
        else:
            self.meaning = "logits"

    def __call__(self, values: Array, rows: int) -> Outputs:
        """Returns the distribution that a batch of outputs stands for."""
        if values.shape[:1] != (rows,):
            if rows > 1:
                raise self._misshapen(values, rows)
            values = values[None]
        self.settle(values)
        if self.space is None:
            return Outputs(self._actions, values)
        given = self.meaning == "actions"
        wanted = sum(self._logits.sizes) if self._chooses and not given else self._size
        if values.size != rows * wanted:
            raise self._misshapen(values, rows)
        values = values.reshape(rows, wanted)
        if given and self._logits is not None:
            return Outputs(self._actions, self._whole(values))
        if self.meaning == "probabilities":
            with np.errstate(divide="ignore", invalid="ignore"):
                values = np.log(values) - (0 if self._chooses else np.log1p(-values))
        return Outputs(self._actions if given else self._logits, values)

    def _whole(self, values: Array) -> Array:
        assert self.space is not None
        if values.dtype.kind == "f" and not (values == np.rint(values)).all():
            raise InputError(
                f"It returns fractions for {outline(self.space)} actions. Return whole actions, or "
                "one logit for each option"
            )
        return values.astype(self.space.dtype)

    def _misshapen(self, values: Array, rows: int) -> InputError:
        wanted = f"actions of the shape {(rows, *self._shape)}"
        if self._chooses:
            wanted += f" or logits of the shape {(rows, sum(self._logits.sizes))}"
        return InputError(
            f"It returns the shape {values.shape} for a batch of {rows}, and "
            f"{outline(self.space)} needs {wanted}. Check that it is this environment's policy, "
            "and the actor rather than the critic"
        )
