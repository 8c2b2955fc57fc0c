"""More ways of writing a policy: with switches in attributes, and with a memory."""

import random

import numpy as np
import torch
from torch import distributions as d
from torch import nn

from tests.policies.shapes import (
    CART,
    PENDULUM,
    Case,
    Steer,
    best,
    exported,
    first,
    net,
    row,
    shape,
)


@shape
def dqn_agent_with_epsilon_as_an_attribute(_):
    class Agent:
        def __init__(self):
            self.q, self.epsilon = net(4, 16, 2), 0.02

        def select_action(self, state):
            self.epsilon = max(0.01, self.epsilon * 0.999) if self.epsilon else 0.0
            return (
                random.randrange(2) if random.random() < self.epsilon else best(self.q(row(state)))
            )

    agent = Agent()
    return Case(agent, CART, lambda o: best(agent.q(row(o))))


@shape
def epsilon_that_falls_back_to_an_attribute(_):
    class Agent:
        def __init__(self):
            self.weights, self.rate = np.random.normal(size=(4, 2)), 0.3

        def act(self, state, epsilon=None):
            explores = random.random() < (self.rate if epsilon is None else epsilon)
            return random.randrange(2) if explores else int((state @ self.weights).argmax())

    agent = Agent()
    return Case(agent, CART, lambda o: agent.act(o, 0))


@shape
def ddpg_agent_with_a_test_attribute(_):
    class Agent:
        def __init__(self):
            self.actor, self.is_test = net(4, 16, 2, last=nn.Tanh), False

        def select_action(self, state):
            action = first(self.actor(row(state)))
            return action if self.is_test else action + np.random.normal(size=2)

    agent = Agent()
    return Case(agent, Steer, lambda o: first(agent.actor(row(o))))


@shape
def ddpg_agent_whose_noise_has_no_switch(_):
    class Agent:
        def __init__(self):
            self.actor, self.target_actor = (net(4, 16, 2, last=nn.Tanh) for _ in range(2))

        def choose_action(self, observation):
            return first(self.actor(row(observation))) + np.random.normal(size=2)

    agent = Agent()
    return Case(agent, Steer, lambda o: first(agent.actor(row(o))), {"call": "actor"})


@shape
def jaxrl_agent_with_a_key_and_a_temperature(_):
    import jax

    class Agent:
        def __init__(self):
            self.weights, self.rng = np.random.normal(size=(4, 2)), jax.random.PRNGKey(0)

        def sample_actions(self, observations, temperature=1.0):
            self.rng, key = jax.random.split(self.rng)
            noise = temperature * np.asarray(jax.random.normal(key, (2,)))
            return np.tanh(observations @ self.weights + noise)

    agent = Agent()
    return Case(agent, Steer, lambda o: np.tanh(o @ agent.weights))


@shape
def drq_agent_that_relies_on_no_grad(_):
    class Agent:
        def __init__(self):
            self.actor = net(4, 16, 2, last=nn.Tanh)

        def act(self, obs, eval_mode):
            normal = d.Normal(self.actor(row(obs)), 0.2)
            return (normal.mean if eval_mode else normal.sample()).numpy()[0]

    agent = Agent()
    return Case(agent, Steer, lambda o: agent.act(o, True))


@shape
def random_search_policy_whose_filter_learns(_):
    class Policy:
        def __init__(self):
            self.weights, self.centre, self.update_filter = np.ones((1, 3)), np.ones(3), True

        def act(self, ob):
            if self.update_filter:
                self.centre = self.centre + (ob - self.centre) / 50
            return self.weights @ (ob - self.centre) / 4

    asks = {"call_kwargs": {"self.update_filter": False}}
    return Case(Policy(), PENDULUM, lambda o: np.sum(o - 1, keepdims=True) / 4, asks)


@shape
def normal_that_is_squashed_by_another_method(_):
    class Actor(nn.Module):
        def __init__(self):
            super().__init__()
            self.mean = net(3, 16, 2)

        def forward(self, x):
            return d.Normal(self.mean(x)[:, :1], 0.5)

        def get_action(self, x):
            return 2 * self(x).sample().tanh()

    actor = Actor()
    return Case(actor, PENDULUM, lambda o: 2 * first(actor(row(o)).mean.tanh()))


@shape
def softsign_actor_on_wider_bounds(_):
    actor = net(3, 16, 1, last=nn.Softsign)
    return Case(actor, PENDULUM, lambda o: 2 * first(actor(row(o))), {"action_range": (-1, 1)})


@shape
def onnx_with_a_drawn_action_and_its_probabilities(folder):
    class Exporter(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor = net(4, 16, 2)

        def forward(self, x):
            chances = self.actor(x).softmax(1)
            return torch.multinomial(chances, 1), chances

    module = Exporter()
    path = exported(folder, module, {"obs": torch.zeros(1, 4)}, ["action", "probs"])
    return Case(path, CART, lambda o: best(module.actor(row(o))))


@shape
def controller_with_an_integral_and_no_reset(_):
    class Controller:
        integral = 0.0

        def __call__(self, observation):
            self.integral += observation[1] / 20
            return np.array([-observation[1] - self.integral])

    twin = Controller()
    return Case(Controller(), PENDULUM, twin, reset=lambda: setattr(twin, "integral", 0.0))


@shape
def function_with_a_memory_in_its_closure(_):
    def make():
        last = [0.0]

        def act(observation):
            last[0] = 0.9 * last[0] - observation[2] / 10
            return np.array(last)

        return act, last

    act, last = make()
    return Case(make()[0], PENDULUM, act, reset=lambda: last.__setitem__(0, 0.0))


class _Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head, self.memory = nn.GRUCell(4, 8), net(8, 2), None

    def act_inference(self, observations):
        self.memory = self.cell(observations, self.memory)
        return self.head(self.memory)

    def by_hand(self):
        """It is left with a memory, as after training."""
        self.act_inference(torch.ones(1, 4))
        self.memory = self.memory.detach()
        return lambda o: first(self.act_inference(row(o))), lambda: setattr(self, "memory", None)


@shape
def rsl_rl_recurrent_actor_that_resets_by_dones(_):
    class Actor(_Remembering):
        def reset(self, dones=None):
            if self.memory is not None:
                self.memory[dones == 1] = 0.0

    act, reset = (actor := Actor()).by_hand()
    return Case(actor, Steer, act, reset=reset)


@shape
def recurrent_actor_with_reset_memory(_):
    class Actor(_Remembering):
        def reset_memory(self):
            self.memory = None

    act, reset = (actor := Actor()).by_hand()
    return Case(actor, Steer, act, reset=reset)


@shape
def drqn_with_two_memory_parameters(_):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.head = nn.LSTMCell(4, 8), net(8, 2)

        def forward(self, x, h0=None, c0=None):
            h, c = self.cell(x, None if h0 is None else (h0, c0))
            return self.head(h), h, c

    network, memory = Network(), []

    def act(observation):
        action, *memory[:] = network(row(observation), *memory)
        return first(action)

    return Case(network, Steer, act, reset=memory.clear)
