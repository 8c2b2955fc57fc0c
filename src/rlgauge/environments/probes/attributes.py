"""What an instance holds in Python, which shows what its first steps may not."""

import itertools
import types
from collections import deque
from typing import Any

import gymnasium
import numpy as np

from rlgauge.core.data.nested_arrays import checksum
from rlgauge.core.identity.code_references import defining_file, is_installed, names_in

Path = tuple[Any, ...]
#: The search ends after so many objects, and items of each.
_MOST_OBJECTS, _MOST_ITEMS, _MOST_NUMBERS = 400, 48, 2**14
_CODE = (types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType)
#: An engine gives each episode its own spaces, and logging is no part of an episode.
_LEFT_ALONE = (*_CODE, type, gymnasium.Space, gymnasium.envs.registration.EnvSpec)
_LEFT_PACKAGES = ("logging", "threading", "multiprocessing", "gymnasium.core", "builtins")


def values_held(env: object) -> dict[Path, Any]:
    """Returns what can be reached from an instance, its classes or their globals, by its path.

    A number stands as it is, a list as a list of checksums, and anything else as a text.
    """
    found: dict[Path, Any] = {}
    seen, waiting = {id(env)}, deque[tuple[Path, Any]]([((), env)])
    while waiting and len(seen) < _MOST_OBJECTS:
        path, holder = waiting.popleft()
        if isinstance(holder, np.ndarray):
            found[path] = str(checksum(holder.flat[:_MOST_NUMBERS]))
        elif isinstance(holder, np.random.Generator):
            found[path] = repr(holder.bit_generator.state)
        elif isinstance(holder, list | deque):
            found[path] = [checksum(item) for item in itertools.islice(holder, _MOST_ITEMS)]
        for name, value in _parts(holder):
            if not np.isscalar(value):
                if id(value) not in seen and not isinstance(value, _LEFT_ALONE):
                    seen.add(id(value))
                    waiting.append(((*path, name), value))
            elif not isinstance(holder, list | deque) and "time" not in str(name):
                is_number = isinstance(value, int | float | np.integer | np.floating)
                found[(*path, name)] = value if is_number and value == value else ascii(value)
    return found


def has_changed(before: object, after: object) -> bool:
    """Whether one of those values has changed. A list that has only grown is a log."""
    if isinstance(before, list) and isinstance(after, list):
        return before != after[: len(before)]
    return bool(before != after)


def _parts(holder: object) -> list[tuple[Any, Any]]:
    if isinstance(holder, dict | list | tuple | deque):
        items = holder.items() if isinstance(holder, dict) else enumerate(holder)
        return list(itertools.islice(items, _MOST_ITEMS))
    if _module_of(type(holder)).startswith(_LEFT_PACKAGES):
        return []
    parts: dict[str, Any] = {}
    for kind in reversed(type(holder).__mro__):
        if not _module_of(kind).startswith(("gymnasium.", "builtins", "typing", "numpy", "abc")):
            parts |= _globals_of(kind) if isinstance(holder, gymnasium.Env) else {}
            parts |= {
                name: value
                for name, value in vars(kind).items()
                if not name.startswith(("__", "_abc")) and not hasattr(type(value), "__get__")
            }
    return list((parts | getattr(holder, "__dict__", {})).items())


def _globals_of(kind: type) -> dict[str, Any]:
    """Returns those that the methods of one of the user's own classes name."""
    if (file := defining_file(kind)) and is_installed(file):
        return {}
    return {
        f"global {name}": method.__globals__[name]
        for method in vars(kind).values()
        if isinstance(method, types.FunctionType)
        for name in names_in(method.__code__)
        if name in method.__globals__
    }


def _module_of(kind: type) -> str:
    return str(getattr(kind, "__module__", ""))  # SWIG's types have none.
