"""Runs a decoder in claret's Python package, ONNX Runtime or llama.cpp, each in a worker."""

import statistics
import time
from dataclasses import dataclass

from bench.common.results import Timing
from bench.common.tensors import Tensors, save_tensors
from bench.decoders.sequence import OnnxSequence, Sequence
from bench.decoders.shapes import Decoder

PROMPT_LENGTH = 512
PROMPT_RUNS = 3


@dataclass(frozen=True)
class Settings:
    device: str
    threads: int
    contexts: tuple[int, ...]
    """In rising order."""
    tokens: int


class Engine:
    """`check` comes first. Each call of `time_tokens` then takes the next context."""

    _sequence: Sequence

    def __init__(self, name: str, decoder: Decoder, settings: Settings) -> None:
        self._tokens = settings.tokens
        self._contexts = iter(settings.contexts)
        self._details: dict[str, float] = {}
        if name == "claret":
            self._open_claret(decoder, settings)
        elif name == "llama.cpp":
            self._open_llama_cpp(decoder, settings)
        else:
            self._open_onnxruntime(decoder, settings.threads)

    def check(self) -> Tensors:
        start = time.perf_counter()
        logits = self._sequence.checked_logits()
        self._details = {"first_result_s": self._opening_s + time.perf_counter() - start}
        return logits

    def time_prompt(self) -> Timing:
        times = []
        # The first run may compile.
        for _ in range(1 + PROMPT_RUNS):
            self._sequence.restart()
            times.append(self._sequence.step(PROMPT_LENGTH))
        self._sequence.restart()
        milliseconds = statistics.median(times[1:])
        return Timing(self._device, self._version, milliseconds, details=self._details)

    def time_tokens(self) -> Timing:
        context = next(self._contexts)
        if self._sequence.length > context:
            self._sequence.restart()
        self._sequence.extend_to(context)
        times = [self._sequence.step(1) for _ in range(self._tokens)]
        return Timing(self._device, self._version, statistics.median(times))

    def _open_claret(self, decoder: Decoder, settings: Settings) -> None:
        import claret

        start = time.perf_counter()
        options = claret.SessionOptions()
        options.intra_op_num_threads = settings.threads
        session = claret.InferenceSession(decoder.onnx, options, device=settings.device)
        self._opening_s = time.perf_counter() - start
        self._sequence = OnnxSequence(decoder, session, session.run_on_device)
        self._device = session.device.name
        self._version = claret.__version__

    def _open_onnxruntime(self, decoder: Decoder, threads: int) -> None:
        import onnxruntime

        from bench.common import ort

        start = time.perf_counter()
        session = ort.open_session(decoder.onnx, threads)
        self._opening_s = time.perf_counter() - start
        self._sequence = OnnxSequence(decoder, session, session.run)
        self._device = "CPU"
        self._version = onnxruntime.__version__

    def _open_llama_cpp(self, decoder: Decoder, settings: Settings) -> None:
        from bench.decoders.llama_cpp import VERSION, LlamaCppSequence

        start = time.perf_counter()
        longest = settings.contexts[-1] + settings.tokens
        self._sequence = LlamaCppSequence(decoder, settings.threads, longest)
        self._opening_s = time.perf_counter() - start
        self._device = "CPU"
        self._version = VERSION


def save_expected(decoder: Decoder) -> None:
    from bench.common import ort

    session = ort.open_session(decoder.onnx)
    save_tensors(decoder.expected, OnnxSequence(decoder, session, session.run).checked_logits())
