"""Times Python from its start to a model's first result, on the CPU device and in ONNX Runtime.

claret runs once with an empty kernel cache. The two then take turns, and claret must give the same
bits with its cache full; the other suites check those against references. It needs claret's Python
package, onnxruntime, and what those suites need to make the models.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.common import options as shared
from bench.common.errors import BenchError
from bench.common.files import ROOT
from bench.common.tensors import save_tensors
from bench.decoders import llama
from bench.decoders.sequence import CHECKED_PROMPT, empty_cache
from bench.decoders.shapes import SHAPES, Decoder
from bench.models import cache as model_cache
from bench.models.cases import NARROW_FILES, Case, applies
from bench.models.rows import parse_rows
from bench.startup import first_result
from bench.trained import catalog

# How many times as fast as ONNX Runtime, in every row.
TARGET = 1.0


@dataclass(frozen=True)
class Subject:
    title: str
    model: Path
    inputs: Path


@dataclass(frozen=True)
class Start:
    milliseconds: float
    digest: str
    """Of the outputs."""


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rows", nargs="*", default=["cpu", "wide"], metavar="ROW", help="as for `models`")
    add("--narrow", nargs="+", choices=NARROW_FILES, default=[], help="those files of the rows too")
    add("--trained", nargs="+", choices=catalog.LIMITS, default=[], metavar="MODEL")
    add("--decoders", nargs="+", choices=SHAPES, default=[], help="with 4-bit weights")
    add("--turns", type=shared.count, default=5, help="whose median is taken (default: 5)")
    add("--cache", type=Path, default=ROOT / "target", metavar="DIR", help="of the suites' caches")
    shared.add_threads(parser)
    shared.add_jobs(parser)


def run(options: argparse.Namespace) -> bool:
    subjects = list(_subjects(options))
    if not subjects:
        raise BenchError("no model was chosen")
    print("| Model | claret, empty cache | claret | ONNX Runtime | Times as fast |")
    print("| --- | ---: | ---: | ---: | ---: |")
    ratios = [_compare(subject, options) for subject in subjects]
    print(f"\ngeometric mean: {statistics.geometric_mean(ratios):.2f}×")
    print(f"worst row: {min(ratios):.2f}× (target {TARGET})")
    return True


def _subjects(options: argparse.Namespace) -> Iterator[Subject]:
    cases = [
        Case(row, variant, options.cache / "bench-models", "torchscript")
        for variant in ("f32", *options.narrow)
        for row in parse_rows(options.rows)
        if applies(variant, row.model)
    ]
    for case in model_cache.fill(cases, options.jobs):
        title = f"{case.row.title}, {case.variant}" if case.is_narrow else case.row.title
        yield Subject(title, case.onnx, case.inputs)
    for name in options.trained:
        model = options.cache / "real-models" / f"{name}.onnx"
        yield Subject(name, model, catalog.prepare(model)[0])
    for shape in options.decoders:
        yield _decoder(Decoder(shape, "q4", options.cache / "bench-decoders"))


def _decoder(decoder: Decoder) -> Subject:
    import onnx

    if not decoder.onnx.exists():
        llama.write(decoder)
    names = [port.name for port in onnx.load(decoder.onnx, load_external_data=False).graph.input]
    tokens = np.arange(CHECKED_PROMPT, dtype=np.int64)[None]
    values = [tokens, np.ones_like(tokens), *empty_cache(decoder)]
    inputs = decoder.onnx.with_name("prompt.npz")
    save_tensors(inputs, dict(zip(names, values, strict=True)))
    return Subject(f"Decoder, {decoder.title}, {CHECKED_PROMPT} tokens", decoder.onnx, inputs)


def _compare(subject: Subject, options: argparse.Namespace) -> float:
    """Prints a row in ms, and returns how many times as fast claret is."""
    with tempfile.TemporaryDirectory() as kernel_cache:

        def start(package: str) -> Start:
            return _start(package, subject, options.threads, kernel_cache)

        # This brings the model's files into memory.
        start("onnxruntime")
        cold = start("claret")
        turns = [(start("claret"), start("onnxruntime")) for _ in range(options.turns)]
    if any(warm.digest != cold.digest for warm, _ in turns):
        raise BenchError(f"{subject.title}: the outputs change once the kernel cache is full")
    ours = statistics.median(warm.milliseconds for warm, _ in turns)
    theirs = statistics.median(peer.milliseconds for _, peer in turns)
    times = f"{cold.milliseconds:.0f} | {ours:.0f} | {theirs:.0f}"
    print(f"| {subject.title} | {times} | {theirs / ours:.2f} |", flush=True)
    return theirs / ours


def _start(package: str, subject: Subject, threads: int, kernel_cache: str) -> Start:
    arguments = [package, str(threads), str(subject.model), str(subject.inputs)]
    started = time.time()
    process = subprocess.run(
        [sys.executable, first_result.__file__, *arguments],
        env=os.environ | {"CLARET_CACHE_DIR": kernel_cache},
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode:
        raise BenchError(f"{subject.title} failed in {package}:\n{process.stderr[-2000:]}")
    finished, digest = process.stdout.split()
    return Start(1e3 * (float(finished) - started), digest)
