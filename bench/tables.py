"""The tables of docs/performance.md: what each measures, and the targets that claret must meet."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Target:
    """A limit for each row on one of claret's f32 figures."""

    title: str
    figure: str
    """A field of `Timing`."""
    limits: dict[str, float]
    relative_to: str | None = None
    """An engine. If given, the limits are multiples of its figure in the same run."""


@dataclass(frozen=True)
class Rival:
    """An engine to compare with, and how many times as fast as it claret must be."""

    name: str
    source: str
    """An engine measured in the same run, or a title in the table's `quoted_ms`."""
    precision: str
    resident: bool
    least_mean: float | None = None
    least_row: float | None = None

    @property
    def figure(self) -> str:
        return "resident_ms" if self.resident else "median_ms"

    @property
    def conditions(self) -> str:
        return f"{self.precision}, {'data on the device' if self.resident else 'host to host'}"


@dataclass(frozen=True)
class Table:
    rows: tuple[str, ...]
    device: str = "auto"
    engines: tuple[str, ...] = ("claret", "pytorch", "tinygrad", "onnxruntime")
    precisions: tuple[str, ...] = ("f32",)
    targets: tuple[Target, ...] = ()
    rivals: tuple[Rival, ...] = ()
    quoted_ms: dict[str, dict[str, float]] = field(default_factory=dict)
    """Times from an earlier measurement, by column title and row."""
    note: str = ""
    restart: bool = False
    """Whether to time a cold start and then a warm one, for claret and for tinygrad."""
    chart: str | None = None
    """The file beside the page in which to draw the comparisons with `rivals`."""


GPU_TARGET_MS = {
    "resnet50:1": 2.0,
    "resnet50:32": 15.7,
    "mobilenet_v2:1": 0.70,
    "vit:1": 4.0,
    "bert:1": 4.0,
    "bert:32": 19.8,
    "minilm:1": 2.0,
}
MNN_H100_MS = {
    "resnet50:1": 4.06,
    "resnet50:32": 31.5,
    "mobilenet_v2:1": 1.41,
    "vit:1": 24.8,
    "bert:1": 13.8,
    "bert:32": 39.7,
    "minilm:1": 4.03,
}
LAUNCHES = Target(
    "Launches", "launches", {"resnet50:1": 75, "resnet50:32": 75, "bert:1": 125, "bert:32": 125}
)

START_ROWS = ("resnet50:1", "bert:1")
SMALL_ROWS = ("resnet50:1", "minilm:1")
HOST_ROWS = tuple(
    f"{model}:{batch}"
    for model in ("resnet50", "mobilenet_v2", "vit", "minilm")
    for batch in (1, 8)
)

ON_A_CPU_DRIVER = Target(
    "Time over ONNX Runtime's",
    "median_ms",
    dict.fromkeys(SMALL_ROWS, 2.5),
    relative_to="onnxruntime",
)

DEFAULT = Table(rows=tuple(GPU_TARGET_MS), targets=(LAUNCHES,))

TABLES = {
    "h100": Table(
        rows=tuple(GPU_TARGET_MS),
        device="opencl",
        engines=("claret", "pytorch", "torch_compile", "onnxruntime"),
        precisions=("f32", "tf32", "f16"),
        targets=(
            Target("Time, ms", "median_ms", GPU_TARGET_MS),
            LAUNCHES,
            Target("First result, cold, s", "first_result_s", dict.fromkeys(START_ROWS, 3.0)),
            Target("First result, warm, s", "warm_first_result_s", dict.fromkeys(START_ROWS, 1.2)),
        ),
        rivals=(
            Rival("PyTorch", "pytorch", "f32", resident=True, least_mean=2.0, least_row=1.5),
            Rival("PyTorch", "pytorch", "tf32", resident=True, least_mean=1.25, least_row=1.0),
            Rival("PyTorch", "pytorch", "f16", resident=True, least_mean=1.25, least_row=1.0),
            Rival("MNN (quoted)", "MNN f32 (quoted)", "f32", resident=False, least_mean=5.0),
        ),
        chart="benchmark.svg",
        quoted_ms={"MNN f32 (quoted)": MNN_H100_MS},
        note="MNN is quoted, not measured in this run: version 3.6.1 on an H100 through OpenCL, "
        "with its default tuning, in the faster of its buffer and image modes with right output.",
    ),
    "wide": Table(
        rows=(
            "efficientnet_b0:3",
            "convnext_tiny:5",
            "swin:3",
            "densenet121:7",
            "unet:1",
            "detector:1",
            "whisper:3",
            "gpt2:1",
            "gpt2:5",
        ),
        device="opencl",
        engines=("claret", "pytorch"),
        rivals=(Rival("PyTorch", "pytorch", "f32", resident=True, least_row=0.8),),
    ),
    "pocl": Table(
        rows=SMALL_ROWS,
        device="opencl",
        engines=("claret", "tinygrad", "onnxruntime"),
        targets=(
            ON_A_CPU_DRIVER,
            Target(
                "Cold start over tinygrad's",
                "first_result_s",
                dict.fromkeys(SMALL_ROWS, 0.5),
                relative_to="tinygrad",
            ),
            Target(
                "Warm start over tinygrad's",
                "warm_first_result_s",
                dict.fromkeys(SMALL_ROWS, 0.5),
                relative_to="tinygrad",
            ),
            LAUNCHES,
        ),
        restart=True,
    ),
    "intel": Table(
        rows=SMALL_ROWS,
        device="opencl",
        engines=("claret", "onnxruntime"),
        targets=(ON_A_CPU_DRIVER,),
    ),
    "host": Table(
        rows=(*HOST_ROWS, "resnet18:1", "bert:1"),
        device="host",
        engines=("claret", "claret-serial", "onnxruntime"),
        targets=(
            Target(
                "Time over ONNX Runtime's",
                "median_ms",
                dict.fromkeys(HOST_ROWS, 1.4),
                relative_to="onnxruntime",
            ),
            Target(
                "Time over one thread's",
                "median_ms",
                dict.fromkeys(HOST_ROWS, 1 / 1.7),
                relative_to="claret-serial",
            ),
            Target("First result, s", "first_result_s", dict.fromkeys(SMALL_ROWS, 1.0)),
            Target("Peak memory over its allowance", "memory_share", dict.fromkeys(HOST_ROWS, 1.0)),
        ),
        rivals=(
            Rival(
                "ONNX Runtime", "onnxruntime", "f32", resident=False, least_mean=1.0, least_row=0.7
            ),
        ),
        note="The limit against one thread is meant for two threads: a speed-up of 1.7. "
        "The allowance of memory is twice the model's file, the activations and 50 MB.",
    ),
}
