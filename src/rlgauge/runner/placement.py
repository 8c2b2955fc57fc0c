"""Chooses the executor for a plan. It imports little, so that workers can start early."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from rlgauge.core.errors import InputError, describe, require
from rlgauge.core.records import REPORT_INTERVAL
from rlgauge.executors.protocol import Executor
from rlgauge.suite.options import Options, SharedOptions

if TYPE_CHECKING:
    from rlgauge.executors.processes import ProcessExecutor
    from rlgauge.runner.plan import Plan

_IN_PROCESS = "set `workers` to 0"


@contextmanager
def started_early(options: Options) -> Iterator[Executor | None]:
    """Starts a new run's worker processes, before planning loads any of the user's code."""
    may_resume = options.out and os.path.exists(options.out)
    if options.executor == "ray" or options.workers == 0 or may_resume:
        yield None
        return
    with closing(executor := _processes(options, silence_for(options))):
        executor.start_early(min(executor.slots, options.episode_count))
        yield executor


def open_executor(plan: "Plan", early: Executor | None = None) -> Executor:
    """Checks that the plan can run where it is asked to, and takes over any `early` workers."""
    options = plan.options
    could_stay = options.workers == "auto" and options.timeout is None
    # JAX spreads its own work over the devices, and each worker would compile again.
    stays = plan.borrows_env or all(condition.is_compiled for condition in plan.conditions)
    if options.executor != "ray" and (options.workers == 0 or (stays and could_stay)):
        if early:
            early.close()
        return executor_for(options.model_copy(update={"workers": 0}))
    require_portable(plan)
    return early or executor_for(options, silence_for(options))


def silence_for(options: Options) -> float | None:
    """Returns the seconds without a report after which a job has hung."""
    return options.timeout and options.timeout + 2 * REPORT_INTERVAL


def executor_for(options: SharedOptions, silence: float | None = None) -> Executor:
    """Returns the executor that some options name."""
    if options.executor != "ray" and options.workers == 0:
        from rlgauge.executors.in_process import InProcessExecutor

        return InProcessExecutor()
    if options.executor == "processes":
        return _processes(options, silence)
    workers = None if options.workers == "auto" else options.workers
    require("ray", "'rlgauge[ray]'", "That `executor`")

    from rlgauge.executors.ray_cluster import RayExecutor

    return RayExecutor(workers, silence, options.address, options.worker_cpus, options.worker_gpus)


def _processes(options: SharedOptions, silence: float | None) -> "ProcessExecutor":
    from rlgauge.executors.processes import ProcessExecutor, usable_cores

    count = usable_cores() if options.workers == "auto" else options.workers
    return ProcessExecutor(count, silence, ["rlgauge.runner.job"])


def require_portable(plan: "Plan") -> None:
    """Raises InputError unless a plan can be sent to workers."""
    if plan.borrows_env:
        raise InputError(
            "The environment is one instance (or a factory that always returns the same one), "
            f"which workers cannot share. Give its id or a factory of new ones, or {_IN_PROCESS}."
        )
    policies = list(plan.manifest.policies)
    names = [*(policies[cell.policy] for cell in plan.cells), *plan.manifest.conditions]
    packs = [cell.agent.pack for cell in plan.cells] + [c.parcel.pack for c in plan.conditions]
    for name, pack in zip(names, packs, strict=True):
        try:
            pack()
        except Exception as error:
            raise InputError(
                f"{name} cannot be sent to a worker: {describe(error)}. Name it as file.py:object, "
                f"so that each worker makes its own, or {_IN_PROCESS}."
            ) from error
