"""What claret raises. A message names the thing, the cause and, where there is one, the fix."""


class Error(RuntimeError):
    """The base of claret's exceptions."""


class Fail(Error):
    """What ONNX Runtime raises where it has no class more exact."""


class NoSuchFile(FileNotFoundError, Error):
    """A model's file does not exist."""


class InvalidArgument(Error, ValueError):
    """A name, type, shape, index or option is wrong. A session can still be used afterwards."""


class ContextFull(InvalidArgument):
    """A conversation has outgrown its language model's context."""


class InvalidModel(Fail):
    """A model is not valid ONNX, or the inputs' shapes do not suit one of its nodes."""


class InvalidProtobuf(InvalidModel):
    """A model's files cannot be read as ONNX."""


class InvalidGraph(InvalidModel):
    """A model was read, but its nodes do not fit together."""


class RuntimeException(InvalidModel):
    """The shapes of a run's inputs do not suit one of the model's nodes."""


class Unsupported(Fail, NotImplementedError):
    """A model needs something that claret or the device lacks."""


class DeviceError(Error):
    """A device is missing or has failed."""


class OutOfMemory(DeviceError, MemoryError):
    """The device or the host lacks the memory. A session can still be used afterwards."""


class Forked(DeviceError):
    """OpenCL is used in a fork of a process that had already started it."""


class Cancelled(Fail):
    """`RunOptions.terminate` stopped a run. A session can still be used afterwards."""


class ModelLoadCanceled(Cancelled):
    """`SessionOptions.set_load_cancellation_flag` stopped a session from being made."""
