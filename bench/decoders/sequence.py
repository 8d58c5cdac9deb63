"""Feeds tokens to a decoder, and hands its cache from each step to the next."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.common.tensors import Tensors
from bench.decoders.shapes import Decoder

# The most tokens in one step.
CHUNK = 512
CHECKED_PROMPT = 8
# A prime, with which tokens go through the whole vocabulary.
TOKEN_STRIDE = 7919


def empty_cache(decoder: Decoder) -> list[NDArray[Any]]:
    shape = decoder.shape
    empty = np.zeros((1, shape.key_heads, 0, shape.head_size), decoder.format.activations)
    return [empty] * (2 * shape.layers)


class Sequence(ABC):
    def __init__(self, decoder: Decoder) -> None:
        self.vocabulary = decoder.shape.vocabulary
        self.restart()

    def restart(self) -> None:
        self.length = 0
        self.logits: Any = None

    @abstractmethod
    def step(self, count: int) -> float:
        """Appends tokens, and returns the time in ms.

        For a single token that includes fetching its logits, as sampling the next one would.
        """

    def next_tokens(self, count: int) -> NDArray[np.int64]:
        positions = np.arange(self.length, self.length + count, dtype=np.int64)
        return positions * TOKEN_STRIDE % self.vocabulary

    def extend_to(self, length: int) -> None:
        while self.length < length:
            self.step(min(CHUNK, length - self.length))

    def checked_logits(self) -> Tensors:
        """The logits of a short prompt, and of a token that reads its cache."""
        self.restart()
        self.step(CHECKED_PROMPT)
        prompt = np.asarray(self.logits).astype(np.float32)
        self.step(1)
        return {"prompt": prompt, "token": self.logits.astype(np.float32)}


class OnnxSequence(Sequence):
    def __init__(self, decoder: Decoder, session: Any, run: Callable[..., list[Any]]) -> None:
        """`run` is the session's method that leaves the outputs on its device."""
        self._run = run
        self._names = [port.name for port in session.get_inputs()]
        self._empty_cache = empty_cache(decoder)
        super().__init__(decoder)

    def restart(self) -> None:
        super().restart()
        self._cache = self._empty_cache

    def step(self, count: int) -> float:
        end = self.length + count
        tokens = self.next_tokens(count)
        mask = np.ones((1, end), np.int64)
        self.logits = None
        start = time.perf_counter()
        feed = dict(zip(self._names, [tokens[None], mask, *self._cache], strict=True))
        logits, *cache = self._run(None, feed)
        self.logits = np.asarray(logits) if count == 1 else logits
        elapsed = time.perf_counter() - start
        self._cache = cache
        self.length = end
        return 1e3 * elapsed
