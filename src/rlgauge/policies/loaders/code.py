"""An object that the user has handed over or named, which is identified by its code."""

import inspect
from dataclasses import replace

from rlgauge.core.errors import InputError, describe
from rlgauge.core.identity.code_references import CodeReference, is_reference, reference
from rlgauge.core.identity.hashing import name_of
from rlgauge.policies.inference.pytorch.submodules import describe_modules, is_module, modules_in
from rlgauge.policies.protocol import LoadedPolicy, Source
from rlgauge.policies.registry import load_object
from rlgauge.policies.running.user_object import UserObject, hold
from rlgauge.suite.policy_options import PolicyOptions


def accepts(source: Source, options: PolicyOptions) -> bool:
    """Takes "module:object", "file.py:object" and any object that no loader has made."""
    if source.held or source.path:
        return False
    return not isinstance(source.value, str) or is_reference(source.value)


def load(source: Source, options: PolicyOptions) -> LoadedPolicy:
    """Loads the object by its kind. A class, or a name with parentheses, is called to make it."""
    given = source.value
    code = (
        reference(given) if isinstance(given, str) else CodeReference(name_of(given), value=given)
    )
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
    held = hold(value) if is_handed_over else UserObject(value, remake, with_weights=True)
    loaded = load_object(held, str(code), options)
    identity, modules = dict(loaded.identity), modules_in(value)
    if not loaded.is_identified:
        described = describe_modules(modules) if modules else {}
        if not (is_handed_over and is_module(value)):  # Otherwise its description says it all.
            identity["code"] = code.describe()
            described = {"sha256": described.get("sha256")}
        identity["modules"] = described if modules else None
    name = "policy" if code.name == "lambda" else code.name
    name = loaded.name if is_handed_over and loaded.name else name
    return replace(loaded, identity=identity, name=name, source=str(code))


def _is_class_of_policies(value: object) -> bool:
    """A class with no methods of its own, such as `int`, is itself the function that acts."""
    return isinstance(value, type) and any(
        inspect.isfunction(member) and name != "__init__"
        for base in value.__mro__
        for name, member in vars(base).items()
    )
