"""Whether an environment's spaces are those that a network was trained on."""

from typing import Any

import numpy as np
from gymnasium import spaces as kinds

from rlgauge.core.protocols import Space
from rlgauge.core.text import shorten


def outline(space: Space | None) -> str:
    """Returns a space's kind and size, without the bounds and types that often drift."""
    if isinstance(space, kinds.Dict):
        parts = (f"{key}: {outline(part)}" for key, part in sorted(space.spaces.items(), key=str))
        return f"Dict({', '.join(parts)})"
    if isinstance(space, kinds.Tuple):
        return f"Tuple({', '.join(map(outline, space.spaces))})"
    if isinstance(space, kinds.Discrete):
        return f"Discrete({space.n})"
    if isinstance(space, kinds.MultiDiscrete):
        return f"MultiDiscrete({space.nvec.tolist()})"
    if isinstance(space, kinds.Box):
        return f"Box{space.shape}"
    if isinstance(space, kinds.MultiBinary):
        return f"MultiBinary{space.shape}"
    return str(space)


def misfit(role: str, trained: Space, offered: Space | None) -> str | None:
    """Says how two spaces differ in kind or size. An undeclared space is taken on trust."""
    if offered is None or outline(trained) == outline(offered):
        return None
    return (
        f"its {role} are {shorten(outline(trained))}, and the environment's are "
        f"{shorten(outline(offered))}"
    )


def other_bounds(trained: Space, offered: Space | None) -> str | None:
    """Says how two action spaces of one shape differ in their bounds."""
    if not (isinstance(trained, kinds.Box) and isinstance(offered, kinds.Box)):
        return None
    if np.allclose([trained.low, trained.high], [offered.low, offered.high], rtol=1e-5):
        return None
    return f"it acts within {_bounds(trained)}, and the environment's bounds are {_bounds(offered)}"


def _bounds(box: Any) -> str:
    ends = (
        f"{end.flat[0]:g}" if (end == end.flat[0]).all() else shorten(str(end.tolist()), 60)
        for end in (box.low, box.high)
    )
    return f"[{', '.join(ends)}]"
