"""Every checkpoint here is trained by the real RLlib, whose own runner gives the right actions."""

import functools
import json
import os
import shutil
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import rlgauge
from rlgauge.core.randomness.global_state import seed_global_generators
from tests import envs
from tests.policies.models import actions_taken, assert_same_actions, assert_same_bits
from tests.ray_cluster import ON_RAY
from tests.support import codes, column, command

pytestmark = [*ON_RAY, pytest.mark.filterwarnings("ignore")]
SMALL = {"fcnet_hiddens": [13, 9]}


def filtered(env, spaces, device):
    from ray.rllib.connectors.env_to_module import MeanStdFilter

    return MeanStdFilter()


def remembering(env, spaces, device):
    from ray.rllib.connectors.env_to_module import FlattenObservations, PrevActionsPrevRewards

    return [PrevActionsPrevRewards(n_prev_actions=2, n_prev_rewards=3), FlattenObservations()]


def config_of(kind):
    from ray.rllib.algorithms import dqn, dreamerv3, ppo, sac

    base = ppo.PPOConfig().training(
        train_batch_size_per_learner=64, minibatch_size=32, num_epochs=1, lr=0.01
    )
    base = base.environment("Pendulum-v1").rl_module(model_config=SMALL)
    replay = {"train_batch_size_per_learner": 8, "num_steps_sampled_before_learning_starts": 0}
    configs = {
        "ppo": lambda: base.environment("CartPole-v1"),
        "filtered": lambda: base.environment(env_config={"g": 4.0}).env_runners(
            env_to_module_connector=filtered
        ),
        "lstm": lambda: base.rl_module(
            model_config={**SMALL, "use_lstm": True, "lstm_cell_size": 11, "max_seq_len": 8}
        ),
        "history": lambda: base.environment("CartPole-v1").env_runners(
            env_to_module_connector=remembering
        ),
        "dqn": lambda: dqn.DQNConfig().environment("CartPole-v1").training(**replay),
        "sac": lambda: sac.SACConfig().environment("Pendulum-v1").training(**replay),
        "dreamer": lambda: (
            dreamerv3.DreamerV3Config().environment("Pendulum-v1").training(model_size="nano")
        ),
    }
    config = configs[kind]().env_runners(num_env_runners=0).debugging(seed=0)
    return config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=16)


@pytest.fixture(scope="module")
def trained(connected_ray, tmp_path_factory):
    """Returns an Algorithm of some kind, and its checkpoint."""
    algorithms = []

    @functools.cache
    def train(kind):
        algorithms.append(algorithm := config_of(kind).build_algo())
        if kind == "sac":  # The config's seed does not reach the replay buffer.
            algorithm.local_replay_buffer.rng = np.random.default_rng(0)
        if kind == "dqn":  # Little training leaves it one action only. Without biases it has both.
            rng, weights = np.random.default_rng(0), algorithm.learner_group.get_weights()
            for name, values in weights["default_policy"].items():
                if name.endswith(("weight", "bias")):
                    drawn = rng.normal(size=values.shape) * name.endswith("weight")
                    weights["default_policy"][name] = drawn.astype(np.float32)
            algorithm.learner_group.set_weights(weights)
            algorithm.env_runner.module.set_state(weights["default_policy"])
        elif kind != "dreamer":  # Its first iteration takes minutes, and its weights start random.
            algorithm.train()
        return algorithm, algorithm.save_to_path(tmp_path_factory.mktemp(kind))

    yield train
    for algorithm in algorithms:
        algorithm.stop()


def by_rllib(algorithm, seeds=(3, 4, 5)):
    """What RLlib's own runner gives its environment, with the filters frozen."""
    runner = algorithm.config.env_runner_cls or type(algorithm.env_runner)
    runner = runner(config=algorithm.config)
    runner.set_state(algorithm.env_runner.get_state())
    runner.module.set_state(algorithm.learner_group.get_weights()["default_policy"])
    for connector in runner._env_to_module.connectors:
        connector._update_stats = False
    runner.module.is_stateful()  # The first call draws random numbers.
    episodes, step = [], runner.env.step
    runner.env.step = lambda actions: (episodes[-1].append(actions[0]), step(actions))[1]
    for seed in seeds:
        episodes.append([])
        runner._seed = seed
        seed_global_generators(seed)  # DreamerV3 samples its latent state even when greedy.
        runner.sample(num_episodes=1, explore=False)
    return list(map(np.array, episodes))


@pytest.mark.parametrize("kind", ["ppo", "filtered", "lstm", "history", "dqn", "dreamer"])
def test_checkpoints_and_live_algorithms_act_as_rllibs_runner_does(trained, kind):
    algorithm, path = trained(kind)
    expected = by_rllib(algorithm)
    assert len(np.unique(np.concatenate(expected))) > 1
    # No environment is named: it and its config come with the policy.
    assert_same_actions(actions_taken(path, None, trust=True), expected, 2e-3)
    assert_same_actions(actions_taken(algorithm, None), expected, 2e-3)


def test_greedy_sac_has_the_tanh_that_rllibs_own_leaves_out(trained, monkeypatch):
    from ray.rllib.core.distribution.torch import torch_distribution as theirs

    algorithm, path = trained("sac")
    squashed = lambda self: theirs.TorchDeterministic(loc=self._squash(self.loc))  # noqa: E731
    with monkeypatch.context() as patch:
        patch.setattr(theirs.TorchSquashedGaussian, "to_deterministic", squashed)
        expected = by_rllib(algorithm)
    assert_same_actions(actions_taken(path, None, trust=True), expected, 2e-3)


@pytest.mark.parametrize("kind", ["ppo", "sac"])
def test_sampled_actions_follow_rllibs_distribution(trained, kind):
    import torch
    from scipy import stats

    algorithm, path = trained(kind)
    start = {"x_init": 0, "y_init": 0} if kind == "sac" else {"low": 0.1, "high": 0.1}
    options = {"seeds": range(500), "max_steps": 1, "reset_options": start, "actions": "sampled"}
    ours = np.ravel(actions_taken(path, None, trust=True, **options))
    module = algorithm.get_module()
    observation = gym.make(algorithm.config.env).reset(options=start)[0]
    inputs = module.forward_exploration({"obs": torch.tensor(np.tile(observation, (4000, 1)))})
    torch.manual_seed(0)
    theirs = (
        module.get_exploration_action_dist_cls().from_logits(inputs["action_dist_inputs"]).sample()
    )
    assert stats.ks_2samp(ours, theirs.numpy().ravel() * (2 if kind == "sac" else 1)).pvalue > 0.01


@pytest.mark.parametrize(
    ("kind", "actions", "episodes"), [("lstm", "sampled", 36), ("dreamer", "greedy", 6)]
)
def test_the_first_promise(trained, kind, actions, episodes):
    assert_same_bits(trained(kind)[1], None, episodes, actions=actions, max_steps=25, trust=True)


def test_the_filter_is_frozen_and_the_algorithm_is_left_alone(trained):
    algorithm, _ = trained("filtered")
    before = repr(algorithm.env_runner._env_to_module.get_state())
    forth, back = (
        rlgauge.evaluate(algorithm, seeds=seeds, batch_width=1).returns
        for seeds in ([1, 2], [2, 1])
    )
    assert forth.tolist() == back.tolist()[::-1]
    assert repr(algorithm.env_runner._env_to_module.get_state()) == before


def test_a_long_episode_keeps_its_memory_when_its_record_is_cut(trained, monkeypatch):
    _, path = trained("history")
    whole = rlgauge.evaluate(path, episodes=2, trust=True).returns
    monkeypatch.setattr("rlgauge.policies.loaders.rllib.policy._CUT_EVERY", 7)
    assert rlgauge.evaluate(path, episodes=2, trust=True).returns.tolist() == whole.tolist()


def test_one_episodes_failure_leaves_the_others_filtered_once(trained):
    class Breaks(gym.ObservationWrapper):
        def observation(self, observation):
            return observation * (np.nan if self.np_random_seed == 2 else 1)

    _, path = trained("filtered")
    settings = {"seeds": [1, 2, 3], "max_steps": 9, "trust": True, "on_error": "record"}
    sound, broken = (rlgauge.evaluate(path, **settings, wrappers=w) for w in ([], Breaks))
    assert broken.returns.tolist() == sound.returns[[0, 2]].tolist()


@pytest.mark.parametrize("kind", ["lstm", "dreamer"])
def test_a_bare_module_gets_the_default_connectors_and_a_warning(trained, kind):
    algorithm, path = trained(kind)
    settings = {"episodes": 2, "max_steps": 9, "trust": True}
    expected = rlgauge.evaluate(path, **settings).returns.tolist()
    for module in (
        algorithm.get_module(),
        f"{path}/learner_group/learner/rl_module/default_policy",
    ):
        results = rlgauge.evaluate(module, "Pendulum-v1", **settings)
        assert results.returns.tolist() == expected
        assert "connectors-assumed" in codes(results)


def test_no_ray_is_started(trained):
    script = "import ray, rlgauge, sys; rlgauge.evaluate(sys.argv[1], episodes=1, trust=True)"
    script += "; assert not ray.is_initialized()"
    subprocess.run([sys.executable, "-c", script, trained("ppo")[1]], check=True)


ENVS = """
import gymnasium as gym
from ray.tune import register_env

register_env("short", lambda config: gym.make("CartPole-v1", max_episode_steps=config["limit"]))
"""


def test_a_registered_creator_or_a_class_makes_the_environment(connected_ray, tmp_path):
    class Short(gym.Wrapper):
        def __init__(self, config):
            assert config.worker_index == 0
            super().__init__(gym.make("CartPole-v1", max_episode_steps=config["limit"]))

    (tmp_path / "mine.py").write_text(ENVS)
    exec(ENVS, {})
    for name, env in [("class", Short), ("registered", "short")]:
        algorithm = config_of("ppo").environment(env, env_config={"limit": 4}).build_algo()
        path = algorithm.save_to_path(tmp_path / name)
        algorithm.stop()
        assert column(rlgauge.evaluate(path, episodes=2, trust=True), "length") == [4, 4]
    for _ in range(2):  # The class exists only in the checkpoint, and still the run resumes.
        rlgauge.evaluate(tmp_path / "class", episodes=2, trust=True, out=tmp_path / "out")

    arguments = ["run", path, "--trust", "--episodes", 2, "--workers", 1, "--json"]
    assert "give --env as module:short or file.py:short" in command(*arguments).err
    outcome = command(*arguments, "--env", f"{tmp_path}/mine.py:short")
    assert outcome.json["summary"][0]["mean_length"] == 4


def test_a_tune_experiment_expands_to_labelled_checkpoints(connected_ray, tmp_path):
    from ray import tune
    from ray.rllib.connectors.env_to_module import MeanStdFilter

    # This runner is remote, so the connectors lie at the checkpoint's root.
    config = config_of("ppo").env_runners(
        num_env_runners=1,
        create_local_env_runner=False,
        env_to_module_connector=lambda env, spaces, device: MeanStdFilter(),
    )
    saving = tune.CheckpointConfig(checkpoint_frequency=2, checkpoint_at_end=True)
    stop = {"training_iteration": 3}
    run = tune.RunConfig("sweep", str(tmp_path), stop=stop, checkpoint_config=saving, verbose=0)
    (result,) = tune.Tuner("PPO", param_space=config, run_config=run).fit()
    assert not result.error

    results = rlgauge.evaluate(tmp_path / "sweep", episodes=1, max_steps=5, trust=True)
    assert column(results, "step") == [128, 192]
    assert column(results, "algorithm") == ["PPO", "PPO"]
    assert set(column(results, "run")) == {os.path.basename(result.path)}  # noqa: PTH119
    assert results.policies[1].endswith("_00000/checkpoint_000001")
    assert "connectors-assumed" not in codes(results)


def test_bad_checkpoints_are_explained(trained, tmp_path):
    with pytest.raises(rlgauge.InputError, match="made of pickles.*`trust`"):
        rlgauge.evaluate(trained("ppo")[1])
    with pytest.raises(rlgauge.InputError, match=r"observations are Box\(4,\).*Box\(1,\)"):
        rlgauge.evaluate(trained("ppo")[1], envs.Count, trust=True)

    shutil.copytree(trained("filtered")[1], path := tmp_path / "copy")
    (path / "env_runner/env_to_module_connector/MeanStdFilter/state.pkl").write_bytes(b"\x80\x04")
    with pytest.raises(rlgauge.InputError, match="Cannot load .*copy with RLlib"):
        rlgauge.evaluate(path, trust=True)
    shutil.rmtree(path / "env_runner/env_to_module_connector/MeanStdFilter")
    with pytest.raises(rlgauge.InputError, match="MeanStdFilter"):
        rlgauge.evaluate(path, trust=True)
    shutil.rmtree(path / "env_runner")
    with pytest.raises(rlgauge.InputError, match="lacks its env_to_module_connector"):
        rlgauge.evaluate(path, trust=True)
    shutil.rmtree(path / "learner_group")
    with pytest.raises(rlgauge.InputError, match="incomplete or only a part"):
        rlgauge.evaluate(path, trust=True)


def test_the_old_api_stack_is_told_what_to_do(connected_ray, tmp_path):
    from ray.rllib.algorithms.ppo import PPOConfig

    config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
    algorithm = config.api_stack(False, False).build_algo()
    algorithm.save(str(tmp_path))
    algorithm.stop()
    assert json.loads((tmp_path / "rllib_checkpoint.json").read_text())["type"] == "Algorithm"
    for path in (tmp_path, tmp_path / "policies" / "default_policy"):
        with pytest.raises(rlgauge.InputError, match="old API stack.*export_model"):
            rlgauge.evaluate(path, "CartPole-v1")


def test_a_multi_agent_checkpoint_brings_its_mapping_and_its_game(connected_ray, tmp_path):
    from ray.rllib.connectors.env_to_module import MeanStdFilter
    from ray.rllib.examples.envs.classes.multi_agent import MultiAgentPendulum

    config = config_of("lstm").environment(MultiAgentPendulum, env_config={"num_agents": 2})
    config.multi_agent(
        policies={"even", "odd"},
        policy_mapping_fn=lambda agent, episode, **_: ["even", "odd"][agent],
    )
    config.env_runners(env_to_module_connector=lambda *_: MeanStdFilter(multi_agent=True))
    algorithm = config.build_algo()
    algorithm.train()
    path, runner = algorithm.save_to_path(tmp_path), algorithm.env_runner
    live = rlgauge.evaluate(algorithm, seeds=[3])
    runner._env_to_module.connectors[0]._update_stats, runner._seed = False, 3
    runner._needs_initial_reset = True
    (episode,) = runner.sample(num_episodes=1, explore=False)
    algorithm.stop()

    expected = [episode.agent_episodes[agent].get_return() for agent in (0, 1)]
    assert abs(expected[0] - expected[1]) > 1
    for results in (live, rlgauge.evaluate(path, seeds=[3], trust=True)):
        (seats,) = column(results, "agents")
        assert [seat["episode_return"] for seat in seats] == pytest.approx(expected, rel=1e-4)
    options = {"seeds": [3], "trust": True, "env_kwargs": {"num_agents": 2}}
    mixed = rlgauge.evaluate({"0": "random", "1": path}, MultiAgentPendulum, **options)
    assert mixed.summary[0].agents["1"].mean == pytest.approx(expected[1], rel=1e-4)
    with pytest.raises(rlgauge.InputError, match="trained for the agents 0 and 1"):
        rlgauge.evaluate(path, "Pendulum-v1", trust=True)


@pytest.mark.parametrize("kind", ["ppo", "filtered", "lstm"])
def test_the_probabilities_of_logged_actions_are_those_that_rllib_records(trained, kind):
    algorithm, path = trained(kind)
    runner = type(algorithm.env_runner)(config=algorithm.config)
    runner.set_state(algorithm.env_runner.get_state())
    runner.module.set_state(algorithm.learner_group.get_weights()["default_policy"])
    for connector in runner._env_to_module.connectors:
        connector._update_stats = False
    seen, step = [], runner.env.step
    runner.env.step = lambda actions: (seen.append(step(actions)), seen[-1])[1]
    reset = runner.env.reset
    runner.env.reset = lambda **given: (seen.append(reset(**given)), seen[-1])[1]
    (episode,) = runner.sample(num_episodes=1, explore=True)
    actions, expected = (
        np.array(episode.get_actions()),
        episode.get_extra_model_outputs("action_logp"),
    )
    is_inside = np.ones(len(actions), bool)
    if kind != "ppo":  # Pendulum's actions are twice the module's, and are clipped.
        is_inside = abs(actions[:, 0]) < 1
        actions, expected = 2 * actions.clip(-1, 1), np.array(expected) - np.log(2)
    log = {"obs": np.array([each[0][0] for each in seen[: len(actions)]]), "action": actions}
    found = []
    rlgauge.estimate(
        log | {"episode_id": np.zeros(len(actions), int)},
        path,
        methods="loss",
        loss=lambda batch: found.extend(batch.log_probs) or 0,
        trust=True,
    )
    assert is_inside.any()
    np.testing.assert_allclose(np.array(found)[is_inside], np.array(expected)[is_inside], atol=2e-3)
