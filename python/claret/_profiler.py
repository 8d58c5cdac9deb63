"""The Chrome trace that `SessionOptions.enable_profiling` asks for."""

import contextlib
import os
import time
import weakref
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from . import _native


class Profiler:
    """A session's timeline. It is written when it is ended, or else when the session goes."""

    def __init__(self, prefix: str | None) -> None:
        """With no `prefix` for its file, it records nothing."""
        self.trace: _native.Trace | None = None
        self.start_time_ns = 0
        if prefix is not None:
            self.trace = _native.Trace()
            self.start_time_ns = time.time_ns()
            name = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
            self._name = name
            self._write = weakref.finalize(
                self, _write, self.trace, Path(name).absolute(), os.getpid()
            )

    @contextlib.contextmanager
    def span(self, name: str) -> Iterator[None]:
        """Records some work."""
        start = time.perf_counter_ns()
        yield
        if self.trace is not None:
            self.trace.add_span(name, time.perf_counter_ns() - start)

    def end(self) -> str:
        """Writes the file, and gives its name, or nothing if it is not recording."""
        if self.trace is None:
            return ""
        self.trace = None
        self._write()
        return self._name


def _write(trace: _native.Trace, path: Path, process: int) -> None:
    # A fork has a copy of the timeline, but the file is its parent's.
    if process == os.getpid():
        _native.replace_file(path, trace.to_json().encode())
