"""Do two live instances disturb each other?"""

from rlgauge.environments.probes.attributes import has_changed, values_held
from rlgauge.environments.probes.instance import ProbeEpisode, ProbeInstance

_STEPS_AHEAD = 3


def changes_its_values(instance: ProbeInstance, other: ProbeInstance, seed: int) -> bool:
    """Whether another instance's reset and step change anything that a running episode holds."""
    instance.play(seed, _STEPS_AHEAD)
    before = values_held(instance.env)
    other.play(seed + 1, 1)
    after = values_held(instance.env)
    return any(
        has_changed(value, after[path]) and not _is_a_tally(value, after[path])
        for path, value in before.items()
        if path in after
    )


def _is_a_tally(before: object, after: object) -> bool:
    """A count of all resets or steps only rises. An episode's own count would have fallen."""
    return type(before) is int and type(after) is int and after > before


def play_beside(
    instance: ProbeInstance, other: ProbeInstance, seed: int, steps: int
) -> ProbeEpisode:
    """Plays an episode while another instance plays too."""
    instance.reset(seed)
    other.play(seed + 1, 1)
    for _ in range(steps):
        instance.step()
        other.step()
    return instance.so_far()
