"""A task: an environment under the wrappers that are part of the problem."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import gymnasium

from rlgauge.core.errors import InputError, describe
from rlgauge.core.protocols import Env
from rlgauge.core.records import Reproducibility, RunWarning
from rlgauge.core.references import Reference, reference
from rlgauge.environments import families
from rlgauge.environments.attributes import SetAttributes, shared_attributes
from rlgauge.environments.compiled import Compiled, CompiledEnv
from rlgauge.environments.games import Game
from rlgauge.environments.inspection import altered_scores
from rlgauge.environments.kinds import modernized
from rlgauge.environments.legacy import layers
from rlgauge.environments.perturbations import perturbed
from rlgauge.environments.registrations import Registrations
from rlgauge.environments.sources import Borrowed, Factory, Registered, Source, find_source
from rlgauge.environments.vectors.base import Vector
from rlgauge.environments.vectors.pools import Pooled
from rlgauge.suite.perturb import Perturb

#: "clean": our tests show that an instance can serve many episodes. "reused": the user says so.
#: "fresh": each episode gets a new one. "borrowed": there is only the user's own.
Lifetime = Literal["clean", "reused", "fresh", "borrowed"]
_UNCHANGED = Perturb()


@dataclass(frozen=True)
class Task:
    """Makes the environment that episodes are measured on.

    Attributes:
        source: Where instances come from.
        wrappers: The user's wrappers, innermost first.
        lifetime: How long an instance serves.
        perturb: What is changed to test a policy's robustness.
        registrations: Ids that the user's code may look up.
        shared: Attributes that are to be changed, and that instances would otherwise share.
        kind: Whether it is one environment of one agent, a vector of those, a game of several, or
            one that JAX compiles.
        slots: The size of a vector, if that is fixed, or the lanes of a JAX device.
        is_seedable: False for a vector whose slots cannot be given their own seeds.
    """

    source: Source
    wrappers: tuple[Reference, ...]
    lifetime: Lifetime
    perturb: Perturb
    registrations: Registrations | None = None
    shared: frozenset[str] = frozenset()
    kind: Literal["single", "vector", "game", "jax"] = "single"
    slots: int | None = None
    is_seedable: bool = True

    def load(self) -> None:
        """Imports the code, so that the first episode is not charged for it."""
        self.source.load()
        for wrapper in self.wrappers:
            wrapper.get()

    def make(self) -> Env:
        """Returns an instance under its wrappers. Those of a vector go around each slot instead."""
        make = self.source.make
        env = self.registrations.in_force(make) if self.registrations else make()
        return env if self.kind == "vector" else self.wrap(env)

    def view(self, env: Env) -> Env:
        """Returns what a policy meets of an instance: all of it, or a slot under its wrappers."""
        return self.wrap(env.slot(0)) if isinstance(env, Vector) else env

    def wrap(self, env: Env) -> Env:
        """Sets an instance's attributes, and puts the wrappers and perturbations around it."""
        if self.perturb.set or self.perturb.scale:
            env = SetAttributes(env, self.perturb.set, self.perturb.scale, self.shared)
        for wrapper in self.wrappers:
            env = modernized(wrapper(env.env if isinstance(env, Game) else env))
        return perturbed(env, self.perturb)

    def close(self, env: Env) -> None:
        """Closes an instance, unless it is the user's."""
        if self.lifetime != "borrowed":
            with suppress(Exception):  # Its episodes are over, and no less valid for this.
                env.close()

    @cached_property
    def is_stock(self) -> bool:
        """Whether this is one of the tested environments, and nothing of the user's."""
        return _is_stock(self.source) and not self.wrappers

    @property
    def origin(self) -> tuple[str, ...]:
        """Where the user's code in it comes from."""
        factory = [self.source.code] if isinstance(self.source, Factory) else []
        return tuple(map(str, [*factory, *self.wrappers]))

    @property
    def reproducibility(self) -> Reproducibility:
        """What is known about whether its episodes repeat."""
        if isinstance(self.source, Registered) and families.is_unseeded(self.source.spec):
            return "not reproducible"
        if not self.is_seedable:
            return "not reproducible"
        is_named = isinstance(self.source, Compiled) and isinstance(self.source.given, str)
        if is_named or (isinstance(self.source, Pooled) and not self.wrappers):
            return "reproducible"
        if self.is_stock and self.lifetime == "reused":
            return "not reproducible"  # It would be "clean" if it could be reused.
        return "reproducible" if self.is_stock else "unverified"


def open_task(
    given: Any,
    kwargs: Mapping[str, Any],
    wrappers: Sequence[Any],
    reuse: bool,
    perturb: Perturb = _UNCHANGED,
) -> tuple[Task, Env, list[RunWarning]]:
    """Resolves an environment, and makes one instance to show that it can be made.

    The instance is never reset. Close it with `Task.close`.
    """
    source, warnings = find_source(given, kwargs)
    code = tuple(map(reference, wrappers))
    try:
        env = source.make()
        if isinstance(source, Factory) and _returns_it_again(source, env):
            source = Borrowed(env, source.name, source.describe())
        lifetime = _lifetime(source, code, reuse)
        if lifetime == "borrowed" and (perturb.set or perturb.scale):
            raise InputError(
                "Setting attributes would change the environment that was handed over. Give its id "
                "or a factory of new ones."
            )
        stock = (_is_stock(source) or isinstance(source, Pooled)) and not code
        task = Task(source, code, lifetime, perturb, None if stock else Registrations())
        warnings += altered_scores(env, source.name)
        if isinstance(env, CompiledEnv):
            if code or perturb.changes():
                raise InputError(
                    "Wrappers and perturbations cannot be compiled. Set a JAX environment's "
                    "parameters in `env_kwargs`, or build the change into its `step`."
                )
            return replace(task, kind="jax", slots=env.pure.width), env, warnings
        if isinstance(env, Vector | Game):
            task = _of_several(task, env)
        if (paths := [*perturb.set, *perturb.scale]) and not stock:
            task = replace(task, shared=shared_attributes(env, other := source.make(), paths))
            task.close(other)
        env = env if task.kind == "vector" else task.wrap(env)
        # The rewards of the user's own wrappers are the task's, but a life is still no game.
        later = altered_scores(task.view(env), source.name) if code else []
        return task, env, warnings + [w for w in later if w.code == "life-as-episode"]
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Cannot make the environment {source.name}: {describe(error)}{_remedy(error)}"
        ) from error


def _of_several(task: Task, env: Vector | Game) -> Task:
    allowed = ["observation_noise"] if isinstance(env, Vector) else []
    if refused := [name for name in task.perturb.changes() if name not in allowed]:
        raise InputError(
            f"The perturbation {refused[0]} needs a single environment of one agent. Give that, "
            "or build the change into this one."
        )
    if isinstance(env, Game):
        return replace(task, kind="game")
    return replace(task, kind="vector", slots=env.size, is_seedable=env.seeds_each)


def _returns_it_again(factory: Factory, first: Env) -> bool:
    """Whether a factory returns one object every time, bare or newly wrapped."""
    second = factory.make()
    if list(layers(first))[-1] is list(layers(second))[-1]:
        return True
    with suppress(Exception):
        second.close()
    return False


def _is_stock(source: Source) -> bool:
    return isinstance(source, Registered) and families.is_tested(source.spec)


def _lifetime(source: Source, wrappers: tuple[Reference, ...], reuse: bool) -> Lifetime:
    if isinstance(source, Borrowed):
        return "borrowed"
    if _is_stock(source) and source.name not in families.LEAKY and not wrappers:
        assert isinstance(source, Registered)
        if not families.is_unseeded(source.spec):
            return "clean"
    return "reused" if reuse else "fresh"


def _remedy(error: BaseException) -> str:
    if isinstance(error, gymnasium.error.DependencyNotInstalled):
        extras = [name for name in ("box2d", "mujoco") if name in str(error).lower()]
        return "".join(f"\nOr run: pip install 'rlgauge[{name}]'" for name in extras)
    if isinstance(error, ModuleNotFoundError):
        return "\nInstall the package that provides it."
    return "\nCheck its arguments and its wrappers."
