import multiprocessing
import threading
import time

import pytest

from lpdip_kernels.host import in_threads


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")


def meet():
    """It ends only if two threads work at once."""
    barrier = threading.Barrier(2, timeout=20)
    assert sorted(in_threads(lambda _: barrier.wait(), range(2))) == [0, 1]


def test_two_threads_work_at_once():
    meet()


def test_results_keep_their_order_when_calls_nest():
    table = in_threads(lambda row: in_threads(lambda x: row * x, range(20)), range(30))
    assert table == [[row * x for x in range(20)] for row in range(30)]


def test_an_error_reaches_the_caller_and_stops_the_rest():
    begun = []

    def work(item):
        begun.append(item)
        time.sleep(0.01)
        raise KeyError("lost")

    with pytest.raises(KeyError, match="lost"):
        in_threads(work, range(500))
    assert len(begun) < 500


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_threads_of_its_own():
    meet()
    child = multiprocessing.get_context("fork").Process(target=meet, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
