"""Synthetic training patches: scenes from photographs, read by simulated sensors."""
