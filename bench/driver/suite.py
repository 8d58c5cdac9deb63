"""Times OpenCL programs on claret's driver and on others, each in a new process with empty caches.

It needs pyopencl, mako and loopy, and on the library path `libclblast.so.1`. With `--clpeak` it
also runs the bandwidth and arithmetic tests of that program, which only have warm times.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.common.errors import BenchError
from bench.driver.programs import PROGRAMS

# How many times as fast as the first peer: in geometric mean, and in the worst row.
FIRST_TARGET = 10
WARM_TARGET = 1.5
WORST_TARGET = 0.7
# Sums are taken in other orders, and a point on the edge of a fractal may fall either way.
TOLERANCE = 1e-3

Timing = dict[str, float]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--claret", type=Path, default=Path("target/release/libclaret_icd.so"))
    parser.add_argument("--peers", type=Path, nargs="*", default=[], help="drivers' libraries")
    parser.add_argument("--only", default="", help="a pattern that programs' names must match")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long each is repeated")
    parser.add_argument("--clpeak", type=Path, help="the path of that program")


def output_on(driver: Path, *command: str | Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "driver.icd").write_text(str(driver.resolve()))
        variables = {
            "OCL_ICD_VENDORS": scratch,
            "XDG_CACHE_HOME": scratch,
            "PYOPENCL_NO_CACHE": "1",
        }
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"{command[-2:]} failed on {driver.name}:\n{done.stderr[-2000:]}")
    return done.stdout


def program_timing(driver: Path, name: str, seconds: float) -> Timing:
    output = output_on(driver, sys.executable, "-m", "bench.driver.worker", name, str(seconds))
    timing: Timing = json.loads(output)
    return timing


def clpeak_timing(driver: Path, clpeak: Path, test: str) -> Timing:
    """The milliseconds for 10⁹ bytes or operations, in geometric mean over the vector widths."""
    output = output_on(driver, clpeak, f"--{test}")
    rates = re.findall(r"^\s+(?:float|double|int)\d*\s+: ([\d.]+)", output, re.MULTILINE)
    return {"warm_ms": 1e3 / statistics.geometric_mean(map(float, rates))}


def print_row(name: str, timings: list[Timing]) -> None:
    cells = [name]
    for key in ("first_ms", "warm_ms"):
        times = [timing[key] for timing in timings if key in timing]
        ratio = f" (**{times[1] / times[0]:.2f}×**)" if len(times) > 1 else ""
        cells.append(" / ".join(f"{time:.{2 if time < 10 else 0}f}" for time in times) + ratio)
    print(f"| {' | '.join(cells)} |", flush=True)


def print_summary(rows: list[list[Timing]]) -> None:
    first = [row[1]["first_ms"] / row[0]["first_ms"] for row in rows if "first_ms" in row[0]]
    warm = [row[1]["warm_ms"] / row[0]["warm_ms"] for row in rows]
    for label, ratios, target in ("first", first, FIRST_TARGET), ("warm", warm, WARM_TARGET):
        if ratios:
            print(f"{label}: {statistics.geometric_mean(ratios):.2f}× (target {target})")
    print(f"worst warm row: {min(warm):.2f}× (target {WORST_TARGET})")


def run(options: argparse.Namespace) -> bool:
    drivers = [options.claret, *options.peers]
    print(f"In ms, on {' / '.join(driver.name for driver in drivers)}\n")
    print("| Program | From source to first result | Warm |\n| --- | ---: | ---: |")
    rows = []
    all_agree = True
    for name in filter(re.compile(options.only).search, PROGRAMS):
        rows.append([program_timing(driver, name, options.seconds) for driver in drivers])
        print_row(name, rows[-1])
        sizes = [timing["size"] for timing in rows[-1]]
        if not all(math.isclose(size, sizes[0], rel_tol=TOLERANCE) for size in sizes):
            print(f"The results differ: their mean sizes are {sizes}")
            all_agree = False
    for test in ("global-bandwidth", "compute-sp", "compute-integer") if options.clpeak else ():
        rows.append([clpeak_timing(driver, options.clpeak, test) for driver in drivers])
        print_row(f"clpeak {test}", rows[-1])
    if not rows:
        raise BenchError(f"no program's name matches {options.only!r}")
    if options.peers:
        print_summary(rows)
    return all_agree
