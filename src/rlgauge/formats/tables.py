"""The one table reader: CSV as spreadsheets save it, JSON Lines and Parquet."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlgauge.formats.delimited import parse_delimited
from rlgauge.formats.files import MIB, FormatError, decode_text, parse_json, read_bytes

MAX_TABLE_BYTES = 256 * MIB
MAX_TABLE_CELLS = 10_000_000


@dataclass(frozen=True)
class Table:
    """Plain Python values by column, with None for an empty cell.

    Attributes:
        columns: By name. A name that the caller knows is spelled as the caller spells it.
        lines: Where each row stands in its file.
        unit: What `lines` counts: "line", or "row" in a file that has no lines.
        headers: Each column's name as the file spells it.
    """

    columns: dict[str, list[Any]]
    lines: Sequence[int]
    unit: str = "line"
    headers: Sequence[str] = ()

    def place(self, row: int) -> str:
        """Returns a row's place for a message, such as "line 7"."""
        return f"{self.unit} {self.lines[row]}"


def read_table(
    path: Path, whole_numbers: Collection[str] = (), names: Collection[str] = ()
) -> Table:
    """Reads a table, telling its format from its content.

    Args:
        path: The file.
        whole_numbers: The lower-case names of columns that hold whole numbers, if they are there.
            They help to find the header, and they make 1,234 unambiguous.
        names: Those of other columns that are expected, which help likewise.
    """
    return parse_table(read_bytes(path, MAX_TABLE_BYTES), whole_numbers, names)


def parse_table(
    content: bytes, whole_numbers: Collection[str] = (), names: Collection[str] = ()
) -> Table:
    """Does the same for a file's content."""
    typed_by_hand, known = False, {*whole_numbers, *names}
    if content.startswith(b"PAR1"):
        table = _parquet(content)
    elif content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FormatError("it is a workbook or an archive, and must be saved as CSV")
    elif re.match(
        r"\s*(\{|\[\s*[{\]])", text := _without_remarks(decode_text(content, guess=True))
    ):
        table = _json(text)
    else:
        table = Table(*parse_delimited(text, whole_numbers, known, MAX_TABLE_CELLS))
        typed_by_hand = True
    if not table.lines:
        raise FormatError("it has no rows")
    plain = _plain_names(headers := list(table.columns), known, typed_by_hand)
    columns = dict(zip(plain, table.columns.values(), strict=True))
    return Table(columns, table.lines, table.unit, headers)


def _without_remarks(text: str) -> str:
    """Blanks the comments and code fences that pasted tables start or end with."""
    remark = r"(?:(?:# |//|```)[^\r\n]*|#(?=[\r\n]))"
    head = re.match(rf"(?:\s|{remark})*+", text)
    end = head.end() if head else 0
    rest = re.sub(r"(?<=[\r\n])```\s*\Z", "", text[end:])
    return re.sub(remark, "", text[:end]) + rest


def _plain_names(names: list[str], known: Collection[str], typed_by_hand: bool) -> list[str]:
    """Undoes what people do to a header: "Goal X" and "GOAL_X" are goal_x, and goalX stays."""
    plain = []
    for name in names:
        joined = re.sub(r"\s+", "_", name.strip()) if typed_by_hand else name
        dressed = typed_by_hand and joined in (joined.upper(), joined.title(), joined.capitalize())
        plain.append(joined.lower() if dressed or joined.lower() in known else joined)
    # Where only the case tells two columns apart, as with m and M, it is meant.
    kept = [
        new if plain.count(new) == 1 else old.strip() for old, new in zip(names, plain, strict=True)
    ]
    for name in kept:
        if kept.count(name) > 1 or (name.lower() in known and name not in known):
            raise FormatError(f"it has the column {name!r} twice")
    return kept


def _json(text: str) -> Table:
    if text.lstrip().startswith("["):  # One array, rather than one object a line.
        records, unit = list(enumerate(parse_json(text), 1)), "row"
    else:
        records, unit = [], "line"
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            try:
                records += [(number, parse_json(line))] if line.strip() else []
            except FormatError as error:
                raise FormatError(f"on line {number}, {error}") from None
    for number, record in records:
        if not isinstance(record, dict):
            raise FormatError(f"{unit} {number} is not a JSON object")
    names = dict.fromkeys(name for _, record in records for name in record)
    _check_size(len(names) * len(records))
    columns = {name: [record.get(name) for _, record in records] for name in names}
    for name, values in columns.items():
        texts = [row for row, value in enumerate(values) if isinstance(value, str)]
        if texts and any(isinstance(value, int | float) for value in values):
            raise FormatError(
                f"{unit} {records[texts[0]][0]} has text for {name}, and others numbers"
            )
    return Table(columns, [number for number, _ in records], unit)


def _parquet(content: bytes) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        groups = [file.metadata.row_group(i) for i in range(file.metadata.num_row_groups)]
        _check_size(sum(g.column(i).num_values for g in groups for i in range(g.num_columns)))
        if sum(group.total_byte_size for group in groups) > 4 * MAX_TABLE_BYTES:
            raise FormatError(f"it unpacks past the limit of {4 * MAX_TABLE_BYTES // MIB:,} MiB")
        table = file.read(use_threads=False)
        # pandas stores its index as a column.
        names = [name for name in table.column_names if not name.startswith("__index_level_")]
        return Table(table.select(names).to_pydict(), range(1, len(table) + 1), "row")
    except FormatError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise FormatError(f"the Parquet file is cut off or damaged ({error})") from None


def _check_size(cells: int) -> None:
    if cells > MAX_TABLE_CELLS:
        raise FormatError(f"it has more cells than the limit of {MAX_TABLE_CELLS:,}")
