"""The peers that run the ONNX file. Each imports its framework only in its own process."""

import importlib.metadata
import os
import sys
from typing import Any

from bench.common.results import Timing
from bench.common.tensors import Tensors, load_tensors
from bench.common.timing import median_ms
from bench.models.job import Job
from bench.models.rows import output_name


class OnnxRuntime:
    def __init__(self, job: Job) -> None:
        self._job = job

    def measure(self) -> tuple[Timing, Tensors]:
        from bench.common import ort

        # It is opened only now, because its idle threads would spin while others are timed.
        session = ort.open_session(self._job.case.onnx, self._job.threads)
        inputs = load_tensors(self._job.case.inputs)
        timing = ort.time_session(session, inputs, self._job.seconds)
        return timing, ort.run_session(session, inputs)


class OpenVino:
    """OpenVINO's CPU device, set up for latency."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def measure(self) -> tuple[Timing, Tensors]:
        # With its telemetry's package hidden, OpenVINO uses a stub that sends nothing.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        job = self._job
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": job.threads,
            # Left alone, it takes bf16 wherever the processor has that.
            "INFERENCE_PRECISION_HINT": job.case.precision,
        }
        inputs = load_tensors(job.case.inputs)
        core = openvino.Core()
        model = core.read_model(job.case.onnx)
        model.reshape({name: array.shape for name, array in inputs.items()})
        request = core.compile_model(model, "CPU", settings).create_infer_request()

        def run() -> Any:
            return request.infer(inputs, share_inputs=True)[0]

        version = importlib.metadata.version("openvino")
        timing = Timing("CPU", version, median_ms(run, job.seconds))
        return timing, {output_name(job.case.row.model): run()}


class Tinygrad:
    """tinygrad's OpenCL backend."""

    def __init__(self, job: Job) -> None:
        # tinygrad reads these on import. Its pool of compilers would outlive a killed process.
        os.environ.update(DEV="CL", PARALLEL="0")
        from tinygrad import TinyJit
        from tinygrad.nn.onnx import OnnxRunner

        runner = OnnxRunner(job.case.onnx)
        self._seconds = job.seconds
        self._inputs = load_tensors(job.case.inputs)
        self._output = output_name(job.case.row.model)
        self._compiled = TinyJit(lambda **tensors: runner(tensors)[self._output].realize())
        self._run()

    def measure(self) -> tuple[Timing, Tensors]:
        from tinygrad import Device

        version = importlib.metadata.version("tinygrad")
        timing = Timing(Device["CL"].device_name, version, median_ms(self._run, self._seconds))
        return timing, {self._output: self._run()}

    def _run(self) -> Any:
        from tinygrad import Tensor

        tensors = {name: Tensor(array).realize() for name, array in self._inputs.items()}
        return self._compiled(**tensors).numpy()
