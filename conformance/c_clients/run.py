#!/usr/bin/env python3
"""Runs programs on their own libonnxruntime and then on libclaret_ort.so, and compares the results.

Each program prints some text, which must be the same, and then a line of numbers, which must be
close. The script installs what it needs under --folder, with pip, npm, cargo and micromamba. It
also needs g++ and Valgrind, on x86-64 Linux.
"""

import argparse
import contextlib
import functools
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PYTHON_PACKAGES = (
    "huggingface_hub",
    "onnx",
    "onnxruntime==1.32.0",
    "onnxruntime-genai==0.18.0",
    "sherpa-onnx==2.0.4",
)
NODE_PACKAGE = "onnxruntime-node@1.31.1"
CONDA_PACKAGE = "onnxruntime-cpp=1.24.2=*cpu"
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
# Of the largest expected number.
TOLERANCE = 1e-3
# Idle threads are still alive at the end, and their stacks look "possibly lost".
VALGRIND = "valgrind --error-exitcode=1 --leak-check=full --errors-for-leak-kinds=definite,indirect"

Word = str | Path


class Failure(Exception):
    """A check that did not pass, or could not be made."""


def output_of(*command: Word, **variables: str) -> str:
    environment = os.environ | QUIET | variables
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        raise Failure(f"{command[0]} ended with {done.returncode}:\n{done.stderr[-3000:]}")
    return done.stdout


@dataclass
class Client:
    command: list[Word]
    # The libonnxruntime that it loads.
    library: Path


@dataclass
class Clients:
    """Installs each client when it is first wanted."""

    folder: Path
    language_model: Path | None

    @functools.cached_property
    def python(self) -> Path:
        python = self.folder / "venv/bin/python"
        if not python.exists():
            output_of(sys.executable, "-m", "venv", self.folder / "venv")
        output_of(python, "-m", "pip", "install", *PYTHON_PACKAGES)
        return python

    @functools.cached_property
    def minilm(self) -> str:
        download = "import huggingface_hub as hub, sys; print(hub.hf_hub_download(*sys.argv[1:]))"
        names = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
        return output_of(self.python, "-c", download, *names).strip()

    def installed(self, pattern: str) -> Path:
        """A file among the Python packages."""
        packages = sysconfig.get_path("platlib", "venv", {"platbase": self.python.parents[1]})
        return next(Path(packages).glob(pattern))

    def cpp(self) -> Client:
        prefix, program = self.folder / "cpp", self.folder / "embed"
        if not prefix.exists():
            create = "create --yes --channel conda-forge --prefix"
            output_of("micromamba", *create.split(), prefix, CONDA_PACKAGE)
        headers, libraries = prefix / "include/onnxruntime/core/session", prefix / "lib"
        linking = f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lonnxruntime", "-pthread"
        output_of("g++", "-std=c++17", f"-I{headers}", HERE / "embed.cpp", "-o", program, *linking)
        return Client([program, self.minilm], libraries / "libonnxruntime.so.1")

    def node(self) -> Client:
        prefix = self.folder / "node"
        # Its script would download the libraries for CUDA.
        install = "install --ignore-scripts --no-audit --no-fund --prefix"
        output_of("npm", *install.split(), prefix, NODE_PACKAGE)
        binding = next(prefix.glob("node_modules/onnxruntime-node/bin/*/linux/x64"))
        program = shutil.copy(HERE / "embed.js", prefix)
        return Client(["node", program, self.minilm], binding / "libonnxruntime.so.1")

    def rust(self) -> Client:
        project = self.folder / "rust"
        shutil.copytree(HERE / "rust", project, dirs_exist_ok=True)
        output_of("cargo", "build", "--manifest-path", project / "Cargo.toml")
        library = self.installed("onnxruntime/capi/libonnxruntime.so*")
        program = project / "target/debug/embed"
        return Client(["env", f"ORT_DYLIB_PATH={library}", program, self.minilm], library)

    def sherpa(self) -> Client:
        library = self.installed("sherpa_onnx/lib/libonnxruntime.so")
        return Client([self.python, HERE / "speak.py", self.folder], library)

    def genai(self) -> Client:
        if self.language_model is None:
            raise Failure("it needs --language-model")
        library = self.installed("onnxruntime/capi/libonnxruntime.so*")
        return Client([self.python, HERE / "chat.py", self.language_model], library)


@contextlib.contextmanager
def replaced(original: Path, stand_in: Path) -> Iterator[None]:
    kept = original.rename(original.with_name("original"))
    try:
        shutil.copy(stand_in, original)
        yield
    finally:
        kept.replace(original)


def compare(client: Client, library: Path) -> str:
    *their_text, their_numbers = output_of(*client.command).splitlines()
    with replaced(client.library, library):
        *our_text, our_numbers = output_of(*client.command).splitlines()
        # Only claret minds this, so it shows that claret is what ran.
        try:
            output_of(*client.command, CLARET_DEVICE="abacus")
        except Failure as failure:
            if "abacus" not in str(failure):
                raise
        else:
            raise Failure("the program did not load claret")
    if our_text != their_text:
        raise Failure(f"it printed\n{our_text}\nand not\n{their_text}")
    ours, theirs = (list(map(float, line.split())) for line in (our_numbers, their_numbers))
    largest = max(map(abs, theirs))
    errors = [abs(own - other) / largest for own, other in zip(ours, theirs, strict=True)]
    detail = f"the same text, and {len(ours)} numbers within {max(errors):.1e}; {our_text[-1]:.90}"
    if not all(error <= TOLERANCE for error in errors):
        raise Failure(detail)
    return detail


def check_memory() -> str:
    """Runs the library's own tests under Valgrind, with no OpenCL driver."""
    runner = {f"CARGO_TARGET_{platform.machine().upper()}_UNKNOWN_LINUX_GNU_RUNNER": VALGRIND}
    tests = "--workspace", "--test", "library", "--", "--skip", "leaks"
    hidden = ["env", "-u", "CI", "-u", "OCL_ICD_FILENAMES", f"OCL_ICD_VENDORS={HERE}"]
    manifest = "--manifest-path", ROOT / "Cargo.toml"
    return output_of(*hidden, "cargo", "test", *manifest, *tests, **runner).strip().splitlines()[-1]


def main() -> int:
    names = ["cpp", "node", "rust", "sherpa", "genai", "valgrind"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=names, help=f"some of {', '.join(names)}")
    parser.add_argument("--library", type=Path, default=ROOT / "target/release/libclaret_ort.so")
    parser.add_argument("--folder", type=Path, default=ROOT / "target/c-clients")
    parser.add_argument(
        "--language-model", type=Path, help="an f32 folder from onnxruntime-genai's builder"
    )
    options = parser.parse_args()
    if unknown := set(options.checks) - set(names):
        parser.error(f"there is no check {unknown.pop()!r}")
    if not options.library.exists():
        parser.error(f"there is no {options.library}; run `cargo build --release`")
    options.folder.mkdir(parents=True, exist_ok=True)
    clients = Clients(options.folder.resolve(), options.language_model)

    failures = 0
    for name in options.checks:
        try:
            if name == "valgrind":
                detail = check_memory()
            else:
                install: Callable[[], Client] = getattr(clients, name)
                detail = compare(install(), options.library)
            print(f"ok      {name:<10}{detail}", flush=True)
        except (Failure, OSError) as failure:
            print(f"FAILED  {name:<10}{failure}", flush=True)
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
