"""The discrete gradient, its adjoint, ℓp norms and the TV_p semi-norm, for NumPy or CuPy arrays."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lpdip.tv.checks import checked_image, checked_p, checked_skew, checked_spacing
from lpdip_kernels import Array

PIXELS_AT_A_TIME = 1 << 15


def conjugate(p: ArrayLike) -> np.ndarray:
    """The exponent q of the dual norm: `1/p + 1/q = 1`."""
    with np.errstate(divide="ignore"):
        return 1 / (1 - 1 / np.asarray(p, float))


def axis_weights(
    ndim: int, p: ArrayLike, spacing: ArrayLike | None = None, skew: ArrayLike | None = None
) -> np.ndarray:
    """The factor `skew ** (1/p) / spacing` on each axis's differences, as (*p.shape, ndim)."""
    exponent = 1 / np.asarray(p, float)[..., None]
    return checked_skew(skew, ndim) ** exponent / checked_spacing(spacing, ndim)


def gradient(u: Array, weights: ArrayLike = 1.0) -> Array:
    """Weighted forward differences, zero at the far edges, as (ndim, *shape)."""
    field = np.zeros_like(u, shape=(u.ndim, *u.shape), order="C")
    for axis, weight in enumerate(np.broadcast_to(weights, u.ndim)):
        field[axis].swapaxes(0, axis)[:-1] = float(weight) * np.diff(u.swapaxes(0, axis), axis=0)
    return field


def divergence(field: Array, weights: ArrayLike = 1.0) -> Array:
    """Minus the adjoint of `gradient`."""
    result = np.zeros_like(field[0])
    for axis, weight in enumerate(np.broadcast_to(weights, len(field))):
        flow = float(weight) * field[axis].swapaxes(0, axis)[:-1]
        result.swapaxes(0, axis)[:-1] += flow
        result.swapaxes(0, axis)[1:] -= flow
    return result


def lp_norm(field: Array, p: float) -> Array:
    """The ℓp norm along the first axis, free of overflow and underflow at any p."""
    sizes = abs(field)
    if p == 1:
        return sizes.sum(axis=0)
    peak = sizes.max(axis=0)
    if p == np.inf:
        return peak
    return peak * ((sizes / (peak + (peak == 0))) ** float(p)).sum(axis=0) ** (1 / float(p))


def total_variation(
    u: ArrayLike,
    p: float,
    spacing: ArrayLike | None = None,
    skew: ArrayLike | None = None,
    channel_axis: int | None = None,
) -> float:
    """The semi-norm `TV_p(u)`: the sum over pixels of the ℓp norm of the gradient.

    Parameters
    ----------
    u : array_like
        A signal, image or volume, in any number of dimensions.
    p : float
        From 1 (anisotropic) through 2 (isotropic) to `numpy.inf`.
    spacing : float or sequence of float, optional
        The distance between samples along each axis, which divides the differences.
    skew : sequence of float, optional
        Positive weights `a`, one an axis, for the norm `(Σ a_i |x_i|**p) ** (1/p)`.
    channel_axis : int, optional
        An axis of channels, whose variations are added.

    Examples
    --------
    >>> total_variation([[0, 3], [4, 3]], p=2)
    6.0
    """
    channels = checked_image(u, "u", channel_axis)
    p = checked_p(p)
    weights = axis_weights(channels.ndim - 1, p, spacing, skew)
    rows = max(1, PIXELS_AT_A_TIME // channels[0, :1].size)
    if not isinstance(channels, np.ndarray):
        rows *= 256  # a GPU needs more work a launch
    total = 0.0
    for channel in channels:
        for top in range(0, len(channel), rows):
            band = channel[top : top + rows + 1].astype(np.float64)
            total += lp_norm(gradient(band, weights)[:, :rows], p).sum()
    return float(total)
