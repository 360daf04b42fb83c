"""Converting between an image's channels and the opponent colours that the TV solvers smooth.

A *plane* is the luminance or one chrominance: `planes = basis @ channels` at each pixel, for an
orthonormal `basis`. `as_planes` and `as_channels` convert whole arrays. The `@formula`s convert one
pixel inside a kernel, where `basis` is flat.

Kernels take `*bands_of(basis)` last. Only that tuple's length matters: it makes the number of
channels a constant of the compiled kernel, so that its loops unroll.
"""

from typing import Any

import numpy as np

from lpdip.sensor.opponent import opponent_basis
from lpdip.sensor.reading import bands_of
from lpdip_kernels import Array, Kernels
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import put, repeated


@formula
def to_plane(basis: Any, k: int, channels: Any) -> Any:
    """Plane k of a pixel, from the tuple of its channels."""
    total = basis[k * len(channels)] * channels[0]
    for j in range(1, len(channels)):
        total += basis[k * len(channels) + j] * channels[j]
    return total


@formula
def to_channel(basis: Any, j: int, planes: Any) -> Any:
    """Channel j of a pixel, from the tuple of its planes."""
    total = basis[j] * planes[0]
    for k in range(1, len(planes)):
        total += basis[k * len(planes) + j] * planes[k]
    return total


@formula
def pixel_of(values: Any, first: int, step: int, bands: Any) -> Any:
    """A tuple as long as `bands`, of values that lie `step` apart."""
    pixel = repeated(values[first], bands)
    for k in range(1, len(bands)):
        pixel = put(pixel, k, values[first + k * step])
    return pixel


@formula
def _multiply(i: int, out: Any, values: Any, matrix: Any, n: int, *bands: int) -> None:
    pixel = pixel_of(values, i, n, bands)
    for k in range(len(bands)):
        out[k * n + i] = to_plane(matrix, k, pixel)


def as_planes(kernels: Kernels, channels: Array) -> Array:
    """From floats of (channels, *shape), in any layout."""
    return _in_basis(kernels, channels, opponent_basis(len(channels)))


def as_channels(kernels: Kernels, planes: Array) -> Array:
    """The inverse of `as_planes`."""
    return _in_basis(kernels, planes, opponent_basis(len(planes)).T)


def _in_basis(kernels: Kernels, values: Array, matrix: np.ndarray) -> Array:
    values, n = kernels.asarray(values), values[0].size
    out, rows = kernels.xp.empty_like(values), kernels.asarray(matrix, values.dtype)
    kernels.each(_multiply, n, out, values, rows, n, *bands_of(rows))()
    return out
