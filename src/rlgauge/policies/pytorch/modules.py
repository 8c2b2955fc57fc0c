"""A module whose `forward` takes a batch of observations."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rlgauge.core.errors import InputError
from rlgauge.core.protocols import Policy, Spaces
from rlgauge.core.structures import as_numpy, mapped
from rlgauge.policies.agents import BareAgent
from rlgauge.policies.choosing import Chooser, Masking, Outputs, choice_sizes, masking
from rlgauge.policies.distributions import Array
from rlgauge.policies.fixed_rows import default_width
from rlgauge.policies.heads import OUTPUT_NAMES, Head
from rlgauge.policies.held import Held
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.model_policy import Model
from rlgauge.policies.pytorch.distributions import is_distribution, outputs_of
from rlgauge.policies.pytorch.owned import evaluating, parameter_count
from rlgauge.policies.pytorch.placing import module_device, placed
from rlgauge.policies.signatures import MASKS, reset_of, wanted_by
from rlgauge.policies.trial import View, tried_out, views
from rlgauge.suite.fields import Meaning
from rlgauge.suite.specs import PolicySpec

_MEMORIES = ("state", "states", "hidden", "hidden_state", "h", "hx", "memory", "rnn_state")
_INITIAL_STATES = ("initial_state", "get_initial_state", "init_hidden")


def load_module(held: Held, spec: PolicySpec) -> LoadedPolicy:
    """Prepares a module or an exported program."""
    module = _module_of(held.value)
    width = spec.batch_width or default_width(parameter_count([module]))
    agent = _ModuleAgent(
        held,
        module_device(spec.device, module),
        width,
        spec.actions == "sampled",
        masking(spec.masks, "obeyed"),
        spec.outputs or "auto",
    )
    return LoadedPolicy(
        agent,
        {
            "kind": "torch",
            "actions": spec.actions,
            "masks": agent.masking,
            "outputs": agent.meaning,
        },
        reproducibility="unverified",
        device=agent.device,
        width=width,
        uses=frozenset(["outputs", "normalizer", "device", "batch_width"]),
    )


def _module_of(value: Any) -> Any:
    return value if isinstance(value, torch.nn.Module) else value.module()


@dataclass(frozen=True, eq=False)
class _ModuleAgent(BareAgent):
    held: Held
    device: str
    width: int
    sampled: bool
    masking: Masking
    meaning: Meaning

    def build(self, spaces: Spaces) -> Policy:
        module = placed(_module_of(self.held.value), self.device)
        makers = [
            functools.partial(_ModuleModel, self, module, spaces, view, batched, whole)
            for batched in (True, False)
            for whole in ((True, False) if spaces.observation is not None else (False,))
            for view in views(spaces.observation)
        ]
        # An exported program may be tied to the size of its example.
        examples = (getattr(self.held.value, "example_inputs", None) or [()])[0]
        sizes = [len(value) for value in examples[:1] if getattr(value, "ndim", 0) > 1]
        remembers = bool(reset_of(module) or set(_MEMORIES) & set(_parameters(module)[1:]))
        chooser = Chooser(spaces.action, self.sampled, self.masking)
        widths = list(dict.fromkeys([self.width, *sizes, 1]))
        return tried_out(makers, spaces.observation, chooser, widths, remembers)


def _parameters(module: Any) -> list[str]:
    forward = getattr(module, "_orig_mod", module).forward  # Under `torch.compile`.
    if schema := getattr(forward, "schema", None):
        return [argument.name for argument in schema.arguments[1:]]
    try:
        return list(inspect.signature(forward).parameters)
    except (TypeError, ValueError):
        return []


class _ModuleModel(Model):
    def __init__(
        self,
        agent: _ModuleAgent,
        module: Any,
        spaces: Spaces,
        view: View,
        batched: bool,
        whole: bool,
    ) -> None:
        self._agent, self._module, self._view, self._batched = agent, module, view, batched
        self._whole = whole
        self._head = Head(spaces.action, agent.meaning)
        self._options = sum(choice_sizes(spaces.action))
        floats = (p.dtype for p in module.parameters() if p.is_floating_point())
        self._float = next(floats, torch.float32)
        self._names = names = _parameters(module)
        self._masks = [name for name in names[1:] if name in MASKS and self._options]
        self._memory = next((name for name in names[1:] if name in _MEMORIES), None)
        self._fixed = {"deterministic": not agent.sampled} if "deterministic" in names else {}
        self._reset = reset_of(module)
        self.is_reset = self._reset is not None
        self._modes = ExitStack()

    def __enter__(self) -> None:
        self._modes.enter_context(evaluating([self._module]))

    def __exit__(self, *error: Any) -> None:
        self._modes.close()

    def begin(self, seed: int) -> None:
        if self._reset:
            self._reset(seed)
        if self._memory:
            methods = (getattr(self._module, name, None) for name in _INITIAL_STATES)
            initial = next(filter(callable, methods), lambda: None)
            self._kept = initial(*[1] * bool(wanted_by(initial, required=True)))

    def __call__(self, observations: Any, memory: Sequence[Array], masks: Array | None) -> Outputs:
        viewed = self._view(observations)
        rows = _rows(viewed)
        if not self._batched and rows > 1:
            raise ValueError("It takes one observation at a time")
        inputs = mapped(self._tensor, viewed)
        keywords: dict[str, Any] = dict(self._fixed)
        for name in self._masks:
            legal = np.ones((rows, self._options), bool) if masks is None else masks
            keywords[name] = self._tensor(legal).bool()
        if self._memory:
            keywords[self._memory] = self._kept
        with torch.no_grad():
            if isinstance(inputs, dict) and len(inputs) > 1 and inputs.keys() <= set(self._names):
                result = self._module(**{**keywords, **inputs})
            else:
                result = self._module(inputs, **keywords)
            if self._memory:
                result, self._kept = result[0], result[-1]
            return self._read(result, rows)

    def _tensor(self, values: Array) -> Any:
        """Pixels and flags become floats of the same values. Indices stay whole if that runs."""
        dtype = torch.int64 if self._whole and values.dtype == np.int64 else self._float
        values = values if self._batched else values[0]
        return torch.tensor(values, dtype=dtype, device=self._agent.device)

    def _read(self, result: Any, rows: int) -> Outputs:
        if is_distribution(result):
            return outputs_of(result, self._head.space, rows)
        if isinstance(result, Mapping) and (keys := [key for key in OUTPUT_NAMES if key in result]):
            return self._read(result[keys[0]], rows)
        if isinstance(result, tuple | list) and result:
            if distributions := [part for part in result[1:] if is_distribution(part)]:
                return self._read(
                    result[0] if is_distribution(result[0]) else distributions[0], rows
                )
            self._require_no_twin(result)
            return self._read(result[0], rows)
        if not isinstance(result, torch.Tensor | np.ndarray | np.generic | int | float):
            raise InputError(
                f"It returns a {type(result).__name__}. Return actions, logits or a distribution"
            )
        return self._head(np.asarray(as_numpy(result)), rows)

    def _require_no_twin(self, result: Sequence[Any]) -> None:
        """A mean and a deviation look like an action and something else, but may need a tanh."""
        shapes = [getattr(part, "shape", None) for part in result[:2]]
        is_box = not self._options and self._agent.meaning == "auto"
        if is_box and len(shapes) == 2 and shapes[0] is not None and shapes[0] == shapes[1]:
            raise InputError(
                "It returns two tensors of one shape, perhaps a mean and a deviation that are yet "
                "to be squashed. Return the action or a distribution. If the first is the action, "
                "set `outputs` to actions"
            )


def _rows(batch: Any) -> int:
    while isinstance(batch, dict | tuple):
        batch = next(iter(batch.values() if isinstance(batch, dict) else batch))
    return len(batch)
