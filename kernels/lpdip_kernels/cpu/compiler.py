"""Compiling CPU kernels, with a disk cache that follows their sources."""

import contextlib
from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.sigutils import normalize_signature
from numba.extending import register_jitable

from lpdip_kernels.sources import fingerprint

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first set up its whole compiler, which takes most of a second.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            found = self._load_overload(signature, context)
            # Two processes that save different signatures at once can pick the same file name.
            if found and found.signature.args == normalize_signature(signature)[0]:
                return found
        return None


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile an entry point, which Python calls without the GIL. Its helpers are `@formula`s."""
    # Numba names its cache files after the function, and alone would miss an edited helper.
    function.__qualname__ += "_" + fingerprint(function.__code__.co_filename)
    kernel = njit(nogil=True, **OPTIONS | options)(function)
    # Beside a read-only install Numba uses the user's cache folder, and raises if there is none.
    with contextlib.suppress(RuntimeError):
        kernel._cache = _Cache(function)
    return kernel


def native(function: Callable[..., None]) -> Any:
    """`compiled`, for a kernel that only `threads.spread` calls, and that may take pointers."""
    return compiled(function, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def routine(function: Callable[..., Any], **options: Any) -> Any:
    """A helper of CPU kernels alone, which LLVM need not inline."""
    return register_jitable(no_cfunc_wrapper=True, **OPTIONS | options)(function)
