"""`IOBinding`: where a run's inputs are, and where its outputs are to go."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._memory import HOST, OrtDevice
from ._options import RunOptions
from ._value import ElementType, OrtValue, OrtValueVector
from .errors import InvalidArgument

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. Values on the device stay there.

    An input is read when the run starts, so a later change to its memory counts. Outputs are
    written when it has ended, so one may be bound to an input's memory.
    """

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # Each output is written over a value, or made on a device.
        self._destinations: dict[str, OrtValue | OrtDevice] = {}
        self._outputs: dict[str, OrtValue] = {}

    @property
    def _iobinding(self) -> "IOBinding":
        """In ONNX Runtime, the native binding that this one wraps."""
        return self

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Binds an input to an array, or to anything else that `run` takes."""
        self._session._check_input(name)
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds an input to memory on `cpu`, which must outlive the runs, or to a `data_ptr()`."""
        place = OrtDevice.make(device_type, device_id)
        self.bind_ortvalue_input(name, OrtValue._at(buffer_ptr, place, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Binds an input to a value on any device."""
        self.bind_cpu_input(name, _checked(ortvalue))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output: on a device, or in memory as for `bind_input`.

        On a device, the first run makes a value. Later ones write over it if the shape is the same.
        """
        place = OrtDevice.make(device_type, device_id)
        if buffer_ptr is None:
            self._bind_output(name, place)
        elif element_type is None or shape is None:
            raise InvalidArgument(f"output {name!r}: a buffer_ptr needs an element_type and shape")
        else:
            self._bind_output(name, OrtValue._at(buffer_ptr, place, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Asks for an output to be written over a tensor of its type and shape."""
        self._bind_output(name, _checked(ortvalue))

    def _bind_output(self, name: str, destination: OrtValue | OrtDevice) -> None:
        self._session._distinct([name])
        self._destinations[name] = destination
        self._outputs[name] = destination if isinstance(destination, OrtValue) else OrtValue(None)

    def _run(self, options: RunOptions | None) -> None:
        if not self._destinations:
            raise InvalidArgument("no output is bound; call bind_output first")
        places = [
            it._place if isinstance(it, OrtValue) else it for it in self._destinations.values()
        ]
        is_all_on_host = all(place._name == "cpu" for place in places)
        run = self._session.run if is_all_on_host else self._session.run_on_device
        results = run(list(self._destinations), self._inputs, options)
        for (name, destination), result in zip(self._destinations.items(), results, strict=True):
            if isinstance(destination, OrtDevice):
                self._keep(name, OrtValue._moved(result, destination))
                continue
            try:
                output = OrtValue(result)._tensor
                destination._check_fits(output.dtype, output.shape)
                destination.update_inplace(output)
            except InvalidArgument as error:
                raise InvalidArgument(f"output {name!r} cannot be written: {error}") from None

    def _keep(self, name: str, output: OrtValue) -> None:
        """Writes `output` over the last run's, which the caller may hold, or else replaces that."""
        last = self._outputs[name]
        if last.is_tensor() and last._described() == output._described():
            last.update_inplace(output)
        else:
            self._outputs[name] = output

    def get_outputs(self) -> OrtValueVector:
        """The outputs of the latest run, in the order that they were first bound."""
        return OrtValueVector(self._outputs.values())

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Copies of those outputs, as `run` would give them."""
        return [
            copy.deepcopy(value._data)
            if value.device_name() == "cpu"
            else OrtValue._moved(value._data, HOST)._data
            for value in self._outputs.values()
        ]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._destinations.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Has nothing to wait for: every copy is over when its call returns."""

    def synchronize_outputs(self) -> None:
        """Has nothing to wait for: a run is over when its call returns."""


def _checked(value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise InvalidArgument(f"a {type(value).__name__} is not an OrtValue")
    return value
