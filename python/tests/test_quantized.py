"""Narrow formats against ml_dtypes, and quantised products against integer arithmetic."""

from typing import Any

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import claret
from closeness import assert_close
from venues import everywhere, open_session, run_node, single_node

INTEGERS = ["int2", "uint2", "int4", "uint4"]
FLOATS = ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e4m3fn", "float8_e5m2"]
FLOATS += ["float8_e4m3fnuz", "float8_e5m2fnuz"]


def every_value(name: str) -> Any:
    dtype = getattr(ml_dtypes, name)
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits).astype(np.uint8).view(dtype)


@pytest.mark.parametrize("name", [*INTEGERS, *FLOATS, "float8_e8m0fnu"])
def test_every_code_has_its_value(name: str) -> None:
    codes = np.tile(every_value(name), 3)[:-1]
    for weights in [], [0]:
        [found] = run_node("Cast", [codes], "host", weights=weights, to=1)
        np.testing.assert_array_equal(found, codes.astype(np.float32), strict=True)


def test_narrow_elements_can_be_moved(device, random):
    x, order = np.tile(every_value("int4"), 4), random.permutation(64)
    [gathered] = run_node("Gather", [x, order], device)
    [restored] = run_node("ScatterElements", [gathered, order, gathered], device)
    np.testing.assert_array_equal([gathered, restored], [x[order], x], strict=True)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_to_nearest_even(name: str, saturate: int) -> None:
    codes = every_value(name)
    values = np.unique(codes.astype(np.float32))
    values = values[np.isfinite(values)]
    ties = np.concatenate([values[1:] + values[:-1], 3 * values[-1:] - values[-2:-1]]) / 2
    near = [np.nextafter(ties, np.float32(side)) for side in (np.inf, -np.inf)]
    x = np.concatenate([values, ties, *near, np.array([-0.0, 1e-40, 1e30, -np.inf], np.float32)])
    to = helper.np_dtype_to_tensor_dtype(codes.dtype)
    [found] = run_node("Cast", [x], "host", to=to, saturate=saturate)
    wanted = (x.clip(values[0], values[-1]) if saturate else x).astype(codes.dtype)
    np.testing.assert_array_equal(found.view(np.uint8), wanted.view(np.uint8))


@everywhere
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_long_integer_products_are_exact(venue, precision, random):
    # Sums of values near the extremes are far past what an f32 holds exactly.
    a = random.integers(250, 256, (5, 1301), np.uint8)
    b = random.integers(-128, -120, (1301, 64), np.int8)
    zeros = random.integers(100, 128, 64, np.int8)
    model, feed = single_node("MatMulInteger", [a, b, np.uint8(1), zeros], weights=[1, 3])
    session = open_session(model, venue, precision=precision)
    wanted = (a.astype(np.int32) - 1) @ (b.astype(np.int32) - zeros)
    np.testing.assert_array_equal(session.run(None, feed)[0], wanted, strict=True)
    assert session.stats()["weight_bytes"] < 1.1 * b.size


@everywhere
def test_integer_convolutions_pad_with_the_zero_point(venue, random):
    x = random.integers(240, 256, (1, 70, 9), np.uint8)
    w = random.integers(240, 256, (16, 70, 5), np.uint8)
    [found] = run_node("ConvInteger", [x, w, np.uint8(3)], venue, weights=[1], pads=[2, 2])
    padded = np.pad(x.astype(np.int32) - 3, [(0, 0), (0, 0), (2, 2)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, 5, axis=2)
    np.testing.assert_array_equal(found, np.einsum("ncxk,mck->nmx", windows, w.astype(np.int32)))


@everywhere
@pytest.mark.parametrize(("name", "bits"), [("int8", 8), ("int4", 4), ("float8_e4m3fn", 8)])
def test_dequantized_weights_stay_narrow(name, bits, venue, random):
    codes = random.integers(-8, 8, (192, 48)).astype(np.dtype(name))
    scales = random.uniform(0.1, 1, (3, 48)).astype(np.float32)
    model, _ = single_node(
        "DequantizeLinear", [codes, scales], weights=[0, 1], axis=0, block_size=64
    )
    model.graph.node.append(helper.make_node("MatMul", ["x", "y0"], ["product"]))
    model.graph.input.append(helper.make_tensor_value_info("x", 1, ["rows", 192]))
    model.graph.output[0].name = "product"
    session, x = open_session(model, venue), random.uniform(-1, 1, (7, 192)).astype(np.float32)
    wanted = x @ (codes.astype(np.float32) * scales.repeat(64, 0))
    assert_close(session.run(None, {"x": x})[0], wanted, 2e-6)
    assert session.stats()["launches"] == 1
    assert session.stats()["weight_bytes"] == codes.size * bits // 8 + scales.nbytes


@everywhere
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("name", "bits"), [("int8", 8), ("int4", 4)])
def test_a_table_is_decoded_after_its_lookup(name, bits, axis, venue, random):
    codes = random.integers(-8, 8, (191, 64)).astype(np.dtype(name))
    blocks = (6, 64) if axis == 0 else (191, 2)
    scales = random.uniform(0.1, 1, blocks).astype(np.float32)
    model, _ = single_node(
        "DequantizeLinear", [codes, scales], weights=[0, 1], axis=axis, block_size=32
    )
    session = looking_up(model, venue)
    table, ids = codes.astype(np.float32) * scales.repeat(32, axis)[:191], [0, 190, 33, -1, -191]
    np.testing.assert_array_equal(session.run(None, {"ids": np.array(ids)})[0], table[ids])
    assert session.stats()["launches"] == 1
    assert session.stats()["weight_bytes"] <= 192 * 64 * bits // 8 + scales.nbytes
    # Two rows of 4 bits share their bytes, so the first row past the end has some.
    for outside in 191, -192, 2**32:
        with pytest.raises(claret.Error, match="out of range"):
            session.run(None, {"ids": np.array([outside])})


def looking_up(model: Any, venue: str) -> claret.InferenceSession:
    """A session that gives the rows at `ids` of the model's output."""
    model.graph.node.append(helper.make_node("Gather", ["y0", "ids"], ["rows"]))
    model.graph.input.append(helper.make_tensor_value_info("ids", 7, ["count"]))
    model.graph.output[0].name = "rows"
    return open_session(model, venue)


# The bytes that hold 256 elements.
GGUF = {"q1_0": 36, "q2_0": 72, "q4_0": 144, "q4_1": 160, "q5_0": 176, "q5_1": 192, "q8_0": 272}
GGUF |= {"q8_1": 288, "q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292}
GGUF |= {"iq4_nl": 144, "iq4_xs": 136, "tq1_0": 54, "tq2_0": 66, "mxfp4": 136, "nvfp4": 144}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", GGUF)
def test_gguf_blocks(name, device, random):
    blocks = random.integers(0, 256, 64 * GGUF[name], np.uint8)
    settings: dict[str, Any] = {"format": f"gguf:{name}", "shape": [32, 512], "version": 29}
    model, feed = single_node("DequantizePacked", [blocks], **settings)
    [wanted] = ReferenceEvaluator(model).run(None, feed)
    # A device may add the offset to a product that it has not rounded, and may lack subnormals.
    limits: dict[str, Any] = {"rtol": 1e-4, "atol": 1e-36}
    np.testing.assert_allclose(open_session(model, device).run(None, feed)[0], wanted, **limits)

    model, _ = single_node("DequantizePacked", [blocks], weights=[0], **settings)
    session = looking_up(model, device)
    [found] = session.run(None, {"ids": np.array([31, 2])})
    np.testing.assert_allclose(found, wanted[[31, 2]], **limits)
    assert session.stats()["weight_bytes"] <= blocks.size + wanted.size // 2


def float8_product(operator, x, w, scales, **attributes):
    """A model that quantises `x` to the type of `w`, and multiplies the two dequantised."""
    zero = np.zeros((), w.dtype)
    inputs = [x, np.float32(0.5), zero, w, scales, np.zeros(scales.shape, w.dtype)]
    model, feed = single_node("QuantizeLinear", inputs, weights=range(1, 6))
    del model.graph.node[0].input[3:]
    axis = 0 if operator == "Conv" else 1
    model.graph.node.extend(
        [
            helper.make_node("DequantizeLinear", ["y0", "x1", "x2"], ["a"]),
            helper.make_node("DequantizeLinear", ["x3", "x4", "x5"], ["b"], axis=axis),
            helper.make_node(operator, ["a", "b"], ["product"], **attributes),
        ]
    )
    model.graph.output[0].name = "product"
    return model, feed


@everywhere
@pytest.mark.parametrize(
    ("name", "operator", "x_shape", "w_shape"),
    [
        ("float8_e4m3fn", "MatMul", (70, 1100), (1100, 48)),
        ("float8_e4m3fn", "Conv", (1, 32, 9), (48, 32, 3)),
        ("float8_e5m2", "MatMul", (20, 100), (100, 48)),
    ],
)
def test_products_of_8_bit_floats(name, operator, x_shape, w_shape, venue, random):
    # Terms of one sign are the worst for a unit that truncates its sums.
    x = random.uniform(0, 100, x_shape).astype(np.float32)
    w = random.uniform(0, 200, w_shape).astype(name)
    scales = random.uniform(0.1, 1, 48).astype(np.float32)
    padding = {"pads": [1, 1]} if operator == "Conv" else {}
    model, feed = float8_product(operator, x, w, scales, **padding)
    session = open_session(model, venue)
    [wanted] = ReferenceEvaluator(model).run(None, feed)
    has_unit = venue in ("tensor-core-gpu", "opencl") and name == "float8_e4m3fn"
    assert_close(session.run(None, feed)[0], wanted, 2**-8 if has_unit else 2e-6)
    assert session.stats()["weight_bytes"] < 1.1 * w.size + 2 * scales.nbytes
