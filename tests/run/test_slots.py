import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tfmatrix._core.slots import Slots


def test_the_lowest_rank_that_waits_goes_next():
    slots, order, ranks = Slots(1), [], [5, 2, 9, 2, 0]

    def work(rank):
        with slots.take(rank):
            order.append(rank)

    with ThreadPoolExecutor(len(ranks)) as pool, slots.take(7):
        pool.map(work, ranks)
        while len(slots.waiting) < len(ranks):
            time.sleep(0.001)
        assert not order
    assert order == sorted(ranks)


def test_every_slot_is_used_again_after_a_failure():
    slots, together = Slots(3), threading.Barrier(3, timeout=10)
    with pytest.raises(KeyError), slots.take(0):
        raise KeyError

    def work(rank):
        with slots.take(rank):
            return together.wait()

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(work, range(6))) == [0, 0, 1, 1, 2, 2]
