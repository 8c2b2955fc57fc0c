"""A function, an object or a torch module as something to try out."""

import itertools
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from rlgauge.core.data.nested_arrays import as_numpy, checksum, mapped
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.agents import SampledStep
from rlgauge.core.interfaces.protocols import Batching, Spaces
from rlgauge.core.randomness.global_state import (
    RandomState,
    preserved_random_state,
    seed_global_generators,
)
from rlgauge.core.text import listing
from rlgauge.policies.inference.pytorch.submodules import is_module, modules_in
from rlgauge.policies.networks.distributions import Array
from rlgauge.policies.networks.spaces import example
from rlgauge.policies.readings.arguments import (
    FROM_EPISODE,
    NOISE_LEVELS,
    memories_among,
    mode_arguments,
    switches,
    wanted_by,
)
from rlgauge.policies.readings.batching import HiddenStateError, batching_of
from rlgauge.policies.readings.inputs import InputForm, has_indices, layouts
from rlgauge.policies.readings.methods import is_network, resolved, unfilled
from rlgauge.policies.readings.object_state import ObjectState
from rlgauge.policies.readings.outputs import WithoutMemory
from rlgauge.policies.readings.reading import Call, Reading
from rlgauge.policies.readings.trial import CallResults, Episodes, batches, until_fault
from rlgauge.policies.running.action_selection import ActionChooser
from rlgauge.policies.running.agents import entered
from rlgauge.policies.running.callables import CallablePolicy
from rlgauge.policies.running.contexts import StoredContext
from rlgauge.suite.policy_options import PolicyOptions

_RECURRENT = re.compile(r"(RNN|LSTM|GRU)(Cell)?")
_NO_MEMORIES = ("deterministic", "action", "actions", "lengths", "masks", *NOISE_LEVELS)


def fixed_arguments(function: object, options: PolicyOptions) -> dict[str, Any]:
    """Returns the keywords that a function gets at every step."""
    return mode_arguments(function, options.sampled) | options.call_kwargs


def may_take_batch(value: object, method: str) -> bool:
    """Whether a method looks like that of SB3 or scikit-learn, which take a batch of arrays."""
    function = resolved(value, method)
    is_predict = function == getattr(getattr(function, "__self__", value), "predict", None)
    return bool(is_predict) or "episode_start" in wanted_by(function)


def subject_of(value: object, method: str) -> str:
    """Says what is called."""
    function = resolved(value, method)
    if function is value:
        return "the module" if is_module(value) else "the function"
    return f"its submodule {method}" if is_module(function) else f"its method {method}"


class PythonPolicyCaller:
    """See `Callee`.

    Args:
        value: The user's function or object.
        spaces: The environment's.
        options: The policy's.
        device: Where its modules are.
        widths: The sizes of batch to try on a bare network, before one row.
    """

    def __init__(
        self,
        value: object,
        spaces: Spaces,
        options: PolicyOptions,
        device: str,
        widths: Sequence[int],
    ) -> None:
        self._value, self._spaces, self._options = value, spaces, options
        self._device, self._widths = device, widths
        self._modules = modules_in(value)
        self._state = ObjectState(value)

    def calls(self, method: str) -> list[list[Call]]:
        """Arrays go before tensors, whole batches before single rows, and indices before floats."""
        function, space = resolved(self._value, method), self._spaces.observation
        arguments = fixed_arguments(function, self._options)
        _require_known_memory(function, arguments, self._modules)
        dtypes = (True, False) if has_indices(space) else (False,)

        def as_tensors(batches: Sequence[bool], width: int = 1) -> list[list[Call]]:
            return [
                [
                    Call(method, form, arguments, width)
                    for batch in batches
                    for form in layouts(space, InputForm(batch, tensors=True, integers=integers))
                ]
                for integers in dtypes
            ]

        if is_network(function):
            remembers = self._model(Reading(Call(method, arguments=arguments))).keeps_memory
            widths = [] if remembers else [width for width in self._widths if width > 1]
            tiers = [tier for width in widths for tier in as_tensors([True], width)]
            return self._as_asked([*tiers, *as_tensors([True, False])])
        if lacking := unfilled(function, arguments, self._options.sampled):
            raise InputError(
                f"{self.subject(method).capitalize()} also takes {listing(lacking)}. Give that in "
                "`call_kwargs`"
            )
        single, batch = (Call(method, InputForm(rows), arguments) for rows in (False, True))
        if may_take_batch(self._value, method):
            tiers = [[batch, single]]
        else:
            tiers = [[single, batch]] if self._modules else [[single], [batch]]
        if self._modules:
            tiers += as_tensors([False, True])
            tiers += [[replace(call, needs_no_gradients=True) for call in tier] for tier in tiers]
        return self._as_asked(tiers)

    def _as_asked(self, tiers: list[list[Call]]) -> list[list[Call]]:
        words, asked = self._options.inputs, []
        for tier in tiers:
            forms = {call.form.following(words): call for call in tier}
            asked.append(
                [
                    replace(call, form=form, width=call.width if form.batch else 1)
                    for form, call in forms.items()
                ]
            )
        return asked

    def switches(self, method: str) -> Mapping[str, Any]:
        """Reads them from the signature."""
        return switches(resolved(self._value, method))

    def answer(self, call: Call, episodes: Episodes, seed: int) -> CallResults:
        """Seeds every generator that it can reach, so that another seed shows any draw."""
        ask = self._of_network if self.is_network(call.method) else self._of_function
        try:
            self._state.seed_generators(seed)
            seed_global_generators(seed)
            own, before = self._state.generator_states(), RandomState.capture()
            results = until_fault(ask(call, episodes, seed))
            has_stream = "rng" in wanted_by(resolved(self._value, call.method))
            beside_torch = replace(before, torch=None).has_moved()
            if has_stream or beside_torch or own != self._state.generator_states():
                return CallResults(results, "another")
            return CallResults(results, "torch" if before.has_moved() else None)
        finally:
            self._state.restore()

    def with_memory_cleared(self, call: Call, episodes: Episodes) -> Call:
        """Has the object restored for each episode, if one episode changes its next.

        Raises:
            InputError: It updates running statistics as it acts.
        """
        if self.is_network(call.method):  # `batching_of` sees to those.
            return call

        def last_of(some: Episodes) -> list[int]:
            try:
                means = self._state.means()
                results = list(self._of_function(call, some, 0, is_reseeded=True))
                if self._state.means() != means:
                    raise HiddenStateError(
                        "It updates a running mean of its own as it acts, so it would not be the "
                        "policy that was trained. Turn that off, as by a flag in `call_kwargs`."
                    )
                return [checksum(mapped(as_numpy, r)) for r in results[-len(some[-1]) :]]
            finally:
                self._state.restore()

        try:
            with preserved_random_state():
                alone, again = last_of(episodes[:1]), last_of(episodes[:1])
                after_others = last_of([*episodes, episodes[0]])
        except HiddenStateError:
            raise
        except Exception:  # Its episodes will meet the same fault, and say where.
            return call
        return replace(call, is_restored=alone == again != after_others)

    def _of_network(self, call: Call, episodes: Episodes, seed: int) -> Iterator[Any]:
        model = self._model(Reading(call))
        with entered(model):
            for episode in episodes if call.width == 1 else [list(itertools.chain(*episodes))]:
                model.begin(seed)
                for observations, masks in batches(episode, call.width):
                    yield _copied(model.result(observations, masks))

    def _of_function(
        self, call: Call, episodes: Episodes, seed: int, is_reseeded: bool = False
    ) -> Iterator[Any]:
        chooser = ActionChooser(self._spaces.action, False, "obeyed")
        policy = CallablePolicy(self._value, Reading(call), self._spaces, chooser, self._device)
        with entered(policy):
            for number, episode in enumerate(episodes):
                if is_reseeded:  # So that only a memory tells one episode from another.
                    number = 0
                    self._state.seed_generators(seed)
                    seed_global_generators(seed)
                context = StoredContext(1000 * seed + number, number, agent=self._spaces.agent)
                state = policy.start(context)
                for step in episode:
                    context.info, context.legal = step.info, step.mask
                    yield _copied(policy.result(step.observation, state))

    def _model(self, reading: Reading) -> Any:
        from rlgauge.policies.inference.pytorch.module_model import ModuleModel

        return ModuleModel(self._value, reading, self._spaces, self._device)

    def batching(self, reading: Reading) -> Batching | None:
        """Only a bare network can be batched."""
        space = self._spaces.observation
        if space is None or not self.is_network(reading.call.method):
            return "opaque"
        try:
            return batching_of(self._model(reading), space, reading.call.width)
        finally:
            self._state.restore()

    def is_network(self, method: str) -> bool:
        """Whether it is a torch module."""
        return is_network(resolved(self._value, method))

    @contextmanager
    def without_noise(self) -> Iterator[list[Array]]:
        """Reaches torch's draws only."""
        if "torch" not in sys.modules:
            yield []
            return
        from rlgauge.policies.inference.pytorch.probing import WithoutNoise

        with WithoutNoise() as mode:
            yield mode.probabilities

    @contextmanager
    def scrambled(self, scale: float, seed: int) -> Iterator[bool]:
        """Reaches the weights of torch modules only."""
        context: Any = nullcontext()
        if self._modules:
            from rlgauge.policies.inference.pytorch.probing import scrambled_weights

            context = scrambled_weights(self._modules, scale, seed)
        with context:
            yield bool(self._modules)

    def takes_raw_pixels(self, reading: Reading) -> bool:
        """Code that takes arrays has seen to its own preprocessing."""
        space = self._spaces.observation
        if space is None or not reading.call.form.tensors:
            return False
        from rlgauge.policies.inference.pytorch.probing import gets_raw_pixels

        def white(part: Any) -> Any:
            return np.full_like(part[0], 255) if part.dtype == np.uint8 else part[0]

        step = SampledStep(mapped(white, example(space, np.random.default_rng(0), 1)), {})
        return gets_raw_pixels(self._modules, lambda: self.answer(reading.call, [[step]], 0))

    def subject(self, method: str) -> str:
        """Says what is called."""
        return subject_of(self._value, method)


def _require_known_memory(
    function: object, given: Mapping[str, Any], modules: Sequence[Any]
) -> None:
    """A recurrent network that is never given its memory back acts without complaint."""
    wanted = [name for name in wanted_by(function) if name not in given]
    unknown = [name for name in wanted if name not in (*FROM_EPISODE, *_NO_MEMORIES)]
    layers = (type(layer).__name__ for module in modules for layer in module.modules())
    if unknown and not memories_among(wanted) and any(map(_RECURRENT.fullmatch, layers)):
        raise HiddenStateError(
            f"It has a recurrent layer, and nothing shows whether its parameter {unknown[0]} takes "
            "that layer's memory. If it does, name it `hidden`, and return the memory last. If "
            f"not, set `call_kwargs={dict.fromkeys(unknown[:1])}`."
        )


def _copied(result: Any) -> Any:
    """A policy may return the same buffer at every step."""
    if isinstance(result, np.ndarray):
        return result.copy()
    if type(result) in (tuple, list, WithoutMemory):
        return type(result)(map(_copied, result))
    return result.detach().clone() if hasattr(result, "requires_grad") else result
