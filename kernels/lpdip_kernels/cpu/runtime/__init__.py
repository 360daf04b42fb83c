"""How kernels are compiled, cached and run. Only this package uses private parts of Numba."""
