"""The conditions of a suite: made once, named and identified."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgauge.core.errors import InputError
from rlgauge.core.identity import identify, plain
from rlgauge.core.protocols import Env
from rlgauge.core.records import RunWarning
from rlgauge.core.references import spell_arguments
from rlgauge.core.text import listing
from rlgauge.engines.condition import DEFAULT_STEP_CAP, Condition
from rlgauge.environments.ids import find_spec
from rlgauge.environments.legacy import layers
from rlgauge.environments.task import open_task, step_limit
from rlgauge.executors.workspace import Parcel
from rlgauge.metrics.measures import Measures
from rlgauge.policies.loaded import TrainingEnv
from rlgauge.results.manifest import ConditionRecord
from rlgauge.suite.fields import Location
from rlgauge.suite.specs import ConditionSpec, Suite


@dataclass(frozen=True)
class ConditionPlan:
    """A condition that is ready to run.

    Attributes:
        location: Where the suite names it.
        names: What it may be called, in order of preference.
        condition: The condition.
        parcel: The same, for jobs to carry.
        record: What the run folder says about it.
        seeds: Those of its episodes, in order.
        modules: Where the classes of its environment and wrappers are from.
    """

    location: Location
    names: list[str]
    condition: Condition
    parcel: Parcel[Condition]
    record: ConditionRecord
    seeds: NDArray[np.int64]
    modules: list[str]


@contextmanager
def plan_condition(
    spec: ConditionSpec,
    location: Location,
    suite: Suite,
    measures: Measures,
    seeds: NDArray[np.int64],
    trained_on: Sequence[TrainingEnv],
) -> Iterator[tuple[ConditionPlan, Env]]:
    """Yields a condition, and an instance of its environment to try policies against."""
    given, kwargs = spec.env, {**suite.env_kwargs, **spec.kwargs}
    if given is None:
        named = _common_env(trained_on)
        given, kwargs = named.id, {**named.kwargs, **kwargs}
    wrappers = suite.wrappers if spec.wrappers is None else spec.wrappers
    task, probe, warnings = open_task(given, kwargs, wrappers, suite.reuse_envs)
    try:
        max_steps, own_limit = spec.max_steps or suite.max_steps, step_limit(probe)
        if max_steps and own_limit and max_steps > own_limit:
            warnings.append(_limit_stands(task.source.name, own_limit, max_steps))
        limit = min(filter(None, [max_steps, own_limit]), default=DEFAULT_STEP_CAP)
        identity: dict[str, Any] = {
            "env": task.source.describe(),
            "wrappers": [wrapper.describe() for wrapper in task.wrappers],
            "max_steps": max_steps,
            "reuse_envs": task.lifetime == "reused" or None,
            **measures.describe(),
        }
        record = ConditionRecord(
            hash=identify(identity, spec.version or suite.version),
            identity=identity,
            env=task.source.name,
            kwargs=plain(kwargs),
            wrappers=list(map(str, task.wrappers)),
            gamma=measures.gamma,
            step_limit=limit,
            default_cap=not (max_steps or own_limit),
            info_metrics={metric.name: metric.reducer for metric in measures.info},
            reproducibility=task.reproducibility,
            warnings=warnings,
        )
        condition = Condition(
            record.hash, task, max_steps or (None if own_limit else limit), measures
        )
        names = [record.env, f"{record.env} {spell_arguments(spec.kwargs)}".strip()]
        names.append(" ".join([names[1], *(wrapper.name for wrapper in task.wrappers)]))
        modules = [type(layer).__module__ for layer in layers(probe)]
        names = [spec.name] if spec.name else names
        yield (
            ConditionPlan(location, names, condition, Parcel(condition), record, seeds, modules),
            probe,
        )
    finally:
        task.close(probe)


def _common_env(trained_on: Sequence[TrainingEnv]) -> TrainingEnv:
    if not trained_on:
        raise InputError(
            "Name the environment (`env`), such as CartPole-v1. It can be left out only for a "
            "checkpoint with the RL Zoo's args.yml beside it."
        )
    distinct = {
        f"{find_spec(env.id)[0].id} {spell_arguments(env.kwargs)}".strip(): env
        for env in trained_on
    }
    if len(distinct) > 1:
        raise InputError(
            f"The policies were trained on different environments: {listing(list(distinct))}. "
            "Name the one to evaluate on (`env`), or evaluate them separately."
        )
    return trained_on[0]


def _limit_stands(name: str, own_limit: int, max_steps: int) -> RunWarning:
    return RunWarning(
        "env-limit-first",
        f"`max_steps` is {max_steps:,}, but {name} ends its episodes after {own_limit:,} steps by "
        f"itself. For longer ones, add max_episode_steps={max_steps} to `env_kwargs`.",
    )
