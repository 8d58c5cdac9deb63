"""Has the first OpenCL device build each file's kernel: `python opencl.py OPTIONS FILE...`.

Mesa's compilers are reached only this way. It imports nothing else, so that any Python can run it.
"""

import ctypes
import sys
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path

ALL_DEVICES = 0xFFFFFFFF
BUILD_LOG = 0x1183
# Comes before what the driver prints for each kernel.
SEPARATOR = "=== next kernel ==="


class Device:
    def __init__(self) -> None:
        cl = ctypes.CDLL("libOpenCL.so.1")
        self.cl = cl
        for maker in (cl.clCreateContext, cl.clCreateProgramWithSource, cl.clCreateKernel):
            maker.restype = c_void_p
        platform = c_void_p()
        self.id = c_void_p()
        cl.clGetPlatformIDs(1, byref(platform), None)
        if cl.clGetDeviceIDs(platform, c_uint64(ALL_DEVICES), 1, byref(self.id), None):
            sys.exit("there is no OpenCL device")
        self.context = c_void_p(cl.clCreateContext(None, 1, byref(self.id), None, None, None))

    def build(self, file: Path, options: str) -> None:
        cl = self.cl
        source = c_char_p(file.read_bytes())
        program = c_void_p(cl.clCreateProgramWithSource(self.context, 1, byref(source), None, None))
        if cl.clBuildProgram(program, 0, None, options.encode(), None, None):
            log = ctypes.create_string_buffer(1 << 20)
            cl.clGetProgramBuildInfo(program, self.id, BUILD_LOG, c_size_t(len(log)), log, None)
            sys.exit(f"{file}: {log.value.decode()}")
        if not cl.clCreateKernel(program, file.stem.encode(), None):
            sys.exit(f"the driver has no kernel {file.stem}")


if __name__ == "__main__":
    device = Device()
    for name in sys.argv[2:]:
        print(SEPARATOR, file=sys.stderr, flush=True)
        device.build(Path(name), sys.argv[1])
