"""GroupQueryAttention's attention sinks and sliding caches, and the M-RoPE that comes before it."""

import numpy as np
import pytest

from venues import everywhere, open_session, run_node, run_onnxruntime, single_node

RANDOM = np.random.default_rng(4)
WINDOW = 5
SLIDING = {"local_window_size": WINDOW, "sliding_window_cache": 1}


def f(*shape):
    return RANDOM.standard_normal(shape).astype("f4")


def attention(tokens, caches, totals, *more, **attributes):
    """A model with open lengths, and its feed. `totals` counts each batch's keys."""
    fresh = [f(len(totals), tokens, width) for width in (64, 32, 32)]
    counts = [np.int32(totals) - 1, np.int32(max(totals))]
    inputs = [*fresh, *caches, *counts, *more]
    settings = {"num_heads": 4, "kv_num_heads": 2, "outputs": [0, 1, 2], **attributes}
    model, feed = single_node("com.microsoft.GroupQueryAttention", inputs, **settings)
    for declared in model.graph.input[:5]:
        dims = declared.type.tensor_type.shape.dim
        dims[-2].dim_param = "tokens" if len(dims) == 3 else "room"
    return model, feed


@everywhere
@pytest.mark.parametrize(("tokens", "past"), [(19, 0), (1, 600)])
def test_a_sink_takes_its_share(tokens, past, venue):
    sinks = np.float32([-50, 0, 6, 200])
    caches = f(2, 1, 2, past, 16)
    model, feed = attention(tokens, caches, [past + tokens], *[None] * 4, sinks)
    found = open_session(model, venue).run(None, feed)[0]
    np.testing.assert_allclose(found, run_onnxruntime(model, feed)[0], atol=1e-5)


def test_a_smooth_softmax_has_a_sink_of_zero():
    model, feed = attention(3, f(2, 1, 2, 1, 16), [4], smooth_softmax=1)
    found = open_session(model, "host").run(None, feed)[0]
    np.testing.assert_allclose(found, run_onnxruntime(model, feed)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("tokens", "totals"), [(3, [6]), (1, [8]), (1, [21, 3, 10]), (9, [20]), (12, [12, 12])]
)
def test_a_sliding_cache_evicts_as_onnx_runtimes_does(tokens, totals, device):
    room = 7
    bias = f(1, 4, tokens, max(totals))
    caches = f(2, len(totals), 2, room, 16)
    model, feed = attention(tokens, caches, totals, None, None, None, bias, **SLIDING)
    found = open_session(model, device).run(None, feed)
    wanted = run_onnxruntime(model, feed)
    for batch, total in enumerate(totals):
        np.testing.assert_allclose(found[0][batch, :total], wanted[0][batch, :total], atol=1e-5)
        held = min(total, room - (room - total) % (room - WINDOW + 1))
        for own, theirs in zip(found[1:], wanted[1:], strict=True):
            assert own.shape == theirs.shape
            np.testing.assert_array_equal(own[batch, :, :held], theirs[batch, :, :held])


def test_an_empty_sliding_cache_grows_to_its_window():
    caches = whole = np.zeros((2, 1, 2, 0, 16), "f4")
    session = open_session(attention(1, caches, [1], **SLIDING)[0], "host")
    total = 0
    for tokens in [2, 1, 4, 1, 3]:
        total += tokens
        model, feed = attention(tokens, whole, [total], local_window_size=WINDOW)
        wanted, *whole = run_onnxruntime(model, feed)
        found, *caches = session.run(None, feed | {"x3": caches[0], "x4": caches[1]})
        np.testing.assert_allclose(found, wanted, atol=1e-5)
        np.testing.assert_array_equal(caches[0], whole[0][:, :, -WINDOW:])


@pytest.mark.parametrize("layout", [0, 1])
def test_each_pair_of_features_follows_its_own_position(layout):
    operator = "com.microsoft.MRotaryEmbedding"
    inputs = [f(2, 3, 40), RANDOM.integers(0, 9, (3, 2, 3)), f(9, 8), f(9, 8)]
    settings = {"mrope_section": [5, 2, 1], "mrope_layout": layout, "scale": 0.5}
    settings |= {"num_heads": 2, "rotary_embedding_dim": 16}
    [wanted] = run_onnxruntime(*single_node(operator, inputs, **settings))
    np.testing.assert_allclose(run_node(operator, inputs, "host", **settings)[0], wanted, atol=1e-5)
