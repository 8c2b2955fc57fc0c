"""Runs a module between its own connectors, which work on RLlib's episode objects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import tree
from gymnasium.spaces import Box
from ray.rllib.core.distribution.torch import torch_distribution as theirs
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rlgauge.core.data.nested_arrays import detached, is_finite, mapped, rows_of
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.protocols import Batching, Context, Space
from rlgauge.core.randomness.global_state import RandomState, preserved_random_state
from rlgauge.policies.inference.pytorch.distributions import outputs_of
from rlgauge.policies.networks.distributions import Array, Deterministic, RangeMap, Rescaled
from rlgauge.policies.networks.spaces import example
from rlgauge.policies.running.action_selection import ActionChooser, EpisodeState, ModelOutputs

ACTIONS, _INPUTS, FOR_ENV = "actions", "action_dist_inputs", "actions_for_env"
#: An episode object is cut this often, to this many steps, so that it does not grow for ever.
_CUT_EVERY, _LOOKBACK = 512, 64
#: Any more on the way to the module may look back at earlier steps.
_USUAL_CONNECTORS = 5

#: From what a module gives for a batch to its actions, on the module's own scale.
Choose = Callable[[ModelOutputs], Array]


@dataclass(slots=True)
class _RLlibEpisodeState(EpisodeState):
    """`memory` is RLlib's episode, and `taken` the action that it has not been told of yet."""

    taken: tuple[Any, dict[str, Any]] | None = None


class ModulePolicy:
    """One agent's policy. The connectors see the live episodes, and the module a full batch.

    Args:
        module: The RLModule, in evaluation mode.
        pipelines: To it, and from it.
        reads: The environment's observation space.
        chooser: Picks actions from the distributions that it knows.
        steps: The environment steps of training.
        device: Where the module is.
    """

    batching: Batching = "sensitive"

    def __init__(
        self,
        module: Any,
        pipelines: Sequence[Any],
        reads: Space,
        chooser: ActionChooser,
        steps: int,
        device: str,
    ) -> None:
        self.reads = reads
        self._module, self.chooser, self._steps = module, chooser, steps
        self._to_module, self._to_env = pipelines
        self.has_memory = (
            module.is_stateful() or len(self._to_module.connectors) > _USUAL_CONNECTORS
        )
        self._mapping, space = None, self._to_env.input_action_space
        rescales = any(getattr(c, "normalize_actions", False) for c in self._to_env.connectors)
        if rescales and isinstance(space, Box) and space.is_bounded():
            self._mapping = RangeMap((-1.0, 1.0), space.low, space.high)
        self._device = device

    def draws(self) -> bool:
        """Whether a step draws from a global generator, as DreamerV3's does even when greedy."""
        context: Any = SimpleNamespace(seed=0, episode=0, may_mask=False, reward=0.0, info={})
        with preserved_random_state():
            before = RandomState.capture()
            states = [self.start(context)]
            choose = partial(self.chooser.choose, states=states, masks=None)
            self._act(example(self.reads, np.random.default_rng(0), 1), states, choose)
            return before.has_moved()

    def start(self, context: Context) -> _RLlibEpisodeState:
        """Returns the state of a new episode."""
        return _RLlibEpisodeState(context, None)

    def act(self, observations: object, states: Sequence[_RLlibEpisodeState | None]) -> Any:
        """Returns a list of B actions."""
        choose = partial(self.chooser.choose, states=states, masks=self.chooser.masks(states))
        return self._act(observations, states, choose)

    def distribution(
        self,
        observations: object,
        states: Sequence[_RLlibEpisodeState | None],
        masks: Any,
        taken: Array,
    ) -> ModelOutputs:
        """Returns what it would choose from, and tells its episodes of the actions `taken`."""
        seen: list[ModelOutputs] = []

        def follow_the_log(outputs: ModelOutputs) -> Array:
            seen.append(self.chooser.under_logged(outputs, masks))
            return self._mapping.inverse(taken).astype(np.float32) if self._mapping else taken

        actions = self._act(observations, states, follow_the_log)
        if not seen:  # The module or its connectors have chosen by themselves.
            rows = np.array([actions[0] if action is None else action for action in actions])
            return ModelOutputs(Deterministic(taken.shape[1:]), rows)
        if self._mapping:
            return seen[0]._replace(distribution=Rescaled(seen[0].distribution, self._mapping))
        return seen[0]

    def _act(
        self, observations: object, states: Sequence[_RLlibEpisodeState | None], choose: Choose
    ) -> Any:
        live = {row: state for row, state in enumerate(states) if state}
        for row, state in live.items():
            self._observe(state, detached(mapped(lambda part, at=row: part[at], observations)))  # type: ignore[misc]
        common = {
            "rl_module": self._module,
            "episodes": [state.memory for state in live.values()],
            "explore": self.chooser.sampled,
            "shared_data": {},
        }
        sources = np.zeros(len(states), int)
        sources[list(live)] = range(len(live))
        with torch.no_grad():
            batch = tree.map_structure(
                lambda part: part[sources].to(self._device) if torch.is_tensor(part) else part,
                self._to_module(batch={}, **common),
            )
            outputs = self._forward(self._module, batch, len(states), choose)
            outputs = tree.map_structure(
                lambda part: part[list(live)].cpu() if torch.is_tensor(part) else part, outputs
            )
            result = self._to_env(batch=outputs, **common)
        taken = rows_of(result.pop(ACTIONS), len(live))
        given = rows_of(result.pop(FOR_ENV), len(live)) if FOR_ENV in result else taken
        if not is_finite(given):
            raise InputError("The policy's action is not finite")
        actions: list[Any] = [None] * len(states)
        for at, (row, state) in enumerate(live.items()):
            state.taken = taken[at], {key: values[at] for key, values in result.items()}
            actions[row] = detached(given[at])
        return actions

    def _observe(self, state: _RLlibEpisodeState, observation: object) -> None:
        context, episode = state.context, state.memory
        if episode is None:
            episode = state.memory = SingleAgentEpisode(
                f"episode-{context.seed}",
                observation_space=self._to_module.input_observation_space,
                action_space=self._to_module.input_action_space,
            )
            episode.add_env_reset(observation, dict(context.info))
        elif state.taken:
            if len(episode) >= _CUT_EVERY:
                episode = state.memory = episode.cut(len_lookback_buffer=_LOOKBACK)
            (action, extras), state.taken = state.taken, None
            episode.add_env_step(
                observation, action, context.reward, dict(context.info), extra_model_outputs=extras
            )
        else:  # Asked again after a failure. A filter has changed the observation in place.
            episode.set_observations(new_data=observation, at_indices=-1)

    def _forward(self, module: Any, batch: Any, rows: int, choose: Choose) -> dict[str, Any]:
        sampled = self.chooser.sampled
        if sampled:
            outputs = dict(module.forward_exploration(batch, t=self._steps))
            family = module.get_exploration_action_dist_cls
        else:
            outputs, family = (
                dict(module.forward_inference(batch)),
                module.get_inference_action_dist_cls,
            )
        if ACTIONS in outputs or _INPUTS not in outputs:
            return outputs
        inputs = outputs[_INPUTS]
        given = _known(family().from_logits(inputs[:, 0] if module.is_stateful() else inputs))
        if given is not None:  # Otherwise the connectors choose, with the global generator.
            actions = torch.as_tensor(
                choose(outputs_of(given, module.action_space, rows, clip=False))
            )
            outputs[ACTIONS] = actions[:, None] if module.is_stateful() else actions
        return outputs


def _known(distribution: Any) -> Any:
    """Returns torch's form of one of RLlib's distributions, or None."""
    kind = type(distribution)
    if kind in (theirs.TorchCategorical, theirs.TorchDiagGaussian):
        return distribution._dist
    if kind is theirs.TorchMultiCategorical:
        return [part._dist for part in distribution._cats]
    if kind is theirs.TorchSquashedGaussian:  # RLlib's own greedy action leaves the tanh out.
        low, high, families = distribution.low, distribution.high, torch.distributions
        squash = [
            families.TanhTransform(),
            families.AffineTransform((low + high) / 2, (high - low) / 2),
        ]
        return families.TransformedDistribution(distribution._dist, squash, validate_args=False)
    return None
