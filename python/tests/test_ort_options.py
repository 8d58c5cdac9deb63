"""What sessions and their options do. A test that takes `ort` runs on ONNX Runtime too."""

import json
import queue
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import claret
from support import DIGITS, NEGATE, model, opened, session

A = np.arange(6, dtype=np.float32).reshape(2, 3)
SCALE = "(float[n, 3] x) => (float[n, 3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }"


def test_an_initializer_that_is_an_input_can_be_fed(ort):
    scale = opened(ort, SCALE.replace("x)", "x, float[3] w)", 1))
    assert [it.name for it in scale.get_inputs()] == ["x"]
    assert [(it.name, it.shape) for it in scale.get_overridable_initializers()] == [("w", [3])]
    assert_array_equal(scale.run(None, {"x": A, "w": A[1]})[0], A * A[1])
    assert_array_equal(scale.run(None, {"x": A})[0], A * [1, 2, 3])
    assert_array_equal(scale.run(None, {"x": A, "w": None})[0], A * [1, 2, 3])


def test_an_added_initializer_of_another_type_is_a_wrong_argument():
    options = claret.SessionOptions()
    options.add_initializer("w", claret.OrtValue.ortvalue_from_numpy(np.ones(3)))
    with pytest.raises(claret.InvalidArgument, match="cannot be given f64"):
        session(SCALE, sess_options=options)


def test_an_added_initializer_replaces_the_models(ort):
    options = ort.SessionOptions()
    options.add_initializer("w", value := ort.OrtValue.ortvalue_from_numpy(A[1]))
    options.add_initializer("of_another_model", value)
    assert_array_equal(opened(ort, SCALE, options).run(None, {"x": A})[0], A * A[1])


@pytest.mark.parametrize("way", ["values", "files", "folder"])
def test_external_data_can_come_from_elsewhere(ort, way, tmp_path):
    proto = model(SCALE)
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(A[1], "w"))
    onnx.save(proto, tmp_path / "m", save_as_external_data=True, location="w", size_threshold=0)
    options = ort.SessionOptions()
    value, data = ort.OrtValue.ortvalue_from_numpy(A[1]), A[1].tobytes()
    if way == "values":
        options.add_external_initializers(["w"], [value])
    elif way == "files":
        options.add_external_initializers_from_files_in_memory(["w"], [data], [len(data)])
    else:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(tmp_path))
    scale = ort.InferenceSession((tmp_path / "m").read_bytes(), options)
    assert_array_equal(scale.run(None, {"x": A})[0], A * A[1])


def test_outputs_are_inferred_and_denoted_dimensions_fixed(ort):
    proto = model("(float[n, m] x) => (float[?, ?] y) { y = Transpose(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_denotation("data_batch", 2)
    transpose = ort.InferenceSession(proto.SerializeToString(), options)
    assert transpose.get_outputs()[0].shape == ["m", 2]


def test_a_run_can_be_asynchronous(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    negate, done = opened(ort, NEGATE, options), queue.Queue()
    negate.run_async(None, {"x": A}, lambda *given: done.put(given), "mine")
    outputs, user_data, error = done.get(timeout=60)
    assert (outputs[0].tolist(), user_data, error) == ((-A).tolist(), "mine", "")

    stopped = ort.RunOptions()
    stopped.terminate = True
    negate.run_async(None, {"x": A}, lambda *given: done.put(given), None, stopped)
    outputs, _, error = done.get(timeout=60)
    assert error and not outputs


def test_profiling_writes_a_chrome_trace(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "trace")
    negate = opened(ort, NEGATE, options)
    for _ in range(3):
        negate.run(None, {"x": A})
    events = json.loads(Path(negate.end_profiling()).read_text())
    spans = [it["name"] for it in events if it["cat"] == "Session" and "::" not in it["name"]]
    assert spans == ["model_loading_array", "session_initialization"] + ["model_run"] * 3
    assert [it["args"]["op_name"] for it in events if it["cat"] == "Node"] == ["Neg"] * 3
    assert opened(ort, NEGATE).end_profiling() == ""


def test_a_trace_that_is_not_ended_is_written_when_its_session_goes(tmp_path):
    options = claret.SessionOptions(enable_profiling=True, profile_file_prefix=f"{tmp_path}/it")
    session(NEGATE, sess_options=options).run(None, {"x": A})
    (file,) = tmp_path.glob("it_*.json")
    assert json.loads(file.read_text())[-1]["name"] == "model_run"


def test_the_saved_model_is_valid_and_equivalent(ort, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = path = str(tmp_path / "saved.onnx")
    opened(ort, SCALE, options)
    onnx.checker.check_model(path)
    assert_array_equal(onnxruntime.InferenceSession(path).run(None, {"x": A})[0], A * [1, 2, 3])


def test_a_write_that_fails_leaves_no_part_of_a_file(tmp_path):
    resource = pytest.importorskip("resource")
    saved = tmp_path / "saved.onnx"
    saved.write_text("old")
    options = claret.SessionOptions(enable_profiling=True, profile_file_prefix=f"{tmp_path}/it")
    profiled = session(NEGATE, sess_options=options)
    options = claret.SessionOptions()
    options.optimized_model_filepath = str(saved)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            session(NEGATE, sess_options=options)
        with pytest.raises(OSError, match="too large"):
            profiled.end_profiling()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [it.read_text() for it in tmp_path.iterdir()] == ["old"]


def test_each_failure_has_onnx_runtimes_class(ort, tmp_path):
    errors = ort.capi.onnxruntime_pybind11_state
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(DIGITS.read_bytes()[:1000])
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(tmp_path)
    with pytest.raises(errors.Fail):
        opened(ort, "(float[2] x, float[3] w) => (float[2] y) { y = Add(x, w) }")
    with pytest.raises(errors.InvalidArgument):
        opened(ort, NEGATE).run(None, {"x": A[0]})
    stopped = ort.RunOptions()
    stopped.terminate = True
    with pytest.raises(errors.Fail):
        opened(ort, NEGATE).run(None, {"x": A}, stopped)
    options = ort.SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(errors.ModelLoadCanceled):
        opened(ort, NEGATE, options)


def test_private_names_that_programs_read(ort):
    digits = ort.InferenceSession(DIGITS, providers=["CPUExecutionProvider"], unheard_of=1)
    assert (digits._model_path, digits._model_bytes) == (str(DIGITS), None)
    assert digits._providers == list(digits._provider_options) == ["CPUExecutionProvider"]
    assert digits._sess_options.intra_op_num_threads == 0
    again = ort.InferenceSession(opened(ort, NEGATE)._model_bytes)
    assert [it.name for it in again._inputs_meta + again._outputs_meta] == ["x", "y"]


def test_a_seed_makes_random_operators_repeat(monkeypatch):
    monkeypatch.setattr(claret._environment.settings, "seed", None)

    def drawn(seed):
        claret.set_seed(seed)
        noise = session("(float[2, 3] x) => (float[2, 3] y) { y = RandomUniformLike(x) }")
        return noise.run(None, {"x": A})[0].tolist()

    assert drawn(1) == drawn(1) != drawn(2)


def test_options_can_choose_the_device(device):
    (chosen,) = (it for it in claret.get_ep_devices() if it.ep_options["device"] == device)
    direct, delegated = claret.SessionOptions(), claret.SessionOptions()
    direct.add_provider_for_devices([chosen], {})
    delegated.set_provider_selection_policy_delegate(lambda *_: [chosen])
    for options in direct, delegated:
        negate = session(NEGATE, sess_options=options)
        assert options.has_providers() and negate.get_input_epdevices() == [chosen]
        (info,) = negate.get_input_memory_infos()
        value = claret.OrtValue.ortvalue_from_shape_and_type([1], np.float32, memory_info=info)
        assert value.device_name() == ("cpu" if device == "host" else "opencl")


def test_a_portable_device_is_not_taken_for_the_usual_one(opencl):
    usual = claret.InferenceSession(DIGITS, device=opencl)
    portable = claret.InferenceSession(DIGITS, device=f"{opencl}:portable")
    assert (usual.device.id, portable.device.id) == (opencl, f"{opencl}:portable")
    assert portable.get_input_memory_infos() == usual.get_input_memory_infos()
