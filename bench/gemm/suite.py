"""Times one large product with constant weights beside cuBLAS, on an NVIDIA GPU.

The data is on the device for both. It needs onnx, and torch with CUDA.
"""

import argparse
import functools
from dataclasses import replace

import numpy as np
import torch

from bench.common import cuda
from bench.common import options as shared
from bench.common.accuracy import TOLERANCES, relative_error
from bench.common.command import Claret
from bench.common.errors import BenchError
from bench.common.one_node import one_node
from bench.common.recorder import Recorder
from bench.common.results import Cell
from bench.common.targets import H100, Target, print_targets

SIZE = 4096
PRECISIONS = ("f32", "tf32", "f16")
H100_F32_TFLOPS = 150


def add_options(parser: argparse.ArgumentParser) -> None:
    shared.add_command(parser, device="opencl")
    shared.add_save(parser)


def run(options: argparse.Namespace) -> bool:
    if not torch.cuda.is_available():
        raise BenchError("PyTorch finds no NVIDIA GPU")
    claret = Claret.from_options(options)
    recorder = Recorder(options.save, options.threads)
    for precision in PRECISIONS:
        _measure(replace(claret, precision=precision), recorder)
    targets = [
        Target(H100, _cell("f32"), "resident_ms", 2 * SIZE**3 / (H100_F32_TFLOPS * 1e9)),
        Target(H100, _cell("tf32"), "resident_ms", 1.0, "cublas"),
        Target(H100, _cell("f16"), "resident_ms", 1.0, "cublas"),
    ]
    print_targets(targets, recorder.measured)
    return recorder.claret_was_right


def _cell(precision: str) -> Cell:
    return Cell("gemm", f"{SIZE} × {SIZE} × {SIZE}", precision)


def _measure(claret: Claret, recorder: Recorder) -> None:
    precision = claret.precision
    cell = _cell(precision)
    limit = TOLERANCES[precision]
    operands = np.random.default_rng(0).standard_normal((2, SIZE, SIZE))
    x, w = operands.astype(np.float16 if precision == "f16" else np.float32)
    a, b = (torch.from_numpy(operand).cuda() for operand in (x, w))
    expected = {"y0": (a.double() @ b.double()).cpu().numpy()}

    model = one_node("MatMul", {"x": x}, {"w": w})
    timing, outputs = claret.bench(model.SerializeToString(), {"x": x})
    recorder.add(cell, "claret", timing, relative_error(outputs, expected), limit)

    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    product = functools.partial(torch.matmul, a, b)
    error = relative_error({"y0": product().cpu().numpy()}, expected)
    recorder.add(cell, "cublas", cuda.time_call(product, claret.seconds), error, limit)
