"""Runs a kernel in OpenCL C on an array, and then as a node of an ONNX model."""

import numpy as np
import onnx.parser

import claret
from claret.kernels import Attribute, Axes, Input, Kernel, Local, Output, Size

SOURCE = """
// A work-group divides one row by its length.
kernel void normalize_rows(global const float *x, global float *y, int columns, float epsilon,
                           local float *sums) {
    int lane = get_local_id(0), lanes = get_local_size(0), row = get_global_id(1) * columns;
    float sum = 0;
    for (int at = lane; at < columns; at += lanes) sum += x[row + at] * x[row + at];
    sums[lane] = sum;
    for (int step = lanes / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < step) sums[lane] += sums[lane + step];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    float scale = rsqrt(sums[0] + epsilon);
    for (int at = lane; at < columns; at += lanes) y[row + at] = x[row + at] * scale;
}
"""

MODEL = """
<ir_version: 10, opset_import: ["": 21, "example": 1]>
example (float[batch, width] x) => (float[batch, width] y) {
    positive = Relu(x)
    y = example.NormalizeRows<epsilon = 0.0>(positive)
}
"""

LANES = 32
ROWS = Axes("rows")
COLUMNS = Size("columns")
NORMALIZE = Kernel(
    SOURCE,
    "normalize_rows",
    arguments=[
        Input(np.float32, [ROWS, COLUMNS]),
        Output(np.float32, [ROWS, COLUMNS]),
        COLUMNS,
        Attribute("epsilon", np.float32, default=1e-12),
        Local(4 * LANES),
    ],
    global_size=[LANES, ROWS],
    local_size=[LANES, 1],
)


def main() -> None:
    """Prints the same two rows twice."""
    x = np.array([[3, 4, 0], [0, 0, 2]], np.float32)
    [y] = NORMALIZE(x)
    print(y.numpy().round(3))

    options = claret.SessionOptions()
    options.register_kernel("example", "NormalizeRows", NORMALIZE)
    session = claret.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString(), options)
    print(session.run(None, {"x": x})[0].round(3))


if __name__ == "__main__":
    main()
