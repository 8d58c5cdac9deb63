"""ONNX Runtime's execution providers, and their devices, as views of claret's devices."""

import enum
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._devices import CPU_PROVIDER, OPENCL_PROVIDER, choose, devices
from ._memory import OrtDeviceMemoryType, OrtMemoryInfo, memory_info_of
from ._native import Device
from .errors import InvalidArgument

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]

# Any other provider asks for an accelerator.
_ON_CPU = {CPU_PROVIDER} | {f"{name}ExecutionProvider" for name in ("Azure", "Dnnl", "Xnnpack")}


def provider_names(providers: Providers | None) -> list[str]:
    """The names in a list of providers, each of which may come with options."""
    listed = [providers] if isinstance(providers, str) else providers or []
    names = []
    for provider in listed:
        match provider:
            case str(name) | (str(name), Mapping()):
                names.append(name)
            case _:
                raise InvalidArgument(
                    f"the provider {provider!r} must be a name, or a name and a dict of options"
                )
    return names


def device_for(provider: str) -> str:
    """The device that a list of providers means, if it starts with this one."""
    return "host" if provider in _ON_CPU else "auto"


def providers_of(device: Device) -> list[str]:
    """What ONNX Runtime would list for a session on `device`."""
    return [CPU_PROVIDER] if device.driver is None else [OPENCL_PROVIDER, CPU_PROVIDER]


def warn_of_unavailable(names: list[str], device: Device) -> None:
    """Warns the caller's caller of each provider that was asked for and is not available."""
    for name in dict.fromkeys(names):
        # Only OpenCL's own name starts the drivers, which would not survive a fork.
        if name in providers_of(device) or (
            name == OPENCL_PROVIDER and name in get_available_providers()
        ):
            continue
        warnings.warn(
            f"Specified provider {name!r} is not in available provider names; "
            f"claret runs the model on {device.id} ({device.name})",
            stacklevel=3,
        )


def get_available_providers() -> list[str]:
    """The providers of the default device. `OpenCLExecutionProvider` leads if that is OpenCL."""
    return providers_of(choose(None))


def get_all_providers() -> list[str]:
    """Every provider that claret has, whether or not this machine can use it."""
    return [OPENCL_PROVIDER, CPU_PROVIDER]


def get_device() -> str:
    """`"GPU"` or `"CPU"`: the kind of the default device."""
    return "GPU" if choose(None).is_gpu else "CPU"


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    """`DEFAULT` and `PREFER_CPU` mean the built-in CPU device, and the others mean `auto`."""

    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


class OrtHardwareDeviceType(enum.IntEnum):
    """A kind of device."""

    CPU = 0
    GPU = 1
    NPU = 2


@dataclass(frozen=True)
class OrtHardwareDevice:
    """A device. Its name is the `Description` in its metadata."""

    type: OrtHardwareDeviceType
    device_id: int
    metadata: dict[str, str]
    vendor: str = ""
    vendor_id: int = 0


@dataclass(frozen=True)
class OrtEpDevice:
    """A device and the provider that runs it. `ep_options["device"]` is claret's id for it."""

    ep_name: str
    device: OrtHardwareDevice
    ep_options: dict[str, str]
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_vendor: str = "claret"

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo | None:
        """The device's own memory. It has no other kind."""
        if memory_type != OrtDeviceMemoryType.DEFAULT:
            return None
        return memory_info_of(choose(self.ep_options["device"]))


def ep_device_of(device: Device) -> OrtEpDevice:
    """`device` as ONNX Runtime would describe it."""
    kind = OrtHardwareDeviceType.GPU if device.is_gpu else OrtHardwareDeviceType.CPU
    number = memory_info_of(device).device_id
    hardware = OrtHardwareDevice(kind, number, {"Description": device.name})
    return OrtEpDevice(providers_of(device)[0], hardware, {"device": device.id})


def get_ep_devices() -> list[OrtEpDevice]:
    """Every usable device, for `SessionOptions.add_provider_for_devices`."""
    return [ep_device_of(device) for device in devices() if not device.obstacle]
