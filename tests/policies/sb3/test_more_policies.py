"""Recurrent, image and stacked policies, and live models."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, RecurrentPPO
from scipy import stats
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import rlgauge
from tests import envs
from tests.checkpoints import WIDE, echo_env, echo_model, new_model, saved, seen_by
from tests.policies.models import actions_taken, assert_same_actions, assert_same_bits, by_hand

IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
FIRST = spaces.Box(0, 255, (3, 36, 40), np.uint8)
VECTOR, TORQUES = spaces.Box(-1, 1, (3,)), spaces.Box(-2, 2, (2,))
MIXED = spaces.Dict(camera=IMAGE, gear=spaces.Discrete(3), rear=IMAGE, speed=VECTOR)
SMALL = {"policy_kwargs": {"net_arch": [7], "features_extractor_kwargs": {"features_dim": 19}}}


def shaped(observations, actions):
    return lambda: envs.Shaped(copy.deepcopy(observations), actions, length=6)


def predicted(model, env):
    def actor():
        memory = [None]

        def act(observation):
            action, memory[0] = model.predict(observation, memory[0], deterministic=True)
            return action

        return act

    return by_hand(env, actor)


def lstm(**settings):
    return {"policy": "MlpLstmPolicy", "policy_kwargs": {"lstm_hidden_size": 11, **settings}}


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        (RecurrentPPO, "Pendulum-v1", lstm(n_lstm_layers=2)),
        (RecurrentPPO, "CartPole-v1", lstm(shared_lstm=True, enable_critic_lstm=False)),
        (RecurrentPPO, "Pendulum-v1", lstm(lstm_kwargs={"bias": False}, net_arch=[])),
        (RecurrentPPO, shaped(MIXED, TORQUES), lstm() | {"policy": "MultiInputLstmPolicy"}),
        (PPO, shaped(IMAGE, TORQUES), {"policy": "CnnPolicy", **SMALL}),
        (
            A2C,
            shaped(FIRST, TORQUES),
            {"policy": "CnnPolicy", "policy_kwargs": {"share_features_extractor": False}},
        ),
        (PPO, shaped(IMAGE, TORQUES), {"policy": "MlpPolicy"}),
        (DQN, shaped(IMAGE, spaces.Discrete(9)), {"policy": "CnnPolicy", **SMALL}),
        (QRDQN, shaped(MIXED, spaces.Discrete(9)), {}),
        (SAC, shaped(MIXED, TORQUES), {}),
        (
            TQC,
            "Pendulum-v1",
            {"use_sde": True, "policy_kwargs": {"net_arch": [9], "clip_mean": 0.3}},
        ),
        (TD3, shaped(IMAGE, TORQUES), {"policy": "CnnPolicy", **SMALL}),
        (ARS, "Pendulum-v1", {"policy": "LinearPolicy"}),
    ],
)
def test_files_and_live_models_act_as_sb3_does(tmp_path, algorithm, env, settings):
    made = gym.make(env) if isinstance(env, str) else env()
    model = new_model(algorithm, made, scale=0.2, **copy.deepcopy(settings))
    expected = predicted(model, env)
    for policy in (saved(model, tmp_path / "model.zip"), model, model.policy):
        assert_same_actions(actions_taken(policy, env), expected, 2e-4)
    # It ran as a graph, not through SB3.
    assert (
        rlgauge.evaluate(model, env, episodes=1).provenance["policies"][algorithm.__name__][
            "reproducibility"
        ]
        == "reproducible"
    )


@pytest.mark.slow
def test_the_first_promise_for_a_sampled_lstm(tmp_path):
    model = new_model(RecurrentPPO, gym.make("Pendulum-v1"), **lstm(n_lstm_layers=2))
    assert_same_bits(saved(model, tmp_path / "model.zip"), "Pendulum-v1", actions="sampled")


@pytest.mark.slow
def test_the_first_promise_for_images():
    env = shaped(MIXED, TORQUES)
    assert_same_bits(new_model(PPO, env(), scale=0.2), env, actions="sampled")


class Pixel(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 1)

    def forward(self, observations):
        assert observations["image"].shape[1:] == (3, 4, 6)
        return observations["image"][:, 0, 1, 2:3]


class OnePixel(envs.PaysAction):
    def __init__(self):
        super().__init__(action_space=spaces.Box(-999, 999, (1,)))
        self.observation_space = spaces.Dict(image=spaces.Box(0, 255, (4, 6, 3), np.uint8))

    def observe(self):
        image = np.zeros((4, 6, 3), np.uint8)
        image[1, 2, 0] = 255
        return {"image": image}


def test_a_channel_first_policy_sees_the_pixel_in_its_place(tmp_path):
    network = {"features_extractor_class": Pixel, "net_arch": [], "normalize_images": False}
    model = PPO("MultiInputPolicy", OnePixel(), policy_kwargs=network)
    model.policy.action_net.weight.data.fill_(1)
    results = rlgauge.evaluate(saved(model, tmp_path / "m.zip"), OnePixel, episodes=1, trust=True)
    assert results.returns == [255]


def through_the_vec_env(model, vector, seed):
    vector.seed(seed)
    observation, actions, done = vector.reset(), [], [False]
    while not done[0]:
        action = model.predict(observation, deterministic=True)[0]
        observation, _, done, _ = vector.step(action)
        actions.append(action[0])
    return np.array(actions)


@pytest.mark.parametrize(
    ("env", "order"),
    [
        (lambda: gym.make("Pendulum-v1"), "normalize"),
        (lambda: gym.make("Pendulum-v1"), "normalize stack"),
        (lambda: gym.make("Pendulum-v1"), "stack normalize"),
        (shaped(IMAGE, TORQUES), "stack"),
        (shaped(spaces.Dict(rear=FIRST, speed=VECTOR), TORQUES), "stack"),
    ],
)
def test_a_live_model_brings_its_normalizer_and_stack_and_a_file_is_told_of_them(
    tmp_path, env, order
):
    vector = DummyVecEnv([env])
    for name in order.split():
        vector = VecFrameStack(vector, 2) if name == "stack" else VecNormalize(vector)
    model = new_model(PPO, vector, scale=0.2, n_steps=16, batch_size=16, n_epochs=1).learn(16)
    normalizer = model.get_vec_normalize_env()
    before = normalizer and normalizer.obs_rms.mean.tobytes()
    live = actions_taken(model, env)
    if normalizer:
        assert (normalizer.training, normalizer.obs_rms.mean.tobytes()) == (True, before)
        normalizer.training = False
        normalizer.save(tmp_path / "vecnormalize.pkl")
    expected = [through_the_vec_env(model, vector, seed) for seed in (3, 4, 5)]
    assert_same_actions(live, expected, 2e-4)

    path = saved(model, tmp_path / "model.zip")
    if "stack" in order:
        with pytest.raises(rlgauge.InputError, match="`frame_stack`|`policy_wrappers`"):
            rlgauge.evaluate(path, env)
    frames = 2 if "stack" in order else None
    assert_same_actions(actions_taken(path, env, frame_stack=frames), expected, 2e-4)


def test_a_model_that_was_loaded_without_its_normalizer_is_refused_until_given_it(tmp_path):
    normalizer = VecNormalize(DummyVecEnv([echo_env]), epsilon=0)
    model = echo_model()
    model = PPO.load(
        saved(model, tmp_path / "a.zip"), normalizer, n_steps=2, batch_size=2, learning_rate=0.0
    )
    model = PPO.load(saved(model.learn(2), tmp_path / "b.zip"))
    with pytest.raises(rlgauge.InputError, match="trained behind a VecNormalize.*`normalizer`"):
        seen_by(model, 14)
    normalizer.obs_rms.mean[:], normalizer.obs_rms.var[:] = 10, 4
    assert seen_by(model, 14, normalizer=normalizer) == 2
    assert seen_by(model, 14, normalizer=False) == 14


def test_a_live_model_that_was_altered_runs_as_it_now_is():
    model = echo_model()
    model.policy.action_net = torch.nn.Sequential(model.policy.action_net, torch.nn.Softsign())
    assert seen_by(model, 3) == 0.75

    class Doubling(PPO):
        def predict(self, observation, deterministic=False):
            return 2 * super().predict(observation, deterministic=deterministic)[0], None

    model = echo_model()
    model.__class__ = Doubling
    assert seen_by(model, 3) == 6


def test_a_live_model_resumes_until_it_learns(tmp_path):
    model = PPO("MlpPolicy", "CartPole-v1")
    for _ in range(2):
        rlgauge.evaluate(model, "CartPole-v1", episodes=1, out=tmp_path)
    model.policy.action_net.bias.data += 1
    with pytest.raises(rlgauge.InputError, match="PPO has changed"):
        rlgauge.evaluate(model, "CartPole-v1", episodes=1, out=tmp_path)


class Halving(FlattenExtractor):
    def forward(self, observations):
        return observations / 2


@pytest.mark.slow
@pytest.mark.parametrize("actions", ["greedy", "sampled"])
def test_custom_code_keeps_the_first_promise_with_a_memory(tmp_path, actions):
    model = new_model(RecurrentPPO, envs.Walk(), **lstm(features_extractor_class=Halving))
    path = saved(model, tmp_path / "model.zip")
    assert_same_actions(actions_taken(path, envs.Walk, trust=True), predicted(model, envs.Walk))
    assert_same_bits(path, envs.Walk, trust=True, actions=actions)


def test_custom_code_samples_from_its_distribution():
    model = PPO(
        "MlpPolicy", echo_env(), policy_kwargs={"features_extractor_class": Halving, "net_arch": []}
    )
    model.policy.action_net.weight.data.fill_(1)
    results = rlgauge.evaluate(
        model, lambda: envs.PaysAction(1, 1, WIDE, 6.0), episodes=300, actions="sampled"
    )
    assert stats.kstest(results.returns, stats.norm(3, 1).cdf).pvalue > 0.01
