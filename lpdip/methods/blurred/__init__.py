"""What methods that undo a blur share, and Richardson and Lucy's method."""

from lpdip.methods.blurred.richardson_lucy import RichardsonLucy

__all__ = ["RichardsonLucy"]
