"""Checkpoints made here by the real Stable-Baselines3 must act as it does."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from sb3_contrib import ARS, QRDQN, TQC, TRPO
from scipy import stats
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3

import rlgauge
from rlgauge.policies.networks.onnx_graph import ACTIVATIONS
from tests import envs
from tests.checkpoints import act, linear_model, new_model, running, saved
from tests.support import codes, context

VECTOR = spaces.Box(-3, 3, (5,))
TORQUES = spaces.Box(np.float32([-1, 0, -0.5]), np.float32([1, 10, 2]))
CHOICE = spaces.Discrete(4)
MIXED = spaces.Dict([("z", VECTOR), ("a", spaces.Discrete(3)), ("m", spaces.MultiBinary(2))])
SDE = {"use_sde": True}


def case(algorithm, actions, observations=VECTOR, settings=None, **network):
    network.setdefault("net_arch", [13, 7])
    if (settings or {}).get("policy") == "LinearPolicy":
        del network["net_arch"]
    parts = [algorithm.__name__, type(observations).__name__, type(actions).__name__]
    name = "-".join([*parts, *(settings or {}), *(key for key in network if key != "net_arch")])
    return pytest.param(
        algorithm, observations, actions, {**(settings or {}), "policy_kwargs": network}, id=name
    )


STOCHASTIC = [
    case(PPO, TORQUES),
    case(PPO, CHOICE),
    case(PPO, spaces.MultiDiscrete([2, 3, 4])),
    case(PPO, spaces.MultiBinary(3)),
    case(PPO, TORQUES, settings=SDE),
    case(PPO, TORQUES, settings=SDE, squash_output=True, full_std=False),
    case(A2C, TORQUES, settings=SDE, use_expln=True),
    case(TRPO, CHOICE, net_arch={"pi": [9], "vf": [4, 4]}),
    case(SAC, TORQUES),
    case(SAC, TORQUES, settings=SDE),
    case(SAC, TORQUES, settings=SDE, clip_mean=0.3),
    case(TQC, TORQUES, settings=SDE, clip_mean=0.0),
    case(TQC, TORQUES, MIXED),
    case(DQN, CHOICE),
    case(QRDQN, CHOICE, n_quantiles=5),
]
OTHERS = [
    case(DDPG, TORQUES),
    case(TD3, TORQUES, MIXED),
    case(ARS, TORQUES),
    case(ARS, CHOICE),
    case(ARS, TORQUES, squash_output=False, with_bias=False),
    case(ARS, TORQUES, settings={"policy": "LinearPolicy"}),
    case(PPO, CHOICE, spaces.Discrete(16)),
    case(PPO, TORQUES, spaces.MultiDiscrete([3, 2, 4])),
    case(PPO, TORQUES, spaces.MultiBinary(6)),
    case(PPO, TORQUES, MIXED, share_features_extractor=False),
    case(PPO, TORQUES, spaces.Box(0, 255, (1, 4, 5), np.uint8)),
    case(PPO, spaces.Box(-1, 1, (2, 2)), spaces.Box(-1, 1, (2, 3), np.float64), net_arch=[]),
    case(DQN, CHOICE, MIXED),
]


def sample(space, count):
    batched = batch_space(space, count)
    batched.seed(0)
    return batched.sample()


def repeated(observations, count):
    if isinstance(observations, dict):
        return {key: repeated(value, count) for key, value in observations.items()}
    return np.repeat(observations, count, axis=0)


@pytest.mark.parametrize(("algorithm", "observations", "actions", "settings"), STOCHASTIC + OTHERS)
def test_greedy_actions_are_sb3s(tmp_path, algorithm, observations, actions, settings):
    model = new_model(algorithm, envs.Shaped(observations, actions), **copy.deepcopy(settings))
    batch = sample(observations, 200)
    expected, _ = model.predict(batch, deterministic=True)
    path = saved(model, tmp_path / "model.zip")
    np.testing.assert_allclose(act(running(path), batch), expected, atol=2e-5)
    # Each action must also be one that the environment's space accepts.
    results = rlgauge.evaluate(path, lambda: envs.Shaped(observations, actions), episodes=5)
    assert not results.failed


@pytest.mark.parametrize("name", sorted(ACTIVATIONS))
def test_each_activation_is_torchs_and_batch_invariant_at_odd_widths(tmp_path, name):
    network = {"net_arch": [67, 33, 5], "activation_fn": getattr(torch.nn, name)}
    model = new_model(SAC, envs.Shaped(VECTOR, TORQUES), policy_kwargs=network)
    batch = sample(VECTOR, 101)
    path = saved(model, tmp_path / "model.zip")
    np.testing.assert_allclose(
        act(running(path), batch), model.predict(batch, deterministic=True)[0], atol=5e-5
    )

    policy = running(path, actions="sampled")
    assert policy.batching == "invariant"
    whole = act(policy, batch)
    for size in (1, 2, 7, 64):
        parts = [
            policy.act(
                batch[at : at + size],
                [policy.start(context(n)) for n in range(at, min(at + size, 101))],
            )
            for at in range(0, 101, size)
        ]
        assert np.concatenate(parts).tobytes() == whole.tobytes()


def test_where_batches_round_differently_rows_run_one_by_one(tmp_path, monkeypatch):
    from rlgauge.policies.inference.onnx_session import OnnxSession

    path = saved(new_model(SAC, envs.Walk()), tmp_path / "model.zip")
    options = {"episodes": 12, "actions": "sampled"}
    expected = rlgauge.evaluate(path, envs.Walk, lanes=1, **options).episodes
    # Stands in for a processor whose kernels for one row and for several differ in the last bit.
    exact = OnnxSession.__call__
    monkeypatch.setattr(
        OnnxSession,
        "__call__",
        lambda s, x: [np.nextafter(o, o + (len(x[0]) > 1)) for o in exact(s, x)],
    )
    assert running(path).width == 1
    assert rlgauge.evaluate(path, envs.Walk, lanes=12, **options).episodes.equals(expected)


def sampled_by_sb3(model, batch, count):
    if isinstance(model, DQN | QRDQN):  # One draw decides for a whole batch, so ask one at a time.
        return np.array([model.predict(batch[:1], deterministic=False)[0][0] for _ in range(count)])
    if model.use_sde:
        model.policy.reset_noise(count)
    return model.predict(batch, deterministic=False)[0]


@pytest.mark.parametrize(("algorithm", "observations", "actions", "settings"), STOCHASTIC)
def test_sampled_actions_follow_sb3s_distribution(
    tmp_path, algorithm, observations, actions, settings
):
    model = new_model(algorithm, envs.Shaped(observations, actions), **copy.deepcopy(settings))
    model.exploration_rate = 0.3
    if settings["policy_kwargs"].get("use_expln"):
        model.policy.log_std.data[:2] = 1.0  # Only positive values meet the other formula.
    count = 4000 if isinstance(model, DQN | QRDQN) else 20_000
    batch = repeated(sample(observations, 1), count)
    theirs = sampled_by_sb3(model, batch, count).reshape(count, -1)
    ours = act(running(saved(model, tmp_path / "m.zip"), actions="sampled"), batch).reshape(
        count, -1
    )
    assert theirs.std(axis=0).max() > 0.01
    for a, b in zip([*ours.T, ours.sum(axis=1)], [*theirs.T, theirs.sum(axis=1)], strict=True):
        assert stats.ks_2samp(a.round(4), b.round(4)).pvalue > 1e-4


def test_greedy_against_sampled(tmp_path):
    model = linear_model(envs.PaysAction(), [[0.0], [0.0]], np.log([0.4, 0.6]).tolist())
    path = saved(model, tmp_path / "model.zip")
    greedy = rlgauge.evaluate(path, envs.PaysAction, episodes=50)
    sampled = rlgauge.evaluate(path, envs.PaysAction, episodes=10_000, actions="sampled")
    assert (greedy.summary[0].mean, greedy.summary[0].actions) == (1, "greedy")
    assert sampled.summary[0].mean == pytest.approx(0.6, abs=0.02)
    assert sampled.provenance["policies"]["model"]["actions"] == "sampled"
    # Draws are independent from step to step too: the sum of 200 has variance 200 * 0.6 * 0.4.
    long = rlgauge.evaluate(path, lambda: envs.PaysAction(200), episodes=400, actions="sampled")
    assert long.summary[0].std == pytest.approx(48**0.5, rel=0.15)


def test_sampling_a_deterministic_algorithm_is_greedy_with_a_warning(tmp_path):
    path = saved(new_model(TD3, envs.Walk(), policy_kwargs={"net_arch": [4]}), tmp_path / "m.zip")
    greedy, sampled = (rlgauge.evaluate(path, envs.Walk, actions=a) for a in ("greedy", "sampled"))
    assert greedy.returns.tolist() == sampled.returns.tolist()
    assert codes(sampled) - codes(greedy) == {"nothing-to-sample"}


def test_a_squashed_action_is_rescaled(tmp_path):
    def make():
        return envs.PaysAction(action_space=spaces.Box(0, 10, (1,)))

    model = SAC("MlpPolicy", make(), buffer_size=1, policy_kwargs={"net_arch": [2]})
    model.actor.mu.weight.data[:], model.actor.mu.bias.data[:] = 0, np.arctanh(0.5)
    results = rlgauge.evaluate(saved(model, tmp_path / "m.zip"), make, episodes=1)
    assert results.returns == pytest.approx([7.5])


def test_an_unsquashed_action_is_clipped(tmp_path):
    def make(high=1):
        return envs.PaysAction(action_space=spaces.Box(-1, high, (1,)))

    path = saved(linear_model(make(), [[0.0]], [3.0]), tmp_path / "m.zip")
    assert rlgauge.evaluate(path, make, episodes=1).returns == [1]
    with pytest.raises(rlgauge.InputError, match=r"(?s)action_range=\(-1, 1\).*action_range='env'"):
        rlgauge.evaluate(path, lambda: make(5), episodes=1)
    as_it_is = rlgauge.evaluate(path, lambda: make(5), episodes=1, action_range="env")
    assert as_it_is.returns == [1]
    scaled = rlgauge.evaluate(path, lambda: make(5), episodes=1, action_range=(-1, 1))
    assert scaled.returns == [5]


@pytest.mark.parametrize("actions", [CHOICE, TORQUES], ids=["argmax", "clip"])
def test_a_nan_never_becomes_a_plausible_action(tmp_path, actions):
    class GoesBlind(envs.Shaped):
        def reset(self, *, seed=None, options=None):
            observation, info = super().reset(seed=seed)
            return observation * (np.nan if seed == 2 else 1), info

    def run(model, make):
        path = saved(model, tmp_path / "m.zip")
        results = rlgauge.evaluate(
            path, lambda: make(VECTOR, actions), seeds=range(4), lanes=4, on_error="record"
        )
        return results.episodes.to_pydict()

    network = {"net_arch": [8], "activation_fn": torch.nn.ReLU}
    model = new_model(PPO, envs.Shaped(VECTOR, actions), policy_kwargs=network)
    sound, blind = run(model, envs.Shaped), run(model, GoesBlind)
    assert blind["episode_return"] == [
        *sound["episode_return"][:2],
        None,
        sound["episode_return"][3],
    ]
    assert "no finite action (in the policy at step 1)" in blind["error"][2]

    model.policy.mlp_extractor.policy_net[0].weight.data[0, 0] = np.nan
    assert all("weights are not finite" in error for error in run(model, envs.Shaped)["error"])
