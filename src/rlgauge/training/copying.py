"""Copies a policy with the globals that its code uses, as they are now.

Pickle sends importable code by its name, and a worker would then run the module's untrained
network. So the user's functions go by value. Classes cannot, or they would be other classes.
"""

import io
import pickle
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import cloudpickle

from rlgauge.core.references import defining_file, is_installed, names_in


class Packed(NamedTuple):
    """A pickle, and the global networks and arrays that it uses but could not take along."""

    content: bytes
    left_behind: list[str]


def pack(value: Any) -> Packed:
    """Pickles a value for another process."""
    (pickler := _Pickler(file := io.BytesIO())).dump(value)
    return Packed(file.getvalue(), sorted(pickler.left_behind))


def clone(value: Any) -> Any:
    """Returns a copy for this process, or None if that would still share weights.

    It shares the classes, since cloudpickle would write the copied methods into the live ones.
    """
    classes: dict[int, type] = {}

    class Writer(_Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if not isinstance(item, type):
                return None
            if id(item) not in classes:
                classes[id(item)] = item
                self.left_behind.update(_weights_of_methods(item))
            return id(item)

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: int) -> type:
            return classes[key]

    (writer := Writer(file := io.BytesIO())).dump(value)
    return None if writer.left_behind else Reader(io.BytesIO(file.getvalue())).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.left_behind: set[str] = set()

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, types.FunctionType) and _is_users(item):
            self.left_behind.update(name for name in _weights_of(item) if "." in name)
            return super().reducer_override(_nameless(item))
        reduced = super().reducer_override(item)
        if isinstance(item, type) and (used := set(_weights_of_methods(item))):
            if reduced is NotImplemented:
                self.left_behind |= used
            else:  # Without its id, each snapshot has a class of its own, and so its own globals.
                make, (*parts, _, extra), *rest = reduced
                reduced = make, (*parts, None, extra), *rest
        return reduced


def _nameless(function: types.FunctionType) -> types.FunctionType:
    """Returns a copy, which cloudpickle does not find under the function's name."""
    copy = types.FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update(vars(function))
    return copy


def _is_users(code: Any) -> bool:
    home = code if isinstance(code, types.ModuleType) else sys.modules.get(code.__module__)
    if home is None or home.__name__.partition(".")[0] == "rlgauge":
        return False
    file = defining_file(home)
    return home.__name__ == "__main__" or bool(file and not is_installed(file))


def _weights_of_methods(kind: type) -> Iterator[str]:
    for base in filter(_is_users, kind.__mro__):
        for member in vars(base).values():
            if isinstance(method := getattr(member, "__func__", member), types.FunctionType):
                yield from _weights_of(method)


def _weights_of(function: types.FunctionType) -> Iterator[str]:
    """Yields the globals that hold weights, as `name`, or `module.name` if they are another's."""
    names = set(names_in(function.__code__))
    for name in names & function.__globals__.keys():
        if not isinstance(value := function.__globals__[name], types.ModuleType):
            yield from [name] * _holds_weights(value)
        elif _is_users(value):
            yield from (f"{name}.{n}" for n in names if _holds_weights(vars(value).get(n)))


def _holds_weights(value: Any, depth: int = 4) -> bool:
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return depth > 0 and any(_holds_weights(item, depth - 1) for item in items)
    return any(hasattr(type(value), mark) for mark in ("__dlpack__", "parameters", "predict"))
