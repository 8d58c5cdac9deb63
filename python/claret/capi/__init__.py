"""The modules of `onnxruntime.capi` that programs import, with claret's classes in them."""

from . import onnxruntime_inference_collection, onnxruntime_pybind11_state

_pybind_state = onnxruntime_pybind11_state

__all__ = ["onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
