"""Whether a policy's inputs and actions are where they should be."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces as kinds

from rlgauge.core.data.records import RunWarning
from rlgauge.core.interfaces.agents import FittedAgent
from rlgauge.core.interfaces.protocols import Policy, Space
from rlgauge.core.text import counted, listing, shorten
from rlgauge.environments.vectors.base import tapped
from rlgauge.policies.inference.fixed_batch import without_padding
from rlgauge.policies.networks.description import Normalizer
from rlgauge.policies.networks.distributions import Gaussian
from rlgauge.policies.protocol import LoadedPolicy

#: In training an input was at a limit of L deviations for 1 / L^2 of the steps at most (Chebyshev's
#: inequality). It is stuck if it is there this many times as often.
_STUCK = 5
#: An input that stays z deviations from its mean was elsewhere for z^2 / (1 + z^2) of training at
#: least (Cantelli's inequality). So a contact that is merely rare does not count as dead.
_DEAD_DEVIATIONS, _LEAST_DEAD = 0.3, 3
_LEAST_STEPS = 20


class RangeMonitor:
    """Collects what passes through a policy's normalizers, and what its network asks for."""

    def __init__(self, loaded: LoadedPolicy, fitted: FittedAgent, policy: Policy) -> None:
        self._seen: dict[Normalizer, list[Any]] = {each: [] for each in loaded.normalizers}
        # A checkpoint was clipped in training too. Of a bare network that is not known.
        self._chooser = fitted.is_inferred and getattr(without_padding(policy)[0], "chooser", None)
        self._clipped: list[Any] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Collects during the block."""
        with ExitStack() as stack:
            for normalizer, seen in self._seen.items():
                normalizer.listeners.append(seen.append)
                stack.callback(normalizer.listeners.remove, seen.append)
            if self._chooser:
                stack.enter_context(tapped(self._chooser, "choose", self._on_choice))
            yield

    def _on_choice(self, args: Any, actions: Any) -> None:
        outputs, states, _ = args
        kind = outputs.distribution
        if isinstance(kind, Gaussian) and kind.spread == "none" and not kind.squashed:
            live = [state is not None for state in states]
            beyond = outputs.center.reshape(actions.shape) != actions
            self._clipped += list(beyond[live].reshape(sum(live), -1).any(axis=1))

    def about_inputs(self) -> Iterator[RunWarning]:
        """Yields the signs that the environment is not the one of the statistics."""
        for normalizer, seen in self._seen.items():
            size = normalizer.mean.size
            values = np.concatenate(
                [np.zeros((0, size)), *(part.reshape(-1, size) for part in seen)]
            )
            if len(values) < _LEAST_STEPS:
                continue
            shares = (abs(values) >= np.float32(normalizer.limit)).mean(axis=0)
            is_stuck = (shares > 0) & (shares >= min(0.9, _STUCK / normalizer.limit**2))
            if len(stuck := np.flatnonzero(is_stuck)):
                yield RunWarning(
                    "inputs-at-limit",
                    f"{_inputs(stuck, size)} at the normalizer's limit of {normalizer.limit:g} for "
                    f"up to {shares.max():.0%} of the steps, so the policy sees what it never saw "
                    "in training. Check the environment's version and arguments, and that the "
                    "normalizer is this checkpoint's.",
                )
            is_still = (np.ptp(values, axis=0) == 0) & (shares == 0)
            dead = np.flatnonzero(is_still & (abs(values[0]) > _DEAD_DEVIATIONS))
            if len(dead) >= min(_LEAST_DEAD, size):
                yield RunWarning(
                    "inputs-constant",
                    f"{_inputs(dead, size)} constant, although the normalizer shows that they "
                    "varied in training. Check the environment's arguments, and any padding.",
                )

    def about_actions(self, actions: Sequence[Any], space: Space | None) -> Iterator[RunWarning]:
        """Yields the signs that actions are on another scale than the environment's."""
        if outside := [action for action in actions if _is_outside(action, space)]:
            yield RunWarning(
                "actions-out-of-range",
                f"{len(outside) / len(actions):.0%} of the actions are outside {space}, such as "
                f"{shorten(str(outside[0]), 80)}. They reach the environment as they are. Clip or "
                "rescale them as was done in training.",
            )
        elif self._clipped and (share := np.mean(self._clipped)) > 0.5:
            yield RunWarning(
                "actions-out-of-range",
                f"{share:.0%} of the network's actions are outside {space}, and are clipped. If in "
                "training they were squashed by tanh or rescaled, add that to the network.",
            )


def _inputs(positions: Any, size: int) -> str:
    which, verb = listing(list(map(str, positions)), 6), "is" if len(positions) == 1 else "are"
    return f"{len(positions):,} of {counted(size, 'input')} ({which}) {verb}"


def _is_outside(action: object, space: Space | None) -> bool:
    if isinstance(space, kinds.Dict) and isinstance(action, dict):
        return any(_is_outside(part, space.spaces.get(key)) for key, part in action.items())
    if isinstance(space, kinds.Box):  # Its own test also minds the type, and the last bit.
        slack = 1e-6 * (1 + np.minimum(abs(space.low), abs(space.high)))
        return bool(np.any((action < space.low - slack) | (action > space.high + slack)))
    return space is not None and not space.contains(action)
