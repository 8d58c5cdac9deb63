#!/usr/bin/env python3
"""Runs published packages on ONNX Runtime and then on `onnxruntime-claret`, and compares results.

It needs claret, PyTorch, and the packages in `requirements.txt` here. It downloads about 2 GB of
models from huggingface.co, and takes several minutes.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from programs import PROGRAMS

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

# The greatest error that is allowed, as a fraction of a result's greatest magnitude.
TOLERANCE = 1e-3
# That for a result whose name starts with "rough".
ROUGH_TOLERANCE = 0.15

NO_TELEMETRY = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}


def run(name: str, folder: Path, switch: Path | None) -> dict[str, Any]:
    """A program's results, in a process that has `onnxruntime-claret` if there is a `switch`."""
    paths = [str(switch or ""), os.environ.get("PYTHONPATH", "")]
    variables = os.environ | NO_TELEMETRY | {"YOLO_CONFIG_DIR": str(folder)}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    runtime = "onnxruntime-claret" if switch else "onnxruntime"
    log = folder / f"{name}-{runtime}.log"
    saved = log.with_suffix(".pickle")
    with log.open("w") as file:
        command: list[str | Path] = [sys.executable, HERE / "programs.py", name, saved]
        done = subprocess.run(command, cwd=folder, env=variables, stdout=file, stderr=file)
    if done.returncode:
        raise ChildProcessError(f"failed on {runtime}; see {log}")
    results: dict[str, Any] = pickle.loads(saved.read_bytes())
    if (used := results.pop("runtime")) != runtime:
        raise ChildProcessError(f"ran on {used}, not on {runtime}")
    return results


def error(expected: Any, actual: Any) -> float:
    """The relative error of floats. Anything else must be equal, and nothing may be empty."""
    expected = np.asarray(expected)
    actual = np.asarray(actual)
    if expected.shape != actual.shape or expected.size == 0 or expected.tolist() == "":
        return np.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(expected, actual) else np.inf
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def agrees(name: str, folder: Path, switch: Path) -> bool:
    """Whether a program has the same results on both. ONNX Runtime's turn makes the models."""
    try:
        expected = run(name, folder, None)
        actual = run(name, folder, switch)
    except ChildProcessError as failure:
        print(f"{name}: {failure}", flush=True)
        return False
    errors = {key: error(value, actual[key]) for key, value in expected.items()}
    is_close = all(
        it <= (ROUGH_TOLERANCE if key.startswith("rough") else TOLERANCE)
        for key, it in errors.items()
    )
    details = ", ".join(f"{key} {it:.0e}" if it else f"{key} equal" for key, it in errors.items())
    print(f"{name}: {'agrees' if is_close else 'DIFFERS'} ({details})", flush=True)
    return is_close


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(PROGRAMS)}")
    parser.add_argument("--folder", type=Path, default=ROOT / "target/python-clients")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(PROGRAMS):
        parser.error(f"there is no program {', '.join(sorted(unknown))}")
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as switch:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*install, switch, ROOT / "python/onnxruntime-claret"], check=True)
        verdicts = [agrees(name, folder, Path(switch)) for name in arguments.names or PROGRAMS]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
