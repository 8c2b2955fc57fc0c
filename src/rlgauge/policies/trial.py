"""Tries out someone else's network, to find how it is to be called and how it may be batched."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as kinds

from rlgauge.core.errors import InputError, describe
from rlgauge.core.global_state import RandomState, preserved_random_state, seed_global_generators
from rlgauge.core.protocols import Batching, Policy, Space
from rlgauge.core.records import RunWarning
from rlgauge.core.structures import is_image, mapped
from rlgauge.core.text import shorten
from rlgauge.policies.agents import entered
from rlgauge.policies.choosing import Chooser, Outputs
from rlgauge.policies.distributions import Gaussian, Given
from rlgauge.policies.fit import example, masked_key, outline
from rlgauge.policies.fixed_rows import FixedRows
from rlgauge.policies.model_policy import Model, ModelPolicy
from rlgauge.policies.network import choices_of, one_hot, parts_of

View = Callable[[Any], Any]
_MIXES = RunWarning(
    "rows-dependent",
    "its rows depend on one another, as under a batch norm without running statistics, so it gets "
    "one at a time. It may have acted otherwise in the batches of training",
)


def views(space: Space | None) -> Iterator[View]:
    """Yields the forms in which a network may want a batch, starting with the environment's own."""
    yield lambda batch: batch
    if space is None:
        return
    if any(map(is_image, parts_of(space).values())):
        yield lambda batch: mapped(_channels_first, batch)
    if isinstance(space, kinds.Discrete | kinds.MultiDiscrete):
        yield lambda batch: one_hot(
            (batch - space.start).reshape(len(batch), -1), choices_of(space)
        )
    if key := masked_key(space):
        for view in views(parts_of(space)[key]):
            yield lambda batch, view=view: view(batch[key])  # type: ignore[misc]


def _channels_first(values: Any) -> Any:
    is_pixels = values.ndim == 4 and values.dtype == np.uint8
    return np.ascontiguousarray(values.transpose(0, 3, 1, 2)) if is_pixels else values


def tried_out(
    makers: Sequence[Callable[[], Model]],
    space: Space | None,
    chooser: Chooser,
    widths: Sequence[int],
    remembers: bool = False,
) -> Policy:
    """Returns the policy of the first model, at the first width, that runs on example inputs.

    Nothing here is timed or unseeded, so every worker comes to the same answer.

    Args:
        makers: Each makes the model with another way of calling the network.
        space: The observations. Without it there is nothing to try.
        chooser: Picks the actions.
        widths: The sizes of batch to try.
        remembers: Whether the model keeps an episode's memory inside.
    """
    if space is None:
        return ModelPolicy(makers[0](), None, chooser, "opaque")
    faults: list[Exception] = []
    mixes = False
    with preserved_random_state(), np.errstate(all="ignore"):
        for width, make in itertools.product([1] if remembers else widths, makers):
            try:
                with entered(model := make()):
                    found = _Trial(model, space, width).batching(remembers)
            except _HiddenStateError:
                raise
            except Exception as error:
                faults.append(error)
                continue
            mixes = mixes or found is None
            if found is None or (found[0] == "opaque" and width > 1 and 1 in widths):
                continue
            doubts = _doubts(*found, chooser, remembers) + [_MIXES] * mixes
            policy = ModelPolicy(model, space, chooser, found[0], doubts)
            policy.outputs = found[1].center[0].size
            return policy if found[0] == "opaque" else FixedRows(policy, width)
    if not faults:
        raise InputError("Its rows depend on one another. Export it in evaluation mode.")
    if ours := [fault for fault in faults if isinstance(fault, InputError)]:
        raise InputError(f"{str(ours[0]).removesuffix('.')}.")
    raise InputError(
        f"On a batch of {outline(space)} observations it raises {shorten(describe(faults[0]), 400)}"
        "\nCheck the environment, and give it any wrappers that it was trained behind "
        "(`policy_wrappers`). Or give a function from one observation to one action."
    ) from faults[0]


class _HiddenStateError(InputError):
    pass


class _Trial:
    def __init__(self, model: Model, space: Space, width: int) -> None:
        self._model, self._width = model, width
        self._examples = example(space, np.random.default_rng(0), 2 * width)

    def batching(self, remembers: bool) -> tuple[Batching, Outputs] | None:
        """Returns how the model may be batched at this width, if at all, and its outputs."""
        seed_global_generators(0)
        before = RandomState.capture()
        rows = np.arange(self._width)
        first = self._run(rows)
        if remembers or before.has_moved():
            return "opaque", first
        if self._model.repeats:
            if self._width > 1:
                others = self._run(np.where(rows == 0, 0, rows + self._width))
                if first.center[0].tobytes() != others.center[0].tobytes():
                    return None
            if first.center.tobytes() != self._run(rows).center.tobytes():
                raise _HiddenStateError(
                    "It answers the same observations differently, so it keeps a memory or draws "
                    "from a generator of its own. Give it a `reset(seed)` method that clears that."
                )
        return "sensitive", first

    def _run(self, rows: Any) -> Outputs:
        model = self._model
        model.begin(0)
        memory = [np.stack([part] * len(rows)) for part in model.memory]
        outputs = model(mapped(lambda part: part[rows], self._examples), memory, None)
        return outputs._replace(center=np.array(outputs.center))


def _doubts(
    batching: Batching, seen: Outputs, chooser: Chooser, remembers: bool
) -> list[RunWarning]:
    kind = seen.distribution
    is_given = isinstance(kind, Given) or (isinstance(kind, Gaussian) and seen.spread is None)
    draws = batching == "opaque" and not remembers
    if draws and not chooser.sampled:
        message = (
            "it draws random numbers although its actions are to be greedy, so they are not. It "
            "may sample by itself, or have been traced or exported in training mode"
        )
        return [RunWarning("greedy-draws", message)]
    if is_given and chooser.sampled and not draws:
        message = "it returns actions rather than logits or a distribution, so none are sampled"
        return [RunWarning("nothing-to-sample", message)]
    return []
