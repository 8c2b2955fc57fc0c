import pytest

import rlgauge
from tests import envs
from tests.support import ENVS, codes


@pytest.fixture
def suite(tmp_path):
    condition = {"env": f"{ENVS}:PaysSeed(log='{tmp_path}/log')", "grid": {"length": [1, 2, 3]}}
    return {"policies": ["random", f"{ENVS}:zero"], "conditions": condition, "episodes": 7}


@pytest.mark.parametrize("parts", [range(3), range(1, 4)], ids=["from 0", "from 1"])
def test_merged_shards_are_the_whole_run(suite, tmp_path, parts):
    folders = [tmp_path / str(part) for part in parts]
    for part, folder in zip(parts, folders, strict=True):
        shard = rlgauge.run(suite, shard=f"{part}/3", out=folder)
        assert {row.episodes for row in shard.summary} <= {2, 3}
        assert codes(shard) == {"one-shard", "few-episodes"}
    assert len(envs.logged(tmp_path / "log")) == 42

    assert "unfinished" in codes(rlgauge.merge(folders[:2], tmp_path / "all"))
    merged = rlgauge.merge(folders[1:], tmp_path / "all")
    assert codes(merged) == {"few-episodes"}
    assert rlgauge.run(suite, out=tmp_path / "all").episodes.equals(merged.episodes)
    assert len(envs.logged(tmp_path / "log")) == 42 + 6  # One of each cell verifies the rest.
    assert merged.episodes.equals(rlgauge.run(suite).episodes)


def test_a_shard_may_be_empty(tmp_path):
    for part in range(3):
        rlgauge.evaluate(
            "random", "CartPole-v1", episodes=1, shard=f"{part}/3", out=tmp_path / str(part)
        )
        assert "one-shard" in str(rlgauge.load(tmp_path / str(part)))
    assert len(rlgauge.merge(sorted(tmp_path.iterdir()), tmp_path / "all").returns) == 1


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"shard": "0/2"}, {"shard": "1/2", "seed": 1}, "have other seeds"),
        ({"seeds": [1, 2]}, {"seeds": [1, 3]}, "have other seeds"),
        ({"seeds": [1, 2], "shard": "0/2"}, {"seeds": [3, 4], "shard": "1/2"}, "have other seeds"),
        ({}, {"gamma": 0.5}, "condition CartPole-v1 has changed .`gamma`"),
    ],
)
def test_runs_of_other_identities_are_not_merged(tmp_path, first, second, expected):
    for name, options in {"a": first, "b": second}.items():
        rlgauge.evaluate("random", "CartPole-v1", episodes=2, out=tmp_path / name, **options)
    with pytest.raises(rlgauge.InputError, match=expected):
        rlgauge.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "all")
    assert not (tmp_path / "all").exists()
    with pytest.raises(rlgauge.InputError, match=expected):
        rlgauge.evaluate("random", "CartPole-v1", episodes=2, out=tmp_path / "a", **second)


@pytest.mark.parametrize("shard", ["4/3", "0/0", "half"])
def test_a_bad_shard_is_explained(shard):
    with pytest.raises(rlgauge.InputError, match="such as 3/8"):
        rlgauge.evaluate("random", "CartPole-v1", shard=shard)


def test_stopped_after_ten_of_twenty_four_it_runs_fourteen(tmp_path):
    log = tmp_path / "log"

    class StopsAtTheEleventh(envs.PaysSeed):
        def begin(self):
            if len(envs.logged(log)) == 10 and not (tmp_path / "again").exists():
                raise KeyboardInterrupt
            super().begin()

    condition = {"env": StopsAtTheEleventh, "kwargs": {"log": log}, "grid": {"length": [1, 2, 3]}}
    suite = {
        "policies": [envs.zero, lambda _: 1],
        "conditions": condition,
        "seeds": range(4),
        "version": 1,
    }
    with pytest.raises(KeyboardInterrupt):
        rlgauge.run(suite, out=tmp_path / "out")
    assert rlgauge.load(tmp_path / "out").episodes.num_rows == 10
    (tmp_path / "again").touch()
    assert rlgauge.run(suite, out=tmp_path / "out").episodes.num_rows == 24
    assert len(envs.logged(log)) == 10 + 14 + 3  # One of each stored cell verifies the rest.


def test_a_matrix_in_which_everything_fails_stops_early():
    condition = {
        "env": envs.Faulty,
        "kwargs": {"bad": None},
        "grid": {"perturb.action_delay": range(20)},
    }
    results = rlgauge.run(
        {"policies": [lambda _: 0 for _ in range(30)], "conditions": condition, "episodes": 5}
    )
    assert results.failed < 1000
    assert "stopped-early" in codes(results)


@pytest.mark.slow
def test_failures_that_merely_arrive_first_do_not_stop_a_run():
    class MostlyBroken(envs.PaysSeed):
        def begin(self):
            if self.seed % 16 != 15:
                raise RuntimeError

    condition = {"env": MostlyBroken, "grid": {"length": range(2000, 2016)}}
    results = rlgauge.run(
        {"policies": "random", "conditions": condition, "seeds": range(48), "lanes": 128}
    )
    assert (results.episodes.num_rows, results.failed) == (16 * 48, 16 * 45)


def test_merging_by_a_pattern_keeps_the_recorded_steps(tmp_path):
    for part in (1, 2):
        options = {"shard": f"{part}/2", "out": tmp_path / f"part-{part}", "record": True}
        rlgauge.evaluate("random", "FrozenLake-v1", episodes=9, **options)
    merged = rlgauge.merge(tmp_path / "part-*", tmp_path / "all")
    log = rlgauge.estimate(tmp_path / "all", "random", gamma=1, methods="is").log
    assert (log.episodes, log.steps) == (9, sum(merged.episodes["length"].to_pylist()))
