"""Environment ids: retired ones, unknown ones, and those that a package must register."""

import importlib.util
import re

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlgauge.core.data.records import RunWarning
from rlgauge.core.errors import InputError, require, suggest

_VERSIONED = re.compile(r"(.+)-v(\d{1,9})")
#: A pattern for ids, the module that registers them, and what to install.
_PACKAGES = [
    (
        r"ALE/.*|\w+NoFrameskip-v\d|(Pong|Breakout|Seaquest|SpaceInvaders|MsPacman)-v\d",
        "ale_py",
        "ale-py opencv-python-headless",
    ),
    (r"(Fetch|Hand|AdroitHand|PointMaze|AntMaze|FrankaKitchen).*", "gymnasium_robotics", None),
    (r"(MiniGrid|BabyAI)-.*", "minigrid", None),
    (r"Panda\w+-v\d", "panda_gym", None),
    (r"\w+BulletEnv-v\d", "pybullet_envs_gymnasium", None),
    (r"(highway|merge|roundabout|parking|intersection|racetrack).*", "highway_env", None),
    (r"Meta-World/.*", "metaworld", None),
    (
        r"mo-.*|(deep-sea-treasure|fruit-tree|minecart|four-room|fishwood|water-reservoir).*"
        r"|(resource-gathering|breakable-bottles)-v\d",
        "mo_gymnasium",
        None,
    ),
    (r"Safety\w+Gymnasium-v\d", "safety_gymnasium", None),
    (r"dm_control/.*", "shimmy", "'shimmy[dm-control]'"),
]


def find_spec(env_id: str) -> tuple[EnvSpec, list[RunWarning]]:
    """Returns the spec of an id, or that of its successor together with a warning."""
    if env_id not in gymnasium.registry:
        _import_package(env_id)
    spec = gymnasium.registry.get(env_id)
    if spec and not _is_tombstone(spec):
        return spec, []

    match = _VERSIONED.fullmatch(env_id)
    family = _versions(match[1] if match else env_id)
    if family and not match:
        message = (
            f"{env_id} has no version, so the newest, {family[-1].id}, is used. Versions differ "
            "in their inputs and rewards: name the one that the policy was trained on."
        )
        return family[-1], [RunWarning("unversioned-env", message)]
    # The next version, not the newest: MuJoCo's v4 keeps the inputs of v3, and v5 does not.
    if match and (later := [spec for spec in family if (spec.version or 0) > int(match[2])]):
        message = (
            f"{env_id} is retired, so its successor {later[0].id} stands in. Scores can shift "
            "with the simulator. Name the environment yourself to choose another."
        )
        return later[0], [RunWarning("retired-env", message)]

    usable = [spec.id for spec in gymnasium.registry.values() if not _is_tombstone(spec)]
    near = f" Did you mean {family[-1].id!r}?" if family else suggest(env_id, usable)
    raise InputError(
        f"There is no environment {env_id!r}.{near} If a module of yours registers it, with "
        f"Gymnasium or with RLlib, give `env` as module:{env_id} or file.py:{env_id}."
    )


def _import_package(env_id: str) -> None:
    for pattern, module, requirement in _PACKAGES:
        if re.fullmatch(pattern, env_id):
            for needed in [module, *(["dm_control"] if module == "shimmy" else [])]:
                require(
                    needed, requirement or module.replace("_", "-"), f"The environment {env_id}"
                )
            importlib.import_module(module)


def _versions(name: str) -> list[EnvSpec]:
    family = [
        spec
        for spec in gymnasium.registry.values()
        if spec.id == f"{name}-v{spec.version}" and not _is_tombstone(spec)
    ]
    return sorted(family, key=lambda spec: spec.version or 0)


def _is_tombstone(spec: EnvSpec) -> bool:
    """Gymnasium keeps some retired ids registered, with an entry point that only raises."""
    if str(spec.entry_point).startswith("gymnasium.envs.mujoco") and (spec.version or 0) < 4:
        return importlib.util.find_spec("mujoco_py") is None
    module, name = (getattr(spec.entry_point, key, "") for key in ("__module__", "__name__"))
    return module.startswith("gymnasium.") and name.startswith("_raise")
