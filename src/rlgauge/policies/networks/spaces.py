"""Whether an environment's spaces are those that a network was trained on."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces as kinds

from rlgauge.core.data.nested_arrays import holds_floats
from rlgauge.core.data.records import RunWarning
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.protocols import Space, Spaces
from rlgauge.core.text import shorten
from rlgauge.policies.networks.description import channels_last, parts_of


def masked_key(space: Space | None) -> str | None:
    """Returns the key of the observation proper, in a Dict that only adds an action mask to it."""
    keys = set(space.spaces) if isinstance(space, kinds.Dict) else set()
    return (keys - {"action_mask"}).pop() if len(keys) == 2 and "action_mask" in keys else None


def as_trained(trained: Space, offered: Space) -> Space:
    """Returns the space in which a network sees an environment's, with the channels first."""
    wanted = parts_of(trained)
    parts: Any = {
        key: wanted[key] if key in wanted and channels_last(wanted[key], part) else part
        for key, part in parts_of(offered).items()
    }
    return parts[None] if None in parts else kinds.Dict(list(parts.items()))


def example(space: Space, generator: np.random.Generator, rows: int) -> Any:
    """Returns a batch of observations of an ordinary size, in which every action is legal."""
    if isinstance(space, kinds.Dict):
        parts = {key: example(part, generator, rows) for key, part in space.spaces.items()}
        return {key: np.ones_like(v) if key == "action_mask" else v for key, v in parts.items()}
    if isinstance(space, kinds.Tuple):
        return tuple(example(part, generator, rows) for part in space.spaces)
    if isinstance(space, kinds.Box) and holds_floats(space):
        values = generator.standard_normal((rows, *space.shape))
        return np.clip(values, space.low, space.high).astype(space.dtype)
    twin = copy.deepcopy(space)
    twin.seed(int(generator.integers(2**31)))
    return np.stack([twin.sample() for _ in range(rows)])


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
    return f"it acts within {bounds_text(trained)}, and " + (
        f"the environment's bounds are {bounds_text(offered)}"
    )


def bounds_text(box: Any) -> str:
    """Writes the bounds of a Box, as in "[-2, 2]"."""
    ends = (
        f"{end.flat[0]:g}" if (end == end.flat[0]).all() else shorten(str(end.tolist()), 60)
        for end in (box.low, box.high)
    )
    return f"[{', '.join(ends)}]"


@dataclass(frozen=True)
class TrainedSpaces:
    """The spaces that a checkpoint records.

    Attributes:
        observation: What its network saw.
        action: What it acted in.
        advice: What to try when the observations do not fit.
        keeps_scale: Whether the user has said that its actions need no scaling to other bounds.
    """

    observation: Space
    action: Space
    advice: str = ""
    keeps_scale: bool = False

    def key_in(self, offered: Space | None) -> str | None:
        """Returns the part of an observation that the network takes, if the rest is a mask."""
        return None if isinstance(self.observation, kinds.Dict) else masked_key(offered)

    def check(self, spaces: Spaces) -> tuple[RunWarning, ...]:
        """Requires the same kinds and sizes, and warns of other bounds."""
        offered: Any = spaces.observation
        if offered is not None:
            key = self.key_in(offered)
            offered = as_trained(self.observation, offered[key] if key else offered)
        inputs = misfit("observations", self.observation, offered)
        outputs = misfit("actions", self.action, spaces.action)
        if inputs or outputs:
            advice = (not outputs and (self.advice or _stacking(self.observation, offered))) or (
                "Check the environment's id and version, and give the policy any wrappers that it "
                "was trained behind (`policy_wrappers`)."
            )
            both = "; ".join(filter(None, [inputs, outputs]))
            raise InputError(f"{both[0].upper()}{both[1:]}. {advice}")
        differs = other_bounds(self.action, spaces.action)
        if differs and not self.keeps_scale and bounds_text(self.action) in ("[-1, 1]", "[0, 1]"):
            limits = "(-1, 1)" if bounds_text(self.action) == "[-1, 1]" else "(0, 1)"
            raise InputError(
                f"{differs[0].upper()}{differs[1:]}, so its actions may have been scaled in "
                "training, as by RescaleAction. Set the option of the right reading:\n"
                f"- `action_range={limits}`: its actions are scaled to the bounds\n"
                "- `action_range='env'`: its actions reach the environment as they are"
            )
        return (RunWarning("env-differs", differs),) if differs else ()


def _stacking(trained: Space, offered: Space) -> str:
    wanted, given = (math.prod(space.shape or ()) for space in (trained, offered))
    if not (isinstance(trained, kinds.Box) and 1 < wanted / given <= 16) or wanted % given:
        return ""
    frames = wanted // given
    remedy = "set `frame_stack`"
    if trained.shape[0] == frames and len(trained.shape) == 2:
        wrapper = f"gymnasium.wrappers:FrameStackObservation(stack_size={frames})"
        remedy = f"give it the policy wrapper '{wrapper}'"
    return (
        f"If it was trained on a stack of {frames} frames, {remedy}. Otherwise "
        "check the environment's id and version, and the policy's wrappers (`policy_wrappers`)."
    )
