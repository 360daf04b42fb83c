"""How kernels are compiled and launched. Only this package touches the driver and compilers."""
