"""ONNX Runtime's interface."""

import pickle
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import claret as ort
from support import DIGITS, NEGATE, absent, model, session

PAIR = "(float[n, 3] a, float[?, 3] b) => (float[n, 3] sum, bool[n, 3] less) {"
PAIR += " sum = Add(a, b) less = Less(a, b) }"
A = np.arange(6, dtype=np.float32).reshape(2, 3)
SCALE = "(float[n, 3] x) => (float[n, 3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }"


def test_outputs_come_in_the_order_asked_for(device: str) -> None:
    pair, feed = session(PAIR, device=device), {"b": 5 - A, "a": A}
    for everything in None, list[str]():
        total, less = pair.run(everything, feed, ort.RunOptions())
        assert_array_equal(total, np.full_like(A, 5), strict=True)
        assert_array_equal(less, A < 3, strict=True)
    assert [x.dtype for x in pair.run(["less", "sum"], feed)] == [np.bool_, np.float32]


def test_a_model_describes_itself() -> None:
    proto = model(PAIR)
    proto.producer_name, proto.producer_version, proto.model_version = "maker", "2", 7
    proto.domain, proto.doc_string, proto.graph.doc_string = "org.example", "Adds.", "Two nodes."
    onnx.helper.set_model_props(proto, {"character": "a\n字"})
    pair = ort.InferenceSession(proto.SerializeToString())
    assert pair.get_inputs() == [
        ort.NodeArg("a", "tensor(float)", ["n", 3]),
        ort.NodeArg("b", "tensor(float)", [None, 3]),
    ]
    assert pair.get_outputs()[1] == ort.NodeArg("less", "tensor(bool)", ["n", 3])
    assert pair.get_modelmeta() == ort.ModelMetadata(
        "maker", "test", "org.example", "Adds.", "Two nodes.", 7, {"character": "a\n字"}
    )


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"a": A}, 'input "b" is missing'),
        (None, {"a": A, "b": A, "c": A}, 'no input "c"'),
        (None, {"a": A, "b": A.astype(np.float64)}, r'"b" is f64 \[2, 3\].*"b": f32 \[\?, 3\]'),
        (None, {"a": A.T, "b": A}, r'"a" is f32 \[3, 2\].*"a": f32 \[n, 3\]'),
        (None, {"a": A, "b": A.astype(np.complex64)}, r"'b'.*complex64.*tensor\(float\)"),
        (None, {"a": A, "b": "text"}, r"'b'.*tensor\(float\)"),
        (None, {"a": A, "b": [[1], [2, 3]]}, r"'b'.*tensor\(float\)"),
        ("sum", {"a": A, "b": A}, r"a list, such as \['sum'\]"),
        (["total"], {"a": A, "b": A}, "no output 'total'.*'sum'.*'less'"),
    ],
)
def test_a_wrong_call_shows_what_was_expected(names: Any, feed: Any, message: str) -> None:
    pair = session(PAIR)
    with pytest.raises(ort.InvalidArgument, match=message):
        pair.run(names, feed)
    assert_array_equal(pair.run(["sum"], {"a": A, "b": A})[0], 2 * A)


def test_a_failed_load_names_its_cause(tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        ort.InferenceSession(tmp_path / "absent.onnx")
    (tmp_path / "page.onnx").write_text("<html>")
    with pytest.raises(ort.InvalidModel, match=r"page\.onnx.*HTML"):
        ort.InferenceSession(tmp_path / "page.onnx")
    with pytest.raises(ort.Unsupported, match="Frobnicate"):
        session("(float[2] x) => (float[2] y) { y = Frobnicate(x) }")
    with pytest.raises(ort.DeviceError, match=r"(?s)abacus.*host"):
        session(NEGATE, device="abacus")
    for option, value, hint in [
        ("precision", "f8", "f32, tf32, f16 or bf16"),
        ("device", 0, "opencl:0"),
        ("providers", [0], "a name and a dict"),
        ("sess_options", ["CPUExecutionProvider"], "SessionOptions"),
    ]:
        with pytest.raises(ort.InvalidArgument, match=hint):
            session(NEGATE, **{option: value})


def test_providers_and_the_environment_choose_the_device(
    opencl: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    cpu, cuda = ["CPUExecutionProvider"], [("CUDAExecutionProvider", {"device_id": 0})]
    auto = session(NEGATE, device="auto").device
    assert session(NEGATE, providers=cpu).device.id == "host"
    assert session(NEGATE, providers=cpu).get_providers() == cpu
    with pytest.warns(UserWarning, match=f"'CUDAExecutionProvider' is not.* on {auto.id}"):
        assert session(NEGATE).device is session(NEGATE, providers=cuda + cpu).device is auto

    monkeypatch.setenv("CLARET_DEVICE", opencl)
    for providers in None, cpu, ["OpenCLExecutionProvider"]:
        assert session(NEGATE, providers=providers).device.id == opencl
    assert ort.get_available_providers() == ["OpenCLExecutionProvider", *cpu]
    assert session(NEGATE, device="host").device.id == "host"


def test_options_fix_dimensions_and_refuse_misspellings() -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("rows", 2)
    options.add_free_dimension_override_by_name("of_another_model", 9)
    negate = session(NEGATE, sess_options=options)
    assert negate.get_inputs()[0].shape == [2, "columns"]
    assert_array_equal(negate.run(None, {"x": A})[0], -A)
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1  # type: ignore[attr-defined]


def test_the_file_may_change_once_it_is_loaded(tmp_path: Path) -> None:
    path = Path(shutil.copy(DIGITS, tmp_path / "数字 model.onnx"))
    digits, feed = ort.InferenceSession(str(path)), {"image": np.ones((1, 1, 32, 32), np.float32)}
    path.write_bytes(b"")
    assert_array_equal(digits.run(None, feed), ort.InferenceSession(DIGITS).run(None, feed))


def test_a_pickle_holds_the_model_and_options(device: str, tmp_path: Path) -> None:
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    (folder := tmp_path / "gone").mkdir()
    onnx.save(model(SCALE), folder / "scale.onnx")
    pickled = pickle.dumps(ort.InferenceSession(folder / "scale.onnx", options, device=device))
    shutil.rmtree(folder)
    scale = pickle.loads(pickled)
    assert (scale.device.id, scale.get_inputs()[0].shape) == (device, [2, 3])
    assert_array_equal(scale.run(None, {"x": A})[0], A * [1, 2, 3])


@pytest.mark.parametrize("external", [False, True])
def test_a_session_outlives_what_happens_to_its_files(external: bool, tmp_path: Path) -> None:
    weight = np.random.default_rng(1).integers(-9, 9, (3, 5000)).astype(np.float32)
    proto = model("(float[n, 3] x) => (float[n, 5000] y) { y = MatMul(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    proto.producer_name = "tests"
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=external, location="weights")
    product = ort.InferenceSession(tmp_path / "m.onnx")
    for file in tmp_path.iterdir():
        file.write_bytes(b"?" * file.stat().st_size)

    assert_array_equal(product.run(None, {"x": A})[0], A @ weight)
    unpickled = pickle.loads(pickle.dumps(product))
    assert_array_equal(unpickled.run(None, {"x": A})[0], A @ weight)
    assert unpickled.get_modelmeta() == product.get_modelmeta()
    product.set_providers(["CPUExecutionProvider"])
    assert_array_equal(product.run(None, {"x": A})[0], A @ weight)


def test_a_session_does_not_keep_its_models_bytes() -> None:
    data = DIGITS.read_bytes()
    references = sys.getrefcount(data)
    digits = ort.InferenceSession(data)
    digits.run(None, {"image": np.zeros((1, 1, 32, 32), np.float32)})
    assert sys.getrefcount(data) == references


def test_only_the_named_outputs_are_computed(device: str) -> None:
    graph = "(float[n] x, int64[1] i) => (float[1] picked, float[n] y, float[n] z) {"
    three = session(graph + "picked = Gather(x, i) y = Neg(x) z = Abs(x) }", device=device)
    feed = {"x": A[1], "i": [9]}
    with pytest.raises(ort.InvalidArgument, match="out of range"):
        three.run(None, feed)
    assert_array_equal(three.run(["z", "y", "z"], feed), [A[1], -A[1], A[1]])
    assert_array_equal(three.run_on_device(("y",), feed)[0].numpy(), -A[1])
    assert three.stats()["launches"] == 1


def test_no_run_builds_a_kernel_after_prepare() -> None:
    digits = ort.InferenceSession(DIGITS, device="host")
    digits.prepare({"batch": (1, np.int64(40))})
    built = digits.stats()["kernels"]
    for batch in range(1, 41):
        digits.run(["probabilities"], {"image": np.zeros((batch, 1, 32, 32), np.float32)})
    assert digits.stats()["kernels"] == built > 0

    negate = session(NEGATE[: NEGATE.index("=>")] + "=> (y, z) { y = Neg(x) z = Exp(x) }")
    negate.prepare({"rows": 2, "columns": (1, 9)}, ["z"])
    built = negate.stats()["kernels"]
    negate.run(["z"], {"x": A})
    assert negate.stats()["kernels"] == built > 0


@pytest.mark.parametrize(
    ("dimensions", "message"),
    [
        ({}, '"batch" of input "image" needs a range'),
        ({"size": 1}, 'no dimension "size"'),
        ({"batch": (8, 1)}, "is empty"),
        ({"batch": -1}, "the least and the greatest"),
        ({"batch": (1, 2, 4)}, "the least and the greatest"),
    ],
)
def test_prepare_explains_bad_ranges(dimensions: Any, message: str) -> None:
    with pytest.raises(ort.InvalidArgument, match=message):
        ort.InferenceSession(DIGITS, device="host").prepare(dimensions)


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_panic_is_an_error_that_asks_for_a_report(is_warm: bool) -> None:
    if not hasattr(ort._native, "_panic"):
        absent("a build in the dev profile")
    with pytest.raises(ort.Error, match=r"on purpose.*please report it") as raised:
        ort._native._panic(is_warm)
    assert raised.type is ort.Error


def test_a_run_that_is_too_large_is_out_of_memory_and_the_next_is_right(device: str) -> None:
    graph = "(float[n, 1] a, float[1, n] b) => (float[n, n] y) { y = Add(a, b) }"
    table = session(graph, device=device)
    many, few = (np.ones((n, 1), np.float32) for n in (1 << 20, 2))
    with pytest.raises(MemoryError) as raised:
        table.run(None, {"a": many, "b": many.T})
    assert isinstance(raised.value, ort.OutOfMemory)
    assert table.run(None, {"a": few, "b": few.T})[0].tolist() == [[2, 2], [2, 2]]
