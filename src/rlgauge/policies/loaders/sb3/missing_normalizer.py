"""The signs that a model was trained on normalized observations.

A model keeps its last observation as its network saw it, and another under `_last_original_obs`.
Behind a VecNormalize that is the same one before normalizing. Otherwise an on-policy model has
none, and an off-policy model has the observation of the step before.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from rlgauge.core.data.nested_arrays import holds_floats
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.agents import FitContext
from rlgauge.core.interfaces.protocols import Space
from rlgauge.formats.arrays import array_of
from rlgauge.formats.files import FormatError
from rlgauge.formats.pickles import mapping_of
from rlgauge.policies.loaders.sb3.checkpoint import Checkpoint
from rlgauge.policies.networks.description import parts_of
from rlgauge.policies.networks.distributions import Array

Evidence = Literal["yes", "likely", "unknown", "no"]
REMEDY = "Name the file with `normalizer`, or set that to none if the observations were left raw."

#: A saved observation is compared with this many real episodes of this many steps.
_EPISODES, _STEPS = 8, 10
#: An input is out of place if it is this many times further off than any in those episodes.
_FAR = 4.0


@dataclass(frozen=True, eq=False)
class LastObservations:
    """What a model has kept of the end of its training.

    Attributes:
        seen: By the key of each Box of floats, what its network saw, of shape [environments, N].
        original: Likewise, its `_last_original_obs`.
        has_original: Whether it has one at all, or None if its version of SB3 kept none.
        has_seen: False if it never ran, or was loaded with an environment, which clears `seen`.
        is_off_policy: Whether it has a replay buffer.
        space: What it was trained on.
    """

    seen: Mapping[str | None, Array]
    original: Mapping[str | None, Array]
    has_original: bool | None
    has_seen: bool
    is_off_policy: bool
    space: Space

    @classmethod
    def of_checkpoint(cls, checkpoint: Checkpoint) -> "LastObservations":
        """Reads them from a zip. They are no more than hints, so damaged ones are left out."""
        data, space = checkpoint.data, checkpoint.observation_space

        def arrays(name: str) -> dict[str | None, Array]:
            try:
                entry = checkpoint.entry(name)
                parts = mapping_of(entry) or {None: entry}
                return _float_parts({key: array_of(part) for key, part in parts.items()}, space)
            except (FormatError, ValueError):
                return {}

        original = "_last_original_obs"
        has_original = data[original] is not None if original in data else None
        has_seen = data.get("_last_obs") is not None
        return cls(
            arrays("_last_obs"),
            arrays(original),
            has_original,
            has_seen,
            "buffer_size" in data,
            space,
        )

    @classmethod
    def of_model(cls, model: Any) -> "LastObservations":
        """Takes them from a live model."""
        space = model.observation_space
        seen, original = (
            getattr(model, name, None) for name in ("_last_obs", "_last_original_obs")
        )
        parts = (
            _float_parts(o if isinstance(o, dict) else {None: o}, space) for o in (seen, original)
        )
        return cls(
            next(parts),
            next(parts),
            original is not None,
            seen is not None,
            hasattr(model, "buffer_size"),
            space,
        )

    def evidence(self) -> Evidence:
        """Says what they show by themselves about a VecNormalize."""
        if not self.is_off_policy:
            if self.has_original:
                return "yes"
            return "no" if self.has_seen and self.has_original is not None else "unknown"
        found: Evidence = "unknown"
        for key in self.seen.keys() & self.original.keys():
            seen, original, box = self.seen[key], self.original[key], parts_of(self.space)[key]
            if seen.dtype != original.dtype:
                return "yes"
            if _is_possible(original, original, box) and not _is_possible(seen, original, box):
                found = "likely"
        return found

    def require_raw(self, context: FitContext) -> None:
        """Raises InputError if they are unlike anything that an environment shows."""
        offered = context.spaces.observation
        if not context.layers or offered is None:  # A log's spaces are only inferred.
            return
        for key, seen in self.seen.items():
            trained: Any = parts_of(self.space)[key]
            box: Any = parts_of(offered).get(key)
            if not isinstance(box, spaces.Box) or box.shape != trained.shape:
                continue
            if _has_lost_its_bounds(trained, box) and _is_foreign(seen, box, _real(context, key)):
                raise InputError(
                    "Its observations have no bounds and its last one is none of this "
                    "environment's, so it was probably trained behind Gymnasium's "
                    "NormalizeObservation, whose statistics a model does not hold. Give that "
                    "wrapper's `obs_rms` as `normalizer`, "
                    "or set that to none if the observations were left raw."
                )
            original = self.original.get(key)
            if (
                original is not None
                and self.is_off_policy
                and _is_no_step(seen, original, _real(context, key))
            ):
                raise InputError(
                    "Its last observation is neither a start of this environment nor one step from "
                    "the raw one that it also saved, so it was probably trained behind a "
                    f"VecNormalize, and no normalizer was found. {REMEDY}"
                )


def _float_parts(parts: Mapping[Any, Any], space: Space) -> dict[str | None, Array]:
    boxes = {
        k: b for k, b in parts_of(space).items() if isinstance(b, spaces.Box) and holds_floats(b)
    }
    return {
        key: np.array(part).reshape(len(part), -1)
        for key, part in parts.items()
        if key in boxes and np.ndim(part) and len(part) and np.shape(part)[1:] == boxes[key].shape
    }


def _is_possible(values: Array, real: Array, box: Any) -> bool:
    """Whether values keep to a space's bounds, and to the cosines and sines of some real ones."""
    low, high = box.low.ravel(), box.high.ravel()

    def on_circle(rows: Array) -> Array:
        return np.asarray((abs(np.hypot(rows[:, :-1], rows[:, 1:]) - 1) < 1e-6).all(axis=0))

    is_unit = (low == -1) & (high == 1) & (real % 1 != 0).any(axis=0)
    are_angles = is_unit[:-1] & is_unit[1:] & on_circle(real)
    return bool(((low <= values) & (values <= high)).all() and on_circle(values)[are_angles].all())


def _real(context: FitContext, key: str | None) -> list[Array]:
    """Returns real episodes, each of shape [T, N]."""
    return [
        np.array(
            [np.ravel(s.observation if key is None else s.observation[key]) for s in episode], float
        )
        for episode in context.episodes(_EPISODES, _STEPS)
    ]


def _has_lost_its_bounds(trained: spaces.Box, offered: spaces.Box) -> bool:
    """NormalizeObservation declares float32 without bounds, whatever the environment has."""
    is_open = trained.dtype == np.float32 and not np.isfinite([trained.low, trained.high]).any()
    return bool(is_open) and bool(
        offered.dtype != np.float32 or np.isfinite([offered.low, offered.high]).any()
    )


def _is_foreign(seen: Array, box: spaces.Box, episodes: list[Array]) -> bool:
    if not episodes:
        return False
    real = np.concatenate(episodes)
    if box.dtype == np.float64 or not _is_possible(seen, real, box):
        return True
    is_far = abs(seen - real.mean(axis=0)) > _FAR * np.ptp(real, axis=0)
    return bool(is_far.mean() > 2 / 3)


def _is_no_step(seen: Array, original: Array, episodes: list[Array]) -> bool:
    """Whether a third of an observation is far from a start, and from a step after another."""
    moves = [np.diff(episode, axis=0) for episode in episodes if len(episode) > 1]
    if len(episodes) < _EPISODES or seen.shape != original.shape:
        return False
    starts = np.array([episode[0] for episode in episodes])
    step = abs(np.concatenate(moves)).max(axis=0) if moves else np.ptp(starts, axis=0)
    if not (varies := step > 0).any():
        return False
    # A trained policy goes where random actions do not, and may move as much faster there.
    real = np.concatenate(episodes)
    away = abs(original - real.mean(axis=0))[:, varies] / np.ptp(real, axis=0)[varies]
    pace = np.maximum(1, away.max(axis=1, keepdims=True))
    no_step = abs(seen - original) > _FAR * step * pace + abs(original) / 4
    no_start = abs(seen - starts.mean(axis=0)) > _FAR * np.ptp(starts, axis=0) + step
    shares = np.minimum(no_step[:, varies].mean(axis=1), no_start[:, varies].mean(axis=1))
    return bool(np.median(shares) >= 1 / 3)
