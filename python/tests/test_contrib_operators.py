"""The forms of ONNX Runtime's own operators, and the departures from ONNX's rules that it runs."""

from typing import Any

import numpy as np
import pytest
from onnx import TensorProto

from venues import open_session, run_onnxruntime, single_node

RANDOM = np.random.default_rng(12)


def f(*shape: int, low: float = -1) -> Any:
    return RANDOM.uniform(low, 1, shape).astype(np.float32)


def u8(*shape: int) -> Any:
    return RANDOM.integers(0, 256, shape, np.uint8)


def i32(*values: Any) -> Any:
    return np.array(values, np.int32)


def i64(*values: Any) -> Any:
    return np.array(values, np.int64)


def case(operator: str, *inputs: Any, **keywords: Any) -> Any:
    """`ms.` stands for ONNX Runtime's domain."""
    name = operator.replace("ms.", "com.microsoft.")
    return pytest.param(name, list(inputs), keywords, id=operator)


def grouped(tokens: int, new: int, room: int, last_keys: list[int], *more: Any, **keywords: Any):
    """A GroupQueryAttention of so many queries and `new` keys, whose cache has `room`."""
    batch = len(last_keys)
    fresh = [f(batch, tokens, 32), f(batch, new, 16), f(batch, new, 16)]
    caches = [f(batch, 1, room, 16), f(batch, 1, room, 16)]
    counts = [i32(*last_keys), np.int32(max(last_keys) + 1)]
    heads = {"num_heads": 2, "kv_num_heads": 1, "outputs": [0, 1, 2]}
    return case("ms.GroupQueryAttention", *fresh, *caches, *counts, *more, **heads, **keywords)


SCALE, ZERO = np.float32(0.02), np.uint8(120)
X, IMAGE = f(2, 3, 8), f(2, 3, 5, 6)
KEYS = [f(2, 5, 8), f(2, 5, 8)]
PROJECTED = [X, f(8, 24), f(24)]
CODES = [u8(2, 5, 6, 3), SCALE, ZERO]
ANGLES = [f(16, 8), f(16, 8)]
HALVES = [np.full((2, 3, 8), 40000, np.float16), (f(2, 3, 8) * 9000 + 40000).astype(np.float16)]
# Both operands are unsigned: without VNNI, ONNX Runtime's u8 x i8 products saturate.
QUANTIZED = [u8(2, 3, 8), u8(8, 24), f(24), SCALE]
TOKENS = i32([1, 4, 2], [0, 3, 3])
CONVOLUTION = [SCALE, ZERO, u8(4, 3, 2, 2), f(4, low=0.1) / 99, np.full(4, ZERO), SCALE * 5, ZERO]
GROUPS = RANDOM.permutation(48).astype(np.int32) // 16
POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}

ATTENTION = [
    case("ms.Attention", *PROJECTED, i32([1], [0]), num_heads=2),
    case("ms.Attention", *PROJECTED, i32([1]), num_heads=2),
    case("ms.Attention", *PROJECTED, i32(2, 3, 0, 3, 6, 0, 3, 6), num_heads=2),
    case("ms.Attention", *PROJECTED, TOKENS % 2, num_heads=2, unidirectional=1),
    case(
        "ms.Attention",
        *PROJECTED,
        TOKENS % 2,
        num_heads=2,
        unidirectional=1,
        mask_filter_value=-2.0,
    ),
    case("ms.MultiHeadAttention", f(2, 1, 8), *KEYS, num_heads=2, unidirectional=1),
    case("ms.MultiHeadAttention", X, *KEYS, num_heads=2, unidirectional=1),
    case("ms.MultiHeadAttention", X, *KEYS, None, i32(3, 5, 0, 3, 6, 0, 5, 10), num_heads=2),
    case("ms.MultiHeadAttention", X, f(2, 2, 5, 4), f(2, 2, 5, 4), f(24), num_heads=2),
    case(
        "ms.MultiHeadAttention",
        *[X, *KEYS, None, None, f(1, 2, 3, 7), f(2, 2, 2, 4), f(2, 2, 2, 4)],
        num_heads=2,
        outputs=[0, 1, 2, 3],
    ),
    case("ms.QAttention", *QUANTIZED, SCALE / 4, TOKENS % 2, ZERO, ZERO, num_heads=2),
    case(
        "ms.QAttention",
        *[*QUANTIZED, f(24, low=0) / 99, None, ZERO, u8(24), f(2, 2, 2, 4, 4)],
        num_heads=2,
        unidirectional=1,
        outputs=[0, 1],
    ),
    grouped(4, 4, 0, [3, 3], *ANGLES, i64([2, 1, 0, 1], [5, 6, 7, 8]), do_rotary=1),
    grouped(3, 3, 2, [4], *ANGLES, i64([7, 1, 3]), do_rotary=1),
    grouped(1, 1, 4, [4, 2], *ANGLES, i64([7], [1]), do_rotary=1),
    grouped(1, 1, 12, [5], None, None, None, f(1, 2, 1, 6)),
    grouped(4, 4, 0, [3, 1]),
    grouped(1, 0, 6, [5]),
    grouped(3, 0, 6, [5], *ANGLES, do_rotary=1),
    grouped(6, 0, 6, [5], local_window_size=2),
]

HEADS = {"q_num_heads": 2, "kv_num_heads": 2, "outputs": [0, 1]}
GATED = [
    case("ms.CausalConvWithState", X, f(3, 1, 4), outputs=[0, 1]),
    case(
        "ms.CausalConvWithState",
        X,
        f(3, 1, 3),
        f(3),
        f(2, 3, 4),
        dilation=2,
        activation="silu",
        outputs=[0, 1],
    ),
    case("ms.LinearAttention", X, f(2, 3, 8), f(2, 3, 6), update_rule="linear", **HEADS),
    case(
        "ms.LinearAttention",
        X,
        f(2, 3, 8),
        f(2, 3, 6),
        f(2, 2, 4, 3),
        f(2, 3, 2) - 1,
        f(2, 3, 2, low=0),
        **HEADS,
    ),
    case(
        "ms.LinearAttention",
        *(X, f(2, 3, 8), f(2, 3, 12)),
        update_rule="linear",
        q_num_heads=2,
        kv_num_heads=4,
        outputs=[0, 1],
    ),
    case("ms.LinearAttentionGate", X * 30, f(8), f(8), f(2, 3, 8), outputs=[0, 1]),
    case("ms.GatedRMSNorm", X / 300, f(4), f(2, 3, 8)),
    case("ms.GatedRMSNorm", X, f(8), f(2, 3, 8), activation="sigmoid", epsilon=0.1),
    case("ms.GatedAdd", X, f(2, 3, 8), f(2, 3, 1)),
]

FUSED = [
    *[
        case(
            "ms.FusedConv", IMAGE * 4, f(2, 3, 2, 2), activation=name, activation_params=[0.3, 0.6]
        )
        for name in ("Clip", "HardSigmoid", "HardSwish", "Sigmoid", "Tanh")
    ],
    case("ms.FusedConv", IMAGE, f(2, 3, 2, 2), activation="LeakyRelu", activation_params=[0.3]),
    *[
        case(
            "ms.FusedGemm",
            *[f(3, 8), f(8, 5)],
            activation=name,
            activation_alpha=0.3,
            activation_beta=0.6,
            activation_gamma=1.2,
        )
        for name in (
            *("Celu", "Elu", "HardSigmoid", "ParametricSoftplus", "ScaledTanh"),
            *("Selu", "Softplus", "Softsign", "ThresholdedRelu"),
        )
    ],
    case("ms.TransposeMatMul", X, X, transB=1, alpha=0.5),
    case("ms.SkipLayerNormalization", X, f(2, 3, 8), f(8), f(8), f(8), outputs=[0, 1, 2, 3]),
    case("ms.SkipSimplifiedLayerNormalization", X, f(2, 3, 8), f(8), outputs=[0, 1, 2, 3]),
    case("ms.SkipLayerNormalization", *HALVES, np.ones(8, np.float16)),
    case("ms.SkipSimplifiedLayerNormalization", *HALVES, np.ones(8, np.float16)),
    case("SimplifiedLayerNormalization", X, f(8), outputs=[0, 1]),
    case("LayerNormalization", X, f(8), outputs=[0, 1, 2], version=11),
]

QUANTISED = [
    case(
        "ms.QEmbedLayerNormalization",
        *[TOKENS, TOKENS % 2, u8(5, 8), u8(4, 8), u8(2, 8), u8(8), u8(8), TOKENS % 2],
        *[SCALE * it for it in range(1, 6)],
        *[ZERO + it for it in range(5)],
        outputs=[0, 1],
    ),
    case("ms.QLinearWhere", f(3) > 0, *CODES, u8(3), SCALE * 2, ZERO, SCALE, ZERO - 9),
    case("ms.QLinearSoftmax", *CODES, np.float32(1 / 256), np.uint8(0), opset=11),
    case("ms.QLinearSoftmax", *CODES, np.float32(0.0123), np.uint8(2), opset=11, axis=2),
    *[
        case("ms.QLinearAveragePool", *CODES, SCALE, ZERO, **POOL, **options)
        for options in ({}, {"count_include_pad": 1}, {"channels_last": 1, "pads": [1, 0, 0, 1]})
    ],
    case("ms.QLinearGlobalAveragePool", *CODES, SCALE / 2.9, ZERO, channels_last=1),
    case("ms.QLinearConv", CODES[0], *CONVOLUTION, channels_last=1, strides=[2, 1]),
    case("ms.NhwcMaxPool", CODES[0], **POOL),
    *[
        case("ms.MatMulBnb4", f(3, 25), u8(63), f(8), K=25, N=5, block_size=16, quant_type=kind)
        for kind in (0, 1)
    ],
    # With `g_idx`, ONNX Runtime forgets zero points that are packed, so these are floats.
    *[
        case(
            "ms.MatMulNBits", f(3, 48), u8(5, 3, 8), f(15), zeros, GROUPS, K=48, N=5, block_size=16
        )
        for zeros in (None, f(15) * 8)
    ],
    case("ms.QGemm", u8(3, 4), SCALE, ZERO, u8(4, 5), SCALE, ZERO, None, SCALE * 3),
    case("ms.MatMulInteger16", u8(3, 4).astype(np.int16) * -99, u8(4, 5).astype(np.int16) * 50),
]

PRECURSORS = [
    case("ms.ExpandDims", X, np.int32(-2)),
    case("ms.GatherND", X, i64([1, 2], [0, 0])),
    case("ms.GridSample", IMAGE, f(2, 3, 4, 2) * 1.3, mode="bicubic", padding_mode="border"),
    case("ms.Inverse", f(2, 5, 5) + 3 * np.eye(5, dtype=np.float32)[::-1]),
    case("ms.Pad", X, i64(0, 1, 2, 1, 0, 0), f(1)),
    case("ms.Range", np.int32(2), np.int32(7)),
    case("ms.Trilu", X, np.int64(1), upper=0),
    case("Affine", X, alpha=2.0, beta=-1.0, version=8),
    case("Crop", IMAGE, border=[1, 0, 2, 1], version=8),
    case("Crop", IMAGE, border=[1, 2, 0, 0], scale=[2, 3], version=8),
    case("DynamicSlice", X, i64(1, -5), i64(9, -1), i64(0, 2), version=9),
    case("ImageScaler", IMAGE, scale=0.5, bias=[1.0, 2.0, 3.0], version=7),
    case("MeanVarianceNormalization", IMAGE, normalize_variance=0, version=7),
    case("MeanVarianceNormalization", IMAGE, across_channels=1, version=8),
    case("ParametricSoftplus", X, alpha=2.0, beta=0.5, version=9),
    case("Scale", X, scale=3.0, version=9),
    case("ScaledTanh", X, alpha=2.0, beta=0.5, version=9),
    case("ThresholdedRelu", X, alpha=0.2, version=9),
    case("Pad", X, pads=[0, 1, 0, 0, 0, 2], value=3.0, version=6),
    case("Reshape", X, shape=[0, -1], version=4),
]

DEPARTURES = [
    case("ArgMax", f(0, 0), axis=1),
    case("Compress", X, np.array([False, True, True, True]), axis=1),
    case("Hardmax", f(3, 0)),
    case("MatMul", f(3, 0), f(0, 2), weights=[0]),
    case("PRelu", f(3, 1), f(3, 2)),
    case("ReduceSum", X, i64(1), keepdims=2),
    case("ReduceSum", X, i64(1, -2)),
    case("Squeeze", f(1, 2), i64(0, -2)),
    case("MeanVarianceNormalization", X, axes=[2, 2]),
    case("Relu", X, **{"__note": 1}),
    case("LayerNormalization", X, f(8), a_tool_left_this=1),
    *[
        case(operator, IMAGE, kernel_shape=[size, 2], strides=[3, 1], **options)
        for size in (7, 9)
        for operator, options in [
            ("MaxPool", {}),
            ("AveragePool", {}),
            ("AveragePool", {"count_include_pad": 1}),
            ("AveragePool", {"count_include_pad": 1, "version": 17}),
        ]
    ],
    *[
        case(
            operator,
            *[f(3, 2, 2), f(2, 3 * gates, 2), f(2, 3 * gates, 3), None, i32(2, 0), f(2, 2, 3)],
            hidden_size=3,
            direction="bidirectional",
            outputs=range(3 if operator == "LSTM" else 2),
        )
        for operator, gates in [("LSTM", 4), ("GRU", 3), ("RNN", 1)]
    ],
    case(
        "Resize",
        *[IMAGE, f(0), f(0), i64(2, 3, 10, 6)],
        mode="linear",
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        version=11,
    ),
]

CASES = [*ATTENTION, *GATED, *FUSED, *QUANTISED, *PRECURSORS, *DEPARTURES]


@pytest.mark.parametrize(("venue", "shapes"), [("host", "symbolic"), ("plain-gpu", "fixed")])
@pytest.mark.parametrize(("operator", "inputs", "keywords"), CASES)
def test_agrees(operator, inputs, keywords, venue, shapes):
    model, feed = single_node(operator, inputs, **keywords)
    for output in model.graph.output:
        # ONNX Runtime cannot infer the type of MultiHeadAttention's scores.
        if output.name == "y3":
            output.type.tensor_type.elem_type = TensorProto.FLOAT
    expected = run_onnxruntime(model, feed)
    if shapes == "symbolic":
        for declared in model.graph.input:
            for dim in declared.type.tensor_type.shape.dim:
                dim.Clear()
    for found, wanted in zip(open_session(model, venue).run(None, feed), expected, strict=True):
        precision = {"float32": 2e-5, "float16": 2e-3}.get(wanted.dtype.name, 0)
        limit = precision * np.abs(wanted).max(initial=0)
        if wanted.dtype == np.uint8:
            # The two may round a tie between quantised values apart, but ties are few.
            limit = 1
            assert np.mean(found != wanted) < 0.1
        assert found.dtype == wanted.dtype
        np.testing.assert_allclose(found * 1.0, wanted * 1.0, rtol=0, atol=limit, strict=True)


def test_norms_inside_grouped_attention_come_before_the_rotation():
    """ONNX Runtime has them only on GPUs, so its queries and keys are normalised beforehand."""
    scales = [f(16), f(16)]
    operator, inputs, keywords = grouped(3, 3, 2, [4], *ANGLES, do_rotary=1).values
    epsilons = {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.1}
    fused, feed = single_node(operator, [*inputs, *[None] * 5, *scales], **keywords, **epsilons)

    def normal(x, scale, epsilon):
        heads = x.reshape(1, 3, -1, 16)
        root = np.sqrt(np.mean(heads**2, -1, keepdims=True) + np.float32(epsilon))
        return (heads / root * scale).reshape(x.shape)

    normals = map(normal, inputs, scales, epsilons.values())
    expected = run_onnxruntime(*single_node(operator, [*normals, *inputs[2:]], **keywords))
    for found, wanted in zip(open_session(fused, "host").run(None, feed), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
