"""Where a network runs."""

from collections.abc import Callable

from rlgauge.core.errors import InputError
from rlgauge.policies.inference.fixed_batch import LARGE_MODEL


def choose_device(
    wanted: str | None, parameters: int, is_there: Callable[[str], bool], remedy: str
) -> str:
    """Resolves the option `device`. The rule for "auto" times nothing, so that it repeats.

    Args:
        wanted: The option.
        parameters: The model's size. Copying a small one's batch costs more than running it.
        is_there: Whether the model's runtime can use a device.
        remedy: How to get a runtime that can.
    """
    if wanted in (None, "auto"):
        return "cuda" if parameters >= LARGE_MODEL and is_there("cuda") else "cpu"
    if wanted != "cpu" and not is_there(str(wanted)):
        raise InputError(f"There is no device {wanted} to run it on. {remedy}, or unset `device`.")
    return str(wanted)
