"""ONNX Runtime's options. Some tune parts that claret does not have, and are only recorded."""

import copy
import enum
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ._native import Cancellation
from ._providers import OrtEpDevice, OrtExecutionProviderDevicePolicy, device_for, get_ep_devices
from ._value import OrtValue
from .errors import InvalidArgument, ModelLoadCanceled, Unsupported

if TYPE_CHECKING:
    from .kernels import Kernel

# Given the devices, the model's and the runtime's metadata, and how many it may choose.
DeviceChooser = Callable[
    [list[OrtEpDevice], dict[str, str], dict[str, str], int], Sequence[OrtEpDevice]
]


class GraphOptimizationLevel(enum.IntEnum):
    """Has no effect: every model is optimised in full."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Has no effect: kernels run in turn, each on the whole device."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Has no effect: the compiler orders the kernels."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """A session's settings. A field with no description has no effect."""

    intra_op_num_threads: int = 0
    """The threads of the built-in CPU device. With 0 there is one for each usable core."""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    """If false, the number of threads is that of `set_global_thread_pool_sizes`."""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    """Times each launch of each run, for the file that `end_profiling` writes."""
    profile_file_prefix: str = "onnxruntime_profile_"
    """How the name of that file starts."""
    optimized_model_filepath: str = ""
    """Where the model is saved, as one file. It is not optimised: that is done as it is loaded."""
    _dims: dict[str, int] = field(default_factory=dict, init=False)
    _denoted_dims: dict[str, int] = field(default_factory=dict, init=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, init=False)
    # Those of them that the model must have.
    _external_initializers: set[str] = field(default_factory=set, init=False)
    _files: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)
    # What describes the kernel for each domain and type of node.
    _kernels: dict[tuple[str, str], dict[str, Any]] = field(
        default_factory=dict, init=False, repr=False
    )
    _providers: list[str] = field(default_factory=list, init=False)
    _device: str | DeviceChooser | None = field(default=None, init=False)
    _is_load_cancelled: bool = field(default=False, init=False)

    def _kept(self) -> "SessionOptions":
        """A copy for a session to keep, with none of what its model now holds."""
        kept = copy.copy(self)
        kept._initializers = {}
        kept._external_initializers = set()
        kept._files = {}
        kept._device = None if callable(self._device) else self._device
        return copy.deepcopy(kept)

    def _default_device(self, metadata: dict[str, str]) -> str:
        """The device for a model of this `metadata`, if a session is given no providers."""
        if not callable(self._device):
            return self._device or "auto"
        return _first_device(self._device(get_ep_devices(), metadata, {}, 1))

    def _check_not_cancelled(self) -> None:
        if self._is_load_cancelled:
            raise ModelLoadCanceled("loading the model was cancelled")

    def set_load_cancellation_flag(self, cancel: bool) -> None:
        """While it is set, from any thread, a load ends after its present step with an error."""
        self._is_load_cancelled = cancel

    def add_initializer(self, name: str, ortvalue: OrtValue) -> None:
        """Gives the initializer `name` this value of its type and shape, if the model has it."""
        if not (isinstance(ortvalue, OrtValue) and ortvalue.is_tensor()):
            raise InvalidArgument(f"initializer {name!r} must be an OrtValue that is a tensor")
        if name in self._initializers:
            raise InvalidArgument(f"initializer {name!r} has already been added")
        self._initializers[name] = ortvalue

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """As `add_initializer`, but the model must have them. Their files are not read."""
        if len(names) != len(values):
            raise InvalidArgument(f"there are {len(names)} names and {len(values)} values")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)
        self._external_initializers.update(names)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Gives the contents of files of external data, by the model's names for them."""
        if not len(names) == len(buffers) == len(lengths):
            raise InvalidArgument("there must be as many names as buffers and lengths")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            data = np.frombuffer(buffer, np.uint8)
            if not 0 <= length <= data.size:
                raise InvalidArgument(f"the buffer of {name!r} has {data.size} bytes, not {length}")
            is_whole = isinstance(buffer, bytes) and length == data.size
            self._files[os.fspath(name)] = buffer if is_whole else data[:length].tobytes()

    def add_provider(self, provider_name: str, provider_options: Mapping[str, str]) -> None:
        """Adds to the providers of a session that is given none."""
        self._providers.append(provider_name)
        self._device = self._device or device_for(provider_name)

    def add_provider_for_devices(
        self, ep_devices: Sequence[OrtEpDevice], provider_options: Mapping[str, str]
    ) -> None:
        """Chooses the first of these, from `get_ep_devices`, unless a choice has been made."""
        device = _first_device(ep_devices)
        self._device = self._device or device

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """Chooses the built-in CPU device or `auto`, for a session that is given no providers."""
        policies = OrtExecutionProviderDevicePolicy
        self._device = "host" if policy in (policies.DEFAULT, policies.PREFER_CPU) else "auto"

    def set_provider_selection_policy_delegate(self, delegate: DeviceChooser) -> None:
        """Lets `delegate` choose from `get_ep_devices`, if a session is given no providers."""
        self._device = delegate

    def has_providers(self) -> bool:
        """Whether these options choose a device."""
        return self._device is not None

    def register_kernel(self, domain: str, op_type: str, kernel: "Kernel") -> None:
        """Runs each node of `domain` and `op_type` with `kernel`, in place of any other meaning."""
        from .kernels import Kernel  # It imports this module.

        if not isinstance(kernel, Kernel):
            raise InvalidArgument(f"give a claret.kernels.Kernel, not a {type(kernel).__name__}")
        self._kernels[domain, op_type] = kernel._description

    def register_custom_ops_library(self, path: str) -> None:
        """Raises `Unsupported`: such a library holds kernels for ONNX Runtime alone."""
        raise Unsupported(f"claret cannot load ONNX Runtime's operator libraries, such as {path!r}")

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Compiles for one size of the named dimensions that are denoted so, as `DATA_BATCH`."""
        self._denoted_dims[denotation] = size

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Compiles for one size of the dimension `name`, if the model has it."""
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Records an entry.

        Two have an effect. `session.model_external_initializers_file_folder_path` is where external
        data is. With `claret.emulate` as `plain-gpu` or `tensor-core-gpu`, kernels are made for
        such a device, so that the CPU device can test them.
        """
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The entry that was recorded for `key`."""
        return _entry(self._entries, key)


@dataclass(slots=True)
class RunOptions:
    """A run's settings. Only `terminate` has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _cancellation: Cancellation = field(
        default_factory=Cancellation, init=False, repr=False, compare=False
    )

    @property
    def terminate(self) -> bool:
        """While it is true, runs with these options raise `Cancelled`. Any thread may set it."""
        return self._cancellation.is_set()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._cancellation.set(bool(value))

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Records an entry, which has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """The entry that was recorded for `key`."""
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidArgument(f"there is no config entry {key!r}, only {list(entries)}")
    return entries[key]


def _first_device(chosen: Sequence[OrtEpDevice]) -> str:
    if not chosen:
        raise InvalidArgument("no device was chosen; give one from get_ep_devices()")
    return chosen[0].ep_options["device"]
