"""Real packages, each against the loop that its own documentation shows.

`make simulators` installs them. Elsewhere, these tests skip.
"""

import gymnasium as gym
import numpy as np
import pyarrow.parquet as pq
import pytest

import rlgauge
from tests.support import codes, column

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = [3, 4, 5, 6]


def by_hand(env, act, seeds=SEEDS, limit=10**6):
    """Returns each episode's return, length and whether it ever succeeded."""
    episodes = []
    for seed in seeds:
        observation, done, total, length, success = env.reset(seed=seed)[0], False, 0.0, 0, False
        while not done and length < limit:
            observation, reward, terminated, truncated, info = env.step(act(observation))
            total, length, done = total + np.float64(reward), length + 1, terminated or truncated
            success |= bool(info.get("success", info.get("is_success")))
        episodes.append((total, length, success))
    return [list(values) for values in zip(*episodes, strict=True)]


@pytest.mark.parametrize("workers", [0, 2])
def test_meta_world_goes_through_its_goals(workers):
    pytest.importorskip("metaworld")
    from metaworld.policies import SawyerReachV3Policy

    expert, kwargs = SawyerReachV3Policy(), {"env_name": "reach-v3", "seed": 42, "num_goals": 6}
    env = gym.make("Meta-World/MT1", **kwargs)
    returns, _, successes = by_hand(env, expert.get_action, [None] * 12, limit=36)
    assert 0 < sum(successes) < 12  # The limit is such that the goal decides.

    settings = {"env_kwargs": kwargs, "episodes": 12, "max_steps": 36, "workers": workers}
    results = rlgauge.evaluate(expert, "Meta-World/MT1", **settings)
    assert results.returns == pytest.approx(returns, rel=1e-6)
    assert column(results, "metric_success") == successes
    assert "env-ignores-seed" in codes(results)


def wander(observation):
    """Goes forward unless a wall is ahead, and opens a door if its mission names one."""
    ahead = observation["image"][3, 5, 0]
    return 1 if ahead == 2 else 5 if ahead == 4 and "door" in observation["mission"] else 2


@pytest.mark.parametrize("env_id", ["MiniGrid-Empty-Random-5x5-v0", "MiniGrid-GoToDoor-6x6-v0"])
def test_minigrid_and_its_missions(env_id, tmp_path):
    pytest.importorskip("minigrid")
    env = gym.make(env_id)
    returns, lengths, _ = by_hand(env, wander)
    results = rlgauge.evaluate(wander, env_id, seeds=SEEDS, record=True, out=tmp_path)
    assert (results.returns.tolist(), column(results, "length")) == (returns, lengths)

    (file,) = tmp_path.glob("trajectories/*/*.parquet")
    firsts = {row["seed"]: row["obs.mission"] for row in pq.read_table(file).to_pylist()}
    assert firsts == {seed: env.reset(seed=seed)[0]["mission"] for seed in SEEDS}


def test_a_recording_with_text_serves_offline(tmp_path):
    pytest.importorskip("minigrid")
    settings = {"episodes": 6, "max_steps": 20, "actions": "sampled"}
    env_id = "MiniGrid-GoToDoor-5x5-v0"
    results = rlgauge.evaluate("random", env_id, record=True, out=tmp_path, **settings)
    estimate = rlgauge.estimate(tmp_path, "random", gamma=1, methods="is").get("is")
    assert estimate.value == pytest.approx(results.returns.mean())


def test_minigrid_in_a_vector():
    pytest.importorskip("minigrid")
    env_id = "MiniGrid-GoToDoor-6x6-v0"
    results = rlgauge.evaluate(wander, lambda: gym.make_vec(env_id, 2, "sync"), seeds=SEEDS)
    assert column(results, "length") == by_hand(gym.make(env_id), wander)[1]


CONFIG = {"duration": 6, "observation": {"type": "Kinematics", "vehicles_count": 3}}


def overtake(observations):
    return (observations[..., 1, 1] < 0.15).astype(int) * 2


class BatchedOvertaker:
    batching = "invariant"
    reads = gym.spaces.Box(-np.inf, np.inf, (3, 5), np.float32)

    def start(self, context):
        return None

    def act(self, observations, states):
        return overtake(observations)


@pytest.mark.parametrize("way", ["constructor", "reset", "configure"])
def test_highway_env_however_it_is_configured(way):
    pytest.importorskip("highway_env")

    def configured():
        env = gym.make("highway-fast-v0")
        env.unwrapped.configure(CONFIG)  # Its spaces change only at the next reset.
        return env

    env, settings = {
        "constructor": ("highway-fast-v0", {"env_kwargs": {"config": CONFIG}}),
        "reset": ("highway-fast-v0", {"reset_options": {"config": CONFIG}}),
        "configure": (configured, {}),
    }[way]
    wrappers = [gym.wrappers.FlattenObservation]  # It is made from the declared space.
    policy = rlgauge.PolicySpec(lambda flat: int(overtake(flat.reshape(3, 5))), wrappers=wrappers)
    results = rlgauge.evaluate([policy, BatchedOvertaker()], env, seeds=SEEDS, **settings)
    expected = by_hand(gym.make("highway-fast-v0", config=CONFIG), lambda o: int(overtake(o)))[0]
    assert column(results, "episode_return") == pytest.approx(expected * 2)


@pytest.mark.parametrize("env_id", ["mo-mountaincar-v0", "fishwood-v0", "mo-lunar-lander-v3"])
def test_mo_gymnasium_has_a_column_for_each_objective(env_id):
    mo_gym = pytest.importorskip("mo_gymnasium")

    def act(observation):
        return int(np.sum(observation) > 0)

    vectors = np.array(by_hand(mo_gym.make(env_id), act)[0])
    with pytest.raises(rlgauge.InputError, match=f"a vector of {vectors.shape[1]} objectives"):
        rlgauge.evaluate(act, env_id)
    weights = np.arange(1, vectors.shape[1] + 1) / 4
    results = rlgauge.evaluate(act, env_id, seeds=SEEDS, reward_weights=weights)
    for position, expected in enumerate(vectors.T):
        assert column(results, f"metric_objective_{position}") == pytest.approx(expected)
    assert results.returns == pytest.approx(vectors @ weights)


def test_mo_gymnasiums_own_vector():
    mo_gym = pytest.importorskip("mo_gymnasium")

    def make():
        return mo_gym.wrappers.vector.MOSyncVectorEnv([lambda: mo_gym.make("fishwood-v0")] * 3)

    vectors = np.array(by_hand(mo_gym.make("fishwood-v0"), lambda _: 1)[0])
    results = rlgauge.evaluate(lambda _: 1, make, seeds=SEEDS, reward_weights=[1, 10])
    assert results.returns.tolist() == (vectors @ [1, 10]).tolist()


def reach(observation):
    gap = observation["desired_goal"] - observation["achieved_goal"]
    return np.append(np.clip(0.3 * gap, -1, 1), 0).astype(np.float32)


def roll(observation):
    gap = observation["desired_goal"] - observation["achieved_goal"]
    return np.clip(gap - observation["observation"][2:] / 4, -1, 1).astype(np.float32)


@pytest.mark.parametrize(
    ("env_id", "act"), [("FetchReach-v4", reach), ("PointMaze_UMaze-v3", roll)]
)
def test_gymnasium_robotics(env_id, act):
    gym.register_envs(pytest.importorskip("gymnasium_robotics"))
    seeds = list(range(8))
    returns, _, successes = by_hand(gym.make(env_id), act, seeds)
    results = rlgauge.evaluate(act, env_id, seeds=seeds)
    assert results.returns == pytest.approx(returns)
    assert column(results, "metric_success") == successes
    assert not {code for code in codes(results) if code.startswith("env-")}
