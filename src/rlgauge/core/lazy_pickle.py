"""How a value gets to a worker."""

import pickle
from typing import Any, Generic, TypeVar

import cloudpickle

T = TypeVar("T")


class LazyPickle(Generic[T]):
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
        """Returns the value: the very object, if it is still in its own process."""
        if self._value is None:
            self._value = pickle.loads(self.pack())
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyPickle, (None, self.pack())
