"""What a worker keeps from one job to the next, and how it gets there."""

import pickle
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import cloudpickle

T = TypeVar("T")


class Workspace:
    """Values that are costly to make, on shelves that each keep only their most recent ones."""

    def __init__(self) -> None:
        self._shelves: dict[str, dict[Any, Any]] = {}

    def get(self, shelf: str, key: Any, make: Callable[[], T], keep: int) -> T:
        """Returns the value under a key, making it if it is not among the `keep` last used."""
        values = self._shelves.setdefault(shelf, {})
        value: T = values.pop(key) if key in values else make()
        values[key] = value
        while len(values) > keep:
            _close(values.pop(next(iter(values))))
        return value

    def close(self) -> None:
        """Drops every value, closing those that can be closed."""
        while self._shelves:
            for value in self._shelves.popitem()[1].values():
                _close(value)


def _close(value: Any) -> None:
    if hasattr(value, "close"):
        value.close()


class Parcel(Generic[T]):
    """A value that is pickled at most once, and unpickled only by a worker that needs it."""

    def __init__(self, value: T | None, content: bytes | None = None) -> None:
        self._value = value
        self._content = content

    def pack(self) -> bytes:
        """Returns the pickle. Lambdas and the classes of `__main__` go by value."""
        if self._content is None:
            self._content = cloudpickle.dumps(self._value)
        return self._content

    def open(self) -> T:
        """Returns the value: the very object, if the parcel has not travelled."""
        if self._value is None:
            self._value = pickle.loads(self.pack())
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (None, self.pack())
