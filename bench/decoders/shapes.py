"""The decoders' sizes and number formats."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

# The positions for which a model has rotary tables.
LONGEST_CONTEXT = 16384


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    key_heads: int
    head_size: int
    feed_forward: int
    vocabulary: int


# Those of SmolLM2-135M, Llama 3.2 1B and Llama 3.1 8B.
SHAPES = {
    "135m": Shape(
        layers=30,
        width=576,
        heads=9,
        key_heads=3,
        head_size=64,
        feed_forward=1536,
        vocabulary=49152,
    ),
    "1b": Shape(
        layers=16,
        width=2048,
        heads=32,
        key_heads=8,
        head_size=64,
        feed_forward=8192,
        vocabulary=128256,
    ),
    "8b": Shape(
        layers=32,
        width=4096,
        heads=32,
        key_heads=8,
        head_size=128,
        feed_forward=14336,
        vocabulary=128256,
    ),
}


@dataclass(frozen=True)
class Format:
    activations: type[np.float16] | type[np.float32]
    four_bit: bool
    tolerance: float
    """The largest difference from ONNX Runtime's logits, relative to the largest of them."""
    accuracy_level: int = 0
    """MatMulNBits' attribute. At 4, a runtime may round the activations to 8 bits."""


FORMATS = {
    "q4": Format(np.float32, four_bit=True, tolerance=0.1, accuracy_level=4),
    "q4f16": Format(np.float16, four_bit=True, tolerance=0.03),
    "f16": Format(np.float16, four_bit=False, tolerance=0.03),
}


@dataclass(frozen=True)
class Decoder:
    """One shape in one format, and its cached files."""

    shape_name: str
    format_name: str
    cache: Path

    @property
    def shape(self) -> Shape:
        return SHAPES[self.shape_name]

    @property
    def format(self) -> Format:
        return FORMATS[self.format_name]

    @property
    def title(self) -> str:
        return f"{self.shape_name} {self.format_name}"

    @property
    def onnx(self) -> Path:
        return self.cache / f"{self.shape_name}-{self.format_name}" / "model.onnx"

    @property
    def gguf(self) -> Path:
        return self.onnx.with_suffix(".gguf")

    @property
    def expected(self) -> Path:
        return self.onnx.with_name("expected.npz")
