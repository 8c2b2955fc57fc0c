"""One agent of a multi-agent checkpoint, whose own function maps it to a module."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
import tree
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from rlgauge.core.data.nested_arrays import detached, is_finite, mapped
from rlgauge.core.errors import InputError
from rlgauge.policies.loaders.rllib.policy import ACTIONS, FOR_ENV, Choose, ModulePolicy


class _EpisodeId(str):
    """Mapping functions often go by an id's hash, which for a str differs between processes."""

    def __hash__(self) -> int:
        return zlib.crc32(self.encode())


class RLlibMultiAgentPolicy(ModulePolicy):
    """Takes one row at a time. Its connectors see an episode that holds only this agent.

    Args:
        agent: The agent's id.
        mapping: From it and the episode to a module's id.
        modules: By their ids.
        *settings: Those of `ModulePolicy`.
    """

    def __init__(
        self, agent: object, mapping: object, modules: dict[str, Any], *settings: Any
    ) -> None:
        together = MultiRLModule()
        for key, module in modules.items():
            together.add_module(key, module)
        super().__init__(together, *settings)
        self.agent, self.mapping = agent, mapping

    def _act(self, observations: Any, states: Sequence[Any], choose: Choose) -> Any:
        (state,), agent = states, self.agent
        observation = {agent: detached(mapped(lambda part: part[0], observations))}
        context, episode = state.context, state.memory
        infos = {agent: dict(context.info)}
        if episode is None:
            episode = state.memory = MultiAgentEpisode(
                _EpisodeId(getattr(context, "game_seed", context.seed)),
                observation_space=dict(self._to_module.input_observation_space.spaces),
                action_space=dict(self._to_module.input_action_space.spaces),
                agent_to_module_mapping_fn=self.mapping,
            )
            episode.add_env_reset(observations=observation, infos=infos)
        elif state.taken:
            (action, extras), state.taken = state.taken, None
            rewards = {agent: context.reward}
            episode.add_env_step(
                observation, {agent: action}, rewards, infos, extra_model_outputs={agent: extras}
            )
        else:
            own = episode.agent_episodes[agent]
            own.set_observations(new_data=observation[agent], at_indices=-1)
        common = {
            "rl_module": self._module,
            "episodes": [episode],
            "explore": self.chooser.sampled,
        }
        common["shared_data"] = {"vector_env_episodes_map": {}}
        with torch.no_grad():
            ((key, batch),) = self._to_module(batch={}, **common).items()
            batch = tree.map_structure(
                lambda x: x.to(self._device) if torch.is_tensor(x) else x, batch
            )
            outputs = self._forward(self._module[key], batch, 1, choose)
            result = self._to_env(batch={key: outputs}, **common)
        own = {column: values[0][agent] for column, values in result.items()}
        taken = own.pop(ACTIONS)
        given = own.pop(FOR_ENV, taken)
        if not is_finite(given):
            raise InputError("The policy's action is not finite")
        state.taken = taken, own
        return [detached(given)]
