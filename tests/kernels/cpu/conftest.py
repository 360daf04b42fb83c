import pytest

from lpdip_kernels.cpu.runtime import threads


def _forget_threads():
    threads.pool().close()
    threads.pool.cache_clear()


@pytest.fixture
def three_threads(monkeypatch):
    """A pool of three, however many cores there are."""
    _forget_threads()
    monkeypatch.setattr(threads, "count", lambda: 3)
    yield
    _forget_threads()
