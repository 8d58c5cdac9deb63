"""Programs from pyopencl, loopy and CLBlast. Each makes its data, and gives what runs it."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl import algorithm, bitonic_sort, clmath, clrandom, elementwise, scan
from pyopencl import array as arrays

# What it gives is the array whose contents are compared between drivers.
Run = Callable[[], Any]

LONG = 1 << 22
SIDE = 1024


def uniform(queue: Any, *shape: int, dtype: Any = np.float32) -> Any:
    return arrays.to_device(queue, np.random.default_rng(shape).random(shape, dtype))


def integers(queue: Any, count: int) -> Any:
    return arrays.to_device(queue, np.random.default_rng(0).integers(0, 2**16, count, np.int32))


def axpy(queue: Any) -> Run:
    x, y, z = uniform(queue, LONG), uniform(queue, LONG), uniform(queue, LONG)
    kernel = elementwise.ElementwiseKernel(
        queue.context, "float a, float *x, float *y, float *z", "z[i] = a * x[i] + y[i]"
    )
    return lambda: (kernel(2, x, y, z), z)[1]


def dot(queue: Any) -> Run:
    x, y = uniform(queue, LONG), uniform(queue, LONG)
    return lambda: arrays.dot(x, y)


def prefix_sum(queue: Any) -> Run:
    x, y = integers(queue, LONG), integers(queue, LONG)
    kernel = scan.InclusiveScanKernel(queue.context, np.int32, "a + b", "0")
    return lambda: kernel(x, y)


def copy_if(queue: Any) -> Run:
    x = integers(queue, LONG // 4)
    return lambda: algorithm.copy_if(x, "ary[i] % 3 == 0")[0][:1000]


def radix_sort(queue: Any) -> Run:
    x = integers(queue, LONG // 16)
    sort = algorithm.RadixSort(queue.context, "int *x", key_expr="x[i]", sort_arg_names=["x"])
    return lambda: sort(x, key_bits=16)[0][0]


def bitonic(queue: Any) -> Run:
    x = uniform(queue, LONG // 16)
    sort = bitonic_sort.BitonicSort(queue.context)
    return lambda: sort(x.copy())[0]


def normal_numbers(queue: Any) -> Run:
    x = uniform(queue, LONG // 2)
    generator = clrandom.PhiloxGenerator(queue.context, seed=1)

    def run() -> Any:
        generator.counter = [0] * 4
        generator.fill_normal(x)
        return x

    return run


def function(name: str, dtype: Any, queue: Any) -> Run:
    x = uniform(queue, LONG // 4, dtype=dtype)
    return lambda: getattr(clmath, name)(x)


def bessel(queue: Any) -> Run:
    x = arrays.to_device(queue, np.linspace(0.1, 40, LONG // 32))
    return lambda: clmath.bessel_jn(5, x)


def mandelbrot(queue: Any) -> Run:
    """The loop of pyopencl's example."""
    side = np.linspace(-1.5, 1.5, SIDE // 2, dtype=np.float32)
    points = arrays.to_device(queue, (side[None, :] - 0.6 + 1j * side[:, None]).ravel())
    counts = arrays.zeros(queue, points.size, np.int32)
    loop = """
        float x = 0, y = 0;
        int n = 0;
        for (; n < 200 && x * x + y * y <= 4; n++) {
            float next = x * x - y * y + c[i].x;
            y = 2 * x * y + c[i].y;
            x = next;
        }
        counts[i] = n"""
    kernel = elementwise.ElementwiseKernel(queue.context, "cfloat_t *c, int *counts", loop)
    return lambda: (kernel(points, counts), counts)[1]


def loopy_run(queue: Any, kernel: Any, **arguments: Any) -> Run:
    executor = kernel.executor(queue.context)
    return lambda: executor(queue, **arguments)[1][0]


def tiled_product(queue: Any) -> Run:
    import loopy as lp

    kernel = lp.make_kernel("{[i,j,k]: 0<=i,j,k<n}", "c[i,j] = sum(k, a[i,k] * b[k,j])")
    kernel = lp.assume(kernel, "n mod 16 = 0 and n > 0")
    kernel = lp.split_iname(kernel, "i", 16, outer_tag="g.1", inner_tag="l.1")
    kernel = lp.split_iname(kernel, "j", 16, outer_tag="g.0", inner_tag="l.0")
    kernel = lp.add_dtypes(lp.split_iname(kernel, "k", 16), {"a,b": np.float32})
    outer = "i_outer, j_outer, k_outer"
    for name, tile in ("a", ["k_inner", "i_inner"]), ("b", ["j_inner", "k_inner"]):
        kernel = lp.add_prefetch(kernel, name, tile, fetch_outer_inames=outer, default_tag="l.auto")
    a, b, c = (uniform(queue, SIDE // 2, SIDE // 2) for _ in range(3))
    return loopy_run(queue, kernel, a=a, b=b, c=c)


def stencil(queue: Any) -> Run:
    import loopy as lp

    sum_around = "u[i,j+1] + u[i+2,j+1] + u[i+1,j] + u[i+1,j+2] - 4 * u[i+1,j+1]"
    kernel = lp.make_kernel("{[i,j]: 0<=i,j<n}", f"out[i,j] = {sum_around}")
    kernel = lp.split_iname(kernel, "i", 16, outer_tag="g.1", inner_tag="l.1")
    kernel = lp.split_iname(kernel, "j", 16, outer_tag="g.0", inner_tag="l.0")
    side = 2 * SIDE
    u, out = uniform(queue, side + 2, side + 2), uniform(queue, side, side)
    return loopy_run(queue, kernel, u=u, out=out)


def n_body(queue: Any) -> Run:
    import loopy as lp

    squares = " + ".join(f"(x[i,{axis}] - x[j,{axis}])**2" for axis in range(3))
    kernel = lp.make_kernel(
        "{[i,j]: 0<=i,j<n}", f"potential[i] = sum(j, rsqrt({squares} + softening))"
    )
    kernel = lp.split_iname(kernel, "i", 256, outer_tag="g.0", inner_tag="l.0")
    x, potential = uniform(queue, 4096, 3), uniform(queue, 4096)
    return loopy_run(queue, kernel, x=x, potential=potential, softening=np.float32(0.01))


def in_c(argument: Any) -> list[Any]:
    """Whole numbers are `size_t`, and an array is followed by its offset."""
    if isinstance(argument, arrays.Array):
        return [ctypes.c_void_p(argument.data.int_ptr), ctypes.c_size_t(0)]
    return [ctypes.c_float(argument) if isinstance(argument, float) else ctypes.c_size_t(argument)]


def clblast(routine: str, queue: Any, result: Any, *arguments: Any) -> Run:
    call = getattr(ctypes.CDLL("libclblast.so.1"), f"CLBlast{routine}")

    def run() -> Any:
        passed = [word for argument in arguments for word in in_c(argument)]
        if status := call(*passed, ctypes.byref(ctypes.c_void_p(queue.int_ptr)), None):
            raise cl.Error(f"CLBlast failed with {status}")
        return result

    return run


ROW_MAJOR = 101
AS_IT_IS = 111


def sgemm(queue: Any) -> Run:
    a, b, c = (uniform(queue, SIDE, SIDE) for _ in range(3))
    sizes = [ROW_MAJOR, AS_IT_IS, AS_IT_IS, SIDE, SIDE, SIDE]
    return clblast("Sgemm", queue, c, *sizes, 1.0, a, SIDE, b, SIDE, 0.0, c, SIDE)


def sgemv(queue: Any) -> Run:
    side = 2 * SIDE
    a, x, y = uniform(queue, side, side), uniform(queue, side), uniform(queue, side)
    return clblast(
        "Sgemv", queue, y, ROW_MAJOR, AS_IT_IS, side, side, 1.0, a, side, x, 1, 0.0, y, 1
    )


PROGRAMS: dict[str, Callable[[Any], Run]] = {
    "pyopencl axpy": axpy,
    "pyopencl dot": dot,
    "pyopencl scan": prefix_sum,
    "pyopencl copy_if": copy_if,
    "pyopencl radix sort": radix_sort,
    "pyopencl bitonic sort": bitonic,
    "pyopencl normal numbers": normal_numbers,
    "pyopencl sin, f32": partial(function, "sin", np.float32),
    "pyopencl exp, f64": partial(function, "exp", np.float64),
    "pyopencl Bessel": bessel,
    "pyopencl Mandelbrot": mandelbrot,
    "loopy tiled product": tiled_product,
    "loopy stencil": stencil,
    "loopy n-body": n_body,
    "CLBlast SGEMM": sgemm,
    "CLBlast SGEMV": sgemv,
}
