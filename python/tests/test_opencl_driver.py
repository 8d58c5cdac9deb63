"""The wheel's OpenCL driver, found by pyopencl as the guide says."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import claret
from support import ROOT


@pytest.fixture
def python(tmp_path):
    """Runs Python with a copy of pyopencl, and none of the system's drivers."""
    package = Path(find_spec("pyopencl").origin).parent
    shutil.copytree(package, tmp_path / "pyopencl", ignore=shutil.ignore_patterns("*.icd"))
    (tmp_path / "vendors").mkdir()
    variables = os.environ | {
        "PYTHONPATH": str(Path(claret.__file__).resolve().parents[1]),
        "OCL_ICD_VENDORS": str(tmp_path / "vendors"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "CLARET_CACHE_DIR": str(tmp_path / "cache"),
        "PYOPENCL_CTX": "claret",
    }

    def run(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=variables)

    return run


def test_one_step_makes_the_guides_example_run(python):
    page = (ROOT / "docs/guide/opencl.md").read_text()
    (example,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    assert python("-m", "claret.opencl", "install").returncode == 0
    done = python("-c", example)
    assert done.stdout == "[0. 1. 4. 9.]\n", done.stderr
    assert python("-m", "claret.opencl", "uninstall").returncode == 0
    assert "PLATFORM_NOT_FOUND" in python("-c", example).stderr


def test_claret_uses_the_driver_only_when_it_is_named(python):
    assert python("-m", "claret.opencl", "install", "--folder", "vendors").returncode == 0
    code = "import claret\nfor it in 'auto', 'claret': print(claret.Device._select(it).id)"
    done = python("-c", code)
    assert done.stdout == "host\nopencl:0\n", done.stderr


def test_a_missing_folder_is_an_error(python):
    done = python("-m", "claret.opencl", "install", "--folder", "absent")
    assert done.returncode == 1
    assert done.stderr.startswith("error: cannot write")
