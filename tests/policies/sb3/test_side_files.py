import shutil
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import rlgauge
from tests import envs
from tests.checkpoints import (
    Payload,
    echo_env,
    echo_model,
    new_model,
    save_normalizer,
    saved,
    seen_by,
)
from tests.support import EXAMPLE, codes


@pytest.fixture
def echo(tmp_path):
    return saved(echo_model(), tmp_path / "model.zip")


def write_zoo_files(folder, args=None, **config):
    folder.mkdir(exist_ok=True)
    for name, content in {"config.yml": {"n_timesteps": 1, **config}, "args.yml": args}.items():
        if content:
            pairs = "".join(f"  - - {key}\n    - {value}\n" for key, value in content.items())
            (folder / name).write_text(f"!!python/object/apply:collections.OrderedDict\n-\n{pairs}")


@pytest.mark.parametrize(
    "name",
    ["vecnormalize.pkl", "vec_normalize.pkl", "model_vecnormalize.pkl", "model/vecnormalize.pkl"],
)
def test_the_normalizer_is_found_and_applied(echo, name):
    assert seen_by(echo, 14) == 14
    save_normalizer(echo.parent / name, mean=10, variance=4)
    assert seen_by(echo, 14) == 2


def test_the_user_may_name_the_normalizer_or_its_folder_or_refuse_it(echo, tmp_path):
    save_normalizer(tmp_path / "vecnormalize.pkl", 0, 4)
    other = save_normalizer(tmp_path / "elsewhere" / "vecnormalize.pkl", 10, 4)
    assert seen_by(echo, 14) == 7
    assert seen_by(echo, 14, normalizer=other) == 2
    assert seen_by(echo, 14, side_files=other.parent) == 2
    assert seen_by(rlgauge.PolicySpec(echo, normalizer=other), 14, normalizer=False) == 2
    assert seen_by(echo, 14, normalizer="none") == 14


def test_the_saved_clip_and_epsilon_hold_and_norm_obs_may_be_off(echo):
    path = echo.parent / "vecnormalize.pkl"
    save_normalizer(path, 0, 3, epsilon=1.0, clip_obs=5.0)
    assert [seen_by(echo, shows) for shows in (4, 90, -90)] == [2, 5, -5]
    save_normalizer(path, 0, 4, norm_obs=False)
    assert seen_by(echo, 4) == 4


def test_the_normalizer_does_not_go_on_learning():
    path = EXAMPLE.with_name("vecnormalize.pkl")
    before = path.read_bytes()
    forward = rlgauge.evaluate(EXAMPLE, "Acrobot-v1", seeds=range(10), lanes=1)
    backward = rlgauge.evaluate(EXAMPLE, "Acrobot-v1", seeds=range(9, -1, -1), lanes=1)
    assert forward.returns.tolist() == backward.returns.tolist()[::-1]
    assert path.read_bytes() == before


def test_each_snapshot_gets_its_own_normalizer(tmp_path):
    for step, mean in [(100, 0), (200, 10)]:
        saved(echo_model(), tmp_path / f"rl_model_{step}_steps.zip")
        save_normalizer(tmp_path / f"rl_model_vecnormalize_{step}_steps.pkl", mean, 1)
    save_normalizer(tmp_path / "vecnormalize.pkl", 5, 1)
    snapshots = sorted(tmp_path.glob("*.zip"))
    results = rlgauge.evaluate(snapshots, lambda: echo_env(10), episodes=1)
    assert [row.mean for row in results.summary] == [10, 0]

    (tmp_path / "rl_model_vecnormalize_100_steps.pkl").unlink()
    with pytest.raises(
        rlgauge.InputError, match=r"rl_model_vecnormalize_100_steps\.pkl, is missing"
    ):
        seen_by(snapshots[0], 10)
    (tmp_path / "rl_model_vecnormalize_200_steps.pkl").unlink()
    with pytest.raises(rlgauge.InputError, match="is from another step"):
        seen_by(snapshots[0], 10)
    best = snapshots[0].rename(tmp_path / "best_model.zip")
    assert "normalizer-shared" in codes(rlgauge.evaluate(best, echo_env, episodes=1))


@pytest.mark.parametrize(
    "setting", ["true", "dict(norm_obs=True, norm_reward=False)", "{norm_reward: false}"]
)
def test_a_normalizer_that_the_config_needs_may_not_be_absent(echo, setting):
    write_zoo_files(echo.with_suffix(""), normalize=setting)
    with pytest.raises(rlgauge.InputError, match=r"normalizer of .* is missing: .*config\.yml"):
        seen_by(echo, 14)


def test_text_in_the_config_is_never_evaluated(echo, tmp_path):
    write_zoo_files(
        tmp_path / "model", normalize=f"dict(norm_obs=False, x=open('{tmp_path}/made', 'w'))"
    )
    assert seen_by(echo, 14) == 14
    assert not (tmp_path / "made").exists()


def trained(algorithm, env, **settings):
    return algorithm("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [8]}, **settings).learn(
        16
    )


@pytest.mark.parametrize(
    ("algorithm", "settings"), [(PPO, {"n_steps": 8, "batch_size": 8}), (SAC, {"buffer_size": 50})]
)
def test_a_zip_by_itself_shows_that_its_normalizer_is_missing(tmp_path, algorithm, settings):
    normalized = trained(algorithm, VecNormalize(DummyVecEnv([envs.Walk])), **settings)
    with pytest.raises(rlgauge.InputError, match="the checkpoint shows that it was trained behind"):
        rlgauge.evaluate(saved(normalized, tmp_path / "a.zip"), envs.Walk)
    plain = saved(trained(algorithm, envs.Walk(), **settings), tmp_path / "b.zip")
    assert codes(rlgauge.evaluate(plain, envs.Walk)) <= {"rare-outcomes"}


def test_a_last_observation_out_of_bounds_shows_it_too(tmp_path):
    class Narrow(envs.PaysAction):
        def __init__(self):
            super().__init__(5, action_space=spaces.Box(-1, 1, (1,)), shows=7)
            self.observation_space = spaces.Box(6, 8, (1,))

    path = saved(
        trained(SAC, VecNormalize(DummyVecEnv([Narrow])), buffer_size=50), tmp_path / "m.zip"
    )
    with pytest.raises(rlgauge.InputError, match="looks normalized"):
        rlgauge.evaluate(path, Narrow, episodes=1)
    assert rlgauge.evaluate(path, Narrow, episodes=1, normalizer="none").failed == 0


def test_another_models_normalizer_is_not_picked_up(tmp_path):
    path = saved(trained(PPO, envs.Walk(), n_steps=8, batch_size=8), tmp_path / "model.zip")
    expected = rlgauge.evaluate(path, envs.Walk).returns.tolist()
    save_normalizer(tmp_path / "vecnormalize.pkl", 5, 9, env=envs.Walk)
    results = rlgauge.evaluate(path, envs.Walk)
    assert (results.returns.tolist(), codes(results)) == (expected, {"normalizer-ignored"})


def test_a_doubtful_or_wrong_normalizer_is_refused(echo, tmp_path):
    first = save_normalizer(tmp_path / "vecnormalize.pkl", 0, 1, env=envs.Walk)
    with pytest.raises(rlgauge.InputError, match=r"shape \(3,\), and the network takes Box\(1,\)"):
        seen_by(echo, 1)
    shutil.copy(first, tmp_path / "vec_normalize.pkl")
    with pytest.raises(rlgauge.InputError, match="Both .* could be the normalizer"):
        seen_by(echo, 1)
    first.write_bytes(first.read_bytes()[:300])
    with pytest.raises(rlgauge.InputError, match=r"vecnormalize\.pkl: .*cut off"):
        seen_by(echo, 1, normalizer=first)


def test_a_normalizer_that_asks_for_code_is_refused(echo, tmp_path):
    import pickle

    (tmp_path / "vecnormalize.pkl").write_bytes(pickle.dumps(Payload(tmp_path / "made")))
    with pytest.raises(rlgauge.InputError, match=r"asks to run builtins\.exec"):
        seen_by(echo, 1, trust=True)
    assert not (tmp_path / "made").exists()


def returns_under_sb3(model, vector, seeds):
    """Steps SB3's own stack of wrappers, one episode at a time."""
    returns = []
    for seed in seeds:
        vector.seed(seed)
        observation, done, total = vector.reset(), False, 0.0
        while not done:
            observation, reward, done, _ = vector.step(
                model.predict(observation, deterministic=True)[0]
            )
            total += float(reward[0])
        returns.append(total)
    return returns


def test_wrappers_normalizer_and_frame_stack_apply_in_sb3s_order(tmp_path):
    normalized = VecNormalize(
        DummyVecEnv([lambda: TimeFeatureWrapper(gym.make("Pendulum-v1", g=2.0))]), norm_reward=False
    )
    stacked = VecFrameStack(normalized, 3)
    model = new_model(PPO, stacked, n_steps=64, policy_kwargs={"net_arch": [16]}).learn(64)
    normalized.training = False
    folder = tmp_path / "Pendulum-v1"
    write_zoo_files(
        folder,
        args={"algo": "ppo", "env": "Pendulum-v1", "env_kwargs": "{g: 2.0}"},
        env_wrapper="[sb3_contrib.common.wrappers.TimeFeatureWrapper]",
        normalize="true",
        frame_stack=3,
    )
    normalized.save(folder / "vecnormalize.pkl")
    saved(model, tmp_path / "Pendulum-v1.zip")
    saved(model, tmp_path / "best_model.zip")

    expected = returns_under_sb3(model, stacked, range(3))
    for source in (tmp_path, tmp_path / "Pendulum-v1", tmp_path / "best_model.zip"):
        assert rlgauge.evaluate(source, seeds=range(3)).returns == pytest.approx(expected, rel=1e-4)
    elsewhere = rlgauge.evaluate(tmp_path, "Pendulum-v1", episodes=1)
    assert elsewhere.policies == ["ppo-Pendulum-v1"]
    assert "env-differs" in codes(elsewhere)


def test_a_dict_normalizer_applies_to_its_own_keys_only(tmp_path):
    space = spaces.Dict(a=spaces.Box(5, 9, (2,)), b=spaces.Box(5, 9, (3,)), c=spaces.Discrete(3))

    def make():
        return envs.Shaped(space, spaces.Box(-9, 9, (2,)))

    vector = VecNormalize(DummyVecEnv([make]), norm_obs_keys=["b"], norm_reward=False)
    model = new_model(PPO, vector, n_steps=64, policy_kwargs={"net_arch": [16]})
    model.learn(64, callback=CheckpointCallback(64, str(tmp_path), save_vecnormalize=True))
    path = tmp_path / "rl_model_64_steps.zip"
    vector = VecNormalize.load(tmp_path / "rl_model_vecnormalize_64_steps.pkl", DummyVecEnv([make]))
    vector.training = False
    expected = returns_under_sb3(PPO.load(path, device="cpu"), vector, range(3))
    assert rlgauge.evaluate(path, make, seeds=range(3)).returns == pytest.approx(expected, rel=1e-4)


def test_a_training_reward_is_never_reported(tmp_path):
    def make():
        return envs.Scripted([5, -2, 10])

    path = saved(new_model(PPO, make()), tmp_path / "model.zip")
    clip = "stable_baselines3.common.atari_wrappers.ClipRewardEnv"
    write_zoo_files(tmp_path / "model", env_wrapper=clip, normalize="true")
    save_normalizer(tmp_path / "model" / "vecnormalize.pkl", 0, 1, env=make, clip_reward=1.0)
    assert rlgauge.evaluate(path, make, episodes=1).returns == [13]


def test_an_unknown_wrapper_is_imported_only_under_trust(echo, tmp_path, monkeypatch):
    (tmp_path / "their_wrappers.py").write_text(
        "import gymnasium\n"
        "def Shift(env, by):\n"
        "    env = gymnasium.wrappers.ClipReward(env, -1, 1)\n"
        "    return gymnasium.wrappers.TransformObservation(env, lambda o: o + by, None)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    write_zoo_files(tmp_path / "model", env_wrapper="[{their_wrappers.Shift: {by: 3}}]")
    with pytest.raises(rlgauge.InputError, match=r"their_wrappers\.Shift.*set `trust`"):
        seen_by(echo, 4)
    assert "their_wrappers" not in sys.modules
    assert seen_by(echo, 4, trust=True) == 7


def test_a_side_file_cannot_have_a_module_imported_as_its_env(echo, tmp_path):
    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'made')!r}, 'w')")
    write_zoo_files(tmp_path / "model", args={"env": f"'{tmp_path}/evil.py:Env-v0'"})
    with pytest.raises(rlgauge.InputError, match="Name the environment"):
        rlgauge.evaluate(echo)
    assert not (tmp_path / "made").exists()


def test_history_shows_the_last_observations_and_then_the_last_actions():
    env = rlgauge.wrappers.History(envs.Shaped(spaces.Box(4, 4, (1,)), spaces.Box(0, 9, (1,))), 2)
    seen = (
        [env.reset(seed=0)[0]] + [env.step(np.float32([a]))[0] for a in (1, 2)] + [env.reset()[0]]
    )
    assert np.array(seen).tolist() == [[0, 4, 0, 0], [4, 4, 0, 1], [4, 4, 1, 2], [0, 4, 0, 0]]
