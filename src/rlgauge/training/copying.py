"""Copies a policy with the globals that its code uses, as they are now.

Pickle sends importable code by its name, and a worker would then run the module's untrained
network. So the user's functions go by value. A class that goes by value becomes another class, so
only those do that hold weights, or whose methods read some.
"""

import io
import pickle
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import cloudpickle

from rlgauge.core.identity.code_references import defining_file, is_installed, names_in


def pack(value: object) -> bytes:
    """Pickles a value for another process, or for a file."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def clone(value: object) -> Any:
    """Returns a copy for this process.

    It shares the classes without weights, since cloudpickle would write the copied methods into
    the live ones.
    """
    classes: dict[int, type] = {}

    class Writer(_Pickler):
        def persistent_id(self, item: object) -> int | None:
            if not isinstance(item, type) or (id(item) not in classes and _uses_weights(item)):
                return None
            classes[id(item)] = item
            return id(item)

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: int) -> type:
            return classes[key]

    Writer(file := io.BytesIO()).dump(value)
    return Reader(io.BytesIO(file.getvalue())).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._copies: list[types.FunctionType] = []  # cloudpickle knows their globals by `id`.

    def reducer_override(self, item: object) -> Any:
        if isinstance(item, types.FunctionType) and _is_users(item):
            self._copies.append(_nameless(item))
            return super().reducer_override(self._copies[-1])
        if not (isinstance(item, type) and _uses_weights(item)):
            return super().reducer_override(item)
        with _by_value(sys.modules[item.__module__]):
            make, (*parts, _, extra), *rest = super().reducer_override(item)
        # Without its id, each snapshot has a class of its own, and so its own globals.
        return make, (*parts, None, extra), *rest


@contextmanager
def _by_value(module: types.ModuleType) -> Iterator[None]:
    was_registered = module.__name__ in cloudpickle.list_registry_pickle_by_value()
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        if not was_registered:
            cloudpickle.unregister_pickle_by_value(module)


def _nameless(function: types.FunctionType) -> types.FunctionType:
    """Returns a copy, which cloudpickle does not find under the function's name.

    Where it reads weights as `module.name`, it has the module's values in place of the module.
    """
    stand_ins = {
        name: types.SimpleNamespace(**parts)
        for name, parts in _module_parts(function).items()
        if _leads_to_weights(list(parts.values()))
    }
    copy = types.FunctionType(
        function.__code__,
        function.__globals__ | stand_ins if stand_ins else function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update(vars(function))
    return copy


def _is_users(code: object) -> bool:
    home = code if isinstance(code, types.ModuleType) else sys.modules.get(code.__module__)
    if home is None or home.__name__.partition(".")[0] == "rlgauge":
        return False
    file = defining_file(home)
    return home.__name__ == "__main__" or bool(file and not is_installed(file))


def _uses_weights(kind: type) -> bool:
    members = [value for base in filter(_is_users, kind.__mro__) for value in vars(base).values()]
    methods = [getattr(m, "fget", None) or getattr(m, "__func__", m) for m in members]
    return _leads_to_weights(methods)


def _leads_to_weights(values: list[Any]) -> bool:
    """Whether any holds weights, or is a function of the user's that reads such a value."""
    seen, waiting = set(), list(values)
    while waiting:
        if _holds_weights(value := waiting.pop()):
            return True
        if isinstance(value, types.FunctionType) and _is_users(value) and value not in seen:
            seen.add(value)
            waiting += _globals_of(value).values()
            waiting += [part for parts in _module_parts(value).values() for part in parts.values()]
    return False


def _globals_of(function: types.FunctionType) -> dict[str, Any]:
    return _named_in(function, function.__globals__)


def _module_parts(function: types.FunctionType) -> dict[str, dict[str, Any]]:
    """Returns what a function may read from each of the user's modules that it names."""
    return {
        name: _named_in(function, vars(value))
        for name, value in _globals_of(function).items()
        if isinstance(value, types.ModuleType) and _is_users(value)
    }


def _named_in(function: types.FunctionType, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in names_in(function.__code__) if name in values}


def _holds_weights(value: object, depth: int = 4) -> bool:
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return depth > 0 and any(_holds_weights(item, depth - 1) for item in items)
    return any(hasattr(type(value), mark) for mark in ("__dlpack__", "parameters", "predict"))
