"""Each policy on its own environment."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

import rlgauge
from tests.checkpoints import new_model, saved
from tests.policies.sb3.test_side_files import write_zoo_files
from tests.support import column

LAKES = {"FrozenLake-v1": 16, "FrozenLake8x8-v1": 64}


@pytest.fixture
def tables(tmp_path):
    """Two algorithms with two runs each on two tasks. A table fits only its own."""
    for number, algorithm in enumerate(["left", "down"]):
        for env, states in LAKES.items():
            for run in (1, 2):
                (folder := tmp_path / algorithm / env / str(run)).mkdir(parents=True)
                np.save(folder / "model.npy", np.full(states, number + run - 1))
    return f"{tmp_path}/{{algorithm}}/{{env}}/{{run}}/model.npy"


def pairs(results):
    return [(row.policy, row.condition) for row in results.summary]


def test_a_pattern_with_env_runs_pairs_and_aggregates(tables, tmp_path, cli):
    settings = {"episodes": 5, "max_steps": 30}
    results = rlgauge.evaluate(tables, out=tmp_path / "out", **settings)
    assert len(results.summary) == 8
    for row in results.summary:
        assert row.condition == row.policy.split("/")[1]
        alone = rlgauge.evaluate(tmp_path / f"{row.policy}.npy", row.condition, **settings)
        assert row.mean_length == alone.summary[0].mean_length

    means = {
        a: np.mean([r.mean_length for r in results.summary if a in r.policy])
        for a in ("down", "left")
    }
    found = cli("aggregate", tmp_path / "out", "--metric", "length", "--json").json["aggregates"]
    assert {r["algorithm"]: r["value"] for r in found if r["metric"] == "mean"} == pytest.approx(
        means
    )
    for command in ("show", "report"):
        assert cli(command, tmp_path / "out").code == 0
    assert rlgauge.replay(
        tmp_path / "out", policy="down/FrozenLake8x8-v1/2/model", episode=3
    ).matches


def test_a_baseline_meets_every_environment_and_a_grid_applies_to_each(tables):
    suite = {
        "policies": [tables, "random"],
        "conditions": [{"grid": {"is_slippery": [True, False]}}],
    }
    found = pairs(rlgauge.run(suite, episodes=1, max_steps=2))
    assert len(found) == 8 * 2 + 4
    assert ("random", "FrozenLake8x8-v1 is_slippery=False") in found


def test_named_conditions_take_the_policies_that_are_labelled_for_them(tables):
    conditions = {"FrozenLake-v1": lambda: gym.make("FrozenLake-v1"), "big": "FrozenLake8x8-v1"}
    found = pairs(rlgauge.run({"policies": tables, "conditions": conditions}, episodes=1))
    assert len(found) == 8
    assert ("left/FrozenLake8x8-v1/1/model", "big") in found
    with pytest.raises(rlgauge.InputError, match="labelled for FrozenLake8x8-v1, and no condition"):
        rlgauge.evaluate(tables, "FrozenLake-v1")


def test_pairs_have_no_best(tables):
    with pytest.raises(rlgauge.InputError, match="each have their own environment"):
        rlgauge.evaluate(tables, race=True)


def test_a_folders_name_imports_nothing(tmp_path):
    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'made')!r}, 'w')")
    (folder := tmp_path / "evil.py:Env-v0").mkdir()
    np.save(folder / "a.npy", np.zeros(16))
    with pytest.raises(rlgauge.InputError, match="There is no environment"):
        rlgauge.evaluate(f"{tmp_path}/{{env}}/a.npy")
    assert not (tmp_path / "made").exists()


def test_checkpoints_that_name_their_environments_run_on_those(tmp_path):
    model, paths = new_model(PPO, gym.make("Pendulum-v1")), []
    for gravity in (2, 12):
        paths.append(saved(model, tmp_path / f"g{gravity}" / "Pendulum-v1.zip"))
        args = {"env": "Pendulum-v1", "env_kwargs": f"{{g: {gravity}}}"}
        write_zoo_files(paths[-1].with_suffix(""), args=args)
    results = rlgauge.evaluate(paths, episodes=1)
    assert [condition for _, condition in pairs(results)] == ["Pendulum-v1 g=2", "Pendulum-v1 g=12"]
    alone = [
        rlgauge.evaluate(model, "Pendulum-v1", env_kwargs={"g": g}, episodes=1) for g in (2, 12)
    ]
    assert column(results, "episode_return") == [each.returns[0] for each in alone]


def test_an_ids_own_hyphens_do_not_end_its_label(tmp_path):
    np.save(tmp_path / "ppo-FrozenLake-v1-7.npy", np.zeros(16, int))
    results = rlgauge.evaluate(f"{tmp_path}/{{algorithm}}-{{env}}-{{run}}.npy", episodes=1)
    row = results.episodes.to_pylist()[0]
    assert (row["algorithm"], row["condition"], row["run"]) == ("ppo", "FrozenLake-v1", "7")
