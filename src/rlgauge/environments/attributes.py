"""Sets attributes of an environment, such as `length` or `model.body('torso').mass`."""

import ast
import copy
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from rlgauge.core.errors import InputError, describe, suggest
from rlgauge.core.interfaces.protocols import Env
from rlgauge.core.text import listing
from rlgauge.environments.legacy import layers


class SetAttributes(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Changes an environment now, and again after any reset that has undone the change.

    Args:
        env: The environment. The paths start from the innermost one.
        values: New values by path.
        factors: By path, what to multiply the values by that the environment was made with.
        shared: Attributes that other instances hold too. The environment gets its own copies.
    """

    def __init__(
        self,
        env: Env,
        values: Mapping[str, Any],
        factors: Mapping[str, float],
        shared: Collection[str] = (),
    ) -> None:
        super().__init__(env)
        *_, self._root = layers(env)
        for name in shared:
            setattr(self._root, name, copy.deepcopy(getattr(self._root, name)))
        self._wanted: dict[str, Any] = {}
        self._paths = {path: _parse(path) for path in (*values, *factors)}
        for path, node in self._paths.items():
            try:
                value = copy.deepcopy(values[path]) if path in values else self._get(node)
                self._set(node, value * factors[path] if path in factors else value)
                self._wanted[path] = copy.deepcopy(self._get(node))
            except InputError:
                raise
            except Exception as error:
                raise InputError(f"Cannot set {path}: {describe(error)}") from None
        if self._paths:
            self._update_derived()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Resets the environment, and makes sure that the values still hold."""
        result = self.env.reset(seed=seed, options=options)
        for path, node in self._paths.items():
            if not np.array_equal(self._get(node), self._wanted[path]):
                self._set(node, copy.deepcopy(self._wanted[path]))
                self._update_derived()
        return result

    def _get(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Subscript):
            return self._get(node.value)[_index(node.slice)]
        if isinstance(node, ast.Call):
            return self._get(node.func)(*map(ast.literal_eval, node.args))
        owner, name = self._owner(node)
        return getattr(owner, name)

    def _set(self, node: ast.expr, value: Any) -> None:
        current = self._get(node)
        is_number = isinstance(current, int | float | np.number | np.ndarray)
        if is_number and np.asarray(value).dtype.kind not in "biuf":
            raise TypeError(f"it holds numbers, and {value!r} is none")
        if isinstance(node, ast.Subscript):
            self._get(node.value)[_index(node.slice)] = value
        elif isinstance(current, np.ndarray):
            owner, name = self._owner(node)
            changed = np.broadcast_to(value, current.shape).astype(
                current.dtype, casting="same_kind"
            )
            setattr(
                owner, name, changed
            )  # MuJoCo copies it in. A class's own array stays as it is.
        else:
            setattr(*self._owner(node), value)

    def _owner(self, node: ast.expr) -> tuple[Any, str]:
        if isinstance(node, ast.Name):
            owner, name = self._root, node.id
        else:
            assert isinstance(node, ast.Attribute)
            owner, name = self._get(node.value), node.attr
        if not hasattr(owner, name):  # Setting it would succeed, and change nothing.
            public = [known for known in dir(owner) if not known.startswith("_")]
            numeric = [
                key for key, value in getattr(owner, "__dict__", {}).items() if type(value) is float
            ]
            near = suggest(name, public) or " It must exist once the environment is made."
            if numeric:
                near += f" Its numbers are {listing(numeric, 12)}."
            raise InputError(f"{type(owner).__name__} has no attribute {name!r}.{near}")
        return owner, name

    def _update_derived(self) -> None:
        """Recomputes what a simulator worked out from the old values when it was made."""
        env, mujoco = self._root, sys.modules.get("mujoco")
        if any(kind.__name__ == "CartPoleEnv" for kind in type(env).__mro__):
            if "total_mass" not in self._paths:
                env.total_mass = env.masspole + env.masscart
            if "polemass_length" not in self._paths:
                env.polemass_length = env.masspole * env.length
        elif mujoco and isinstance(getattr(env, "model", None), mujoco.MjModel):
            mujoco.mj_setConst(env.model, mujoco.MjData(env.model))


def shared_attributes(first: Env, second: Env, paths: Iterable[str]) -> frozenset[str]:
    """Returns the attributes through which a change to one instance would reach the other."""
    a, b = (SetAttributes(env, {}, {}) for env in (first, second))
    shared = set()
    for node in map(_parse, paths):
        if isinstance(node, ast.Attribute | ast.Subscript):
            with suppress(Exception):  # A bad path is explained when it is set.
                if a._get(node.value) is b._get(node.value):
                    shared |= {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return frozenset(shared)


def _parse(path: str) -> ast.expr:
    try:
        root = node = ast.parse(path.strip(), mode="eval").body
        while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
            node = node.func if isinstance(node, ast.Call) else node.value
        if isinstance(node, ast.Name) and not isinstance(root, ast.Call):
            return root
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    raise InputError(
        f"{path!r} is not the path of an attribute. Write it as in length, model.opt.gravity[2] "
        "or model.body('torso').mass."
    )


def _index(node: ast.expr) -> Any:
    if isinstance(node, ast.Tuple):
        return tuple(map(_index, node.elts))
    if isinstance(node, ast.Slice):
        return slice(
            *(end and ast.literal_eval(end) for end in (node.lower, node.upper, node.step))
        )
    return ast.literal_eval(node)
