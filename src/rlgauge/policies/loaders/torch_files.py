"""A whole object that torch or `pickle` wrote. What it holds is looked at before anything runs."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rlgauge.core.errors import InputError, describe, require
from rlgauge.core.identity.hashing import content_hash
from rlgauge.formats.files import Archive, FormatError, reading
from rlgauge.formats.pickles import PickledCall
from rlgauge.formats.torch_weights import LEGACY_START, read_outline
from rlgauge.formats.trusted_pickles import run_pickle
from rlgauge.policies.inference.pytorch.serialization import read_program, read_saved, read_script
from rlgauge.policies.protocol import LoadedPolicy, Source
from rlgauge.policies.registry import load_object
from rlgauge.policies.running.user_object import UserObject
from rlgauge.suite.policy_options import PolicyOptions

patterns = ("*.pt2", "*.pt", "*.pth", "policy.pkl")
_SUFFIXES = (".pt", ".pth", ".pt2", ".ckpt", ".jit", ".torchscript", ".pkl", ".pickle")


def accepts(source: Source, options: PolicyOptions) -> bool:
    """Goes by the members of a zip, since people name their files as they like, or the suffix."""
    is_archive = any(name.endswith(("/data.pkl", "/archive_format")) for name in source.members)
    return is_archive or source.suffix in _SUFFIXES


def load(source: Source, options: PolicyOptions) -> LoadedPolicy:
    """Loads the object in the file, which travels to workers as the file's content."""
    path = source.path
    assert path
    with reading(path, "Give a whole file that torch or pickle wrote."):
        kind, read = _kind_of(source)
    if not source.trust:
        raise InputError(
            f"{path} is {kind}, and loading that runs code from the file. If you trust it, set "
            "`trust`."
        )
    if read is not run_pickle:
        require("torch", "torch", f"Loading {path.name}")
    remake = functools.partial(read, source.content)
    try:
        value = remake()
    except Exception as error:
        missing = isinstance(error, ImportError | AttributeError)
        remedy = "Its classes must be importable as they were" if missing else "It may be damaged"
        raise InputError(
            f"Cannot load {path}: {describe(error)}\n{remedy}. Or make the policy in a function of "
            "your own, and name that as file.py:make()."
        ) from error
    loaded = load_object(UserObject(value, remake), str(path), options)
    identity = {**loaded.identity, "sha256": content_hash(source.content)}
    return replace(loaded, identity=identity, name="", save=None)


def _kind_of(source: Source) -> tuple[str, Callable[[bytes], Any]]:
    content = source.content
    if content.startswith(b"PK"):
        names = Archive(content).names
        if any(name.endswith("/archive_format") for name in names):
            return "an exported program", read_program
        if any(name.endswith("/constants.pkl") for name in names):
            return "TorchScript", read_script
        if not any(name.endswith("/data.pkl") for name in names):
            raise FormatError("it is a zip archive, but not one of torch's")
    elif not content.startswith(b"\x80"):
        raise FormatError("it is neither torch's nor a pickle" if content else "it is empty")
    with suppress(FormatError):  # It may be past the passive reader's limits, and still be sound.
        record = read_outline(content)
        if isinstance(record, PickledCall) and record.name.endswith(".VecNormalize"):
            raise InputError(
                f"{source.path} is a VecNormalize. Give the model's .zip, and this as `normalizer`."
            )
    return "a pickle", read_saved if content.startswith((b"PK", LEGACY_START)) else run_pickle
