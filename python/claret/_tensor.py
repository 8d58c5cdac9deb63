"""Device tensors, and the passage of arrays to and from the native module."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _dtypes, _native
from ._devices import choose
from ._native import Device
from .errors import InvalidArgument


class Tensor:
    """An array in a device's memory, which never changes. Runs on that device read it in place.

    `numpy.asarray(tensor)` gives a copy on the host.
    """

    __slots__ = ("_device", "_native")

    def __init__(self, data: Any, device: Device | str | None = None) -> None:
        """Copies an array, or anything that a session takes as one, to `device`."""
        self._device = choose(device)
        self._native = _native.Tensor(lend(data), self._device)

    @classmethod
    def _wrap(cls, native: _native.Tensor, device: Device) -> "Tensor":
        tensor = cls.__new__(cls)
        tensor._native, tensor._device = native, device
        return tensor

    @classmethod
    def _wrap_all(cls, values: list[Any], device: Device) -> list[Any]:
        """Wraps each tensor, those in sequences too. A decoder has scores, so none takes a call."""
        new, native = object.__new__, _native.Tensor
        for position, value in enumerate(values):
            if type(value) is native:
                values[position] = tensor = new(cls)
                tensor._native = value
                tensor._device = device
            elif value is not None:
                cls._wrap_all(value, device)
        return values

    @property
    def device(self) -> Device:
        """Where it is."""
        return self._device

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return _dtypes.to_numpy(self._native.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
        return self._native.shape

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        return adopt(self._native.fetch())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidArgument("a claret.Tensor can only become an array by being copied")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.numpy(), self._device.id)

    def __repr__(self) -> str:
        return f"Tensor({self._native.dtype} {list(self.shape)} on {self._device.id})"


def lend(value: Any, declared: str | None = None) -> "_native.Input":
    """`value` as the native module takes it. Python's own numbers get the `declared` type."""
    if type(value) is not np.ndarray:
        if isinstance(value, Tensor):
            return value._native
        value = _to_array(value, declared)
    dtype = _dtypes.from_numpy(value.dtype)
    if dtype is None:
        raise InvalidArgument(f"claret has no type for an array of {value.dtype}")
    if not value.dtype.isnative:
        value = value.astype(value.dtype.newbyteorder("="), order="C")
    return dtype, value.shape, value.ravel()


def _to_array(value: Any, declared: str | None) -> NDArray[Any]:
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return np.from_dlpack(value)
        array = np.asarray(value)
        if declared is None or hasattr(value, "dtype"):
            return array
        # Numbers are never cut down to fit: a fraction is no integer, and 300 is no byte.
        dtype = _dtypes.to_numpy(declared)
        fits = array.size == 0 or array.dtype.kind in {"b": "b", "i": "biu", "u": "biu"}.get(
            dtype.kind, "biuf"
        )
        cast = array.astype(dtype) if fits else array
        return array if dtype.kind in "iu" and not np.array_equal(cast, array) else cast
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgument(f"a {type(value).__name__} cannot be read: {error}") from error


def adopt(exported: "_native.Exported") -> NDArray[Any]:
    """An array over memory that the native module has given away."""
    dtype, shape, memory = exported
    array: NDArray[Any] = np.ndarray(shape, _dtypes.to_numpy(dtype), memory)
    return array
