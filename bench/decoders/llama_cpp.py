"""Runs a decoder's GGUF file in llama.cpp, through the C interface that llama-cpp-python binds."""

import time
from typing import Any

import llama_cpp
import numpy as np

from bench.common.errors import BenchError
from bench.decoders.sequence import CHUNK, Sequence
from bench.decoders.shapes import Decoder

VERSION = f"of llama-cpp-python {llama_cpp.__version__}"


@llama_cpp.llama_log_callback
def _ignore_message(*_: Any) -> None:
    pass


class LlamaCppSequence(Sequence):
    """llama.cpp with its defaults, which keep the cache in f16."""

    def __init__(self, decoder: Decoder, threads: int, longest: int) -> None:
        llama_cpp.llama_log_set(_ignore_message, None)
        llama_cpp.llama_backend_init()
        path = bytes(decoder.gguf)
        model = llama_cpp.llama_model_load_from_file(path, llama_cpp.llama_model_default_params())
        if not model:
            raise BenchError(f"llama.cpp cannot load {decoder.gguf}")
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = max(longest, CHUNK)
        options.n_threads = options.n_threads_batch = threads
        self._context = llama_cpp.llama_init_from_model(model, options)
        if not self._context:
            raise BenchError(f"llama.cpp cannot make a context of {longest} tokens")
        self._batch = llama_cpp.llama_batch_init(CHUNK, 0, 1)
        super().__init__(decoder)

    def restart(self) -> None:
        super().restart()
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)

    def step(self, count: int) -> float:
        batch = self._batch
        batch.n_tokens = count
        for place, token in enumerate(self.next_tokens(count)):
            batch.token[place] = token
            batch.pos[place] = self.length + place
            batch.n_seq_id[place] = 1
            batch.seq_id[place][0] = 0
            batch.logits[place] = True
        start = time.perf_counter()
        if status := llama_cpp.llama_decode(self._context, batch):
            raise BenchError(f"llama_decode gave {status}")
        logits = llama_cpp.llama_get_logits(self._context)
        elapsed = time.perf_counter() - start
        self.logits = np.ctypeslib.as_array(logits, (1, count, self.vocabulary))
        self.length += count
        return 1e3 * elapsed
