"""Kernels with one independent job per element, bound through `Kernels.each` on any device."""
