"""Demosaicing and TV_p denoising on hand-written Numba and CUDA kernels."""

__version__ = "0.1.0"
