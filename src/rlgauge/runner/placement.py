"""Chooses the executor for a plan."""

from rlgauge.core.errors import InputError, describe, require
from rlgauge.engines.lanes import REPORT_INTERVAL
from rlgauge.executors.in_process import InProcessExecutor
from rlgauge.executors.protocol import Executor
from rlgauge.runner.plan import Plan
from rlgauge.suite.options import Options, SharedOptions

_IN_PROCESS = "set `workers` to 0"


def open_executor(plan: Plan) -> Executor:
    """Checks that the plan can run where it is asked to. No worker starts before the first job."""
    options = plan.options
    could_stay = options.workers == "auto" and options.timeout is None
    # JAX spreads its own work over the devices, and each worker would compile again.
    stays = plan.borrows_env or all(condition.is_compiled for condition in plan.conditions)
    if options.executor != "ray" and (options.workers == 0 or (stays and could_stay)):
        return InProcessExecutor()
    require_portable(plan)
    return executor_for(options, silence_for(options))


def silence_for(options: Options) -> float | None:
    """Returns the seconds without a report after which a job has hung."""
    return options.timeout and options.timeout + 2 * REPORT_INTERVAL


def executor_for(options: SharedOptions, silence: float | None = None) -> Executor:
    """Returns the executor that some options name."""
    if options.executor != "ray" and options.workers == 0:
        return InProcessExecutor()
    workers = None if options.workers == "auto" else options.workers
    if options.executor == "processes":
        from rlgauge.executors.processes import ProcessExecutor, usable_cores

        return ProcessExecutor(workers or usable_cores(), silence, ["rlgauge.runner.job"])
    require("ray", "ray", "That `executor`")

    from rlgauge.executors.ray_cluster import RayExecutor

    return RayExecutor(workers, silence, options.address, options.worker_cpus, options.worker_gpus)


def require_portable(plan: Plan) -> None:
    """Raises InputError unless a plan can be sent to workers."""
    if plan.borrows_env:
        raise InputError(
            "The environment is one instance (or a factory that always returns the same one), "
            f"which workers cannot share. Give its id or a factory of new ones, or {_IN_PROCESS}."
        )
    names = [*plan.manifest.policies, *plan.manifest.conditions]
    packs = [p.parcel.pack for p in plan.policies] + [c.parcel.pack for c in plan.conditions]
    for name, pack in zip(names, packs, strict=True):
        try:
            pack()
        except Exception as error:
            raise InputError(
                f"{name} cannot be sent to a worker: {describe(error)}. Name it as file.py:object, "
                f"so that each worker makes its own, or {_IN_PROCESS}."
            ) from error
