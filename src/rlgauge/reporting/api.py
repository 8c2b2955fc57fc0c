"""`rlgauge.report` and `rlgauge.charts`."""

import os
from importlib import resources
from pathlib import Path

from rlgauge.core.errors import InputError, require
from rlgauge.core.paths import user_path
from rlgauge.core.text import counted, one_line, printable
from rlgauge.core.version import __version__
from rlgauge.reporting.chart import DARK, LIGHT, Chart, converter
from rlgauge.reporting.page_elements import CodeCell, NumberCell, Section
from rlgauge.reporting.report_data import ReportData
from rlgauge.reporting.sections import distributions, episodes, estimates, ranking
from rlgauge.results.decisions.gates import gate_lines
from rlgauge.results.output.formatting import spelled_estimate, warning_lines
from rlgauge.results.output.summary_tables import title
from rlgauge.results.store.folder import write_file
from rlgauge.results.summaries.estimates import ends_of

REPORT = "report.html"


def charts(source: object) -> dict[str, Chart]:
    """Returns the charts that the data allow, by names such as "ranking" and "learning".

    Args:
        source: A run folder, or what `evaluate`, `estimate` or `aggregate` returned.
    """
    return {s.name: s.chart for s in _sections(ReportData.of(source), False) if s.chart}


def report(source: object, to: str | os.PathLike[str] | None = None) -> Path:
    """Writes one HTML file that needs no network, and returns its path.

    Args:
        source: As for `charts`.
        to: The file. By default it is report.html in the run folder.
    """
    return write_report(ReportData.of(source), to)[0]


def write_report(
    data: ReportData, to: str | os.PathLike[str] | None
) -> tuple[Path, dict[str, Chart]]:
    """Returns the page's path and its charts."""
    path = user_path(to) if to else data.folder and data.folder / REPORT
    if not path or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            "Name a file for the report that ends in .html. Charts can also be saved as PDF."
        )
    require("jinja2", "'rlgauge[report]'", "A report")
    import jinja2

    sections = _sections(data, True)
    drawn = {section.name: section.chart for section in sections if section.chart}
    files = resources.files("rlgauge.reporting") / "page"
    templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.tests |= {
        "figure": lambda c: isinstance(c, NumberCell),
        "code": lambda c: isinstance(c, CodeCell),
    }
    templates.filters["printable"] = printable
    library = converter().javascript_bundle() if drawn else ""
    page = templates.from_string((files / "report.html").read_text("utf-8")).render(
        name=one_line(data.folder.resolve().name if data.folder else "rlgauge"),
        answer=_answer(data),
        scope=_scope(data),
        gates=list(gate_lines(data.gates)),
        warnings=[line.partition("]: ")[::2] for line in warning_lines(data.warnings)],
        sections=sections,
        data={"charts": {n: c.spec for n, c in drawn.items()}, "light": LIGHT, "dark": DARK},
        style=(files / "report.css").read_text("utf-8"),
        scripts=[
            library.replace("</script", "<\\/script"),
            (files / "report.js").read_text("utf-8"),
        ],
        version=__version__,
    )
    write_file(path, lambda file: file.write(page.encode(errors="backslashreplace")))
    return path, drawn


def _sections(data: ReportData, with_episodes: bool) -> list[Section]:
    makers = [estimates.aggregates, estimates.offline]
    if data.results:
        makers = [
            *(ranking.learning, ranking.cross_play, ranking.ranking, ranking.differences),
            *(
                distributions.matrix,
                distributions.sweeps,
                distributions.distributions,
                *makers,
                distributions.cells,
            ),
            *((episodes.worst, episodes.failures, episodes.recipe) if with_episodes else ()),
        ]
    return [section for make in makers for section in make(data)]


def _answer(data: ReportData) -> str:
    if data.comparison:
        return data.comparison.answer
    if data.results:
        return _of_episodes(data)
    if data.aggregates:
        top = max(
            (r for r in data.aggregates.aggregates if r.metric == "iqm"), key=lambda r: r.value
        )
        value = spelled_estimate(top.value, top.ci_low, top.ci_high)
        return f"{top.algorithm} has the highest IQM, {value}."
    first = next(iter(data.offline[-1].results.ranking), None)
    if not (first and first.value):
        return "No estimate from this log is reliable enough to go by."
    value = spelled_estimate(first.value.mean, first.value.ci_low, first.value.ci_high)
    return f"By the log, {first.policy} would earn {value} ({first.method})."


def _of_episodes(data: ReportData) -> str:
    results, field = data.results, data.field
    assert results
    if not data.policies:
        return "Every episode failed." if results.failed else "No episode has finished yet."
    if known := [m for m in results.cross_play if m.mean is not None]:
        top = max(known, key=lambda m: m.mean or 0)
        value = spelled_estimate(top.mean, top.ci_low, top.ci_high)
        return f"In cross-play, {top.policy} against {top.opponent} earns the most: {value}."
    policy = data.policies[0]
    met = [condition for condition in field.conditions if (policy, condition) in field.samples]
    value = spelled_estimate(*ends_of(field.mean(policy, met, data.level)))
    where = f"on {met[0]}" if len(met) == 1 else f"over {len(met):,} conditions"
    is_whole = not any(s.incomplete for s in results.summary)
    caveat = "" if is_whole else " That is incomplete: episodes have failed or not run."
    return f"{policy} has a mean {data.metric} of {value} {where}.{caveat}"


def _scope(data: ReportData) -> list[str]:
    if not (results := data.results):
        return []
    manifest = results._manifest
    several = counted(len(manifest.conditions), "condition")
    return [
        counted(len(manifest.policies), "policy", "policies"),
        title(manifest) if len(manifest.conditions) == 1 else several,
        counted(sum(s.episodes for s in results.summary), "episode"),
        *([f"{results.failed:,} failed"] if results.failed else []),
        f"brackets are {manifest.confidence * 100:g}% intervals",
    ]
