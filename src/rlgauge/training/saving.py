"""A policy as files that `evaluate` loads, and as its own framework does where that can be."""

import io
import json
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.pytorch.files import hold
from rlgauge.policies.pytorch.owned import is_module
from rlgauge.suite.specs import PolicySpec
from rlgauge.training.copying import pack

_STEM = "policy"


@dataclass(frozen=True)
class Saved:
    """Some files by their relative paths, and which of them (or which folder) is the policy."""

    main: str
    files: Mapping[str, bytes]

    def write(self, folder: Path) -> Path:
        """Writes them, and returns the policy's path."""
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder / self.main


def find_saved(folder: Path) -> Path | None:
    """Returns the path of the policy that was written to a folder."""
    return max(folder.glob(f"{_STEM}*"), key=lambda p: (p.stem == _STEM, p.is_file()), default=None)


def save(spec: PolicySpec, loaded: LoadedPolicy) -> Saved:
    """Returns a policy as it stands now."""
    source, kind = spec.source, loaded.identity["kind"]
    if loaded.path:
        saved = _copied(loaded.path)
    elif kind == "sb3" and hasattr(source, "policy"):
        source.save(content := io.BytesIO())
        saved = _one(".zip", content.getvalue())
    elif kind == "rllib":
        from rlgauge.policies.rllib.parts import from_live

        saved = _one(".pkl", cloudpickle.dumps(from_live(source)))
    elif isinstance(source, np.ndarray):
        np.save(content := io.BytesIO(), source)
        saved = _one(".npy", content.getvalue())
    elif remake := hold(source).remake:
        saved = _one(".pt", remake.args[0])  # type: ignore[attr-defined]
    elif is_module(source):
        from rlgauge.policies.pytorch.files import saved_module

        saved = _one(".pt", saved_module(source))
    else:
        saved = _one(".pkl", pack(source).content)
    return Saved(saved.main, {**saved.files, **_side_files(spec, loaded)})


def _one(suffix: str, content: bytes) -> Saved:
    return Saved(_STEM + suffix, {_STEM + suffix: content})


def _copied(path: Path) -> Saved:
    if not os.path.isdir(path):
        return _one(path.suffix, path.read_bytes())
    files = (file for file in path.rglob("*") if file.is_file())
    return Saved(
        _STEM, {f"{_STEM}/{f.relative_to(path).as_posix()}": f.read_bytes() for f in files}
    )


def _side_files(spec: PolicySpec, loaded: LoadedPolicy) -> dict[str, bytes]:
    """Names them so that they are found beside an SB3 checkpoint."""
    files, normalizer = {}, spec.normalizer
    if "normalizer" in loaded.files:
        normalizer = Path(loaded.files["normalizer"])
    elif normalizer is None and hasattr(spec.source, "get_vec_normalize_env"):
        normalizer = spec.source.get_vec_normalize_env()
    if normalizer:
        content = (
            normalizer.read_bytes() if isinstance(normalizer, Path) else pickle.dumps(normalizer)
        )
        files[f"{_STEM}_vecnormalize.pkl"] = content
    if "config" in loaded.files:
        files[f"{_STEM}/config.yml"] = Path(loaded.files["config"]).read_bytes()
        return files
    config: dict[str, Any] = {}
    for piece in loaded.identity.get("adapter") or ():
        if piece.get("name") == "FrameStack":
            config["frame_stack"] = piece["size"]
        elif piece.get("name") == "AtariWrapper":
            config["env_wrapper"] = [
                {"stable_baselines3.common.atari_wrappers.AtariWrapper": piece["kwargs"]}
            ]
    return files | ({f"{_STEM}/config.yml": json.dumps(config).encode()} if config else {})
