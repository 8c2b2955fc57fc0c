"""`rlgauge replay` and `rlgauge report`."""

from typing import Annotated, Any, Literal

from cyclopts import Parameter

from rlgauge.cli import console
from rlgauge.cli.flags import GROUPS, read_flags, value_flag, with_option_flags
from rlgauge.cli.folders import Json
from rlgauge.core.text import printable
from rlgauge.suite.replay import ReplayOptions


@with_option_flags(ReplayOptions)
def replay(folder: str, /, *, pdb: Json = False, json: Json = False, **options: Any) -> int:
    """Run stored episodes again, check them against their rows, and film or trace them.

    Args:
        folder: The run folder.
        pdb: Open the debugger where an episode raises.
        json: Print one JSON object instead of text.
        options: The options of `replay`.
    """
    from rlgauge.replaying import api

    with console.running_users_code():
        found = api.replay(folder, **read_flags(options))
    console.write_results(found, json, True)
    if pdb and (raised := [r.exception for r in found.replays if r.exception]):
        from pdb import post_mortem

        post_mortem(raised[0].__traceback__)
    return console.EPISODES_FAILED if any(r.error for r in found.replays) else console.DONE


def report(
    folder: str,
    /,
    *,
    to: Annotated[str | None, value_flag("FILE", group=GROUPS["Output"])] = None,
    charts: Annotated[
        Literal["svg", "png", "pdf"] | None, Parameter(group=GROUPS["Output"])
    ] = None,
    json: Json = False,
) -> int:
    """Write a stored run as one HTML file, which works offline.

    Args:
        folder: The run folder.
        to: The file. By default FOLDER/report.html.
        charts: Also save each chart in this format, in a folder `charts` beside it.
        json: Print one JSON object instead of the path.
    """
    from dataclasses import asdict

    from rlgauge.reporting.api import write_report
    from rlgauge.reporting.report_data import ReportData

    material = ReportData.of(folder)
    path, drawn = write_report(material, to)
    saved = [
        str(chart.save(path.with_name("charts") / f"{name}.{charts}"))
        for name, chart in (drawn.items() if charts else ())
    ]
    if json:
        warnings = list(map(asdict, material.warnings))
        console.write_json({"path": str(path), "charts": saved, "warnings": warnings})
    else:
        console.write(printable("\n".join([str(path), *saved])))
    return console.DONE
