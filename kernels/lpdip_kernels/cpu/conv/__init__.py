"""Convolutions and their adjoints, by Winograd's algorithms. `bindings` is the way in."""
