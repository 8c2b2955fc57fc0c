"""Users' text, made fit for a terminal."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

# Control characters, the marks that reorder a line, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

#: The heights of a small histogram, and the same for a terminal that has only ASCII.
BARS, PLAIN_BARS = " \u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588", " ..::|||#"


def printable(text: str) -> str:
    """Spells out the characters that a terminal would obey. Line breaks stay."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Like `printable`, with line breaks spelled out too."""
    return printable(text).replace("\n", "\\n")


def flush_c_streams() -> None:
    """Writes out what compiled code has printed, which Python's own flushing does not reach."""
    import ctypes

    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)


def shorten(text: str, limit: int = 200) -> str:
    """Cuts a text that is longer than `limit` characters."""
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def listing(items: Sequence[str], limit: int = 4) -> str:
    """Returns "a, b and c", or "a, b, c, d and 7 more"."""
    if len(items) > limit:
        return f"{', '.join(items[:limit])} and {len(items) - limit:,} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(count: int, noun: str, plural: str = "") -> str:
    """Returns "1 episode" or "1,000 episodes"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    """Returns a time span in the unit that suits it."""
    if seconds < 100:
        return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
