#!/usr/bin/env python3
"""Fills fuzz/corpus with first inputs: ONNX's node tests, the built-in profiles, and OpenCL C."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

HERE = Path(__file__).resolve().parent
# Cases of one operator differ little, and a small corpus is searched more deeply.
CASES_PER_KIND = 4
MAX_BYTES = 4096


def save(target: str, name: str, data: bytes) -> None:
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)


def models() -> None:
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    kinds: dict[str, list[tuple[str, bytes]]] = {}
    for case in cases:
        if case.model is None or not case.data_sets or "_expanded" in case.name:
            continue
        graph = case.model.graph
        # The mutator can change a constant, and makes up the values of inputs.
        for port, value in zip(graph.input[1:], case.data_sets[0][0][1:], strict=False):
            if isinstance(value, np.ndarray | np.generic) and value.size <= 8:
                graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), port.name))
        if case.model.ByteSize() <= MAX_BYTES:
            kind = [(it.op_type, len(it.input) > 3, len(it.output) > 1) for it in graph.node]
            kinds.setdefault(str(kind), []).append((case.name, case.model.SerializeToString()))
    for alike in kinds.values():
        alike.sort(key=lambda case: -len(case[1]))
        for name, data in alike[:: max(1, len(alike) // CASES_PER_KIND)]:
            save("model", name, data)


def profiles() -> None:
    for path in (HERE.parent / "crates/claret-opencl/profiles").glob("*.json"):
        save("profile", path.name, path.read_bytes())
        lines: list[str] = []
        for key, value in json.loads(path.read_text())["properties"].items():
            words = value if isinstance(value, list) else [value]
            text = f"CL_{value}".upper() if isinstance(value, bool) else " ".join(map(str, words))
            line = f"[P/0]  {key}  {text}\n"
            lines.insert(0 if key == "CL_DEVICE_NAME" else len(lines), line)
        save("profile", path.stem, "".join(lines).encode())


def parsers() -> None:
    header = b"{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n"
    npy = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + bytes(12)
    seeds = [
        b"e...ij, jk -> ...ki",
        b"eaii,ib",
        b"a--dim batch=2 -p f16 -i image=file --resize 3x4 --mean 0.5 --std 1,2,3",
        b"a-i file --resize 32 --mean=-1 --target mali-g610",
        b"f" + npy,
        b"f" + (HERE.parent / "examples/digits/seven.png").read_bytes(),
        b"f" + onnx.numpy_helper.from_array(np.ones((2, 2), np.int8), "image").SerializeToString(),
        b't{"version": 1, "devices": {"host": {"map": {"rows": {"lanes": [4]}}}}}',
    ]
    for number, data in enumerate(seeds):
        save("parsers", str(number), data)


def opencl_c() -> None:
    for path in (HERE.parent / "crates/claret-clc/tests/clc/programs").glob("*.cl"):
        header = (
            b"#define CHECK(x) out[0] = (x)\n#define TEST kernel void f(global int *out, int zero)"
        )
        save("opencl_c", path.name, b'#include "h"\n' + path.read_bytes() + b"\0" + header)


if __name__ == "__main__":
    models()
    profiles()
    parsers()
    opencl_c()
