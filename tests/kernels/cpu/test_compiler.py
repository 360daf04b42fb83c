import types

import numba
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


def _triple(x):
    return 3 * x


def test_the_cache_is_used_unless_a_file_holds_another_signature(monkeypatch, tmp_path):
    def fresh():
        function = types.FunctionType(_triple.__code__, globals())
        return compiled(function)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    first = fresh()
    assert (first(1), first(0.5)) == (3, 1.5)
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    second = fresh()
    assert (second(0.5), second(1)) == (1.5, 3)
    assert (second.stats.cache_misses.total(), second.stats.cache_hits.total()) == (1, 1)
