"""Takes a policy as it stands, on the caller's thread. Nothing after this touches the original."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rlgauge.core.errors import InputError, describe
from rlgauge.core.identity import Identifier, identify
from rlgauge.core.parcel import Parcel
from rlgauge.core.records import RunWarning
from rlgauge.core.references import reference
from rlgauge.core.text import listing
from rlgauge.policies.loading import is_path
from rlgauge.policies.random import RandomAgent
from rlgauge.runner.plan import Plan, make_plan
from rlgauge.runner.policy_plans import PolicyPlan, plan_policy
from rlgauge.suite.fields import SettingsError
from rlgauge.suite.options import Options
from rlgauge.suite.specs import PolicySpec, Suite
from rlgauge.suite.training import TrackOptions
from rlgauge.training.copying import clone, pack
from rlgauge.training.saving import Saved, save


@dataclass(frozen=True)
class Snapshot:
    """A policy at a training step.

    Attributes:
        name: What it is called in the history.
        step: The training step.
        hash: Of the policy and the step.
        plan: Its rollouts, unless there is only a log.
        lasting: The same, unchanged by further training, if the policy can be copied.
        saved: Its files, if anything will need them.
        warnings: What could not be copied.
    """

    name: str
    step: int
    hash: str
    plan: Plan | None
    lasting: Plan | None
    saved: Saved | None
    warnings: list[RunWarning]


class Camera:
    """Takes the snapshots of one tracker."""

    def __init__(self, env: Any, options: TrackOptions) -> None:
        self._env, self._options = env, options
        self._has_rollouts = env is not None or options.log is None
        # An environment in memory stays the same between snapshots, if not between restarts.
        self._shared = {name: getattr(options, name) for name in Options.model_fields} | {
            "version": options.version or uuid.uuid4().hex,
            "progress": False,
            "confirm": None,
        }

    def try_env(self) -> Plan | None:
        """Finds the faults of the environment and the options before there is a policy."""
        if self._env is None:
            return None
        try:
            return self.plan("random", policy_wrappers=[])
        except SettingsError as error:
            if any(fault.location[:1] != ("policies",) for fault in error.faults):
                raise
            return None

    def plan(self, policy: Any, **changes: Any) -> Plan:
        """Returns the plan of a policy's rollouts."""
        return make_plan(Suite(policies=[policy], conditions=self._env, **self._shared | changes))

    def take(
        self, policy: Any, step: int, name_for: Callable[[str], str], is_copied: bool
    ) -> Snapshot:
        """Loads a policy and tries it for fit.

        Args:
            policy: As for `evaluate`.
            step: The training step.
            name_for: Names a snapshot, given its hash.
            is_copied: Whether it will be evaluated after the caller has gone on.
        """
        options = self._options
        spec = policy if isinstance(policy, PolicySpec) else PolicySpec(policy)
        own = {
            "source": _as_it_stands(spec.source),
            "name": "snapshot",
            "version": spec.version or uuid.uuid4().hex,
            "algorithm": spec.algorithm or options.algorithm,
            "run": spec.run or options.run,
            "step": step,
            "normalizer": options.normalizer if spec.normalizer is None else spec.normalizer,
        }
        spec = PolicySpec(**dict(spec) | own)
        plan = self.plan(spec) if self._has_rollouts else None
        if plan and len(plan.policies) > 1:
            raise InputError(f"That is {len(plan.policies)} policies. Submit one for each step.")
        planned = plan.policies[0] if plan else plan_policy(spec, None, (), options, Identifier())
        needs_files = options.log is not None or bool(options.keep and options.out)
        try:
            saved = save(spec, planned.loaded) if needs_files else None
            packed = pack(planned.parcel.open()) if is_copied and plan else None
        except Exception as error:
            raise InputError(
                f"The policy cannot be copied: {describe(error)}. Submit its network alone, or a "
                "file that you have saved. Or set `workers` and `keep` to 0, and it is evaluated "
                "as it is."
            ) from error
        # With the step, since weights that have not changed are still another point of the curve.
        key = identify({"policy": planned.record.hash, "step": step}, None)
        name = name_for(key)
        plan = plan and _renamed(plan, planned, name, key, options.budget)
        lasting = None
        if plan and packed:
            plan = lasting = _with_agent(plan, Parcel(None, packed.content))
        elif plan and options.confirm != 0:
            with suppress(Exception):  # The best then has no score on fresh seeds.
                agent = clone(planned.parcel.open())
                lasting = None if agent is None else _with_agent(plan, Parcel(agent))
        warnings = [_about_globals(packed.left_behind)] if packed and packed.left_behind else []
        return Snapshot(name, step, key, plan, lasting, saved, warnings)


def _as_it_stands(source: Any) -> Any:
    """Takes "module:object" from this process, where it is being trained."""
    if not isinstance(source, str) or source == "random" or "://" in source or is_path(source):
        return source
    code = reference(source)
    return code.get() if code.module and not code.module.source and code.kwargs is None else source


def _about_globals(names: list[str]) -> RunWarning:
    return RunWarning(
        "globals-not-copied",
        f"The policy's code reads {listing(names)} from its module, and the workers import that "
        "anew. If training changes it, every score is of the untrained one. Keep it in an "
        "attribute of the policy, or set `workers` to 0.",
    )


def _with_agent(plan: Plan, parcel: Parcel[Any]) -> Plan:
    """Lets go of the original. The driver reads `loaded` for the policy's width and the like."""
    (policy,) = plan.policies
    loaded = replace(policy.loaded, agent=RandomAgent("ignored"), likelihood=None)
    return replace(plan, policies=[replace(policy, loaded=loaded, parcel=parcel)])


def _renamed(plan: Plan, policy: PolicyPlan, name: str, key: str, budget: int | None) -> Plan:
    record, manifest = policy.record.model_copy(update={"hash": key}), plan.manifest
    update = {
        "policies": {name: record},
        "cells": [cell.model_copy(update={"policy": name}) for cell in manifest.cells],
        "settings": manifest.settings | {"budget": budget, "latest_step": record.step},
    }
    return replace(
        plan,
        options=plan.options.model_copy(update={"normalizer": None}),
        policies=[replace(policy, record=record)],
        cells=[replace(cell, key=cell.key._replace(policy=key)) for cell in plan.cells],
        manifest=manifest.model_copy(update=update),
    )
