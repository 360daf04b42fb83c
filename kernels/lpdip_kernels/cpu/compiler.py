"""Compiling CPU kernels, with a disk cache that follows their sources."""

from collections.abc import Callable
from typing import Any

from numba import njit

from lpdip_kernels.sources import fingerprint


def compiled(function: Callable[..., Any]) -> Any:
    """Compile an entry point, which Python calls without the GIL. Its helpers are `@formula`s."""
    # Numba names its cache files after the function, and alone would miss an edited helper.
    function.__qualname__ += "_" + fingerprint(function.__code__.co_filename)
    return njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})(function)
