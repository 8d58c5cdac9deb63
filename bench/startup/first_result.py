"""Runs a model once: `python first_result.py PACKAGE THREADS MODEL INPUTS`.

It prints the time at which the outputs came, and then their digest. It imports nothing of the
benchmarks', since all that it does first is timed.
"""

import importlib
import sys
import time

import numpy as np

ERRORS_ONLY = 3


def main(package: str, threads: str, model: str, inputs: str) -> None:
    engine = importlib.import_module(package)
    engine.disable_telemetry_events()
    engine.set_seed(0)
    options = engine.SessionOptions()
    options.intra_op_num_threads = int(threads)
    options.log_severity_level = ERRORS_ONLY
    choice = {"device": "host"} if package == "claret" else {"providers": ["CPUExecutionProvider"]}
    session = engine.InferenceSession(model, options, **choice)
    outputs = session.run(None, dict(np.load(inputs)))
    print(time.time())

    import hashlib

    print(hashlib.sha256(b"".join(output.tobytes() for output in outputs)).hexdigest())


if __name__ == "__main__":
    main(*sys.argv[1:])
