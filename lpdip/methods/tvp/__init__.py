"""Restoring under a TV_p prior: the settings, the course of a solve, and a file a data term."""

from lpdip.methods.tvp.method import TVp

__all__ = ["TVp"]
