"""Takes Gymnasium's registry to the workers, where the user's code may look an id up."""

import dataclasses
import importlib
import inspect
import os
import pickle
import sys
import types
import uuid
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlgauge.core.identity.code_references import defining_file, is_installed
from rlgauge.core.interfaces.protocols import Env
from rlgauge.core.lazy_pickle import LazyPickle

_INTERPRETER = uuid.uuid4()  # With the process id, it tells processes apart on any machine.


def portable(entry_point: object, depth: int = 3) -> Any:
    """Returns an entry point in a form that does the same in a worker."""
    if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
        return load_env_creator(entry_point)  # A worker has another `__main__`.
    if depth and inspect.isfunction(entry_point) and "<" in entry_point.__qualname__:
        file = defining_file(sys.modules.get(entry_point.__module__))
        if file and is_installed(file):
            return _PackageFunction(entry_point, depth)
    return entry_point


@dataclasses.dataclass(frozen=True)
class _PackageFunction:
    """A package's nameless function, which is to run in a worker with that package's own globals.

    Pickled as usual it would get copies. Meta-World's then sets its number of goals in vain.
    """

    func: Any
    depth: int

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    def __deepcopy__(self, memo: object) -> "_PackageFunction":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        func = self.func
        closure = [portable(cell.cell_contents, self.depth - 1) for cell in func.__closure__ or ()]
        defaults = func.__defaults__, func.__kwdefaults__
        return _in_its_package, (func.__module__, func.__code__, closure, *defaults)


def _in_its_package(
    module: str, code: Any, closure: list[Any], defaults: Any, keywords: Any
) -> Any:
    cells = tuple(map(types.CellType, closure))
    function = types.FunctionType(
        code, vars(importlib.import_module(module)), None, defaults, cells
    )
    function.__kwdefaults__ = keywords
    return function


class Registrations:
    """Makes the registry of the process that unpickles it say what the sender's does.

    Gymnasium's own ids travel too, since the user may have registered one of them anew.
    """

    def __init__(self, received: Mapping[str, EnvSpec] | None = None) -> None:
        self._received = received or {}
        gymnasium.registry.update(self._received)

    def __reduce__(self) -> tuple[Any, ...]:
        specs = {}
        for env_id, spec in gymnasium.registry.items():
            with suppress(Exception):  # Most likely it is not one that this run needs.
                specs[env_id] = cloudpickle.dumps(_deferred(spec))
        return _receive, ((_INTERPRETER, os.getpid()), specs)

    def in_force(self, make: Callable[[], Env]) -> Env:
        """Calls `make` under the sender's registry.

        A package registers its ids as it is imported, over any change that the sender made to
        them after its own import. An instance that was made meanwhile is therefore made again.
        """
        registry, received = gymnasium.registry, self._received
        registry.update(received)
        modules = len(sys.modules)
        env = make()
        has_imported = len(sys.modules) > modules
        if has_imported and any(registry.get(key) is not spec for key, spec in received.items()):
            registry.update(received)
            with suppress(Exception):
                env.close()
            return make()
        return env


def _receive(sender: tuple[uuid.UUID, int], specs: Mapping[str, bytes]) -> Registrations:
    if sender == (_INTERPRETER, os.getpid()):
        return Registrations()
    # Or importing ale_py here would warn of each of its hundreds of ids.
    warnings.filterwarnings("ignore", ".*Overriding environment .* already in registry")
    received = {}
    for env_id, content in specs.items():
        with suppress(Exception):
            received[env_id] = pickle.loads(content)
    return Registrations(received)


def _deferred(spec: EnvSpec) -> EnvSpec:
    entries: dict[str, Any] = {
        name: _Deferred(entry)
        for name in ("entry_point", "vector_entry_point")
        if callable(entry := portable(getattr(spec, name)))
    }
    return dataclasses.replace(spec, **entries)


class _Deferred:
    """An entry point that stays pickled until it is used.

    Unpickling imports its package, which takes seconds for the one that RLlib registers.
    """

    def __init__(self, creator: Callable[..., Any]) -> None:
        self._creator: LazyPickle[Any] = LazyPickle(creator)

    @property
    def metadata(self) -> Any:
        """Where `gymnasium.make` looks for the render modes."""
        return self._creator.open().metadata

    def __call__(self, **kwargs: Any) -> Any:
        return self._creator.open()(**kwargs)
