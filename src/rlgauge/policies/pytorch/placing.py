"""Puts a module and its inputs on a device, without moving the caller's."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch

from rlgauge.core.structures import mapped
from rlgauge.policies.devices import choose_device
from rlgauge.policies.pytorch.owned import device_of, parameter_count

no_gradients = torch.no_grad


def module_device(wanted: str | None, module: Any) -> str:
    """Returns where a module is to run."""

    def is_there(device: str) -> bool:
        kind, _, index = device.partition(":")
        backend = getattr(torch, kind)
        return bool(backend.is_available() and int(index or 0) < backend.device_count())

    remedy = "Check the driver, and that this build of torch is for that device"
    return choose_device(wanted, parameter_count([module]), is_there, remedy)


def tensors_on(device: str) -> Callable[[Any], Any]:
    """Returns a function that turns an observation into float tensors."""
    return functools.partial(
        mapped, lambda x: torch.as_tensor(x, dtype=torch.float32, device=device)
    )


def placed(module: Any, device: str) -> Any:
    """Returns the module itself if it is on the device, and otherwise a copy there."""
    if device_of([module]) in (device, f"{device}:0"):
        return module
    twin = copy.deepcopy(module).to(device)
    for part in twin.modules():  # `to` does not reach tensors that are plain attributes.
        for name, value in vars(part).items():
            if isinstance(value, torch.Tensor):
                vars(part)[name] = value.to(device)
    return twin
