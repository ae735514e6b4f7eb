"""A limit on how many threads work at once, which lets the most urgent go first."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Slots:
    def __init__(self, count: int) -> None:
        self._free, self._changed = count, threading.Condition()
        self.waiting: list[int] = []

    @contextmanager
    def take(self, rank: int) -> Iterator[None]:
        """Of the threads that wait, the one with the lowest rank gets the next slot."""
        with self._changed:
            self.waiting.append(rank)
            self._changed.wait_for(lambda: self._free and rank == min(self.waiting))
            self.waiting.remove(rank)
            self._free -= 1
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._free += 1
                self._changed.notify_all()
