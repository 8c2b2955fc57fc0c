"""What a worker keeps from one job to the next."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class WorkerCache:
    """Values that are costly to make, of which only the most recent of each kind are kept."""

    def __init__(self) -> None:
        self._by_kind: dict[str, dict[Any, Any]] = {}

    def get(self, kind: str, key: Any, make: Callable[[], T], keep: int) -> T:
        """Returns the value under a key, making it if it is not among the `keep` last used."""
        values = self._by_kind.setdefault(kind, {})
        value: T = values.pop(key) if key in values else make()
        values[key] = value
        while len(values) > keep:
            _close(values.pop(next(iter(values))))
        return value

    def close(self) -> None:
        """Drops every value, closing those that can be closed."""
        while self._by_kind:
            for value in self._by_kind.popitem()[1].values():
                _close(value)


def _close(value: object) -> None:
    if hasattr(value, "close"):
        value.close()
