"""A policy's options as JSON: in a run folder's recipe, and in a file beside a saved policy."""

import json
import os
import pickle
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rlgauge.core.errors import InputError, describe
from rlgauge.core.identity.recipes import (
    code_recipe,
    foreign_code,
    is_lost,
    path_recipe,
    restored,
    value_recipe,
)
from rlgauge.core.text import shorten
from rlgauge.formats.files import (
    MAX_ARCHIVE_BYTES,
    MIB,
    FormatError,
    parse_json,
    read_bytes,
    reading,
)
from rlgauge.suite.fields import SettingsError
from rlgauge.suite.policy_options import PolicyOptions, Trait, options_with

#: What follows a policy's stem in the names of its options, and of those that JSON cannot hold.
OPTIONS_FILE, OBJECTS_FILE = ".options.json", ".options.pkl"
#: By an option's name, its key in a recipe. That is the key of a policy in a suite.
KEYS = {name: name for name in PolicyOptions.model_fields} | {"policy_wrappers": "wrappers"}


def options_recipe(options: PolicyOptions, names: Collection[str]) -> dict[str, Any]:
    """Returns those of some options that are not at their defaults."""
    given = options.changed_options()
    if "policy_wrappers" in options.model_fields_set:  # Even none says that none are missing.
        given["policy_wrappers"] = options.policy_wrappers
    return {
        KEYS[name]: option_recipe(name, value) for name, value in given.items() if name in names
    }


def option_recipe(name: str, value: object) -> Any:
    """Returns one option's value as JSON."""
    if name in options_with(Trait.CODE) and value is not None:
        return list(map(code_recipe, value)) if isinstance(value, list) else code_recipe(value)
    if isinstance(value, os.PathLike):
        return path_recipe(value)
    return value_recipe(list(value) if isinstance(value, tuple) else value)


def options_in(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options in a recipe by their names. Other keys, such as `trust`, are left out."""
    return {name: recipe[key] for name, key in KEYS.items() if key in recipe}


def code_in(name: str, recipe: object) -> list[str]:
    """Returns what using a stored option would import."""
    return foreign_code(recipe) if name in options_with(Trait.CODE) else []


def with_stored_options(policy: Path, options: PolicyOptions, trust: bool) -> PolicyOptions:
    """Adds the options that were saved beside a policy, where the user has not set them."""
    file = beside(policy, OPTIONS_FILE)
    if not os.path.isfile(file):
        return options
    with reading(file, "Restore the file, or delete it and give the policy's options yourself."):
        recipe = parse_json(read_bytes(file, MIB))
        if not isinstance(recipe, dict):
            raise FormatError("it does not hold a mapping of options")
        if unknown := sorted(recipe.keys() - KEYS.values()):
            raise FormatError(f"it has the key {shorten(unknown[0])!r}, which is no option")
        stored = {
            name: _usable(name, value, policy, trust)
            for name, value in options_in(recipe).items()
            if name not in options.model_fields_set
        }
        try:
            return PolicyOptions(**stored).over(options)
        except SettingsError as error:
            raise FormatError(str(error).removesuffix(".")) from None


def beside(policy: Path, ending: str) -> Path:
    """Returns the path of a file that is named after a policy's."""
    return policy.parent / f"{policy.stem}{ending}"


def _usable(name: str, recipe: object, policy: Path, trust: bool) -> Any:
    if is_lost(recipe) or code_in(name, recipe):
        if not trust:
            raise InputError(
                f"{policy} was saved with its `{name}`, and using that runs code which "
                f"{beside(policy, OPTIONS_FILE).name} names. If you trust the folder, set `trust`. "
                f"Or give `{name}` yourself."
            )
        if is_lost(recipe):
            return _stored_object(name, beside(policy, OBJECTS_FILE))
    if name in ("normalizer", "side_files") and isinstance(recipe, str) and recipe != "none":
        return policy.parent / recipe
    return restored(recipe)


def _stored_object(name: str, file: Path) -> Any:
    try:
        return pickle.loads(read_bytes(file, MAX_ARCHIVE_BYTES))[name]
    except Exception as error:
        raise InputError(
            f"Cannot load the `{name}` in {file}: {describe(error)}. Give `{name}` yourself."
        ) from error


def options_file(options: PolicyOptions, names: Collection[str]) -> tuple[bytes, dict[str, Any]]:
    """Returns the content of an options file, and the options that it has to leave to a pickle."""
    recipe = options_recipe(options, set(names) - set(options_with(Trait.PER_RUN)))
    for name, value in options.changed_options().items():
        if isinstance(value, Path) and KEYS[name] in recipe:
            recipe[KEYS[name]] = value.as_posix()  # It may be relative to the policy's folder.
    lost = {name: getattr(options, name) for name, v in options_in(recipe).items() if is_lost(v)}
    return (json.dumps(recipe, indent=2).encode() if recipe else b""), lost
