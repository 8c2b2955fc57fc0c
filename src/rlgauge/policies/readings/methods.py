"""The methods by which an object may act. A name only makes a method a candidate."""

import functools
import inspect
import re
from inspect import Parameter
from typing import Any

from rlgauge.core.errors import InputError, suggest
from rlgauge.core.text import listing
from rlgauge.policies.inference.pytorch.submodules import is_module
from rlgauge.policies.readings.arguments import (
    FROM_EPISODE,
    further_parameters,
    memories_among,
    mode_arguments,
    parameters_of,
)

#: Of methods that act alike, the first of these is used.
USUAL_METHODS = ("predict", "act", "select_action", "get_action")
#: If an object has one of these and it cannot be called, no other method is taken in its place.
ACTING_METHODS = ("act", "select_action", "get_action", "choose_action")
_MAY_ACT = re.compile(
    r"(\w+_)?(act|actor|actions?|predict|inference|policy|greedy|exploit|sample|pi)(_\w+)?"
)
_DOES_NOT_ACT = re.compile(
    r"(^|_)(update|learn|train|fit|store|remember|observe|record|save|load|set|add|reset|render|log"
    r"|loss|random|(un|re)?scale|clip|(de|un)?normali[sz]e|preprocess|encode|features?|critic"
    r"|is|valid|legal|mask)(_|$)|^(get_|predict_|compute_)?(state_)?(values?|v|q\d?)$"
)
_OBSERVATIONS = re.compile(r"\w*(obs|observations?|states?|inputs?)|[sxo]|ob", re.IGNORECASE)
_MOST_SUBMODULES = 32


def resolved(value: object, method: str) -> Any:
    """Returns what is called for a dotted name. A module is called whole, so that its hooks run."""
    if method in ("", "__call__") or (method == "forward" and is_module(value)):
        return value
    return functools.reduce(getattr, method.split("."), value)


def owner_of(value: object, method: str) -> Any:
    """Returns the object whose memory a call uses."""
    return value.__self__ if inspect.ismethod(value) and not method else value


def is_network(function: object) -> bool:
    """Whether something callable takes tensors for certain: a module, or TorchScript's method."""
    return is_module(function) or hasattr(function, "schema")


def usual_method(value: object) -> str | None:
    """Returns the first of the usual methods that an object has, unless it is itself callable."""
    if is_module(value):  # Its `get_action` usually takes a batch, and its `act` may be a layer.
        names = [n for n in USUAL_METHODS[:-1] if inspect.ismethod(getattr(value, n, None))]
    else:
        names = [n for n in USUAL_METHODS if callable(getattr(value, n, None))]
        names = [] if callable(value) else names
    return next(iter(names), None)


def candidate_methods(value: object, chosen: str | None) -> list[str]:
    """Returns the methods that may act, with "" for the object itself. `chosen` is the user's."""
    if inspect.isroutine(value) or isinstance(value, functools.partial):
        return [""]
    public = _public_methods(value)
    if chosen is not None:
        _require_method(value, chosen, public)
        return [chosen]
    usual = usual_method(value)
    named = [name for name in public if _MAY_ACT.fullmatch(name)]
    itself = [""] if _is_callable(value) else []
    if not (itself or set(named) & set(ACTING_METHODS)):
        named = public
    may_act = [
        name
        for name in named
        if name in (*USUAL_METHODS, *ACTING_METHODS)
        or (not _DOES_NOT_ACT.search(name) and _takes_observation(getattr(value, name)))
    ]
    return list(dict.fromkeys([*filter(None, [usual]), *itself, *may_act]))


def submodules(value: Any) -> list[str]:
    """Returns the dotted names of an object's outer modules, one of which may be its actor."""
    attributes = getattr(value, "__dict__", {}).items()
    outer = dict(value.named_children() if is_module(value) else attributes)
    found = {name: part for name, part in outer.items() if is_module(part)}
    inner = [f"{name}.{own}" for name, part in found.items() for own, _ in part.named_children()]
    return [name for name in [*found, *inner] if not name[-1].isdigit()][:_MOST_SUBMODULES]


def unfilled(function: Any, given: Any, sampled: bool) -> list[str]:
    """Returns the parameters after the observation that need a value and would get none."""
    filled = {*FROM_EPISODE, *given, *mode_arguments(function, sampled)}
    required = [p.name for p in further_parameters(function) if p.default is Parameter.empty]
    return [name for name in required if name not in (*filled, *memories_among(required))]


def _is_callable(value: object) -> bool:
    if is_module(value):
        forward = getattr(value, "forward", None)
        return forward is not None and getattr(forward, "__name__", "") != "_forward_unimplemented"
    return callable(value)


def _public_methods(value: object) -> list[str]:
    if is_module(value) and hasattr(value, "_c"):
        return [name for name in value._c._method_names() if name != "forward" and name[0] != "_"]
    is_torchs = is_module(value)
    classes = [
        k for k in type(value).__mro__ if not k.__module__.startswith(("torch.", "builtins"))
    ]
    names = [n for kind in classes for n, member in vars(kind).items() if inspect.isroutine(member)]
    if not is_torchs:
        names += [n for n in (*USUAL_METHODS, *ACTING_METHODS) if hasattr(value, n)]
    names = [name for name in dict.fromkeys(names) if name[0] != "_"]
    return [
        name
        for name in names
        if not isinstance(inspect.getattr_static(value, name, None), functools.cached_property)
        and callable(getattr(value, name, None))
        and not (is_torchs and name == "forward")
    ]


def _takes_observation(method: object) -> bool:
    first = next(iter(parameters_of(method)), None)
    return bool(first and _OBSERVATIONS.fullmatch(first.name)) and not unfilled(method, (), False)


def _require_method(value: object, name: str, public: list[str]) -> None:
    try:
        if callable(resolved(value, name)):
            return
    except AttributeError:
        pass
    known = [*public, *submodules(value)]
    hint = suggest(name, known) or (f" It has {listing(known, 12)}." if known else "")
    raise InputError(f"The {type(value).__name__} has no method {name!r} for `call`.{hint}")
