from numba.core import caching

from lpdip_kernels.cpu.compiler import compiled


def _double(x):
    return 2 * x


def test_a_kernel_still_compiles_with_nowhere_to_cache_it(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    kernel = compiled(_double)
    assert kernel(4) == 8
    assert kernel.stats.cache_path is None
