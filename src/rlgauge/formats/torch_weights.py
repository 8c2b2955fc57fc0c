"""A state dict that `torch.save` wrote, read without torch.

Since torch 1.6 the file is a zip of one pickle and a raw buffer per storage. Before, it was five
pickles in a row, followed by the buffers, each behind its count of elements.
"""

import io
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgauge.formats.arrays import is_data_name, shape_of
from rlgauge.formats.files import MAX_ARCHIVE_BYTES, Archive, FormatError
from rlgauge.formats.pickles import Call, Persistent, mapping_of, read_pickle

_DTYPES = {
    "torch.DoubleStorage": "<f8",
    "torch.FloatStorage": "<f4",
    "torch.HalfStorage": "<f2",
    "torch.LongStorage": "<i8",
    "torch.IntStorage": "<i4",
    "torch.ShortStorage": "<i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_TENSOR_NAMES = re.compile(r"torch\.(_utils\._rebuild_(tensor_v2|parameter)|\w+Storage)")


def read_state_dict(content: bytes) -> dict[str, NDArray[Any]]:
    """Returns the tensors by name, as read-only arrays, whatever device they were saved from."""
    try:
        tensors, buffer_of = _open_zip(content) if content[:2] == b"PK" else _open_legacy(content)
        arrays = {name: _array(tensor, buffer_of) for name, tensor in tensors.items()}
    except FormatError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
        raise FormatError("its weights are damaged") from None
    # Tensors may overlap, so they can be far larger than the file.
    if sum(array.nbytes for array in arrays.values()) > 4 * MAX_ARCHIVE_BYTES:
        raise FormatError("its weights are larger than the limit")
    return arrays


def _allowed(path: str) -> bool:
    return is_data_name(path) or _TENSOR_NAMES.fullmatch(path) is not None


def _tensors(record: Any) -> dict[str, Call]:
    state = mapping_of(record)
    if state is None or not all(isinstance(name, str) for name in state):
        raise FormatError("its weights are not a state dict")
    return {
        name: value.args[0] if value.name.endswith("_rebuild_parameter") else value
        for name, value in state.items()
    }


def _storage(tensor: Call) -> tuple[str, np.dtype[Any]]:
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


def _open_zip(content: bytes) -> tuple[dict[str, Call], Callable[[str], bytes]]:
    archive = Archive(content)
    root = archive.names[0].partition("/")[0]
    if f"{root}/byteorder" in archive.names and archive.read(f"{root}/byteorder") != b"little":
        raise FormatError("its weights were saved on a big-endian machine")
    tensors = _tensors(read_pickle(archive.read(f"{root}/data.pkl"), _allowed))
    keys = {_storage(tensor)[0] for tensor in tensors.values()}
    return tensors, {key: archive.read(f"{root}/data/{key}") for key in keys}.__getitem__


def _open_legacy(content: bytes) -> tuple[dict[str, Call], Callable[[str], bytes]]:
    stream = io.BytesIO(content)
    if read_pickle(stream, _allowed) != _LEGACY_MAGIC:
        raise FormatError("its weights were not saved by torch")
    _protocol, _system, record, keys = (read_pickle(stream, _allowed) for _ in range(4))
    tensors = _tensors(record)
    dtypes = dict(map(_storage, tensors.values()))
    buffers = {}
    for key in keys:
        if not isinstance(key, str):
            raise TypeError
        count = int.from_bytes(stream.read(8), "little")
        buffers[key] = stream.read(count * dtypes[key].itemsize)
    return tensors, buffers.__getitem__


def _array(tensor: Call, buffer_of: Callable[[str], bytes]) -> NDArray[Any]:
    key, dtype = _storage(tensor)
    buffer = buffer_of(key)
    (offset,), shape, strides = map(shape_of, [tensor.args[1:2], *tensor.args[2:4]])
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if 0 not in shape and max(last + 1, math.prod(shape)) * dtype.itemsize > len(buffer):
        raise FormatError("its weights are cut off")
    byte_strides = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype, buffer, offset * dtype.itemsize, byte_strides)
