"""The layout of a CSV file: its delimiter, its header, and the rows that are not data."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from rlgauge.formats.cells import Column, convert_columns, is_value
from rlgauge.formats.files import FormatError

_DELIMITERS = (";", "\t", "|", ",")  # In a tie the comma loses, since it may be a decimal one.
_SAMPLE_ROWS = 50

_Row = tuple[int, list[str]]


def parse_delimited(
    text: str, whole_numbers: Collection[str], known: Collection[str], most_cells: int
) -> tuple[dict[str, list[Any]], list[int]]:
    """Returns the values by column, and the line of each row."""
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text, re.IGNORECASE):  # Excel's own hint.
        text, delimiter = text[declared.end() - 1 :], declared[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda each: _plausibility(text, each, known))
    rows, cells = [], 0
    for line, row in _rows(text, delimiter):
        rows.append((line, row))
        if (cells := cells + len(row)) > most_cells:
            raise FormatError(f"it has more cells than the limit of {most_cells:,}")
    if not rows:
        raise FormatError("it is empty")
    if text.count('"') % 2 and any("\n" in cell or "\r" in cell for cell in rows[-1][1]):
        raise FormatError(f"a quote on line {rows[-1][0]} is never closed")

    start = _header_position(rows[:_SAMPLE_ROWS], known)
    header_line, header = rows[start]
    if all(is_value(cell) for cell in header if cell):
        raise FormatError(f"line {header_line} holds values, and there is no header to name them")
    if any(cell.startswith(("{", "[")) for cell in header):
        raise FormatError(f"line {header_line} is JSON, but the lines above it are not")
    body = [pair for pair in rows[start + 1 :] if pair[1] != header]  # Joined files repeat it.
    for line, row in body:
        if len(row) > len(header):
            raise FormatError(
                f"line {line} has {len(row)} values, and the header on line {header_line} names "
                f"{len(header)} (a number with a comma needs quotes in a comma-separated file)"
            )
    lines = [line for line, _ in body]
    columns: dict[str, Column] = {}
    for position, name in enumerate(header):
        texts = [row[position] if position < len(row) else "" for _, row in body]
        if name in columns:
            raise FormatError(f"it has the column {name!r} twice")
        if name and not re.fullmatch(r"Unnamed: \d+(\.\d+)?", name):
            columns[name] = Column(texts, name.lower() in whole_numbers)
        elif any(texts) and (columns or not _is_row_count(texts)):
            raise FormatError(
                f"column {position + 1} has values, but no name on line {header_line}"
            )
    return convert_columns(columns, lines, delimiter), lines


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """Yields the rows that are neither blank nor comments, less the empty cells at their ends."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            row = [cell.strip(" \t\r\n\xa0\u200b\ufeff") for cell in cells]
            while row and not row[-1]:
                row.pop()
            if row and not re.match(r"#(\s|$)", row[0]):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise FormatError(f"line {line} is not valid CSV ({error})") from None


def _plausibility(text: str, delimiter: str, known: Collection[str]) -> tuple[bool, int]:
    """Whether a delimiter splits a header and the rows alike, and in how many rows."""
    try:
        rows = list(itertools.islice(_rows(text, delimiter), _SAMPLE_ROWS))
    except FormatError:
        return False, 0
    if not rows:
        return False, 0
    header = rows[start := _header_position(rows, known)][1]
    if len(header) < 2:
        # One column. Delimiters at the ends of its rows have been dropped, if this is the one.
        return False, -sum(row[0].endswith(_DELIMITERS) for _, row in rows)
    named = not any(is_value(cell) for cell in header)
    return named, sum(len(row) == len(header) for _, row in rows[start:])


def _header_position(rows: list[_Row], known: Collection[str]) -> int:
    """Finds the header below any title: by a name that is known, or by its width."""
    wordy = [i for i, (_, row) in enumerate(rows) if not any(map(is_value, row))]
    # By the count of known names, since a title may be one. A header may also number its columns.
    hits = [sum(cell.lower() in known for cell in row) for _, row in rows]
    named = [i for i, count in enumerate(hits) if count > (i not in wordy)]
    if named:
        return max(named, key=hits.__getitem__)
    width = max(Counter(len(row) for _, row in rows).items(), key=lambda pair: pair[::-1])[0]
    candidates = [position for position in wordy if len(rows[position][1]) >= width]
    if not candidates:
        return 0
    # A title as wide as the table ends where the numbers begin, if there are any.
    position = candidates[0]
    while position + 1 in candidates and not _has_fewer_names(
        rows[position + 1][1], rows[position][1]
    ):
        position += 1
    return position if position + 1 < len(rows) else candidates[0]


def _is_row_count(texts: list[str]) -> bool:
    """Whether a column is the index that pandas or R writes."""
    return all(text.isdecimal() for text in texts)


def _has_fewer_names(row: list[str], above: list[str]) -> bool:
    return sum(map(bool, row)) < sum(map(bool, above))
