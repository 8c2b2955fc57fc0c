"""Keeps stdout for results, and says what went wrong on stderr."""

import errno
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from rlgauge.cli.flags import as_flags
from rlgauge.core.identity.import_folders import add_import_folder
from rlgauge.core.text import BARS, PLAIN_BARS, flush_c_streams, printable

if TYPE_CHECKING:
    from rlgauge.results.results import Results

#: The exit codes.
DONE, EPISODES_FAILED, BAD_INPUT, GATE_MISSED, OUR_FAULT, INTERRUPTED = 0, 1, 2, 3, 70, 130


class Printable(Protocol):
    """What a command prints."""

    def to_dict(self) -> dict[str, Any]:
        """Returns it as JSON values."""

    def to_text(self, full: bool) -> str:
        """Returns it as tables."""


def exit_code(results: "Results") -> int:
    """Returns the code for a run. A missed gate comes before failed episodes."""
    return GATE_MISSED if not results.passed else EPISODES_FAILED if results.failed else DONE


@contextmanager
def running_users_code() -> Iterator[None]:
    """Sends to stderr whatever the block prints, from Python, from C or from a child process."""
    add_import_folder(Path.cwd())  # For module:object, as under `python -m`.
    original = sys.stdout
    original.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        original.flush()
        flush_c_streams()
        os.dup2(saved, 1)
        os.close(saved)


def write(text: str) -> None:
    """Prints a result, in whatever characters stdout can take."""
    encoding = sys.stdout.encoding or "utf-8"
    if not all(bar.encode(encoding, "ignore") for bar in BARS):
        text = text.translate(str.maketrans(BARS, PLAIN_BARS))
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:  # A closed pipe is EINVAL on Windows.
        raise BrokenPipeError if error.errno == errno.EINVAL else error from None


def write_json(content: Mapping[str, Any]) -> None:
    """Prints one object of strict JSON."""
    write(json.dumps(content, indent=2, allow_nan=False))


def write_results(results: Printable, as_json: bool, full: bool) -> None:
    """Prints a run's summary."""
    if as_json:
        write_json(results.to_dict())
    else:
        write(_as_flags_in_warnings(results.to_text(full)))


def _as_flags_in_warnings(text: str) -> str:
    """Respells options in the warnings, and leaves the tables, which hold users' names, alone."""
    tables, marker, warnings = text.partition("\nWarning [")
    return tables + marker + as_flags(warnings)


def complain(message: str) -> None:
    """Prints a message for the user."""
    print(f"rlgauge: {printable(as_flags(message))}", file=sys.stderr, flush=True)
