"""What our tests have shown about Gymnasium's own environments.

tests/environments/test_families.py holds each entry to its claim.
"""

from gymnasium.envs.registration import EnvSpec

_MUJOCO = ("Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d")

#: A seeded `reset` erases all that came before, so one instance can serve many episodes.
CLEAN = frozenset(
    [
        *("Acrobot-v1", "CartPole-v0", "CartPole-v1", "Pendulum-v1"),
        *("MountainCar-v0", "MountainCarContinuous-v0"),
        *("LunarLander-v3", "LunarLanderContinuous-v3"),
        *("Blackjack-v1", "CliffWalking-v1", "FrozenLake-v1", "FrozenLake8x8-v1"),
        *("Taxi-v3", "Taxi-v4"),
        *(f"{name}-v{version}" for name in _MUJOCO for version in (4, 5)),
    ]
)
#: Box2D's world outlives `reset` here, so an episode repeats only on a new instance.
LEAKY = frozenset(["BipedalWalker-v3", "BipedalWalkerHardcore-v3"])
#: A seeded `reset` loads the ROM again, whichever the game.
ATARI = "ale_py.env:AtariEnv"


def is_tested(spec: EnvSpec) -> bool:
    """Whether a spec is Gymnasium's own for one of the ids above, or ALE's."""
    is_listed = spec.id in CLEAN | LEAKY and str(spec.entry_point).startswith("gymnasium.envs.")
    return (is_listed or spec.entry_point == ATARI) and not spec.additional_wrappers


def is_unseeded(spec: EnvSpec) -> bool:
    """Whether the environment is known to draw from something that no seed reaches."""
    random_map = spec.id.startswith("FrozenLake") and not (
        spec.kwargs.get("map_name") or spec.kwargs.get("desc") is not None
    )
    return spec.nondeterministic or random_map
