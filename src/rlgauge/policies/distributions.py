"""From a network's outputs to actions.

Sampling is a pure function of the outputs and of noise that the episode's own stream supplies,
so an episode's actions do not depend on its neighbours in the batch. B is the batch, and A the
number of outputs.
"""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
#: What a network's second output holds: the log of the deviation, the variance, or nothing.
Spread = Literal["log", "variance", "none"]


class Distribution(Protocol):
    """A family of distributions over actions."""

    def greedy(self, center: Array) -> Array:
        """Returns the B likeliest actions, for outputs of shape [B, A]."""

    def noise(self, generator: np.random.Generator, steps: int) -> Array:
        """Draws what `sample` needs, with one row for each of some steps."""

    def sample(self, center: Array, spread: Array | None, noise: Array) -> Array:
        """Returns B sampled actions, for outputs of shape [B, A] and B rows of noise."""


@dataclass(frozen=True)
class Categorical:
    """Logits for one choice, or side by side for several.

    Attributes:
        sizes: The number of options in each choice.
        shape: The shape of an action: () for one choice.
    """

    sizes: tuple[int, ...]
    shape: tuple[int, ...] = ()

    def greedy(self, center: Array) -> Array:
        """Returns the option with the highest logit in each choice."""
        if not self.shape:
            return np.asarray(center.argmax(axis=1))
        choices = np.split(center, np.cumsum(self.sizes[:-1], dtype=int), axis=1)
        actions = np.stack([choice.argmax(axis=1) for choice in choices], axis=1)
        return actions.reshape(-1, *self.shape)

    def noise(self, generator: np.random.Generator, steps: int) -> Array:
        """Draws Gumbel noise, under which the highest logit is distributed as the softmax."""
        return generator.gumbel(size=(steps, sum(self.sizes)))

    def sample(self, center: Array, spread: Array | None, noise: Array) -> Array:
        """Draws an option in each choice."""
        return self.greedy(center + noise)


@dataclass(frozen=True)
class Bernoulli:
    """A logit for each of some switches."""

    size: int

    def greedy(self, center: Array) -> Array:
        """Turns on each switch that is likelier on than off."""
        return (center > 0).astype(np.int8)

    def noise(self, generator: np.random.Generator, steps: int) -> Array:
        """Draws logistic noise, under which a logit is positive with probability sigmoid(logit)."""
        return generator.logistic(size=(steps, self.size))

    def sample(self, center: Array, spread: Array | None, noise: Array) -> Array:
        """Draws each switch."""
        return self.greedy(center + noise)


@dataclass(frozen=True)
class EpsilonGreedy:
    """Action values. With probability `epsilon` a sampled action is uniform instead of best."""

    size: int
    epsilon: float

    def greedy(self, center: Array) -> Array:
        """Returns the action of the highest value."""
        return np.asarray(center.argmax(axis=1))

    def noise(self, generator: np.random.Generator, steps: int) -> Array:
        """Draws the exploring action of each step, or -1 where there is none."""
        explores = generator.random(steps) < self.epsilon
        return np.where(explores, generator.integers(self.size, size=steps), -1)

    def sample(self, center: Array, spread: Array | None, noise: Array) -> Array:
        """Returns the exploring action where there is one, and the best elsewhere."""
        return np.where(noise < 0, self.greedy(center), noise)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The mean of independent normal variables, which are then brought within bounds.

    Attributes:
        low: The lower bounds, in the shape and type of an action.
        high: The upper bounds.
        squashed: Whether values pass through tanh and are rescaled, rather than clipped.
        spread: What the network's spread holds.
    """

    low: Array
    high: Array
    squashed: bool
    spread: Spread

    def greedy(self, center: Array) -> Array:
        """Returns the mean, within bounds."""
        values = center.reshape(len(center), *self.low.shape)
        actions: Array
        if self.squashed:
            actions = self.low + 0.5 * (np.tanh(values) + 1.0) * (self.high - self.low)
        else:
            actions = np.minimum(np.maximum(values, self.low), self.high)
        return actions

    def noise(self, generator: np.random.Generator, steps: int) -> Array:
        """Draws standard normal noise."""
        return generator.standard_normal((steps, self.low.size), dtype=np.float32)

    def sample(self, center: Array, spread: Array | None, noise: Array) -> Array:
        """Returns a draw, within bounds."""
        if spread is None:
            return self.greedy(center)
        deviation = np.exp(spread) if self.spread == "log" else np.sqrt(spread)
        return self.greedy(center + deviation * noise)
