"""The three places where environments say which actions are legal."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgauge.core.data.nested_arrays import as_numpy
from rlgauge.core.errors import InputError
from rlgauge.environments.legacy import layers

#: The key in an observation or an info, and the method that sb3-contrib looks for.
MASK_KEY, _METHOD = "action_mask", "action_masks"


def mask_method(env: object) -> Callable[[], Any] | None:
    """Returns a function that asks the outermost layer that has `action_masks`."""
    for layer in layers(env):
        # Not `hasattr`, since gym's wrappers warn as they pass a name on.
        if hasattr(type(layer), _METHOD) or _METHOD in getattr(layer, "__dict__", ()):
            found = getattr(layer, _METHOD)
            return found if callable(found) else functools.partial(getattr, layer, _METHOD)
    return None


def read_mask(
    method: Callable[[], Any] | None, observation: object, info: object
) -> NDArray[np.bool_] | None:
    """Returns the mask as one vector, or None if there is none."""
    if method:
        mask = method()
    elif isinstance(observation, dict) and MASK_KEY in observation:
        mask = observation[MASK_KEY]
    else:
        mask = info.get(MASK_KEY) if isinstance(info, Mapping) else None
    if mask is None:
        return None
    if isinstance(mask, tuple | list) and len(mask) and np.ndim(mask[0]):
        mask = np.concatenate([np.ravel(part) for part in mask])
    flat = np.ravel(as_numpy(mask))
    if flat.dtype != bool and not ((flat == 0) | (flat == 1)).all():
        raise InputError("The action mask must hold 1 for each legal action and 0 for the others")
    return flat.astype(bool)
