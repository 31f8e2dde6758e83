"""Map a function over items in threads, in order, a bounded number of items ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

_PREFETCH_PER_THREAD = 2


def map_in_threads[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    thread_count: int,
    *,
    estimate_bytes: Callable[[T], int] = lambda _: 0,
    max_bytes: int = 0,
) -> Iterator[R]:
    """Yield `function(item)` for each item, in the order of `items`.

    Args:
        function: Called once for each item. Its exception is raised when that result is due.
        items: Consumed lazily, about two items for each thread ahead of the results.
        thread_count: The size of the thread pool. With 1 or less, the calling thread is used.
        estimate_bytes: Returns the memory of an item's call and result. It counts until the
            caller asks for the result after that one.
        max_bytes: The limit on the sum of those estimates. A larger item is processed alone.
    """
    if thread_count <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(thread_count)
    try:
        futures: deque[Future[R]] = deque()
        byte_counts: deque[int] = deque()
        for item in items:
            byte_counts.append(estimate_bytes(item))
            while futures and sum(byte_counts) > max_bytes:
                yield futures.popleft().result()
                byte_counts.popleft()
            futures.append(pool.submit(function, item))
            if len(futures) > _PREFETCH_PER_THREAD * thread_count:
                yield futures.popleft().result()
                byte_counts.popleft()
        while futures:
            yield futures.popleft().result()
    except GeneratorExit:  # Any thread may collect an abandoned generator, even one of the pool's.
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    except BaseException:
        pool.shutdown(cancel_futures=True)
        raise
    pool.shutdown()
