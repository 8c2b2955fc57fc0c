"""The texts of a CSV file, each column of which is converted when it is asked for.

A number is read by the decimal mark that the file's other numbers show. If none shows it, as with
only 1,234 in a file of semicolons, that is an error.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rlgauge.core.text import shorten
from rlgauge.formats.files import FormatError
from rlgauge.formats.tables import cells
from rlgauge.formats.tables.table import Table, folded

#: So many cells of another column are searched for the decimal mark.
_SAMPLE = 1000


@dataclass
class CsvTable(Table):
    """Columns of text, with null for an empty cell.

    Attributes:
        delimiter: The file's.
        whole_numbers: The folded names of the columns that hold those.
        marks: For each decimal mark that a converted column has shown, an example. The batches of
            a file share this.
    """

    is_text = True
    delimiter: str = ","
    whole_numbers: Collection[str] = ()
    marks: dict[str, str] = field(default_factory=dict)

    def values(self, name: str) -> list[Any]:
        """Returns numbers, truth values, lists or words, whichever all the cells look like."""
        if (plain := self._plain_numbers(name)) is not None:
            return list(plain.to_pylist())
        kinds = {text: cells.kind_of(text) for text in self._distinct(name)}
        counts = Counter(kinds.values())
        usual = max(counts, key=lambda kind: (counts[kind], kind != "words"), default="words")
        for text in (text for text, kind in kinds.items() if kind != usual):
            raise FormatError(f"{self._cell(name, text)}, whose other values are {usual}")
        if usual != "numbers":
            return self._converted(name, cells.read_other)
        numbers = self._maybe_numbers(name)
        if self._is_whole(name) or not any(isinstance(number, float) for number in numbers):
            return numbers
        return [None if number is None else float(number) for number in numbers]

    def array(self, name: str) -> pa.Array:
        """Returns the same for Arrow."""
        plain = self._plain_numbers(name)
        return self._as_array(name) if plain is None else plain

    def has_percentages(self, name: str) -> bool:
        """Whether a column's numbers are written as 80%, and so are read as 0.8."""
        return any(text.endswith("%") for text in self._distinct(name))

    def _maybe_numbers(self, name: str) -> list[Any]:
        if (plain := self._plain_numbers(name)) is not None:
            return list(plain.to_pylist())
        numbers = [text for text in self._distinct(name) if cells.decimal_marks(text)]
        by_sign = {text.endswith("%"): text for text in numbers}
        if len(by_sign) > 1:
            raise FormatError(
                f"{self._cell(name, by_sign[False])}, and others have a percent sign. Write them "
                "all alike"
            )
        mark = self._decimal_mark(name, numbers)

        def read(text: str) -> Any:
            if text.lower() in cells.MISSING:
                return None
            if cells.kind_of(text) != "numbers":
                return cells.read_other(text)
            return cells.read_number(
                text, mark or self._usual_mark(name, text), self._is_whole(name)
            )

        return self._converted(name, read)

    def _usual_mark(self, name: str, text: str) -> str | None:
        """Programs write points with commas or tabs. Semicolons may go with either mark."""
        is_plain = self.delimiter != ";" and "," not in text and not self._is_whole(name)
        return "." if self.delimiter == "," or is_plain else None

    def _plain_numbers(self, name: str) -> pa.Array | None:
        """Converts a column at once, if it is written as programs write numbers."""
        texts: pa.Array = self.columns[name]
        for kind in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                texts[:_SAMPLE].cast(kind)  # A cast that fails is slow, so first on a few.
                numbers = texts.cast(kind)
                break
        else:
            return None
        if kind == pa.int64():
            return None if pc.any(pc.starts_with(texts, "0x")).as_py() else numbers
        if self._is_whole(name) or not self._note_marks(name, self._distinct(name, _SAMPLE)):
            return None
        return numbers

    def _decimal_mark(self, name: str, numbers: list[str]) -> str | None:
        self._note_marks(name, numbers)
        if self.marks or not any("." in text or "," in text for text in numbers):
            return next(iter(self.marks), None)
        others = (text for other in self.columns for text in self._distinct(other, _SAMPLE))
        shown = _marks_shown(others)
        return next(iter(shown)) if len(shown) == 1 else None

    def _note_marks(self, name: str, texts: Iterable[str]) -> bool:
        """Returns whether some cells of a column show a decimal mark."""
        shown = _marks_shown(texts)
        for mark in shown.keys() - self.marks.keys():
            self.marks[mark] = f"{shown[mark]} on {self._place_of(name, shown[mark])}"
        if len(self.marks) > 1:
            raise FormatError(
                f"it mixes decimal points and commas, as in {self.marks['.']} and {self.marks[',']}"
            )
        return bool(shown)

    def _converted(self, name: str, read: Callable[[str], Any]) -> list[Any]:
        values = {}
        for text in self._distinct(name):
            try:
                values[text] = read(text)
            except FormatError as error:
                raise FormatError(f"{self._cell(name, text)}: {error}") from None
        return list(map(values.get, self._stored(name)))

    def _distinct(self, name: str, rows: int | None = None) -> list[str]:
        texts: pa.Array = self.columns[name]
        return list(texts[:rows].drop_null().unique().to_pylist())

    def _is_whole(self, name: str) -> bool:
        return folded(name) in self.whole_numbers

    def _place_of(self, name: str, text: str) -> str:
        return self.place(self._stored(name).index(text))

    def _cell(self, name: str, text: str) -> str:
        return f"{self._place_of(name, text)} has {shorten(text, 40)!r} for {name}"


def _marks_shown(texts: Iterable[str]) -> dict[str, str]:
    """Returns an example for each mark, from the texts that are numbers under that one alone."""
    shown: dict[str, str] = {}
    for text in texts:
        if len(marks := cells.decimal_marks(text)) == 1:
            shown.setdefault(marks[0], text)
    return shown
