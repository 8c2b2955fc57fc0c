"""The file that `VecNormalize.save` writes, and the signs that a checkpoint needs one."""

from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from rlgauge.core.errors import InputError
from rlgauge.core.identity import content_hash, identify, plain
from rlgauge.core.protocols import Env
from rlgauge.formats.arrays import array_of, number_of
from rlgauge.formats.files import MIB, FormatError, read_bytes, reading
from rlgauge.formats.pickles import Call, attributes_of, mapping_of, read_pickle
from rlgauge.policies.network import Normalizer, Normalizers, parts_of
from rlgauge.policies.sb3.checkpoint import Checkpoint

MAX_NORMALIZER_BYTES = 256 * MIB
_CLASS = "stable_baselines3.common.vec_env.vec_normalize.VecNormalize"

Evidence = Literal["yes", "likely", "unknown", "no"]


def read_normalizers(content: bytes) -> Normalizers:
    """Returns the frozen observation statistics: none if only rewards were normalized."""
    record = read_pickle(content)
    if not (isinstance(record, Call) and record.name == _CLASS):
        asked = (
            f" but asks to run {record.name}" if isinstance(record, Call) and record.name else ""
        )
        raise FormatError(f"it holds no VecNormalize{asked} (nothing was run)")
    fields = attributes_of(record)
    if not number_of(fields.get("norm_obs")):
        return {}
    epsilon, limit = number_of(fields.get("epsilon")), number_of(fields.get("clip_obs"))
    by_key = mapping_of(fields.get("obs_rms"))
    if by_key is None:
        return {None: _normalizer(fields.get("obs_rms"), epsilon, limit)}
    # There are statistics for exactly the keys that were normalized.
    return {str(key): _normalizer(moments, epsilon, limit) for key, moments in by_key.items()}


def frozen_normalizers(live: Any) -> Normalizers:
    """Returns a copy of the statistics that a live VecNormalize has now."""
    by_key = {} if not live.norm_obs else live.obs_rms
    return {
        key: _normalizer(moments, live.epsilon, live.clip_obs)
        for key, moments in (by_key if isinstance(by_key, dict) else {None: by_key}).items()
    }


def load_normalizers(given: Any) -> tuple[Normalizers, str]:
    """Returns the statistics of a file or of a live VecNormalize, and their hash."""
    if isinstance(given, Path):
        with reading(given, "Give the file that `VecNormalize.save` wrote."):
            content = read_bytes(given, MAX_NORMALIZER_BYTES)
            return read_normalizers(content), content_hash(content)
    try:
        normalizers = frozen_normalizers(given)
    except FormatError as error:
        raise InputError(f"The VecNormalize cannot be used: {error}.") from None
    described = {str(k): plain([n.mean, n.scale, float(n.limit)]) for k, n in normalizers.items()}
    return normalizers, identify(described, None)


def _normalizer(moments: Any, epsilon: float, limit: float) -> Normalizer:
    mean, variance = (
        np.array(
            getattr(moments, key)
            if hasattr(moments, "update_from_moments")
            else array_of(attributes_of(moments).get(key)),
            np.float64,
        )
        for key in ("mean", "var")
    )
    with np.errstate(all="ignore"):
        scale = np.sqrt(variance + epsilon)
    if mean.shape != scale.shape or not (np.isfinite([mean, scale]).all() and scale.all()):
        raise FormatError("its statistics are damaged or not finite")
    if not limit > 0:
        raise FormatError(f"it clips observations at {limit}")
    return Normalizer(mean, scale, limit)


def was_normalized(checkpoint: Checkpoint) -> Evidence:
    """What the checkpoint itself shows about having been trained behind a VecNormalize.

    A model saves its last observation both as it saw it and, behind a VecNormalize, as it was.
    Off-policy models always save both, so there the two must be seen to differ in kind.
    """
    if checkpoint.data.get("_last_obs") is None or "_last_original_obs" not in checkpoint.data:
        return "unknown"
    if "buffer_size" not in checkpoint.data:
        return "no" if checkpoint.data["_last_original_obs"] is None else "yes"
    evidence: Evidence = "unknown"
    try:
        both = [checkpoint.entry(name) for name in ("_last_obs", "_last_original_obs")]
        for key, space in parts_of(checkpoint.observation_space).items():
            if isinstance(space, spaces.Box):
                seen, raw = (
                    array_of(o if key is None else (mapping_of(o) or {})[key]) for o in both
                )
                if seen.dtype != raw.dtype:
                    return "yes"
                if _within(raw, space) and not _within(seen, space):
                    evidence = "likely"
    except (FormatError, LookupError, ValueError):
        pass  # These entries are no more than hints.
    return evidence


def _within(values: Any, box: spaces.Box) -> bool:
    return bool(((box.low <= values) & (values <= box.high)).all())


class Normalize(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Normalizes step by step, where that cannot be done for a whole batch before the network."""

    def __init__(self, env: Env, normalizers: Normalizers) -> None:
        super().__init__(env)
        self._normalizers, self._parts = normalizers, parts_of(env.observation_space)
        parts: Any = dict(self._parts)
        for key, normalizer in normalizers.items():
            shape = normalizer.mean.shape
            if getattr(parts.get(key), "shape", None) != shape:
                raise InputError(
                    f"Its normalizer takes {key or 'observations'} of the shape {shape}, and the "
                    f"environment's are {env.observation_space}. Check its id and version."
                )
            parts[key] = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.observation_space = parts[None] if None in parts else spaces.Dict(list(parts.items()))

    def observation(self, observation: Any) -> Any:
        """Returns the normalized observation."""
        if None in self._normalizers:
            return self._part(None, observation)
        return {**observation, **{k: self._part(k, observation[k]) for k in self._normalizers}}

    def _part(self, key: str | None, value: Any) -> Any:
        return self._normalizers[key](np.asarray(value, self._parts[key].dtype))
