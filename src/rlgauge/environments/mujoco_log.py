"""Keeps MuJoCo from repeating itself for every instance of a model."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_mujoco() -> Iterator[None]:
    """Drops what MuJoCo says while the block compiles a model.

    MuJoCo 4 calls Gymnasium's stock models deprecated, once per instance, on the terminal and in
    a MUJOCO_LOG.TXT in the working folder. Warnings from a running simulation are left alone.
    """
    mujoco = sys.modules.get("mujoco")
    if mujoco is None or mujoco.get_mju_user_warning() is not None:
        yield
        return
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(None)
