"""Each vendor's compiler: how to get it, how to run it, and how to read what it says."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bench.common.errors import BenchError
from bench.common.files import ROOT
from bench.compilers import opencl


@dataclass(frozen=True)
class Compiled:
    """What became of one kernel."""

    registers: int
    spilled: int
    """Bytes of scratch memory, or on Mesa the instructions that store there."""
    occupancy: int
    """Waves that a SIMD holds at once, or on Intel the lanes of one."""
    uses_unit: bool
    """Whether it has a matrix or dot-product instruction, or on Mali one for pairs of halves."""
    spills_outside_loops: bool = False
    """Whether it is known that no loop touches what is spilled, if anything is."""


@dataclass(frozen=True)
class Job:
    files: list[Path]
    language: str
    tools: Path
    """Where compilers are kept once they are fetched."""
    processes: int

    def in_parallel(self, compile_one: Callable[[Path], Compiled]) -> Iterator[Compiled]:
        with ThreadPoolExecutor(self.processes) as pool:
            yield from pool.map(compile_one, self.files)


class Compiler(Protocol):
    def compile(self, job: Job) -> Iterator[Compiled]: ...


def output_of(*command: str | Path, variables: dict[str, str] | None = None) -> str:
    """All that a command prints."""
    result = subprocess.run(
        command,
        env=os.environ | (variables or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode:
        raise BenchError(f"`{' '.join(map(str, command))}` failed:\n{result.stdout[-3000:]}")
    return result.stdout


def _number(pattern: str, text: str, default: int | None = None) -> int:
    """The number in the last match."""
    found = re.findall(pattern, text)
    if found:
        return int(found[-1])
    if default is None:
        raise BenchError(f"the compiler's output has nothing like {pattern!r}")
    return default


def _from_sid(job: Job, name: str, architecture: str, packages: str) -> Path:
    """The folder of these packages of Debian's unstable suite."""
    folder = job.tools / name
    if not (folder / "run").exists():
        output_of(ROOT / "scripts/unpack-debian", "sid", architecture, folder, *packages.split())
    return folder


@dataclass(frozen=True)
class Amd:
    """Clang with ROCm's device libraries, as AMD's driver has it."""

    architecture: str

    def compile(self, job: Job) -> Iterator[Compiled]:
        folder = job.tools / "rocm"
        if not folder.exists():
            create = ["micromamba", "create", "--yes", "--no-deps", "--channel", "conda-forge"]
            output_of(*create, "--prefix", str(folder), "rocm-device-libs=6.4.3")
        clang = [
            *("clang-19", "-x", "cl", "-target", "amdgcn-amd-amdhsa", "-O3", "-S", "-w"),
            f"-mcpu={self.architecture}",
            f"-cl-std={job.language}",
            f"--rocm-device-lib-path={folder}/lib/amdgcn/bitcode",
            "-cl-fp32-correctly-rounded-divide-sqrt",
        ]

        def compile_one(file: Path) -> Compiled:
            output_of(*clang, file, "-o", file.with_suffix(".s"))
            listing = file.with_suffix(".s").read_text()
            return Compiled(
                registers=_number(r"; (?:Total)?NumVgprs: (\d+)", listing),
                spilled=_number(r"; ScratchSize: (\d+)", listing),
                occupancy=_number(r"; Occupancy: (\d+)", listing),
                uses_unit=bool(re.search(r"\bv_(wmma|mfma|dot)", listing)),
            )

        return job.in_parallel(compile_one)


def _scratch_is_outside_loops(listing: str) -> bool:
    """Whether scratch memory is used, and never between a backward jump and its label."""
    loops = []
    for jump in re.finditer(r"\b(?:jmpi|goto|while)\b.*", listing):
        for label in re.findall(r"L\d+", jump[0]):
            target = listing.find(f"\n{label}:")
            if 0 <= target < jump.start():
                loops.append(listing[target : jump.start()])
    scratch = re.compile("scratch|spill", re.IGNORECASE)
    return bool(scratch.search(listing)) and not any(map(scratch.search, loops))


@dataclass(frozen=True)
class Intel:
    """The offline compiler of Intel's driver."""

    device: str

    def compile(self, job: Job) -> Iterator[Compiled]:
        folder = _from_sid(job, "intel", "amd64", "intel-ocloc libigc2 libigdfcl2")
        ocloc: list[str | Path] = [folder / "run", max((folder / "usr/bin").glob("ocloc-*"))]

        def compile_one(file: Path) -> Compiled:
            dump = file.with_suffix("")
            options = ["-device", self.device, "-options", f"-w -cl-std={job.language}"]
            names = ["-output", "kernel", "-output_no_suffix"]
            output_of(*ocloc, "compile", "-file", file, *options, "-out_dir", dump, *names)
            output_of(*ocloc, "disasm", "-file", dump / "kernel.bin", "-dump", dump)
            facts = (dump / ".ze_info").read_text()
            listing = (dump / f".text.{file.stem}.asm").read_text()
            return Compiled(
                registers=_number(r"grf_count: +(\d+)", facts),
                spilled=_number(r"spill_size: +(\d+)", facts, default=0),
                occupancy=_number(r"simd_size: +(\d+)", facts),
                uses_unit=bool(re.search(r"\b(dpas|dp4a)", listing)),
                spills_outside_loops=_scratch_is_outside_loops(listing),
            )

        return job.in_parallel(compile_one)


def _mesa_output(
    job: Job, architecture: str, driver: str, variables: dict[str, str], options: str = ""
) -> list[str]:
    """What Rusticl prints for each kernel, over a shim that stands in for the GPU."""
    if not job.files:
        return []
    packages = "mesa-opencl-icd mesa-drm-shim ocl-icd-libopencl1 python3-minimal libpython3-stdlib"
    folder = _from_sid(job, f"mesa-{architecture}", architecture, packages)
    variables = variables | {
        "RUSTICL_ENABLE": driver,
        "PRELOAD": f"lib{driver}_noop_drm_shim.so",
        "OCL_ICD_VENDORS": str(folder / "etc/OpenCL/vendors"),
        "MESA_SHADER_CACHE_DISABLE": "true",
    }
    python = [folder / "run", Path("/usr/bin/python3"), Path(opencl.__file__)]
    text = output_of(*python, f"-cl-std={job.language} {options}", *job.files, variables=variables)
    listings = text.split(opencl.SEPARATOR)[1:]
    for file, listing in zip(job.files, listings, strict=True):
        file.with_suffix(".s").write_text(listing)
    return listings


@dataclass(frozen=True)
class Adreno:
    """Mesa's compiler, which is not Qualcomm's."""

    gpu: str

    def compile(self, job: Job) -> Iterator[Compiled]:
        def read(text: str) -> Compiled:
            # Rusticl builds two versions of a kernel, and the second is the one that it runs.
            listing = text.rpartition("Native code")[2]
            return Compiled(
                # Mesa counts registers of four components.
                registers=4 * _number(r"(\d+) full", listing),
                spilled=len(re.findall(r"\bstp\.", listing)),
                occupancy=_number(r"(\d+) max_waves", listing),
                uses_unit=bool(re.search(r"\bdp[24]acc", listing)),
            )

        variables = {"FD_GPU_ID": self.gpu, "IR3_SHADER_DEBUG": "disasm"}
        return map(read, _mesa_output(job, "amd64", "freedreno", variables))


def _spills_in_a_loop(listing: str) -> bool:
    """Whether thread-local memory is used between a backward branch and its target."""
    code = re.findall(r"^   [A-Z].*", listing, re.MULTILINE)
    if not code:
        raise BenchError("Mesa's listing for Mali has no instructions in the form that is known")
    for after, instruction in enumerate(code, 1):
        branch = re.match(r" *BRANCH.*offset:-(\d+)", instruction)
        if not branch:
            continue
        body = code[after - int(branch[1]) : after]
        if any("thread_local_pointer" in line for line in body):
            return True
    return False


@dataclass(frozen=True)
class Mali:
    """Mesa's compiler, which is not Arm's. Debian builds it only for Arm, so QEMU runs it."""

    gpu: str

    def compile(self, job: Job) -> Iterator[Compiled]:
        def read(listing: str) -> Compiled:
            return Compiled(
                registers=_number(r"(\d+) (?:work )?reg", listing),
                spilled=_number(r"(\d+):\d+ spills", listing),
                occupancy=_number(r"(\d+) threads", listing),
                uses_unit=bool(re.search(r"\b(IDP\w*\.v4|FMA\.v2f16)", listing)),
                spills_outside_loops=not _spills_in_a_loop(listing),
            )

        qemu = _from_sid(job, "qemu", "amd64", "qemu-user") / "usr/bin"
        variables = {
            "PAN_GPU_ID": self.gpu,
            "BIFROST_MESA_DEBUG": "shaderdb,shaders",
            "PATH": f"{os.environ['PATH']}{os.pathsep}{qemu}",
        }
        # Mesa has the instruction only by its name in Khronos's extension.
        alias = "-Darm_dot_acc(a,b,c)=(dot(a,b)+(c))"
        return map(read, _mesa_output(job, "arm64", "panfrost", variables, alias))
