"""Kinds of fault that other runtimes have had. Each runs on inputs, and again on constants."""

from typing import Any

import numpy as np
import pytest
from numpy import inf, nan
from onnx import numpy_helper

from closeness import assert_close
from support import model
from venues import declare, everywhere, open_session


def f32(*values: Any) -> Any:
    return np.array(values, np.float32)


def i64(*values: Any) -> Any:
    return np.array(values, np.int64)


# A graph's body, its inputs, and its outputs.
PITFALLS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "more inputs than a kernel has arguments": (
        f"y = Concat<axis = 0>({', '.join(f'x{at}' for at in range(300))})",
        {f"x{at}": f32(at) for at in range(300)},
        {"y": f32(*range(300))},
    ),
    "an empty tensor": (
        "y = Relu(x) s = ReduceSum<keepdims = 0>(y)",
        {"x": np.zeros((0, 3), np.float32)},
        {"y": np.zeros((0, 3), np.float32), "s": np.float32(0)},
    ),
    "a mean of halves whose sum is too large for one": (
        "y = GlobalAveragePool(x)",
        {"x": np.full((1, 2, 8, 8), 2000, np.float16)},
        {"y": np.full((1, 2, 1, 1), 2000, np.float16)},
    ),
    "a round trip through halves rounds": (
        "t = Cast<to = 10>(x) y = Cast<to = 1>(t)",
        {"x": f32(2049, 2051, 70000, 0.5)},
        {"y": f32(2048, 2052, inf, 0.5)},
    ),
    "literals that are not finite": (
        "n = Constant<value = float {-inf}>() q = Constant<value = float {nan}>() "
        "y = Where(c, x, n) z = Where(c, q, x)",
        {"c": np.array([True, False]), "x": f32(1, 2)},
        {"y": f32(1, -inf), "z": f32(nan, 2)},
    ),
    "bytes wrap between fused steps": (
        "s = Add(a, a) y = Clip(s, low, high)",
        {"a": np.array([100, -100, 20, 0], np.int8), "low": np.int8(-50), "high": np.int8(50)},
        {"y": np.array([-50, 50, 40, 0], np.int8)},
    ),
    "the sign of a remainder": (
        "y = Mod(a, b) z = Mod<fmod = 1>(a, b)",
        {"a": i64(-7, 7), "b": i64(3, -3)},
        {"y": i64(2, -2), "z": i64(-1, 1)},
    ),
    "names that mean something in a kernel": (
        r'"a.b" = Add(kernel, half) a_b = Mul("a.b", "0") ["*/ } #error"] local = Sub(a_b, "a.b")',
        {"kernel": f32(1, 2), "half": f32(3, 4), "0": f32(2, 3)},
        {"local": f32(4, 12)},
    ),
    "suppression with no limit keeps nothing": (
        "y = NonMaxSuppression(boxes, scores)",
        {"boxes": f32([[0, 0, 1, 1]]), "scores": f32([[0.9]])},
        {"y": np.zeros((0, 3), np.int64)},
    ),
    "an output that is an input or a weight": (
        "y = Neg(x)",
        {"x": f32(1, 2), "w": f32(5)},
        {"y": f32(-1, -2), "x": f32(1, 2), "w": f32(5)},
    ),
    "padding comes after a fused producer": (
        "t = Add(x, one) y = Conv<pads = [1, 1, 1, 1]>(t, w)",
        {"x": np.zeros((1, 1, 2, 3), "f4"), "one": np.float32(1), "w": np.ones((4, 1, 3, 3), "f4")},
        {"y": f32([[[4, 6, 4]] * 2] * 4)},
    ),
    "a pool drops a window that starts in the padding": (
        "y = AveragePool<ceil_mode = 1, kernel_shape = [2], pads = [1, 1], strides = [2]>(x)",
        {"x": f32([[1, 2, 4]])},
        {"y": f32([[1, 3]])},
    ),
    "a resize uses the given scale, not the ratio of the sizes": (
        'y = Resize<mode = "linear">(x, , scales)',
        {"x": f32([0, 10, 20]), "scales": f32(1, 2.5)},
        {"y": f32([0, 1, 5, 9, 13, 17, 20])},
    ),
    "ties round to even": (
        "y = Round(x)",
        {"x": f32(0.5, 1.5, 2.5, -2.5)},
        {"y": f32(0, 2, 2, -2)},
    ),
    "a slice backwards to the least integer": (
        "y = Slice(x, start, end, axis, start)",
        {"x": f32(1, 2, 3, 4), "start": i64(-1), "end": i64(-(2**63)), "axis": i64(0)},
        {"y": f32(4, 3, 2, 1)},
    ),
}


@everywhere
@pytest.mark.parametrize("folded", [False, True], ids=["inputs", "constants"])
@pytest.mark.parametrize("pitfall", PITFALLS)
def test_pitfall(pitfall: str, folded: bool, venue: str) -> None:
    body, inputs, expected = PITFALLS[pitfall]
    proto = model(f"() => () {{ {body} }}")
    proto.graph.output.extend(declare(*it) for it in expected.items())
    if folded:
        proto.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in inputs.items())
    else:
        proto.graph.input.extend(declare(*it) for it in inputs.items())
    outputs = open_session(proto, venue).run(None, {} if folded else inputs)
    for found, wanted in zip(outputs, expected.values(), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, strict=True)


@everywhere
def test_a_growing_cache_compiles_once_for_a_size_class(venue: str) -> None:
    graph = """(float[2, n, 16] x, float[2, past, 16] cache) => (float[] y, float[] keys) {
        keys = Concat<axis = 1>(cache, x)
        columns = Transpose<perm = [0, 2, 1]>(keys)
        scores = MatMul(x, columns)
        weights = Softmax(scores)
        y = MatMul(weights, keys)
    }"""
    session, kernels = open_session(model(graph), venue), set()
    for past in 513, 600, 777, 1000:
        x, cache = np.ones((2, 1, 16), "f4"), np.zeros((2, past, 16), "f4")
        y, _ = session.run(None, {"x": x, "cache": cache})
        np.testing.assert_allclose(y, 1 / (1 + past * np.exp(-16)), rtol=1e-5)
        kernels.add(session.stats()["kernels"])
    assert len(kernels) == 1


@everywhere
def test_rows_are_looked_up_by_their_own_positions(venue: str) -> None:
    graph = """(float[n, 32] x, float[9, 32] table) => (float[] y) {
        one = Constant<value_int = 1>()
        shape = Shape<end = 1>(x)
        count = Squeeze(shape)
        end = Add(count, one)
        positions = Range(one, end, one)
        rows = Gather(table, positions)
        y = Add(x, rows)
    }"""
    x, table = np.ones((5, 32), "f4"), np.arange(288, dtype="f4").reshape(9, 32)
    [y] = open_session(model(graph), venue).run(None, {"x": x, "table": table})
    np.testing.assert_array_equal(y, table[1:6] + 1)


@everywhere
def test_a_bin_that_cancels_has_a_phase(venue: str) -> None:
    graph = """(float[1, samples] x) => (float[1, frames, 3] phase, float[1, samples] plain)
        <int64 length = {4}, int64 first = {0}, int64 second = {1}> {
        bins = STFT(x, length, "", length)
        real = Gather<axis = 3>(bins, first)
        imaginary = Gather<axis = 3>(bins, second)
        slope = Div(imaginary, real)
        phase = Atan(slope)
        one = Div(x, x)
        plain = Atan(one)
    }"""
    feed = {"x": f32([1, 1, 1, 1, 1, 1, 0, 0])}
    phase, plain = open_session(model(graph), venue).run(None, feed)
    assert_close(phase[0], f32([0, 0, 0], [0, -np.pi / 4, 0]), 1e-6)
    assert np.isnan(plain[0, -1])


@everywhere
def test_a_negative_real_bin_has_the_phase_of_atan2(venue: str) -> None:
    graph = """(float[1, samples] x) => (float[1, frames, 3] phase, bool[1, frames, 3] is_high)
        <int64 length = {4}, int64 first = {0}, int64 second = {1}, float zero = {0},
         float pi = {3.14159265}> {
        bins = STFT(x, length, "", length)
        real = Gather<axis = 3>(bins, first)
        imaginary = Gather<axis = 3>(bins, second)
        slope = Div(imaginary, real)
        angle = Atan(slope)
        is_above = Greater(imaginary, zero)
        is_left = Less(real, zero)
        more = Add(angle, pi)
        less = Sub(angle, pi)
        turned = Where(is_above, more, less)
        phase = Where(is_left, turned, angle)
        is_high = Greater(imaginary, pi)
    }"""
    frames = f32([-3, 1, -1, 0], [1, 3, 2, 1], [0, 0, 0, 0])
    phase, is_high = open_session(model(graph), venue).run(None, {"x": frames.reshape(1, -1)})
    assert_close(phase[0], np.angle(np.fft.rfft(frames)).astype(np.float32), 1e-6)
    assert not is_high.any()

    # With no phase in the model, the comparison is the plain one.
    plain = model(graph.replace("Div(imaginary, real)", "Mul(imaginary, real)"))
    [phase] = open_session(plain, venue).run(["phase"], {"x": frames.reshape(1, -1)})
    assert_close(phase[0, 0, 0], np.float32(-np.pi), 1e-6)
