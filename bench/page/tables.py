"""Turns one machine's results into Markdown."""

import statistics
import textwrap
from dataclasses import dataclass

from bench.common.results import Cell, Result, Results, number
from bench.common.targets import HOST

# The tables that the page shows, with the heading of each one's first column.
TABLES = {"models": "Model", "narrow": "Narrow file of", "decoders": "Decoder", "gemm": "Product"}
PEERS = {
    "torch.compile": "torch.compile",
    "pytorch": "PyTorch",
    "cublas": "cuBLAS in PyTorch",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "llama.cpp": "llama.cpp",
    "tinygrad": "tinygrad",
}
# Each cell takes the fastest of these.
CPU_PEERS = ("onnxruntime", "openvino", "llama.cpp")
BLANK = "-"
LINE_WIDTH = 120


@dataclass(frozen=True)
class Comparison:
    """claret beside the fastest of some peers, or alone, by the time that all have."""

    results: Results
    peers: tuple[str, ...]
    figure: str

    def time(self, cell: Cell, engine: str) -> float | None:
        result = self.results.get((cell, engine))
        return result.figure(self.figure) if result else None

    def peer_time(self, cell: Cell) -> float | None:
        return min(filter(None, (self.time(cell, peer) for peer in self.peers)), default=None)

    def speedup(self, cell: Cell) -> float | None:
        ours = self.time(cell, "claret")
        theirs = self.peer_time(cell)
        return theirs / ours if ours and theirs else None

    def speedups(self, cells: list[Cell]) -> list[float]:
        return [speedup for cell in cells if (speedup := self.speedup(cell))]


def section(results: Results) -> str:
    """A heading that names claret's device, and each table that has results."""
    timed = [it for it in results.values() if it.engine == "claret" and it.timing]
    tables = [text for table in TABLES if (text := _table(table, results))]
    if not timed or not tables:
        return ""
    return "\n\n".join([f"## {_device(timed[0])}", *tables])


def _table(table: str, results: Results) -> str:
    cells = [cell for cell, engine in results if cell.table == table and engine == "claret"]
    if not cells:
        return ""
    comparison = _with_strongest_peer(cells, results)
    columns = list(dict.fromkeys(cell.column for cell in cells))
    lines = [[TABLES[table], *columns], ["---", *["---:"] * len(columns)]]
    for row in dict.fromkeys(cell.row for cell in cells):
        lines.append([row, *(_entry(Cell(table, row, it), comparison) for it in columns)])
    means = [_mean([cell for cell in cells if cell.column == it], comparison) for it in columns]
    if set(means) != {BLANK}:
        lines.append(["Geometric mean", *means])
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    caption = textwrap.fill(_caption(cells, comparison), LINE_WIDTH, break_on_hyphens=False)
    return f"{grid}\n\n{caption}"


def _with_strongest_peer(cells: list[Cell], results: Results) -> Comparison:
    """The peer that claret leads by least."""

    def compare(peers: tuple[str, ...]) -> Comparison:
        theirs = [results.get((cell, peer)) for cell in cells for peer in peers or ["claret"]]
        is_resident = any(it and it.figure("resident_ms") for it in theirs)
        return Comparison(results, peers, "resident_ms" if is_resident else "median_ms")

    rivals = [CPU_PEERS, *((peer,) for peer in PEERS if peer not in CPU_PEERS)]
    measured = [it for it in map(compare, rivals) if it.speedups(cells)]
    return min(
        measured,
        key=lambda it: statistics.geometric_mean(it.speedups(cells)),
        default=compare(()),
    )


def _entry(cell: Cell, comparison: Comparison) -> str:
    result = comparison.results.get((cell, "claret"))
    if result is None:
        return BLANK
    ours = comparison.time(cell, "claret")
    theirs = comparison.peer_time(cell)
    if ours is None:
        return result.status
    if theirs is None:
        return number(ours)
    return f"{number(ours)} / {number(theirs)} (**{theirs / ours:.2f}×**)"


def _mean(cells: list[Cell], comparison: Comparison) -> str:
    """Only of a whole column: leaving a row out could flatter it."""
    speedups = comparison.speedups(cells)
    if len(cells) < 2 or len(speedups) < len(cells):
        return BLANK
    return f"**{statistics.geometric_mean(speedups):.2f}×**"


def _caption(cells: list[Cell], comparison: Comparison) -> str:
    shown = [
        comparison.results[cell, engine]
        for engine in ("claret", *comparison.peers)
        for cell in cells
        if comparison.time(cell, engine)
    ]
    names = list(dict.fromkeys(PEERS[it.engine] for it in shown if it.engine != "claret"))
    faster = "the faster of " if len(names) > 1 else ""
    order = f", claret / {faster}{' and '.join(names)}" if names else ""
    place = "on the device" if comparison.figure == "resident_ms" else "from host memory"
    sentences = [f"In ms{order}, with inputs {place}.", *dict.fromkeys(map(_conditions, shown))]
    unchecked = [it.cell.row for it in shown if it.engine == "claret" and it.error is None]
    if unchecked:
        sentences.append(f"Outputs not checked: {', '.join(dict.fromkeys(unchecked))}.")
    return " ".join(sentences)


def _conditions(result: Result) -> str:
    assert result.timing
    name = PEERS.get(result.engine, result.engine)
    return f"{name} {result.timing.version}: {_device(result)}, {result.date}."


def _device(result: Result) -> str:
    assert result.timing
    device = result.timing.device
    if device == "CPU" or device.startswith(HOST):
        instructions = device.removeprefix(HOST) if device != "CPU" else ""
        threads = "1 thread" if result.threads == 1 else f"{result.threads} threads"
        return f"{result.processor}{instructions}, {threads}"
    return device
