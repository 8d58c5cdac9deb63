"""ONNX Runtime's interface."""

import pickle
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import claret as ort
from support import DIGITS, NEGATE, model, session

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
        ("precision", "f8", "f32, tf32 or f16"),
        ("device", 0, "opencl:0"),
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
    assert session(NEGATE).device is session(NEGATE, providers=cuda + cpu).device is auto

    monkeypatch.setenv("CLARET_DEVICE", opencl)
    for providers in None, cpu, cuda:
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
    options.optimized_model_filepath = "optimised.onnx"
    with pytest.warns(UserWarning, match="optimized_model_filepath"):
        session(NEGATE, sess_options=options)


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


def test_a_pickle_finds_external_data_by_its_path(tmp_path: Path) -> None:
    proto = model(SCALE)
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(A[1], "w"))
    path = tmp_path / "scale.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    pickled = pickle.dumps(ort.InferenceSession(path))
    assert_array_equal(pickle.loads(pickled).run(None, {"x": A})[0], A * A[1])
    (tmp_path / "weights").unlink()
    with pytest.raises(ort.InvalidModel, match=r"weights.*missing"):
        pickle.loads(pickled)


def test_a_run_that_is_too_large_is_out_of_memory_and_the_next_is_right(device: str) -> None:
    graph = "(float[n, 1] a, float[1, n] b) => (float[n, n] y) { y = Add(a, b) }"
    table = session(graph, device=device)
    many, few = (np.ones((n, 1), np.float32) for n in (1 << 20, 2))
    with pytest.raises(MemoryError) as raised:
        table.run(None, {"a": many, "b": many.T})
    assert isinstance(raised.value, ort.OutOfMemory)
    assert table.run(None, {"a": few, "b": few.T})[0].tolist() == [[2, 2], [2, 2]]
