"""Arithmetic on red, green and blue as a tuple, for kernels that keep a colour in registers."""

from typing import Any

from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, smaller


@formula
def triple(values: Any, at: Any) -> Any:
    """Three neighbouring values of a flat array."""
    return values[at], values[at + 1], values[at + 2]


@formula
def store(out: Any, at: int, colour: Any) -> None:
    out[at], out[at + 1], out[at + 2] = colour


@formula
def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@formula
def times(colour: Any, factor: Any) -> Any:
    return colour[0] * factor, colour[1] * factor, colour[2] * factor


@formula
def plus(colour: Any, other: Any, factor: Any) -> Any:
    """`colour + factor * other`."""
    red, green, blue = times(other, factor)
    return colour[0] + red, colour[1] + green, colour[2] + blue


@formula
def clamp(value: Any, least: Any, most: Any) -> Any:
    return smaller(most, larger(least, value))


@formula
def limited(colour: Any, most: Any) -> Any:
    """Each channel, clipped to ±`most`."""
    red, green, blue = colour
    return clamp(red, -most, most), clamp(green, -most, most), clamp(blue, -most, most)
