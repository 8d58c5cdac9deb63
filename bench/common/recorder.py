"""Judges, prints and saves each result as soon as it is measured."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from bench.common import results
from bench.common.machine import processor
from bench.common.results import Cell, Result, Results, Timing, number


class Recorder:
    def __init__(self, file: Path | None, threads: int) -> None:
        """A result replaces that of the same cell and engine in `file`. The others stay."""
        self.measured: Results = {}
        self._file = file
        self._earlier = results.load(file) if file and file.exists() else {}
        self._threads = threads

    @property
    def claret_was_right(self) -> bool:
        ours = (it for it in self.measured.values() if it.engine.startswith("claret"))
        return all(result.status == "ok" for result in ours)

    def add(
        self, cell: Cell, engine: str, timing: Timing, error: float | None = None, limit: float = 0
    ) -> None:
        """Keeps the timing unless the outputs' error is over the limit."""
        result = self._blank(cell, engine)
        if error is not None and not math.isfinite(error):
            message = "an output is missing, misshapen or not finite"
            self._keep(replace(result, status="wrong", message=message))
        elif error is not None and error > limit:
            message = f"the limit is {limit:.1e}"
            self._keep(replace(result, status="wrong", error=error, message=message))
        else:
            self._keep(replace(result, status="ok", timing=timing, error=error))

    def add_failure(self, cell: Cell, engine: str, failure: Exception) -> None:
        self._keep(replace(self._blank(cell, engine), message=str(failure)))

    def _blank(self, cell: Cell, engine: str) -> Result:
        date = datetime.now(UTC).date().isoformat()
        return Result(cell, engine, processor(), self._threads, date, status="failed")

    def _keep(self, result: Result) -> None:
        self.measured[result.cell, result.engine] = result
        print(_describe(result), flush=True)
        if self._file:
            results.save(self._file, (self._earlier | self.measured).values())


def _describe(result: Result) -> str:
    facts = []
    if result.status != "ok":
        facts.append(f"{result.status.upper()}: {result.message}")
    for figure, unit in (("median_ms", "ms"), ("resident_ms", "ms resident")):
        if (value := result.figure(figure)) is not None:
            facts.append(f"{number(value)} {unit}")
    if (start := result.figure("first_result_s")) is not None:
        facts.append(f"first result {number(start)} s")
    if (bandwidth := result.figure("gb_per_s")) is not None:
        facts.append(f"{number(bandwidth)} GB/s")
    if result.error is not None:
        facts.append(f"error {result.error:.1e}")
    return f"{result.cell.row:<28} {result.cell.column:<16} {result.engine:<14} {', '.join(facts)}"
