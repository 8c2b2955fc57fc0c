"""How to make a policy or a condition again, in JSON, for the run folder to keep.

An object that was handed over has no such form, and is marked as having been in memory.
"""

import ast
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from rlgauge.core.identity import in_memory, plain
from rlgauge.core.paths import user_path
from rlgauge.core.references import Reference, is_reference, reference
from rlgauge.metrics.measures import Measures
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.suite.specs import ConditionSpec, PolicySpec, Suite

_PYTHON = "<python>"


def policy_recipe(spec: PolicySpec, loaded: LoadedPolicy) -> dict[str, Any]:
    """Returns the keys of a policy in a suite."""
    source = str(loaded.path) if loaded.path else _named(spec.source)
    recipe = {
        "source": source,
        "wrappers": list(map(_code, spec.wrappers or ())),
        "normalizer": _path(spec.normalizer),
        "side_files": _path(spec.side_files),
        "actions": spec.actions,
        "frame_stack": spec.frame_stack,
        "masks": spec.masks,
        "outputs": spec.outputs,
        "device": loaded.device if "device" in loaded.uses else None,
        "batch_width": loaded.width if "batch_width" in loaded.uses else None,
    }
    return {key: value for key, value in recipe.items() if value not in (None, [], "auto")}


def condition_recipe(
    spec: ConditionSpec, env: Any, kwargs: Mapping[str, Any], suite: Suite, measures: Measures
) -> dict[str, Any]:
    """Returns the options of `evaluate` that make a condition, and its `env`."""
    metrics = {m.name: f"{m.key}:{m.reducer}" for m in measures.info}
    recipe = {
        "env": None if env is None else _named(env),
        "env_kwargs": _exact(kwargs),
        "wrappers": list(map(_code, spec.wrappers or ())),
        "perturb": plain(spec.perturb.changes()),
        "reset_options": _exact(spec.reset_options or {}),
        "max_steps": spec.max_steps,
        "reuse_envs": suite.reuse_envs or None,
        "batch_width": suite.batch_width,
        "gamma": None if measures.gamma == 1 else measures.gamma,
        "success_key": suite.success_key,
        "metrics": metrics | {m.name: _code(m.code) for m in measures.custom},
    }
    return {key: value for key, value in recipe.items() if value not in (None, [], {})}


def _exact(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps as Python what JSON would change, such as a tuple, or a number that is a key."""
    return {str(key): _exact_value(value) for key, value in arguments.items()}


def _exact_value(value: Any) -> Any:
    if isinstance(value, np.float16 | np.float32):  # Arithmetic with it is in that precision.
        return in_memory(value)
    if isinstance(value, list):
        return list(map(_exact_value, value))
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return _exact(value)
    if not isinstance(value, tuple | range | set | Mapping):
        return plain(value)
    with suppress(ValueError, SyntaxError):
        ast.literal_eval(text := repr(value))
        return {_PYTHON: text}
    return in_memory(value)


def restored(value: Any) -> Any:
    """Undoes the ways in which infinity and Python's literals are stored."""
    if isinstance(value, list):
        return list(map(restored, value))
    if not isinstance(value, dict):
        return value
    if list(value) == ["float"] and value["float"] in ("inf", "-inf", "nan"):
        return float(value["float"])
    if list(value) == [_PYTHON]:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(value[_PYTHON])
    return {key: restored(item) for key, item in value.items()}


def _named(given: Any) -> Any:
    if isinstance(given, os.PathLike):
        return _path(given)
    if not isinstance(given, str):
        return in_memory(given)
    file, marker, rest = given.partition(".py:")
    return f"{user_path(file + '.py').resolve()}:{rest}" if marker else given


def _code(given: Any) -> Any:
    if isinstance(given, str) and is_reference(given):
        return _named(given)
    code = given if isinstance(given, Reference) else reference(given)
    home = getattr(code.value, "__module__", None) or ""
    if code.module:
        name = f"{code.module.name}:{code.name}"
    elif home.startswith(("rlgauge.wrappers", "gymnasium.wrappers")) and isinstance(
        code.value, type
    ):
        name = f"{home}:{code.name}"
    else:
        return in_memory(code.value)
    return {name: _exact(code.kwargs)} if code.kwargs else name


def _path(given: Any) -> Any:
    return str(user_path(given).absolute()) if isinstance(given, os.PathLike) else plain(given)
