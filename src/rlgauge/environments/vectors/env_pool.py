"""EnvPool, by `envpool:ID`. A slot takes its seed as it is made, so each wave has a new pool."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlgauge.core.data.nested_arrays import rows_of
from rlgauge.core.errors import InputError, require, suggest, warnings_ignored
from rlgauge.core.identity.hashing import plain
from rlgauge.core.interfaces.protocols import Env
from rlgauge.environments.vectors.base import Results, Vector, split_infos

PREFIX = "envpool:"
_OURS = ("num_envs", "batch_size", "num_threads", "seed", "env_seed", "env_type")


@dataclass(frozen=True)
class EnvPoolSource:
    """One of EnvPool's tasks. Its episodes are not those of Gymnasium's for the same seed."""

    name: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def load(self) -> Any:
        """Imports EnvPool, and returns it."""
        require("envpool", "envpool", f"The environment {self.name}")
        import envpool

        return envpool

    def make(self) -> Env:
        """Returns what makes the pools."""
        known = self.load().list_all_envs()
        if (task := self.name.removeprefix(PREFIX)) not in known:
            near = suggest(task, known) or " See `envpool.list_all_envs()`."
            raise InputError(f"EnvPool has no environment {task!r}.{near}")
        if taken := [key for key in _OURS if key in self.kwargs]:
            raise InputError(f"rlgauge sets EnvPool's {taken[0]} itself. Use `lanes` and `seed`.")
        return EnvPoolVector(self)

    def describe(self) -> dict[str, Any]:
        """Returns the identity."""
        return {"id": self.name, "kwargs": plain(self.kwargs)}


class EnvPoolVector(Vector):
    """Only the slots that are still playing are stepped.

    Attributes:
        config: EnvPool's settings.
    """

    packages = ("envpool",)

    def __init__(self, source: EnvPoolSource) -> None:
        self._envpool, self._kwargs = source.load(), source.kwargs
        self._task = source.name.removeprefix(PREFIX)
        spec = self._envpool.make_spec(self._task, **self._kwargs)
        self.config: dict[str, Any] = spec.config._asdict()
        self.step_limit = self.config["max_episode_steps"]
        with warnings_ignored():  # About the types of its own bounds.
            self.observation_space = spec.gymnasium_observation_space
            self.action_space = spec.gymnasium_action_space
        self._pool: Any = None

    def begin(self, seeds: Mapping[int, int], options: Mapping[int, Any]) -> Results:
        """Makes a pool whose slots are numbered from 0."""
        if any(options.values()):
            raise InputError("EnvPool takes no reset options")
        self.close()
        settings = {"num_envs": len(seeds), "env_seed": list(seeds.values()), "num_threads": 1}
        self._pool = self._envpool.make(self._task, "gymnasium", **settings, **self._kwargs)
        with warnings_ignored():
            observations, infos = self._pool.reset()
            _ = self._pool.action_space
        return self._by_slot(infos, rows_of(observations, len(seeds)))

    def advance(self, actions: Mapping[int, Any]) -> Results:
        """Steps some slots."""
        slots = np.fromiter(actions, np.int32, len(actions))
        batch = self.batched(list(actions.values()))
        observations, *columns, infos = self._pool.step(batch, slots)
        rows = rows_of(observations, len(slots))
        return self._by_slot(infos, rows, *(column.tolist() for column in columns))

    def _by_slot(self, infos: dict[str, Any], *columns: Any) -> Results:
        slots = infos["env_id"].tolist()
        own = {k: v for k, v in infos.items() if k not in ("env_id", "players", "elapsed_step")}
        return dict(
            zip(slots, zip(*columns, split_infos(own, len(slots)), strict=True), strict=True)
        )

    def close(self) -> None:
        """Ends the pool's threads."""
        if self._pool is not None:
            self._pool.close()
            self._pool = None
