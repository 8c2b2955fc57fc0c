"""The RL Zoo's `config.yml` and `args.yml`: how an agent was trained, and on what."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlgauge.core.errors import InputError
from rlgauge.core.identity.hashing import is_in_memory, plain
from rlgauge.core.text import shorten
from rlgauge.formats.files import FormatError, reading
from rlgauge.formats.yaml_files import Tagged, read_yaml
from rlgauge.policies.protocol import TrainingEnv

#: A module before a colon would be imported, and a side file may not ask for that.
_PLAIN_ID = re.compile(r"(?:[\w-]+/)?[\w.-]+")
_MAX_FRAME_STACK = 1024
_REMEDY = "Restore the file as the RL Zoo wrote it."


@dataclass(frozen=True)
class ZooRecord:
    """What a Zoo folder says about an agent. Without such a folder, nothing.

    Attributes:
        config: The path of `config.yml`, if there is one.
        normalizes: Whether observations were normalized. None if that is not recorded.
        wrappers: The dotted names and arguments of its wrappers, innermost first.
        frame_stack: How many observations were stacked, after normalizing.
        algorithm: Such as "ppo".
        env: The environment.
    """

    config: Path | None = None
    normalizes: bool | None = None
    wrappers: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    frame_stack: int = 1
    algorithm: str | None = None
    env: TrainingEnv | None = None


def find_zoo_folder(checkpoint: Path) -> Path | None:
    """Returns the folder of a checkpoint's Zoo files.

    The Zoo names it after the environment, as it does the final model. Its other checkpoints,
    such as best_model.zip, share that folder. On the Hugging Face Hub the files lie beside the zip.
    """
    own = checkpoint.with_suffix("")
    if any((own / name).is_file() for name in ("config.yml", "args.yml", "vecnormalize.pkl")):
        return own
    if _has_both(checkpoint.parent):
        return checkpoint.parent
    if re.fullmatch(r"best_model|.*_\d+_steps", checkpoint.stem):
        folders = [file.parent for file in checkpoint.parent.glob("*/args.yml")]
        if len(folders) == 1 and _has_both(folders[0]):
            return folders[0]
    return None


def _has_both(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("config.yml", "args.yml"))


def read_zoo_folder(folder: Path) -> ZooRecord:
    """Reads whichever of the files are there. Text that the Zoo would `eval` is only searched."""
    config_path, args_path = folder / "config.yml", folder / "args.yml"
    with reading(args_path, _REMEDY):
        args = _mapping(args_path)
    with reading(config_path, _REMEDY):
        config = _mapping(config_path)
        stack = config.get("frame_stack") or 1
        if not (isinstance(stack, int) and 0 < stack <= _MAX_FRAME_STACK):
            raise FormatError(f"its frame_stack is not a number from 1 to {_MAX_FRAME_STACK:,}")
        if unknown := [
            n for n, _ in _wrappers(config.get("vec_env_wrapper")) if "Monitor" not in n
        ]:
            raise InputError(
                f"{config_path} says that the policy was trained behind {unknown[0]}, a wrapper of "
                "vector environments, which cannot be applied to single ones. Give its equivalent "
                "in `policy_wrappers`, and a `side_files` folder without that entry."
            )
        wrappers = _wrappers(config.get("env_wrapper"))
    env_id, algorithm = args.get("env"), args.get("algo")
    kwargs = args.get("env_kwargs") or config.get("env_kwargs") or {}
    env = None
    if isinstance(env_id, str) and _PLAIN_ID.fullmatch(env_id) and _is_data(kwargs):
        env = TrainingEnv(env_id, {k: v for k, v in kwargs.items() if k != "render_mode"})
    return ZooRecord(
        config_path if config else None,
        # Only in a whole config, which always has n_timesteps, does silence mean no.
        _normalizes(config.get("normalize"))
        if {"normalize", "n_timesteps"} & config.keys()
        else None,
        wrappers,
        stack,
        algorithm if isinstance(algorithm, str) else None,
        env,
    )


def _mapping(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    content = read_yaml(path).value
    if not isinstance(content, dict):
        raise FormatError("it does not hold a mapping of settings")
    return content


def _is_data(kwargs: object) -> bool:
    named = isinstance(kwargs, dict) and all(isinstance(key, str) for key in kwargs)
    return named and not is_in_memory(plain(kwargs))


def _normalizes(setting: object) -> bool:
    if isinstance(setting, str):
        return not re.search(r"norm_obs['\"]?\s*[=:]\s*False|^\s*False\s*$", setting)
    if isinstance(setting, Mapping) and setting:
        return bool(setting.get("norm_obs", True))
    return bool(setting)


def _wrappers(setting: Any) -> list[tuple[str, dict[str, Any]]]:
    wrappers = []
    for entry in setting if isinstance(setting, list) else [setting] if setting else []:
        is_call = isinstance(entry, dict) and len(entry) == 1
        name, kwargs = next(iter(entry.items())) if is_call else (entry, None)
        if isinstance(name, Tagged):  # The Zoo also takes the class itself.
            name = name.tag.removeprefix("python/name:")
        if not (isinstance(name, str) and _is_data(kwargs or {})):
            raise FormatError(f"its wrapper {shorten(repr(entry))} is not a name with plain values")
        wrappers.append((name, kwargs or {}))
    return wrappers
