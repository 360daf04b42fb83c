import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from lpdip.executors import in_order


def test_results_come_in_order_with_few_items_waiting_and_each_failure_apart():
    taken = []
    items = (taken.append(n) or n for n in range(-2, 50))
    with ThreadPoolExecutor(3) as pool:
        with contextlib.closing(in_order(pool, lambda a, n: a / n, items, 3, 12)) as results:
            first = [next(results) for _ in range(4)]
        assert [item for item, _ in first] == [-2, -1, 0, 1] and len(taken) == 6
        assert [first[n][1]() for n in (0, 1, 3)] == [-6, -12, 12]
        with pytest.raises(ZeroDivisionError):
            first[2][1]()
