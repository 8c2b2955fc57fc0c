"""Do two live instances disturb each other?"""

import itertools
import types
from collections import deque
from typing import Any

import gymnasium
import numpy as np

from rlgauge.core.structures import checksum
from rlgauge.environments.probes.playing import Play, Player

#: The search for what an instance holds ends after so many objects, and items of each.
_MOST_OBJECTS, _MOST_ITEMS, _MOST_NUMBERS = 400, 48, 2**14
_CODE = (types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType)
#: An engine gives each episode its own spaces, and logging is no part of an episode.
_LEFT_ALONE = (*_CODE, type, gymnasium.Space, gymnasium.envs.registration.EnvSpec)
_LEFT_PACKAGES = ("logging", "threading", "multiprocessing", "gymnasium.core", "builtins")


def disturbance(player: Player, other: Player, seed: int, steps: int) -> tuple[Play, bool]:
    """Plays an episode while another instance plays too.

    Returns:
        What it showed, and whether the other's turns changed anything that it holds.
    """
    player.reset(seed)
    before = _holdings(player.env)
    other.reset(seed + 1)
    other.step()
    after = _holdings(player.env)
    is_changed = any(_differs(value, after[key]) for key, value in before.items() if key in after)
    for _ in range(steps):
        player.step()
        other.step()
    return player.so_far(), is_changed


def _differs(before: Any, after: Any) -> bool:
    """A list that has only grown is a log."""
    return bool(before != (after[: len(before)] if isinstance(before, list) else after))


def _holdings(env: Any) -> dict[tuple[int, Any], Any]:
    """Returns the values that can be reached from an instance or its classes, by their places."""
    found: dict[tuple[int, Any], Any] = {}
    seen, waiting = {id(env)}, deque([env])
    while waiting and len(seen) < _MOST_OBJECTS:
        holder = waiting.popleft()
        if isinstance(holder, np.ndarray):
            found[id(holder), None] = checksum(holder.flat[:_MOST_NUMBERS])
        elif isinstance(holder, np.random.Generator):
            found[id(holder), None] = repr(holder.bit_generator.state)
        elif isinstance(holder, list | deque):
            items = itertools.islice(holder, _MOST_ITEMS)
            found[id(holder), None] = [checksum(i) if np.isscalar(i) else id(i) for i in items]
        for name, value in _parts(holder):
            if np.isscalar(value) and not isinstance(holder, list | deque):
                found[id(holder), name] = checksum(value)
            elif id(value) not in seen and not isinstance(value, _LEFT_ALONE):
                seen.add(id(value))
                waiting.append(value)
    return found


def _parts(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, dict | list | tuple | deque):
        items = holder.items() if isinstance(holder, dict) else enumerate(holder)
        return list(itertools.islice(items, _MOST_ITEMS))
    if _module_of(type(holder)).startswith(_LEFT_PACKAGES):
        return []
    # A whole number of the class is nearly always a count of its instances or their steps.
    of_classes = {
        name: value
        for kind in reversed(type(holder).__mro__)
        if not _module_of(kind).startswith(("gymnasium.", "builtins", "typing", "numpy"))
        for name, value in vars(kind).items()
        if not name.startswith(("__", "_abc")) and type(value) is not int
        if not hasattr(type(value), "__get__")
    }
    return list((of_classes | getattr(holder, "__dict__", {})).items())


def _module_of(kind: type) -> str:
    return str(getattr(kind, "__module__", ""))  # SWIG's types have none.
