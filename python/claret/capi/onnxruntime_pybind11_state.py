"""ONNX Runtime's native module: its exceptions, and the names of the package itself."""

from typing import Any

import claret
from claret import errors
from claret._value import OrtValueVector as OrtValueVector
from claret.errors import Fail as Fail
from claret.errors import InvalidArgument as InvalidArgument
from claret.errors import InvalidGraph as InvalidGraph
from claret.errors import InvalidProtobuf as InvalidProtobuf
from claret.errors import ModelLoadCanceled as ModelLoadCanceled
from claret.errors import NoSuchFile as NoSuchFile
from claret.errors import RuntimeException as RuntimeException

EPFail = errors.DeviceError
NotImplemented = errors.Unsupported  # noqa: A001


class DeviceReset(errors.DeviceError):
    """Never raised: a lost device is an `EPFail`, and is opened again by the next run."""


class EngineError(errors.Error):
    """Never raised."""


class ModelLoaded(errors.Error):
    """Never raised."""


class ModelRequiresCompilation(errors.Error):
    """Never raised."""


class NoModel(errors.Error):
    """Never raised."""


class NotFound(errors.Error):
    """Never raised."""


def __getattr__(name: str) -> Any:
    if name not in claret.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(claret, name)
