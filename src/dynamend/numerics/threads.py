"""Independent pieces of work on all cores. NumPy, SciPy and JAX release the interpreter's lock."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 8  # each holds its own work arrays, and more would only queue for the lock


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _MOST_THREADS)


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`work` on each item, in the items' order. Each call sees the caller's device and `np.errstate`."""
    items = list(items)
    if min(len(items), cores()) < 2:
        return [work(item) for item in items]
    with meanwhile(work, items) as results:
        pass
    return results


@contextmanager
def meanwhile(work: Callable[[T], R], items: Iterable[T]) -> Iterator[list[R]]:
    """As `in_threads`, while the block runs. The list is filled when the block ends."""
    pool, results = ThreadPoolExecutor(cores()), list[R]()
    try:
        futures = [pool.submit(copy_context().run, work, item) for item in items]
        yield results
        results += [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Our own threads use the cores better, and so sums come out the same on any number of them."""
    with threadpool_limits(1):
        yield
