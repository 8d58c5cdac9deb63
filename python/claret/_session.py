"""`InferenceSession`, and what it says about its model."""

import copy
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from . import _dtypes, _native
from ._binding import IOBinding
from ._devices import choose
from ._environment import settings
from ._labels import labels_of
from ._memory import OrtDevice, OrtMemoryInfo, memory_info_of
from ._native import Device
from ._options import RunOptions, SessionOptions
from ._profiler import Profiler
from ._providers import (
    OrtEpDevice,
    Providers,
    device_for,
    ep_device_of,
    provider_names,
    providers_of,
    warn_of_unavailable,
)
from ._tensor import Tensor, adopt, lend
from ._value import ElementType, OrtValue
from .errors import (
    Forked,
    InvalidArgument,
    InvalidGraph,
    InvalidModel,
    InvalidProtobuf,
    NoSuchFile,
    RuntimeException,
)

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

ModelSource = str | os.PathLike[str] | bytes
Precision = Literal["f32", "tf32", "f16", "bf16"]

_EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the model declares it. An output also has what can be inferred."""

    name: str
    type: str
    """As ONNX writes it: `tensor(float)`."""
    shape: list[int | str | None]
    """Each axis's extent, or its name, or `None`. Empty if even the rank is not declared."""


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """An ONNX model compiled for a device. Threads can share it, and it can be pickled."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        device: Device | str | None = None,
        precision: Precision = "f32",
        **ignored: object,
    ) -> None:
        """Loads a model from a file, or from its serialised bytes.

        Args:
            path_or_bytes: The model. One with external data must be given by its path.
            sess_options: Threads, fixed dimensions, initializers and profiling.
            providers: `["CPUExecutionProvider"]` means the built-in CPU device. No list, or one
                that starts with an accelerator, means `auto`. `CLARET_DEVICE` overrides it.
            provider_options: Has no effect, and nor have other keywords.
            device: `auto`, `host`, `opencl`, `opencl:N`, part of a name, or one of `devices()`.
                It overrides `providers` and `CLARET_DEVICE`.
            precision: `tf32`, `f16` and `bf16` trade accuracy for speed in matrix products.
        """
        if not isinstance(sess_options, SessionOptions | None):
            raise InvalidArgument(f"sess_options is {sess_options!r}, not a claret.SessionOptions")
        options = sess_options or SessionOptions()
        names = provider_names(providers)
        self._options = options._kept()
        self._choice = device.id if isinstance(device, Device) else device
        self._precision = precision
        self._seed = settings.seed
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._start_profiler()

        options._check_not_cancelled()
        with self._profiler.span("model_loading_uri" if is_path else "model_loading_array"):
            self._model: _native.Model = load(path_or_bytes, options)
        options._check_not_cancelled()
        metadata = self.get_modelmeta().custom_metadata_map
        self._default = device_for(names[0]) if names else options._default_device(metadata)
        self._open()
        options._check_not_cancelled()

        warn_of_unavailable(names or options._providers, self._device)
        if options.optimized_model_filepath:
            _native.replace_file(Path(options.optimized_model_filepath), self._model.to_bytes())

    def _start_profiler(self) -> None:
        options = self._options
        self._profiler = Profiler(options.profile_file_prefix if options.enable_profiling else None)

    def _open(self) -> None:
        options = self._options
        device = choose(self._choice, self._default)
        is_own = options.use_per_session_threads
        threads = max(options.intra_op_num_threads if is_own else settings.threads, 0)
        dims = {
            name: size
            for denotation, size in options._denoted_dims.items()
            for name in self._model.dims_denoted(denotation)
        } | options._dims
        emulated = options._entries.get("claret.emulate")
        model = self._model.with_kernels(options._kernels)
        try:
            with self._profiler.span("session_initialization"):
                self._native = _native.Session(
                    model, device, self._precision, threads, dims, emulated, self._seed
                )
        except InvalidModel as error:
            raise InvalidGraph(*error.args) from None
        self._device = device
        fed = self._native.inputs() + self._native.overridable_initializers()
        self._input_types = {name: (dtype, seq) for name, dtype, _, seq, _ in fed}
        self._output_names = [port[0] for port in self._native.outputs()]
        self._known_outputs = set(self._output_names)
        self._labels = {name: labels_of(*it) for name, it in self._native.labels().items()}

    def __getstate__(self) -> dict[str, Any]:
        opened = "_device", "_native", "_input_types", "_output_names", "_known_outputs"
        left_out = (*opened, "_labels", "_profiler")
        return {key: value for key, value in vars(self).items() if key not in left_out}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_profiler()
        self._open()

    def __getattr__(self, name: str) -> Any:
        """The private attributes of ONNX Runtime's sessions that programs read."""
        if name not in _PRIVATE:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return _PRIVATE[name](self)

    @property
    def device(self) -> Device:
        """The device that it runs on."""
        return self._device

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Runs the model, and gives the named outputs, or all of them, as NumPy arrays.

        An input is a NumPy array of any layout, a `Tensor`, an `OrtValue`, a CPU tensor with DLPack
        support such as PyTorch's, or nested lists. A sequence is a list, and an absent optional is
        `None`. The outputs are the caller's own. Only what they need is computed, and each new set
        of them is compiled when it is first asked for.
        """
        outputs = self._run(output_names, input_feed, run_options, on_device=False)
        arrays = [_each(adopt, output) for output in outputs]
        return self._labelled(output_names, arrays) if self._labels else arrays

    def run_on_device(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """As `run`, but the outputs are `Tensor`s that stay on the device.

        Text and maps cannot, so those are as `run` gives them.
        """
        outputs = self._run(output_names, input_feed, run_options, on_device=True)
        tensors = Tensor._wrap_all(outputs, self._device)
        return self._labelled(output_names, tensors) if self._labels else tensors

    def _labelled(self, names: Sequence[str] | None, outputs: list[Any]) -> list[Any]:
        return [
            self._labels[name].applied(output) if name in self._labels else output
            for name, output in zip(names or self._output_names, outputs, strict=True)
        ]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Starts a `run` on another thread, which ends with `callback(outputs, user_data, error)`.

        The error is a message, which is empty if all went well. Until then, the inputs' memory must
        not change.
        """
        names = list(output_names or self._output_names)
        self._distinct(names)
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, message)
            except Exception:
                sys.excepthook(*sys.exc_info())

        _workers(os.getpid()).submit(work)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, but the outputs are `OrtValue`s on `cpu`."""
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: list[OrtValue],
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """Runs the model, and fills `fetches` with the named outputs, each on its device."""
        binding = self.io_binding()
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        for name, place in zip(fetch_names, fetch_devices, strict=True):
            binding._bind_output(name, place)
        binding._run(run_options)
        fetches[:] = [binding._outputs[name] for name in fetch_names]

    def io_binding(self) -> IOBinding:
        """An empty binding, for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs the model on the bound inputs, and puts the bound outputs in their places."""
        if iobinding._session is not self:
            raise InvalidArgument("an IOBinding can only be run by the session that made it")
        iobinding._run(run_options)

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """As `OrtValue.ortvalue_from_shape_and_type`."""
        make = OrtValue.ortvalue_from_shape_and_type
        return make(shape, element_type, device_type, device_id, vendor_id)

    def prepare(
        self,
        dimensions: Mapping[str, int | tuple[int, int]],
        output_names: Sequence[str] | None = None,
    ) -> None:
        """Builds now every kernel that runs of these sizes can need, so that none has to wait.

        Args:
            dimensions: The size of each named dimension of the inputs, or its least and greatest:
                `{"batch": 1, "length": (1, 512)}`. One that follows from the others needs none.
            output_names: Those that the runs will ask for, if not all.
        """
        ranges = {name: _bounds(name, sizes) for name, sizes in dimensions.items()}
        wanted = self._distinct(output_names) if output_names else None
        try:
            self._native.prepare(ranges, wanted)
        except Forked:
            self._open()
            self._native.prepare(ranges, wanted)

    def _check_input(self, name: str) -> None:
        if name not in self._input_types:
            known = _listed(self.get_inputs())
            raise InvalidArgument(f"there is no input {name!r}; the model expects {known}")

    def _distinct(self, names: Sequence[str]) -> list[str]:
        """Each of `names` once, if the model has such outputs."""
        if isinstance(names, str):
            raise InvalidArgument(f"the outputs' names must be a list, such as [{names!r}]")
        if len(self._known_outputs.intersection(names)) == len(names):
            return list(names)
        for name in names:
            if name not in self._known_outputs:
                known = _listed(self.get_outputs())
                raise InvalidArgument(f"there is no output {name!r}; the model gives {known}")
        return list(dict.fromkeys(names))

    def _lend_input(self, name: str, value: Any) -> Any:
        try:
            if type(value) is np.ndarray:
                return lend(value)
            return _lend_value(value, *self._input_types.get(name, ()))
        except InvalidArgument as error:
            known = _listed(self.get_inputs())
            raise InvalidArgument(f"input {name!r}: {error}; the model expects {known}") from None

    def _run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        on_device: bool,
    ) -> list[Any]:
        cancellation = options._cancellation if isinstance(options, RunOptions) else None
        names = names or self._output_names
        trace = self._profiler.trace
        wanted = None
        if cancellation is not None or trace is not None or names != self._output_names:
            wanted = self._distinct(names)
        values = [
            value._native if type(value) is Tensor else self._lend_input(name, value)
            for name, value in feed.items()
        ]
        request = list(feed), values, wanted, on_device, cancellation, trace
        try:
            try:
                outputs = self._native.run(*request)
            except Forked:
                # The built-in device can start again in this process. A driver raises once more.
                self._open()
                outputs = self._native.run(*request)
        except InvalidModel as error:
            raise RuntimeException(*error.args) from None
        if wanted is None or len(wanted) == len(names):
            return outputs
        return [outputs[wanted.index(name)] for name in names]

    def stats(self) -> dict[str, int]:
        """The `kernels` built so far, the last run's `launches`, and its `weight_bytes`."""
        return self._native.stats()

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must give."""
        return [_node_arg(*port) for port in self._native.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs that a run gives."""
        plain = [_node_arg(*port) for port in self._native.outputs()]
        return [
            NodeArg(it.name, *self._labels[it.name].declared(it.shape))
            if it.name in self._labels
            else it
            for it in plain
        ]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The initializers that a run may give too. Each new set is compiled when first given."""
        return [_node_arg(*port) for port in self._native.overridable_initializers()]

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        """Where each input is read in place: on the session's device."""
        return [memory_info_of(self._device) for _ in self._native.inputs()]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        """Where each output is made: on the session's device."""
        return [memory_info_of(self._device) for _ in self._output_names]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        """The device that reads each input: the session's."""
        return [ep_device_of(self._device) for _ in self._native.inputs()]

    def end_profiling(self) -> str:
        """Writes the Chrome trace, and gives the file's name, or `""` if it is not profiling."""
        return self._profiler.end()

    def get_profiling_start_time_ns(self) -> int:
        """When the trace starts, as `time.time_ns` counts, or 0 if there is none."""
        return self._profiler.start_time_ns

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        return ModelMetadata(**self._model.metadata())

    def get_session_options(self) -> SessionOptions:
        """A copy of the options that it was made with, less any initializers."""
        return copy.deepcopy(self._options)

    def get_providers(self) -> list[str]:
        """`OpenCLExecutionProvider` first if it runs on OpenCL, and `CPUExecutionProvider`."""
        return providers_of(self._device)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """An empty set of options for each provider."""
        return {provider: {} for provider in self.get_providers()}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        """Compiles the model again, as if it had been loaded with these providers."""
        names = provider_names(providers)
        self._default = device_for(names[0]) if names else "auto"
        self._open()
        warn_of_unavailable(names, self._device)

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Has no effect, as no provider's options have."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Has no effect: no run holds on to its bindings."""

    def enable_fallback(self) -> None:
        """Has no effect: a model always runs wholly on its device."""

    def disable_fallback(self) -> None:
        """Has no effect: a model always runs wholly on its device."""


_PRIVATE: dict[str, Callable[[InferenceSession], Any]] = {
    "_inputs_meta": InferenceSession.get_inputs,
    "_model_bytes": lambda session: None if session._model_path else session._model.to_bytes(),
    "_model_meta": InferenceSession.get_modelmeta,
    "_outputs_meta": InferenceSession.get_outputs,
    "_overridable_initializers": InferenceSession.get_overridable_initializers,
    "_provider_options": InferenceSession.get_provider_options,
    "_providers": InferenceSession.get_providers,
    "_sess": lambda session: session,
    "_sess_options": InferenceSession.get_session_options,
}


@functools.cache
def _workers(process: int) -> "ThreadPoolExecutor":
    """The threads of `run_async` in a `process`. A fork has none of its parent's."""
    # Importing this takes a fifth as long as all of claret does.
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="claret")


def load(source: ModelSource, options: SessionOptions | None = None) -> _native.Model:
    """The model in a file, or in serialised bytes, with the parts that `options` supply."""
    options = options or SessionOptions()
    initializers = [(name, lend(value._data)) for name, value in options._initializers.items()]
    files = list(options._files.items())
    folder = options._entries.get(_EXTERNAL_FOLDER) or None
    try:
        model = _native.Model(_opened(source), initializers, files, folder)
    except InvalidModel as error:
        raise InvalidProtobuf(*error.args) from None
    for name in sorted(options._external_initializers):
        if not model.has_initializer(name):
            raise InvalidArgument(f"the model has no initializer {name!r}")
    return model


def _opened(source: ModelSource) -> bytes | Path:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    path = Path(source).absolute()
    # Any other path that cannot be read raises Python's own errors, and a pipe is read to its end.
    try:
        with path.open("rb") as file:
            return path if path.is_file() else file.read()
    except FileNotFoundError as error:
        raise NoSuchFile(error.errno, error.strerror, error.filename) from None
    except IsADirectoryError:
        raise InvalidProtobuf(f"{str(path)!r} is a folder; give the model's file") from None


def _bounds(name: str, sizes: object) -> tuple[int, int]:
    """The least and the greatest of the `sizes` that `prepare` was given for a dimension."""
    match sizes:
        case Integral():
            return _bounds(name, (sizes, sizes))
        case tuple() | list() if len(sizes) == 2 and all(map(_is_size, sizes)):
            return int(sizes[0]), int(sizes[1])
    raise InvalidArgument(
        f"the dimension {name!r} needs a size, or the least and the greatest such as (1, 8), "
        f"not {sizes!r}"
    )


def _is_size(value: object) -> bool:
    return isinstance(value, Integral) and 0 <= int(value) <= sys.maxsize


def _each(convert: Callable[[Any], Any], value: Any) -> Any:
    """Converts a tensor, or each in a sequence. An absent optional stays `None`."""
    if type(value) is list:
        return [convert(item) for item in value]
    return None if value is None else convert(value)


def _lend_value(value: Any, dtype: str | None = None, is_sequence: bool = False) -> Any:
    """A tensor, a sequence or `None`, as the native module takes it."""
    if isinstance(value, OrtValue):
        value = value._data
    if is_sequence and isinstance(value, list | tuple):
        return [lend(item, dtype) for item in value]
    return None if value is None else lend(value, dtype)


def _node_arg(
    name: str,
    dtype: str | None,
    shape: list[int | str | None] | None,
    is_sequence: bool,
    is_optional: bool,
) -> NodeArg:
    kind = f"tensor({_dtypes.to_onnx(dtype)})" if dtype else ""
    kind = f"seq({kind})" if is_sequence else kind
    kind = f"optional({kind})" if is_optional else kind
    return NodeArg(name, kind, [] if is_sequence else shape or [])


def _listed(ports: list[NodeArg]) -> str:
    return ", ".join(f"{port.name!r}: {port.type} {port.shape}" for port in ports) or "nothing"
