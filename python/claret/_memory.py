"""ONNX Runtime's descriptions of where memory is."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from ._devices import choose
from ._native import Device
from .errors import InvalidArgument

# What programs call their accelerator. Each means the default device, as their providers do.
_ACCELERATORS = ("cuda", "gpu", "webgpu", "dml", "cann", "npu")


class OrtAllocatorType(enum.IntEnum):
    """Has no effect: memory is always pooled."""

    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    """Whether memory is a provider's own, or is the host's."""

    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(enum.IntEnum):
    """Whether memory is a device's own, or is the host's."""

    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(enum.IntEnum):
    """A kind of device."""

    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceVendorId(enum.IntEnum):
    """PCI's numbers for vendors. They have no effect."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


@dataclass(frozen=True)
class OrtDevice:
    """Where a value is: `cpu`, `opencl` and a number, or an accelerator such as `cuda`."""

    _name: str
    _number: int = 0
    _vendor: int = 0

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        """The device of this name and number."""
        name = ort_device_name.lower()
        if name not in ("cpu", "opencl", *_ACCELERATORS):
            raise InvalidArgument(
                f"there is no device type {ort_device_name!r}; give 'cpu', 'opencl', or 'gpu' for "
                "the default device"
            )
        return OrtDevice(name, device_id, max(vendor_id, 0))

    def _device(self) -> Device | None:
        """claret's device, or `None` for the host's own memory."""
        if self._name == "cpu":
            return None
        return choose(f"opencl:{self._number}" if self._name == "opencl" else None)

    def _get_c_device(self) -> "OrtDevice":
        return self

    def device_id(self) -> int:
        """Its number."""
        return self._number

    def device_type(self) -> int:
        """The `OrtMemoryInfoDeviceType` of the host, or else of a GPU."""
        return OrtMemoryInfoDeviceType.CPU if self._name == "cpu" else OrtMemoryInfoDeviceType.GPU

    def device_vendor_id(self) -> int:
        """The vendor that it was made with."""
        return self._vendor

    def device_mem_type(self) -> int:
        """Always the device's own."""
        return OrtDeviceMemoryType.DEFAULT


HOST = OrtDevice("cpu")


@dataclass
class OrtMemoryInfo:
    """A kind of memory: `Cpu`, `OpenCL`, or an accelerator's, such as `Cuda`."""

    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_vendor_id: int = field(default=0, init=False)
    device_mem_type: OrtDeviceMemoryType = field(default=OrtDeviceMemoryType.DEFAULT, init=False)
    _is_on_host: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        is_pinned = self.name.endswith("Pinned") or self.mem_type != OrtMemType.DEFAULT
        self._is_on_host = self.name == "Cpu" or is_pinned

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> "OrtMemoryInfo":
        """Memory of any name, which is the host's or not as the two types say."""
        info = OrtMemoryInfo(name, allocator_type, device_id, OrtMemType.DEFAULT)
        info.device_vendor_id = vendor_id
        info.device_mem_type = device_mem_type
        info._is_on_host = (
            device_type == OrtMemoryInfoDeviceType.CPU
            or device_mem_type == OrtDeviceMemoryType.HOST_ACCESSIBLE
        )
        return info

    def _place(self) -> OrtDevice:
        if self._is_on_host:
            return HOST
        name = self.name.lower()
        return OrtDevice(name if name in ("opencl", *_ACCELERATORS) else "gpu", self.device_id)


def memory_info_of(device: Device) -> OrtMemoryInfo:
    """The memory that runs on `device` read in place."""
    name = "Cpu" if device.driver is None else "OpenCL"
    number = 0 if device.driver is None else int(device.id.split(":")[1])
    return OrtMemoryInfo(name, OrtAllocatorType.ORT_ARENA_ALLOCATOR, number, OrtMemType.DEFAULT)


class OrtArenaCfg:
    """Has no effect: a run's memory is planned, and no arena grows."""

    max_mem = 0
    arena_extend_strategy = -1
    initial_chunk_size_bytes = -1
    max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = -1
    max_power_of_two_extend_bytes = -1

    def __init__(self, settings: Mapping[str, int] | int, *others: int) -> None:
        """Takes settings by name, or the first four in order."""
        names = [name for name in vars(OrtArenaCfg) if not name.startswith("_")]
        if not isinstance(settings, Mapping):
            settings = dict(zip(names, (settings, *others), strict=False))
        for name, value in settings.items():
            if name not in names:
                raise InvalidArgument(f"an arena has no setting {name!r}, only {names}")
            setattr(self, name, value)
