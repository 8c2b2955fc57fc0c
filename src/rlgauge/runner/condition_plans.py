"""The conditions of a suite: made once, named and identified."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlgauge.core.errors import InputError
from rlgauge.core.identity import Identifier, plain
from rlgauge.core.parcel import Parcel
from rlgauge.core.protocols import Env
from rlgauge.core.records import RunWarning
from rlgauge.core.references import spell_arguments
from rlgauge.core.text import listing
from rlgauge.engines.condition import Condition, first_limit
from rlgauge.environments.compiled import backend
from rlgauge.environments.ids import find_spec
from rlgauge.environments.inspection import step_limit
from rlgauge.environments.legacy import layers
from rlgauge.environments.sources import Created, find_source
from rlgauge.environments.task import Task, open_task
from rlgauge.environments.vectors.pools import Pool
from rlgauge.metrics.measures import Measures
from rlgauge.policies.protocol import TrainingEnv
from rlgauge.results.manifest import ConditionRecord
from rlgauge.runner.recipes import condition_recipe
from rlgauge.runner.recording import recording_facts
from rlgauge.suite.expansion import GridPoint
from rlgauge.suite.fields import Location
from rlgauge.suite.specs import ConditionSpec, Suite
from rlgauge.suite.starts import Starts, read_starts, seeded_starts

_JAX_PACKAGES = ["jaxlib", "gymnax", "brax", "mujoco-mjx", "playground"]


@dataclass(frozen=True)
class ConditionPlan:
    """A condition that is ready to run.

    Attributes:
        location: Where the suite names it.
        names: What it may be called, in order of preference.
        condition: The condition.
        parcel: The same, for jobs to carry.
        record: What the run folder says about it.
        starts: Those of its episodes.
        modules: Where the classes of its environment and wrappers are from.
    """

    location: Location
    names: list[str]
    condition: Condition
    parcel: Parcel[Condition]
    record: ConditionRecord
    starts: Starts
    modules: list[str]

    @property
    def is_compiled(self) -> bool:
        """Whether it is for the JAX engine."""
        return self.condition.task.kind == "jax"


class ConditionPlanner:
    """Plans the conditions of one suite.

    Args:
        suite: The suite.
        measures: What is measured on all of them.
        trained_on: What the checkpoints name, for conditions that name no environment.
        time_limit: The one that all of those were trained under, if there is such.
    """

    def __init__(
        self,
        suite: Suite,
        measures: Measures,
        trained_on: Sequence[TrainingEnv],
        time_limit: int | None,
    ) -> None:
        self._time_limit = time_limit
        self._suite = suite
        self._measures = measures
        self._trained_on = trained_on
        self._starts = functools.cache(self._read_starts)  # A grid's conditions share theirs.
        self._identifier = Identifier()
        self._starts_by_hash: dict[str, Starts] = {}

    @contextmanager
    def plan(
        self, point: GridPoint, entry: ConditionSpec, location: Location
    ) -> Iterator[tuple[ConditionPlan, Env]]:
        """Yields a condition, and an instance of its environment to try policies against."""
        spec, measures = point.spec, self._measures
        starts, warnings = self._starts(spec.starts, spec.episodes)
        given, kwargs = spec.env, spec.kwargs
        if given is None:
            named = _common_env(self._trained_on)
            spec = spec.model_copy(update={"max_steps": spec.max_steps or self._time_limit})
            given, kwargs = named.id, {**named.kwargs, **kwargs}
            if named.creator:
                given = Created(named.creator, named.id, sha256=named.sha256)
        elif isinstance(given, str):  # Naming the file that registers it does not drop its config.
            same = [env for env in self._trained_on if given.endswith(f".py:{env.id}")]
            kwargs = (
                {**_common_env(same).kwargs, **kwargs} if same and _is_created(given) else kwargs
            )
        reuse = self._suite.reuse_envs
        named_env = None if isinstance(given, Created) else given  # The checkpoint brings that.
        task, probe, noted = open_task(given, kwargs, spec.wrappers or (), reuse, spec.perturb)
        try:
            if task.kind == "jax":
                _require_compilable(self._suite, spec, starts)
                task = replace(task, slots=self._suite.batch_width or task.slots)
            max_steps, own_limit = spec.max_steps, step_limit(probe)
            if max_steps and own_limit and max_steps > own_limit:
                noted.append(_limit_stands(task.source.name, own_limit, max_steps))
            identity: dict[str, Any] = {
                "env": task.source.describe(),
                "wrappers": [wrapper.describe() for wrapper in task.wrappers],
                "perturb": plain(spec.perturb.changes()),
                "reset_options": plain(spec.reset_options),
                "max_steps": max_steps,
                "slots": task.slots,
                "backend": backend() if task.kind == "jax" else None,
                "record": self._suite.record or None,
                "reuse_envs": task.lifetime == "reused" or None,
                **measures.describe(),
            }
            key = self._identify(identity, spec, task, starts)
            record = ConditionRecord(
                hash=key,
                identity=identity,
                env=task.source.name,
                recipe=condition_recipe(spec, named_env, kwargs, self._suite, measures),
                kwargs=plain(kwargs),
                wrappers=list(map(str, task.wrappers)),
                starts=str(spec.starts.resolve()) if spec.starts else None,
                root_seed=starts.root,
                starts_hash="" if starts.root is not None and not spec.starts else starts.digest(),
                gamma=measures.gamma,
                step_limit=first_limit(max_steps, own_limit),
                default_cap=not (max_steps or own_limit),
                info_metrics={metric.name: metric.reducer for metric in measures.info},
                reproducibility=task.reproducibility,
                warnings=warnings + noted,
            )
            cut = record.step_limit if record.default_cap else max_steps
            limit = None if record.default_cap else record.step_limit
            facts = recording_facts(task, task.view(probe), limit) if self._suite.record else None
            condition = Condition(
                key, task, cut, measures, spec.reset_options, facts and facts | {"limit": own_limit}
            )
            modules = [type(layer).__module__ for layer in layers(probe)]
            modules += [task.source.name.partition(":")[0]] * isinstance(probe, Pool)
            modules += _JAX_PACKAGES if task.kind == "jax" else []
            names = _names(point, entry, task)
            parcel = Parcel(condition)
            yield ConditionPlan(location, names, condition, parcel, record, starts, modules), probe
        finally:
            task.close(probe)

    def _read_starts(
        self, table: Path | None, count: int | None
    ) -> tuple[Starts, list[RunWarning]]:
        suite = self._suite
        starts = (
            read_starts(table, suite.seed).first(count) if table else seeded_starts(suite, count)
        )
        if starts.root is not None:
            return starts, []
        pairs = zip(starts.seeds.tolist(), starts.options_at(np.arange(len(starts))), strict=True)
        repeated = [seed for (seed, _), times in Counter(pairs).items() if times > 1]
        return starts, list(map(_repeated_seed, repeated[:1]))

    def _identify(
        self, identity: dict[str, Any], spec: ConditionSpec, task: Task, starts: Starts
    ) -> str:
        """Adds the starts to an identity, and returns its hash.

        Episodes are stored by their numbers, so two tables on one environment must not share a
        hash. A table goes by its first row, which lets it grow without becoming another.
        """
        if spec.starts:
            identity["starts"] = starts.first(1).digest()
        key = self._identifier(identity, spec.version, spec.name, task.origin)
        twin = self._starts_by_hash.setdefault(key, starts)
        if (
            twin is not starts
            and twin.first(len(starts)).digest() != starts.first(len(twin)).digest()
        ):
            identity["starts"] = starts.digest()
            return self._identifier(identity, spec.version, spec.name, task.origin)
        self._starts_by_hash[key] = max(twin, starts, key=len)
        return key


def _require_compilable(suite: Suite, spec: ConditionSpec, starts: Starts) -> None:
    if suite.record:
        raise InputError("A JAX environment's steps stay on the device. Leave `record` off.")
    if spec.reset_options or (spec.starts and any(starts.options_at(np.arange(len(starts))))):
        raise InputError(
            "A JAX environment's `reset` takes no options. Set its parameters in `env_kwargs`."
        )


def _names(point: GridPoint, entry: ConditionSpec, task: Task) -> list[str]:
    """Returns a condition's possible names, each of which says more than the one before."""
    name = f"{entry.name or task.source.name} {point.label}".strip()
    if entry.name:
        return [name]
    changes = entry.perturb.changes()
    changes |= changes.pop("set", {}) | {f"{k}*": v for k, v in changes.pop("scale", {}).items()}
    details = [
        spell_arguments(entry.kwargs | entry.reset_options | changes),
        *(wrapper.name for wrapper in task.wrappers if entry.wrappers),
        entry.starts and entry.starts.stem,
        entry.max_steps and f"max_steps={entry.max_steps}",
    ]
    return [name, " ".join(map(str, filter(None, [name, *details])))]


def _repeated_seed(seed: int) -> RunWarning:
    return RunWarning(
        "repeated-seeds",
        f"The seed {seed} is given more than once. Episodes with one start are copies of each "
        "other, and make the interval too narrow. Give distinct seeds.",
    )


def _common_env(trained_on: Sequence[TrainingEnv]) -> TrainingEnv:
    if not trained_on:
        raise InputError(
            "Name the environment (`env`), such as CartPole-v1. It can be left out only for a "
            "checkpoint with the RL Zoo's args.yml beside it, or one of RLlib's."
        )
    distinct = {
        f"{_current_id(env)} {spell_arguments(env.kwargs)}".strip(): env for env in trained_on
    }
    if len(distinct) > 1:
        raise InputError(
            f"The policies were trained on different environments: {listing(list(distinct))}. "
            "Name the one to evaluate on (`env`), or evaluate them separately."
        )
    return trained_on[0]


def _current_id(env: TrainingEnv) -> str:
    with suppress(InputError):
        return find_spec(env.id)[0].id
    return env.id


def _is_created(given: str) -> bool:
    """Whether a name is one that RLlib's `register_env` gave."""
    return isinstance(find_source(given, {})[0], Created)


def _limit_stands(name: str, own_limit: int, max_steps: int) -> RunWarning:
    return RunWarning(
        "env-limit-first",
        f"`max_steps` is {max_steps:,}, but {name} ends its episodes after {own_limit:,} steps by "
        f"itself. For longer ones, add max_episode_steps={max_steps} to `env_kwargs`.",
    )
