"""A function or a method from one observation to one action, with whatever else it asks for."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces as kinds

from rlgauge.core.errors import InputError
from rlgauge.core.global_state import RandomState
from rlgauge.core.protocols import Batching, Context, Spaces
from rlgauge.core.records import RunWarning
from rlgauge.core.seeds import stream
from rlgauge.core.structures import as_numpy, detached, is_finite, mapped
from rlgauge.core.text import listing
from rlgauge.policies.agents import BareAgent
from rlgauge.policies.choosing import Chooser, choice_sizes, masking
from rlgauge.policies.fit import outline
from rlgauge.policies.held import Held
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.pytorch.owned import device_of, evaluating, is_module, modules_in
from rlgauge.policies.signatures import MASKS, reset_of, wanted_by
from rlgauge.suite.specs import PolicySpec

#: The methods by which an object acts, in the order in which they are looked for.
METHODS = ("predict", "act", "select_action", "get_action")
_OFFERED = ("info", "history", "env", "agent", "rng", "device", "deterministic", *MASKS)
_OF_PREDICT = ("state", "episode_start")


def method_of(value: Any) -> str | None:
    """Returns the name of the method to call, or None if the value itself is what acts."""
    # A module's `get_action` usually takes a batch and samples, and its `act` may be a layer.
    names = METHODS[:-1] if is_module(value) else () if callable(value) else METHODS
    methods = {name: getattr(value, name, None) for name in names}
    is_method = inspect.ismethod if is_module(value) else callable
    return next((name for name, method in methods.items() if is_method(method)), None)


def load_callable(held: Held, label: str, spec: PolicySpec) -> LoadedPolicy:
    """Prepares a function, or an object with one of the usual methods."""
    value, method = held.value, method_of(held.value)
    function = getattr(value, method) if method else value
    if not callable(function):
        raise InputError(
            f"The policy {label} is a {type(value).__name__}. Give a checkpoint's path, 'random', "
            "a model, or a function from one observation to one action."
        )
    wanted = _extras(function, label, getattr(function, "__name__", "") == "predict")
    device, moves = device_of(modules_in(value)), is_module(value) and "device" in wanted
    if moves:
        from rlgauge.policies.pytorch.placing import module_device

        device = module_device(spec.device, value)
    elif "device" in wanted and spec.device not in (None, "auto") and not modules_in(value):
        device, moves = str(spec.device), True
    identity = {
        "kind": "callable",
        "actions": spec.actions if "deterministic" in wanted else None,
        "masks": spec.masks if set(MASKS) & set(wanted) else None,
    }
    return LoadedPolicy(
        CallableAgent(held, method, tuple(wanted), device, spec.actions == "sampled", spec.masks),
        identity,
        reproducibility="unverified",
        device=device,
        width=1,
        uses=frozenset(["device"] * moves),
    )


def _extras(function: Any, label: str, predicts: bool) -> list[str]:
    """Returns what a function is given after the observation."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Compiled code may have no signature.
        return []
    offered = (*_OFFERED, *_OF_PREDICT) if predicts else _OFFERED
    first = next(iter(signature.parameters), None)
    wanted = [name for name in wanted_by(function) if name in offered and name != first]
    try:
        signature.bind(None, **dict.fromkeys(wanted))
    except TypeError:
        raise InputError(
            f"The policy {label} takes {signature}, but it is called with one observation, and by "
            f"name with any of {listing(_OFFERED[:-2], 9)}. If it makes a policy, put parentheses "
            "after its name: file.py:make_policy()."
        ) from None
    return wanted


@dataclass(frozen=True, eq=False)
class CallableAgent(BareAgent):
    """The user's object, the method to call on it if any, and the names that this is given."""

    held: Held
    method: str | None
    wanted: tuple[str, ...]
    device: str
    sampled: bool
    masks: str | None

    def check(self, spaces: Spaces) -> list[RunWarning]:
        """Accepts any spaces: only running it can tell."""
        return []

    def build(self, spaces: Spaces) -> "CallablePolicy":
        """Returns the policy, with a module that takes a `device` on that one."""
        value = self.held.value
        if is_module(value) and "device" in self.wanted:
            from rlgauge.policies.pytorch.placing import placed

            value = placed(value, self.device)
        return CallablePolicy(self, value, spaces)


class CallablePolicy:
    """Whatever memory the object has is its own, so only one episode may be alive."""

    reads = None
    batching: Batching = "opaque"

    def __init__(self, agent: CallableAgent, value: Any, spaces: Spaces) -> None:
        self._agent, self._space = agent, spaces.action
        self._function = getattr(value, agent.method) if agent.method else value
        self._predicts = getattr(self._function, "__name__", "") == "predict"
        self._reset = reset_of(value) or reset_of(getattr(value, "__self__", None))
        self._modules, self.is_reset = modules_in(value), self._reset is not None
        self._chooser = Chooser(spaces.action, agent.sampled, masking(agent.masks, "obeyed"))
        self._no_gradients: Callable[[], Any] = nullcontext
        self._tensors: Callable[[Any], Any] | None = None
        self._is_first_call = is_module(getattr(self._function, "__self__", value))
        if self._is_first_call:
            from rlgauge.policies.pytorch.placing import no_gradients

            self._no_gradients = no_gradients
        self._modes = ExitStack()

    def __enter__(self) -> None:
        self._modes.enter_context(evaluating(self._modules))

    def __exit__(self, *error: Any) -> None:
        self._modes.close()

    def start(self, context: Context) -> dict[str, Callable[[], Any]]:
        """Calls `reset`. Returns how to get each thing that the function has asked for."""
        wanted, agent = self._agent.wanted, self._agent
        if self._reset:
            self._reset(context.seed)
        self._memory, self._is_start = None, True
        history = context.keep_history() if {"history", "env"} & set(wanted) else None
        generator = stream(context.seed, "policy") if "rng" in wanted else None
        getters: dict[str, Callable[[], Any]] = {
            "info": lambda: context.info,
            "history": lambda: history,
            "env": context.copy_env,
            "agent": lambda: context.agent,
            "rng": lambda: generator,
            "device": lambda: agent.device,
            "deterministic": lambda: not agent.sampled,
            "state": lambda: self._memory,
            "episode_start": lambda: np.array([self._is_start]),
            **dict.fromkeys(MASKS, lambda: self._mask(context)),
        }
        return {name: getters[name] for name in wanted}

    def act(self, observations: Any, states: Sequence[Any]) -> Sequence[Any]:
        """Asks for one action. Each side gets a copy, since either may change its arrays later."""
        observation = detached(observations[0])
        if self._predicts:  # As SB3's `evaluate_policy` calls it: with a batch.
            observation = mapped(lambda part: np.asarray(part)[None], observation)
        with self._no_gradients():
            action = self._call(observation, {name: get() for name, get in states[0].items()})
        if self._predicts:
            action, self._memory = action if isinstance(action, tuple) else (action, None)
            action, self._is_start = mapped(self._unbatched, action), False
        if not is_finite(action):
            raise InputError("The policy's action is not finite")
        return [self._shaped(detached(as_numpy(action)))]

    def _call(self, observation: Any, keywords: dict[str, Any]) -> Any:
        if self._is_first_call:  # A module's method may want arrays or tensors, and does not say.
            before = RandomState.capture()
            try:
                action = self._function(observation, **keywords)
            except (TypeError, AttributeError):
                from rlgauge.policies.pytorch.placing import tensors_on

                before.restore()
                tensors = tensors_on(self._agent.device)
                action, self._tensors = self._function(tensors(observation), **keywords), tensors
            self._is_first_call = False
            return action
        return self._function(
            self._tensors(observation) if self._tensors else observation, **keywords
        )

    def _mask(self, context: Context) -> Any:
        mask, size = self._chooser.mask(context), sum(choice_sizes(self._space))
        mask = np.ones(size, bool) if mask is None and size else mask
        return mask[None] if self._predicts and mask is not None else mask

    def _unbatched(self, action: Any) -> Any:
        action = np.asarray(as_numpy(action))
        is_batch = action.shape[:1] == (1,) and action.shape != getattr(self._space, "shape", None)
        return action[0] if is_batch else action

    def _shaped(self, action: Any) -> Any:
        """Drops stray axes of one. Any other misfit would be broadcast, or fail obscurely."""
        shape = getattr(self._space, "shape", None)
        if shape is None or getattr(action, "shape", None) == shape or np.isscalar(action):
            return action
        try:
            array = np.asarray(action)
        except ValueError:  # Such as an action together with its memory.
            array = np.array(None)
        if array.dtype.kind not in "biuf" or array.size != math.prod(shape):
            found = (
                f"a {type(action).__name__}"
                if array.dtype.hasobject
                else f"the shape {array.shape}"
            )
            hint = ", such as the argmax of its logits" * isinstance(self._space, kinds.Discrete)
            raise InputError(
                f"The policy returned {found} for {outline(self._space)} actions. Return one "
                f"action and nothing else{hint}"
            )
        return array.reshape(shape)[()]
