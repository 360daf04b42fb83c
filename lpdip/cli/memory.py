"""Keeping the command within a limit on its address space, as `ulimit -v` and job queues set."""

import sys

M_ARENA_MAX = -8  # glibc's number for this setting of `mallopt`.


def spare_address_space() -> None:
    """Under such a limit, have all threads share one heap.

    glibc otherwise reserves 64 MiB for each thread, which counts against the limit though unused.
    """
    if sys.platform == "linux":
        import ctypes
        import resource

        is_limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
        if is_limited and hasattr(libc := ctypes.CDLL(None), "mallopt"):  # musl has none.
            libc.mallopt(M_ARENA_MAX, 1)
