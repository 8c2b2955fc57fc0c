"""The errors that rlgauge raises."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Base of every error that rlgauge raises."""


class InputError(Error, ValueError):
    """An argument or a file cannot be used. The message names the cause and the remedy."""


class StoreError(Error):
    """A run folder cannot be written."""


class EpisodeError(Error):
    """An episode failed under `on_error="raise"`."""


def describe(error: BaseException) -> str:
    """Returns an exception as one would read it on the last line of a traceback."""
    if isinstance(error, Error):
        return str(error)
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns " Did you mean 'x'?" for the nearest choice, or nothing when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.7)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
