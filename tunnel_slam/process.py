"""What the command and the node ask of their process."""

import ctypes
import gc
import os
import platform
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event

MALLOC_OPTIONS = {-1: 2**30, -3: 2**25, -8: 1}  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX
GLIBC = platform.libc_ver()[0] == "glibc"
RESERVED = 200 * 2**20  # bytes


def tune_for_tracking() -> None:
    """Call before importing numpy."""
    # Our arrays are small, and idle thread pools spin on the other cores.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(name, "1")
    # The libraries make a million lasting objects. Each full collection would cost a scan's time.
    gc.set_threshold(100_000)
    # By default glibc hands each cloud's memory back to the kernel, and faults it in again.
    if GLIBC:
        for option, value in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def reserve_memory() -> None:
    """Touch now what the first scans would fault in page by page. glibc is tuned to keep it."""
    blocks = [b"\1" * 2**24 for _ in range(RESERVED // 2**24)]
    blocks.clear()


def release_memory() -> None:
    """Hand back what tracking has freed. The large arrays of a run's end cannot reuse it."""
    if GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def interruption() -> Iterator[Callable[[], bool]]:
    """Ctrl-C and SIGTERM only raise a flag, so that the work can end in order."""
    asked, numbers = Event(), (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, lambda *_: asked.set()) for number in numbers]
    try:
        yield asked.is_set
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
