"""Keeps a constructor that consumes or changes its arguments from spoiling later instances."""

import argparse
import copy
import dataclasses
import dis
import functools
import hashlib
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle

from rlgauge.core.errors import InputError
from rlgauge.core.identity.code_references import names_in
from rlgauge.environments.legacy import looks_like_env

_MOST_ITEMS = 1000
_SETTINGS = (dict, list, set, argparse.Namespace, types.SimpleNamespace)
_STORES = {"STORE_SUBSCR", "STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL", "DELETE_SUBSCR"}
_CHANGERS = {"add", "append", "extend", "next", "pop", "setdefault", "update"}


def copied(arguments: Mapping[str, Any], names: frozenset[str]) -> dict[str, Any]:
    """Returns the arguments, with deep copies of the named ones, and new lists in the others."""
    return {k: copy.deepcopy(v) if k in names else _new_lists(v) for k, v in arguments.items()}


def _new_lists(value: Any, depth: int = 4) -> Any:
    """An episode may use up a list, as of coins to collect. An empty one is there to be filled."""
    if type(value) not in (list, dict) or not depth or not 0 < len(value) <= _MOST_ITEMS:
        return value
    if isinstance(value, list):
        return [_new_lists(item, depth - 1) for item in value]
    new = {key: _new_lists(item, depth - 1) for key, item in value.items()}
    return value if all(new[key] is value[key] for key in value) else new


def settings_passed_on(factory: object) -> dict[str, Any]:
    """Returns the settings that a function such as `lambda: Env(config)` takes from around it.

    One that changes anything itself has none, since it may count its instances to give each a port.
    """
    if not inspect.isfunction(factory):
        return {}
    code = factory.__code__
    stores = {each.opname for each in dis.get_instructions(code)} & _STORES
    if stores or _CHANGERS & set(code.co_names):
        return {}
    try:
        around = inspect.getclosurevars(factory)
    except ValueError:  # A variable has no value yet.
        return {}
    return {
        name: value
        for name, value in {**around.globals, **around.nonlocals}.items()
        if isinstance(value, _SETTINGS) or dataclasses.is_dataclass(type(value))
    }


def with_settings(factory: Any, settings: Mapping[str, Any]) -> Any:
    """Returns a copy of such a function, which finds other values for some of those names."""
    if not settings:
        return factory
    cells = zip(factory.__code__.co_freevars, factory.__closure__ or (), strict=True)
    closure = tuple(types.CellType(settings[n]) if n in settings else cell for n, cell in cells)
    namespace = {**factory.__globals__, **settings}
    twin = types.FunctionType(factory.__code__, namespace, None, factory.__defaults__, closure)
    twin.__kwdefaults__ = factory.__kwdefaults__
    return twin


def changed_by(
    make: Callable[..., Any], arguments: Mapping[str, Any]
) -> tuple[Any, frozenset[str]]:
    """Makes an instance from copies of its arguments. Returns it, and those that it has changed."""
    copies, before = dict(arguments), {}
    for name, value in arguments.items():
        if inspect.isgenerator(value):
            raise InputError(
                f"The argument {name} is a generator, which only one instance could use. Give a "
                "list instead."
            )
        if looks_like_env(value):  # A factory that wraps it is seen to return it every time.
            continue
        with suppress(Exception):  # Such as a connection, which all instances have to share.
            twin = copy.deepcopy(value)
            if twin is not value:
                before[name], copies[name] = _digest(twin), twin
    env = make(**copies)
    return env, frozenset(name for name in before if _has_changed(copies[name], before[name]))


def _digest(value: object) -> bytes:
    return hashlib.sha256(cloudpickle.dumps(value)).digest()


def _has_changed(value: object, before: bytes) -> bool:
    try:
        return _digest(value) != before
    except Exception:  # It has put something of its own into the argument.
        return True


@contextmanager
def keys_put_back(factory: object, *arguments: Any) -> Iterator[None]:
    """Gives back the keys that the block takes out of the dicts which a function is given or holds.

    Other changes stay, since a factory may well count its instances to give each a port.
    """
    held = [(mapping, dict(mapping)) for mapping in _dicts_of(factory, [*arguments])]
    try:
        yield
    finally:
        for mapping, before in held:
            if not before.keys() <= mapping.keys():
                mapping.update({key: value for key, value in before.items() if key not in mapping})


def _dicts_of(factory: object, roots: list[Any]) -> Iterator[dict[Any, Any]]:
    while isinstance(factory, functools.partial):
        roots += [*factory.args, *factory.keywords.values()]
        factory = factory.func
    if inspect.isfunction(factory):
        for cell in factory.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                roots.append(cell.cell_contents)
        roots += [*(factory.__defaults__ or ())]
        roots += [factory.__globals__.get(name) for name in set(names_in(factory.__code__))]
    for _ in range(4):
        found = [root for root in roots if isinstance(root, dict) and len(root) <= _MOST_ITEMS]
        yield from found
        roots = [value for mapping in found for value in mapping.values()]
