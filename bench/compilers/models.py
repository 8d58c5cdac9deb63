"""The models whose kernels are compiled."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from bench.common.files import replacing
from bench.decoders import llama
from bench.decoders.graph import MICROSOFT, Graph
from bench.decoders.shapes import SHAPES, Decoder, Shape
from bench.models import cache as model_cache
from bench.models.cases import Case, applies
from bench.models.rows import TRANSFORMERS, Row


@dataclass(frozen=True)
class Subject:
    """A model, and the arguments that `claret emit` takes for it."""

    title: str
    arguments: list[str]
    works: set[str]
    """What it has that a unit could take: see `WORKS`."""


def rows(chosen: list[Row], cache: Path, jobs: int) -> list[Subject]:
    """Each of the benchmark's models at `f32` and `f16`, and quantised to int8 in both ways."""
    variants = ("f32", "f16", "int8-qdq", "int8-dynamic")
    cases = [
        Case(row, variant, cache, "torchscript")
        for row in chosen
        for variant in variants
        if applies(variant, row.model)
    ]
    return [
        Subject(
            f"{case.row.title}, {case.variant}",
            [str(case.onnx), "--input", str(case.inputs), "--precision", case.precision],
            _works(case),
        )
        for case in model_cache.fill(cases, jobs)
    ]


def _works(case: Case) -> set[str]:
    if case.variant == "f16":
        return {"f16", "attention"} if case.row.model in TRANSFORMERS else {"f16"}
    return {"int8"} if case.is_int8 else set()


class OneLayer(Decoder):
    """A decoder of one layer and a small vocabulary. More of either would add no kernel."""

    @property
    def shape(self) -> Shape:
        return dataclasses.replace(SHAPES["1b"], layers=1, vocabulary=8192)


def decoders(cache: Path) -> list[Subject]:
    """A 4-bit decoder with each type of activations, for a prompt and for a token."""
    subjects = []
    for format_name in ("q4", "q4f16"):
        decoder = OneLayer("one-layer", format_name, cache)
        if not decoder.onnx.exists():
            llama.write(decoder)
        for step, past, new in (("prompt", 1, 256), ("token", 511, 1)):
            sizes = {"batch_size": 1, "sequence_length": new}
            sizes |= {"past_sequence_length": past, "total_sequence_length": past + new}
            dims = [f"--dim={name}={size}" for name, size in sizes.items()]
            works = {"4-bit", "attention"} if format_name == "q4f16" else set()
            title = f"Decoder, {format_name}, {step}"
            subjects.append(Subject(title, [str(decoder.onnx), *dims], works))
    return subjects


def sampler(cache: Path) -> list[Subject]:
    """One layer of each main kind, which needs no framework and so is made anew each time."""
    file = cache / "sampler" / "model.onnx"
    with replacing(file) as path, file.with_suffix(".data").open("wb") as data:
        onnx.save(_sampler(Graph(data)), path)
    return [
        Subject("Sampler, f16", [str(file), "--precision", "f16"], {"f16", "attention", "int8"})
    ]


def _sampler(graph: Graph) -> onnx.ModelProto:
    random = np.random.default_rng(0)

    def given(*shape: int, element: int = TensorProto.FLOAT) -> str:
        name = f"input{len(graph.proto.input)}"
        graph.proto.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def floats(*shape: int) -> str:
        return graph.constant(random.standard_normal(shape, np.float32))

    def four_bit_product(rows: int, terms: int, columns: int, block_size: int) -> str:
        blocks = terms // block_size
        pairs = random.integers(0, 256, (columns, blocks, block_size // 2), np.uint8)
        operands = (given(rows, terms), graph.constant(pairs), floats(columns, blocks))
        sizes = {"K": terms, "N": columns, "bits": 4, "block_size": block_size}
        return graph.apply("MatMulNBits", *operands, domain=MICROSOFT, **sizes)

    def causal_attention(length: int, heads: int, head_size: int) -> str:
        operands = [given(1, length, heads * head_size) for _ in range(3)]
        return graph.apply(
            "MultiHeadAttention", *operands, domain=MICROSOFT, num_heads=heads, unidirectional=1
        )

    codes = graph.constant(random.integers(-128, 128, (768, 768), np.int8))
    scores = graph.apply("MatMul", given(12, 128, 64), given(12, 64, 128))
    outputs = [
        graph.apply("Conv", given(8, 128, 28, 28), floats(128, 128, 3, 3), pads=[1] * 4),
        graph.apply("MatMul", given(1, 2048), floats(2048, 1000)),
        graph.apply("MatMul", graph.apply("Softmax", scores), given(12, 128, 64)),
        graph.apply("MatMulInteger", given(512, 768, element=TensorProto.UINT8), codes),
        # These crowd the registers: by long blocks, by wide heads, and by pixels read one by one.
        four_bit_product(rows=8, terms=2304, columns=2000, block_size=128),
        causal_attention(length=300, heads=8, head_size=72),
        causal_attention(length=300, heads=8, head_size=128),
        graph.apply("Conv", given(8, 18, 75, 67), floats(50, 18, 7, 7), pads=[3] * 4),
    ]
    graph.proto.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    return graph.model()
