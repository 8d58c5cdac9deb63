"""Small models, and running Python in another process."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

import onnx.parser
import pytest

import claret

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples/digits/digits.onnx"
SEVEN = ROOT / "examples/digits/seven.png"
NEGATE = "(float[rows, columns] x) => (float[rows, columns] y) { y = Neg(x) }"


def absent(what: str) -> NoReturn:
    """Skips the test, unless this is CI, where everything must be present."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    raise AssertionError


def model(graph: str) -> Any:
    """A model from a graph in ONNX's text syntax, without its name."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> test {graph}')


def session(graph: str, **options: Any) -> claret.InferenceSession:
    """A session for `model(graph)`."""
    return claret.InferenceSession(model(graph).SerializeToString(), **options)


def opened(ort: Any, graph: str, options: Any = None) -> Any:
    """As `session`, in the module `ort`."""
    return ort.InferenceSession(model(graph).SerializeToString(), options)


def python(*arguments: str | Path, status: int = 0) -> str:
    """What another interpreter prints. One that hangs fails the test."""
    command = [sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=ROOT)
    assert done.returncode == status, done.stderr
    return done.stdout
