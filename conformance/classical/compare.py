#!/usr/bin/env python3
"""Runs the models that `export.py` made on ONNX Runtime and on claret, and compares their results.

With --time it also times each at its batch of 1000: the best of many runs, taken in turn.
"""

import argparse
import sys
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import claret

# Of an output's greatest magnitude.
TOLERANCE = 1e-4
# Rounding decides a tie between two classes.
MOST_CHANGED_LABELS = 0.005


def difference(expected: Any, actual: Any, tolerance: float) -> str | None:
    """What is wrong with one output, if anything."""
    if isinstance(expected, list):
        if [sorted(row) for row in expected] != [sorted(row) for row in actual]:
            return "the maps' keys differ"
        actual = np.array([[row[key] for key in expected[0]] for row in actual])
        expected = np.array([list(row.values()) for row in expected])
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return f"{actual.dtype} {actual.shape} is not {expected.dtype} {expected.shape}"
    if expected.dtype.kind != "f":
        changed = np.mean(expected != actual)
        return f"{changed:.1%} of the labels differ" if changed > MOST_CHANGED_LABELS else None
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    return None if error <= tolerance else f"the error is {error:.1e}"


def best_time(session: Any, feed: dict[str, Any]) -> float:
    # The other runtime's idle threads spin for a while, and would take the cores.
    time.sleep(0.1)
    return min(timeit.repeat(lambda: session.run(None, feed), repeat=20, number=1))


def timed(sessions: list[Any], feed: dict[str, Any]) -> str:
    rounds = [[best_time(session, feed) for session in sessions] for _ in range(3)]
    theirs, ours = np.min(rounds, axis=0) * 1e3
    return f"; {ours:.3f} ms against {theirs:.3f}, {theirs / ours:.2f} times as fast"


def agrees(path: Path, arguments: argparse.Namespace) -> bool:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    options.log_severity_level = 3
    theirs = onnxruntime.InferenceSession(path, options)
    feed = {"X": np.load(path.with_suffix(".npy"))}
    try:
        own_options = claret.SessionOptions(intra_op_num_threads=arguments.threads)
        ours = claret.InferenceSession(path, own_options, device=arguments.device)
        outputs = ours.run(None, feed)
    except claret.Error as error:
        print(f"{path.stem}: FAILS: {error}", flush=True)
        return False
    pairs = zip(theirs.run(None, feed), outputs, strict=True)
    faults = [fault for pair in pairs if (fault := difference(*pair, TOLERANCE))]
    if [it.type for it in theirs.get_outputs()] != [it.type for it in ours.get_outputs()]:
        faults.append("the declared types differ")
    verdict = f"DIFFERS: {', '.join(faults)}" if faults else "agrees"
    times = timed([theirs, ours], feed) if arguments.time else ""
    print(f"{path.stem}: {verdict}{times}", flush=True)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="ONNX files")
    parser.add_argument("--device", default="host")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--time", action="store_true")
    arguments = parser.parse_args()
    verdicts = [agrees(path, arguments) for path in arguments.models]
    print(f"{sum(verdicts)} of {len(verdicts)} agree")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
