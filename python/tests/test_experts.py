"""Mixtures of experts. Few tokens are multiplied one by one, and many are sorted by expert."""

import numpy as np
import pytest

from venues import everywhere, open_session, run_node, run_onnxruntime, single_node

RANDOM = np.random.default_rng(3)
EXPERTS, WIDTH, INNER = 4, 128, 64
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2, "normalize_routing_weights": 1}
CLAMPED = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


def f(*shape, scale=1.0):
    return (RANDOM.standard_normal(shape) * scale).astype("f4")


def tokens(count):
    return [f(count, WIDTH), f(count, EXPERTS)]


def floats(columns, depth):
    return [f(EXPERTS, columns, depth, scale=0.1), f(EXPERTS, columns)]


def codes(columns, depth, bits=4, block=32):
    shape = (EXPERTS, columns, depth // block) if block else (EXPERTS, columns)
    stored = RANDOM.integers(0, 256, (EXPERTS, columns, depth * bits // 8), np.uint8)
    return [stored, f(*shape, scale=0.3 / 2**bits), f(EXPERTS, columns)]


def mixture(operator, inputs, **attributes):
    """A model in which any number of tokens can meet constant experts, and its feed."""
    name = f"com.microsoft.{operator}"
    model, feed = single_node(name, inputs, weights=range(2, 14), **attributes)
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[0].dim_param = "tokens"
    return model, feed


def assert_close(found, wanted, precision=2e-5):
    np.testing.assert_allclose(
        found, wanted, rtol=0, atol=precision * np.abs(wanted).max(initial=0)
    )


FLOATS = [*floats(2 * INNER, WIDTH), *floats(WIDTH, INNER)]
CODES = [*codes(2 * INNER, WIDTH), *codes(WIDTH, INNER)]


@everywhere
@pytest.mark.parametrize("form", ["f32", "int4", "int4 and f16"])
def test_experts_agree_at_any_number_of_tokens(form, venue):
    operator, layers = ("MoE", FLOATS) if form == "f32" else ("QMoE", CODES)
    dtype, precision = ("f2", 4e-3) if "f16" in form else ("f4", 2e-5)

    def as_type(arrays, dtype):
        return [it if it.dtype == np.uint8 else it.astype(dtype) for it in arrays]

    layers = as_type(layers, dtype)
    attributes = CLAMPED | ({"block_size": 32} if operator == "QMoE" else {})
    model, _ = mixture(operator, [*as_type(tokens(1), dtype), *layers], **attributes)
    session = open_session(model, venue)
    lopsided = [f(21, WIDTH), f(21, EXPERTS, scale=0.1) + np.float32([0, 9, 0, 8])]
    for given in (as_type(it, dtype) for it in [tokens(1), tokens(21), lopsided]):
        [wanted] = run_onnxruntime(
            *mixture(operator, as_type([*given, *layers], "f4"), **attributes)
        )
        assert_close(session.run(None, {"x0": given[0], "x1": given[1]})[0], wanted, precision)


def zero_points(*shape):
    return RANDOM.integers(0, 256, (EXPERTS, *shape), np.uint8)


PLAIN = [*floats(INNER, WIDTH), *floats(WIDTH, INNER)]
ZERO_POINTS = [None] * 3 + [zero_points(2 * INNER, 2), zero_points(WIDTH, 1)]
FORMS = {
    "relu": ("MoE", PLAIN, {}),
    "gelu": ("MoE", PLAIN, {"activation_type": "gelu", "k": 3}),
    "columns": (
        "QMoE",
        [*codes(128, WIDTH, 8, 0), *codes(WIDTH, INNER, 8, 0)],
        {"expert_weight_bits": 8},
    ),
    "zero points": ("QMoE", CODES + ZERO_POINTS, {"block_size": 32}),
    "given weights": ("QMoE", [*CODES, *[None] * 6, np.abs(f(3, EXPERTS))], {"block_size": 32}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_agrees(form):
    operator, layers, attributes = FORMS[form]
    attributes = SWIGLU | attributes if operator == "QMoE" else attributes
    model, feed = mixture(operator, [*tokens(3), *layers], **attributes)
    assert_close(open_session(model, "host").run(None, feed)[0], run_onnxruntime(model, feed)[0])


def decoded(stored, scales, bias, bits):
    fields = stored[..., None] >> np.arange(0, 8, bits) & (2**bits - 1)
    steps = fields.reshape(*scales.shape, -1).astype("f4") - 2 ** (bits - 1)
    return [(steps * scales[..., None]).reshape(*scales.shape[:2], -1), bias]


@pytest.mark.parametrize(("bits", "normalize"), [(2, 1), (4, 0)])
def test_quantised_experts_act_as_their_floats_do(bits, normalize):
    """ONNX Runtime's CPU kernel for QMoE approximates 2-bit products, and always normalises."""
    given = tokens(3)
    first, second = codes(2 * INNER, WIDTH, bits), codes(WIDTH, INNER, bits)
    attributes = SWIGLU | {"normalize_routing_weights": normalize}
    storage = {"expert_weight_bits": bits, "block_size": 32}
    model, feed = mixture("QMoE", [*given, *first, *second], **attributes, **storage)
    plain = mixture("MoE", [*given, *decoded(*first, bits), *decoded(*second, bits)], **attributes)
    assert_close(open_session(model, "host").run(None, feed)[0], run_onnxruntime(*plain)[0])


def test_phi_moe_weighs_each_expert_among_its_close_rivals():
    """ONNX Runtime has the SparseMixer and a third layer only on GPUs."""
    x = f(2, WIDTH)
    logits = np.float32([[1, 3, 0, 2], [2, 1.99, 1.98, 0]])
    gate, down, up = (floats(*it)[0] for it in [(INNER, WIDTH), (WIDTH, INNER), (INNER, WIDTH)])
    settings = {"activation_type": "silu", "k": 2, "use_sparse_mixer": 1}
    inputs = [x, logits, gate, None, down, None, up]
    [found] = run_node("com.microsoft.MoE", inputs, "host", **settings)

    def expert(token, number):
        gated = gate[number] @ x[token]
        return down[number] @ (gated / (1 + np.exp(-gated)) * (up[number] @ x[token]))

    first, second = 1 / np.exp([0, -0.01, -0.02]).sum(), 1 / np.exp([0, -0.01]).sum()
    assert_close(found, [expert(0, 1) + expert(0, 3), first * expert(1, 0) + second * expert(1, 1)])


def prepacked(stored):
    """4-bit codes in the layout for CUDA."""
    experts, columns, _ = stored.shape
    each = np.stack([stored & 15, stored >> 4], -1)
    # A row's number is its tile, half, run of 8, pair and place in the pair.
    each = each.reshape(experts, columns // 4, 4, -1, 2, 4, 4, 2).transpose(0, 1, 3, 2, 4, 6, 7, 5)
    each = each.reshape(experts, -1, columns // 2, 2)
    return each[..., 0] | each[..., 1] << 4


def test_weights_that_are_prepacked_for_cuda_are_known_by_their_shape():
    given = tokens(2)
    layers = [prepacked(it) if it.dtype == np.uint8 else it for it in CODES]
    model, feed = mixture("QMoE", [*given, *layers], block_size=32, **SWIGLU)
    [wanted] = run_onnxruntime(*mixture("QMoE", [*given, *CODES], block_size=32, **SWIGLU))
    assert_close(open_session(model, "host").run(None, feed)[0], wanted)


def test_no_tokens_give_no_results():
    model, feed = mixture("MoE", [*tokens(0), *FLOATS], **SWIGLU)
    assert open_session(model, "host").run(None, feed)[0].shape == (0, WIDTH)


@pytest.mark.parametrize("rows", [2, 30])
def test_a_pick_outside_the_stack_fails_the_run(rows):
    x, stack = f(rows, 8), f(3, 8, 16)
    picks = RANDOM.integers(-3, 3, (rows, 2))
    model, feed = single_node("GroupedMatMul", [x, stack, picks], weights=[1], version=29)
    session = open_session(model, "host")
    assert_close(session.run(None, feed)[0], np.einsum("rk,rpkn->rpn", x, stack[picks]))
    picks[1, 1] = 3
    with pytest.raises(Exception, match="GroupedMatMul"):
        session.run(None, feed)
