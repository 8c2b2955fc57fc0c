"""Finds the compiled form of a loaded policy."""

import gymnasium

from rlgauge.core.errors import InputError
from rlgauge.core.protocols import Agent, Env
from rlgauge.core.pure import Actor, PurePolicy, WithoutParams
from rlgauge.policies.agents import Adapted
from rlgauge.policies.callables import CallableAgent
from rlgauge.policies.jax.agent import JaxAgent
from rlgauge.policies.jax.functions import function_actor, random_actor
from rlgauge.policies.jax.networks import network_actor
from rlgauge.policies.network_policy import NetworkAgent
from rlgauge.policies.random import RandomAgent


def actor_of(agent: Agent, env: Env) -> Actor:
    """Returns an agent's actor for an environment's spaces.

    Raises:
        InputError: It has none.
    """
    probe: Env = gymnasium.Wrapper(env)
    if (adapted := agent.adapt(probe)) is not probe:
        raise InputError(
            f"It acts behind the wrapper {type(adapted).__name__}, which cannot be compiled. Use "
            "the Gymnasium form of the environment."
        )
    while isinstance(agent, Adapted):
        agent = agent.agent
    if isinstance(agent, RandomAgent):
        return random_actor(env.action_space)
    if isinstance(agent, JaxAgent):
        return function_actor(agent.policy, env.action_space, agent.sampled)
    if isinstance(agent, NetworkAgent) and agent.dense and agent.masking != "required":
        return network_actor(agent.dense, agent.sampled)
    if isinstance(agent, CallableAgent) and not (agent.method or agent.wanted):
        policy = PurePolicy(WithoutParams(agent.held.value, agent.held))
        return function_actor(policy, env.action_space, False)
    raise InputError(
        "A JAX environment takes `random`, a JAX function, or an SB3 policy with no memory, masks "
        "or convolutions. Use the Gymnasium form of the environment for others."
    )
