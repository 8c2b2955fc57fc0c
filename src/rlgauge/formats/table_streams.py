"""The table reader for files that may not fit in memory: the same formats, in Arrow batches."""

import io
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlgauge.formats.files import MIB, FormatError, read_start
from rlgauge.formats.tables import Table, parse_table, read_table

BATCH_ROWS = 2**18
#: Text up to this size goes through the reader that knows what spreadsheets do.
SMALL_BYTES = 2 * MIB
_BATCH_BYTES, _SAMPLE_BYTES = 32 * MIB, 2**16

Placed = tuple[pa.RecordBatch, Callable[[int], str]]


def stream_table(path: Path, whole_numbers: Collection[str] = ()) -> Iterator[Placed]:
    """Yields the rows of a table, each batch with a function that says where a row of it stands."""
    start = read_start(path, _SAMPLE_BYTES)
    try:
        batches = (
            _parquet(path) if start.startswith(b"PAR1") else _plain(path, start, whole_numbers)
        )
        if batches is None:
            table = read_table(path, whole_numbers)
            lines, unit = table.lines, table.unit
            yield _as_batch(table), lambda row: f"{unit} {lines[row]}"
            return
        first = 1
        for batch in filter(len, batches):
            yield batch, lambda row, first=first: f"row {first + row}"  # type: ignore[misc]
            first += len(batch)
    except (pa.ArrowException, OSError, OverflowError, UnicodeError) as error:
        raise FormatError(
            f"it is cut off, damaged or not of one form throughout ({error})"
        ) from None


def _parquet(path: Path) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path, buffer_size=MIB, pre_buffer=False) as file:
        groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        values = sum(g.column(at).num_values for g in groups for at in range(g.num_columns))
        size = max(8 * values, sum(group.total_byte_size for group in groups), 1)
        rows = max(1, min(BATCH_ROWS, _BATCH_BYTES * file.metadata.num_rows // size))
        for batch in file.iter_batches(rows, use_threads=False):
            yield batch.replace_schema_metadata(file.schema_arrow.metadata)


def _plain(path: Path, start: bytes, whole_numbers: Collection[str]) -> Any:
    """Returns Arrow's own stream of a large text file, if both readers agree about its start."""
    from pyarrow import csv, json

    if path.stat().st_size <= SMALL_BYTES:
        return None
    sample = start[: start.rfind(b"\n") + 1]
    is_json = sample.lstrip().startswith(b"{")
    try:
        ours = parse_table(sample, whole_numbers)
        theirs = (json.read_json if is_json else csv.read_csv)(io.BytesIO(sample))
    except (FormatError, pa.ArrowException):
        return None
    if list(theirs.to_pydict().values()) != list(ours.columns.values()):
        return None
    # A column of whole numbers may have a fraction further down.
    types = {
        f.name: pa.float64()
        if pa.types.is_integer(f.type) and f.name.lower() not in whole_numbers
        else f.type
        for f in theirs.schema
    }
    if not is_json:
        blocks = csv.ReadOptions(use_threads=False, block_size=4 * MIB)
        return csv.open_csv(path, blocks, convert_options=csv.ConvertOptions(column_types=types))
    blocks = json.ReadOptions(use_threads=False, block_size=4 * MIB)
    return json.open_json(path, blocks, json.ParseOptions(explicit_schema=pa.schema(types)))


def _as_batch(table: Table) -> pa.RecordBatch:
    columns = {}
    for name, values in table.columns.items():
        try:
            columns[name] = pa.array(values)
        except (pa.ArrowException, OverflowError):  # It may be one that nobody needs.
            columns[name] = pa.array([None if value is None else str(value) for value in values])
    return pa.record_batch(columns)
