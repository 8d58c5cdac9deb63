"""ONNX's backend interface, which its test suite drives. Importing this needs the `onnx` package.

ONNX's device `CPU` is the built-in CPU device, or whatever `CLARET_DEVICE` names. Any other name is
one of claret's, such as `opencl`. `CUDA` is not supported.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from claret._devices import CPU_PROVIDER, choose
from claret._session import InferenceSession, ModelSource
from claret.errors import DeviceError, InvalidArgument, InvalidModel, OutOfMemory, Unsupported


def _choice(device: str) -> str | None:
    return None if device == "CPU" else device


class ClaretRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Runs on a dictionary, a list or a lone array. Outputs go by position or by name."""
        if not isinstance(inputs, Mapping):
            names = [port.name for port in self.session.get_inputs()]
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(names):
                raise InvalidArgument(f"{len(values)} inputs were given; the model expects {names}")
            inputs = dict(zip(names, values, strict=False))
        outputs = base.namedtupledict("Outputs", [port.name for port in self.session.get_outputs()])
        return outputs._make(self.session.run(None, inputs))


class ClaretBackend(base.Backend):
    """claret as an ONNX backend. The module has the same functions."""

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | ModelSource, device: str = "CPU", **kwargs: Any
    ) -> ClaretRep:
        """Compiles `model`. Of the keywords, `sess_options` and `precision` are used."""
        used = {key: kwargs[key] for key in ("sess_options", "precision") if key in kwargs}
        data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return ClaretRep(
            InferenceSession(data, providers=[CPU_PROVIDER], device=_choice(device), **used)
        )

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `model` can be compiled for `device`."""
        try:
            cls.prepare(model, device, **kwargs)
        except (InvalidModel, OutOfMemory, Unsupported):
            return False
        return True

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether there is such a device."""
        try:
            choose(_choice(device), "host")
        except DeviceError:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Runs one node on its inputs in order, at the newest opset or at `opset_version`."""
        feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feed)


prepare = ClaretBackend.prepare
is_compatible = ClaretBackend.is_compatible
supports_device = ClaretBackend.supports_device
run = run_model = ClaretBackend.run_model
run_node = ClaretBackend.run_node
