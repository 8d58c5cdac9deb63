"""Registers claret's OpenCL driver, which runs OpenCL C on the CPU, with pyopencl's loader."""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

from . import _native

_FILE_NAME = "claret.icd"


def library() -> Path:
    """The driver. It is claret's extension module, so only a Python process can load it."""
    return Path(_native.__file__).resolve()


def _pyopencl_folder() -> Path:
    """Where the loader in pyopencl's Linux wheels looks for drivers, besides the system's."""
    package = importlib.util.find_spec("pyopencl")
    if package is None or package.origin is None:
        raise FileNotFoundError("pyopencl is not installed; install it first")
    folder = Path(package.origin).with_name(".libs")
    if not folder.is_dir():
        raise FileNotFoundError(
            "this pyopencl does not carry a loader that reads its folder; "
            f"set OCL_ICD_FILENAMES to {library()} instead"
        )
    return folder


def install(folder: Path | None = None) -> Path:
    """Writes the file that names the driver, by default for pyopencl, and gives its path."""
    file = (folder or _pyopencl_folder()) / _FILE_NAME
    _native.replace_file(file, os.fsencode(library()) + b"\n")
    return file


def uninstall(folder: Path | None = None) -> None:
    """Removes what `install` wrote."""
    ((folder or _pyopencl_folder()) / _FILE_NAME).unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m claret.opencl", description=__doc__)
    parser.add_argument("action", choices=["install", "uninstall", "path"])
    parser.add_argument("--folder", type=Path, help="another loader's folder of .icd files")
    arguments = parser.parse_args()
    try:
        if arguments.action == "install":
            print(f"wrote {install(arguments.folder)}")
        elif arguments.action == "uninstall":
            uninstall(arguments.folder)
        else:
            print(library())
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
