#!/usr/bin/env python3
"""Times one large product with constant weights beside cuBLAS, on an NVIDIA GPU.

Data is on the device for both. The exit status is 1 if claret's result is wrong.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch

import report
from cases import ROOT, TOLERANCES, Tensors, load_tensors, relative_error, save_tensors
from peers import median_ms
from primitives import case

SIZE = 4096
# The least TFLOP/s at each precision.
TARGETS = {"f32": 85, "tf32": None, "f16": 550}


def claret(
    binary: str, model: onnx.ModelProto, inputs: Tensors, precision: str
) -> tuple[float, Tensors]:
    """The time in ms, and the outputs."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        save_tensors(Path(folder, "x.npz"), inputs)
        options = f"bench model.onnx -i x.npz -o y.npz -d opencl -p {precision} --json"
        printed = subprocess.check_output([Path(binary).resolve(), *options.split()], cwd=folder)
        return json.loads(printed)["resident_ms"], load_tensors(Path(folder, "y.npz"))


def row(binary: str, precision: str) -> str:
    operands = np.random.default_rng(0).standard_normal((2, SIZE, SIZE))
    x, w = operands.astype(np.float16 if precision == "f16" else np.float32)
    _, model, inputs = case("gemm", "MatMul", {"x": x}, {"w": w})
    ours, outputs = claret(binary, model, inputs, precision)

    a, b = (torch.from_numpy(operand).cuda() for operand in (x, w))
    error = relative_error(outputs, {"y0": (a.double() @ b.double()).cpu().numpy()})
    if error > TOLERANCES[precision]:
        sys.exit(f"error: at {precision} the product is off by {error:.1e}")
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"

    def cublas() -> None:
        torch.matmul(a, b)
        torch.cuda.synchronize()

    rates = [2 * SIZE**3 / ms / 1e9 for ms in (ours, median_ms(cublas, 1.0))]
    least = TARGETS[precision]
    verdict = (
        report.BLANK
        if least is None
        else f"{least}: {'met' if rates[0] >= least else '**missed**'}"
    )
    return f"| {precision} | {rates[0]:.0f} | {rates[1]:.0f} | {verdict} | {error:.0e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--claret", default=str(ROOT / "target/release/claret"), metavar="PATH")
    binary = parser.parse_args().claret
    print("| Precision | claret, TFLOP/s | cuBLAS, TFLOP/s | Target | claret's error |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for precision in TARGETS:
        print(row(binary, precision), flush=True)


if __name__ == "__main__":
    main()
