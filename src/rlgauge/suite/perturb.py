"""The settings of a robustness condition."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, WithJsonSchema

from rlgauge.suite.fields import Keywords, Settings, Whole


def _sizes(value: Any) -> float | list[float]:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, int | float) and 0 <= item < float("inf") for item in items):
        raise ValueError(f"It should be a number from 0 up, or a list of them, not {value!r}.")
    return list(map(float, items)) if items is value else float(value)


_SIZE = {"type": "number", "minimum": 0}
Sizes = Annotated[
    Any,
    AfterValidator(_sizes),
    WithJsonSchema({"anyOf": [_SIZE, {"type": "array", "items": _SIZE}]}),
]


class Perturb(Settings):
    """Changes to an environment that test a policy's robustness."""

    observation_noise: Sizes = 0.0
    """The standard deviation of normal noise on observations: one, or one for each entry."""

    action_noise: Sizes = 0.0
    """The same for Box actions, which are then clipped. For discrete actions, the chance that a
    uniformly random one is taken instead."""

    action_delay: Annotated[Whole, Field(ge=0)] = 0
    """The steps until an action takes effect. Before the first does, the action nearest to zero
    is taken."""

    sticky_actions: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The chance that the action last taken is repeated instead."""

    set: Keywords = {}
    """New values for attributes of the environment, by path."""

    scale: dict[str, float] = {}
    """Factors for attributes of the environment, by path."""

    def under(self, other: "Perturb") -> "Perturb":
        """Returns these settings with those that another gives laid over them."""
        paths = {"set": self.set | other.set, "scale": self.scale | other.scale}
        return self.model_copy(update=other.model_dump(exclude_unset=True) | paths)

    def changes(self) -> dict[str, Any]:
        """Returns the settings that have any effect."""
        return {name: value for name, value in self if value}
