"""Independent pieces of work on all cores. NumPy and JAX release the interpreter's lock; SciPy's LAPACK does not."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ContextDecorator, contextmanager
from contextvars import ContextVar, copy_context
from threading import Event, Lock
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 8  # each holds its own work arrays, and more would only queue for the lock
_confined = ContextVar("confined", default=False)
# Each is set when its caller stops waiting.
_callers: ContextVar[tuple[Event, ...]] = ContextVar("callers", default=())


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _MOST_THREADS)


def in_threads[T, R](work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`work` on each item, in the items' order. Each call sees the caller's device and `np.errstate`."""
    items = list(items)
    if min(len(items), cores()) < 2:
        return [work(item) for item in items]
    with meanwhile(work, items) as results:
        pass
    return results


@contextmanager
def meanwhile[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[list[R]]:
    """As `in_threads`, while the block runs. The list is filled when the block ends."""
    results, ended = list[R](), Event()
    if _confined.get():
        yield results
        results += map(work, items)
        return

    def run(item: T) -> R:
        _callers.set((*_callers.get(), ended))
        stop_if_abandoned()
        return work(item)

    pool = ThreadPoolExecutor(cores())
    try:
        futures = [pool.submit(copy_context().run, run, item) for item in items]
        yield results
        results += [future.result() for future in futures]
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """For long loops, so that Ctrl-C or an error in a waiting thread need not wait for their end."""
    if any(ended.is_set() for ended in _callers.get()):
        raise CancelledError


@contextmanager
def on_this_thread(wanted: bool) -> Iterator[None]:
    """For work that calls a user's function, which may keep state or depend on the thread's settings."""
    token = _confined.set(wanted)
    try:
        yield
    finally:
        _confined.reset(token)


class _OneBlasThread(ContextDecorator):
    """Our own threads use the cores better, and so sums come out the same on any number of them.

    The limit belongs to the process, so of calls that overlap the first sets it and the last lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._users = Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limits = threadpool_limits(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.restore_original_limits()


one_blas_thread = _OneBlasThread()
