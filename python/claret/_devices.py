"""Choosing a device."""

import functools
import os

from ._native import Device
from .errors import InvalidArgument

CPU_PROVIDER = "CPUExecutionProvider"
OPENCL_PROVIDER = "OpenCLExecutionProvider"

# One instance of each device, so that sessions share its kernels and read each other's tensors.
_instances: dict[str, Device] = {}


def _shared(device: Device) -> Device:
    return _instances.setdefault(device.id, device)


@functools.cache
def _select(choice: str) -> Device:
    return _shared(Device._select(choice))


def choose(device: Device | str | None, default: str = "auto") -> Device:
    """The device that is named, or else that of `CLARET_DEVICE`, or else the `default`."""
    if isinstance(device, Device):
        return device
    if not isinstance(device, str | None):
        raise InvalidArgument(f"device is {device!r}; give a name, such as 'host' or 'opencl:0'")
    return _select(device or os.environ.get("CLARET_DEVICE") or default)


def devices() -> list[Device]:
    """Every OpenCL device, usable or not, and then the built-in CPU device."""
    return [_shared(device) for device in Device._list()]
