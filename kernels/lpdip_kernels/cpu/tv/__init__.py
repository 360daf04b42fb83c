"""The TV_p kernels on the CPU."""
