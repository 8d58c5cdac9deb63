"""Times a prompt of 512 tokens, and single tokens after contexts of several lengths.

It needs onnx, onnxruntime and claret's Python package. Logits are checked against ONNX Runtime's.
The engine `llama.cpp` needs gguf and llama-cpp-python, and runs the format q4. The engine `memory`
only reads as many bytes as a token must.
"""

import argparse
from contextlib import closing

from bench.common import options as shared
from bench.common.accuracy import relative_error
from bench.common.errors import BenchError
from bench.common.recorder import Recorder
from bench.common.results import Cell
from bench.common.targets import print_targets
from bench.common.tensors import load_tensors
from bench.common.worker import Worker, make_all
from bench.decoders import memory
from bench.decoders.engines import PROMPT_LENGTH, Settings
from bench.decoders.shapes import FORMATS, LONGEST_CONTEXT, SHAPES, Decoder
from bench.decoders.targets import targets

ENGINES = ("claret", "onnxruntime", "llama.cpp", "memory")
GGUF_FORMAT = "q4"


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--shapes", nargs="+", choices=SHAPES, default=["135m"])
    add("--formats", nargs="+", choices=FORMATS, default=["q4"])
    add("--engines", nargs="+", choices=ENGINES, default=["claret", "onnxruntime"])
    add("--contexts", nargs="+", type=shared.count, default=[128, 2048, 8192], metavar="LENGTH")
    add("--tokens", type=shared.count, default=24, help="timed at each context (default: 24)")
    add("--unchecked", action="store_true", help="do not make ONNX Runtime's logits to check by")
    shared.add_device(parser)
    shared.add_threads(parser)
    shared.add_cache(parser, "bench-decoders")
    shared.add_export_only(parser)
    shared.add_jobs(parser)
    shared.add_save(parser)


def run(options: argparse.Namespace) -> bool:
    contexts = tuple(sorted(set(options.contexts)))
    if contexts[-1] + options.tokens > LONGEST_CONTEXT:
        raise BenchError(f"a context and its tokens must fit in {LONGEST_CONTEXT} positions")
    settings = Settings(options.device, options.threads, contexts, options.tokens)
    recorder = Recorder(options.save, options.threads)
    wanted = [
        Decoder(shape, name, options.cache)
        for shape in dict.fromkeys(options.shapes)
        for name in dict.fromkeys(options.formats)
    ]
    decoders = _fill_cache(wanted, options)
    if not options.export_only:
        for decoder in decoders:
            for engine in options.engines:
                if engine == "memory":
                    _measure_memory(decoder, settings, recorder)
                elif engine != "llama.cpp" or decoder.format_name == GGUF_FORMAT:
                    _measure(engine, decoder, settings, recorder)
        print_targets(targets(), recorder.measured)
    return decoders == wanted and recorder.claret_was_right


def _fill_cache(wanted: list[Decoder], options: argparse.Namespace) -> list[Decoder]:
    """Returns the decoders that can be run."""
    unwritten = [it for it in wanted if not it.onnx.exists()]
    make_all("bench.decoders.llama:write", unwritten, options.jobs, lambda it: str(it.onnx))
    written = [it for it in wanted if it.onnx.exists()]
    if "llama.cpp" in options.engines:
        unconverted = [
            it for it in written if it.format_name == GGUF_FORMAT and not it.gguf.exists()
        ]
        make_all("bench.decoders.gguf:write", unconverted, options.jobs, lambda it: str(it.gguf))
    if options.unchecked:
        return written
    unrun = [it for it in written if not it.expected.exists()]
    maker = "bench.decoders.engines:save_expected"
    make_all(maker, unrun, options.jobs, lambda it: str(it.expected))
    return [it for it in written if it.expected.exists()]


def _measure_memory(decoder: Decoder, settings: Settings, recorder: Recorder) -> None:
    for context in settings.contexts:
        timing = memory.time_reading(memory.token_bytes(decoder, context), settings.threads)
        recorder.add(Cell("decoders", decoder.title, f"Token at {context}"), "memory", timing)


def _measure(engine: str, decoder: Decoder, settings: Settings, recorder: Recorder) -> None:
    steps = {f"Prompt of {PROMPT_LENGTH}": "time_prompt"}
    steps |= {f"Token at {context}": "time_tokens" for context in settings.contexts}
    remaining = {Cell("decoders", decoder.title, column): it for column, it in steps.items()}
    try:
        with closing(Worker("bench.decoders.engines:Engine", engine, decoder, settings)) as worker:
            logits = worker.call("check")
            error = None
            if decoder.expected.exists():
                error = relative_error(logits, load_tensors(decoder.expected))
            for cell, method in list(remaining.items()):
                recorder.add(cell, engine, worker.call(method), error, decoder.format.tolerance)
                del remaining[cell]
    except BenchError as failure:
        for cell in remaining:
            recorder.add_failure(cell, engine, failure)
