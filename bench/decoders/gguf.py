"""Writes a 4-bit decoder's weights for llama.cpp, as Q4_0. Only the scales are rounded, to f16."""

from collections.abc import Iterator
from typing import Any

import gguf
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from bench.common.files import replacing
from bench.decoders.llama import BLOCK_SIZE, EPSILON, ROTARY_BASE
from bench.decoders.shapes import LONGEST_CONTEXT, Decoder, Shape


def write(decoder: Decoder) -> None:
    with replacing(decoder.gguf) as path:
        writer = gguf.GGUFWriter(path, "llama")
        _describe(writer, decoder.shape)
        for name, array in _tensors(decoder):
            blocks = gguf.GGMLQuantizationType.Q4_0 if array.dtype == np.uint8 else None
            writer.add_tensor(f"{name}.weight", array, raw_dtype=blocks)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def _describe(writer: Any, shape: Shape) -> None:
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(LONGEST_CONTEXT)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.key_heads)
    writer.add_rope_dimension_count(shape.head_size)
    writer.add_rope_freq_base(ROTARY_BASE)
    writer.add_layer_norm_rms_eps(EPSILON)


def _tensors(decoder: Decoder) -> Iterator[tuple[str, NDArray[Any]]]:
    """Each weight under llama.cpp's name, which follows from the order of the nodes."""
    shape = decoder.shape
    graph = onnx.load(decoder.onnx, load_external_data=False).graph
    constants = {it.name: it for it in graph.initializer}

    def load(name: str) -> NDArray[Any]:
        return np.asarray(numpy_helper.to_array(constants.pop(name), str(decoder.onnx.parent)))

    products = (it.input for it in graph.node if it.op_type == "MatMulNBits")
    matrices = (_q4_0(load(pairs), load(scales)) for _, pairs, scales in products)
    norms = (it for it in graph.node if it.op_type.endswith("LayerNormalization"))
    gains = (load(it.input[-1]).astype(np.float32) for it in norms)
    lookup = next(it for it in graph.node if it.input[1:] == ["input_ids"])

    yield "token_embd", load(lookup.input[0]).astype(np.float16)
    for layer in (f"blk.{number}" for number in range(shape.layers)):
        ends = np.cumsum([shape.heads, shape.key_heads]) * shape.head_size
        queries, keys, values = np.split(next(matrices), ends)
        yield f"{layer}.attn_norm", next(gains)
        yield f"{layer}.attn_q", _interleaved(queries, shape.head_size)
        yield f"{layer}.attn_k", _interleaved(keys, shape.head_size)
        yield f"{layer}.attn_v", values
        yield f"{layer}.ffn_norm", next(gains)
        for name in ("attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            yield f"{layer}.{name}", next(matrices)
    yield "output_norm", next(gains)
    yield "output", next(matrices)


def _q4_0(pairs: NDArray[Any], scales: NDArray[Any]) -> NDArray[Any]:
    """A block is its scale, and then bytes that each hold a code from either half of it."""
    rows, blocks, _ = pairs.shape
    codes = np.stack([pairs & 0xF, pairs >> 4], -1).reshape(rows, blocks, BLOCK_SIZE)
    low, high = np.split(codes, 2, -1)
    scale_bytes = scales.astype("<f2").view(np.uint8).reshape(rows, blocks, 2)
    return np.concatenate([scale_bytes, low | high << 4], -1).reshape(rows, -1)


def _interleaved(rows: NDArray[Any], head_size: int) -> NDArray[Any]:
    """llama.cpp rotates neighbouring features, where the ONNX file pairs the halves of a head."""
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
