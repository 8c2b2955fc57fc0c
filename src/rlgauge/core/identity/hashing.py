"""Hashes that say whether two policies, or two conditions, are the same.

A description is plain JSON. It is stored in the run folder beside its hash.
"""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

_IN_MEMORY = "<in memory>"
_MODEL_SUFFIXES = (
    *(".ckpt", ".npy", ".npz", ".onnx", ".pkl", ".pt", ".pth", ".safetensors", ".zip"),
    *(".mjcf", ".urdf", ".xml"),
)


def content_hash(content: bytes) -> str:
    """Returns the SHA-256 of a file's content."""
    return hashlib.sha256(content).hexdigest()


def name_of(value: object) -> str:
    """Returns a function's or class's name, or that of an object's class."""
    value = getattr(value, "func", value)  # A functools.partial goes by what it wraps.
    name = getattr(value, "__name__", None)
    return name.strip("<>") if isinstance(name, str) else type(value).__name__


def in_memory(value: object) -> dict[str, str]:
    """Describes an object whose content cannot be hashed."""
    return {_IN_MEMORY: name_of(value)}


def plain(value: object) -> Any:
    """Describes a setting's value in strict JSON."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return {"array": f"{value.dtype}{value.shape}", "sha256": content_hash(value.tobytes())}
    return in_memory(value)


def model_files(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns an identity's entry for the weights and models that some arguments name, if any.

    Other files are left out, since an argument may as well name a log that every run changes.
    """

    def paths(value: Any) -> list[str]:
        if isinstance(value, dict | list):
            return [
                p
                for item in (value.values() if isinstance(value, dict) else value)
                for p in paths(item)
            ]
        is_model = isinstance(value, str) and value.lower().endswith(_MODEL_SUFFIXES)
        return [value] if is_model and os.path.isfile(value) else []

    hashes = []
    for path in paths(plain(arguments)):
        with suppress(OSError):
            hashes.append(file_hash(path))
    return {"files": hashes} if hashes else {}


def file_hash(path: str | os.PathLike[str]) -> str:
    """Returns the SHA-256 of a file that may not fit in memory."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:  # noqa: PTH123
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def is_in_memory(description: object) -> bool:
    """Whether any part of a description stands for an object that could not be hashed."""
    if isinstance(description, dict):
        return _IN_MEMORY in description or any(map(is_in_memory, description.values()))
    return isinstance(description, list) and any(map(is_in_memory, description))


def identify(description: Mapping[str, Any], version: str | None) -> str:
    """Returns the hash of a description.

    Settings that are unset are left out, so a release can add one without changing old hashes.
    With an object in memory, the hash repeats only under a `version`.
    """
    content = {key: value for key, value in description.items() if value not in (None, [], {})}
    if is_in_memory(content):
        content["version"] = uuid.uuid4().hex if version is None else version
    return content_hash(json.dumps(content, sort_keys=True, allow_nan=False).encode())[:32]


class IdentityHasher:
    """Hashes the policies, or the conditions, of one run.

    Equal hashes share their rows. A description does not cover all that the user's code may depend
    on, such as a closure or a file beside it, so it is not enough to make two things one.
    """

    def __init__(self) -> None:
        self._origins: dict[str, list[Hashable]] = {}

    def __call__(
        self,
        description: Mapping[str, Any],
        version: str | None,
        name: str | None,
        origin: Hashable,
    ) -> str:
        """Returns a hash that nothing of another origin in this run has.

        Args:
            description: What to hash.
            version: The user's, for objects in memory.
            name: The user's. It counts for objects in memory, since several may share a version.
            origin: Where the user's code in it comes from.
        """
        if is_in_memory(description):
            description, origin = {**description, "name": name}, object()
        key = identify(description, version)
        origins = self._origins.setdefault(key, [])
        if origin not in origins:
            origins.append(origin)
        rank = origins.index(origin)
        return identify({"hash": key, "rank": rank}, None) if rank else key
