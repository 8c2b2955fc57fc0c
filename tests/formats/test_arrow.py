import numpy as np
import pyarrow as pa
import pytest

from rlgauge.formats import arrow


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([3, -(2**62), 0], pa.int64()),
        ([0.1, -np.inf], pa.float64()),
        ([True, False, True] * 5, pa.bool_()),
        ([1, None, 3], pa.int64()),
        ([1, 2.5], pa.float64()),
        ([None, None], pa.string()),
        ([], pa.bool_()),
    ],
)
def test_a_list_becomes_what_arrow_makes_of_it(values, kind):
    assert arrow.from_list(values, kind).equals(pa.array(values, kind))


@pytest.mark.parametrize(("value", "kind"), [("é", "string"), (None, "string"), (7, "int64")])
def test_a_repeated_value(value, kind):
    assert arrow.repeated(value, pa.type_for_alias(kind), 3).to_pylist() == [value] * 3


@pytest.mark.parametrize("chunks", [[[1, 2, 3], [], [4]], [[1, None]], [[None, None]], [[1]]])
def test_sliced_chunks_and_nulls_reach_numpy_as_by_arrow(chunks):
    column = pa.chunked_array(chunks, pa.int64())[1:]
    np.testing.assert_array_equal(arrow.to_numpy(column), column.to_numpy())
