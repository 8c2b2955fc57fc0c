import collections
import contextlib
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rlgauge.formats.arrays import array_of, read_space
from rlgauge.formats.files import FormatError
from rlgauge.formats.pickles import PickledCall, mapping_of, read_pickle

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=20,
)
SPACES = [
    spaces.Box(np.array([-1, -np.inf], np.float32), np.array([2, 3], np.float32)),
    spaces.Box(0, 255, (2, 3, 1), np.uint8),
    spaces.Discrete(5),
    spaces.MultiDiscrete([2, 7]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 3]),
    spaces.Tuple([spaces.Discrete(2), spaces.Dict({"a": spaces.Discrete(3)})]),
]


@given(VALUES, st.sampled_from(PROTOCOLS))
def test_plain_values_come_back_as_they_were(value, protocol):
    assert read_pickle(pickle.dumps(value, protocol)) == value


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3),
        np.asfortranarray(np.arange(6, dtype=np.int16).reshape(2, 3)),
        np.arange(3).astype(">f4"),
        np.array([True, False]),
        np.float32(1.5),
    ],
)
def test_arrays_are_rebuilt(array, protocol):
    np.testing.assert_array_equal(array_of(read_pickle(pickle.dumps(array, protocol))), array)


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_spaces_are_rebuilt(space, protocol):
    space.seed(0)  # A used space is pickled with its generator.
    assert read_space(pickle.dumps(space, protocol)) == space


def test_a_dict_space_keeps_its_order():
    space = spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Discrete(3))])
    assert list(read_space(pickle.dumps(space))) == ["z", "a"]


def test_an_ordered_dict_reads_as_a_mapping():
    assert mapping_of(read_pickle(pickle.dumps(collections.OrderedDict(b=1)))) == {"b": 1}


def test_a_call_is_recorded_and_not_made(tmp_path):
    record = read_pickle(b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "made"))
    assert isinstance(record, PickledCall)
    assert (record.name, record.args) == ("os.mkdir", (str(tmp_path / "made"),))
    assert not list(tmp_path.iterdir())


def test_an_array_of_objects_is_refused():
    with pytest.raises(FormatError, match="array of numbers"):
        array_of(read_pickle(pickle.dumps(np.array([{}], object))))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b")" + b"\x85" * 100_000 + b".", "limit of 64 levels"),
        (b"]" * 100_000 + b"a" * 99_999 + b".", "limit of 64 levels"),
        (b"N0" * 600_000 + b"N.", "limit of 1,000,000 steps"),
        (b"\x80\x05\x8e" + (2**60).to_bytes(8, "little") + b"x.", "cut off"),
        (b"\x82\x01.", "instruction EXT1"),
    ],
    ids=["tuples", "lists", "long", "huge bytes", "extension"],
)
def test_hostile_pickles_are_refused(content, expected):
    with pytest.raises(FormatError, match=expected):
        read_pickle(content)


def test_spaces_that_multiply_are_refused():
    space = spaces.Discrete(2)
    for _ in range(12):
        space = spaces.Tuple([space] * 10)
    with pytest.raises(FormatError, match="more parts than the limit"):
        read_space(pickle.dumps(space))
    with pytest.raises(FormatError, match="larger than the limit"):
        read_space(pickle.dumps(spaces.Discrete(2**40)))


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_space_ends_in_a_space_or_in_our_error():
    generator = np.random.default_rng(0)
    refused = 0
    for space in SPACES:
        for _ in range(300):
            content = bytearray(pickle.dumps(space))
            content[generator.integers(len(content))] = generator.integers(256)
            refused += 1
            with contextlib.suppress(FormatError):
                assert isinstance(read_space(bytes(content)), spaces.Space)
                refused -= 1
    assert refused > 500
