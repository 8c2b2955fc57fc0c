"""Do two live instances disturb each other?"""

from typing import Any

from rlgauge.environments.probes.attributes import has_changed, values_held
from rlgauge.environments.probes.playing import Play, Player

_STEPS_AHEAD = 3


def changes_its_values(player: Player, other: Player, seed: int) -> bool:
    """Whether another instance's reset and step change anything that a running episode holds."""
    player.play(seed, _STEPS_AHEAD)
    before = values_held(player.env)
    other.play(seed + 1, 1)
    after = values_held(player.env)
    return any(
        has_changed(value, after[path]) and not _is_a_tally(value, after[path])
        for path, value in before.items()
        if path in after
    )


def _is_a_tally(before: Any, after: Any) -> bool:
    """A count of all resets or steps only rises. An episode's own count would have fallen."""
    return type(before) is int and type(after) is int and after > before


def play_beside(player: Player, other: Player, seed: int, steps: int) -> Play:
    """Plays an episode while another instance plays too."""
    player.reset(seed)
    other.play(seed + 1, 1)
    for _ in range(steps):
        player.step()
        other.step()
    return player.so_far()
