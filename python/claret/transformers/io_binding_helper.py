"""Element types, as sessions, NumPy, PyTorch and ONNX each name them."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from claret import InferenceSession, InvalidArgument, NodeArg, _dtypes

T = TypeVar("T")


class TypeHelper:
    """Converts types. An `ort_type` is such as `tensor(float)`. Only PyTorch's types import it."""

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        """The type of an input."""
        return _type_of(ort_session.get_inputs(), "input", name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        """The type of an output."""
        return _type_of(ort_session.get_outputs(), "output", name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        """ONNX's number for the type."""
        return _dtypes.onnx_number(ort_type.removeprefix("tensor(").removesuffix(")"))

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        """NumPy's class for the type."""
        return _dtypes.of_element_type(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        """PyTorch's type."""
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: DTypeLike) -> Any:
        """PyTorch's type, which has the same name."""
        import torch

        name = np.dtype(numpy_type).name
        if not hasattr(torch, name):
            raise InvalidArgument(f"PyTorch has no type {name}")
        return getattr(torch, name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        """NumPy's class for the type."""
        return _dtypes.numpy_named(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        """ONNX's number for the type of each input and output."""
        return _types(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        """NumPy's type for each input and output."""
        return _types(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        """PyTorch's type for each input and output."""
        return _types(ort_session, TypeHelper.ort_type_to_torch_type)


def _type_of(ports: list[NodeArg], kind: str, name: str) -> str:
    for port in ports:
        if port.name == name:
            return port.type
    raise InvalidArgument(f"there is no {kind} {name!r}, only {[port.name for port in ports]}")


def _types(session: InferenceSession, convert: Callable[[str], T]) -> dict[str, T]:
    return {port.name: convert(port.type) for port in session.get_inputs() + session.get_outputs()}
