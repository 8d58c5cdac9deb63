"""Kernels in OpenCL C, to call on arrays or to run a model's nodes.

Nothing checks a kernel's addresses. One that leaves its tensors, or writes to an input, can spoil
other results or end the process.
"""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _dtypes
from ._native import Ops
from ._tensor import Tensor
from .errors import InvalidArgument, Unsupported
from .ops import _run

__all__ = ["Attribute", "Axes", "Expression", "Input", "Kernel", "Local", "Output", "Size"]

# The extension knows each kind of size or argument by the names of its fields.
_Variant = SimpleNamespace

_MOST = 2**31 - 1


class Expression:
    """An integer that is known once the inputs' shapes are. It has `+`, `-`, `*`, `//` and `%`."""

    def __init__(self, data: _Variant, attributes: tuple["Attribute", ...] = ()) -> None:
        self._data = data
        self._attributes = attributes

    def round_up(self, multiple: "Expression | int") -> "Expression":
        """The least multiple of `multiple` that is no less than this."""
        return (self + multiple - 1) // multiple * multiple

    def __add__(self, other: "Expression | int") -> "Expression":
        return _operation("+", self, other)

    def __sub__(self, other: "Expression | int") -> "Expression":
        return _operation("-", self, other)

    def __rsub__(self, other: int) -> "Expression":
        return _operation("-", other, self)

    def __mul__(self, other: "Expression | int") -> "Expression":
        return _operation("*", self, other)

    def __floordiv__(self, other: "Expression | int") -> "Expression":
        return _operation("/", self, other)

    def __rfloordiv__(self, other: int) -> "Expression":
        return _operation("/", other, self)

    def __mod__(self, other: "Expression | int") -> "Expression":
        return _operation("%", self, other)

    def __rmod__(self, other: int) -> "Expression":
        return _operation("%", other, self)

    def __bool__(self) -> bool:
        raise TypeError("a size has no value until the kernel runs, so Python cannot branch on it")

    __radd__ = __add__
    __rmul__ = __mul__


class Size(Expression):
    """The extent of an input's axis. Axes that are given one name must be equal."""

    def __init__(self, name: str) -> None:
        super().__init__(_Variant(name=name))


class Axes(Expression):
    """In a shape, any number of axes. Elsewhere, the product of their extents."""

    def __init__(self, name: str) -> None:
        super().__init__(_Variant(axes=name))


class Attribute(Expression):
    """A number from a node's attribute, or from a call's keyword. An integer can be a size too."""

    def __init__(self, name: str, dtype: DTypeLike, default: float | None = None) -> None:
        super().__init__(_Variant(name=name), (self,))
        self._name = name
        self._dtype = np.dtype(dtype)
        self._declaration = {
            "name": name,
            "dtype": _type_name(dtype),
            "default": None if default is None else self._number(default),
        }

    def _number(self, value: Any) -> tuple[str, int]:
        if self._dtype.kind in "iu":
            limits = np.iinfo(self._dtype.name)
            fits = isinstance(value, numbers.Integral) and limits.min <= int(value) <= limits.max
        else:
            fits = isinstance(value, numbers.Real)
        if not fits:
            raise InvalidArgument(f"the attribute {self._name!r} is {value!r}, no {self._dtype}")
        return _number(self._dtype.type(value))


@dataclass(frozen=True)
class Input:
    """A dense, row-major tensor that the kernel reads. Its shape gives sizes their values."""

    dtype: DTypeLike
    shape: Sequence[Expression | int]


@dataclass(frozen=True)
class Output:
    """A dense, row-major tensor that the kernel must fill."""

    dtype: DTypeLike
    shape: Sequence[Expression | int]


@dataclass(frozen=True)
class Local:
    """So many bytes, for a `local` pointer."""

    nbytes: int


Argument = Input | Output | Local | Expression | int | float | np.generic


class Kernel:
    """A `kernel` function in OpenCL C, and how to launch it.

    Call it with its inputs, or give it to `SessionOptions.register_kernel`.
    """

    def __init__(
        self,
        source: str,
        entry: str,
        arguments: Sequence[Argument],
        global_size: Sequence[Expression | int],
        local_size: Sequence[int] | None = None,
        *,
        options: str = "",
    ) -> None:
        """Describes the kernel, which is compiled at its first use on each device.

        Args:
            source: The whole program.
            entry: The function's name.
            arguments: One for each of its parameters. A size or an `int` is passed as an `int`, a
                `float` as a `float`, and a NumPy scalar or an `Attribute` as its own type.
            global_size: The work-items along each of one to three dimensions.
            local_size: The size of a work-group, which must divide `global_size`. By default the
                device chooses.
            options: Build options, such as `-D TILE=16`.
        """
        if not 1 <= len(global_size) <= 3:
            raise InvalidArgument(f"global_size has {len(global_size)} dimensions, not 1 to 3")
        if local_size is not None:
            local_size = [_positive("a local size", size) for size in local_size]
            if len(local_size) != len(global_size):
                raise InvalidArgument("local_size must have as many dimensions as global_size")
        if not any(isinstance(argument, Output) for argument in arguments):
            raise InvalidArgument(f"the arguments of {entry!r} have no Output")
        self._attributes: dict[str, Attribute] = {}
        self._description: dict[str, Any] = {
            "source": source,
            "entry": entry,
            "options": options,
            "arguments": [self._argument(argument) for argument in arguments],
            "global_size": [self._size(size) for size in global_size],
            "local_size": local_size,
            "attributes": [attribute._declaration for attribute in self._attributes.values()],
        }

    def __call__(self, /, *inputs: Any, **attributes: float) -> list[Tensor]:
        """Runs it as `claret.ops` runs an operator, and gives its outputs."""
        if unknown := attributes.keys() - self._attributes.keys():
            known = list(self._attributes)
            raise InvalidArgument(f"there is no attribute {min(unknown)!r}, only {known}")
        values = {name: self._attributes[name]._number(it) for name, it in attributes.items()}
        return _run(Ops.kernel, list(inputs), self._description, values)

    def _argument(self, argument: Argument) -> _Variant:
        match argument:
            case Input(dtype, shape):
                if sum(isinstance(size, Axes) for size in shape) > 1:
                    raise InvalidArgument("an input's shape can have only one Axes")
                return _Variant(input=(_type_name(dtype), [self._size(size) for size in shape]))
            case Output(dtype, shape):
                return _Variant(output=(_type_name(dtype), [self._size(size) for size in shape]))
            case Local(nbytes):
                return _Variant(local=_positive("the size of local memory", nbytes))
            case Attribute():
                self._declare(argument)
                return _Variant(attribute=argument._name)
            case Expression():
                return _Variant(size=self._size(argument))
            case np.generic():
                return _Variant(constant=_number(argument))
            case int() if -_MOST - 1 <= argument <= _MOST:
                return _Variant(constant=_number(np.int32(argument)))
            case float():
                return _Variant(constant=_number(np.float32(argument)))
        raise InvalidArgument(
            f"{argument!r} cannot be an argument; give an Input, an Output, a Local, a size, an "
            "Attribute, an int of 32 bits, a float or a NumPy scalar"
        )

    def _size(self, size: Expression | int) -> _Variant:
        expression = _expression(size)
        for attribute in expression._attributes:
            if attribute._dtype.kind not in "iu":
                raise InvalidArgument(f"{attribute._name!r} is no integer, so it cannot be a size")
            self._declare(attribute)
        return expression._data

    def _declare(self, attribute: Attribute) -> None:
        known = self._attributes.setdefault(attribute._name, attribute)
        if known._declaration != attribute._declaration:
            raise InvalidArgument(f"the attribute {attribute._name!r} is declared in two ways")


def _expression(size: object) -> Expression:
    if isinstance(size, Expression):
        return size
    if isinstance(size, numbers.Integral) and abs(int(size)) <= _MOST:
        return Expression(_Variant(number=int(size)))
    raise InvalidArgument(f"{size!r} is not a size; give an int of 32 bits, a Size or an Axes")


def _operation(operator: str, *sizes: Expression | int) -> Expression:
    a, b = map(_expression, sizes)
    data = _Variant(operator=operator, operands=[a._data, b._data])
    return Expression(data, a._attributes + b._attributes)


def _positive(what: str, value: object) -> int:
    if not (isinstance(value, numbers.Integral) and 1 <= int(value) <= _MOST):
        raise InvalidArgument(f"{what} must be an int from 1 to {_MOST}")
    return int(value)


def _type_name(dtype: DTypeLike) -> str:
    name = _dtypes.from_numpy(np.dtype(dtype))
    if name is None:
        raise Unsupported(f"claret has no element type {np.dtype(dtype)}")
    return name


def _number(value: np.generic) -> tuple[str, int]:
    """Its type and its bits."""
    return _type_name(value.dtype), int.from_bytes(value.tobytes(), "little")
