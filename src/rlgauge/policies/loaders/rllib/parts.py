"""The module and the two connector pipelines, copied from a checkpoint or from live objects."""

import hashlib
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule

from rlgauge.core.errors import InputError
from rlgauge.core.identity.hashing import identify, name_of, plain
from rlgauge.formats.trusted_pickles import run_pickle
from rlgauge.policies.loaders.rllib.layout import CONSTRUCTOR, MODULES
from rlgauge.policies.protocol import TrainingEnv

SINGLE = "default_policy"
_PIPELINES = ("env_to_module_connector", "module_to_env_connector")
_LIFETIME = "num_env_steps_sampled_lifetime"


@dataclass(frozen=True)
class Recipe:
    """How to make one of RLlib's objects again: as its own checkpoints do."""

    kind: Any
    args: Any
    kwargs: Mapping[str, Any]
    state: Any

    @classmethod
    def of(cls, live: Any) -> "Recipe":
        """Returns the recipe of an object as it stands now."""
        live = live.unwrapped() if hasattr(live, "unwrapped") else live
        args, kwargs = live.get_ctor_args_and_kwargs()
        return cls(type(live), args, kwargs, live.get_state())

    def make(self) -> Any:
        """Returns a new object in the saved state."""
        made = self.kind(*self.args, **self.kwargs)
        made.set_state(self.state)
        return made


@dataclass(frozen=True)
class Parts:
    """All that decides an RLlib policy's actions.

    Attributes:
        modules: By their ids.
        pipelines: From the environment to the module, and back. None for RLlib's defaults.
        mapping: From an agent and an episode to a module's id, if there are several agents.
        steps: The environment steps of training, on which exploration may depend.
    """

    modules: Mapping[str, Recipe]
    pipelines: tuple[Recipe, Recipe] | None
    mapping: Any = None
    steps: int = 0

    def make_pipelines(self, module: Any) -> list[Any]:
        """Returns the two pipelines, with their filters frozen and their tensors on the CPU."""
        if self.pipelines:
            pipelines = [recipe.make() for recipe in self.pipelines]
        else:
            config = AlgorithmConfig()
            if "Dreamer" in type(module).__name__:
                from ray.rllib.algorithms.dreamerv3 import DreamerV3Config

                config = DreamerV3Config()
            spaces = {"__env_single__": (module.observation_space, module.action_space)}
            pipelines = [
                config.build_env_to_module_connector(None, spaces, None),
                config.build_module_to_env_connector(None, spaces),
            ]
        for connector in (c for pipeline in pipelines for c in pipeline.connectors):
            for name, value in (("_update_stats", False), ("_device", None)):
                if name in vars(connector):
                    setattr(connector, name, value)
        return pipelines


@dataclass(frozen=True)
class Snapshot:
    """Pickled `Parts`, with their identity and the environment that they were trained on.

    Run folders hold pickles of this, `Parts` and `Recipe`, so their names and fields must stay.
    """

    content: bytes = field(repr=False)
    identity: Mapping[str, Any]
    env: TrainingEnv | None

    def parts(self) -> Parts:
        """Returns a copy of the parts."""
        parts: Parts = run_pickle(self.content)
        return parts


def from_checkpoint(folder: Path) -> Snapshot:
    """Reads an Algorithm's checkpoint, or that of one module. This runs its pickles."""
    digest = hashlib.sha256()

    def read(path: Path) -> Any:
        if not path.exists() and path.with_suffix(".msgpack").exists():
            from ray.rllib.utils.checkpoints import try_import_msgpack

            digest.update(content := path.with_suffix(".msgpack").read_bytes())
            return try_import_msgpack(error=True).loads(content, strict_map_key=False)
        digest.update(content := path.read_bytes())
        return pickle.loads(content)

    def recipe(place: Path, state: Any) -> Recipe:
        maker = read(place / CONSTRUCTOR)
        args, kwargs = maker["ctor_args_and_kwargs"]
        return Recipe(maker["class"], args, kwargs, state)

    def pipeline(place: Path) -> Recipe:
        whole = recipe(place, {})
        for name in (kind.__name__ for kind, *_ in whole.kwargs["connectors"]):
            # RLlib saves only those that have a state. A filter without it would start afresh.
            if (place / name).is_dir() or name == "MeanStdFilter":
                whole.state[name] = read(place / name / "state.pkl")
        return whole

    if not (folder / MODULES).is_dir():
        places = {part.name: part for part in _folders(folder)} or {SINGLE: folder}
        modules = {key: recipe(at, read(at / "module_state.pkl")) for key, at in places.items()}
        return _snapshot(Parts(modules, None), {"sha256": digest.hexdigest()}, None)
    config = read(folder / CONSTRUCTOR)["ctor_args_and_kwargs"][0][0]
    env = _training_env(config, digest.hexdigest())
    modules = {p.name: recipe(p, read(p / "module_state.pkl")) for p in _folders(folder / MODULES)}
    # The evaluation runner has connectors too, whose filters may be stale or its own.
    home = folder / "env_runner" if (folder / "env_runner").is_dir() else folder
    pipelines, steps = None, 0
    if (home / _PIPELINES[0]).is_dir():
        pipelines = pipeline(home / _PIPELINES[0]), pipeline(home / _PIPELINES[1])
    elif not config.get("input_") or config["input_"] == "sampler":
        raise InputError(f"{folder} lacks its {_PIPELINES[0]}. Give the whole checkpoint.")
    if home != folder:
        steps = int(read(home / "state.pkl").get(_LIFETIME) or 0)
    parts = Parts(modules, pipelines, config.get("policy_mapping_fn"), steps)
    return _snapshot(parts, {"sha256": digest.hexdigest()}, env)


def from_live(value: Any) -> Snapshot:
    """Copies an Algorithm, an EnvRunner or a module."""
    if isinstance(value, Snapshot):  # A tracker has kept it.
        return value
    config, mapping, steps = getattr(value, "config", None), None, 0
    pipelines: Any = None
    if hasattr(value, "forward_inference"):
        module, config = value, None
    elif runner := (value if hasattr(value, "_env_to_module") else value.env_runner):
        module, pipelines = runner.module, (runner._env_to_module, runner._module_to_env)
        steps = int(getattr(runner, _LIFETIME, 0))
    else:
        fetch = value.env_runner_group.foreach_env_runner
        module = fetch(lambda r: r.module, remote_worker_ids=[1], local_env_runner=False)[0]
        pipelines = value.env_to_module_connector, value.module_to_env_connector
    if config is not None:
        mapping = config.policy_mapping_fn
    each = dict(module.items()) if isinstance(module, MultiRLModule) else {SINGLE: module}
    modules = {key: Recipe.of(part) for key, part in each.items()}
    parts = Parts(modules, pipelines and tuple(map(Recipe.of, pipelines)), mapping, steps)
    states = [recipe.state for recipe in (*modules.values(), *(parts.pipelines or ()))]
    identity = {"sha256": identify({"states": plain(states)}, ""), "live": plain(value)}
    return _snapshot(parts, identity, config and _training_env(vars(config), None))


def _snapshot(parts: Parts, identity: Mapping[str, Any], env: TrainingEnv | None) -> Snapshot:
    return Snapshot(cloudpickle.dumps(parts), identity, env)


def _folders(place: Path) -> list[Path]:
    return sorted(part for part in place.iterdir() if (part / CONSTRUCTOR).is_file())


def _training_env(config: Mapping[str, Any], digest: str | None) -> TrainingEnv | None:
    env, kwargs = config.get("env"), dict(config.get("env_config") or {})
    if isinstance(env, str):
        return TrainingEnv(env, kwargs)
    return TrainingEnv(name_of(env), kwargs, env, digest) if callable(env) else None
