"""Keeps a constructor that consumes or changes its arguments from spoiling later instances."""

import copy
import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle

from rlgauge.core.errors import InputError
from rlgauge.core.references import names_in
from rlgauge.environments.legacy import looks_like_env


def copied(arguments: Mapping[str, Any], names: frozenset[str]) -> dict[str, Any]:
    """Returns the arguments, with deep copies of the named ones."""
    return {k: copy.deepcopy(v) if k in names else v for k, v in arguments.items()}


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


def _digest(value: Any) -> bytes:
    return hashlib.sha256(cloudpickle.dumps(value)).digest()


def _has_changed(value: Any, before: bytes) -> bool:
    try:
        return _digest(value) != before
    except Exception:  # It has put something of its own into the argument.
        return True


@contextmanager
def keys_put_back(factory: Any) -> Iterator[None]:
    """Gives back the keys that the block takes out of the dicts which a function closes over.

    Other changes stay, since a factory may well count its instances to give each a port.
    """
    held = [(mapping, dict(mapping)) for mapping in _dicts_of(factory)]
    try:
        yield
    finally:
        for mapping, before in held:
            if not before.keys() <= mapping.keys():
                mapping.update({key: value for key, value in before.items() if key not in mapping})


def _dicts_of(factory: Any) -> Iterator[dict[Any, Any]]:
    roots: list[Any] = []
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
        found = [root for root in roots if isinstance(root, dict) and len(root) <= 1000]
        yield from found
        roots = [value for mapping in found for value in mapping.values()]
