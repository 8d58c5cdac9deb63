"""Kernels in OpenCL C, on arrays and in models."""

import pickle

import numpy as np
import onnx.parser
import pytest

import claret
from claret.kernels import Attribute, Axes, Input, Kernel, Local, Output, Size
from support import ROOT, python

SOURCE = """
kernel void axpy(global float *z, float a, global const float *x, global const float *y, int n) {
    int at = get_global_id(0);
    if (at < n) z[at] = a * x[at] + y[at];
}
kernel void repeat(global const int *x, global int *y, global long *sums, int times, long base) {
    int turn = get_global_id(0), at = get_global_id(1);
    y[at * times + turn] = x[at];
    if (turn == 0) sums[at] = base + x[at] * SIGN;
}
"""
ALL = Axes("all")
N = Size("n")
TIMES = Attribute("times", np.int32)
FLOATS = Input(np.float32, [ALL])
AXPY = [Output(np.float32, [ALL]), Attribute("a", np.float32, 2), FLOATS, FLOATS, ALL]


def kernel(entry, arguments, *sizes):
    return Kernel(SOURCE, entry, arguments, *sizes, options="-D SIGN=-1")


def axpy():
    return kernel("axpy", AXPY, [ALL.round_up(8)], [8])


def repeat():
    outputs = Output(np.int32, [N * TIMES]), Output(np.int64, [N])
    return kernel("repeat", [Input(np.int32, [N]), *outputs, TIMES, np.int64(2**40)], [TIMES, N])


def session(graph, device, **kernels):
    options = claret.SessionOptions()
    for op_type, own in kernels.items():
        options.register_kernel("mine", op_type, own)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21, "mine": 1]> g {graph}'
    )
    return claret.InferenceSession(model.SerializeToString(), options, device=device)


@pytest.fixture
def chosen(_no_chosen_device, device, monkeypatch):
    monkeypatch.setenv("CLARET_DEVICE", device)


@pytest.mark.usefixtures("chosen")
def test_a_call_takes_any_shape(random, device):
    for shape in (3, 7), (2, 3, 5), (), (0, 4):
        x, y = (np.asarray(it) for it in random.integers(9, size=(2, *shape)).astype(np.float32))
        [z] = axpy()(x, y)
        assert z.device.id == device
        np.testing.assert_array_equal(z.numpy(), 2 * x + y, strict=True)
        np.testing.assert_array_equal(axpy()(x, x, a=-3)[0].numpy(), -2 * x)


def test_nodes_take_attributes_and_varying_sizes(device):
    graph = """(int32[n] x) => (int32[] y, int64[] sums) {
        twice, unused = mine.Repeat<times = 2>(x)
        negated = Neg(twice)
        y, sums = mine.Repeat<times = 3>(negated)
    }""".replace("[]", "[?]")
    first = session(graph, device, Repeat=repeat())
    for opened in first, pickle.loads(pickle.dumps(first)):
        for n in 5, 70, 1, 0:
            x = np.arange(n, dtype=np.int32)
            y, sums = opened.run(None, {"x": x})
            np.testing.assert_array_equal(y, -x.repeat(6), strict=True)
            np.testing.assert_array_equal(sums, 2**40 + x.repeat(2).astype(np.int64), strict=True)


def test_each_run_checks_what_the_kernel_declares(device):
    graph = "(float[n] x, float[m] y) => (float[n] z) { z = mine.Axpy(x, y) }"
    opened = session(graph, device, Axpy=kernel("axpy", AXPY, [ALL], [8]))

    def run(n, m):
        return opened.run(None, {"x": np.ones(n, np.float32), "y": np.ones(m, np.float32)})[0]

    assert run(16, 16).tolist() == [3] * 16
    with pytest.raises(claret.Error, match=r"\[12\] is not a multiple of the local size \[8\]"):
        run(12, 12)
    with pytest.raises(claret.Error, match=r"input 1 must have the shape \[16\], not \[8\]"):
        run(16, 8)
    assert run(24, 24).tolist() == [3] * 24


@pytest.mark.usefixtures("chosen")
def test_a_device_says_what_is_wrong_with_the_text():
    x = np.ones(8, np.float32)
    with pytest.raises(claret.DeviceError, match="SIGN"):
        Kernel(SOURCE, "axpy", AXPY, [ALL])(x, x)
    with pytest.raises(claret.DeviceError, match="`int n` is given a scalar of f32"):
        kernel("axpy", [*AXPY[:-1], 8.0], [ALL])(x, x)


INTS = np.ones(3, np.int32)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: repeat()(INTS), 'needs the attribute "times"'),
        (lambda: repeat()(INTS, times=1.5), "'times' is 1.5, no int32"),
        (lambda: repeat()(INTS, times=-1), "-3"),
        (lambda: repeat()(INTS, time=1), "no attribute 'time'"),
        (lambda: repeat()(INTS, INTS, times=1), "needs 1 input"),
        (lambda: repeat()(INTS[None], times=1), "has the wrong rank"),
        (lambda: axpy()(INTS, INTS), "input 0 must be f32, not i32"),
        (lambda: kernel("k", [Output(np.int32, [N])], [1])(), 'no input has an axis named "n"'),
        (lambda: kernel("k", [Output(np.int32, [4 // TIMES])], [1])(times=0), "divisor 0"),
        (lambda: kernel("k", [FLOATS], [1]), "no Output"),
        (lambda: kernel("k", [*AXPY, "n"], [1]), "'n' cannot be an argument"),
        (lambda: kernel("k", [*AXPY, Local(0)], [1]), "local memory must be an int from 1"),
        (lambda: kernel("k", AXPY, []), "not 1 to 3"),
        (lambda: kernel("k", AXPY, [8], [8, 1]), "as many dimensions"),
        (lambda: kernel("k", AXPY, [AXPY[1]]), "'a' is no integer"),
        (lambda: claret.SessionOptions().register_kernel("", "Neg", SOURCE), "not a str"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(claret.InvalidArgument, match=message):
        mistake()


def test_the_example_runs():
    rows = "[[0.6 0.8 0. ]\n [0.  0.  1. ]]\n"
    assert python(ROOT / "examples/python/opencl_kernel.py") == rows * 2
