"""ONNX Runtime's settings and facts for the whole process."""

import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ._devices import devices
from ._memory import OrtArenaCfg, OrtMemoryInfo
from ._native import VERSION

ONNXRUNTIME_VERSION = "1.32.0"
"""The release of ONNX Runtime whose interface this is."""


@dataclass
class _Settings:
    seed: int | None = None
    threads: int = 0


settings = _Settings()


def set_seed(seed: int) -> None:
    """Seeds the random operators, in sessions that are made later, that have no seed themselves."""
    settings.seed = int(seed) % 2**64


def set_global_thread_pool_sizes(intra_op_num_threads: int, inter_op_num_threads: int) -> None:
    """Sets the threads of later sessions whose `use_per_session_threads` is false."""
    settings.threads = intra_op_num_threads


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this is. claret's own is `claret.__version__`."""
    return ONNXRUNTIME_VERSION


def get_build_info() -> str:
    """A line that says what this is."""
    return f"claret {VERSION}, with the interface of ONNX Runtime {ONNXRUNTIME_VERSION}"


def print_debug_info() -> None:
    """Prints the versions and the devices."""
    print(get_build_info())
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.platform()}")
    for device in devices():
        print(f"{device.id}: {device.name}", f"({device.obstacle})" if device.obstacle else "")


def has_collective_ops() -> bool:
    """False: a model runs on one device."""
    return False


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: claret raises exceptions, and writes no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: claret writes no log."""


def set_default_logger_callback(callback: Callable[..., None] | None, *args: int) -> None:
    """Has no effect: claret writes no log."""


def disable_telemetry_events() -> None:
    """Has no effect: claret has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: claret has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect: claret needs none of these libraries."""


def create_and_register_allocator(mem_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None) -> None:
    """Has no effect: each session plans and pools its own memory."""


def create_and_register_allocator_v2(
    provider_type: str,
    mem_info: OrtMemoryInfo,
    options: Mapping[str, str],
    arena_cfg: OrtArenaCfg | None,
) -> None:
    """Has no effect: each session plans and pools its own memory."""
