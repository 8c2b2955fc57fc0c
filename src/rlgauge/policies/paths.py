"""Finds the right loader for a file or a folder."""

import os
import re
from dataclasses import replace
from pathlib import Path

from rlgauge.core.errors import InputError, require, suggest
from rlgauge.core.identity import content_hash
from rlgauge.core.paths import user_path
from rlgauge.formats.arrays import read_npy
from rlgauge.formats.files import MAX_ARCHIVE_BYTES, Archive, read_bytes, reading
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.objects import load_object
from rlgauge.policies.onnx_files import load_onnx
from rlgauge.policies.pytorch import files
from rlgauge.policies.rllib import layout
from rlgauge.policies.sb3.loader import REMEDY, load_checkpoint
from rlgauge.policies.tables import load_table
from rlgauge.suite.specs import PolicySpec

#: What is looked for in a folder, in this order.
SUFFIXES = (".zip", ".onnx", ".pt2", ".pt", ".pth", ".npy")


def load_path(text: str, spec: PolicySpec, trust: bool) -> LoadedPolicy:
    """Loads the policy at a path."""
    path = _policy_path(text)
    loaded = _load(path, spec, trust)
    path = Path(os.path.abspath(path))  # noqa: PTH100 - A link may lead to a file without a name.
    name = loaded.name if loaded.identity["kind"] == "sb3" else ""
    name = name or (path.name if path.is_dir() else path.stem)
    return replace(loaded, name=name, source=str(path), path=path)


def _load(path: Path, spec: PolicySpec, trust: bool) -> LoadedPolicy:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _load_rllib(path, spec, trust)
    if suffix == ".onnx":
        return load_onnx(path, spec)
    if suffix == ".npy":
        return load_table(read_npy(path), spec)
    is_torchs = suffix in (*files.TORCH_SUFFIXES, *files.PICKLE_SUFFIXES)
    with reading(path, "Give a whole file that torch or pickle wrote." if is_torchs else REMEDY):
        content = read_bytes(path, MAX_ARCHIVE_BYTES)
        if content.startswith(b"PK"):  # People name their files as they like.
            is_torchs = files.is_torch_archive(Archive(content).names)
        held = files.open_file(path, content, trust) if is_torchs else None
    if held is None:
        return load_checkpoint(path, content, spec, trust)
    loaded = load_object(held, str(path), spec)
    return replace(loaded, identity={**loaded.identity, "sha256": content_hash(content)})


def _load_rllib(folder: Path, spec: PolicySpec, trust: bool) -> LoadedPolicy:
    layout.require_new_stack(folder)
    if not trust:
        raise InputError(
            f"{folder} is an RLlib checkpoint, which is made of pickles, and loading those runs "
            "code from them. If you trust it, set `trust`."
        )
    for module in ("ray", "tree", "torch"):
        require(module, "'rlgauge[rllib]'", "An RLlib checkpoint")
    from rlgauge.policies.rllib.loader import load_rllib

    return load_rllib(folder, spec)


def _policy_path(text: str) -> Path:
    path = user_path(text)
    # SB3's `load` takes a path without its suffix, so people write it that way.
    if os.path.isfile(zipped := f"{path}.zip") and not os.path.isfile(path):
        return Path(zipped)
    if not os.path.exists(path):
        if re.fullmatch(r"[\w/]+-v\d+", text):
            raise InputError(
                f"There is no file {text}. If that is the environment, give it as --env."
            )
        beside = os.listdir(path.parent) if os.path.isdir(path.parent) else []  # noqa: PTH208
        raise InputError(
            f"There is no file {text}.{suggest(path.name, ['random', *beside])} A policy is a "
            "checkpoint's path, 'random', module:object or file.py:object."
        )
    if path.suffix == ".py":
        raise InputError(f"{path} is code, so name the policy in it too, as in {path}:policy.")
    if path.suffix.lower() in (".csv", ".json", ".jsonl", ".parquet", ".yaml", ".yml"):
        raise InputError(
            f"{path} is a table or settings. Give a policy, such as a .zip or .onnx file."
        )
    if os.path.isfile(path / "episodes.parquet"):
        raise InputError(f"{path} is a run folder, and no policy. `rlgauge show` prints it.")
    if not path.is_dir() or layout.is_checkpoint(path):
        return path
    found = next(filter(None, (sorted(path.glob(f"*{suffix}")) for suffix in SUFFIXES)), [])
    found = [file for file in found if file.name != "train_eval_metrics.zip"]
    # In a Zoo folder, the final model is the one that is named like its side files' folder.
    final = [file for file in found if file.with_suffix("").is_dir()] or found
    if len(final) != 1:
        raise InputError(
            f"The folder {path} holds {len(final)} checkpoints. Name the file to evaluate, or "
            f"several with a pattern such as {path / '*.zip'}."
        )
    return final[0]
