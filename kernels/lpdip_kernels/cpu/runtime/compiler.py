"""Compiling CPU kernels, and keeping their machine code."""

import contextlib
import pickle
from collections.abc import Callable
from typing import Any

import numba
from numba import njit, types
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.sigutils import normalize_signature

from lpdip_kernels import cache
from lpdip_kernels.fingerprint import fingerprint
from lpdip_kernels.jit import OPTIONS, jitable


class UnsupportedNumba(RuntimeError):
    """Takes the name of a private part of Numba that is not as expected."""

    def __str__(self) -> str:
        return (
            f"Numba {numba.__version__} has changed its {self.args[0]}, on which lpdip's CPU "
            "kernels rely: install a version that `pip check` accepts"
        )


def compiled(function: Callable[..., Any]) -> Any:
    """Compile an entry point, which Python calls without the GIL. Its helpers are `@formula`s."""
    return _cached_kernel(function, nogil=True)


def native(function: Callable[..., None], **options: Any) -> Any:
    """`compiled`, for a kernel that only `threads.spread` calls, and that may take pointers."""
    # These are a `routine`'s options too. Numba compiles a helper anew for each caller's options.
    return _cached_kernel(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


def routine(function: Callable[..., Any]) -> Any:
    """A helper of CPU kernels alone, which LLVM need not inline."""
    return jitable(function)


def _cached_kernel(function: Callable[..., Any], **options: Any) -> Any:
    function.jit_options = OPTIONS | options  # type: ignore[attr-defined]  # for its fingerprint
    kernel = njit(**OPTIONS | options)(function)
    if not isinstance(getattr(kernel, "_cache", None), NullCache):
        raise UnsupportedNumba("cache")
    kernel._cache = KernelCache(function, function)
    return kernel


class KernelCache(NullCache):
    """Stands in for Numba's cache of `function`, which is made from `origin` and nothing else.

    Numba's own writes into the install, misses an edited helper, trusts a damaged file, and can
    hand one processor another's code.
    """

    def __init__(self, function: Callable[..., Any], origin: Any) -> None:
        self._function, self._origin = function, origin

    def load_overload(self, signature: Any, context: Any) -> Any:
        if not (key := self._key(signature, context.codegen())):
            return None
        # Symbols are named after the function, and two closures from disk must not share one.
        self._function.__qualname__ = key.replace("-", "_")
        if code := cache.load(key):
            rtsys.initialize(context)
            with contextlib.suppress(ImportError):  # a formula's module may have no name to go by
                return CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        key = self._key(signature, result.codegen)
        if key and not result.library.has_dynamic_globals:  # addresses, which hold for one process
            cache.save(key, serialize.dumps(result._reduce()))

    def _key(self, signature: Any, codegen: Any) -> str | None:
        arguments = list(map(_described, normalize_signature(signature)[0]))
        processor = codegen.magic_tuple()  # the system, the CPU's name and its features
        digest = fingerprint(self._origin, arguments, processor)
        return digest and cache.key_of(self._function.__name__, digest)


def _described(kind: Any) -> Any:
    """A Numba type. Its own name leaves out the fields of a named tuple."""
    if isinstance(kind, types.BaseTuple):
        return getattr(kind, "instance_class", tuple), list(map(_described, kind))
    return str(kind)
