"""Times networks with seeded weights in claret and its peers, and checks every output.

Making the models needs torch, torchvision, timm, transformers and onnx, and narrow files need
onnxruntime too. Once they are cached, NumPy is enough. Peers that are not installed are skipped.
"""

import argparse
import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing

from bench.common import options as shared
from bench.common.accuracy import relative_error
from bench.common.command import Claret
from bench.common.errors import BenchError
from bench.common.recorder import Recorder
from bench.common.targets import print_targets
from bench.common.tensors import load_tensors
from bench.models import cache, engines
from bench.models.cases import NARROW_FILES, PRECISIONS, Case, applies, cell_of
from bench.models.check import error_limit
from bench.models.engines import ENGINES, PEERS, ClaretRunner, PeerRunner, Runner
from bench.models.job import Job
from bench.models.rows import ROW_SETS, TITLES, parse_rows
from bench.models.targets import print_portable_targets, targets

# PoCL's thread limit, under its old and new names.
POCL_THREAD_VARIABLES = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    rows = f"MODEL[:BATCH] of {', '.join(TITLES)}; or a set: {', '.join(ROW_SETS)} (default: main)"
    add("--rows", nargs="+", default=["main"], metavar="ROW", help=rows)
    add("--precisions", nargs="+", choices=PRECISIONS, help="for the f32 file (default: f32)")
    add("--narrow", nargs="*", choices=NARROW_FILES, help="narrow files to time (no name: all)")
    add("--engines", nargs="+", choices=ENGINES, default=["claret", "onnxruntime"])
    add("--exporter", choices=("torchscript", "dynamo"), default="torchscript")
    shared.add_command(parser)
    shared.add_cache(parser, "bench-models")
    shared.add_export_only(parser)
    shared.add_jobs(parser)
    shared.add_save(parser)


def run(options: argparse.Namespace) -> bool:
    wanted = _chosen_cases(options)
    if options.export_only:
        return cache.fill(wanted, options.jobs) == wanted

    claret = Claret.from_options(options)
    recorder = Recorder(options.save, options.threads)
    cases = cache.fill(wanted, options.jobs)
    os.environ.update(dict.fromkeys(POCL_THREAD_VARIABLES, str(options.threads)))
    for engine in options.engines:
        if not engines.is_installed(engine):
            print(f"skipping {engine}, which is not installed", flush=True)
            continue
        jobs = [
            Job(engine, case, options.threads, options.seconds)
            for case in cases
            if engines.supports(engine, case.variant)
        ]
        for start in range(0, len(jobs), options.jobs):
            _set_up_and_time(jobs[start : start + options.jobs], claret, recorder)
    print_targets(targets(), recorder.measured)
    print_portable_targets(recorder.measured)
    return cases == wanted and recorder.claret_was_right


def _chosen_cases(options: argparse.Namespace) -> list[Case]:
    variants = list(options.precisions or [])
    if options.narrow is not None:
        variants += options.narrow or NARROW_FILES
    cases = [
        Case(row, variant, options.cache, options.exporter)
        for row in parse_rows(options.rows)
        for variant in dict.fromkeys(variants or ["f32"])
        if applies(variant, row.model)
    ]
    if not cases:
        raise BenchError("int8-dynamic is for transformers, and the other int8 files for CNNs")
    return cases


def _set_up_and_time(jobs: list[Job], claret: Claret, recorder: Recorder) -> None:
    """Compiles for all the jobs at once, and then times each while the others are idle."""

    def set_up(job: Job) -> Runner:
        return PeerRunner(job, claret.timeout) if job.engine in PEERS else ClaretRunner(job, claret)

    with ThreadPoolExecutor(len(jobs)) as pool:
        runners = [pool.submit(set_up, job) for job in jobs]
        try:
            wait(runners)
            for job, runner in zip(jobs, runners, strict=True):
                _time(job, runner, recorder)
        finally:
            for runner in runners:
                if runner.exception() is None:
                    runner.result().close()


def _time(job: Job, set_up: Future[Runner], recorder: Recorder) -> None:
    cell = cell_of(job.case.row, job.case.variant)
    try:
        with closing(set_up.result()) as runner:
            timing, outputs = runner.measure()
    except BenchError as failure:
        recorder.add_failure(cell, job.engine, failure)
        return
    error = relative_error(outputs, load_tensors(job.case.expected))
    recorder.add(cell, job.engine, timing, error, error_limit(job))
