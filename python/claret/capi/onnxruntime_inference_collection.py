"""Where ONNX Runtime defines the classes that it writes in Python."""

from claret._binding import IOBinding
from claret._memory import OrtDevice
from claret._session import InferenceSession
from claret._value import OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
