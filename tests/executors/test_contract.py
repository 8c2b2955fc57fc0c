"""What every executor must do."""

from contextlib import ExitStack, closing

import psutil
import pytest

import rlgauge
from rlgauge import InputError
from rlgauge.executors.in_process import InProcessExecutor
from rlgauge.executors.processes import ProcessExecutor
from rlgauge.executors.protocol import JobEnded, JobMessage
from rlgauge.executors.worker_cache import WorkerCache
from tests import envs
from tests.executors import jobs
from tests.ray_cluster import ON_RAY
from tests.support import EXAMPLE, is_running, wait_until

ISOLATED = ["processes", pytest.param("ray", marks=ON_RAY)]
only_isolated = pytest.mark.parametrize("make", ISOLATED, indirect=True)


@pytest.fixture(params=["in-process", *ISOLATED])
def make(request):
    with ExitStack() as made:

        def make(slots=1, silence=None):
            if request.param == "in-process":
                return made.enter_context(closing(InProcessExecutor()))
            if request.param == "ray":
                address = request.getfixturevalue("ray_cluster").address  # Before Ray's import.
                from rlgauge.executors.ray_cluster import RayExecutor

                return made.enter_context(closing(RayExecutor(slots, silence, address)))
            return made.enter_context(closing(ProcessExecutor(slots, silence)))

        yield make


def finish(executor, *tickets):
    """Returns each job's values and its end."""
    values, ends = {ticket: [] for ticket in tickets}, {}

    def all_ended():
        for event in executor.poll():
            assert event.ticket not in ends
            if isinstance(event, JobMessage):
                values[event.ticket].append(event.value)
            else:
                ends[event.ticket] = event
        return len(ends) == len(tickets)

    wait_until(all_ended)
    return [(values[ticket], ends[ticket]) for ticket in tickets]


def run(executor, job, ticket=0):
    executor.submit(ticket, job)
    return finish(executor, ticket)[0]


def test_values_arrive_in_order_and_then_the_end(make):
    executor = make()
    assert run(executor, jobs.count_to(20), 7) == (list(range(20)), JobEnded(7))
    assert run(executor, jobs.count_to(0), 8) == ([], JobEnded(8))


def test_values_stream_while_a_job_runs_and_a_cancelled_job_is_heard_no_more(make):
    executor = make()
    executor.submit(0, jobs.forever)
    assert wait_until(executor.poll)[0] == JobMessage(0, 0)
    executor.cancel(0)
    assert run(executor, jobs.count_to(2), 1) == ([0, 1], JobEnded(1))


def test_an_exception_is_a_value_and_the_worker_goes_on(make):
    executor = make()
    run(executor, jobs.remembers)
    values, ended = run(executor, jobs.raises, 1)
    assert (values, ended.outcome, type(ended.error)) == (["before"], "raised", InputError)
    assert run(executor, jobs.remembers, 2)[0] == [2]


def test_numerical_libraries_have_one_thread(make):
    assert run(make(), jobs.threads)[0] == [{1}]


@only_isolated
@pytest.mark.slow
def test_a_crash_is_a_value_and_spares_the_other_jobs(make):
    executor = make(2)
    executor.submit(0, jobs.crashes)
    executor.submit(1, jobs.slow_but_alive)
    (values, crashed), spared = finish(executor, 0, 1)
    assert (values, crashed.outcome) == (["before"], "crashed")
    assert spared == (list(range(8)), JobEnded(1))
    for ticket in (2, 3):
        executor.submit(ticket, jobs.count_to(1))
    assert [values for values, _ in finish(executor, 2, 3)] == [[0], [0]]


@only_isolated
@pytest.mark.slow
def test_silence_is_a_hang_and_slowness_is_not(make):
    executor = make(2, silence=1.5)
    executor.submit(0, jobs.hangs)
    executor.submit(1, jobs.slow_but_alive)
    ((pid,), hung), (_, slow) = finish(executor, 0, 1)
    assert (hung.outcome, slow.outcome) == ("hung", "done")
    wait_until(lambda: not psutil.pid_exists(pid) or not is_running(psutil.Process(pid)))


@only_isolated
def test_closing_ends_a_busy_worker(make):
    executor = make()
    executor.submit(0, jobs.hangs)
    worker = psutil.Process(wait_until(executor.poll)[0].value)
    executor.close()
    wait_until(lambda: not is_running(worker), 10)


@pytest.mark.parametrize("make", ["processes"], indirect=True)
def test_what_a_dead_worker_had_started_is_ended_too(make):
    (pid,), _ = run(make(), jobs.starts_a_child_and_crashes)
    wait_until(lambda: not psutil.pid_exists(pid) or not is_running(psutil.Process(pid)), 10)


@pytest.fixture(params=["in-process", *ISOLATED])
def where(request):
    """The options that choose an executor."""
    if request.param == "ray":
        return {"executor": "ray", "address": request.getfixturevalue("ray_cluster").address}
    return {"workers": 2 * (request.param == "processes")}


@pytest.mark.slow
def test_rows_are_bit_identical(where):
    suite = {
        "policies": [
            {"source": EXAMPLE, "actions": "sampled"},
            "random",
            lambda o: int(o[4] > 0) * 2,
        ],
        "conditions": [{"env": "Acrobot-v1", "grid": {"perturb.observation_noise": [0, 0.1]}}],
        "episodes": 12,
        "max_steps": 120,
    }
    assert rlgauge.run(suite, **where).episodes.equals(rlgauge.run(suite, lanes=1).episodes)


@pytest.mark.parametrize("where", ISOLATED, indirect=True)
@pytest.mark.slow
@pytest.mark.parametrize(("how", "cause"), [("exit", "worker died"), ("hang", "hung")])
def test_an_episode_that_kills_or_hangs_its_worker_is_found_among_64_lanes(where, how, cause):
    options = {"seeds": range(128), "lanes": 64, "timeout": 1, "on_error": "record", **where}
    rows = rlgauge.evaluate(
        "random", lambda: envs.Faulty(how, [41]), **options
    ).episodes.to_pylist()
    assert cause in rows.pop(41)["error"]
    assert [row["episode_return"] for row in rows] == [3] * 127


def test_a_workspace_keeps_only_the_most_recent_values():
    cache, made = WorkerCache(), []
    for key in "abacab":
        cache.get("shelf", key, lambda key=key: made.append(key), keep=2)
    assert made == ["a", "b", "c", "b"]
