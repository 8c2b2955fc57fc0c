"""A state dict or a checkpoint that `torch.save` wrote, read without torch.

Since torch 1.6 the file is a zip of one pickle and a raw buffer per storage. Before, it was five
pickles in a row, followed by the buffers, each behind its count of elements.
"""

import functools
import io
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgauge.formats.arrays import is_data_name, shape_of
from rlgauge.formats.files import MAX_ARCHIVE_BYTES, MAX_DEPTH, MIB, Archive, FormatError, too_deep
from rlgauge.formats.pickles import (
    MAX_INSTRUCTIONS,
    Persistent,
    PickledCall,
    attributes_of,
    mapping_of,
    read_pickle,
)

_DTYPES = {
    "torch.DoubleStorage": "<f8",
    "torch.FloatStorage": "<f4",
    "torch.HalfStorage": "<f2",
    "torch.BFloat16Storage": "<u2",  # NumPy has no such type, so these are widened.
    "torch.LongStorage": "<i8",
    "torch.IntStorage": "<i4",
    "torch.ShortStorage": "<i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
}
LEGACY_START = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_TENSOR_NAMES = re.compile(r"torch\.(_utils\._rebuild_(tensor_v2|parameter)|\w+Storage)")


def is_torch_file(content: bytes) -> bool:
    """Whether some content starts as that of `torch.save` does."""
    return content.startswith((b"PK", LEGACY_START))


def read_state_dict(content: bytes) -> dict[str, NDArray[Any]]:
    """Returns the tensors by name, as read-only arrays, whatever device they were saved from."""
    state = _read(content, _allowed)
    is_state = isinstance(state, dict) and all(isinstance(name, str) for name in state)
    if not (is_state and all(isinstance(value, np.ndarray) for value in state.values())):
        raise FormatError("its weights are not a state dict")
    return state  # type: ignore[no-any-return]


def read_checkpoint_values(content: bytes) -> Any:
    """Returns nested dicts and lists with arrays for tensors. Other objects stay passive."""
    return _read(content, None)


def read_outline(content: bytes) -> Any:
    """Returns the passive record of what a file holds, without reading any weights."""
    if content.startswith(b"PK"):
        archive = Archive(content)
        name = next((name for name in archive.names if name.endswith("/data.pkl")), "data.pkl")
        return read_pickle(archive.read(name, 256 * MIB))
    stream = io.BytesIO(content)
    for _ in range(3 if content.startswith(LEGACY_START) else 0):
        read_pickle(stream)  # The magic number, the protocol and the system come first.
    return read_pickle(stream)


def is_tensor(record: object) -> bool:
    """Whether a passive record stands for a tensor."""
    return isinstance(record, PickledCall) and record.name.startswith("torch._utils._rebuild_")


def _read(content: bytes, allowed: Callable[[str], bool] | None) -> Any:
    try:
        record, buffer_of = (_open_zip if content[:2] == b"PK" else _open_legacy)(content, allowed)
        arrays: list[NDArray[Any]] = []

        def array(tensor: PickledCall) -> NDArray[Any]:
            arrays.append(_array(tensor, buffer_of))
            return arrays[-1]

        values = _with_tensors(record, array, itertools.count())
    except FormatError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
        raise FormatError("its weights are damaged") from None
    # Tensors may overlap, so they can be far larger than the file.
    if sum(array.nbytes for array in arrays) > 4 * MAX_ARCHIVE_BYTES:
        raise FormatError("its weights are larger than the limit")
    return values


def _allowed(path: str) -> bool:
    return is_data_name(path) or _TENSOR_NAMES.fullmatch(path) is not None


def _with_tensors(
    record: Any, convert: Callable[[PickledCall], Any], visits: Iterator[int], depth: int = 0
) -> Any:
    """Copies a record with each tensor converted. A pickle's containers may repeat or loop."""
    if next(visits) > MAX_INSTRUCTIONS or depth > MAX_DEPTH:
        raise too_deep()

    def below(value: object) -> Any:
        return _with_tensors(value, convert, visits, depth + 1)

    if is_tensor(record):
        return convert(record.args[0] if "_rebuild_parameter" in record.name else record)
    if (items := mapping_of(record)) is not None:
        return {key: below(value) for key, value in items.items()}
    if isinstance(record, PickledCall) and attributes_of(record):
        return PickledCall(record.name, record.args, below(record.state))
    return list(map(below, record)) if isinstance(record, list | tuple) else record


def _storage(tensor: PickledCall) -> tuple[str, np.dtype[Any]]:
    """Returns the key and the type of a tensor's storage."""
    storage = tensor.args[0]
    if not (tensor.name.endswith("_rebuild_tensor_v2") and isinstance(storage, Persistent)):
        raise TypeError
    _, kind, key, *_ = storage.key
    if kind.path not in _DTYPES:
        raise FormatError(f"its weights are of the type {kind.path}, which is not read")
    if not isinstance(key, str):
        raise TypeError
    return key, np.dtype(_DTYPES[kind.path])


def _open_zip(content: bytes, allowed: Any) -> tuple[Any, Callable[[str], bytes]]:
    archive = Archive(content)
    root = archive.names[0].partition("/")[0]
    if f"{root}/byteorder" in archive.names and archive.read(f"{root}/byteorder") != b"little":
        raise FormatError("its weights were saved on a big-endian machine")
    record = read_pickle(archive.read(f"{root}/data.pkl"), allowed)
    return record, functools.cache(lambda key: archive.read(f"{root}/data/{key}"))


def _open_legacy(content: bytes, allowed: Any) -> tuple[Any, Callable[[str], bytes]]:
    stream = io.BytesIO(content)
    if read_pickle(stream, _allowed) != _LEGACY_MAGIC:
        raise FormatError("its weights were not saved by torch")
    _protocol, _system, record, keys = (read_pickle(stream, allowed) for _ in range(4))
    dtypes: dict[str, np.dtype[Any]] = {}
    _with_tensors(record, lambda tensor: dtypes.update([_storage(tensor)]), itertools.count())
    buffers = {}
    for key in keys:
        if not isinstance(key, str):
            raise TypeError
        count = int.from_bytes(stream.read(8), "little")
        buffers[key] = stream.read(count * dtypes[key].itemsize)
    return record, buffers.__getitem__


def _array(tensor: PickledCall, buffer_of: Callable[[str], bytes]) -> NDArray[Any]:
    key, dtype = _storage(tensor)
    buffer = buffer_of(key)
    (offset,), shape, strides = map(shape_of, [tensor.args[1:2], *tensor.args[2:4]])
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if 0 not in shape and max(last + 1, math.prod(shape)) * dtype.itemsize > len(buffer):
        raise FormatError("its weights are cut off")
    byte_strides = [stride * dtype.itemsize for stride in strides]
    array: NDArray[Any] = np.ndarray(shape, dtype, buffer, offset * dtype.itemsize, byte_strides)
    is_bfloat = dtype == np.uint16
    return np.asarray(array.astype(np.uint32) << 16).view(np.float32) if is_bfloat else array
