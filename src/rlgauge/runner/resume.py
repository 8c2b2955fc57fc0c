"""Joins a plan to what a run folder already holds, without ever mixing identities."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rlgauge.core.errors import InputError
from rlgauge.core.identity import is_in_memory
from rlgauge.core.records import RunWarning
from rlgauge.core.text import counted, listing
from rlgauge.results.manifest import CellRecord, ConditionRecord, Manifest, PolicyRecord
from rlgauge.results.rows import RowStore, numbers
from rlgauge.runner.plan import Plan

R = TypeVar("R", PolicyRecord, ConditionRecord)

_PARTS = {
    "sha256": "its file",
    "normalizer_sha256": "its normalizer",
    "adapter": "its side files",
    "code": "its code",
    "env": "its environment or that one's arguments",
}
#: These are about the stored rows rather than about one command, so they stay with the folder.
_LASTING = frozenset(["packages-changed", "passed-on-retry"])


@dataclass(frozen=True)
class Merger:
    """A folder's manifest once a plan is added to it, and whether stored rows were discarded."""

    manifest: Manifest
    discarded: bool


def merge(stored: Manifest, store: RowStore, plan: Plan, folder: Path) -> Merger:
    """Adds a plan to a stored run. Under `replace`, rows that conflict with it leave the store.

    Raises:
        InputError: A name now stands for something else, and `replace` is not set.
    """
    wanted = plan.manifest
    changed_policies = _changes(stored.policies, wanted.policies)
    changed_conditions = _changes(stored.conditions, wanted.conditions)
    seeds = {condition.record.hash: condition.seeds for condition in plan.conditions}

    reseeded = set()
    for cell in stored.cells:
        if (key := stored.key(cell)).condition in seeds and cell.policy not in changed_policies:
            table, planned = store.table(key), seeds[key.condition]
            shared = numbers(table, "episode") < len(planned)
            if (numbers(table, "seed")[shared] != planned[numbers(table, "episode")[shared]]).any():
                reseeded.add(key.condition)

    kept, reasons, lost = [], [], 0
    for cell in stored.cells:
        key = stored.key(cell)
        if cell.policy in changed_policies:
            reason = f"the policy {cell.policy} {changed_policies[cell.policy]}"
        elif cell.condition in changed_conditions:
            reason = f"the condition {cell.condition} {changed_conditions[cell.condition]}"
        elif key.condition in reseeded:
            reason = f"the episodes of {cell.condition} have other seeds"
        else:
            kept.append(cell)
            continue
        if count := len(store.table(key)):
            reasons.append(reason)
            lost += count
    if reasons and not plan.options.replace:
        raise InputError(
            f"{folder} holds a run that this one cannot continue: "
            f"{listing(list(dict.fromkeys(reasons)), 3)}. Give another folder as `out`, use other "
            f"names, or set `replace` to discard the {counted(lost, 'stored episode')} concerned."
        )
    needed = {*map(stored.key, kept), *map(wanted.key, wanted.cells)}
    for key in map(stored.key, stored.cells):
        if key.condition in reseeded or key not in needed:
            store.drop(key)
    return Merger(_joined(stored, kept, wanted, store), bool(reasons))


def _changes(stored: Mapping[str, R], wanted: Mapping[str, R]) -> dict[str, str]:
    """Says, for each name whose hash has changed, what about it has."""
    changes = {}
    for name in stored.keys() & wanted.keys():
        old: R = stored[name]
        new: R = wanted[name]
        if old.hash == new.hash:
            continue
        keys = sorted({*old.identity, *new.identity})
        parts = [
            _PARTS.get(k, f"`{k}`") for k in keys if old.identity.get(k) != new.identity.get(k)
        ]
        changes[name] = f"has changed ({', '.join(parts)})"
        if not parts and is_in_memory(new.identity):
            changes[name] = "is an object in memory, which resumes only under the same `version`"
    return changes


def _joined(
    stored: Manifest, kept: list[CellRecord], wanted: Manifest, store: RowStore
) -> Manifest:
    policy_names = _renaming(stored.policies, wanted.policies)
    condition_names = _renaming(stored.conditions, wanted.conditions)
    policies, conditions = dict(wanted.policies), dict(wanted.conditions)
    cells = {(cell.policy, cell.condition): cell for cell in wanted.cells}
    for cell in kept:
        policy, condition = policy_names[cell.policy], condition_names[cell.condition]
        if (policy, condition) not in cells and len(store.table(stored.key(cell))):
            policies.setdefault(policy, stored.policies[cell.policy])
            conditions.setdefault(condition, stored.conditions[cell.condition])
            cells[policy, condition] = cell.model_copy(
                update={"policy": policy, "condition": condition}
            )
    order = [{name: i for i, name in enumerate(names)} for names in (policies, conditions)]
    warnings = [*wanted.warnings]
    if has_rows := any(len(store.table(stored.key(cell))) for cell in kept):
        warnings += [warning for warning in stored.warnings if warning.code in _LASTING]
        warnings += _about_software(stored, wanted)
    return wanted.model_copy(
        update={
            "policies": policies,
            "conditions": conditions,
            "cells": sorted(
                cells.values(), key=lambda c: (order[0][c.policy], order[1][c.condition])
            ),
            "packages": (stored.packages if has_rows else {}) | wanted.packages,
            "seconds": stored.seconds if has_rows else 0.0,
            "warnings": list(dict.fromkeys(warnings)),
        }
    )


def _renaming(stored: Mapping[str, R], wanted: Mapping[str, R]) -> dict[str, str]:
    """Names are labels: what is wanted under a new name is no longer kept under its old one."""
    by_hash = {record.hash: name for name, record in reversed(list(wanted.items()))}
    return {n: n if n in wanted else by_hash.get(record.hash, n) for n, record in stored.items()}


def _about_software(stored: Manifest, wanted: Manifest) -> list[RunWarning]:
    changes = [
        f"{name} {stored.packages[name]} became {version}"
        for name, version in wanted.packages.items()
        if stored.packages.get(name, version) != version
    ]
    if stored.machine != wanted.machine:
        changes.append(f"the machine {stored.machine} became {wanted.machine}")
    message = (
        f"Since the first episodes were stored, {listing(changes, 8)}. Episodes from before and "
        "after may differ, in the last bits or by more. For rows of one origin, use a new folder."
    )
    return [RunWarning("packages-changed", message)] if changes else []
