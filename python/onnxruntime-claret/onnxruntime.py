"""claret, under ONNX Runtime's name.

This is one file, not a folder, so that it shares no file with ONNX Runtime's own distributions, and
either can be installed or removed without harming the other.
"""

import sys

import claret
from claret import *  # noqa: F403

__version__ = version = claret.get_version_string()
package_name = "onnxruntime-claret"
cuda_version = ""

# If ONNX Runtime is installed too, its folder is here already. Its tools, such as `quantization`,
# are plain Python, and run their models on claret.
__path__ = [*globals().get("__path__", []), *claret.__path__]

# Its native module is never loaded.
sys.modules[f"{__name__}.capi"] = claret.capi
for _name in (*claret.capi.__all__, "_pybind_state"):
    sys.modules[f"{__name__}.capi.{_name}"] = getattr(claret.capi, _name)
