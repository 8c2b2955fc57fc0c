"""What the user's functions ask for, by the names of their parameters."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from rlgauge.core.seeds import stream, stream_seed

MASKS = ("mask", "action_mask", "action_masks")
#: These are given even where they have a default. For the others a default, as in
#: `lambda observation, env=env: ...`, says that the function has its own.
_ALWAYS = ("device", "deterministic")


def wanted_by(function: Any, required: bool = False) -> list[str]:
    """Returns the parameters that are open to be filled, or only those that have to be."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # Compiled code may have no signature.
        return []
    bound = function.keywords if isinstance(function, functools.partial) else {}

    def is_open(parameter: Parameter) -> bool:
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            return False
        optional = parameter.default is None or parameter.name in _ALWAYS
        return parameter.default is Parameter.empty or (optional and not required)

    return [p.name for p in parameters if p.name not in bound and is_open(p)]


def reset_of(owner: Any) -> Callable[[int], None] | None:
    """Returns a function of an episode's seed that calls an object's `reset`, if it has one."""
    if not callable(reset := getattr(owner, "reset", None)):
        return None
    wanted = wanted_by(reset)

    def call(seed: int) -> None:
        keywords: dict[str, Any] = {}
        if "seed" in wanted:  # Not the episode's own, which the environment's generator has.
            keywords["seed"] = stream_seed(seed, "reset") % 2**31
        if "rng" in wanted:
            keywords["rng"] = stream(seed, "reset")
        reset(**keywords)

    return call
