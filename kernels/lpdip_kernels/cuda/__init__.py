"""The CUDA back end: Numba CUDA and CUDA C++, launched through CuPy."""
