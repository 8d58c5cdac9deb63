"""The memory's bandwidth, as the time that it takes to read a token's weights and nothing else."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.common.results import Timing
from bench.decoders.llama import BLOCK_SIZE
from bench.decoders.shapes import Decoder

ROUNDS = 5
# Each thread reads its share this many times in a round, so that starting it does not count.
PASSES = 8


def token_bytes(decoder: Decoder, context: int) -> int:
    """The matrices as the file holds them, and the cache."""
    shape = decoder.shape
    float_bytes = np.dtype(decoder.format.activations).itemsize
    projected = 2 * (shape.heads + shape.key_heads) * shape.head_size
    weights = shape.width * (shape.layers * (projected + 3 * shape.feed_forward) + shape.vocabulary)
    weight_bytes = 0.5 + float_bytes / BLOCK_SIZE if decoder.format.four_bit else float_bytes
    cached = 2 * shape.layers * shape.key_heads * shape.head_size * context
    return int(weights * weight_bytes) + cached * float_bytes


def time_reading(size: int, threads: int) -> Timing:
    """The best of a few rounds of reading `size` bytes."""
    shares = np.array_split(np.ones(size // 4, np.int32), threads)

    def read(share: NDArray[Any]) -> None:
        for _ in range(PASSES):
            share.max()

    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(ROUNDS):
            start = time.perf_counter()
            list(pool.map(read, shares))
            times.append((time.perf_counter() - start) / PASSES)
    seconds = min(times)
    return Timing("CPU", np.__version__, 1e3 * seconds, details={"gb_per_s": size / seconds / 1e9})
