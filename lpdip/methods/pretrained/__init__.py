"""The pre-trained network: its inputs, its design and weights, and its fit to one mosaic."""

from lpdip.methods.pretrained.method import Pretrained

__all__ = ["Pretrained"]
