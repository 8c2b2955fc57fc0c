"""What a worker keeps from one job to the next."""

from collections.abc import Callable
from typing import Any, TypeVar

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
