"""Runs ONNX models on any OpenCL device, or on the CPU, through ONNX Runtime's interface.

>>> import claret as ort
>>> import numpy as np
>>> session = ort.InferenceSession("examples/digits/digits.onnx")
>>> session.run(None, {"image": np.zeros((4, 1, 32, 32), np.float32)})[0].shape
(4, 10)
"""

from . import capi, kernels, ops
from ._binding import IOBinding
from ._check import Verdict, check
from ._devices import devices
from ._environment import (
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from ._generate import Chat, Generator, Reply, Usage
from ._memory import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from ._native import VERSION, Device, targets
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ._providers import (
    OrtEpDevice,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    get_all_providers,
    get_available_providers,
    get_device,
    get_ep_devices,
)
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._tensor import Tensor
from ._value import OrtValue, copy_tensors
from .errors import (
    Cancelled,
    ContextFull,
    DeviceError,
    Error,
    Forked,
    InvalidArgument,
    InvalidModel,
    OutOfMemory,
    Unsupported,
)

__version__ = VERSION

SessionIOBinding = IOBinding

__all__ = [
    "Cancelled",
    "Chat",
    "ContextFull",
    "Device",
    "DeviceError",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Forked",
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtValue",
    "OutOfMemory",
    "Reply",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "Tensor",
    "Unsupported",
    "Usage",
    "Verdict",
    "capi",
    "check",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "devices",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "kernels",
    "ops",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "targets",
]
