"""Sets an engine up for a job, which many can do at once, and then times it, alone."""

import importlib.util
import tempfile
from dataclasses import dataclass, replace
from typing import Protocol

from bench.common.command import Claret
from bench.common.results import Timing
from bench.common.tensors import Tensors
from bench.common.worker import Worker
from bench.models.cases import NARROW_FILES, PRECISIONS
from bench.models.job import Job

# Where claret, PoCL and NVIDIA's driver keep compiled kernels.
CACHE_VARIABLES = ("CLARET_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")


@dataclass(frozen=True)
class Peer:
    package: str
    runner: str
    """A class that is made from a `Job`, and has the method `measure`."""
    variants: tuple[str, ...]


PEERS = {
    "torch.compile": Peer("torch", "bench.models.pytorch:Compiled", PRECISIONS),
    "pytorch": Peer("torch", "bench.models.pytorch:Eager", PRECISIONS),
    "onnxruntime": Peer("onnxruntime", "bench.models.peers:OnnxRuntime", ("f32", *NARROW_FILES)),
    "openvino": Peer("openvino", "bench.models.peers:OpenVino", ("f32", "bf16")),
    "tinygrad": Peer("tinygrad", "bench.models.peers:Tinygrad", ("f32",)),
}
# `claret-serial` has one thread, `claret-cold` starts with every kernel cache empty, and
# `claret-portable` gives the driver standard OpenCL C alone.
ENGINES = ("claret", "claret-serial", "claret-cold", "claret-portable", *PEERS)


class Runner(Protocol):
    def measure(self) -> tuple[Timing, Tensors]: ...

    def close(self) -> None: ...


def is_installed(engine: str) -> bool:
    return engine not in PEERS or importlib.util.find_spec(PEERS[engine].package) is not None


def supports(engine: str, variant: str) -> bool:
    return engine not in PEERS or variant in PEERS[engine].variants


class ClaretRunner:
    def __init__(self, job: Job, claret: Claret) -> None:
        self._case = job.case
        self._claret = replace(claret, precision=job.case.precision)
        self._empty_cache = tempfile.TemporaryDirectory()
        if job.engine == "claret-serial":
            self._claret = replace(self._claret, threads=1)
        if job.engine == "claret-portable":
            self._claret = replace(self._claret, device=f"{claret.device}:portable")
        if job.engine == "claret-cold":
            variables = dict.fromkeys(CACHE_VARIABLES, self._empty_cache.name)
            self._claret = replace(self._claret, variables=variables)
        else:
            # This fills the kernel caches.
            self._claret.run(self._case.onnx, self._case.inputs)

    def measure(self) -> tuple[Timing, Tensors]:
        return self._claret.bench(self._case.onnx, self._case.inputs)

    def close(self) -> None:
        self._empty_cache.cleanup()


class PeerRunner:
    def __init__(self, job: Job, timeout: float) -> None:
        self._worker = Worker(PEERS[job.engine].runner, job, timeout=timeout)

    def measure(self) -> tuple[Timing, Tensors]:
        timing, outputs = self._worker.call("measure")
        return timing, outputs

    def close(self) -> None:
        self._worker.close()
