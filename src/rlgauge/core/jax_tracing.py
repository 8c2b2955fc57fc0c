"""What all JAX code here shares: an episode's keys, and plain errors in place of a tracer's."""

import traceback
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlgauge.core.errors import InputError
from rlgauge.core.identity.code_references import is_installed
from rlgauge.core.text import shorten

_PACKAGE = Path(__file__).parents[1]


def root_keys(seeds: object) -> Any:
    """Returns `PRNGKey(seed)` for each of some seeds, with the high bits that JAX would drop."""
    if isinstance(seeds, jax.Array):
        return jnp.stack([jnp.zeros(seeds.shape, np.uint32), seeds.astype(np.uint32)], axis=-1)
    wide = np.asarray(seeds, np.uint64)
    return np.stack([wide >> np.uint64(32), wide], axis=-1).astype(np.uint32)


def reset_key(root: object) -> Any:
    """Returns the key that `reset` gets. Stored runs depend on this and on the next two."""
    return jax.random.fold_in(root, 0)


def policy_key(root: Any, step: Any) -> Any:
    """Returns the policy's key at a step, counted from 0."""
    return jax.random.fold_in(root, 2 * step + 1)


def step_key(root: Any, step: Any) -> Any:
    """Returns the environment's key at a step."""
    return jax.random.fold_in(root, 2 * step + 2)


def hashable(value: Any) -> Hashable:
    """Returns a function, or its id if it cannot be a key. Whoever keeps that keeps it alive."""
    try:
        hash(value)
    except TypeError:
        return id(value)
    return value  # type: ignore[no-any-return]


def shapes_of(function: Callable[..., Any], *arguments: Any, what: str, remedy: str) -> Any:
    """Returns the shapes of a function's results, without running it.

    Raises:
        InputError: It cannot be traced, or does not take these arguments.
    """
    try:
        return jax.eval_shape(lambda *given: function(*given), *arguments)
    except InputError as error:
        raise InputError(str(error)) from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        files = ((frame, Path(frame.filename)) for frame in frames)
        own = [f for f, file in files if not (is_installed(file) or file.is_relative_to(_PACKAGE))]
        where = f" at line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
        if type(error).__name__.startswith(("Tracer", "Concretization", "NonConcrete")):
            raise InputError(
                f"{what} cannot be compiled, since it needs the value of an array{where}, as `if`, "
                "`int` and NumPy do. Write it with jax.numpy, and with jnp.where in place of `if`."
            ) from None
        said = shorten(str(error).partition("\n")[0].partition(" (https")[0], 300).rstrip(".")
        raise InputError(f"{what} raised {type(error).__name__}{where}: {said}. {remedy}") from None


def widest(first: object, later: object, what: str) -> Any:
    """Returns shapes whose types hold both a loop's first value and its later ones."""
    shapes = [jax.tree.map(lambda leaf: leaf.shape, tree) for tree in (first, later)]
    leaves = [[leaf.shape for leaf in jax.tree.leaves(tree)] for tree in (first, later)]
    if jax.tree.structure(first) != jax.tree.structure(later) or leaves[0] != leaves[1]:
        raise InputError(
            f"{what} starts as {shorten(str(shapes[0]), 200)} and becomes "
            f"{shorten(str(shapes[1]), 200)}. A compiled loop needs one form throughout."
        )
    return jax.tree.map(
        lambda a, b: jax.ShapeDtypeStruct(
            a.shape, a.dtype if a.dtype == b.dtype else jnp.promote_types(a.dtype, b.dtype)
        ),
        first,
        later,
    )


def cast(values: object, like: object) -> Any:
    """Returns a tree in the types of another."""

    def one(value: Any, other: Any) -> Any:
        is_key = jax.dtypes.issubdtype(other.dtype, jax.dtypes.prng_key)
        return value if is_key else jnp.asarray(value).astype(other.dtype)

    return jax.tree.map(one, values, like)
