#!/usr/bin/env python3
"""Writes the tables of operator schemas in crates/claret-onnx/src/schema.

onnx.txt comes from the installed `onnx`, and onnxruntime.txt lists the further operators that the
installed `onnxruntime` has CPU kernels for. table.rs, beside them, describes the format.
"""

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

FOLDER = Path(__file__).resolve().parents[1] / "crates/claret-onnx/src/schema"

# The element types that claret has, by ONNX's names.
ELEMENTS = {
    "bool": "bool",
    **{f"int{bits}": f"i{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    "float16": "f16",
    "bfloat16": "bf16",
    "float": "f32",
    "double": "f64",
    **{f"float{it}": f"f{it}" for it in ("4e2m1", "6e2m3", "6e3m2", "8e8m0")},
    **{f"float8{it}": f"f8{it}" for it in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
}
GROUPS = {
    "ints": {f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)},
    "floats": {"f16", "f32", "f64"},
    "f8s": {"f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz"},
}
UNKNOWN_ATTRIBUTE = "not_in_any_schema"


def element_list(elements: set[str]) -> str:
    """The names of `elements`, with each whole group as one."""
    groups = [name for name, members in GROUPS.items() if members <= elements]
    others = elements.difference(*(GROUPS[name] for name in groups))
    return ",".join([*groups, *sorted(others)])


def constraint(types: Iterable[str]) -> str:
    """The elements of the tensors and of the sequences in `types`. An optional is its contents."""
    tensors: set[str] = set()
    sequences: set[str] = set()
    for text in types:
        *containers, element = text.rstrip(")").split("(")
        if element in ELEMENTS and containers[-1] == "tensor":
            (sequences if "seq" in containers else tensors).add(ELEMENTS[element])
    return f"{element_list(tensors)}/{element_list(sequences)}".removesuffix("/")


def line(schema: Any, is_open: bool) -> str:
    """The table's line for a schema of either library."""
    allowed = {it.type_param_str: it.allowed_type_strs for it in schema.type_constraints}
    variables: dict[str, int] = {}
    constraints: list[str] = []

    def parameter(formal: Any) -> str:
        is_onnx = hasattr(formal, "type_str")
        variable = formal.type_str if is_onnx else formal.typeStr
        if variable not in variables:
            variables[variable] = len(constraints)
            constraints.append(constraint(allowed.get(variable, [variable])) or "none")
        is_uniform = formal.is_homogeneous if is_onnx else formal.isHomogeneous
        marks = {"Single": "", "Optional": "?", "Variadic": "*" if is_uniform else "+"}
        return f"{formal.name.replace(' ', '_')}{marks[formal.option.name]}:{variables[variable]}"

    attributes = [
        f"{name}{'' if it.required else '?'}:{it.type.name.lower()}"
        for name, it in sorted(schema.attributes.items())
    ]
    fields = [
        [f"{schema.domain}.{schema.name}".lstrip("."), str(schema.since_version)],
        [parameter(formal) for formal in schema.inputs],
        [parameter(formal) for formal in schema.outputs],
        attributes + (["..."] if is_open else []),
        constraints,
    ]
    return "|".join(" ".join(field) for field in fields)


def takes_any_attribute(schema: Any, load: Callable[[bytes], object]) -> bool:
    """Whether `load` lets an unknown attribute pass. Neither library says so in its schemas."""
    inputs = ["x"] * schema.min_input
    outputs = [f"y{number}" for number in range(max(schema.min_output, 1))]
    node = helper.make_node(schema.name, inputs, outputs, domain=schema.domain)
    node.attribute.append(helper.make_attribute(UNKNOWN_ATTRIBUTE, 1))
    x, y = (helper.make_tensor_value_info(it, onnx.TensorProto.FLOAT, [1]) for it in ("x", "y0"))
    opsets = [helper.make_opsetid(schema.domain, schema.since_version)]
    graph = helper.make_graph([node], "probe", [x], [y])
    try:
        load(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())
    except Exception as error:
        return not schema.deprecated and UNKNOWN_ATTRIBUTE not in str(error)
    return True


def table(library: Any, schemas: Iterable[Any], load: Callable[[bytes], object]) -> str:
    ordered = sorted(schemas, key=lambda it: (it.domain, it.name, it.since_version))
    source = f"{library.__name__} {library.__version__}"
    header = f"# Written by conformance/schema_tables.py from {source}."
    return "\n".join([header, *(line(it, takes_any_attribute(it, load)) for it in ordered), ""])


def tables() -> dict[str, str]:
    """The text of each file."""
    standard = {
        (it.domain, it.name, it.since_version): it
        for it in onnx.defs.get_all_schemas_with_history()
        if it.domain in ("", "ai.onnx.preview")
    }
    # Each later definition in this domain only adds attributes, so the latest serves for all.
    classical = {
        it.name: it
        for it in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda it: it.since_version)
        if it.domain == "ai.onnx.ml" and not it.deprecated
    }
    kernels = {(it.domain, it.op_name) for it in runtime.get_all_opkernel_def()}
    further = [
        it
        for it in runtime.get_all_operator_schema()
        if it.domain in ("", "com.microsoft")
        and (it.domain, it.name) in kernels
        and (it.domain, it.name, it.since_version) not in standard
        and not it.deprecated
    ]
    onnxruntime.set_default_logger_severity(4)
    return {
        "onnx.txt": table(
            onnx, [*standard.values(), *classical.values()], onnx.checker.check_model
        ),
        "onnxruntime.txt": table(onnxruntime, further, onnxruntime.InferenceSession),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a table is out of date")
    options = parser.parse_args()
    for name, text in tables().items():
        if not options.check:
            (FOLDER / name).write_text(text)
        elif (FOLDER / name).read_text() != text:
            print(f"{name} is out of date; run conformance/schema_tables.py")
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
