"""From a suite to a plan. Every fault is found here, before any episode runs or file is written."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as kinds
from numpy.typing import NDArray

from rlgauge.core.errors import InputError, describe
from rlgauge.core.identity import plain
from rlgauge.core.protocols import Env, Spaces
from rlgauge.core.records import RunWarning
from rlgauge.core.references import spell_arguments
from rlgauge.core.seeds import episode_seeds
from rlgauge.metrics.measures import read_measures
from rlgauge.results.manifest import CellKey, CellRecord, Manifest
from rlgauge.runner.condition_plans import ConditionPlan, plan_condition
from rlgauge.runner.names import distinct_names
from rlgauge.runner.policy_plans import PolicyPlan, plan_policy
from rlgauge.runner.software import machine, package_versions
from rlgauge.suite.fields import Fault, Location, SettingsError
from rlgauge.suite.options import MAX_EPISODES, Options
from rlgauge.suite.specs import Suite


@dataclass(frozen=True)
class Cell:
    """A policy on a condition.

    Attributes:
        policy: Its position among the plan's policies.
        condition: Its position among the plan's conditions.
        key: What its rows are stored under.
        spaces: What the policy meets there.
        spaces_key: Equal for cells that one running policy can serve together.
        misfits: Differences from training that are no reason to refuse.
    """

    policy: int
    condition: int
    key: CellKey
    spaces: Spaces
    spaces_key: Hashable
    misfits: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """All that a run will do. The manifest's records are in the order of these lists."""

    options: Options
    policies: list[PolicyPlan]
    conditions: list[ConditionPlan]
    cells: list[Cell]
    manifest: Manifest

    def seeds(self, cell: Cell) -> NDArray[np.int64]:
        """Returns the seeds of a cell's episodes."""
        return self.conditions[cell.condition].seeds

    @property
    def borrows_env(self) -> bool:
        """Whether a condition is an instance of the user's, which ties the run to this process."""
        return any(plan.condition.task.lifetime == "borrowed" for plan in self.conditions)


class _Faults(list[Fault]):
    @contextmanager
    def at(self, location: Location) -> Iterator[None]:
        """Notes an InputError and goes on after the block, so that all faults are found at once."""
        try:
            yield
        except InputError as error:
            self.append(Fault(location, str(error), self_evident=True))
            self.cause = error.__cause__

    cause: BaseException | None = None

    def report(self) -> None:
        if self:
            raise SettingsError(self) from self.cause


def make_plan(suite: Suite) -> Plan:
    """Loads every policy, makes every environment once, and tries each pair for fit.

    Raises:
        SettingsError: With every fault that was found.
    """
    total = len(suite.policies) * len(suite.conditions) * suite.episode_count
    if total > MAX_EPISODES:
        raise InputError(
            f"That is {total:,} episodes, and the limit for one run is {MAX_EPISODES:,}. Ask for "
            "fewer, or split the work over several folders."
        )
    faults = _Faults()
    measures = read_measures(suite.gamma, [], None)
    with faults.at(("metrics",)):
        measures = read_measures(suite.gamma, suite.metrics, suite.success_key)
    policies = []
    for position, policy_spec in enumerate(suite.policies):
        with faults.at(location := ("policies", position)):
            policies.append(plan_policy(policy_spec, location, suite))
    policy_names = _names(policies, "policies", faults)
    trained_on = [policy.loaded.env for policy in policies if policy.loaded.env]
    is_whole = len(policies) == len(suite.policies)

    seeds = _seeds(suite)
    conditions: list[ConditionPlan] = []
    cells = []
    for position, spec in enumerate(suite.conditions):
        if spec.env is None and not (trained_on or is_whole):
            continue  # The checkpoint that failed to load might have named it.
        location = ("conditions", position)
        with (
            faults.at(location),
            plan_condition(spec, location, suite, measures, seeds, trained_on) as (
                condition,
                probe,
            ),
        ):
            for index, (name, policy) in enumerate(zip(policy_names, policies, strict=True)):
                with faults.at(policy.location):
                    spaces, misfits = _fit(policy, name, condition, probe)
                    key = CellKey(policy.record.hash, condition.record.hash)
                    cells.append(Cell(index, len(conditions), key, spaces, _key(spaces), misfits))
            conditions.append(condition)
    condition_names = _names(conditions, "conditions", faults)
    faults.report()

    cells.sort(key=lambda cell: (cell.policy, cell.condition))
    manifest = Manifest(
        policies={name: p.record for name, p in zip(policy_names, policies, strict=True)},
        conditions={name: c.record for name, c in zip(condition_names, conditions, strict=True)},
        cells=[
            _cell_record(
                cell, policy_names[cell.policy], condition_names[cell.condition], conditions
            )
            for cell in cells
        ],
        confidence=suite.confidence,
        failure_return=suite.failure_return,
        settings=plain({name: getattr(suite, name) for name in Options.model_fields})
        | {"episodes": suite.episode_count},
        packages=package_versions(module for c in conditions for module in c.modules),
        machine=machine(),
        warnings=list(_about_settings(suite, policies)),
    )
    return Plan(suite, policies, conditions, cells, manifest)


def _seeds(options: Options) -> NDArray[np.int64]:
    if options.seeds:
        return np.array(options.seeds[: options.episode_count], np.int64)
    return episode_seeds(options.seed, np.arange(options.episode_count))


def _names(plans: Sequence[PolicyPlan | ConditionPlan], kind: str, faults: _Faults) -> list[str]:
    names = distinct_names([plan.names for plan in plans])
    seen = set()
    for name, plan in zip(names, plans, strict=True):
        if name in seen:
            problem = f"Two {kind} are called {name!r}. Give each a name of its own."
            faults.append(Fault(plan.location, problem, self_evident=True))
        seen.add(name)
    return names


def _fit(
    policy: PolicyPlan, name: str, condition: ConditionPlan, probe: Env
) -> tuple[Spaces, tuple[str, ...]]:
    """Returns the spaces that a policy would meet, if it can act in them."""
    task, agent = condition.condition.task, policy.loaded.agent
    env = probe
    try:
        if policy.loaded.foreign_adapter:  # It might change the instance that others are tried on.
            env = task.make()
        adapted = agent.adapt(gymnasium.Wrapper(env))
        spaces = Spaces(
            *(getattr(adapted, f"{role}_space", None) for role in ("observation", "action"))
        )
        misfits = agent.check(spaces)
    except Exception as error:
        why = describe(error)
        if not isinstance(error, InputError):
            why = f"Its wrappers raised {why}\nCheck them and their arguments."
        raise InputError(f"The policy {name} does not fit {condition.names[0]}. {why}") from error
    finally:
        if env is not probe:
            task.close(env)
    trained = policy.loaded.env
    if trained and (
        lacking := {k: v for k, v in trained.kwargs.items() if k not in condition.record.kwargs}
    ):
        misfits.append(f"it was trained with the constructor arguments {spell_arguments(lacking)}")
    return spaces, tuple(misfits)


def _key(value: Any) -> Hashable:
    """Tells spaces apart exactly, which their own `==` does not."""
    if isinstance(value, Spaces):
        return _key(value.observation), _key(value.action)
    if isinstance(value, kinds.Dict):
        return tuple((key, _key(part)) for key, part in value.spaces.items())
    if isinstance(value, kinds.Tuple):
        return tuple(map(_key, value.spaces))
    if isinstance(value, kinds.Box):
        return str(value.dtype), value.shape, hash(value.low.tobytes() + value.high.tobytes())
    return repr(value)


def _cell_record(
    cell: Cell, policy: str, condition: str, conditions: list[ConditionPlan]
) -> CellRecord:
    warnings = [
        RunWarning(
            "env-differs",
            f"{condition} is not what {policy} was trained on: {misfit}. Unless that is what you "
            "are testing, check the environment's id, arguments and wrappers.",
        )
        for misfit in cell.misfits
    ]
    episodes = len(conditions[cell.condition].seeds)
    return CellRecord(policy=policy, condition=condition, episodes=episodes, warnings=warnings)


def _about_settings(suite: Suite, policies: list[PolicyPlan]) -> Iterator[RunWarning]:
    if repeated := [seed for seed, count in Counter(suite.seeds or ()).items() if count > 1]:
        yield RunWarning(
            "repeated-seeds",
            f"The seed {repeated[0]} is given more than once. Episodes with one seed are copies of "
            "each other, and make the interval too narrow. Give distinct seeds.",
        )
    has_checkpoint = any(policy.record.identity["kind"] == "sb3" for policy in policies)
    if (suite.normalizer or suite.side_files) and not has_checkpoint:
        yield RunWarning(
            "option-unused",
            "`normalizer` and `side_files` apply to checkpoints, and no policy here is one, so "
            "observations were not normalized. A function must do that itself, or get a wrapper.",
        )
