"""Puts a module and its inputs on a device, without moving the caller's."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from rlgauge.core.data.nested_arrays import mapped
from rlgauge.policies.inference.devices import choose_device
from rlgauge.policies.inference.pytorch.submodules import device_of, parameter_count

no_gradients = torch.no_grad


def module_device(wanted: str | None, module: object) -> str:
    """Returns where a module is to run."""

    def is_there(device: str) -> bool:
        kind, _, index = device.partition(":")
        backend = getattr(torch, kind)
        return bool(backend.is_available() and int(index or 0) < backend.device_count())

    remedy = "Check the driver, and that this build of torch is for that device"
    return choose_device(wanted, parameter_count([module]), is_there, remedy)


def tensor_maker(modules: Sequence[Any], device: str, integers: bool) -> Callable[[Any], Any]:
    """Returns a function that turns arrays into tensors of the modules' type of float.

    Pixels and flags keep their values. With `integers`, indices stay whole.
    """
    floats = (p.dtype for module in modules for p in module.parameters() if p.is_floating_point())
    float_type = next(floats, torch.float32)

    def tensor(values: object) -> Any:
        is_index = integers and np.asarray(values).dtype == np.int64
        return torch.tensor(values, dtype=torch.int64 if is_index else float_type, device=device)

    return functools.partial(mapped, tensor)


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


def as_module(value: Any) -> Any:
    """Returns a module as it is, and an exported program as the module that runs it."""
    return value if isinstance(value, torch.nn.Module) else value.module()
