"""Stored rows of code that no hash can cover are checked before they are reused."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest

import rlgauge
from tests import envs
from tests.support import ENVS, column

CODE = """
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from tests import envs

HERE = Path({folder!r})


def reads(observation):
    return np.array([float((HERE / "gain.txt").read_text())])


def steady(observation):
    return np.array([1.0])


def noisy(observation):
    return np.array([float(np.random.default_rng().random() < 0.5)])


class Taxed(envs.Lottery):
    def pay(self, action):
        return super().pay(action) - float((HERE / "tax.txt").read_text())


def fee(trajectory):
    return float((HERE / "fee.txt").read_text())


def clock(trajectory):
    return time.perf_counter()


def looked_up():
    return gym.make("Looked-v0")
"""


@pytest.fixture
def run(tmp_path):
    (code := tmp_path / "mine.py").write_text(CODE.format(folder=str(tmp_path)))
    for name in ("gain", "tax", "fee"):
        (tmp_path / f"{name}.txt").write_text("0")

    def run(*policies, env="Taxed", metrics=(), **options):
        settings = {"episodes": 4, "out": tmp_path / "run", **options}
        kwargs = {"noise": 0, "log": str(tmp_path / "seeds.txt")} if env == "Taxed" else {}
        return rlgauge.evaluate(
            [name if name == "random" else f"{code}:{name}" for name in policies],
            f"{code}:{env}",
            env_kwargs=kwargs,
            metrics=[f"{code}:{name}" for name in metrics],
            **settings,
        )

    return run


def test_one_episode_of_each_cell_runs_again_and_no_more(run, tmp_path):
    run("reads", "steady")
    run("reads", "steady")
    assert len(envs.logged(tmp_path / "seeds.txt")) == 8 + 2


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_policy_whose_file_has_changed_is_refused_and_can_be_replaced(run, tmp_path, workers):
    run("reads", "steady")
    (tmp_path / "gain.txt").write_text("483")
    seen = r"reads on Taxed reads or runs has changed \(episode 0 now has the return 483, and 0 is"
    with pytest.raises(rlgauge.InputError, match=f"{seen}.*`replace` to discard the 4 stored"):
        run("reads", "steady", workers=workers)
    assert column(rlgauge.load(tmp_path / "run"), "episode_return") == [0] * 4 + [1] * 4
    replaced = run("reads", "steady", replace=True, workers=workers)
    assert column(replaced, "episode_return") == [483] * 4 + [1] * 4


def test_an_environment_that_has_changed_takes_all_its_cells_along(run, tmp_path):
    run("reads", "steady")
    (tmp_path / "tax.txt").write_text("5")
    with pytest.raises(rlgauge.InputError, match="discard the 8 stored"):
        run("steady")
    run("steady", replace=True)
    assert column(rlgauge.load(tmp_path / "run"), "episode_return") == [-4] * 4


def test_code_that_now_fails_is_no_reason_to_believe_its_rows(run, tmp_path):
    run("reads")
    (tmp_path / "gain.txt").unlink()
    with pytest.raises(rlgauge.InputError, match="episode 0 now fails: FileNotFoundError"):
        run("reads")


def test_a_metric_counts_too_unless_it_reads_the_clock(run, tmp_path):
    run("steady", metrics=["fee", "clock"])
    assert len(run("steady", metrics=["fee", "clock"], episodes=5).episodes) == 5
    (tmp_path / "fee.txt").write_text("2")
    with pytest.raises(rlgauge.InputError, match="now has the fee 2, and 0 is stored"):
        run("steady", metrics=["fee", "clock"])


def test_code_that_does_not_repeat_itself_resumes(run):
    first = run("noisy", episodes=20).returns.tolist()
    for _ in range(6):
        assert run("noisy", episodes=20).returns.tolist() == first


def test_known_code_is_not_run_again(tmp_path, monkeypatch):
    rlgauge.evaluate("random", "CartPole-v1", episodes=3, out=tmp_path)
    monkeypatch.delattr(type(gym.make("CartPole-v1").unwrapped), "step")
    assert len(rlgauge.evaluate("random", "CartPole-v1", episodes=3, out=tmp_path).episodes) == 3


@pytest.mark.parametrize("change", [{"max_episode_steps": 900}, {"kwargs": {"odd": 3}}])
def test_an_entry_that_a_factory_looks_up_counts_though_no_stored_episode_shows_it(
    run, change, monkeypatch
):
    spec = gym.envs.registration.EnvSpec("Looked-v0", envs.Uneven, max_episode_steps=50)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    run("random", env="looked_up", seeds=[0, 2, 4, 6])
    monkeypatch.setitem(gym.registry, spec.id, dataclasses.replace(spec, **change))
    with pytest.raises(rlgauge.InputError, match="Looked-v0 has changed in the registry"):
        run("random", env="looked_up", seeds=[0, 2, 4, 6, 7], episodes=5)


def test_a_resume_removes_the_drafts_of_a_killed_run(tmp_path):
    def run():
        settings = {"episodes": 2, "record": True, "actions": "sampled", "out": tmp_path}
        return rlgauge.evaluate("random", f"{ENVS}:Walk", **settings)

    returns = run().returns
    (steps,) = tmp_path.glob("trajectories/*")
    (tmp_path / "snapshots" / ".step-5.tmp").mkdir(parents=True)
    drafts = [tmp_path / ".run.json.tmp", steps / ".part-0a.parquet.tmp"]
    for path in (*drafts, tmp_path / "snapshots/.step-5.tmp/policy.pt", tmp_path / ".mine.tmp"):
        path.write_text("half")
    assert np.array_equal(run().returns, returns)
    assert [path.name for path in tmp_path.rglob("*.tmp")] == [".mine.tmp"]
