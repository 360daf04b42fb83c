"""Time and memory on the CPU."""
