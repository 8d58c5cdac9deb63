"""Compiles models' kernels with AMD's, Intel's and Mesa's compilers, which need no GPU, and prints
their registers, spills and occupancy.

It fails if a kernel does not compile or spills (on Intel and Mali, inside a loop), if a matrix or
dot instruction is missing from a listing, or if Intel's compiler makes a product narrower than it
could be. It needs onnx, Debian, micromamba and clang-19, and fetches the rest. The benchmark's rows
need what `models` does.
"""

import argparse
import json
import re
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from bench.common import options as shared
from bench.common.files import ROOT
from bench.compilers import models
from bench.compilers.models import Subject
from bench.compilers.targets import TARGETS, WORKS, Gpu
from bench.compilers.vendors import Compiled, Job, output_of
from bench.models.rows import parse_rows

COLUMNS = "{:42}{:>8}{:>11}{:>10}{:>12}{:>11}{:>9}"
HEADINGS = ("kernels", "registers", "spilling", "most spill", "occupancy", "on unit")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--targets", nargs="+", choices=TARGETS, default=list(TARGETS), metavar="PROFILE")
    add("--rows", nargs="*", default=["main"], metavar="ROW", help="as for `models`; may be none")
    add("--no-decoder", action="store_true", help="leave out the 4-bit decoder")
    add("--each", action="store_true", help="print every kernel, and not only those that spill")
    add("--claret", default=ROOT / "target/release/claret", metavar="PATH", help="the binary")
    shared.add_cache(parser, "bench-models")
    shared.add_jobs(parser)


def run(options: argparse.Namespace) -> bool:
    options.cache = options.cache.resolve()
    subjects = models.sampler(options.cache)
    if not options.no_decoder:
        subjects += models.decoders(options.cache)
    subjects += models.rows(parse_rows(options.rows), options.cache, options.jobs)
    failures = []
    for target in options.targets:
        print(f"\n{COLUMNS.format(target, *HEADINGS)}", flush=True)
        compiled = _compile(subjects, target, options)
        for subject, kernels in zip(subjects, compiled, strict=True):
            _print(subject.title, kernels, options.each)
            found = _failures(subject, TARGETS[target], kernels)
            failures += [f"{target}, {subject.title}: {failure}" for failure in found]
        distinct = {file: kernel for kernels in compiled for file, kernel in kernels.items()}
        _print_row("All", list(distinct.values()))
    for failure in failures:
        print(f"FAILED {failure}")
    return not failures


def _compile(
    subjects: list[Subject], target: str, options: argparse.Namespace
) -> list[dict[Path, Compiled]]:
    """Keeps each kernel's source and listing in the cache, and compiles those that changed."""
    folder = options.cache / "listings" / target
    folder.mkdir(parents=True, exist_ok=True)
    sources = []
    for subject in subjects:
        with tempfile.TemporaryDirectory() as out:
            output_of(options.claret, "emit", *subject.arguments, "--target", target, "--out", out)
            language = json.loads(Path(out, "plan.json").read_text())["language"]
            sources.append([_keep(file, folder) for file in sorted(Path(out).glob("*.cl"))])

    new = sorted({file for files in sources for file in files if not _record(file).exists()})
    job = Job(new, language, options.cache / "compilers", options.jobs)
    for file, compiled in zip(new, TARGETS[target].compiler.compile(job), strict=True):
        _record(file).write_text(json.dumps(asdict(compiled)))
    return [
        {file: Compiled(**json.loads(_record(file).read_text())) for file in files}
        for files in sources
    ]


def _record(source: Path) -> Path:
    """The file that has what the compiler made of `source`."""
    return source.with_suffix(".json")


def _keep(source: Path, folder: Path) -> Path:
    """Copies `source` into `folder`, and forgets the record of any other text of that name."""
    kept = folder / source.name
    if not kept.exists() or kept.read_bytes() != source.read_bytes():
        _record(kept).unlink(missing_ok=True)
        kept.write_bytes(source.read_bytes())
    return kept


def _print_row(title: str, kernels: list[Compiled]) -> None:
    def span(numbers: list[int]) -> str:
        return "-".join(map(str, sorted({min(numbers), max(numbers)})))

    cells = [
        len(kernels),
        span([it.registers for it in kernels]),
        sum(it.spilled > 0 for it in kernels),
        max(it.spilled for it in kernels),
        span([it.occupancy for it in kernels]),
        sum(it.uses_unit for it in kernels),
    ]
    print(COLUMNS.format(title[:41], *cells), flush=True)


def _print(title: str, kernels: dict[Path, Compiled], each: bool) -> None:
    _print_row(title, list(kernels.values()))
    for file, kernel in kernels.items():
        if each or kernel.spilled:
            _print_row(f"  {file.stem}", [kernel])


def _failures(subject: Subject, gpu: Gpu, kernels: dict[Path, Compiled]) -> Iterator[str]:
    on_unit = []
    for file, kernel in kernels.items():
        source = file.read_text()
        if kernel.uses_unit:
            on_unit.append(source)
        elif " mma_" in source:
            yield f"{file.stem} lost its matrix or dot instruction"
        if kernel.spilled and not kernel.spills_outside_loops:
            yield f"{file.stem} spills"
        # Arc A's matrix instructions exist only at 8 lanes.
        is_product = file.stem.startswith("k_contract") and "mma_xmx8" not in source
        if is_product and kernel.occupancy < gpu.least_occupancy:
            yield f"{file.stem} has only {kernel.occupancy} lanes"
    for work in sorted(subject.works & gpu.works):
        if not any(re.search(WORKS[work], source, re.DOTALL) for source in on_unit):
            yield f"no kernel has a matrix, dot or packed instruction for {work}"
