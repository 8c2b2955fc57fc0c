"""The settings of JAX and torch that change results, and that a new process would not have."""

import importlib
import os
import sys
from contextlib import suppress
from typing import Any

_OF_JAX = (
    *("jax_enable_x64", "jax_default_matmul_precision"),
    *("jax_default_prng_impl", "jax_threefry_partitionable"),
)
_TORCH_DEFAULTS = ("torch.float32", "highest")


class FrameworkSettings:
    """Gives the process that unpickles it the settings of the one that pickled it."""

    def __reduce__(self) -> tuple[Any, ...]:
        jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
        of_jax = {name: getattr(jax.config, name) for name in _OF_JAX} if jax else {}
        of_torch = None
        with suppress(AttributeError, RuntimeError):  # It may be absent, or set by back end.
            of_torch = str(torch.get_default_dtype()), torch.get_float32_matmul_precision()  # type: ignore[union-attr]
        return _apply, (of_jax, of_torch)


def _apply(of_jax: dict[str, Any], of_torch: tuple[str, str] | None) -> None:
    for name, value in of_jax.items():
        if jax := sys.modules.get("jax"):
            jax.config.update(name, value)
        elif value is not None:  # It reads these as it is imported, if the job needs it at all.
            os.environ[name.upper()] = str(value)
    if of_torch and of_torch != _TORCH_DEFAULTS:
        torch = importlib.import_module("torch")
        torch.set_default_dtype(getattr(torch, of_torch[0].removeprefix("torch.")))
        torch.set_float32_matmul_precision(of_torch[1])
