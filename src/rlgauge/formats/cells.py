"""The text in a CSV file's cells, read as numbers, truth values, lists or words.

A number is read by the convention that the file's other numbers show. If none shows it, as with
only 1,234 in a file of semicolons, that is an error rather than a guess.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rlgauge.core.text import shorten
from rlgauge.formats.files import FormatError, parse_json

_TRUTH = {
    **dict.fromkeys(["true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True),
    **dict.fromkeys(["false", "falsch", "faux", "falso", "onwaar"], False),
}
_SPACES = " \xa0\u202f\u2009'\u2019"


def _pattern(point: str, separator: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{separator}{_SPACES}]\d{{3}})+"
    whole = rf"(?:(?:{grouped}|\d{{1,400}})(?:[{point}]\d*)?|[{point}]\d+)"
    return re.compile(rf"[-+]?{whole}(?:[eE][-+]?\d{{1,3}})?(?:[{_SPACES}]?%)?", re.ASCII)


_BY_POINT = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_NOT_FINITE = re.compile(r"[-+]?(inf|infinity|nan)", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    """A column's texts, and whether they are known to be whole numbers."""

    texts: list[str]
    whole: bool = False


def is_value(text: str) -> bool:
    """Whether a cell holds a number, a truth value or a list, and so is no name."""
    return _kind(_undressed(text)) not in ("words", "empty")


def convert_columns(
    columns: Mapping[str, Column], lines: Sequence[int], delimiter: str
) -> dict[str, list[Any]]:
    """Converts every column, each to one kind of value. Empty cells become None."""
    texts = {name: list(map(_undressed, column.texts)) for name, column in columns.items()}
    kinds = {name: _column_kind(name, cells, lines) for name, cells in texts.items()}
    point = _decimal_point({n: texts[n] for n in texts if kinds[n] == "numbers"}, lines)
    # Programs write commas or tabs with decimal points. Semicolons may go with either.
    point = point or {",": "."}.get(delimiter)

    def convert(name: str, text: str, line: int) -> Any:
        try:
            match kinds[name]:
                case "numbers":
                    return _number(text, point, columns[name].whole, delimiter)
                case "truth values":
                    return _TRUTH[text.lower()]
                case "lists":
                    return parse_json(text)
            if re.fullmatch(r"\([-\d. ]+(,[-\d. ]+)+\)", text):
                raise FormatError("write a list as [3, 4], and a negative number with its sign")
            return text
        except FormatError as error:
            raise FormatError(
                f"line {line} has {shorten(text, 40)!r} for {name}: {error}"
            ) from None

    converted = {}
    for name, cells in texts.items():
        values = [convert(name, t, at) if t else None for t, at in zip(cells, lines, strict=True)]
        if any(isinstance(value, float) for value in values) and not columns[name].whole:
            values = [None if value is None else float(value) for value in values]
        converted[name] = values
    return converted


def _undressed(text: str) -> str:
    """Removes what spreadsheets put around a number: ="1", '1, (1) and typographic minus signs."""
    bare = re.sub(r"""^="(.*)"$|^'(.*)$""", lambda match: match[1] or match[2] or "", text)
    # (3,4) is likelier a pair than a negative number, so that is left for `convert` to refuse.
    bare = re.sub(r"^\(([^,]*|.*\..*)\)$", r"-\1", re.sub("^[\u2212\u2013]", "-", bare))
    return bare if bare == text or _readings(bare) else text


def _readings(text: str) -> list[str]:
    """Returns the decimal points under which a text is a number."""
    return [point for point, pattern in _BY_POINT.items() if pattern.fullmatch(text)]


def _kind(text: str) -> str:
    if not text:
        return "empty"
    if _readings(text) or _NOT_FINITE.fullmatch(text):
        return "numbers"
    if text.lower() in _TRUTH:
        return "truth values"
    return "lists" if text[0] + text[-1] in ("[]", "{}") else "words"


def _column_kind(name: str, texts: list[str], lines: Sequence[int]) -> str:
    kinds = [_kind(text) for text in texts]
    present = sorted(set(kinds) - {"empty"}, key=lambda kind: (kinds.count(kind), kind != "words"))
    if len(present) > 1:
        row = kinds.index(present[0])
        raise FormatError(
            f"line {lines[row]} has {shorten(texts[row], 40)!r} for {name}, whose other values "
            f"are {present[-1]}"
        )
    return present[0] if present else "words"


def _decimal_point(columns: Mapping[str, list[str]], lines: Sequence[int]) -> str | None:
    shown: dict[str, str] = {}
    for texts in columns.values():
        for text, line in zip(texts, lines, strict=True):
            if len(points := _readings(text)) == 1:
                shown.setdefault(points[0], f"{text} on line {line}")
    if len(shown) > 1:
        raise FormatError(
            f"it mixes decimal points and commas, as in {shown['.']} and {shown[',']}"
        )
    return next(iter(shown), None)


def _number(text: str, point: str | None, whole: bool, delimiter: str) -> int | float:
    if _NOT_FINITE.fullmatch(text):
        return float(text)
    written = re.search(r"(?:[.,](\d*))?[eE]\+?(\d+)", text)
    if whole and written and int(written[2]) > len(written[1] or ""):
        raise FormatError(
            "a spreadsheet may have rounded it, so format the column to show all digits"
        )
    if point is None and (marks := set(text) & set(",.")):
        if not whole and (delimiter == ";" or "," in marks):
            raise FormatError("nothing shows whether that mark is decimal, so add a trailing zero")
        point = "," if whole and "." in marks else "."
    digits = re.sub(rf"[{_SPACES}%{'.' if point == ',' else ','}]", "", text).replace(",", ".")
    if text.endswith("%"):
        return float(Decimal(digits) / 100)
    if whole and Decimal(digits) == Decimal(digits).to_integral_value():
        return int(Decimal(digits))
    return int(digits) if digits.lstrip("+-").isdecimal() else float(digits)
