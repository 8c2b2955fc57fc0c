import contextlib
import io

import numpy as np
import pytest
import torch

from rlgauge.formats.files import FormatError
from rlgauge.formats.torch_weights import read_state_dict

BASE = torch.arange(24.0).reshape(4, 6)
STATE = {
    "plain": BASE,
    "transposed": BASE.T,
    "window": BASE[1:3, 2::2],
    "parameter": torch.nn.Parameter(torch.ones(2)),
    "half": BASE.half(),
    "double": BASE.double(),
    "scalar": torch.tensor(7),
    "empty": torch.zeros(0, 3),
}


def saved(value, zipped=True):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=zipped)
    return file.getvalue()


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_tensors_come_back_with_their_offsets_and_strides(zipped):
    arrays = read_state_dict(saved(STATE, zipped))
    assert list(arrays) == list(STATE)
    for name, tensor in STATE.items():
        np.testing.assert_array_equal(arrays[name], tensor.detach().numpy(), strict=True)


def test_weights_saved_from_a_gpu_are_read():
    content = saved({"w": BASE}, zipped=False)
    moved = content.replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0")
    assert moved != content
    np.testing.assert_array_equal(read_state_dict(moved)["w"], BASE.numpy())


def test_a_tensor_may_not_reach_past_its_storage():
    with pytest.raises(FormatError, match="cut off"):
        read_state_dict(saved({"w": BASE}, zipped=False)[:-4])


def test_a_tensor_may_not_repeat_a_few_numbers_endlessly():
    with pytest.raises(FormatError, match="cut off"):
        read_state_dict(saved({"w": torch.ones(1).expand(10**6, 10**6)}))


def test_a_whole_module_is_code():
    with pytest.raises(FormatError, match=r"asks to run torch\.nn"):
        read_state_dict(saved(torch.nn.Linear(2, 2)))


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_damaged_weights_end_in_arrays_or_in_our_error(zipped):
    generator, whole, refused = np.random.default_rng(0), saved(STATE, zipped), 0
    for _ in range(1000):
        content = bytearray(whole)
        content[generator.integers(len(content))] = generator.integers(256)
        refused += 1
        with contextlib.suppress(FormatError):
            [array.copy() for array in read_state_dict(bytes(content)).values()]
            refused -= 1
    assert refused > 200
