"""`rlgauge show`."""

from typing import Annotated

from cyclopts import Parameter

from rlgauge.cli import console
from rlgauge.cli.flags import GROUPS

Json = Annotated[bool, Parameter(group=GROUPS["Output"], negative=(), show_default=False)]
Full = Json


def show(folder: str, /, *, json: Json = False, full: Full = False) -> int:
    """Print the summary of a stored run, finished or still going.

    Args:
        folder: The run folder.
        json: Print one JSON object instead of tables.
        full: Print every table, however large the run.
    """
    from rlgauge.results.results import load

    results = load(folder)
    console.write_results(results, json, full)
    return console.EPISODES_FAILED if results.failed else console.DONE
