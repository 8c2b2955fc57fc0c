"""Does something go round with the resets that the first steps hardly show, such as a goal?"""

import itertools
from collections.abc import Callable
from contextlib import closing
from typing import Any

from rlgauge.environments.probes.attributes import has_changed, values_held
from rlgauge.environments.probes.instance import ProbeEpisode, ProbeInstance, are_alike

#: A goal may change only every few resets, and may be paid only at the end of an episode.
_RESETS, _STEPS = 32, 256
_MOST_CANDIDATES = 3


def changes_with_resets(instance: ProbeInstance, seed: int) -> bool:
    """Whether a further reset with the latest seed leaves an instance holding other values."""
    before = values_held(instance.env)
    instance.reset(seed)
    after = values_held(instance.env)
    return any(has_changed(value, after.get(path, value)) for path, value in before.items())


def hidden_turn(seed: int, new: Callable[[int], ProbeInstance]) -> int | None:
    """Returns a number of resets after which every instance gives one seed another episode."""
    candidates = _turns_with_other_values(seed, new)[:_MOST_CANDIDATES]
    first = _episode_after(0, seed, seed, new) if candidates else None
    for turn in candidates:
        later = _episode_after(turn, seed, seed, new)
        if first and not later.is_alike(first):
            return turn if later.is_alike(_episode_after(turn, seed + 1, seed, new)) else None
    return None


def _turns_with_other_values(seed: int, new: Callable[[int], ProbeInstance]) -> list[int]:
    """Returns the resets that gave another start, or another value that is no mere count."""
    starts, held = [], []
    with closing(new(seed)) as instance:
        for play in instance.sequence([seed] * _RESETS, 0):
            starts.append(play.start)
            held.append(values_held(instance.env))
    paths = [path for path in held[0] if all(path in values for values in held)]
    turning = [path for path in paths if _turns_back([values[path] for values in held])]
    # A start that changes at once has been judged already.
    is_slow = len(starts) > 1 and are_alike(*starts[:2])
    return [
        turn
        for turn in range(1, len(held))
        if (is_slow and not are_alike(starts[turn], starts[turn - 1]))
        or any(has_changed(held[turn - 1][path], held[turn][path]) for path in turning)
    ]


def _turns_back(values: list[Any]) -> bool:
    pairs = list(itertools.pairwise(values))
    if any(isinstance(value, str | list) for value in values):
        return any(has_changed(*pair) for pair in pairs)
    return any(a < b for a, b in pairs) and any(a > b for a, b in pairs)


def _episode_after(
    resets: int, their_seed: int, seed: int, new: Callable[[int], ProbeInstance]
) -> ProbeEpisode:
    with closing(new(their_seed)) as instance:
        for _ in range(resets):
            instance.reset(their_seed)
        return instance.play(seed, _STEPS)
