"""SuperSuit's vectors, whose slots are the agents of a game.

Those slots are no episodes of their own: each needs the others to play, and their returns go
together. So the game itself is evaluated, with the policy in every seat.
"""

from typing import Any

from rlgauge.core.errors import InputError
from rlgauge.core.text import listing

_HARMLESS = ("SB3VecEnvWrapper", "VecMonitor", "VecCheckNan", "VecTransposeImage")


def _layers(env: object) -> list[Any]:
    found = [env]
    while (inner := getattr(found[-1], "__dict__", {}).get("venv")) is not None:
        found.append(inner)
    return found


def is_supersuits(env: object) -> bool:
    """Whether an object is one of SuperSuit's vectors, perhaps under SB3's wrappers."""
    return type(_layers(env)[-1]).__module__.startswith("supersuit.vector.")


def shared_game(env: object) -> Any:
    """Returns the first game, or Gymnasium environment, that such a vector holds."""
    *wrappers, base = _layers(env)
    if names := [type(w).__name__ for w in wrappers if type(w).__name__ not in _HARMLESS]:
        raise InputError(
            f"SuperSuit's vector is under {listing(names)}, which cannot be applied to each agent. "
            "Give it without that. An SB3 model brings its own normalizer and frame stack."
        )
    own = vars(base)
    held = own.get("par_env") or own.get("gym_env") or next(iter(own.get("vec_envs", ())), None)
    if held is None:
        raise InputError(
            "The games of this SuperSuit vector are in other processes. Give a function that makes "
            "the PettingZoo environment itself, or make the vector with num_cpus=0."
        )
    return held
