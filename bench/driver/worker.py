"""Times one program on the one driver that this process can see, and prints that as JSON."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl

from bench.common.timing import elapsed_ms, median_ms
from bench.driver.programs import PROGRAMS


class DriverClock:
    """Adds up builds, and launches to their ends. Python's writing of the source is left out."""

    def __init__(self, queue: Any) -> None:
        self.queue = queue
        self.seconds = 0.0
        self.is_running = True
        cl.Program.build = self.timed(cl.Program.build)
        launch = self.timed(cl._cl.enqueue_nd_range_kernel)
        cl._cl.enqueue_nd_range_kernel = cl.enqueue_nd_range_kernel = launch

    def timed(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **options: Any) -> Any:
            if not self.is_running:
                return call(*arguments, **options)
            start = time.perf_counter()
            result = call(*arguments, **options)
            self.queue.finish()
            self.seconds += time.perf_counter() - start
            return result

        return wrapper


def weighted_size(result: Any) -> float:
    """A mean in which later elements count for more, so that their order matters."""
    sizes = np.abs(result.astype(np.float64)).ravel()
    return float((sizes * np.linspace(1, 2, sizes.size)).mean())


def measure(name: str, seconds: float) -> dict[str, Any]:
    # Intel's runtime does not keep a context alive for its queue.
    context = cl.Context(cl.get_platforms()[0].get_devices())
    queue = cl.CommandQueue(context)
    clock = DriverClock(queue)
    run = PROGRAMS[name](queue)

    def finished() -> None:
        run()
        queue.finish()

    whole_ms = elapsed_ms(finished)
    clock.is_running = False
    return {
        # A library that calls the driver itself is timed whole.
        "first_ms": 1e3 * clock.seconds or whole_ms,
        "warm_ms": median_ms(finished, seconds),
        "size": weighted_size(run().get()),
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], float(sys.argv[2]))))
