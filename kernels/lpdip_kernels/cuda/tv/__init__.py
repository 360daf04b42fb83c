"""The TV_p kernels on a GPU, in Numba CUDA."""
