"""Running the passes over a simulation here, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

CLIENT: ContextVar[Any] = ContextVar("client", default=None)


def each_block[T](work: Callable[..., T], shared: Any, blocks: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    """`work(shared, *block)` for each block, in order. A cluster gets `shared` once, and a few blocks ahead."""
    client = CLIENT.get()
    if client is None:
        yield from (work(shared, *block) for block in blocks)
        return
    # As a task, not scattered data, so that it can be made again when a worker dies.
    held = client.submit(_Holder(shared), pure=False)
    ahead, running = 2 * max(sum(client.nthreads().values()), 1), deque[Any]()
    for block in blocks:
        running.append(client.submit(work, held, *block, pure=False))
        if len(running) > ahead:
            yield running.popleft().result()
    yield from (future.result() for future in running)


def in_one_go[T](work: Callable[[], T]) -> T:
    """For a pass whose blocks depend on each other."""
    client = CLIENT.get()
    return work() if client is None else client.submit(work, pure=False).result()


class _Holder:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self) -> Any:
        return self.value
