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
from rlgauge.environments.legacy import layers, modernized
from rlgauge.environments.perturbations import perturbed
from rlgauge.environments.sources import (
    Borrowed,
    Factory,
    Registered,
    Registrations,
    Source,
    find_source,
)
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
    """

    source: Source
    wrappers: tuple[Reference, ...]
    lifetime: Lifetime
    perturb: Perturb
    registrations: Registrations | None = None
    shared: frozenset[str] = frozenset()

    def load(self) -> None:
        """Imports the code, so that the first episode is not charged for it."""
        self.source.load()
        for wrapper in self.wrappers:
            wrapper.get()

    def make(self) -> Env:
        """Returns an instance under its wrappers."""
        return self.wrap(self.source.make())

    def wrap(self, env: Env) -> Env:
        """Sets an instance's attributes, and puts the wrappers and perturbations around it."""
        if self.perturb.set or self.perturb.scale:
            env = SetAttributes(env, self.perturb.set, self.perturb.scale, self.shared)
        for wrapper in self.wrappers:
            env = modernized(wrapper(env))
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
        stock = _is_stock(source) and not code
        task = Task(source, code, lifetime, perturb, None if stock else Registrations())
        if (paths := [*perturb.set, *perturb.scale]) and not stock:
            task = replace(task, shared=shared_attributes(env, other := source.make(), paths))
            task.close(other)
        return task, task.wrap(env), warnings
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Cannot make the environment {source.name}: {describe(error)}{_remedy(error)}"
        ) from error


def step_limit(env: Env) -> int | None:
    """Returns the limit that an environment's TimeLimit wrappers set, gym's or Gymnasium's."""
    limits = [
        layer._max_episode_steps for layer in layers(env) if type(layer).__name__ == "TimeLimit"
    ]
    return min(filter(None, limits), default=None)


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
    if _is_stock(source) and source.name in families.CLEAN and not wrappers:
        assert isinstance(source, Registered)
        if not families.is_unseeded(source.spec):
            return "clean"
    return "reused" if reuse else "fresh"


def _remedy(error: BaseException) -> str:
    if isinstance(error, gymnasium.error.DependencyNotInstalled):
        return ""  # Gymnasium's message has the command.
    if isinstance(error, ModuleNotFoundError):
        return "\nInstall the package that provides it."
    return "\nCheck its arguments and its wrappers."
