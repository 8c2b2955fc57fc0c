"""The files that torch and `pickle` write. What they hold is looked at before anything is run."""

import functools
import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlgauge.core.errors import BARE_WEIGHTS, InputError, describe, holds_tensors, require
from rlgauge.formats.files import MIB, Archive, FormatError
from rlgauge.formats.pickles import Call, mapping_of, read_pickle
from rlgauge.policies.held import Held

TORCH_SUFFIXES = (".pt", ".pth", ".pt2", ".ckpt", ".jit", ".torchscript", ".safetensors")
PICKLE_SUFFIXES = (".pkl", ".pickle")
_LEGACY_START = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
#: Pickles that people take for a policy, and what to give instead.
_MISTAKEN = {"VecNormalize": "a VecNormalize. Give the model's .zip, and this as `normalizer`."}


def is_torch_archive(names: list[str]) -> bool:
    """Whether a zip's members are those of one of torch's files."""
    return any(name.endswith(("/data.pkl", "/archive_format")) for name in names)


def open_file(path: Path, content: bytes, trust: bool) -> Held:
    """Returns the object in a file, which travels as the file's content."""
    if path.suffix == ".safetensors":
        raise InputError(f"{path} is {BARE_WEIGHTS}")
    kind, read = _kind_of(path, content)
    if not trust:
        raise InputError(
            f"{path} is {kind}, and loading that runs code from the file. If you trust it, set "
            "`trust`."
        )
    if read is not pickle.loads:
        require("torch", "torch", f"Loading {path.name}")
    remake = functools.partial(read, content)
    try:
        value = remake()
    except Exception as error:
        missing = isinstance(error, ImportError | AttributeError)
        remedy = "Its classes must be importable as they were" if missing else "It may be damaged"
        raise InputError(
            f"Cannot load {path}: {describe(error)}\n{remedy}. Or make the policy in a function of "
            "your own, and name that as file.py:make()."
        ) from error
    if holds_tensors(value):
        raise InputError(f"{path} is {BARE_WEIGHTS}")
    return Held(value, remake)


def _kind_of(path: Path, content: bytes) -> tuple[str, Callable[[bytes], Any]]:
    pickled = io.BytesIO(content)
    read: Callable[[bytes], Any] = pickle.loads
    if content.startswith(b"PK"):
        archive = Archive(content)
        if not is_torch_archive(archive.names):
            raise FormatError("it is a zip archive, but not one of torch's")
        if any(name.endswith("/archive_format") for name in archive.names):
            return "an exported program", _read_program
        if any(name.endswith("/constants.pkl") for name in archive.names):
            return "TorchScript", _read_script
        name = next(name for name in archive.names if name.endswith("/data.pkl"))
        pickled, read = io.BytesIO(archive.read(name, 256 * MIB)), _read_saved
    elif content.startswith(_LEGACY_START):
        read = _read_saved
        for _ in range(3):  # The magic number, the protocol and the system come first.
            read_pickle(pickled)
    elif not content.startswith(b"\x80"):
        raise FormatError("it is empty" if not content else "it is neither torch's nor a pickle")
    with suppress(FormatError):  # It may be past the passive reader's limits, and still be sound.
        record = read_pickle(pickled)
        if _holds_weights(record):
            raise InputError(f"{path} is {BARE_WEIGHTS}")
        if isinstance(record, Call) and (what := _MISTAKEN.get(record.name.rpartition(".")[2])):
            raise InputError(f"{path} is {what}")
    return "a pickle", read


def _holds_weights(record: Any, depth: int = 3) -> bool:
    items = (mapping_of(record) or {}).values() if depth else ()
    return any(
        (isinstance(item, Call) and "._rebuild_" in item.name) or _holds_weights(item, depth - 1)
        for item in items
    )


def _read_saved(content: bytes) -> Any:
    import torch

    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)


def _read_script(content: bytes) -> Any:
    import torch

    return torch.jit.load(io.BytesIO(content), map_location="cpu")


def _read_program(content: bytes) -> Any:
    import torch

    return torch.export.load(io.BytesIO(content))


def saved_module(module: Any) -> bytes:
    """Returns what `torch.save` writes, with the classes of `__main__` included."""
    import cloudpickle
    import torch

    torch.save(module, content := io.BytesIO(), pickle_module=cloudpickle)
    return content.getvalue()


def is_program(value: object) -> bool:
    """Whether a value is what `torch.export.export` returns."""
    return type(value).__name__ == "ExportedProgram"


def hold(value: Any) -> Held:
    """Holds a live object. torch's compiled ones refuse to be pickled, and travel as its files."""
    if not (is_program(value) or hasattr(value, "_c")):
        return Held(value)
    import torch

    saver, read = (torch.export, _read_program) if is_program(value) else (torch.jit, _read_script)
    saver.save(value, content := io.BytesIO())
    return Held(value, functools.partial(read, content.getvalue()))
