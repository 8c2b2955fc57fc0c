"""The ways in which people write policies, each with the loop body that its author would write.

The shapes follow the public interfaces of the code bases that the names mention. The weights are
random, and large enough for a wrong reading to change the score.
"""

import functools
import random
from collections import namedtuple
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import distributions as d
from torch import nn

CART, PENDULUM, LAKE = "CartPole-v1", "Pendulum-v1", "FrozenLake-v1"
SHAPES = {}


@dataclass
class Case:
    """A policy, the right way to call it, and the options that rlgauge has to ask for, if any.

    `act` maps an observation to an action, and `reset` clears its memory. `given` holds options
    that say what the user wants rather than how to read the policy.
    """

    policy: Any
    env: Any
    act: Any
    asks: dict = field(default_factory=dict)
    given: dict = field(default_factory=dict)
    reset: Any = lambda: None
    actions: str = "greedy"


def shape(make):
    SHAPES[make.__name__] = make
    return make


def net(*sizes, activation=nn.Tanh, last=None):
    layers = []
    for at in range(len(sizes) - 1):
        layers += [nn.Linear(sizes[at], sizes[at + 1]), activation()]
        nn.init.normal_(layers[-2].weight, std=1.5 / sizes[at] ** 0.5)
    return nn.Sequential(*layers[:-1], *([last()] if last else []))


def row(observation):
    return torch.as_tensor(observation, dtype=torch.float32)[None]


def first(batch):
    return batch[0].detach().numpy()


def clipped(batch):
    return first(batch).clip(-2, 2)


def best(batch):
    return int(batch[0].argmax())


class Steer(gym.Env):
    """Two actions in [-1, 1] push a point, which is paid for staying near the origin."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.normal(size=4).astype(np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state[2:] += 0.2 * np.clip(action, -1, 1)
        self.state[:2] += 0.1 * self.state[2:]
        return self.state.copy(), -float(np.abs(self.state).sum()), False, False, {}


class Camera(gym.Env):
    """Shows random pixels, and pays the action."""

    observation_space = spaces.Box(0, 255, (8, 6, 3), np.uint8)
    action_space = spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        pixels = self.np_random.integers(256, size=(8, 6, 3), dtype=np.uint8)
        return pixels, float(action), False, False, {}


def exported(folder, module, inputs, outputs, open_axis=True):
    axes = {name: {0: "batch"} for name in inputs} if open_axis else None
    names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
    torch.onnx.export(
        module.eval(), tuple(inputs.values()), folder / "a.onnx", dynamo=False, **names
    )
    return folder / "a.onnx"


# Functions and plain objects.


@shape
def heuristic_function(_):
    act = lambda observation: int(observation[2] + observation[3] > 0)  # noqa: E731
    return Case(act, CART, act)


@shape
def function_named_predict(_):
    def predict(observation):
        return int(np.sum(observation[2:]) > 0)

    return Case(predict, CART, predict)


@shape
def numpy_linear_policy_of_random_search(_):
    weights = np.array([[1.0, -3.0, -0.7]])
    return Case(lambda o: weights @ o, PENDULUM, lambda o: weights @ o)


@shape
def function_around_a_network(_):
    actor = net(4, 16, 2)
    return Case(lambda o: actor(row(o)).argmax().item(), CART, lambda o: best(actor(row(o))))


@shape
def function_that_takes_and_returns_tensors(_):
    actor = net(4, 16, 2)
    return Case(lambda x: actor(x), Steer, lambda o: first(actor(row(o))))


@shape
def function_with_a_required_epsilon(_):
    def act(observation, epsilon):
        return random.randrange(2) if random.random() < epsilon else int(observation[3] > 0)

    return Case(act, CART, lambda o: int(o[3] > 0), actions="own")


@shape
def function_that_returns_action_and_info(_):
    act = lambda o: (int(o[3] > 0), {"reason": "tilt"})  # noqa: E731
    return Case(act, CART, lambda o: act(o)[0], {"action_output": 0})


@shape
def function_that_returns_action_values(_):
    values = lambda o: np.array([-o[3], o[3] + o[2]])  # noqa: E731
    return Case(values, CART, lambda o: values(o).argmax(), {"outputs": "logits"})


@shape
def scikit_learn_classifier(_):
    class Classifier:
        def predict(self, X):  # noqa: N803
            return (X[:, 2] + X[:, 3] > 0).astype(int)

    return Case(Classifier(), CART, lambda o: int(o[2] + o[3] > 0))


@shape
def keras_style_q_network(_):
    weights = np.random.normal(size=(4, 2))

    class Network:
        def predict(self, x, verbose=0):
            return np.einsum("bi,ij->bj", x, weights)

    return Case(Network(), CART, lambda o: (o @ weights).argmax())


@shape
def gymnasium_tutorial_q_learner(_):
    class Agent:
        def __init__(self):
            self.q, self.epsilon = np.random.normal(size=(16, 4)), 0.0

        def get_action(self, obs):
            return (
                np.random.randint(4) if np.random.random() < self.epsilon else self.q[obs].argmax()
            )

        def update(self, obs, action, reward, terminated, next_obs):
            raise AssertionError("Evaluating must not learn.")

    agent = Agent()
    return Case(agent, LAKE, lambda o: agent.q[o].argmax(), actions="own")


@shape
def object_with_an_unusual_method_name(_):
    class Controller:
        def torque_for(self, state):
            return np.array([-4 * state[1] - state[2]])

    return Case(Controller(), PENDULUM, Controller().torque_for)


@shape
def object_with_act_and_a_critic_named_predict(_):
    class Agent:
        def predict(self, observation):
            return np.array([-np.square(observation).sum() / 40])

        def act(self, observation):
            return np.array([-observation[..., 2]]).ravel()

    return Case(Agent(), PENDULUM, Agent().act, {"call": "act"})


@shape
def object_with_its_own_generator_and_an_explore_flag(_):
    class Agent:
        def __init__(self):
            self.rng = np.random.default_rng()

        def choose_action(self, state, explore=True):
            if explore and self.rng.random() < 0.02:
                return int(self.rng.integers(2))
            return int(state[3] > 0)

    return Case(Agent(), CART, lambda o: int(o[3] > 0))


@shape
def object_with_an_unknown_flag(_):
    class Agent:
        def act(self, state, jitter=True):
            return np.random.normal(-state[2:]) if jitter else -state[2:]

    return Case(Agent(), PENDULUM, lambda o: -o[2:], {"call_kwargs": {"jitter": False}})


@shape
def sb3_style_recurrent_predict(_):
    class Smoother:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            state = (0 if state is None else state / 2) - observation[:, 2:]
            return state + (0 if deterministic else np.random.normal()), state

    memory = [0]

    def act(observation):
        memory[0] = memory[0] / 2 - observation[2:]
        return memory[0]

    return Case(Smoother(), PENDULUM, act, reset=lambda: memory.__setitem__(0, 0))


# PyTorch's tutorials and examples.


@shape
def pytorch_dqn_network(_):
    q = net(4, 16, 16, 2, activation=nn.ReLU)
    return Case(q, CART, lambda o: best(q(row(o))))


@shape
def pytorch_reinforce_with_dropout_and_softmax(_):
    policy = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.6), nn.ReLU(), net(16, 2), nn.Softmax(1))
    return Case(policy, CART, lambda o: best(policy.eval()(row(o))))


@shape
def pytorch_actor_critic_with_two_heads(_):
    class Policy(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.actor, self.critic = net(4, 16, last=nn.ReLU), net(16, 2), net(16, 1)

        def forward(self, x):
            x = self.body(x)
            return self.actor(x).softmax(-1), self.critic(x)

    policy = Policy()
    return Case(policy, CART, lambda o: best(policy(row(o))[0]))


@shape
def pytorch_select_action_that_only_samples(_):
    policy = net(4, 16, 2)

    def select_action(state):
        return (
            d.Categorical(logits=policy(torch.from_numpy(state).float().unsqueeze(0)))
            .sample()
            .item()
        )

    return Case(select_action, CART, select_action, actions="sampled")


@shape
def hugging_face_course_reinforce(_):
    class Policy(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = net(4, 16, 2)

        def forward(self, x):
            return self.layers(x).softmax(1)

        def act(self, state):
            chances = d.Categorical(self.forward(torch.from_numpy(state).float().unsqueeze(0)))
            action = chances.sample()
            return action.item(), chances.log_prob(action)

    policy = Policy()
    return Case(policy, CART, lambda o: best(policy(row(o))))


@shape
def softmax_over_the_first_axis(_):
    class Policy(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = net(4, 16, 2)

        def forward(self, x):
            return self.layers(x).softmax(0)

    policy = Policy()
    return Case(policy, CART, lambda o: int(policy(row(o)[0]).argmax()), {"inputs": ["single"]})


@shape
def karpathy_sigmoid_for_two_actions(_):
    policy = net(4, 16, 1, last=nn.Sigmoid)
    return Case(policy, CART, lambda o: int(policy(row(o)) > 0.5), {"outputs": "probabilities"})


@shape
def udacity_dqn_agent_with_epsilon(_):
    class Agent:
        def __init__(self):
            self.local, self.target = net(4, 16, 2), net(4, 16, 2)

        def act(self, state, eps=0.05):
            values = self.local(torch.from_numpy(state).float().unsqueeze(0))
            return values.argmax().item() if random.random() >= eps else random.randrange(2)

    agent = Agent()
    return Case(agent, CART, lambda o: best(agent.local(row(o))))


@shape
def udacity_ddpg_agent_with_noise(_):
    class Agent:
        def __init__(self):
            self.actor = net(4, 16, 2, last=nn.Tanh)

        def act(self, state, add_noise=True):
            action = self.actor(torch.from_numpy(state).float()).detach().numpy()
            return np.clip(
                action + add_noise * np.random.normal(size=2) if add_noise else action, -1, 1
            )

    agent = Agent()
    return Case(agent, Steer, lambda o: first(agent.actor(row(o))))


# Actors with and without their scaling.


@shape
def tanh_actor_on_unit_bounds(_):
    actor = net(4, 16, 2, last=nn.Tanh)
    return Case(actor, Steer, lambda o: first(actor(row(o))))


@shape
def tanh_actor_on_wider_bounds(_):
    actor = net(3, 16, 1, last=nn.Tanh)
    return Case(actor, PENDULUM, lambda o: 2 * first(actor(row(o))), {"action_range": (-1, 1)})


@shape
def scripted_tanh_actor_on_wider_bounds(_):
    actor = net(3, 16, 1, last=nn.Tanh)
    script = torch.jit.freeze(torch.jit.script(actor.eval()))
    return Case(script, PENDULUM, lambda o: 2 * first(actor(row(o))), {"action_range": (-1, 1)})


@shape
def exported_tanh_actor_on_wider_bounds(_):
    actor = net(3, 16, 1, last=nn.Tanh)
    program = torch.export.export(actor, (torch.zeros(1, 3),))
    return Case(program, PENDULUM, lambda o: 2 * first(actor(row(o))), {"action_range": (-1, 1)})


@shape
def beta_actor_in_the_unit_interval(_):
    class Actor(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = net(3, 16, 2, last=nn.Softplus)

        def forward(self, x):
            return d.Beta(*(self.layers(x) + 1).chunk(2, -1))

    actor = Actor()
    return Case(
        actor, PENDULUM, lambda o: 4 * first(actor(row(o)).mode) - 2, {"action_range": (0, 1)}
    )


@shape
def fujimoto_td3(_):
    class TD3:
        def __init__(self):
            self.actor, self.critic, self.max_action = net(3, 16, 1), net(4, 16, 1), 2.0

        def select_action(self, state):
            state = torch.FloatTensor(state.reshape(1, -1))
            return (self.max_action * self.actor(state).tanh()).data.numpy().flatten()

    agent = TD3()
    return Case(agent, PENDULUM, agent.select_action)


class _SquashedGaussian(nn.Module):
    def __init__(self, inputs, outputs, scale):
        super().__init__()
        self.body, self.scale = net(inputs, 16, last=nn.ReLU), scale
        self.fc_mean, self.fc_logstd = net(16, outputs), nn.Linear(16, outputs)

    def forward(self, x):
        return self.fc_mean(self.body(x)), self.fc_logstd(self.body(x)).clamp(-5, 0)

    def _sample(self, x):
        mean, log_std = self(x)
        normal = d.Normal(mean, log_std.exp())
        raw = normal.rsample()
        log_prob = normal.log_prob(raw).sum(1, keepdim=True)
        return raw.tanh() * self.scale, log_prob, mean.tanh() * self.scale

    def greedy_by_hand(self):
        return lambda o: self.scale * np.tanh(first(self(row(o))[0]))


@shape
def mean_and_log_deviation(_):
    actor = _SquashedGaussian(3, 1, 2.0)
    asks = {"action_output": 0, "outputs": "unsquashed"}
    return Case(actor, PENDULUM, actor.greedy_by_hand(), asks)


@shape
def sac_agent_with_an_evaluate_flag(_):
    class SAC:
        def __init__(self):
            self.policy = _SquashedGaussian(3, 1, 2.0)

        def select_action(self, state, evaluate=False):
            sample, _, mean = self.policy._sample(torch.FloatTensor(state).unsqueeze(0))
            return (mean if evaluate else sample).detach().numpy()[0]

    agent = SAC()
    return Case(agent, PENDULUM, agent.policy.greedy_by_hand())


@shape
def module_with_its_value_first(_):
    class ActorCritic(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor, self.critic = net(3, 16, 1), net(3, 16, 1)

        def forward(self, x):
            return self.critic(x), self.actor(x)

    module = ActorCritic()
    return Case(module, PENDULUM, lambda o: clipped(module.actor(row(o))), {"action_output": 1})


@shape
def module_with_named_outputs(_):
    outputs = namedtuple("Outputs", ["value", "mu"])

    class ActorCritic(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor, self.critic = net(3, 16, 1), net(3, 16, 1)

        def forward(self, x):
            return outputs(self.critic(x), self.actor(x))

    module = ActorCritic()
    return Case(module, PENDULUM, lambda o: clipped(module.actor(row(o))))


@shape
def module_with_a_dict_of_sample_and_logits(_):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = net(4, 16, 2)

        def forward(self, x):
            logits = self.layers(x)
            return {
                "baseline": x[:, 0],
                "action": d.Categorical(logits=logits).sample(),
                "logits": logits,
            }

    module = Network()
    return Case(module, CART, lambda o: best(module.layers(row(o))))


@shape
def distribution_and_value(_):
    class ActorCritic(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor, self.critic = net(3, 16, 1), net(3, 16, 1)

        def forward(self, x):
            return d.Normal(self.actor(x), 0.5), self.critic(x)

    module = ActorCritic()
    return Case(module, PENDULUM, lambda o: clipped(module.actor(row(o))))


@shape
def gru_with_a_hidden_argument(_):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.actor, self.critic = nn.GRUCell(4, 8), net(8, 2), net(8, 1)

        def forward(self, x, hidden=None):
            hidden = self.cell(x, hidden)
            return self.actor(hidden), self.critic(hidden), hidden

    module, memory = Recurrent(), [None]

    def act(observation):
        action, _, memory[0] = module(row(observation), memory[0])
        return first(action)

    return Case(module, Steer, act, reset=lambda: memory.__setitem__(0, None))


# CleanRL.


@shape
def cleanrl_ppo(_):
    class Agent(nn.Module):
        def __init__(self):
            super().__init__()
            self.critic, self.actor = net(4, 16, 1), net(4, 16, 2)

        def get_value(self, x):
            return self.critic(x)

        def get_action_and_value(self, x, action=None):
            chances = d.Categorical(logits=self.actor(x))
            action = chances.sample() if action is None else action
            return action, chances.log_prob(action), chances.entropy(), self.critic(x)

    agent = Agent()
    return Case(agent, CART, lambda o: best(agent.actor(row(o))))


class _ContinuousPpo(nn.Module):
    def __init__(self):
        super().__init__()
        self.critic, self.actor_mean = net(3, 16, 1), net(3, 16, 1)
        self.actor_logstd = nn.Parameter(torch.zeros(1, 1))

    def get_value(self, x):
        return self.critic(x)

    def get_action_and_value(self, x, action=None):
        mean = self.actor_mean(x)
        normal = d.Normal(mean, self.actor_logstd.expand_as(mean).exp())
        action = normal.sample() if action is None else action
        return action, normal.log_prob(action).sum(1), normal.entropy().sum(1), self.critic(x)


@shape
def cleanrl_continuous_ppo(_):
    agent = _ContinuousPpo()
    return Case(agent, PENDULUM, lambda o: clipped(agent.actor_mean(row(o))))


@shape
def cleanrl_continuous_ppo_sampled(_):
    agent = _ContinuousPpo()
    act = lambda o: first(agent.get_action_and_value(row(o))[0])  # noqa: E731
    return Case(agent, PENDULUM, act, given={"actions": "sampled"}, actions="sampled")


@shape
def cleanrl_sac(_):
    class Actor(_SquashedGaussian):
        def get_action(self, x):
            return self._sample(x)

    actor = Actor(3, 1, 2.0)
    return Case(actor, PENDULUM, actor.greedy_by_hand())


@shape
def cleanrl_td3(_):
    class Actor(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = net(3, 16, 1, last=nn.Tanh)
            self.register_buffer("action_scale", torch.tensor([2.0]))
            self.register_buffer("action_bias", torch.tensor([0.0]))

        def forward(self, x):
            return self.layers(x) * self.action_scale + self.action_bias

    actor = Actor()
    return Case(actor, PENDULUM, lambda o: first(actor(row(o))))


@shape
def cleanrl_c51(_):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = net(4, 16, 2 * 11)
            self.register_buffer("atoms", torch.linspace(-5, 5, 11))

        def get_action(self, x, action=None):
            masses = self.network(x).view(len(x), 2, 11).softmax(2)
            action = (masses * self.atoms).sum(2).argmax(1) if action is None else action
            return action, masses[torch.arange(len(x)), action]

    network = Network()
    return Case(network, CART, lambda o: int(network.get_action(row(o))[0]))


def _convolutions():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), net(96, 5))


def _image(observation):
    return row(observation).permute(0, 3, 1, 2)


@shape
def cleanrl_atari_network_that_scales_its_pixels(_):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = _convolutions()

        def forward(self, x):
            return self.network(x / 255.0)

    network = Network()
    return Case(network, Camera, lambda o: best(network(_image(o))))


@shape
def network_whose_pixels_were_scaled_outside(_):
    network = _convolutions()
    return Case(
        network, Camera, lambda o: best(network(_image(o) / 255)), {"inputs": ["pixels-0-1"]}
    )


# Spinning Up.


@shape
def spinning_up_ppo(_):
    class Actor(nn.Module):
        def __init__(self):
            super().__init__()
            self.mu_net, self.log_std = net(3, 16, 1), nn.Parameter(torch.tensor([-0.5]))

        def forward(self, obs, act=None):
            normal = d.Normal(self.mu_net(obs), self.log_std.exp())
            return normal, None if act is None else normal.log_prob(act).sum(-1)

    class ActorCritic(nn.Module):
        def __init__(self):
            super().__init__()
            self.pi, self.v = Actor(), net(3, 16, 1)

        def step(self, obs):
            with torch.no_grad():
                normal = self.pi(obs)[0]
                action = normal.sample()
                return action.numpy(), self.v(obs).numpy(), normal.log_prob(action).numpy()

        def act(self, obs):
            return self.step(obs)[0]

    module = ActorCritic()
    return Case(module, PENDULUM, lambda o: clipped(module.pi.mu_net(row(o))))


@shape
def spinning_up_sac(_):
    class Actor(_SquashedGaussian):
        def forward(self, obs, deterministic=False, with_logprob=True):
            mean, log_std = super().forward(obs)
            raw = mean if deterministic else d.Normal(mean, log_std.exp()).rsample()
            return self.scale * raw.tanh(), raw.sum(-1) if with_logprob else None

    class ActorCritic(nn.Module):
        def __init__(self):
            super().__init__()
            self.pi, self.q1 = Actor(3, 1, 2.0), net(4, 16, 1)

        def act(self, obs, deterministic=False):
            with torch.no_grad():
                return self.pi(obs, deterministic, False)[0].numpy()

    module = ActorCritic()
    return Case(module, PENDULUM, lambda o: module.act(row(o)[0], True))


# Other trainers' modules and exports.


@shape
def rsl_rl_actor_critic(_):
    class ActorCritic(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor, self.critic = net(4, 16, 2, activation=nn.ELU), net(4, 16, 1)
            self.std, self.distribution = nn.Parameter(torch.ones(2)), None

        def reset(self, dones=None):
            pass

        def forward(self):
            raise NotImplementedError

        def act(self, observations, **kwargs):
            self.distribution = d.Normal(self.actor(observations), self.std)
            return self.distribution.sample()

        def act_inference(self, observations):
            return self.actor(observations)

        def get_actions_log_prob(self, actions):
            return self.distribution.log_prob(actions).sum(-1)

        def evaluate(self, critic_observations, **kwargs):
            return self.critic(critic_observations)

    module = ActorCritic()
    return Case(module, Steer, lambda o: first(module.actor(row(o))))


@shape
def tianshou_network_with_state_and_info(_):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = net(4, 16, 2)

        def forward(self, obs, state=None, info={}):  # noqa: B006
            return self.model(obs.view(obs.shape[0], -1)), state

    module = Net()
    return Case(module, CART, lambda o: best(module.model(row(o))))


class _IsaacRecurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.actor = nn.LSTM(4, 8), net(8, 2)
        self.register_buffer("hidden_state", torch.zeros(1, 1, 8))
        self.register_buffer("cell_state", torch.zeros(1, 1, 8))

    def forward(self, x):
        x, (h, c) = self.rnn(x.unsqueeze(0), (self.hidden_state, self.cell_state))
        self.hidden_state[:] = h
        self.cell_state[:] = c
        return self.actor(x.squeeze(0))

    @torch.jit.export
    def reset(self):
        self.hidden_state[:] = 0.0
        self.cell_state[:] = 0.0


@shape
def isaac_lab_recurrent_torchscript(folder):
    module = _IsaacRecurrent()
    torch.jit.script(module).save(folder / "policy.pt")
    act = lambda o: first(module(row(o)))  # noqa: E731
    return Case(folder / "policy.pt", Steer, act, given={"trust": True}, reset=module.reset)


@shape
def isaac_lab_onnx(folder):
    actor = net(4, 16, 2, activation=nn.ELU)
    path = exported(folder, actor, {"obs": torch.zeros(1, 4)}, ["actions"], open_axis=False)
    return Case(path, Steer, lambda o: first(actor(row(o))))


@shape
def isaac_lab_recurrent_onnx(folder):
    class Exporter(_IsaacRecurrent):
        def forward(self, x, h, c):
            x, (h, c) = self.rnn(x.unsqueeze(0), (h, c))
            return self.actor(x.squeeze(0)), h, c

    module = Exporter()
    inputs = {"obs": torch.zeros(1, 4), "h_in": torch.zeros(1, 1, 8), "c_in": torch.zeros(1, 1, 8)}
    path = exported(folder, module, inputs, ["actions", "h_out", "c_out"], open_axis=False)
    act = lambda o: first(_IsaacRecurrent.forward(module, row(o)))  # noqa: E731
    return Case(path, Steer, act, reset=module.reset)


@shape
def rl_games_onnx_with_mean_deviation_and_value(folder):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.mu, self.value = net(4, 16, 2), net(4, 1)

        def forward(self, x):
            return self.mu(x), x[:, :2] * 0 - 1, self.value(x)

    model = Model()
    path = exported(folder, model, {"obs": torch.zeros(1, 4)}, ["mu", "log_std", "value"])
    return Case(path, Steer, lambda o: first(model.mu(row(o))), {"outputs": "actions"})


@shape
def sb3_ppo_onnx_with_unnamed_outputs(folder):
    class Exporter(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor, self.critic = net(4, 16, 2), net(4, 1)

        def forward(self, x):
            return self.actor(x).argmax(1), self.critic(x), self.actor(x).log_softmax(1).amax(1)

    module = Exporter()
    path = exported(folder, module, {"input": torch.zeros(1, 4)}, None)
    return Case(path, CART, lambda o: best(module.actor(row(o))))


@shape
def sb3_sac_onnx_that_lacks_its_scaling(folder):
    actor = net(3, 16, 1, last=nn.Tanh)
    path = exported(folder, actor, {"input": torch.zeros(1, 3)}, None)
    return Case(path, PENDULUM, lambda o: 2 * first(actor(row(o))), {"action_range": (-1, 1)})


class _Unity(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body = net(inputs, 16, outputs)
        self.version, self.memory_size, self.size = (
            nn.Parameter(torch.tensor([value]), requires_grad=False) for value in (3.0, 0.0, 1.0)
        )

    def forward(self, obs, masks=None):
        center = self.body(obs)
        if masks is None:
            drawn, mode = (
                (v * 3).clamp(-3, 3) / 3 for v in (center + torch.randn_like(center), center)
            )
        else:
            center = center * masks - 1e8 * (1 - masks)
            drawn, mode = torch.multinomial(center.softmax(1), 1), center.argmax(1, keepdim=True)
        return self.version, self.memory_size, drawn, self.size, mode

    @staticmethod
    def names(kind):
        own = [f"{kind}_actions", f"{kind}_action_output_shape", f"deterministic_{kind}_actions"]
        return ["version_number", "memory_size", *own]


@shape
def unity_discrete_onnx(folder):
    module, inputs = _Unity(4, 2), {"obs_0": torch.zeros(1, 4), "action_masks": torch.ones(1, 2)}
    path = exported(folder, module, inputs, _Unity.names("discrete"))
    return Case(path, CART, lambda o: best(module.body(row(o))))


@shape
def unity_continuous_onnx(folder):
    module = _Unity(3, 1)
    path = exported(folder, module, {"obs_0": torch.zeros(1, 3)}, _Unity.names("continuous"))
    act = lambda o: 2 * first(module.body(row(o))).clip(-1, 1)  # noqa: E731
    return Case(path, PENDULUM, act, {"action_range": (-1, 1)})


# TorchRL.


def _keyed(module, outputs):
    from tensordict.nn import TensorDictModule

    return TensorDictModule(module, ["observation"], outputs)


@shape
def torchrl_deterministic_actor(_):
    actor = net(4, 16, 2, last=nn.Tanh)
    return Case(_keyed(actor, ["action"]), Steer, lambda o: first(actor(row(o))))


@shape
def torchrl_tanh_normal_actor(_):
    from tensordict.nn import NormalParamExtractor
    from torchrl.modules import ProbabilisticActor, TanhNormal

    body = net(3, 16, 2)
    actor = ProbabilisticActor(
        _keyed(nn.Sequential(body, NormalParamExtractor()), ["loc", "scale"]),
        ["loc", "scale"],
        distribution_class=TanhNormal,
        distribution_kwargs={"low": -2, "high": 2},
        return_log_prob=True,
    )
    return Case(actor, PENDULUM, lambda o: 2 * np.tanh(first(body(row(o)))[:1]))


@shape
def torchrl_one_hot_categorical_actor(_):
    from torchrl.modules import OneHotCategorical, ProbabilisticActor

    body = net(4, 16, 2)
    actor = ProbabilisticActor(
        _keyed(body, ["logits"]),
        ["logits"],
        distribution_class=OneHotCategorical,
        default_interaction_type="random",
    )
    return Case(actor, CART, lambda o: best(body(row(o))))


@shape
def torchrl_q_value_actor_with_exploration(_):
    from tensordict.nn import TensorDictSequential
    from torchrl.data import OneHot
    from torchrl.modules import EGreedyModule, QValueActor

    body = net(4, 16, 2)
    greedy = QValueActor(body, in_keys=["observation"], spec=OneHot(2))
    actor = TensorDictSequential(greedy, EGreedyModule(OneHot(2), eps_init=0.9))
    return Case(actor, CART, lambda o: best(body(row(o))))


@shape
def torchrl_lstm_actor(_):
    from tensordict.nn import TensorDictModule, TensorDictSequential
    from torchrl.modules import LSTMModule

    lstm = LSTMModule(input_size=4, hidden_size=8, in_key="observation", out_key="features")
    head, memory = net(8, 2), [None]
    actor = TensorDictSequential(lstm, TensorDictModule(head, ["features"], ["action"]))

    def act(observation):
        features, memory[0] = lstm.lstm(row(observation)[None], memory[0])
        return first(head(features[0]))

    return Case(actor, Steer, act, reset=functools.partial(memory.__setitem__, 0, None))
