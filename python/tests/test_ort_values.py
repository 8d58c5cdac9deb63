"""`OrtValue` and `IOBinding`. A test that takes `ort` runs on ONNX Runtime too."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import claret
from support import NEGATE, opened, session

A = np.arange(6, dtype=np.float32).reshape(2, 3)
TWO = "(float[n, 3] x) => (float[n, 3] y, float[n, 3] z) { y = Neg(x) z = Add(x, x) }"


def test_a_value_on_the_cpu_shares_its_array(ort):
    array = A.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.device_name(), value.tensor_size_in_bytes()) == ("cpu", 24)
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence()
    assert value.data_ptr() == array.ctypes.data == np.from_dlpack(value).ctypes.data
    value.update_inplace(-A)
    assert_array_equal(array, -A)
    assert_array_equal(opened(ort, NEGATE).run(None, {"x": value})[0], A)
    (result,) = opened(ort, NEGATE).run_with_ort_values(["y"], {"x": value})
    assert_array_equal(np.asarray(result), A, strict=True)

    for source in array, array.__dlpack__():
        ort.OrtValue.from_dlpack(source).update_inplace(array + 1)
    assert_array_equal(array, 2 - A)


def test_bound_memory_is_read_and_written_at_each_run(ort):
    two = opened(ort, TWO)
    x, z = A.copy(), np.zeros_like(A)
    binding = two.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
    binding.bind_output("y")
    for _ in range(2):
        x += 1
        two.run_with_iobinding(binding)
        assert_array_equal(z, 2 * x)
        assert_array_equal([it.numpy() for it in binding.get_outputs()], [2 * x, -x])
    assert_array_equal(binding.copy_outputs_to_cpu(), [2 * x, -x])

    binding.clear_binding_outputs()
    binding.bind_output("y", "cpu", 0, np.float32, [1, 3], z.ctypes.data)
    with pytest.raises(RuntimeError):
        two.run_with_iobinding(binding)
    assert_array_equal(z, 2 * x)


def test_a_kept_output_is_written_over_until_it_is_bound_again(ort):
    two = opened(ort, TWO)
    x = A.copy()
    binding = two.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    two.run_with_iobinding(binding)
    kept = binding.get_outputs()[0]
    x += 10
    two.run_with_iobinding(binding)
    assert_array_equal(kept.numpy(), -x)
    x += 10
    binding.bind_output("y")
    two.run_with_iobinding(binding)
    assert_array_equal(kept.numpy(), 10 - x)


def test_an_output_of_another_shape_is_a_new_value():
    two = session(TWO)
    binding = two.io_binding()
    binding.bind_output("y")
    kept = []
    for x in A, A[1:]:
        binding.bind_cpu_input("x", x)
        two.run_with_iobinding(binding)
        kept += binding.get_outputs()
    assert [it.numpy().tolist() for it in kept] == [(-A).tolist(), (-A[1:]).tolist()]


def test_a_sequence_passes_from_one_run_to_another(ort):
    split = opened(ort, "(float[n, 3] x) => (seq(float[1, 3]) s) { s = SplitToSequence(x) }")
    join = "(seq(float[1, 3]) s) => (float[n, 3] y) { y = ConcatFromSequence<axis = 0>(s) }"
    (parts,) = split.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(A)})
    assert parts.is_tensor_sequence() and parts.data_type() == "seq(tensor(float))"
    assert_array_equal(opened(ort, join).run_with_ort_values(None, {"s": parts})[0].numpy(), A)


def test_bound_values_stay_on_the_device(device, monkeypatch):
    monkeypatch.setenv("CLARET_DEVICE", device)
    two = session(TWO)
    state = claret.OrtValue.ortvalue_from_numpy(A, "cuda", 0)
    binding = two.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, state.shape(), state.data_ptr())
    binding.bind_ortvalue_output("z", state)
    binding.bind_output("y", "cuda")
    with monkeypatch.context() as patched:
        # Nothing can be copied to or from the device.
        patched.delattr(claret.Tensor, "numpy")
        patched.delattr(claret.Tensor, "__init__")
        for _ in range(3):
            two.run_with_iobinding(binding)
    assert [it.device_name() for it in binding.get_outputs()] == ["cuda", "cuda"]
    assert_array_equal(binding.copy_outputs_to_cpu(), [8 * A, -4 * A])

    host = claret.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    binding.bind_ortvalue_output("y", host)
    two.run_with_iobinding(binding)
    assert_array_equal(host.numpy(), -8 * A)
    claret.copy_tensors([host], [state])
    assert_array_equal(pickle.loads(pickle.dumps(state)).numpy(), -8 * A)

    fetches = []
    places = [claret.OrtDevice.make(name, 0) for name in ("gpu", "cpu")]
    two.run_with_ortvaluevector(None, ["x"], [state], ["y", "z"], fetches, places)
    assert [it.device_name() for it in fetches] == ["gpu", "cpu"]
    assert_array_equal([it.numpy() for it in fetches], [8 * A, -16 * A])


def test_bits_can_be_read_as_another_type():
    bits = A.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = claret.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    widen = session("(bfloat16[2, 3] x) => (float[2, 3] y) { y = Cast<to = 1>(x) }")
    assert_array_equal(widen.run(None, {"x": value})[0], A)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda it: it.bind_cpu_input("w", A), "no input 'w'"),
        (lambda it: it.bind_output("w"), "no output 'w'"),
        (lambda it: it.bind_output("y", "tpu"), "no device type 'tpu'"),
        (lambda it: it.bind_output("y", buffer_ptr=8), "needs an element_type and shape"),
        (lambda it: it.bind_ortvalue_input("x", A), "not an OrtValue"),
        (lambda it: it.bind_input("x", "cuda", 0, 1, [1], 4096), "another library's device"),
        (lambda it: it.bind_input("x", "cpu", 0, 1, [1], 0), "not the address"),
        (lambda it: it.bind_input("x", "cpu", 0, 1, [-1], 4096), "none negative"),
        (lambda it: it.bind_input("x", "cpu", 0, 22, [2], 4096), "packed int4"),
        (lambda it: it.bind_input("x", "cpu", 0, 99, [2], 4096), "number 99"),
        (lambda it: it._session.run_with_iobinding(it), "no output is bound"),
        (lambda it: session(NEGATE).run_with_iobinding(it), "the session that made it"),
    ],
)
def test_a_wrong_binding_is_explained(mistake, message):
    with pytest.raises(claret.Error, match=message):
        mistake(session(NEGATE).io_binding())
