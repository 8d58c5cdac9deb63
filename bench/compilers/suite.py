"""Compiles models' kernels with AMD's, Intel's and Mesa's compilers, which need no GPU, and prints
their registers, spills and occupancy.

It fails if a kernel does not compile, if a matrix or dot instruction is missing from its listing, or
if a kernel spills on AMD. It needs onnx, Debian, micromamba and clang-19, and fetches the rest. The
benchmark's rows need what `models` does.
"""

import argparse
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from bench.common import options as shared
from bench.common.files import ROOT
from bench.compilers import models
from bench.compilers.models import Subject
from bench.compilers.vendors import COMPILERS, Amd, Compiled, Job, output_of
from bench.models.rows import parse_rows

COLUMNS = "{:42}{:>8}{:>11}{:>10}{:>12}{:>11}{:>9}"
HEADINGS = ("kernels", "registers", "spilling", "most spill", "occupancy", "on unit")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--targets", nargs="+", choices=COMPILERS, default=list(COMPILERS), metavar="PROFILE")
    add("--rows", nargs="*", default=["main"], metavar="ROW", help="as for `models`; may be none")
    add("--no-decoder", action="store_true", help="leave out the 4-bit decoder")
    add("--each", action="store_true", help="print every kernel, and not only those that spill")
    add("--claret", default=ROOT / "target/release/claret", metavar="PATH", help="the binary")
    shared.add_cache(parser, "bench-models")
    shared.add_jobs(parser)


def run(options: argparse.Namespace) -> bool:
    options.cache = options.cache.resolve()
    subjects = models.sampler(options.cache)
    subjects += [] if options.no_decoder else models.decoders(options.cache)
    subjects += models.rows(parse_rows(options.rows), options.cache, options.jobs)
    faults = []
    for target in options.targets:
        print(f"\n{COLUMNS.format(target, *HEADINGS)}", flush=True)
        for subject in subjects:
            kernels = _compile(subject, target, options)
            _print(subject, kernels, options.each)
            faults += [f"{target}, {subject.title}: {it}" for it in _faults(subject, target, kernels)]
    for fault in faults:
        print(f"FAILED {fault}")
    return not faults


def _compile(subject: Subject, target: str, options: argparse.Namespace) -> dict[Path, Compiled]:
    """Leaves each kernel's source and listing in the cache."""
    folder = options.cache / "listings" / target / subject.title.replace(", ", "-")
    shutil.rmtree(folder, ignore_errors=True)
    output_of(options.claret, "emit", *subject.arguments, "--target", target, "--out", folder)
    language = json.loads((folder / "plan.json").read_text())["language"]
    job = Job(sorted(folder.glob("*.cl")), language, options.cache / "compilers", options.jobs)
    return dict(zip(job.files, COMPILERS[target].compile(job), strict=True))


def _print(subject: Subject, kernels: dict[Path, Compiled], each: bool) -> None:
    def print_row(title: str, some: list[Compiled]) -> None:
        def span(numbers: list[int]) -> str:
            return "-".join(map(str, sorted({min(numbers), max(numbers)})))

        cells = [
            len(some),
            span([it.registers for it in some]),
            sum(it.spilled > 0 for it in some),
            max(it.spilled for it in some),
            span([it.occupancy for it in some]),
            sum(it.uses_unit for it in some),
        ]
        print(COLUMNS.format(title[:41], *cells), flush=True)

    print_row(subject.title, list(kernels.values()))
    for file, kernel in kernels.items():
        if each or kernel.spilled:
            print_row(f"  {file.stem}", [kernel])


def _faults(subject: Subject, target: str, kernels: dict[Path, Compiled]) -> Iterator[str]:
    is_amd = isinstance(COMPILERS[target], Amd)
    for file, kernel in kernels.items():
        if " mma_" in file.read_text() and not kernel.uses_unit:
            yield f"{file.stem} lost its matrix or dot instruction"
        if is_amd and kernel.spilled:
            yield f"{file.stem} spills"
    # Each of these targets has a unit for halves and one for bytes.
    has_units = is_amd or target.startswith(("intel-arc", "intel-lunar"))
    if has_units and subject.narrow_operands and not any(it.uses_unit for it in kernels.values()):
        yield f"no kernel multiplies {subject.narrow_operands} on a unit"
