import pytest

import rlgauge
from tests import envs
from tests.support import codes, column, message, workers_of


def run(workers=0, seeds=range(5), lanes=64, options=None, **faults):
    settings = {"on_error": "record", "workers": workers, "lanes": lanes, **(options or {})}
    return rlgauge.evaluate("random", envs.Faulty, env_kwargs=faults, seeds=seeds, **settings)


@pytest.mark.parametrize(
    ("how", "workers", "cause"),
    [
        ("raise", 0, "RuntimeError: the simulator broke (at step 2)"),
        ("raise", 2, "RuntimeError: the simulator broke (at step 2)"),
        ("quit", 0, "SystemExit: 2 (at step 2)"),
        ("exit", 2, "The worker died: it exited with code 7"),
        ("kill", 1, "The worker died: it was killed by SIGKILL"),
        ("hang", 2, "The episode hung: it took no step within the timeout of 1 s"),
    ],
)
@pytest.mark.slow
def test_one_bad_seed_fails_alone_with_its_cause(how, workers, cause):
    before = workers_of()
    results = run(workers, how=how, options={"timeout": 1} if how == "hang" else None)
    assert column(results, "episode_return") == [3, 3, 3, None, 3]
    assert column(results, "error")[3].startswith(cause)
    assert f"seed 3: {cause}" in message(results, "failed-episodes")
    assert workers_of() == before


@pytest.mark.slow
def test_crashes_are_found_among_many_lanes_and_the_others_keep_their_rows():
    bad = [0, 40, 41, 299]
    sound = run(seeds=range(300), bad=[]).episodes.to_pylist()
    rows = run(2, range(300), how="exit", bad=bad).episodes.to_pylist()
    assert [row["seed"] for row in rows if row["status"] == "failed"] == bad
    assert [row for row in rows if row["seed"] not in bad] == [
        r for r in sound if r["seed"] not in bad
    ]


def test_a_failed_episode_is_tried_exactly_twice(tmp_path):
    run(log=tmp_path / "log")
    assert sorted(envs.logged(tmp_path / "log")) == [0, 1, 2, 3, 3, 4]


@pytest.mark.parametrize(("how", "workers"), [("raise", 0), ("exit", 1)])
@pytest.mark.slow
def test_a_failure_that_does_not_recur_leaves_a_warning(tmp_path, how, workers):
    results = run(workers, how=how, bad=[1, 3], once=tmp_path)
    assert results.returns.tolist() == [3] * 5
    assert "passed-on-retry" in codes(results)


@pytest.mark.slow
def test_slow_steps_in_many_lanes_are_not_a_hang():
    results = rlgauge.evaluate(
        "random",
        envs.PaysSeed,
        env_kwargs={"pause": 0.2},
        seeds=range(12),
        lanes=12,
        workers=1,
        timeout=1,
    )
    assert (results.failed, codes(results)) == (0, {"few-episodes"})


@pytest.mark.slow
def test_by_default_evaluate_raises_with_the_cause():
    with pytest.raises(
        rlgauge.EpisodeError, match=r"Episode 1 \(seed 3\) of random on Faulty"
    ) as raised:
        rlgauge.evaluate("random", envs.Faulty, seeds=[2, 3])
    assert str(raised.value.__cause__) == "the simulator broke"
    with pytest.raises(rlgauge.EpisodeError) as raised:
        rlgauge.evaluate("random", envs.Faulty, seeds=[2, 3], workers=1)
    assert "in pay" in raised.value.__notes__[0]
    with pytest.raises(rlgauge.EpisodeError, match=r"seed 3.*exited with code 7"):
        rlgauge.evaluate("random", lambda: envs.Faulty("exit"), seeds=range(5), workers=1)


def test_failure_never_flatters():
    (left_out,) = run().summary
    assert (left_out.episodes, left_out.failed, left_out.mean, left_out.incomplete) == (
        5,
        1,
        3,
        True,
    )
    assert "3.000*" in str(run())
    counted = run(options={"failure_return": -7})
    assert (counted.summary[0].mean, counted.summary[0].incomplete) == (1, False)
    assert counted.returns.tolist() == [3] * 4


def test_when_all_fail_there_is_no_mean():
    results = run(bad=None)
    assert (results.summary[0].mean, results.summary[0].failed, len(results.returns)) == (
        None,
        5,
        0,
    )
    assert "failed-episodes" in str(results)


@pytest.mark.parametrize(
    ("how", "workers", "most"), [("raise", 0, 5000), ("raise", 2, 9000), ("exit", 2, 40)]
)
@pytest.mark.slow
def test_a_run_in_which_everything_fails_stops_early(how, workers, most):
    results = run(workers, range(100_000), how=how, bad=None)
    assert 0 < results.failed == results.episodes.num_rows < most
    assert {"stopped-early", "unfinished", "failed-episodes"} <= codes(results)


@pytest.mark.slow
def test_one_broken_policy_does_not_stop_the_others():
    policies = {"broken": lambda _: 1 / 0, "sound": envs.zero}
    results = rlgauge.evaluate(policies, envs.Count, episodes=6000, on_error="record")
    broken, sound = results.summary
    assert broken.failed == broken.episodes < 6000
    assert (sound.episodes, sound.failed) == (6000, 0)
