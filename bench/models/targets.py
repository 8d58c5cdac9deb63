"""What claret aims for on the models."""

import statistics
from collections.abc import Iterator
from itertools import product

from bench.common.results import Results
from bench.common.targets import H100, HOST, Target
from bench.models.cases import cell_of
from bench.models.rows import Row, parse_rows

H100_F32_MS = {
    "resnet50:1": 2.0,
    "resnet50:32": 15.7,
    "mobilenet_v2:1": 0.70,
    "vit:1": 4.0,
    "bert:1": 4.0,
    "bert:32": 19.8,
    "minilm:1": 2.0,
}
H100_NARROW_MS = {
    ("resnet50:32", "f16-file"): 1.2,
    ("resnet50:32", "int8-qdq"): 0.8,
    ("resnet50:32", "int8-qoperator"): 0.8,
    ("bert:32", "f16-file"): 1.9,
    ("bert:32", "int8-dynamic"): 1.9,
}
H100_LAUNCHES = {"resnet50:1": 75, "resnet50:32": 75, "bert:1": 125, "bert:32": 125}
H100_TIMES_AS_FAST_AS_PYTORCH = {"f32": 1.5, "tf32": 1.0, "f16": 1.0}
# In every row.
H100_TIMES_AS_FAST_AS_TORCH_COMPILE = {"f32": 2.5, "f16": 1.25}
# MNN 3.6.1 through OpenCL, at f32 and from host to host.
H100_MNN_MS = {
    "resnet50:1": 4.06,
    "resnet50:32": 31.5,
    "mobilenet_v2:1": 1.41,
    "vit:1": 24.8,
    "bert:1": 13.8,
    "bert:32": 39.7,
    "minilm:1": 4.03,
}
PORTABLE_TIMES_AS_FAST_AS_MNN = {"geometric mean": 4.0, "worst row": 2.5}


def print_portable_targets(results: Results) -> None:
    """Holds the portable path against MNN, if every row was timed on an H100."""
    speedups = []
    for text, theirs in H100_MNN_MS.items():
        ours = results.get((cell_of(Row.parse(text), "f32"), "claret-portable"))
        if not (ours and ours.timing and ours.timing.median_ms and H100 in ours.timing.device):
            return
        speedups.append(theirs / ours.timing.median_ms)
    found = {"geometric mean": statistics.geometric_mean(speedups), "worst row": min(speedups)}
    for name, least in PORTABLE_TIMES_AS_FAST_AS_MNN.items():
        verdict = "met" if found[name] >= least else "MISSED"
        print(f"{verdict:<7}portable, {name}: {found[name]:.2f} times MNN's speed, limit {least}")


def targets() -> Iterator[Target]:
    yield from _on_an_h100()
    yield from _on_the_cpu_device()


def _on_an_h100() -> Iterator[Target]:
    for text, most in H100_F32_MS.items():
        yield Target(H100, cell_of(Row.parse(text), "f32"), "median_ms", most)
    for (text, variant), most in H100_NARROW_MS.items():
        yield Target(H100, cell_of(Row.parse(text), variant), "resident_ms", most)
    for text, most in H100_LAUNCHES.items():
        yield Target(H100, cell_of(Row.parse(text), "f32"), "launches", most)
    for row in parse_rows(["resnet50", "bert"]):
        yield Target(H100, cell_of(row, "f32"), "first_result_s", 1.2)
    for row in parse_rows(["main"]):
        for precision, speedup in H100_TIMES_AS_FAST_AS_PYTORCH.items():
            yield Target(H100, cell_of(row, precision), "resident_ms", 1 / speedup, "pytorch")
        for precision, speedup in H100_TIMES_AS_FAST_AS_TORCH_COMPILE.items():
            yield Target(H100, cell_of(row, precision), "resident_ms", 1 / speedup, "torch.compile")
    for row in parse_rows(["wide"]):
        yield Target(H100, cell_of(row, "f16"), "resident_ms", 1.0, "torch.compile")
        yield Target(H100, cell_of(row, "f32"), "resident_ms", 1.25, "pytorch")
    for row in parse_rows(["kinds"]):
        yield Target(H100, cell_of(row, "f16"), "resident_ms", 1.0, "torch.compile")


def _on_the_cpu_device() -> Iterator[Target]:
    for row, peer in product(parse_rows(["cpu", "wide"]), ("onnxruntime", "openvino")):
        yield Target(HOST, cell_of(row, "f32"), "median_ms", 1.0, peer)
    for row, peer in product(parse_rows(["kinds"]), ("onnxruntime", "openvino")):
        yield Target(HOST, cell_of(row, "f32"), "median_ms", 1 / 0.9, peer)
    for row in parse_rows(["cpu"]):
        yield Target(HOST, cell_of(row, "f32"), "median_ms", 1 / 1.7, "claret-serial")
    for row in parse_rows(["resnet50", "minilm"]):
        yield Target(HOST, cell_of(row, "f32"), "first_result_s", 1.0)
    for row in parse_rows(["resnet50", "mobilenet_v2"]):
        for variant in ("int8-qdq", "int8-qoperator"):
            yield Target(HOST, cell_of(row, variant), "median_ms", 1.2, "onnxruntime")
