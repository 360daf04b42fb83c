"""Convolutions and their adjoints, as implicit matrix products."""
