"""A policy as files that `evaluate` loads with no further options."""

import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlgauge.core.errors import InputError
from rlgauge.core.identity.recipes import is_lost, restored
from rlgauge.policies.adapters.normalizers import load_normalizers, normalizers_as_json
from rlgauge.policies.protocol import LoadedPolicy, PolicyFiles
from rlgauge.policies.stored_options import (
    OBJECTS_FILE,
    OPTIONS_FILE,
    beside,
    code_in,
    option_recipe,
    options_file,
    options_in,
)
from rlgauge.suite.policy_options import PolicyOptions
from rlgauge.training.copying import pack

_STEM = "policy"


def find_saved(folder: Path) -> Path | None:
    """Returns the path of the policy that was written to a folder."""
    return max(folder.glob(f"{_STEM}*"), key=lambda p: (p.stem == _STEM, p.is_file()), default=None)


def save(source: object, loaded: LoadedPolicy) -> PolicyFiles:
    """Returns a policy as it stands now, with its side files and its options."""
    if loaded.path:
        saved = _copied(loaded.path)
    else:
        saved = loaded.save() if loaded.save else _one(".pkl", pack(source))
    files = dict(saved.files)
    changes = {"side_files": None, **saved.options}
    if not loaded.path:
        changes["loader"] = None
    if config := loaded.files.get("config"):
        files[f"{_STEM}/config.yml"] = Path(config).read_bytes()
    normalizer = changes.get("normalizer", loaded.options.normalizer)
    normalizer = Path(loaded.files["normalizer"]) if "normalizer" in loaded.files else normalizer
    if normalizer is not None and normalizer is not False and "normalizer" in loaded.uses:
        name, content = _normalizer_file(normalizer)
        files[name] = content
        changes["normalizer"] = Path(name)
    recipe, objects = options_file(loaded.options.model_copy(update=changes), loaded.uses)
    if recipe:
        files[_STEM + OPTIONS_FILE] = recipe
    if objects:
        files[_STEM + OBJECTS_FILE] = pack(objects)
    return PolicyFiles(saved.main, files)


def _one(suffix: str, content: bytes) -> PolicyFiles:
    return PolicyFiles(_STEM + suffix, {_STEM + suffix: content})


def _copied(path: Path) -> PolicyFiles:
    if not os.path.isdir(path):
        return _one(path.suffix, path.read_bytes())
    files = (file for file in path.rglob("*") if file.is_file())
    return PolicyFiles(
        _STEM, {f"{_STEM}/{f.relative_to(path).as_posix()}": f.read_bytes() for f in files}
    )


def _normalizer_file(normalizer: object) -> tuple[str, bytes]:
    if isinstance(normalizer, Path) and normalizer.suffix == ".pkl":
        return f"{_STEM}_vecnormalize.pkl", normalizer.read_bytes()
    if hasattr(type(normalizer), "normalize_obs"):
        return f"{_STEM}_vecnormalize.pkl", pickle.dumps(normalizer)
    return f"{_STEM}_normalizer.json", normalizers_as_json(load_normalizers(normalizer)[0])


def kept_recipe(path: Path, recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the recipe of a snapshot that was kept, less all that its own files now say."""
    own = {"source", "side_files", "weights_key"}
    if recipe.get("normalizer") is not False:
        own.add("normalizer")
    has_options = os.path.isfile(beside(path, OPTIONS_FILE))
    rest = {
        key: value
        for key, value in recipe.items()
        if key not in own and not (has_options and (is_lost(value) or key == "loader"))
    }
    # A snapshot that is no network has no other way to find the normalizer that lies beside it.
    if not has_options and os.path.isfile(normalizer := beside(path, "_vecnormalize.pkl")):
        rest["normalizer"] = str(normalizer)
    return {**rest, "source": str(path)}


def kept_options(
    path: Path, recipe: Mapping[str, Any], current: PolicyOptions, trust: bool
) -> dict[str, Any]:
    """Returns the options with which a snapshot from before a restart was evaluated.

    Args:
        path: Its file.
        recipe: What the run folder says about it.
        current: Those of the latest snapshot. Code that the user has given there needs no `trust`.
        trust: Whether other code that the folder names may run.
    """
    options = options_in(kept_recipe(path, recipe))
    for name, stored in options_in(recipe).items():
        is_code = is_lost(stored) or code_in(name, stored)
        if (
            is_code
            and name != "normalizer"
            and option_recipe(name, getattr(current, name)) == stored
        ):
            options[name] = getattr(current, name)
        elif name in options and is_code and (is_lost(options[name]) or not trust):
            if name != "normalizer":
                raise InputError(
                    f"It was evaluated with a `{name}` that this tracker has not been given. Give "
                    "the same again, or set `trust` if the folder names it."
                )
        elif name in options:
            options[name] = restored(options[name])
    return options
