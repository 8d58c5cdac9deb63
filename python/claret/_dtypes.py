"""Element types, as claret, NumPy and ONNX each name them."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .errors import InvalidArgument, Unsupported

# By claret's name: NumPy's, then ONNX's.
_NAMES = {
    "bool": ("bool", "bool"),
    **{f"i{bits}": (f"int{bits}",) * 2 for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (f"uint{bits}",) * 2 for bits in (8, 16, 32, 64)},
    "f16": ("float16", "float16"),
    "bf16": ("bfloat16", "bfloat16"),
    "f32": ("float32", "float"),
    "f64": ("float64", "double"),
    **{f"i{bits}": (f"int{bits}",) * 2 for bits in (2, 4)},
    **{f"u{bits}": (f"uint{bits}",) * 2 for bits in (2, 4)},
    **{f"f{it}": (f"float{it[0]}_{it[1:]}fn", f"float{it}") for it in ("4e2m1", "6e2m3", "6e3m2")},
    **{
        f"f8{it}": (f"float8_{it}", f"float8{it}")
        for it in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
    },
    "f8e8m0": ("float8_e8m0fnu", "float8e8m0"),
}

# ONNX's names for its types, in the order that it numbers them. From `uint4` on, all but one are
# packed several to a byte.
_ONNX_TYPES = """
    undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64
    complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz
    uint4 int4 float4e2m1 float8e8m0 uint2 int2 float6e2m3 float6e3m2
""".split()  # noqa: SIM905
_PACKED = set(_ONNX_TYPES[_ONNX_TYPES.index("uint4") :]) - {"float8e8m0"}


@functools.cache
def from_numpy(dtype: np.dtype[Any]) -> str | None:
    """claret's name for `dtype`, if it has that type."""
    return next((name for name, (own, _) in _NAMES.items() if own == dtype.name), None)


@functools.cache
def to_numpy(name: str) -> np.dtype[Any]:
    """The NumPy type that claret calls `name`."""
    return numpy_named(_NAMES[name][0])


def numpy_named(own: str) -> np.dtype[Any]:
    """The type that NumPy, or else `ml_dtypes`, calls `own`."""
    if own in np.sctypeDict:
        return np.dtype(own)
    try:
        import ml_dtypes
    except ImportError as error:
        raise Unsupported(f"NumPy has no {own} of its own; run `pip install ml_dtypes`") from error
    kind: type[np.generic] = getattr(ml_dtypes, own)
    return np.dtype(kind)


def to_onnx(name: str) -> str:
    """ONNX's name for the type that claret calls `name`."""
    return _NAMES[name][1]


def onnx_name(dtype: np.dtype[Any]) -> str:
    """ONNX's name for a type of NumPy's."""
    if dtype.kind in "OSU":
        return "string"
    name = from_numpy(dtype)
    return to_onnx(name) if name else dtype.name


def onnx_number(name: str) -> int:
    """The number of the type that ONNX calls `name`."""
    if name not in _ONNX_TYPES:
        raise InvalidArgument(f"ONNX has no element type {name!r}")
    return _ONNX_TYPES.index(name)


def of_element_type(element_type: DTypeLike | int) -> np.dtype[Any]:
    """NumPy's type for memory of `element_type`, which is NumPy's own or one of ONNX's numbers."""
    if isinstance(element_type, int):
        known = 0 <= element_type < len(_ONNX_TYPES)
        name = _ONNX_TYPES[element_type] if known else f"number {element_type}"
    else:
        name = onnx_name(np.dtype(element_type))
    if name in _PACKED:
        raise Unsupported(f"memory of packed {name} cannot be shared; give an ml_dtypes array")
    for own, (_, onnx) in _NAMES.items():
        if onnx == name:
            return to_numpy(own)
    raise Unsupported(f"claret has no element type {name}")
