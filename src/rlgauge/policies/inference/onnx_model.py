"""Runs someone else's ONNX graph. Its inputs are told apart by their names and shapes."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.protocols import Spaces
from rlgauge.core.text import listing
from rlgauge.policies.inference.onnx_session import OnnxSession, Port
from rlgauge.policies.networks.distributions import Array
from rlgauge.policies.readings.arguments import MASKS
from rlgauge.policies.readings.heads import Head
from rlgauge.policies.readings.outputs import is_named_as_action
from rlgauge.policies.readings.reading import Reading
from rlgauge.policies.running.action_selection import ModelOutputs, choice_sizes
from rlgauge.policies.running.model_policy import Model

_STARTS = ("episode_start", "episode_starts", "is_first")
#: What tells the name of a memory's input from that of its output.
_DIRECTION = re.compile(
    r"(?:^|_)(?:in|out|input|output|next|new|prev|last)(?=_|$)|(?<=^[hc])[0n]$|_"
)
_TYPES = {"float": "float32", "double": "float64"}


class OnnxModel(Model):
    """A graph under a reading. `repeats` is false if the output that counts holds random draws."""

    def __init__(
        self, session: OnnxSession, reading: Reading, spaces: Spaces, repeats: bool
    ) -> None:
        self.repeats = repeats
        self._session, self._reading, self._space = session, reading, spaces.observation
        self._head = Head(spaces.action, reading.meaning)
        self._options = sum(choice_sizes(spaces.action))
        self._types = [np.dtype(_TYPES.get(v.type[7:-1], v.type[7:-1])) for v in session.inputs]

        inputs, outputs = session.inputs, session.outputs
        parts = getattr(spaces.observation, "spaces", ())
        self._keys = {at: v.name for at, v in enumerate(inputs) if v.name in _keys_of(parts)}
        rest = [at for at in range(len(inputs)) if at not in self._keys]
        self._masks = [at for at in rest if inputs[at].name in MASKS]
        self._starts = [at for at in rest if inputs[at].name in _STARTS]
        rest = [at for at in rest if at not in self._masks + self._starts]
        named = [at for at, output in enumerate(outputs) if is_named_as_action(output.name)]

        # By the input: the output that it is fed from, and its axis of rows if it has one.
        self._memories: dict[int, tuple[int, int | None]] = {}
        free = [at for at in range(len(outputs)) if at not in named]
        has_keys = bool(set(self._keys.values()) - {"action_mask"})
        for by_name in (True, False):
            for at in list(rest if by_name else rest[0 if has_keys else len(parts) or 1 :]):
                usable = free if by_name or named else free[1:]
                twins = [o for o in usable if _are_twins(inputs[at], outputs[o], by_name)]
                if twins and (has_keys or len(rest) > 1):
                    self._memories[at] = twins[0], _row_axis(inputs[at].shape)
                    free.remove(twins[0])
                    rest.remove(at)
        if not (named or free):
            raise InputError("It has no output besides its memory")
        self._results = {*named, *free}
        self._plain = rest
        self.memory = [
            np.zeros([n for i, n in enumerate(inputs[at].shape) if i != axis], self._types[at])
            for at, (_, axis) in self._memories.items()
        ] + [np.ones(()) for _ in self._starts]

    def __call__(
        self, observations: object, memory: Sequence[Array], masks: Array | None
    ) -> ModelOutputs:
        """Returns the distribution that the reading makes of the graph's outputs."""
        result, kept = self.result(observations, memory, masks)
        outputs = self._head(self._reading.output.pick(result), self._reading.call.width)
        return outputs._replace(memory=kept)

    def result(
        self, observations: Any, memory: Sequence[Array], masks: Array | None
    ) -> tuple[Any, list[Array]]:
        """Returns its one output, or all by name with None for a memory; and the next memory."""
        feed = {at: observations[key] for at, key in self._keys.items()}
        viewed = self._reading.call.form.convert(observations, self._space)
        if self._plain:
            parts = viewed if isinstance(viewed, tuple) else [viewed]
            if isinstance(viewed, dict) or len(parts) != len(self._plain):
                raise self._unknown_inputs(viewed)
            feed |= zip(self._plain, parts, strict=True)
        elif isinstance(viewed, dict):
            feed = {at: viewed[key] for at, key in self._keys.items()}
        rows = len(next(iter(feed.values())))
        feed |= dict.fromkeys(
            self._masks, np.ones((rows, self._options)) if masks is None else masks
        )
        feed |= zip(self._starts, memory[len(self._memories) :], strict=True)
        feed = {at: self._shaped(at, values) for at, values in feed.items()}
        for (at, (_, axis)), values in zip(self._memories.items(), memory, strict=False):
            if axis is None and rows > 1:
                raise InputError("Its memory has room for one episode")
            feed[at] = values[0] if axis is None else np.moveaxis(values, 0, axis)
        outputs = self._session([np.asarray(feed[at], t, "C") for at, t in enumerate(self._types)])
        kept = [
            outputs[at][None] if axis is None else np.moveaxis(outputs[at], axis, 0)
            for at, axis in self._memories.values()
        ]
        kept += [np.zeros(rows) for _ in self._starts]
        if len(outputs) == 1:
            return outputs[0], kept
        ports = enumerate(self._session.outputs)
        return {port.name: outputs[at] if at in self._results else None for at, port in ports}, kept

    def _shaped(self, at: int, values: Array) -> Array:
        """Adds an axis of one, for time or for a scalar, or drops the axis of rows."""
        declared = self._session.inputs[at].shape
        if len(declared) == values.ndim + 1:
            return values[:, None]
        return values[0] if len(declared) == values.ndim - 1 and len(values) == 1 else values

    def _unknown_inputs(self, viewed: object) -> InputError:
        names = listing([repr(self._session.inputs[at].name) for at in self._plain], 8)
        offered = (
            f"has {listing(list(map(repr, viewed)), 8)}" if isinstance(viewed, dict) else "is one"
        )
        return InputError(
            f"It has the inputs {names}, and the observation {offered}. Export it with inputs that "
            "are named like the observation's keys, and with an output for each memory"
        )


def _keys_of(parts: object) -> list[str]:
    return list(parts) if isinstance(parts, dict) else []


def _are_twins(given: Port, returned: Port, by_name: bool) -> bool:
    sizes = zip(given.shape, returned.shape, strict=False)
    alike = len(given.shape) == len(returned.shape) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int)) for a, b in sizes
    )
    stems = {_DIRECTION.sub("", value.name) for value in (given, returned)}
    return alike and (not by_name or (len(stems) == 1 and stems != {""}))


def _row_axis(shape: Sequence[Any]) -> int | None:
    open_axes = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    if len(open_axes) > 1:
        raise InputError(f"The size of its memory, {shape}, is open on more than the batch's axis")
    return open_axes[0] if open_axes else None
