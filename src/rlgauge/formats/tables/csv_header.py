"""Finds the delimiter of a CSV file, and its header below any title."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from rlgauge.formats.files import FormatError
from rlgauge.formats.tables.cells import kind_of
from rlgauge.formats.tables.table import folded

#: What is stripped from a cell: spaces, and the marks that joined files and DOS leave.
PADDING = " \t\n\xa0\u200b\ufeff\x1a"
#: The start of a comment, or of the fence around a pasted table.
REMARK = r"#[ \t]|#$|//|```"
_DELIMITERS = (";", "\t", "|", ",")  # In a tie the comma loses, since it may be a decimal one.
_SAMPLE_ROWS = 50


class Header(NamedTuple):
    """A row of a file: its cells under some delimiter, and the line that it ends on."""

    cells: list[str]
    line: int
    delimiter: str

    @property
    def width(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return max((at for at, cell in enumerate(self.cells, 1) if cell), default=0)

    @property
    def is_all_words(self) -> bool:
        """Whether no cell looks like a value."""
        return all(kind_of(cell) == "words" for cell in self.cells)


def find_header(text: str, expected: Collection[str]) -> Header:
    """Returns the header of a file that starts with some text, and may have the expected names."""
    declared = re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE)  # Excel's own hint.
    samples = [_first_rows(text, each) for each in (declared[1] if declared else _DELIMITERS)]
    samples = [rows[1:] if declared else rows for rows in samples]
    if not any(samples):
        raise FormatError("it is empty")
    rows = max(filter(None, samples), key=lambda rows: _plausibility(rows, expected))
    header = _header_among(rows, expected)
    if all(kind_of(cell) != "words" for cell in header.cells if cell):
        raise FormatError(f"line {header.line} holds values, and there is no header to name them")
    if any(cell.startswith(("{", "[")) for cell in header.cells):
        raise FormatError(f"line {header.line} is JSON, but the lines above it are not")
    return header


def _first_rows(text: str, delimiter: str) -> list[Header]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = (Header([c.strip(PADDING) for c in row], reader.line_num, delimiter) for row in reader)
    kept = (row for row in rows if row.width and not re.match(REMARK, row.cells[0]))
    found: list[Header] = []
    with suppress(csv.Error):  # A very long cell. The rows above it will do.
        found += itertools.islice(kept, _SAMPLE_ROWS)
    return found


def _plausibility(rows: list[Header], expected: Collection[str]) -> tuple[bool, int]:
    """Whether a delimiter splits a header into names, and how many rows it splits alike."""
    header = _header_among(rows, expected)
    if header.width < 2:  # One column. Its own delimiter does not stay at the ends of its rows.
        return False, -sum(row.cells[0].endswith(_DELIMITERS) for row in rows)
    return header.is_all_words, sum(row.width == header.width for row in rows[rows.index(header) :])


def _header_among(rows: list[Header], expected: Collection[str]) -> Header:
    """Returns the row with the most expected names, or else the words just above the values."""

    def expected_names(row: Header) -> int:
        count = sum(folded(cell) in expected for cell in row.cells)
        return count if count > 1 or row.is_all_words else 0

    if expected_names(best := max(rows, key=expected_names)):
        return best
    widths = Counter(row.width for row in rows)
    usual = max(widths, key=lambda width: (widths[width], width))
    wide = list(itertools.dropwhile(lambda row: row.width < usual, rows))
    words = list(itertools.takewhile(lambda row: row.is_all_words, wide))
    if len(words) in (0, len(wide)):
        return words[0] if words else rows[0]
    # Of several, the last that is as full as the first: a title may be as wide as the table.
    filled = [sum(map(bool, row.cells)) for row in words]
    return next(r for r, n, m in zip(words, filled, [*filled[1:], 0], strict=True) if m < n)
