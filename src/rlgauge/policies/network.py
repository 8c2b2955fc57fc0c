"""A feed-forward policy as plain data, independent of what trained it and of what runs it.

B is the batch, N the width of the input, and A the number of outputs.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlgauge.core.errors import InputError
from rlgauge.core.protocols import Space
from rlgauge.policies.distributions import Distribution

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Dense:
    """x @ weight + bias, with shapes [in, out] and [out]."""

    weight: Floats
    bias: Floats


@dataclass(frozen=True)
class Activation:
    """An element-wise function by its name in torch.nn, with torch's default arguments."""

    name: str


@dataclass(frozen=True)
class Clamp:
    """Limits each element to a range."""

    low: float
    high: float


@dataclass(frozen=True)
class Square:
    """Squares each element."""


Layer = Dense | Activation | Clamp | Square


@dataclass(frozen=True, eq=False)
class Normalizer:
    """Frozen statistics: clip((x - mean) / scale, -limit, limit), worked in float64."""

    mean: NDArray[np.float64]
    scale: NDArray[np.float64]
    limit: float

    def __call__(self, values: NDArray[Any]) -> Floats:
        """Normalizes one observation or a batch of them."""
        scaled = (values - self.mean) / self.scale
        result: Floats = np.minimum(np.maximum(scaled, -self.limit), self.limit).astype(np.float32)
        return result


#: By the key of a Dict observation. The key None stands for a whole observation.
Normalizers = Mapping[str | None, Normalizer]


@dataclass(frozen=True, eq=False)
class Network:
    """From an observation to a distribution over actions.

    Attributes:
        observation_space: What it was trained on. A Dict's parts are joined in their order.
        action_space: What it was trained to act in.
        trunk: From the encoded observation to the latent vector.
        center: From the latent vector to the logits, action values or mean.
        spread: From the latent vector to the size of the noise. Empty if there is none.
        distribution: From those outputs to an action.
        normalizers: Applied before anything else.
        scales_images: Whether uint8 images are divided by 255.
    """

    observation_space: Space
    action_space: Space
    trunk: tuple[Layer, ...]
    center: tuple[Layer, ...]
    spread: tuple[Layer, ...]
    distribution: Distribution
    normalizers: Normalizers = field(default_factory=dict)
    scales_images: bool = True

    @property
    def is_finite(self) -> bool:
        """Whether all its weights are finite."""
        layers = (*self.trunk, *self.center, *self.spread)
        dense = [layer for layer in layers if isinstance(layer, Dense)]
        return all(np.isfinite(d.weight).all() and np.isfinite(d.bias).all() for d in dense)


def parts_of(space: Space) -> dict[str | None, Space]:
    """Returns a Dict's parts by key, and any other space under the key None."""
    return dict(space.spaces.items()) if isinstance(space, spaces.Dict) else {None: space}


def encoded_width(space: Space) -> int:
    """Returns N for observations of a space, with discrete values one-hot."""
    if isinstance(space, spaces.Dict):
        return sum(map(encoded_width, space.spaces.values()))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return int(choices_of(space).sum())
    return math.prod(space.shape or ())


def choices_of(space: Any) -> NDArray[np.int64]:
    """Returns the number of choices in each entry of a Discrete or MultiDiscrete space."""
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)


def is_image(space: Space) -> bool:
    """Whether a space holds images in Stable-Baselines3's sense."""
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) == 3
        and space.dtype == np.uint8
        and bool((space.low == 0).all() and (space.high == 255).all())
    )


class Encoder:
    """Turns stacked observations into a network's input, of shape [B, N]."""

    def __init__(self, network: Network) -> None:
        self._parts = [
            (
                key,
                network.normalizers.get(key),
                choices_of(part)
                if isinstance(part, spaces.Discrete | spaces.MultiDiscrete)
                else None,
                network.scales_images and is_image(part),
            )
            for key, part in parts_of(network.observation_space).items()
        ]

    def __call__(self, observations: Any) -> Floats:
        """Encodes a batch."""
        columns = []
        for key, normalizer, choices, image in self._parts:
            values = observations if key is None else observations[key]
            values = (normalizer(values) if normalizer else values).reshape(len(values), -1)
            if choices is not None:
                columns.append(_one_hot(values, choices))
            else:
                values = values.astype(np.float32, copy=False)
                columns.append(values / np.float32(255) if image else values)
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)


def _one_hot(values: NDArray[Any], choices: NDArray[np.int64]) -> Floats:
    if ((values < 0) | (values >= choices)).any():
        raise InputError("The observation is outside the discrete space that the policy knows")
    encoded = np.zeros((len(values), choices.sum()), np.float32)
    np.put_along_axis(encoded, values + (choices.cumsum() - choices), 1, axis=1)
    return encoded
