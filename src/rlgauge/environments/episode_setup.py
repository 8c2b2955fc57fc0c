"""What an instance is given for the length of one episode."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rlgauge.core.interfaces.protocols import Env
from rlgauge.core.randomness.seeds import stream_seed
from rlgauge.environments.legacy import layers
from rlgauge.environments.vectors.base import frozen


@contextmanager
def as_for_episode(env: Env, seed: int) -> Iterator[None]:
    """Seeds an instance's spaces, and freezes its normalizers."""
    restore = _seed_spaces(env, seed)
    try:
        with frozen(list(layers(env))):
            yield
    finally:
        restore()


def _seed_spaces(wrapped: Env, seed: int) -> Callable[[], None]:
    """Seeds what `reset(seed=)` does not reach: the generators behind `space.sample()`.

    The instance gets copies for the episode, since a space may belong to its class or its caller.
    Returns a function that puts the originals back.
    """
    *_, env = layers(wrapped)
    own: dict[str, Any] = getattr(env, "__dict__", {})
    originals: dict[str, Any] = {}
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if not callable(getattr(space, "seed", None)):
            continue
        nested = hasattr(space, "spaces") or hasattr(space, "feature_space")
        twin: Any = copy.deepcopy(space) if nested else copy.copy(space)
        twin.seed(stream_seed(seed, name) % 2**31)
        originals[name] = own.get(name)
        own[name] = twin

    def restore() -> None:
        for name, space in originals.items():
            own[name] = space
            if space is None:  # It was the class's.
                del own[name]

    return restore
