"""What `aggregate` returns. An interval that cannot be known has None for its ends."""

import io
from dataclasses import asdict, dataclass
from typing import Any

from rlgauge.core.data.records import RunWarning
from rlgauge.core.text import counted, one_line
from rlgauge.results.output import export
from rlgauge.results.output.formatting import (
    TextTable,
    aligned,
    as_html,
    spelled_estimate,
    warning_blocks,
    warning_lines,
    wrapped,
)
from rlgauge.stats.stratified_bootstrap import METRICS

TITLES = dict(zip(METRICS, ["IQM", "mean", "median", "optimality gap"], strict=True))
_PROFILE_ROWS = 10


@dataclass(frozen=True)
class Aggregate:
    """One metric of one algorithm, from `runs` scores. Failed episodes make it `incomplete`."""

    algorithm: str
    metric: str
    value: float
    ci_low: float | None
    ci_high: float | None
    runs: int
    incomplete: bool


@dataclass(frozen=True)
class Improvement:
    """The chance that a run of `a` beats one of `b` on a random task. A tie counts half."""

    a: str
    b: str
    value: float
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True)
class ProfilePoint:
    """The share of an algorithm's runs that score above a threshold."""

    algorithm: str
    threshold: float
    value: float
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True)
class CurvePoint:
    """One metric of one algorithm at a training step."""

    algorithm: str
    step: int
    metric: str
    value: float
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True, repr=False)
class Aggregates:
    """Algorithms over training runs and tasks. Print it for the tables.

    Attributes:
        aggregates: "iqm", "mean", "median" and "optimality_gap", at each run's last step.
        improvements: The probability of improvement, for each pair.
        profiles: The performance profiles.
        curves: The sample-efficiency curves, if the scores have steps.
        tasks: Those that all algorithms have scores on.
        normalized: Whether there was a reference.
        confidence: The level of the intervals, each of which holds by itself.
        warnings: The reasons for doubt.
    """

    aggregates: list[Aggregate]
    improvements: list[Improvement]
    profiles: list[ProfilePoint]
    curves: list[CurvePoint]
    tasks: list[str]
    normalized: bool
    confidence: float
    warnings: list[RunWarning]

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--json` prints."""
        return asdict(self)

    def to_text(self, full: bool = False) -> str:
        """Returns what `print` shows. With `full`, the profiles and the curves too."""
        blocks = [*map(aligned, self._grids(full)), wrapped(self._caption())]
        return "\n\n".join(blocks + warning_blocks(self.warnings))

    def to_markdown(self, full: bool = False) -> str:
        """Returns the same tables in Markdown."""
        export.write_markdown(self._grids(full), [self._caption()], text := io.StringIO())
        return text.getvalue().rstrip()

    def to_latex(self, full: bool = False) -> str:
        """Returns the same tables for LaTeX with the package booktabs."""
        return "\n\n".join([f"% {self._caption()}", *map(export.latex, self._grids(full))])

    def _caption(self) -> str:
        scores = "Normalized scores" if self.normalized else "Scores"
        return (
            f"{scores} on {counted(len(self.tasks), 'task')}, with {self.confidence * 100:g}% "
            "intervals over training runs."
            + (
                " * Incomplete: episodes have failed or not run."
                if any(row.incomplete for row in self.aggregates)
                else ""
            )
        )

    def _grids(self, full: bool) -> list[TextTable]:
        def share(row: Improvement | ProfilePoint) -> str:
            ends = "" if row.ci_low is None else f" [{row.ci_low:.3f}, {row.ci_high:.3f}]"
            return f"{row.value:.3f}{ends}"

        def text(row: Aggregate | CurvePoint) -> str:
            return spelled_estimate(row.value, row.ci_low, row.ci_high)

        def in_fours(rows: list[Any]) -> list[list[Any]]:
            return [rows[at : at + len(METRICS)] for at in range(0, len(rows), len(METRICS))]

        main = [
            [
                one_line(r[0].algorithm) + ("*" if r[0].incomplete else ""),
                f"{r[0].runs:,}",
                *map(text, r),
            ]
            for r in in_fours(self.aggregates)
        ]
        pairs = [[one_line(row.a), one_line(row.b), share(row)] for row in self.improvements]
        grids = [
            TextTable(["algorithm", "scores", *TITLES.values()], main, 1),
            TextTable(["a", "b", "P(a beats b)"], pairs, 2),
        ]
        if full:
            names = list(dict.fromkeys(row.algorithm for row in self.profiles))
            count = len(self.profiles) // len(names)
            shares = [
                [f"{self.profiles[at].threshold:.4g}", *map(share, self.profiles[at::count])]
                for at in range(0, count, max(1, count // _PROFILE_ROWS))
            ]
            steps = [
                [one_line(r[0].algorithm), f"{r[0].step:,}", *map(text, r)]
                for r in in_fours(self.curves)
            ]
            grids.append(TextTable(["share of runs above", *map(one_line, names)], shares, 0))
            grids.append(TextTable(["algorithm", "step", *TITLES.values()], steps, 1))
        return [grid for grid in grids if grid.rows]

    def _repr_html_(self) -> str:
        return as_html(self._grids(False), [self._caption(), *warning_lines(self.warnings)])

    def __repr__(self) -> str:
        return self.to_text()
