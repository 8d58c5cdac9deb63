"""A row in one variant, and the cached files that it runs from."""

from dataclasses import dataclass
from pathlib import Path

from bench.common.results import Cell
from bench.models.rows import TRANSFORMERS, Row

# The f32 file, run at each of claret's precisions.
PRECISIONS = ("f32", "tf32", "f16", "bf16")
# Files that ONNX Runtime's tools make of the f32 one.
NARROW_FILES = ("f16-file", "int8-qdq", "int8-qoperator", "int8-dynamic")


def applies(variant: str, model: str) -> bool:
    """Transformers are quantised dynamically and CNNs statically, as ONNX Runtime advises."""
    if not variant.startswith("int8"):
        return True
    return (variant == "int8-dynamic") == (model in TRANSFORMERS)


def cell_of(row: Row, variant: str) -> Cell:
    return Cell("narrow" if variant in NARROW_FILES else "models", row.title, variant)


@dataclass(frozen=True)
class Case:
    row: Row
    variant: str
    cache: Path
    exporter: str

    @property
    def is_narrow(self) -> bool:
        return self.variant in NARROW_FILES

    @property
    def is_int8(self) -> bool:
        return self.variant.startswith("int8")

    @property
    def precision(self) -> str:
        """A narrow file runs with claret's default precision."""
        return "f32" if self.is_narrow else self.variant

    @property
    def folder(self) -> Path:
        return self.cache / self.exporter / self.row.model

    @property
    def weights(self) -> Path:
        return self.folder / "weights.pt"

    @property
    def f32_onnx(self) -> Path:
        return self.folder / "f32.onnx"

    @property
    def onnx(self) -> Path:
        return self.folder / f"{self.variant}.onnx" if self.is_narrow else self.f32_onnx

    @property
    def inputs(self) -> Path:
        return self.folder / f"batch-{self.row.batch}.inputs.npz"

    @property
    def expected(self) -> Path:
        """The network's outputs in f64."""
        return self.folder / f"batch-{self.row.batch}.expected.npz"

    @property
    def quantized(self) -> Path:
        """ONNX Runtime's outputs for an int8 file, with exact sums."""
        return self.folder / f"batch-{self.row.batch}.{self.variant}.npz"

    def is_exported(self) -> bool:
        files = (self.weights, self.f32_onnx, self.inputs, self.expected)
        return all(file.exists() for file in files)

    def is_cached(self) -> bool:
        has_reference = self.quantized.exists() or not self.is_int8
        return self.is_exported() and self.onnx.exists() and has_reference
