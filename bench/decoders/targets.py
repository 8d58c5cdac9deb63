"""What claret aims for on the decoders."""

from collections.abc import Iterator

from bench.common.results import Cell
from bench.common.targets import H100, HOST, Target
from bench.decoders.shapes import SHAPES

H100_MS = {
    "8b q4f16": {"Prompt of 512": 17, "Token at 128": 2.1, "Token at 8192": 2.6},
    "1b q4f16": {"Prompt of 512": 3.2, "Token at 128": 0.6, "Token at 8192": 0.75},
    "1b f16": {"Prompt of 512": 2.6, "Token at 128": 1.05, "Token at 8192": 1.2},
}
HOST_TIMES_AS_FAST = 1.25
# A token that reaches this share of the memory's bandwidth need not lead the peers.
HOST_BANDWIDTH_SHARE = 0.9


def targets() -> Iterator[Target]:
    for row, limits in H100_MS.items():
        for column, most in limits.items():
            yield Target(H100, Cell("decoders", row, column), "median_ms", most)
    for shape in SHAPES:
        for column in ("Prompt of 512", "Token at 128"):
            cell = Cell("decoders", f"{shape} q4", column)
            for peer in ("onnxruntime", "llama.cpp"):
                yield Target(HOST, cell, "median_ms", 1 / HOST_TIMES_AS_FAST, peer)
            yield Target(HOST, cell, "median_ms", 1 / HOST_BANDWIDTH_SHARE, "memory")
