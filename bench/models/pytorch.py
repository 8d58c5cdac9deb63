"""PyTorch as a peer, eager and compiled. On an NVIDIA GPU both are timed as CUDA graphs."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.optimization import fuse
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.common import cuda
from bench.common.errors import BenchError
from bench.common.results import Timing
from bench.common.tensors import Tensors, load_tensors
from bench.common.timing import median_ms
from bench.models import seeded
from bench.models.job import Job
from bench.models.rows import TEXT_MODELS, output_name

# Without MATH on the list, attention that cannot be fused is an error and not a slow time.
FUSED_ATTENTION = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
]


class Eager:
    """The network with its batch norms folded, in channels-last layout."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._device = seeded.best_device()
        case = job.case
        if self._device == "cpu" and case.precision != "f32":
            raise BenchError(f"PyTorch is timed at {case.precision} only on an NVIDIA GPU")
        torch.set_grad_enabled(False)
        torch.set_num_threads(job.threads if self._device == "cpu" else 1)
        torch.backends.cuda.matmul.allow_tf32 = case.precision == "tf32"
        torch.backends.cudnn.allow_tf32 = case.precision == "tf32"
        torch.backends.cudnn.benchmark = True
        dtype = {"f16": torch.float16, "bf16": torch.bfloat16}.get(case.precision, torch.float32)

        network = seeded.load(case.row.model, case.weights)
        if any(isinstance(layer, torch.nn.BatchNorm2d) for layer in network.modules()):
            network = fuse(network).eval()
        network.to(self._device, dtype, memory_format=torch.channels_last)
        self._forward = network.forward_on_device if case.row.model in TEXT_MODELS else network
        self._arguments = [
            tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor
            for tensor in seeded.arguments(load_tensors(case.inputs), self._device, dtype)
        ]

    def measure(self) -> tuple[Timing, Tensors]:
        with sdpa_kernel(FUSED_ATTENTION):
            if self._device == "cuda":
                timing, output = cuda.time_graph(self._run, self._job.seconds)
            else:
                milliseconds = median_ms(self._run, self._job.seconds)
                timing = Timing("CPU", str(torch.__version__), milliseconds)
                output = self._run()
        return timing, {output_name(self._job.case.row.model): output.float().cpu().numpy()}

    def _run(self) -> Any:
        return self._forward(*self._arguments)


class HeldError(Exception):
    """Stops a call after its graph is compiled and before the graph runs."""


class Compiled(Eager):
    """`torch.compile` with Inductor, for one shape, with the weights frozen into constants.

    Making one compiles the network but does not run it. cuDNN and Triton choose their kernels by
    timing them in the first run, and would choose badly while other processes use the GPU.
    """

    def __init__(self, job: Job) -> None:
        from torch._inductor import config

        super().__init__(job)
        config.freezing = True
        # A pool of compilers would outlive this process, and other jobs have the other cores.
        config.compile_threads = 1
        self._forward = torch.compile(self._forward, backend=self._compile, dynamic=False)
        self._held = True
        with sdpa_kernel(FUSED_ATTENTION), contextlib.suppress(HeldError):
            self._run()
        self._held = False

    def _compile(self, graph: Any, examples: list[Any]) -> Callable[..., Any]:
        from torch._inductor.compile_fx import compile_fx

        compiled = compile_fx(graph, examples)

        def run_unless_held(*arguments: Any) -> Any:
            if self._held:
                raise HeldError
            return compiled(*arguments)

        return run_unless_held
