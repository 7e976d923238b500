"""Our own threads, which do better with small arrays than the libraries' pools beside them."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Given = TypeVar("Given")
Made = TypeVar("Made")


@cache
def _pools(with_torch: bool) -> ThreadpoolController:
    """Finding them takes a while, and torch brings its own."""
    return ThreadpoolController()


@contextmanager
def without_pools() -> Iterator[None]:
    """Meanwhile, BLAS and OpenMP work on the calling thread alone."""
    with ExitStack() as restore:
        if with_torch := "torch" in sys.modules:  # its MKL is linked in, where nothing finds it
            import torch

            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        restore.enter_context(_pools(with_torch).limit(limits=1))
        yield


def helpers(count: int, name: str) -> ThreadPoolExecutor:
    """OpenMP's limit holds for one thread, so each sets its own."""
    pools = _pools("torch" in sys.modules).select(user_api="openmp")
    return ThreadPoolExecutor(count, name, lambda: pools.limit(limits=1))


def of_both(work: Callable[[Given], Made], source: Given, target: Given) -> tuple[Made, Made]:
    with helpers(1, "target") as beside:
        second = beside.submit(work, target)
        return work(source), second.result()


def ahead(items: Iterator[Made], depth: int) -> Generator[Made, None, None]:
    """The same items, fetched by another thread."""
    with helpers(1, "ahead") as reader:
        queue = deque(reader.submit(next, items, None) for _ in range(depth))
        while (item := queue.popleft().result()) is not None:
            queue.append(reader.submit(next, items, None))
            yield item
