"""One command's work on a run: plan, resume, drive, save."""

from contextlib import ExitStack, closing, suppress
from time import monotonic

from rlgauge.core.errors import Error
from rlgauge.core.events import RunEnded, RunStarted
from rlgauge.core.global_state import preserved_random_state
from rlgauge.core.paths import user_path
from rlgauge.results.folder import FolderWriter
from rlgauge.results.results import Results
from rlgauge.runner.driver import Driver
from rlgauge.runner.ledger import Ledger
from rlgauge.runner.placement import open_executor
from rlgauge.runner.plan import make_plan
from rlgauge.runner.scheduler import Scheduler
from rlgauge.runner.stopping import FailureWatch
from rlgauge.sinks.fanout import Fanout
from rlgauge.sinks.progress import ProgressSink
from rlgauge.suite.specs import Suite


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, once what had finished is saved. `results` holds it."""

    def __init__(self, results: Results) -> None:
        super().__init__()
        self.results = results


def run_suite(suite: Suite) -> Results:
    """Runs whatever episodes of a suite its folder does not hold, and returns them all."""
    started = monotonic()
    with preserved_random_state(), ExitStack() as cleanup:
        plan = make_plan(suite)
        executor = cleanup.enter_context(closing(open_executor(plan)))
        writer = None
        if suite.out:
            writer = cleanup.enter_context(closing(FolderWriter(user_path(suite.out))))
        ledger = Ledger(plan, writer)
        missing = ledger.missing()
        left = sum(len(episodes) for _, episodes in missing)
        total = sum(len(cell.numbers) for cell in plan.cells)

        sink = Fanout([ProgressSink()] if suite.progress else [])
        executor.slots = max(1, min(executor.slots, left))
        scheduler = Scheduler(plan, missing, executor.slots)
        driver = Driver(plan, scheduler, FailureWatch(plan, ledger.succeeded()), ledger.save, sink)

        def wrap_up() -> Results:
            executor.close()
            sink(RunEnded())
            seconds = monotonic() - started if left else 0.0
            return ledger.finish(seconds, [*driver.warnings, *sink.warnings])

        try:
            sink(RunStarted(total, total - left))
            driver.run(executor)
        except KeyboardInterrupt:
            raise Interrupted(wrap_up()) from None
        except BaseException:
            with suppress(Error):  # The journal has the rows, and the first error says more.
                wrap_up()
            raise
        return wrap_up()
