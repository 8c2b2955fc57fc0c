import math

import numpy as np
import pytest

import rlgauge
from tests import envs
from tests.support import codes, column, message, zero


def scripted(infos, **options):
    return rlgauge.evaluate(zero, lambda: envs.Scripted(infos=infos), episodes=1, **options)


def metrics_of(results):
    (row,) = results.episodes.to_pylist()
    return {
        k.removeprefix("metric_"): v
        for k, v in row.items()
        if k.startswith("metric_") and v is not None
    }


class EvenSeedsSucceed(envs.Count):
    def info(self):
        return {"is_success": True, "cost": 2} if self.steps == 3 and self.seed % 2 == 0 else {}


def test_an_episode_without_the_key_is_no_success():
    results = rlgauge.evaluate(
        "random", EvenSeedsSucceed, seeds=range(4), metrics=["cost:sum", "cost:max"]
    )
    assert column(results, "metric_success") == [1, 0, 1, 0]
    assert column(results, "metric_cost_sum") == [2, 0, 2, 0]
    assert column(results, "metric_cost_max") == [2, None, 2, None]
    assert results.summary[0].success_rate == 0.5


def test_a_key_never_seen_is_null_and_not_zero():
    results = rlgauge.evaluate("random", EvenSeedsSucceed, seeds=[1, 3], metrics="cost:sum")
    assert column(results, "metric_success") == column(results, "metric_cost_sum") == [None, None]
    assert results.summary[0].success_rate is None
    assert "cost_sum" in message(results, "metric-unseen")


def test_a_policy_that_never_makes_the_key_appear_has_no_successes():
    class Rewarding(envs.PaysAction):
        def step(self, action):
            return *super().step(action)[:4], {"success": 1} if action else {}

    results = rlgauge.evaluate({"idle": zero, "busy": lambda _: 1}, Rewarding, episodes=20)
    assert [row.success_rate for row in results.summary] == [0, 1]
    idle = results.select(policy="idle").summary[0].estimates["metric_success"]
    assert (idle.ci_low, idle.ci_high) == pytest.approx((0, 0.1611), abs=5e-5)


@pytest.mark.parametrize(
    ("flags", "any_time", "at_end"),
    [([0, 1, 0], 1, 0), ([0, 0, np.float32(1)], 1, 1), ([0, 0, 0], 0, 0), ([1, 1, None], 1, 0)],
)
def test_success_at_any_time_and_at_the_end(flags, any_time, at_end):
    results = scripted([{"is_success": flag} for flag in flags])
    assert metrics_of(results) == {"success": any_time, "success_at_end": at_end}


def test_the_success_key_can_be_named():
    results = scripted([{"is_success": True, "won": False}], success_key="won")
    assert metrics_of(results)["success"] == 0


def test_each_reducer_of_an_info_key():
    infos = [{"cost": 0}, {"cost": 0.5}, {"cost": np.array([2])}, {}]
    results = scripted(infos, metrics=[f"cost:{r}" for r in ("sum", "mean", "min", "max", "last")])
    expected = {"cost_sum": 2.5, "cost_mean": 2.5 / 3, "cost_min": 0, "cost_max": 2, "cost_last": 2}
    assert metrics_of(results) == expected


def test_metrics_can_be_named_and_reach_into_nested_infos():
    infos = [{"a": {"b": 4}, "x.y": 1}]
    assert metrics_of(scripted(infos, metrics={"deep": "a.b:last"})) == {"deep": 4}
    assert metrics_of(scripted(infos, metrics=["dotted=x.y:sum"])) == {"dotted": 1}


def test_a_nan_in_the_info_is_not_hidden():
    results = scripted([{"x": 1}, {"x": math.nan}, {"x": 2}], metrics=["x:max", "x:min"])
    assert all(map(math.isnan, metrics_of(results).values()))
    assert results.summary[0].estimates["metric_x_max"].mean is None
    assert "metric-not-finite" in codes(results)


def test_a_value_that_is_no_number_fails_the_episode_by_name():
    with pytest.raises(rlgauge.EpisodeError, match=r"info\['x'\] is 'high'.*at step 2"):
        scripted([{"x": 1}, {"x": "high"}], metrics="x:sum")


def distance(trajectory):
    return np.abs(np.diff(trajectory.observations, axis=0)).sum()


class Extremes:
    def __init__(self, sign=1):
        self.sign, self.rewards = sign, []

    def update(self, step):
        self.rewards.append(self.sign * step.reward)

    def result(self):
        return {"best": max(self.rewards), "worst": min(self.rewards), "absent": None}


@pytest.mark.parametrize("workers", [0, 1])
def test_the_users_own_function_and_class(workers):
    results = rlgauge.evaluate(
        "random",
        lambda: envs.Scripted([5, -2, 10]),
        episodes=3,
        lanes=3,
        workers=workers,
        metrics=[distance, f"{__file__}:Extremes(sign=-1)"],
    )
    values = [column(results, f"metric_{name}") for name in ("distance", "best", "worst")]
    assert values == [[3] * 3, [2] * 3, [-10] * 3]


def test_a_trajectory_is_safe_from_an_array_changed_in_place():
    copied, in_place = (
        rlgauge.evaluate(
            "random", lambda f=flag: envs.Walk(f), episodes=5, lanes=5, metrics=distance
        )
        for flag in (False, True)
    )
    assert column(copied, "metric_distance") == column(in_place, "metric_distance")
    assert min(column(copied, "metric_distance")) > 0


def test_a_metric_that_raises_fails_the_episode():
    with pytest.raises(rlgauge.EpisodeError, match="ZeroDivisionError.*in a metric"):
        scripted([{}], metrics={"bad": lambda _: 1 / 0})


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        ("cost", "KEY:REDUCER"),
        ("cost:total", "one of sum, mean, min, max, last"),
        (["a:sum", "a:sum"], "already a metric called 'a_sum'"),
        ({"success": "won:max"}, "success_key"),
        (Extremes(), "the class itself"),
    ],
)
def test_a_bad_metric_is_explained(metrics, expected):
    with pytest.raises(rlgauge.InputError, match=expected):
        scripted([{}], metrics=metrics)
