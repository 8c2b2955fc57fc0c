"""The forms in which a policy may want its observations."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces as kinds

from rlgauge.core.data.nested_arrays import is_image, mapped
from rlgauge.core.interfaces.protocols import Space
from rlgauge.policies.networks.description import choices_of, one_hot, parts_of
from rlgauge.policies.networks.spaces import masked_key

#: By the attribute of a form, the words of the option `inputs` for False and for True.
_WORDS = {
    "batch": ("single", "batch"),
    "tensors": ("arrays", "tensors"),
    "channels_first": ("channels-last", "channels-first"),
    "one_hot": ("indices", "one-hot"),
    "unit_pixels": ("pixels-0-255", "pixels-0-1"),
}


@dataclass(frozen=True)
class InputForm:
    """By default one observation, just as the environment gave it.

    Attributes:
        batch: Whether it has a first axis of rows.
        tensors: Whether it is made of torch's tensors.
        channels_first: Whether images are turned to [channels, height, width].
        one_hot: Whether a discrete observation is encoded.
        unit_pixels: Whether pixels are divided by 255.
        integers: Whether indices stay whole in tensors, rather than become floats.
        key: The only part that it takes of a Dict whose other part is an action mask.
    """

    batch: bool = False
    tensors: bool = False
    channels_first: bool = False
    one_hot: bool = False
    unit_pixels: bool = False
    integers: bool = False
    key: str | None = None

    @property
    def words(self) -> list[str]:
        """The value of `inputs` that asks for this form."""
        return [words[getattr(self, name)] for name, words in _WORDS.items()]

    def following(self, words: Collection[str]) -> "InputForm":
        """Returns the form with whatever the option `inputs` says put in."""
        said: dict[str, Any] = {
            name: yes in words for name, (no, yes) in _WORDS.items() if no in words or yes in words
        }
        return replace(self, **said)

    def convert(self, batch: Any, space: Any) -> Any:
        """Returns a batch of observations in this form, but still as a batch of arrays."""
        if self.key:
            batch, space = batch[self.key], space[self.key]
        if self.one_hot and _is_discrete(space):
            return one_hot((batch - space.start).reshape(len(batch), -1), choices_of(space))
        return mapped(self._image, batch) if self.channels_first or self.unit_pixels else batch

    def _image(self, values: Any) -> Any:
        if values.ndim != 4 or values.dtype != np.uint8:
            return values
        if self.channels_first:
            values = np.ascontiguousarray(values.transpose(0, 3, 1, 2))
        return values.astype(np.float32) / 255 if self.unit_pixels else values

    def __str__(self) -> str:
        changes = {
            "as tensors" if self.batch else "as a tensor": self.tensors,
            "with channels first": self.channels_first,
            "one-hot": self.one_hot,
            "with pixels from 0 to 1": self.unit_pixels,
            "without the mask": self.key,
        }
        what = "a batch of observations" if self.batch else "one observation"
        made = ", ".join(change for change, is_made in changes.items() if is_made)
        return f"{what} {made}".strip()


def layouts(space: Space | None, base: InputForm) -> Iterator[InputForm]:
    """Yields the layouts in which a network may want a space, the environment's own first."""
    yield base
    if space is None:
        return
    if has_images(space):
        yield replace(base, channels_first=True)
    if _is_discrete(space):
        yield replace(base, one_hot=True)
    if key := masked_key(space):
        yield from layouts(parts_of(space)[key], replace(base, key=key))


def has_images(space: Space | None) -> bool:
    """Whether a space, or a part of it, holds pixels."""
    if isinstance(space, kinds.Tuple):
        return any(map(is_image, space.spaces))
    return space is not None and any(map(is_image, parts_of(space).values()))


def has_indices(space: Space | None) -> bool:
    """Whether a space, or a part of it, holds whole numbers that may index an embedding."""
    if isinstance(space, kinds.Dict | kinds.Tuple):
        parts = space.spaces.values() if isinstance(space, kinds.Dict) else space.spaces
        return any(map(has_indices, parts))
    return space is not None and space.dtype == np.int64


def _is_discrete(space: Space | None) -> bool:
    return isinstance(space, kinds.Discrete | kinds.MultiDiscrete)
