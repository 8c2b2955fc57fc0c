"""Splits the rows of a CSV file into columns of text, with Arrow's parser."""

import array
import csv
import itertools
import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from rlgauge.formats.files import FormatError
from rlgauge.formats.tables.cells import kind_of
from rlgauge.formats.tables.csv_header import PADDING, REMARK, Header, find_header
from rlgauge.formats.tables.csv_table import CsvTable

MAX_COLUMNS = 200_000
#: The header and the first rows are within so many characters of a block's first line break.
_HEAD = 2**20


def csv_tables(
    blocks: Iterator[str], expected: Collection[str], whole_numbers: Collection[str]
) -> Iterator[CsvTable]:
    """Yields a table for each block of whole rows. The first block has the header."""
    first = next(blocks)
    header = find_header(first[: first.find("\n") + _HEAD], {*expected, *whole_numbers})
    if len(header.cells) > MAX_COLUMNS:
        raise FormatError(f"it has more columns than the limit of {MAX_COLUMNS:,}")
    line, marks = header.line + 1, dict[str, str]()
    body = "".join(first.split("\n", header.line)[header.line :])
    for block in filter(None, itertools.chain([body], blocks)):
        columns = _split(block, header, line)
        rows = _rows_of_data(columns, header, line)
        named = _by_name([column.take(rows) for column in columns], header)
        is_all = len(rows) == len(columns[0])
        lines = range(line, line + len(rows)) if is_all else array.array("q", line + rows)
        yield CsvTable(named, lines, "line", {}, header.delimiter, whole_numbers, marks)
        line += len(columns[0])


def _split(text: str, header: Header, first_line: int) -> list[pa.Array]:
    """Returns a column for each cell of the header. Empty lines are rows too."""
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(len(header.cells))))
    content = re.sub(f'{re.escape(header.delimiter)} +"', f'{header.delimiter}"', text).encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if ragged:
        rows = [_fitted(row, header, first_line + at) for at, row in ragged.items()]
        added = pa.table(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))
        regular = np.setdiff1d(np.arange(len(table) + len(added)), list(ragged))
        table = pa.concat_tables([table, added]).take(np.argsort([*regular, *ragged]))
    if text.count('"') % 2 and any("\n" in column[-1].as_py() for column in table.columns):
        raise FormatError(f"a quote on line {first_line + len(table) - 1} is never closed")
    return [pc.utf8_trim(column.combine_chunks(), PADDING) for column in table.columns]


def _fitted(text: str, header: Header, line: int) -> list[str]:
    """Gives a row with fewer or more cells than the header as many, where those are only empty."""
    try:
        cells = next(csv.reader([text], delimiter=header.delimiter), [])
    except csv.Error as error:
        raise FormatError(f"line {line} is not valid CSV ({error})") from None
    width = len(header.cells)
    if any(cell.strip(PADDING) for cell in cells[width:]):
        if not re.match(REMARK, text):
            raise FormatError(
                f"line {line} has {len(cells)} values, and the header on line {header.line} names "
                f"{header.width} (a number with a comma needs quotes in a comma-separated file)"
            )
        cells = []
    return [*cells, *[""] * width][:width]


def _rows_of_data(columns: list[pa.Array], header: Header, first_line: int) -> NDArray[np.int64]:
    """Leaves out empty rows, comments, and the header where joined files repeat it."""
    at = next(at for at, name in enumerate(header.cells) if name)
    may_be_other = pc.or_(
        pc.match_substring_regex(columns[at], f"^({re.escape(header.cells[at])})?$"),
        pc.match_substring_regex(columns[0], f"^({REMARK})"),
    )
    doubtful = np.flatnonzero(may_be_other.to_numpy(zero_copy_only=False))
    is_data = np.ones(len(columns[0]), bool)
    rows = zip(*(column.take(doubtful).to_pylist() for column in columns), strict=True)
    for row, cells in zip(doubtful.tolist(), rows, strict=True):
        is_other = not any(cells) or list(cells) == header.cells
        is_data[row] = not (is_other or _is_comment(cells[: header.width], first_line + row))
    return np.flatnonzero(is_data)


def _is_comment(cells: tuple[str, ...], line: int) -> bool:
    first, *others = cells
    if not re.match(r"#\s|#$|```", first):
        return False
    if others and (all(others) or any(kind_of(cell) == "numbers" for cell in others)):
        raise FormatError(
            f"line {line} starts with # and has values like a row. If it is a comment, delete it, "
            "and if it is a row, take the space after # away"
        )
    return True


def _by_name(columns: list[pa.Array], header: Header) -> dict[str, pa.Array]:
    named: dict[str, pa.Array] = {}
    for at, (name, texts) in enumerate(zip(header.cells, columns, strict=True), 1):
        if name in named:
            raise FormatError(f"it has the column {name!r} twice")
        if name and not re.fullmatch(r"Unnamed: \d+(\.\d+)?", name):
            named[name] = pc.if_else(pc.equal(texts, ""), None, texts)
            continue
        # Before the first name, numbers are the index that pandas or R writes.
        allowed = "^$" if named else r"^\d*$"
        if pc.all(pc.match_substring_regex(texts, allowed)).as_py() is False:
            raise FormatError(f"column {at} has values, but no name on line {header.line}")
    return named
