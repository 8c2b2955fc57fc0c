"""Finds the right loader for an object, whether it was handed over, named or read from a file."""

import inspect
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rlgauge.core.errors import BARE_WEIGHTS, InputError, describe, holds_tensors
from rlgauge.core.protocols import Policy, Spaces
from rlgauge.core.pure import PurePolicy
from rlgauge.core.references import Reference
from rlgauge.policies.agents import BareAgent
from rlgauge.policies.callables import METHODS, load_callable, method_of
from rlgauge.policies.held import Held
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.plugins import implements_policy, load_implementation
from rlgauge.policies.pytorch.files import hold, is_program
from rlgauge.policies.pytorch.owned import describe_modules, is_module, modules_in
from rlgauge.policies.tables import load_table
from rlgauge.suite.specs import PolicySpec

#: The kinds whose loaders take a copy of all that matters, and identify it by its content.
_COPIED = ("sb3", "rllib", "table")
_RLLIB = {("ray", "Algorithm"), ("ray", "EnvRunner"), ("ray", "RLModule"), ("rlgauge", "Snapshot")}


def load_code(code: Reference, spec: PolicySpec) -> LoadedPolicy:
    """Loads an object. A class, or a name followed by parentheses, is called to make it."""
    value, remake = code.get(), code.get
    if code.kwargs is not None or _is_class_of_policies(value):
        try:
            value, remake = code(), code
        except Exception as error:
            raise InputError(
                f"Cannot make the policy {code}: {describe(error)}\nGive its arguments as in "
                "file.py:Policy(size=3)."
            ) from error
    is_handed_over = code.module is None and value is code.value
    held = hold(value) if is_handed_over else Held(value, remake, with_weights=True)
    loaded = load_object(held, str(code), spec)
    identity, modules = dict(loaded.identity), modules_in(value)
    if identity["kind"] not in _COPIED:
        described = describe_modules(modules) if modules else {}
        if not (is_handed_over and is_module(value)):  # Otherwise its description says it all.
            identity["code"] = code.describe()
            described = {"sha256": described.get("sha256")}
        identity["modules"] = described if modules else None
    name = "policy" if code.name == "lambda" else code.name
    name = loaded.name if is_handed_over and loaded.name else name
    return replace(loaded, identity=identity, name=name, source=str(code))


def load_object(held: Held, label: str, spec: PolicySpec) -> LoadedPolicy:
    """Loads an object by its kind. Its identity is left to the caller, unless it is copied."""
    value = held.value
    ancestry = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__}
    if holds_tensors(value):
        raise InputError(f"The policy {label} is {BARE_WEIGHTS}")
    if isinstance(value, np.ndarray):
        return load_table(value, spec)
    if ancestry & {("stable_baselines3", name) for name in ("BaseAlgorithm", "BasePolicy")}:
        from rlgauge.policies.sb3.live import load_model

        return load_model(held, label, spec)
    if ancestry & _RLLIB:
        from rlgauge.policies.rllib.loader import load_rllib

        return load_rllib(value, spec)
    if callable(getattr(value, "log_prob", None)) and not is_module(value):
        acts = callable(value) or method_of(value)
        loaded = (
            _load_own(held, label, spec)
            if acts
            else LoadedPolicy(_CannotAct(), {"kind": "log_prob"})
        )
        return replace(loaded, likelihood=held)
    return _load_own(held, label, spec)


def _load_own(held: Held, label: str, spec: PolicySpec) -> LoadedPolicy:
    value = held.value
    if isinstance(value, PurePolicy) or _takes_key(value):
        from rlgauge.policies.jax.agent import load_pure

        return load_pure(held, spec)
    if implements_policy(value) and hasattr(value, "batching"):
        return load_implementation(held, spec)
    if is_program(value) or (is_module(value) and not method_of(value)):
        from rlgauge.policies.pytorch.modules import load_module

        return load_module(held, spec)
    return load_callable(held, label, spec)


def _takes_key(value: Any) -> bool:
    """Whether a value is a JAX function of an observation and a random key."""
    with suppress(TypeError, ValueError):
        _, second = inspect.signature(value).parameters.values()
        is_required = second.default is second.empty
        return "jax" in sys.modules and is_required and second.name in ("key", "key_sample")
    return False


class _CannotAct(BareAgent):
    def build(self, spaces: Spaces) -> Policy:
        raise InputError("It has only `log_prob`, which serves for `estimate`. Give it an `act`.")


def _is_class_of_policies(value: Any) -> bool:
    names = {"__call__", "log_prob", *METHODS}
    return isinstance(value, type) and any(names & vars(base).keys() for base in value.__mro__)
