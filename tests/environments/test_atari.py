import functools
from contextlib import closing

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.atari_wrappers import AtariWrapper, EpisodicLifeEnv
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

import rlgauge
from rlgauge.wrappers import Atari, FrameStack
from tests import envs
from tests.checkpoints import echo_model, new_model, saved
from tests.policies.models import assert_same_bits
from tests.support import codes, column, message

gym.register_envs(ale_py)
pytestmark = pytest.mark.slow
GAME = "BreakoutNoFrameskip-v4"
CONFIG = "env_wrapper:\n- stable_baselines3.common.atari_wrappers.AtariWrapper\nframe_stack: 4\n"
SMALL = {
    "policy": "CnnPolicy",
    "policy_kwargs": {"features_extractor_kwargs": {"features_dim": 32}},
}


def pipeline(game=GAME, **settings):
    return VecFrameStack(make_atari_env(game, wrapper_kwargs=settings), 4)


def whole_game(vector, act, seed):
    """What SB3's own pipeline shows and plays until the game is over, and its Monitor's count."""
    vector.seed(seed)
    frames, actions, info = [vector.reset()[0].copy()], [], {}
    while "episode" not in info:
        actions.append(int(act(frames[-1])))
        observations, _, _, (info,) = vector.step(np.array(actions[-1:]))
        frames.append(observations[0].copy())
    return frames[:-1], actions, info["episode"]


class Recorder(gym.Wrapper):
    frames, actions = [], []

    def reset(self, **keywords):
        Recorder.frames, Recorder.actions = [], []
        self.shown, info = self.env.reset(**keywords)
        return self.shown, info

    def step(self, action):
        self.frames.append(self.shown), self.actions.append(int(action))
        self.shown, *rest = self.env.step(action)
        return self.shown, *rest


def by_checksum(frames):
    return int(frames.sum(dtype=np.int64)) // 7 % 4


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        (GAME, {}),
        ("SpaceInvadersNoFrameskip-v4", {}),
        (
            "MsPacmanNoFrameskip-v4",
            {"terminal_on_life_loss": False, "action_repeat_probability": 0.25},
        ),
    ],
)
def test_frames_and_actions_are_those_of_sb3s_pipeline_and_the_score_is_the_emulators(
    game, settings
):
    frames, actions, monitored = whole_game(pipeline(game, **settings), by_checksum, seed=5)
    adapter = [lambda env: Atari(env, **settings), lambda env: FrameStack(env, 4), Recorder]
    results = rlgauge.evaluate(by_checksum, game, seeds=[5], policy_wrappers=adapter)
    assert Recorder.actions == actions
    assert np.array_equal(Recorder.frames, frames)
    assert (results.returns[0], column(results, "length")[0]) == (monitored["r"], monitored["l"])
    assert game == GAME or monitored["r"] > 20  # In points, of which a clipped reward has none.


@pytest.fixture(scope="module")
def model():
    """Its logits are centred and magnified, so that its actions depend on the frames."""
    model = new_model(PPO, vector := pipeline(), **SMALL)
    head, policy = model.policy.action_net, model.policy
    head.weight.data *= 1000
    frames = policy.obs_to_tensor(vector.reset())[0]
    head.bias.data -= policy.get_distribution(frames).distribution.logits[0].detach()
    return model


def test_a_checkpoint_brings_the_preprocessing_with_a_config_or_without(model, tmp_path):
    act = lambda frames: model.predict(frames, deterministic=True)[0]  # noqa: E731
    _, actions, monitored = whole_game(pipeline(), act, seed=2)
    assert len(set(actions)) > 1
    bare = saved(model, tmp_path / "bare.zip")
    (tmp_path / "zoo").mkdir()
    (tmp_path / "zoo" / "config.yml").write_text(CONFIG)
    results = rlgauge.evaluate([model, bare, saved(model, tmp_path / "zoo.zip")], GAME, seeds=[2])
    assert column(results, "episode_return") == [monitored["r"]] * 3
    assert column(results, "length") == [monitored["l"]] * 3
    assert len(set(column(results, "fingerprint"))) == 1
    assert results.summary[0].protocol == {"sticky_actions": 0, "frame_skip": 4, "noop_max": 30}


def test_the_first_promise_with_sticky_actions(model):
    options = {"env_kwargs": {"frameskip": 1}, "max_steps": 900, "actions": "sampled"}
    results = assert_same_bits(model, "ALE/Breakout-v5", episodes=8, **options)
    assert results.summary[0].reproducibility == "reproducible"
    assert "protocol is sticky_actions=0.25, frame_skip=4, noop_max=30" in str(results)


@pytest.mark.parametrize("game", ["ALE/Seaquest-v5", "ALE/Pong-v5"])
def test_a_reused_instance_is_as_good_as_a_new_one(game):
    reused, fresh = (
        rlgauge.evaluate("random", game, episodes=3, lanes=1, max_steps=300, wrappers=wrappers)
        for wrappers in ([], gym.Wrapper)
    )
    assert reused.episodes.equals(fresh.episodes)


def test_the_limit_is_the_emulators_and_not_the_default_cap():
    for game, limit in [(GAME, 108_000), ("ALE/Pong-v5", 27_000)]:
        results = rlgauge.evaluate("random", game, episodes=1, max_steps=1)
        assert "env-limit-first" not in codes(results)
        results = rlgauge.evaluate(
            "random",
            game,
            episodes=1,
            env_kwargs={"max_num_frames_per_episode": 40},
            max_steps=limit,
        )
        assert column(results, "truncated") == [True]
        assert f"after {40 * limit // 108_000} steps" in message(results, "env-limit-first")


def test_skipping_frames_twice_is_refused(model):
    whole_games = functools.partial(AtariWrapper, terminal_on_life_loss=False)
    for policy, options in [(model, {}), ("random", {"wrappers": whole_games})]:
        with pytest.raises(
            rlgauge.InputError, match="skipped twice: 4 by the emulator and 4 by.*frameskip=1"
        ):
            rlgauge.evaluate(policy, "ALE/Breakout-v5", **options)


@pytest.mark.parametrize(
    ("settings", "said"),
    [({}, "EpisodicLifeEnv ends an episode"), ({"terminal_on_life_loss": False}, "ClipRewardEnv")],
)
def test_an_environment_that_was_wrapped_for_training_is_refused(model, settings, said):
    for env in (pipeline(**settings), lambda: AtariWrapper(gym.make(GAME), **settings)):
        with pytest.raises(rlgauge.InputError, match=said):
            rlgauge.evaluate(model, env)


def test_a_wrapper_that_ends_episodes_at_lost_lives_is_no_task_either():
    with pytest.raises(rlgauge.InputError, match="EpisodicLifeEnv ends an episode"):
        rlgauge.evaluate("random", GAME, wrappers=AtariWrapper)


def test_a_live_model_brings_the_settings_of_slots_in_other_processes():
    settings = {"frame_skip": 3, "noop_max": 7, "action_repeat_probability": 0.5}
    vector = make_atari_env(f"ale_py:{GAME}", wrapper_kwargs=settings, vec_env_cls=SubprocVecEnv)
    with closing(vector):
        model = new_model(DQN, VecFrameStack(vector, 4), **SMALL)
        results = rlgauge.evaluate(model, GAME, episodes=1, max_steps=30)
    assert results.summary[0].protocol == {"sticky_actions": 0.5, "frame_skip": 3, "noop_max": 7}


class Lives(envs.PaysAction):
    """Three lives of two steps, each of which pays 1."""

    def __init__(self):
        super().__init__(6, action_space=echo_model().action_space)
        self.ale = self

    def lives(self):
        return 3 - self.steps // 2

    def pay(self, action):
        return 1


def test_a_life_is_not_counted_as_an_episode(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.yml").write_text(
        "env_wrapper: stable_baselines3.common.atari_wrappers.EpisodicLifeEnv"
    )
    assert rlgauge.evaluate(
        saved(echo_model(), tmp_path / "model.zip"), Lives, episodes=1
    ).returns == [6]
    assert rlgauge.evaluate(
        "random", Lives, episodes=1, policy_wrappers=EpisodicLifeEnv
    ).returns == [6]


def test_the_same_checkpoint_plays_envpools_game_as_that_prepares_it(tmp_path):
    (tmp_path / "zoo").mkdir()
    (tmp_path / "zoo" / "config.yml").write_text(CONFIG)
    path = saved(new_model(DQN, pipeline(), **SMALL), tmp_path / "zoo.zip")
    results = rlgauge.evaluate(path, "envpool:Breakout-v5", episodes=2, max_steps=20)
    assert column(results, "length") == [20, 20]
    assert results.summary[0].protocol == {"sticky_actions": 0, "frame_skip": 4, "noop_max": 30}


def test_ales_own_vector_is_seeded_by_slot_and_refused_with_the_settings_of_training():
    def run(slots, **settings):
        vector = gym.make_vec("ALE/SpaceInvaders-v5", slots, **settings)
        return rlgauge.evaluate("random", vector, episodes=2, max_steps=150)

    one, two = (run(slots, reward_clipping=False) for slots in (1, 2))
    assert one.returns.tolist() == two.returns.tolist()
    assert one.returns.min() >= 5
    assert "rewards-altered" not in codes(one)
    with pytest.raises(rlgauge.InputError, match="its setting reward_clipping"):
        run(1)
    with pytest.raises(rlgauge.InputError, match="its setting episodic_life"):
        run(1, reward_clipping=False, episodic_life=True)


def test_one_whose_settings_nothing_recorded_fails_at_the_first_lost_life():
    vector = ale_py.AtariVectorEnv("breakout", 1, episodic_life=True, reward_clipping=False)
    with pytest.raises(rlgauge.EpisodeError, match="ended an episode at a lost life"):
        rlgauge.evaluate("random", vector, episodes=1)
