"""Whether an episode depends on its seed, and on nothing else."""

from collections.abc import Iterator

import numpy as np

from rlgauge.core.data.records import Row, RunWarning
from rlgauge.diagnosis.short_runs import EPISODES, ShortRuns
from rlgauge.environments.probes.probe import Probe

_BACK = range(EPISODES)[::-1]


def about_repeating(short_runs: ShortRuns, rows: list[Row]) -> Iterator[RunWarning]:
    """Yields what is amiss in the environment and then, if that is sound, in the policy.

    Args:
        short_runs: The policy and the environment.
        rows: The policy's episodes, run one by one.
    """
    task, condition = short_runs.condition.task, short_runs.condition
    first = short_runs.cell.starts.options_at(np.arange(1))[0]
    findings = Probe(
        task, dict(condition.reset_options), first, steps=short_runs.steps, further_seeds=12
    )()
    yield from (note for note in findings.notes if note not in task.findings.notes)
    if findings.is_unseeded:
        yield RunWarning(
            "env-unseeded",
            "With the same seed and actions, its episodes came out differently. The environment "
            f"ignores its seed{' or keeps state through reset' if task.is_borrowed else ''}, so "
            "results do not repeat and policies do not meet the same starts. Call "
            "`super().reset(seed=seed)`, and draw from `self.np_random` only.",
        )
        return
    if findings.draws_from_globals:
        yield RunWarning(
            "env-uses-global-generators",
            "The environment draws from `random`, `numpy.random` or torch's generator. rlgauge "
            "makes that repeat by running one episode at a time in each worker, which is slower. "
            "Draw from `self.np_random` instead.",
        )
    if findings.keeps_state and "env-keeps-state" not in {note.code for note in findings.notes}:
        effect = (
            "With `reuse_envs`, rows depend on the schedule. Leave that off."
            if task.lifetime == "reused"
            else "rlgauge makes a new one for each episode, so its scores hold. Those of a loop "
            "that reuses one depend on the order of episodes."
        )
        yield RunWarning(
            "env-keeps-state",
            "The environment keeps state through reset: on one instance, the same seed and actions "
            f"gave different episodes. {effect}",
        )
    if task.lifetime != "reused":
        yield from _about_policy(short_runs, rows)


def _about_policy(short_runs: ShortRuns, rows: list[Row]) -> Iterator[RunWarning]:
    ok = [row for row in rows if not row.failure]
    if len(ok) > 1 and len({(row.fingerprint, row.episode_return) for row in ok}) == 1:
        yield RunWarning(
            "duplicate-episodes",
            f"{len(ok)} seeds gave the very same episode, so more episodes would say no more than "
            "one. The environment ignores its seed or has nothing random in it. Vary the start, "
            "or sample the actions.",
        )
    if differing := _differing(rows, short_runs.rows(_BACK)):
        yield RunWarning(
            "policy-keeps-state",
            f"In another order, {differing} came out differently. The policy carries something "
            "from one episode to the next, or has a generator of its own. Give it a `reset(seed)` "
            "method that clears that.",
        )
    elif (short_runs.policy.batching != "opaque" and short_runs.condition.task.is_seedable) and (
        differing := _differing(rows, short_runs.rows(lanes=EPISODES))
    ):
        yield RunWarning(
            "rows-dependent",
            f"Side by side, {differing} came out differently than one by one. The policy's rows "
            "depend on one another, or the environment's instances share something. Set `lanes` to "
            "1, or have the policy declare its `batching` as opaque.",
        )


def _differing(first: list[Row], second: list[Row]) -> str:
    # By their text, since a metric may be NaN.
    count = sum(repr(a[3:]) != repr(b[3:]) for a, b in zip(first, second, strict=True))
    return f"{count} of {len(first)} episodes" if count else ""
