"""Fixtures for every test."""

import importlib

import numpy as np
import pytest

import claret
from support import absent


@pytest.fixture(autouse=True)
def _no_chosen_device(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("CLARET_DEVICE", raising=False)


@pytest.fixture
def random(request):
    """A generator that is seeded by the test's name, so no other test changes what it draws."""
    return np.random.default_rng(list(request.node.name.encode()))


@pytest.fixture(params=["onnxruntime", "claret"])
def ort(request):
    """ONNX Runtime and then claret, so that a test shows that they behave alike."""
    return importlib.import_module(request.param)


@pytest.fixture
def opencl() -> str:
    """The id of a usable OpenCL device, which is a GPU if there is one."""
    usable = [device for device in claret.devices() if device.driver and not device.obstacle]
    return max(usable, key=lambda it: it.is_gpu).id if usable else absent("an OpenCL driver")


@pytest.fixture(params=["host", "opencl"])
def device(request: pytest.FixtureRequest) -> str:
    """The id of each kind of device in turn."""
    return "host" if request.param == "host" else str(request.getfixturevalue("opencl"))


@pytest.fixture
def venue(request: pytest.FixtureRequest) -> str:
    """A parameter that names a device or an emulated GPU: see `venues`."""
    return str(request.getfixturevalue("opencl") if request.param == "opencl" else request.param)
