"""Presents a TorchRL actor as a plain module from a batch of observations to named outputs."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as kinds
from tensordict import TensorDict
from tensordict.nn import InteractionType, ProbabilisticTensorDictModule, set_interaction_type

from rlgauge.core.data.nested_arrays import as_numpy
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.protocols import Spaces
from rlgauge.core.text import listing
from rlgauge.policies.inference.pytorch.distributions import outputs_of
from rlgauge.policies.readings.python_agent import PythonAgent
from rlgauge.policies.readings.reading import Reading

_ACTION, _IS_INIT, _MASK = "action", "is_init", "action_mask"


@dataclass(frozen=True, eq=False)
class TensorDictAgent(PythonAgent):
    """The agent of a TorchRL actor."""

    def prepared(self, spaces: Spaces) -> Any:
        """Returns the actor as a plain module."""
        actor = super().prepared(spaces)
        kind = RecurrentTensorDictActor if _memory_keys(actor) else TensorDictActor
        return kind(actor, spaces, self.options.sampled)

    def clauses(self, value: object, reading: Reading) -> tuple[str, ...]:
        """Says how it is called."""
        return reading.clauses("the TorchRL actor")


def _memory_keys(actor: Any) -> list[Any]:
    return [key for key in actor.in_keys if ("next", *np.atleast_1d(key)) in actor.out_keys]


class TensorDictActor(torch.nn.Module):  # type: ignore[misc]
    """Sets TorchRL's mode of interaction for each call, rather than leave it to the process.

    Where the action comes straight from a distribution that rlgauge can draw from, it returns that
    distribution, so that sampled episodes are batched and their probabilities known.
    """

    def __init__(self, actor: Any, spaces: Spaces, sampled: bool) -> None:
        super().__init__()
        self.actor = actor
        self._space, self._sampled = spaces.action, sampled
        self._memory_keys = _memory_keys(actor)
        taken = (*self._memory_keys, _IS_INIT, _MASK)
        self._keys = [key for key in actor.in_keys if key not in taken]
        heads = (m for m in actor.modules() if isinstance(m, ProbabilisticTensorDictModule))
        # In a list, so that it does not become a submodule for a second time.
        self._heads = [head for head in heads if _ACTION in head.out_keys]
        self._gives_distribution: bool | None = None

    def forward(self, observations: object, mask: object = None) -> Any:
        """Returns the actor's outputs by their keys."""
        return self._step(observations, mask, None)[0]

    def _step(self, observations: Any, mask: Any, memory: Any) -> tuple[Any, Any]:
        inputs = self._inputs(observations, mask, memory)
        distribution = None
        if self._gives_distribution is not False or not self._sampled:
            data = self._run(inputs, InteractionType.DETERMINISTIC)
            distribution = self._distribution(data)
        if self._sampled and distribution is None:
            data = self._run(inputs, InteractionType.RANDOM)
        keys = [key for key in self.actor.out_keys if isinstance(key, str)]
        outputs = {key: data[key] for key in keys if key in data}
        if _ACTION in outputs:
            outputs = {
                _ACTION: self._index(data[_ACTION]) if distribution is None else distribution
            } | {key: value for key, value in outputs.items() if key != _ACTION}
        return outputs, {key: data["next"][key] for key in self._memory_keys}

    def _inputs(self, observations: Any, mask: Any, memory: Any) -> Any:
        if isinstance(observations, dict) and not {*self._keys} <= observations.keys():
            given = f"has {listing(list(map(repr, observations)), 8)}"
        elif not isinstance(observations, dict) and len(self._keys) != 1:
            given = "is one array"
        else:
            parts = (
                observations if isinstance(observations, dict) else {self._keys[0]: observations}
            )
            first = parts[self._keys[0]]
            inputs = TensorDict(parts, batch_size=[len(first)])
            inputs[_IS_INIT] = torch.full((len(first), 1), memory is None, device=first.device)
            if mask is not None:
                inputs[_MASK] = mask
            return inputs.update(memory or {})
        raise InputError(
            f"It reads the keys {listing(list(map(repr, self._keys)), 8)}, and the observation "
            f"{given}. Give it a wrapper that makes those (`policy_wrappers`)"
        )

    def _run(self, inputs: Any, interaction: Any) -> Any:
        with set_interaction_type(interaction):
            return self.actor(inputs.copy())

    def _distribution(self, data: Any) -> Any:
        if self._gives_distribution is None:
            self._gives_distribution = False
            with suppress(InputError, IndexError):
                ours = outputs_of(self._heads[-1].get_dist(data), self._space, len(data))
                theirs = as_numpy(self._index(data[_ACTION]))
                mode = ours.distribution.greedy(ours.center) if self._is_choice else ours.center
                self._gives_distribution = np.allclose(mode.ravel(), theirs.ravel(), atol=1e-5)
        return self._heads[-1].get_dist(data) if self._gives_distribution else None

    @property
    def _is_choice(self) -> bool:
        return isinstance(self._space, kinds.Discrete)

    def _index(self, action: Any) -> Any:
        """TorchRL's discrete actions are one-hot by default."""
        is_one_hot = self._is_choice and action.ndim == 2 and action.shape[1] > 1
        return action.long().argmax(1) if is_one_hot else action


class RecurrentTensorDictActor(TensorDictActor):
    """The same for an actor that writes its memory under "next"."""

    def forward(self, observations: object, mask: object = None, memory: object = None) -> Any:
        """Returns the actor's outputs, and its memory for the next step."""
        return self._step(observations, mask, memory)
