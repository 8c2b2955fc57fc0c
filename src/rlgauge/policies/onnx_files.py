"""An ONNX file that someone else exported. Its inputs are told apart by their names and shapes."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlgauge.core.errors import InputError, describe
from rlgauge.core.identity import content_hash
from rlgauge.core.protocols import Policy, Spaces
from rlgauge.core.text import listing, shorten
from rlgauge.formats.files import MAX_ARCHIVE_BYTES, FormatError, read_bytes, reading
from rlgauge.policies.agents import BareAgent
from rlgauge.policies.choosing import Chooser, Masking, Outputs, choice_sizes, masking
from rlgauge.policies.distributions import Array
from rlgauge.policies.fixed_rows import default_width
from rlgauge.policies.heads import OUTPUT_NAMES, Head
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.model_policy import Model
from rlgauge.policies.onnx_session import Port, Session, graph_device
from rlgauge.policies.trial import View, tried_out, views
from rlgauge.suite.fields import Meaning
from rlgauge.suite.specs import PolicySpec

_REMEDY = "Give a whole .onnx file, with its .data file beside it if it has one."
_MASKS, _STARTS = (
    ("action_mask", "action_masks", "mask"),
    ("episode_start", "episode_starts", "is_first"),
)
_DRAWS = re.compile(r"Random\w+|Multinomial|Bernoulli")
#: What tells the name of a memory's input from that of its output.
_DIRECTION = re.compile(
    r"(?:^|_)(?:in|out|input|output|next|new|prev|last)(?=_|$)|(?<=^[hc])[0n]$|_"
)
_TYPES = {"float": "float32", "double": "float64"}


def load_onnx(path: Path, spec: PolicySpec) -> LoadedPolicy:
    """Reads a model, with the weights that it keeps in a file beside it."""
    import onnx

    with reading(path, _REMEDY):
        content = read_bytes(path, MAX_ARCHIVE_BYTES)
        try:
            model = onnx.load_model_from_string(content)
            onnx.load_external_data_for_model(model, str(path.parent))
            Session(graph := model.SerializeToString())
        except Exception as error:  # Protobuf, onnx and its runtime each have their own types.
            raise FormatError(
                f"it is no model that runs ({shorten(describe(error), 300)})"
            ) from None
    size = sum(math.prod(tensor.dims) for tensor in model.graph.initializer)
    width = spec.batch_width or default_width(size)
    draws = any(_DRAWS.fullmatch(operator) for operator in _operators(model.graph, model.functions))
    agent = _OnnxAgent(
        graph,
        graph_device(spec.device, size),
        width,
        spec.actions == "sampled",
        masking(spec.masks, "obeyed"),
        spec.outputs or "auto",
        draws,
    )
    return LoadedPolicy(
        agent,
        {"kind": "onnx", "sha256": content_hash(graph), "actions": spec.actions}
        | {"masks": agent.masking, "outputs": agent.meaning},
        reproducibility="not reproducible" if draws else "reproducible",
        device=agent.device,
        width=width,
        uses=frozenset(["outputs", "normalizer", "device", "batch_width"]),
    )


def _operators(graph: Any, functions: Sequence[Any] = ()) -> Iterator[str]:
    for node in [*graph.node, *(node for function in functions for node in function.node)]:
        yield node.op_type
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _operators(attribute.g)


@dataclass(frozen=True, eq=False)
class _OnnxAgent(BareAgent):
    graph: bytes = field(repr=False)
    device: str
    width: int
    sampled: bool
    masking: Masking
    meaning: Meaning
    draws: bool

    def build(self, spaces: Spaces) -> Policy:
        session = Session(self.graph, self.device, optimized=True)
        makers = [
            functools.partial(_OnnxModel, self, session, spaces, view)
            for view in views(spaces.observation)
        ]
        first = next((value.shape[0] for value in session.inputs if value.shape), None)
        widths = [self.width, first if isinstance(first, int) else 1, 1]
        chooser = Chooser(spaces.action, self.sampled, self.masking)
        return tried_out(makers, spaces.observation, chooser, list(dict.fromkeys(widths)))


class _OnnxModel(Model):
    """Which input takes what is worked out at the first call, from the batch that it gets."""

    def __init__(self, agent: _OnnxAgent, session: Session, spaces: Spaces, view: View) -> None:
        self.repeats = not agent.draws
        self._session, self._view = session, view
        self._head = Head(spaces.action, agent.meaning)
        self._options = sum(choice_sizes(spaces.action))
        self._types = [np.dtype(_TYPES.get(v.type[7:-1], v.type[7:-1])) for v in session.inputs]

        inputs, outputs = session.inputs, session.outputs
        parts = getattr(spaces.observation, "spaces", ())
        self._keys = {at: v.name for at, v in enumerate(inputs) if v.name in _keys_of(parts)}
        rest = [at for at in range(len(inputs)) if at not in self._keys]
        self._masks = [at for at in rest if inputs[at].name in _MASKS]
        self._starts = [at for at in rest if inputs[at].name in _STARTS]
        rest = [at for at in rest if at not in self._masks + self._starts]
        names = [output.name for output in outputs]
        self._main = next((names.index(name) for name in OUTPUT_NAMES if name in names), None)

        # By the input: the output that it is fed from, and its axis of rows if it has one.
        self._memories: dict[int, tuple[int, int | None]] = {}
        free = [at for at in range(len(outputs)) if at != self._main]
        has_keys = bool(set(self._keys.values()) - {"action_mask"})
        for by_name in (True, False):
            for at in list(rest if by_name else rest[0 if has_keys else len(parts) or 1 :]):
                usable = free if by_name or self._main is not None else free[1:]
                twins = [o for o in usable if _are_twins(inputs[at], outputs[o], by_name)]
                if twins and (has_keys or len(rest) > 1):
                    self._memories[at] = twins[0], _row_axis(inputs[at].shape)
                    free.remove(twins[0])
                    rest.remove(at)
        if self._main is None and not free:
            raise InputError("It has no output besides its memory")
        self._main = free[0] if self._main is None else self._main
        self._plain = rest
        self.memory = [
            np.zeros([n for i, n in enumerate(inputs[at].shape) if i != axis], self._types[at])
            for at, (_, axis) in self._memories.items()
        ] + [np.ones(()) for _ in self._starts]

    def __call__(self, observations: Any, memory: Sequence[Array], masks: Array | None) -> Outputs:
        feed = {at: observations[key] for at, key in self._keys.items()}
        if self._plain:
            viewed = self._view(observations)
            parts = viewed if isinstance(viewed, tuple) else [viewed]
            if isinstance(viewed, dict) or len(parts) != len(self._plain):
                raise self._unknown_inputs(viewed)
            feed |= zip(self._plain, parts, strict=True)
        elif isinstance(viewed := self._view(observations), dict):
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
        assert self._main is not None
        chosen = self._head(outputs[self._main], rows)
        return chosen._replace(memory=kept + [np.zeros(rows) for _ in self._starts])

    def _shaped(self, at: int, values: Array) -> Array:
        """Adds an axis of one, for time or for a scalar, or drops the axis of rows."""
        declared = self._session.inputs[at].shape
        if len(declared) == values.ndim + 1:
            return values[:, None]
        return values[0] if len(declared) == values.ndim - 1 and len(values) == 1 else values

    def _unknown_inputs(self, viewed: Any) -> InputError:
        names = listing([repr(self._session.inputs[at].name) for at in self._plain], 8)
        offered = (
            f"has {listing(list(map(repr, viewed)), 8)}" if isinstance(viewed, dict) else "is one"
        )
        return InputError(
            f"It has the inputs {names}, and the observation {offered}. Export it with inputs that "
            "are named like the observation's keys, and with an output for each memory"
        )


def _keys_of(parts: Any) -> list[str]:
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
