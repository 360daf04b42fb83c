"""The CPU back end: Numba, SIMD and threads."""
