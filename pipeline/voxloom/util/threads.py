"""Thread helpers: an ordered map in bounded memory, a shared cache and a periodic call."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

A = TypeVar("A")
B = TypeVar("B")
P = ParamSpec("P")


def ordered_map(work: Callable[[A], B], items: Iterable[A], threads: int) -> Iterator[B]:
    """`Executor.map` takes all of `items` at once, and a corpus does not fit."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def shared_cache(size: int) -> Callable[[Callable[P, B]], Callable[P, B]]:
    """As `lru_cache`, but threads that ask for the same value at once compute it only once."""

    def decorate(function: Callable[P, B]) -> Callable[P, B]:
        cached, guard = functools.lru_cache(size)(function), threading.Lock()

        @functools.lru_cache(1024)
        def lock_for(*_: Hashable) -> threading.Lock:
            return threading.Lock()

        def shared(*arguments: P.args, **named: P.kwargs) -> B:
            with guard:
                lock = lock_for(*arguments)
            with lock:
                return cached(*arguments, **named)  # type: ignore[arg-type]

        return shared

    return decorate


class Repeating:
    """Calls `work` every `seconds` until it is stopped."""

    def __init__(self, work: Callable[[], object], seconds: float) -> None:
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._repeat, args=(work, seconds), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Waits for a call that is under way."""
        self._stopping.set()
        self._thread.join()

    def _repeat(self, work: Callable[[], object], seconds: float) -> None:
        while not self._stopping.wait(seconds):
            work()
