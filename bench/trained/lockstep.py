"""Compares claret with ONNX Runtime in lockstep, on a model that amplifies rounding.

At a *checkpoint*, such as the operand of a rounding, a difference in the last bit can become a
whole step, after which two right answers have little in common. So claret also gives its tensors
at the checkpoints. ONNX Runtime computes each of them, and the outputs, from claret's earlier
ones, and all must then agree closely.
"""

import copy
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper

from bench.common import ort
from bench.common.exact import with_float_lstms, with_unsigned_weights
from bench.common.tensors import Tensors

# The name of the input that takes claret's value of a checkpoint ends in this.
GIVEN = ".given"
# Kokoro's oscillator takes the sine of a running sum that reaches many thousands of radians.
OSCILLATOR = "/m_source/"


def checkpoints(model: onnx.ModelProto) -> Iterator[str]:
    for node in model.graph.node:
        if node.op_type in ("DynamicQuantizeLinear", "Round"):
            yield node.input[0]
        elif node.op_type == "STFT":
            # The phase of a bin that holds only rounding noise can be anything.
            yield node.output[0]
        elif node.op_type == "Sin" and OSCILLATOR in node.name:
            yield node.input[0]


def declare(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)


class Lockstep:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.checkpoints = list(dict.fromkeys(checkpoints(model)))
        self.spectra = [node.output[0] for node in model.graph.node if node.op_type == "STFT"]
        # What claret runs: the model, with its checkpoints as further outputs.
        self.traced = copy.deepcopy(model)
        self.traced.graph.output.extend(map(declare, self.checkpoints))

        follower = with_float_lstms(with_unsigned_weights(self.traced))
        follower.graph.input.extend(declare(name + GIVEN) for name in self.checkpoints)
        for node in follower.graph.node:
            node.input[:] = [it + GIVEN if it in self.checkpoints else it for it in node.input]
        self.follower = ort.open_session(follower.SerializeToString())

    def expected(self, inputs: Tensors, trace: Tensors) -> Tensors:
        """What the outputs of `traced` should be, given that claret's were `trace`."""
        given = {name: trace[name].copy() for name in self.checkpoints}
        for name in self.spectra:
            # To claret, as to atan2, a bin of 0 has the phase 0 and a negative real one has π.
            # ONNX Runtime gives NaN and -π, unless they are nudged.
            bins = given[name]
            nudge = np.finfo(np.float32).smallest_normal
            bins[(bins == 0).all(axis=-1), 0] = nudge
            bins[(bins[..., 0] < 0) & (bins[..., 1] == 0), 1] = nudge
        feed = inputs | {name + GIVEN: tensor for name, tensor in given.items()}
        return ort.run_session(self.follower, feed)
