#!/usr/bin/env python3
"""Runs ONNX's node tests through `claret.backend`, at their own tolerances.

node_results.json lists each case that does not pass on the CPU device, with the reason. One
whose numbers differ has another check in differences.py. The exit status is 1 if that check or any
other case fails, or if any case crashes.
"""

import argparse
import contextlib
import functools
import json
import multiprocessing
import os
import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import claret
import claret.backend
from differences import Trial, assert_right_and_checked, known_difference
from operator_page import write_tables

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "node_results.json"
# Seconds with no result after which the cases that are left count as crashed or hung.
PATIENCE = 120


class Outcome(NamedTuple):
    case: str
    status: Literal["passed", "refused", "differs", "wrong", "crashed"]
    detail: str = ""


@functools.cache
def cases() -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def as_arrays(values: list[Any]) -> list[Any]:
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def assert_expected(case: Any, model: Any) -> None:
    for inputs, expected in case.data_sets:
        for pair in zip(as_arrays(expected), model.run(as_arrays(inputs)), strict=True):
            # Given a sequence whole, the runner ignores its length and fails on scalars.
            wanted, found = (x if isinstance(x, list) else [x] for x in pair)
            Runner.assert_similar_outputs(wanted, found, case.rtol, case.atol)


def judge(case: Any, model: Any) -> Outcome:
    """Raises `AssertionError` if the outputs are wrong."""
    difference = known_difference(case.name)
    if difference is None:
        assert_expected(case, model)
        return Outcome(case.name, "passed")
    if not difference.is_random:
        with contextlib.suppress(AssertionError):
            assert_expected(case, model)
            return Outcome(case.name, "passed")
    for data_set in case.data_sets:
        inputs, expected = map(as_arrays, data_set)
        trial = Trial(case.model, inputs, expected, functools.partial(model.run, inputs))
        assert_right_and_checked(difference, trial)
    return Outcome(case.name, "differs", difference.reason)


def run_case(device: str, name: str) -> Outcome:
    case = cases()[name]
    options = claret.SessionOptions(intra_op_num_threads=1)
    try:
        return judge(case, claret.backend.prepare(case.model, device, sess_options=options))
    except claret.Unsupported as error:
        return Outcome(name, "refused", " ".join(str(error).split()))
    except AssertionError as error:
        return Outcome(name, "wrong", " ".join(str(error).split())[:400])
    # A panic in the native module is not an `Exception`.
    except BaseException as error:
        return Outcome(name, "crashed", f"{type(error).__name__}: {error}"[:600])


def run(names: list[str], options: argparse.Namespace) -> Iterator[Outcome]:
    """The outcomes that come in time. The workers inherit the cases, and open the device."""
    deadline, left = time.monotonic() + options.seconds, set(names)
    with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
        outcomes = pool.imap_unordered(functools.partial(run_case, options.device), names)
        while left and (time_left := deadline - time.monotonic()) > 0:
            try:
                outcome = outcomes.next(min(time_left, PATIENCE))
            except multiprocessing.TimeoutError:
                if time_left > PATIENCE:
                    yield from (Outcome(name, "crashed", "it gave no result") for name in left)
                return
            left.remove(outcome.case)
            yield outcome


def reason(outcome: Outcome) -> str | None:
    """Why a case does not pass, if that is understood."""
    if outcome.status == "refused":
        # Without the name of the first node at fault, cases with one cause read alike.
        found = re.search(r'node ".*?" \((.*?)\): (.*?)(?= node "|$)', outcome.detail)
        return f"refused: {found[1]}: {found[2]}" if found else f"refused: {outcome.detail}"
    return f"differs: {outcome.detail}" if outcome.status == "differs" else None


def lacks_doubles(outcome: Outcome) -> bool:
    """Whether the case was refused only as it needs f64, which many devices lack."""
    return outcome.status == "refused" and "lacks (cl_khr_fp64)" in outcome.detail


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", default="host", help="claret's device (default: host)")
    add("--jobs", type=int, default=os.cpu_count(), help="processes (default: one for each core)")
    add("--seconds", type=float, default=float("inf"), help="stop after this long")
    add("--only", default="", metavar="PATTERN", help="run the cases whose names match")
    add("--record", action="store_true", help="rewrite the results and their page of the docs")
    options = parser.parse_args()

    names = [name for name in cases() if re.search(options.only, name)]
    outcomes = sorted(run(names, options))
    failures = [outcome for outcome in outcomes if outcome.status != "passed"]
    if options.record:
        if len(outcomes) < len(cases()) or options.device != "host":
            parser.error("--record needs every case to run, on the CPU device")
        recorded = {it.case: why for it in failures if (why := reason(it))}
        RESULTS.write_text(json.dumps(recorded, indent=1) + "\n")
        page = HERE.parent / "docs/reference/node-tests.md"
        write_tables(page, cases(), {it.case for it in failures}, recorded)

    recorded = json.loads(RESULTS.read_text())
    new = [it for it in failures if not recorded.get(it.case, "").startswith(it.status)]
    regressions = [it for it in new if not lacks_doubles(it)]
    for outcome in regressions:
        print(f"{outcome.status} {outcome.case}: {outcome.detail}")
    if fixed := [it.case for it in outcomes if it.status == "passed" and it.case in recorded]:
        print(f"{len(fixed)} listed cases pass, such as {fixed[0]}")
    counts = ", ".join(f"{n} {it}" for it, n in Counter(it.status for it in outcomes).most_common())
    print(f"{len(outcomes)} of {len(names)} cases ran on {options.device}: {counts}")
    return 1 if regressions or not outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
