"""`OrtValue`: a value in the caller's memory or on a device, which can be written over."""

import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _dtypes
from ._memory import HOST, OrtDevice, OrtMemoryInfo
from ._tensor import Tensor
from .errors import InvalidArgument

ElementType = DTypeLike | int

# OpenCL's buffers have no addresses, so a value on a device is known by a handle. Handles are
# beyond any real address, and so far apart that none is reached by adding an offset to another.
_FIRST_HANDLE = 1 << 62
_HANDLES = itertools.count(_FIRST_HANDLE, 1 << 32)
_by_handle: "weakref.WeakValueDictionary[int, OrtValue]" = weakref.WeakValueDictionary()


class OrtValue:
    """A tensor, a sequence of tensors, or an absent optional.

    One on `cpu` is a NumPy array, and shares the memory that it was made from. One on any other
    device is a `Tensor`, which runs on that device read in place.
    """

    def __init__(self, data: Any, place: OrtDevice = HOST) -> None:
        """Wraps what `run` or `run_on_device` gives."""
        self._data = data
        self._place = place
        self._handle: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return OrtValue, (self._data, self._place)

    @classmethod
    def _moved(cls, data: Any, place: OrtDevice) -> "OrtValue":
        """`data`, which is copied only if it is not at `place` already."""
        device = place._device()

        def move(tensor: Any) -> Any:
            if device is None:
                return tensor.numpy() if isinstance(tensor, Tensor) else tensor
            is_there = isinstance(tensor, Tensor) and tensor.device is device
            return tensor if is_there else Tensor(tensor, device)

        if isinstance(data, list):
            return cls([move(item) for item in data], place)
        return cls(None if data is None else move(data), place)

    @classmethod
    def _at(
        cls, address: int, place: OrtDevice, element_type: ElementType, shape: Sequence[int]
    ) -> "OrtValue":
        """The value at an address on the host, or the one whose `data_ptr` that is."""
        dtype = _dtypes.of_element_type(element_type)
        extents = _checked(shape)
        known = _by_handle.get(address)
        if known is not None:
            known._check_fits(dtype, extents)
            return known
        if place._name != "cpu" or address >= _FIRST_HANDLE:
            raise InvalidArgument(
                f"{address:#x} on {place._name} is not the data_ptr() of a living OrtValue; claret "
                "cannot reach another library's device memory, so bind a tensor on the CPU"
            )
        return cls(_array_at(address, dtype, extents))

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """A view of a contiguous array on `cpu`, and otherwise a copy."""
        if not isinstance(numpy_obj, np.ndarray):
            raise InvalidArgument(f"a {type(numpy_obj).__name__} is not a NumPy array")
        place = OrtDevice.make(device_type, device_id, vendor_id)
        return cls._moved(np.asarray(numpy_obj, order="C"), place)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> "OrtValue":
        """A view of an array's bits as another type of the same size."""
        dtype = _dtypes.of_element_type(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgument(f"an array of {data.dtype} cannot be read as {dtype}")
        return cls.ortvalue_from_numpy(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        """A tensor of zeros, whose type is NumPy's or one of ONNX's numbers."""
        zeros = np.zeros(_checked(shape), _dtypes.of_element_type(element_type))
        if memory_info is not None:
            return cls._moved(zeros, memory_info._place())
        return cls.ortvalue_from_numpy(zeros, device_type, device_id, vendor_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """A view of a contiguous tensor on the CPU, or of a DLPack capsule of one."""
        try:
            array = np.from_dlpack(data if hasattr(data, "__dlpack__") else _Capsule(data))
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidArgument(f"a {type(data).__name__} cannot be read: {error}") from error
        if not array.flags.c_contiguous:
            raise InvalidArgument("a tensor must be contiguous to be shared through DLPack")
        if isinstance(data, np.ndarray):
            return cls(data)
        # NumPy takes the first version of DLPack, which cannot say, to be read-only.
        return cls(_array_at(array.ctypes.data, array.dtype, array.shape, owner=array))

    @property
    def _tensor(self) -> NDArray[Any] | Tensor:
        if not isinstance(self._data, np.ndarray | Tensor):
            raise InvalidArgument(f"the OrtValue is {self._described()}, not a tensor")
        return self._data

    @property
    def _ortvalue(self) -> "OrtValue":
        """In ONNX Runtime, the native value that this one wraps."""
        return self

    def _described(self) -> str:
        if self.is_tensor():
            return f"{self._data.dtype} {list(self._data.shape)}"
        return "a sequence" if self.has_value() else "absent"

    def _check_fits(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        if (self._tensor.dtype, self._tensor.shape) != (dtype, shape):
            raise InvalidArgument(f"the OrtValue is {self._described()}, not {dtype} {list(shape)}")

    def data_ptr(self) -> int:
        """The address of a tensor on `cpu`. For any other, a handle that `IOBinding` accepts."""
        if isinstance(self._tensor, np.ndarray):
            return self._tensor.ctypes.data
        if self._handle is None:
            self._handle = next(_HANDLES)
            _by_handle[self._handle] = self
        return self._handle

    def device_name(self) -> str:
        """The type of device that it was made on or bound to."""
        return self._place._name

    def shape(self) -> list[int]:
        """The extent of each axis."""
        return list(self._tensor.shape)

    def data_type(self) -> str:
        """As ONNX writes it: `tensor(float)`, or `seq(tensor(float))`."""
        if isinstance(self._data, list) and self._data:
            return f"seq({OrtValue(self._data[0]).data_type()})"
        return f"tensor({_dtypes.onnx_name(self._tensor.dtype)})"

    def element_type(self) -> int:
        """ONNX's number for the type of its elements."""
        return _dtypes.onnx_number(_dtypes.onnx_name(self._tensor.dtype))

    def tensor_size_in_bytes(self) -> int:
        """The memory that its elements take."""
        return math.prod(self._tensor.shape) * self._tensor.dtype.itemsize

    def has_value(self) -> bool:
        """Whether it is not an absent optional."""
        return self._data is not None

    def is_tensor(self) -> bool:
        """Whether it is a tensor."""
        return isinstance(self._data, np.ndarray | Tensor)

    def is_sparse_tensor(self) -> bool:
        """Never: claret's tensors are dense."""
        return False

    def is_tensor_sequence(self) -> bool:
        """Whether it is a sequence of tensors."""
        return isinstance(self._data, list)

    def numpy(self) -> NDArray[Any]:
        """A view of a tensor on `cpu`, or a copy of any other."""
        tensor = self._tensor
        return tensor.numpy() if isinstance(tensor, Tensor) else tensor.view()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is None:
            return np.asarray(self._tensor, dtype)
        return np.array(self._tensor, dtype, copy=copy)

    def _shared(self) -> NDArray[Any]:
        if isinstance(self._tensor, Tensor):
            raise BufferError("DLPack cannot share a tensor on a device; call numpy() for a copy")
        return self._tensor

    def __dlpack__(self, **options: Any) -> Any:
        return self._shared().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._shared().__dlpack_device__()

    def update_inplace(self, data: "NDArray[Any] | Tensor | OrtValue") -> None:
        """Writes over it, from anywhere, with as many elements of the same type."""
        source = data._tensor if isinstance(data, OrtValue) else data
        if not isinstance(source, np.ndarray | Tensor):
            raise InvalidArgument(f"a {type(data).__name__} is not a NumPy array or an OrtValue")
        own = self._tensor
        if source.shape != own.shape and math.prod(source.shape) == math.prod(own.shape):
            source = np.asarray(source).reshape(own.shape)
        self._check_fits(source.dtype, source.shape)
        if isinstance(own, Tensor):
            self._data = OrtValue._moved(source, self._place)._data
        elif own.flags.writeable:
            np.copyto(own, np.asarray(source))
        else:
            raise InvalidArgument("the OrtValue is a view of a read-only array")

    def __repr__(self) -> str:
        return f"OrtValue({self._described()} on {self.device_name()})"


class OrtValueVector(list[OrtValue]):
    """A list of values."""

    def push_back(self, value: OrtValue) -> None:
        """Appends `value`."""
        self.append(value)

    def reserve(self, size: int) -> None:
        """Has no effect."""


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    """Writes each of `src` over its partner in `dst`, wherever they are."""
    if len(src) != len(dst):
        raise InvalidArgument(f"there are {len(src)} sources and {len(dst)} destinations")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)


class _Capsule:
    """A bare DLPack capsule, as NumPy takes one."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule


def _checked(shape: Sequence[int]) -> tuple[int, ...]:
    if not all(hasattr(extent, "__index__") and extent >= 0 for extent in shape):
        raise InvalidArgument(f"the shape {list(shape)} must be of whole numbers, none negative")
    return tuple(map(int, shape))


def _array_at(
    address: int, dtype: np.dtype[Any], shape: tuple[int, ...], owner: object = None
) -> NDArray[Any]:
    """An array over memory that `owner`, or else the caller, keeps alive."""
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if address <= 0:
        raise InvalidArgument(f"{address} is not the address of {dtype} {list(shape)}")
    return np.asarray(_Bytes(address, size, owner)).view(dtype).reshape(shape)


class _Bytes:
    """Memory at an address, as NumPy takes it."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, False),
        }
