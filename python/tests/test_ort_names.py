"""claret has ONNX Runtime's public names, with its parameters and values, but for those below."""

import enum
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

import claret
from claret.transformers.io_binding_helper import TypeHelper
from support import NEGATE, ROOT, session

LEFT_OUT = {
    "Plug-in providers, and the streams that they share, are native code for ONNX Runtime": """
        register_execution_provider_library unregister_execution_provider_library OrtSyncStream
        OrtEpDevice.create_sync_stream""",
    "A provider's compiled model is not stored in ONNX; claret caches kernels by itself": """
        ModelCompiler OrtCompileApiFlags OrtEpContextData OrtEpContextDataBuffer
        OrtExternalInitializerInfo SessionOptions.clear_ep_context_data_read_func
        SessionOptions.set_ep_context_data_read_func""",
    "Model packages choose among such compiled models": """
        ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions
        ModelPackageWriteMode""",
    "A model is never divided among providers": """
        OrtEpAssignedNode OrtEpAssignedSubgraph
        InferenceSession.get_provider_graph_assignment_info""",
    "Tuning results name ONNX Runtime's kernels; claret has `claret tune`": """
        InferenceSession.get_tuning_results InferenceSession.set_tuning_results""",
    "Adapter files are in ONNX Runtime's own format; feed the initializers instead": """
        AdapterFormat LoraAdapter RunOptions.add_active_adapter""",
    "No standard operator takes a sparse tensor": """
        SparseTensor OrtSparseFormat OrtValue.as_sparse_tensor
        OrtValue.ort_value_from_sparse_tensor""",
    "Left over from importing": "contextlib import_capi_exception onnxruntime_validation",
    "Only `onnxruntime-claret` has these": "cuda_version package_name version",
}


def public(thing):
    """Its public names. A submodule counts only if `import onnxruntime` alone gives it."""
    names = {*dir(thing), *getattr(thing, "__dataclass_fields__", ())}
    if isinstance(thing, type) and hasattr(thing, "__members__"):
        return set(thing.__members__)
    later = {"backend", "datasets", "quantization", "tools", "transformers"}
    return {name for name in names - later if not name.startswith("_")}


def shared():
    """Each name that both have, with ONNX Runtime's and claret's."""
    names = sorted(public(onnxruntime) & public(claret))
    return [(name, getattr(onnxruntime, name), getattr(claret, name)) for name in names]


def test_only_the_listed_names_are_left_out():
    missing = public(onnxruntime) - public(claret)
    for name, theirs, ours in shared():
        if isinstance(theirs, type):
            missing |= {f"{name}.{member}" for member in public(theirs) - public(ours)}
    assert missing == set(" ".join(LEFT_OUT.values()).split())


def test_enums_have_the_same_values():
    enums = [(theirs, ours) for _, theirs, ours in shared() if isinstance(ours, enum.EnumMeta)]
    assert enums
    for theirs, ours in enums:
        assert {name: int(it) for name, it in theirs.__members__.items()} == dict(ours.__members__)


def test_parameters_have_the_same_names():
    pairs = [(theirs, ours) for _, theirs, ours in shared()]
    for theirs, ours in list(pairs):
        if isinstance(theirs, type):
            both = public(theirs) & public(ours)
            pairs += [(getattr(theirs, it, None), getattr(ours, it, None)) for it in both]
    written = [pair for pair in pairs if inspect.isfunction(pair[0]) or inspect.ismethod(pair[0])]
    assert len(written) > 50
    for theirs, ours in written:
        assert list(inspect.signature(ours).parameters) == list(
            inspect.signature(theirs).parameters
        ), ours


def test_every_exception_is_there():
    for name, theirs in vars(onnxruntime_pybind11_state).items():
        if isinstance(theirs, type) and issubclass(theirs, Exception):
            assert issubclass(getattr(claret.capi.onnxruntime_pybind11_state, name), claret.Error)


def test_types_have_onnxs_numbers():
    for name, number in onnx.TensorProto.DataType.items():
        assert TypeHelper.ort_type_to_onnx_type(f"tensor({name.lower()})") == number
    assert TypeHelper.get_io_numpy_type_map(session(NEGATE)) == {"x": np.float32, "y": np.float32}


PROGRAM = """
import multiprocessing

def describe(_):
    import onnxruntime
    from onnxruntime.capi._pybind_state import NoSuchFile
    from onnxruntime.transformers.fusion_options import FusionOptions
    try:
        onnxruntime.InferenceSession("absent.onnx")
    except NoSuchFile as error:
        return type(error).__module__, onnxruntime.__version__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(describe, [0])[0])
"""


@pytest.fixture(scope="module")
def switched(tmp_path_factory):
    """An environment that has `onnxruntime-claret` and nothing else."""
    folder = tmp_path_factory.mktemp("switched")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-index"]
    source = ROOT / "python/onnxruntime-claret"
    subprocess.run([*pip, "--no-deps", "--target", packages, source], check=True)
    return folder / "bin/python"


def output(*command, path):
    variables = {"PYTHONPATH": ":".join(path)}
    done = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_distribution_hides_onnx_runtime_in_spawned_workers_too(switched, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    found = output(switched, tmp_path / "program.py", path=sys.path)
    assert found == ["claret.errors", onnxruntime.__version__]


def test_the_distribution_stands_in_where_there_is_no_onnx_runtime(switched, tmp_path):
    for package in claret, np:
        folder = Path(package.__file__).parent
        for part in folder.parent.glob(f"{folder.name}*"):
            (tmp_path / part.name).symlink_to(part)
    program = """
import importlib.metadata as metadata
from onnxruntime.transformers.io_binding_helper import TypeHelper
import onnxruntime
assert onnxruntime.__version__ == metadata.version("onnxruntime")
print(*metadata.requires("onnxruntime-claret"))
"""
    assert output(switched, "-c", program, path=[str(tmp_path)]) == [
        f"claret=={claret.__version__}"
    ]


def test_the_alias_reaches_the_submodules():
    program = """
import sys, claret
sys.modules["onnxruntime"] = claret
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, SessionOptions
from onnxruntime.transformers.io_binding_helper import TypeHelper
print(InvalidArgument is claret.InvalidArgument, SessionOptions is claret.SessionOptions)
"""
    assert output(sys.executable, "-c", program, path=sys.path) == ["True", "True"]
