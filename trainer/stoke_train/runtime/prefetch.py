"""Working on the next batches while the current one is computed."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def prefetch(
    work: Callable[[_Item], _Result], items: Iterator[_Item], threads: int = 1, depth: int = 8
) -> Generator[_Result, None, None]:
    """Do as `map`, but ahead. The items are drawn ahead too. An error surfaces where its result would have."""
    drawer = ThreadPoolExecutor(1, "draw")
    workers = ThreadPoolExecutor(threads, "prefetch")

    def ahead() -> Future[_Result | None]:
        drawn = drawer.submit(next, items, None)

        def work_on_it() -> _Result | None:
            item = drawn.result()
            return None if item is None else work(item)

        return workers.submit(work_on_it)

    try:
        pending = deque(ahead() for _ in range(depth))
        while (result := pending.popleft().result()) is not None:
            pending.append(ahead())
            yield result
    finally:
        workers.shutdown(cancel_futures=True)
        drawer.shutdown(cancel_futures=True)


def in_threads(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Generator[_Result, None, None]:
    """Do as `map`, on several threads if asked. Closing it drops the work that has not begun."""
    if threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(work, items)
