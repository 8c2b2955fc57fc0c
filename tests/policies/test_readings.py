"""What a run says about how it called a policy, and what trying a policy out must leave alone."""

import json
import random

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlgauge
from tests import envs
from tests.policies.shapes import SHAPES, net
from tests.policies.workshop import Dial
from tests.support import codes, column


class TwoWays:
    def act(self, observation):
        return observation

    def predict(self, observation):
        return -observation


def test_the_line_is_printed_stored_and_shown_again(tmp_path, cli):
    results = rlgauge.evaluate(
        {"mine": TwoWays()}, Dial, episodes=1, call="act", version="1", out=tmp_path / "run"
    )
    line = "its method act gets one observation"
    assert line in str(results)
    assert (
        line
        in json.loads((tmp_path / "run" / "run.json").read_text())["policies"]["mine"]["reading"]
    )
    assert line in cli("show", tmp_path / "run").out


def test_the_command_names_flags(tmp_path, cli):
    outcome = cli("run", f"{__file__}:TwoWays", "--env", f"{__file__}:Dial")
    assert outcome.code == 2
    assert "--call act: takes the action 3" in outcome.err
    assert "--call predict: takes the action -3" in outcome.err


def test_readings_that_act_alike_need_no_option():
    class Alike(TwoWays):
        predict = TwoWays.act

    assert rlgauge.evaluate(Alike(), Dial, episodes=1).returns == [3]


@pytest.mark.parametrize("name", ["predict", "act", "forward", "get_value", "anything"])
def test_a_functions_name_decides_nothing(name):
    def function(observation):
        return np.array([observation.ndim + observation[0]])

    function.__name__ = function.__qualname__ = name
    assert rlgauge.evaluate(function, Dial, episodes=1).returns == [4]


def test_a_wrong_method_or_output_is_answered_with_those_that_exist():
    with pytest.raises(
        rlgauge.InputError, match="no method 'akt' for `call`. It has act and predict"
    ):
        rlgauge.evaluate(TwoWays(), Dial, call="akt")
    with pytest.raises(rlgauge.InputError, match="no output 'mu'. Set `action_output` to one of a"):
        rlgauge.evaluate(lambda o: {"a": o, "b": -o}, Dial, action_output="mu")


def test_trying_a_policy_out_leaves_no_trace():
    class Counting:
        def __init__(self):
            self.network, self.rng = net(1, 4, 1), np.random.default_rng(5)
            self.calls, self.seen, self.total = 0, [], np.zeros(1)

        def act(self, observation, explore=True):
            self.calls += 1
            self.seen.append(observation)
            self.total += observation
            return self.total + (self.rng.normal() + random.random() if explore else 0)

    policy = Counting()
    weights = [parameter.clone() for parameter in policy.network.parameters()]
    assert rlgauge.evaluate(policy, Dial, episodes=1, workers=0).returns == [3]
    assert (policy.calls, len(policy.seen)) == (0, 0)
    assert policy.rng.normal() == np.random.default_rng(5).normal()
    assert all(map(torch.equal, weights, policy.network.parameters()))


@pytest.mark.parametrize(
    ("policy", "label"),
    [
        (lambda observation: np.tanh(observation), "greedy"),
        (lambda observation: observation + np.random.normal(), "own"),
        (lambda observation, deterministic: observation + np.random.normal(), "sampled"),
        ("random", "sampled"),
    ],
    ids=["cannot-draw", "may-draw", "ignores-its-flag", "random"],
)
def test_greedy_is_claimed_only_where_it_is_known(policy, label):
    results = rlgauge.evaluate(policy, Dial, episodes=1)
    assert results.summary[0].actions == label


def test_a_switch_in_an_attribute_is_put_back():
    class Agent:
        def __init__(self):
            self.epsilon = 0.5

        def act(self, observation):
            return observation + (random.random() < self.epsilon)

    results = rlgauge.evaluate(agent := Agent(), Dial, episodes=20)
    assert (results.summary[0].mean, agent.epsilon) == (3, 0.5)
    assert "self.epsilon=0.0" in str(results)


def test_a_submodule_is_no_greedy_form_of_a_method_with_rules_of_its_own():
    class Agent:
        def __init__(self):
            self.actor = net(4, 8, 2)

        def select_action(self, state):
            if abs(state[2]) > 0.15:
                return int(state[2] > 0)
            logits = self.actor(torch.as_tensor(state))
            return int(torch.distributions.Categorical(logits=logits).sample())

    results = rlgauge.evaluate(Agent(), "CartPole-v1", episodes=2)
    assert results.summary[0].actions == "sampled"


def test_an_agent_whose_statistics_learn_as_it_acts_is_refused():
    class Agent:
        def __init__(self):
            self.moments = gym.wrappers.utils.RunningMeanStd(shape=(1,))

        def act(self, observation):
            self.moments.update(observation[None])
            return observation - self.moments.mean

    with pytest.raises(rlgauge.InputError, match="updates a running mean"):
        rlgauge.evaluate(Agent(), Dial)


def test_a_recurrent_network_with_an_unknown_parameter_is_refused():
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.GRUCell(1, 4)

        def forward(self, x, belief=None):
            belief = self.cell(x, belief)
            return belief[:, :1], belief

    with pytest.raises(rlgauge.InputError, match="whether its parameter belief takes"):
        rlgauge.evaluate(Network(), Dial)


def test_the_draws_of_a_normal_can_be_squashed():
    class Actor(torch.nn.Module):
        def forward(self, x):
            return torch.distributions.Normal(x / 3, 1e-4)

    for actions in ("greedy", "sampled"):
        results = rlgauge.evaluate(Actor(), Dial, episodes=2, outputs="unsquashed", actions=actions)
        assert results.returns == pytest.approx([10 * np.tanh(1)] * 2, rel=1e-3)


@pytest.mark.parametrize("limits", [(-1, 1), (0, 1)])
def test_a_range_is_mapped_to_each_actions_own_bounds(limits):
    bounds = gym.spaces.Box(np.float32([0, -10]), np.float32([4, 30]))
    quarters = np.interp([0.25, 0.75], [0, 1], limits)  # So the actions are 1 and 20.
    settings = {"episodes": 2, "action_range": limits}

    def make():
        return envs.PaysAction(action_space=bounds)

    assert rlgauge.evaluate(lambda _: quarters, make, **settings).returns.tolist() == [21, 21]
    vector = gym.vector.SyncVectorEnv([make] * 2)
    assert rlgauge.evaluate(lambda _: quarters, vector, **settings).returns.tolist() == [21, 21]


def test_a_range_is_mapped_on_a_jax_environment():
    import jax.numpy as jnp

    def run(action, **options):
        policy = rlgauge.jax.Policy(lambda params, observation: params, jnp.array([action]))
        return rlgauge.evaluate(policy, "gymnax:Pendulum-v1", episodes=2, **options).returns

    assert run(0.75, action_range=(0, 1)) == pytest.approx(run(1.0, action_range="env"))


@pytest.mark.parametrize("env", ["gymnax:Pendulum-v1", "Pendulum-v1"])
def test_a_jax_actor_that_ends_in_tanh_is_asked_about(env):
    import jax.numpy as jnp

    weights = jnp.array([[0.0], [-0.3], [-0.1]])
    bare = rlgauge.jax.Policy(lambda params, x: jnp.tanh(x @ params), weights)
    scaled = rlgauge.jax.Policy(lambda params, x: 2 * jnp.tanh(x @ params), weights)
    with pytest.raises(rlgauge.InputError, match=r"action_range=\(-1, 1\)"):
        rlgauge.evaluate(bare, env)
    settings = {"episodes": 2, "max_steps": 20}
    assert rlgauge.evaluate(bare, env, action_range=(-1, 1), **settings).returns == pytest.approx(
        rlgauge.evaluate(scaled, env, **settings).returns, rel=1e-4
    )


def test_a_density_follows_its_range(tmp_path):
    """N(0.25, 0.1) on [-1, 1] is N(2.5, 1) on [-10, 10]. At 3.5 its -log is 0.5 + log(2 pi) / 2."""

    class Actor(torch.nn.Module):
        def forward(self, x):
            return torch.distributions.Normal(x * 0 + 0.25, 0.1)

    (log := tmp_path / "log.csv").write_text(
        "episode,step,observation,action,reward,terminated\n0,0,3.0,3.5,0,true\n1,0,3.0,3.5,0,true\n"
    )
    results = rlgauge.estimate(log, Actor(), env=Dial, methods="loss", action_range=(-1, 1))
    assert results.losses[0].mean == pytest.approx(0.5 + np.log(2 * np.pi) / 2, rel=1e-5)


def test_rows_from_another_reading_are_not_resumed(tmp_path):
    def run(policy, **options):
        settings = {"episodes": 2, "version": "1", "out": tmp_path}
        return rlgauge.evaluate({"mine": policy}, Dial, **settings, **options)

    def forget_the_line():
        stored = json.loads((tmp_path / "run.json").read_text())
        del stored["policies"]["mine"]["reading"]
        (tmp_path / "run.json").write_text(json.dumps(stored))

    run(lambda observation: -observation)
    forget_the_line()
    assert run(lambda observation: -observation).returns.tolist() == [-3, -3]
    forget_the_line()
    with pytest.raises(rlgauge.InputError, match="`replace`"):
        run(lambda observation: observation)
    assert run(lambda observation: observation, replace=True).returns.tolist() == [3, 3]


def torchrl_coin():
    from tensordict.nn import TensorDictModule
    from torchrl.modules import OneHotCategorical, ProbabilisticActor

    layer = torch.nn.Linear(1, 2)
    with torch.no_grad():
        layer.weight.zero_()
        layer.bias.copy_(torch.tensor([0.2, 0.8]).log())
    body = TensorDictModule(layer, ["observation"], ["logits"])
    return ProbabilisticActor(body, ["logits"], distribution_class=OneHotCategorical)


def test_a_torchrl_actor_is_greedy_or_sampled_whatever_the_caller_has_set():
    from torchrl.envs.utils import ExplorationType, set_exploration_type

    def mean(actions):
        results = rlgauge.evaluate(torchrl_coin(), envs.PaysAction, episodes=1000, actions=actions)
        assert results.summary[0].actions == actions
        assert not codes(results) & {"greedy-draws", "nothing-to-sample"}
        return results.summary[0].mean

    with set_exploration_type(ExplorationType.RANDOM):
        assert mean("greedy") == 1
    assert mean("sampled") == pytest.approx(0.8, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("actions", ["greedy", "sampled"])
def test_torchrl_actors_give_the_same_rows_in_a_worker(actions, tmp_path):
    for name in ("torchrl_tanh_normal_actor", "torchrl_q_value_actor_with_exploration"):
        case = SHAPES[name](tmp_path)
        settings = {"episodes": 3, "max_steps": 30, "actions": actions}
        here, there = (
            rlgauge.evaluate(case.policy, case.env, workers=workers, **settings)
            for workers in (0, 1)
        )
        assert column(here, "fingerprint") == column(there, "fingerprint")
