"""An object of the user's, and how it reaches a worker."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlgauge.policies.inference.pytorch.serialization import compiled_file, is_compiled
from rlgauge.policies.inference.pytorch.submodules import modules_in, weights_of


@dataclass(frozen=True, eq=False)
class UserObject:
    """An object that was made once here.

    Attributes:
        value: The object.
        remake: Makes it again in a worker. Without this it is pickled.
        with_weights: Whether the worker's gets this one's weights. The code that makes a module
            may initialize it at random, or read a file that has changed since.
    """

    value: Any
    remake: Callable[[], Any] | None = None
    with_weights: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        if self.remake is None:
            return UserObject, (self.value,)
        return _remade, (self.remake, weights_of(self.value) if self.with_weights else [])


def hold(value: object) -> UserObject:
    """Holds a live object. torch's compiled ones refuse to be pickled, and travel as its files."""
    if not is_compiled(value):
        return UserObject(value)
    content, read = compiled_file(value)
    return UserObject(value, functools.partial(read, content))


def _remade(remake: Callable[[], Any], weights: list[dict[str, Any]]) -> UserObject:
    value = remake()
    if weights:
        for module, state in zip(modules_in(value), weights, strict=True):
            module.load_state_dict(state)
    return UserObject(value, remake, bool(weights))
