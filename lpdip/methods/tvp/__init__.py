"""Restoring under a TV_p prior: the settings, their defaults, and the course of a solve."""

from lpdip.methods.tvp.method import TVp

__all__ = ["TVp"]
