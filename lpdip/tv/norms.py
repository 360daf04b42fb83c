"""The discrete gradient, its adjoint, ℓp norms and the TV_p semi-norm, for NumPy or CuPy arrays."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lpdip.checks import kernels_beside
from lpdip.tv.batches import aligned_copy, new_batch
from lpdip.tv.checks import checked_image, checked_p, checked_skew, checked_spacing
from lpdip_kernels import Array, Kernels
from lpdip_kernels.tv.contract import GAP_TERMS, GapTerms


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
    if p == 1:
        return abs(field).sum(axis=0)
    peak, lesser = abs(field[0]), []
    for size in abs(field[1:]):
        lesser.append(np.minimum(peak, size))
        peak = np.maximum(peak, size)
    if p == np.inf or not lesser:
        return peak
    divisor = peak + (peak == 0)
    return peak * sum(((size / divisor) ** float(p) for size in lesser), 1) ** (1 / float(p))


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
    channels = checked_image(u, "u", channel_axis, scan=False)
    p = checked_p(p)
    weights = axis_weights(channels.ndim - 1, p, spacing, skew)
    with kernels_beside(channels) as kernels:
        dtype = np.float32 if channels.dtype == np.float32 else np.float64
        total = float(variation(kernels, channels, p, weights, dtype))
        if not np.isfinite(total):  # a bad value, or an overflow
            checked_image(u, "u", channel_axis)
            total = float(variation(kernels, channels, p, weights, np.float64))
    return total


def variation(
    kernels: Kernels, images: Array, p: float, weights: np.ndarray, dtype: DTypeLike
) -> Array:
    """`Σ |weights ∇image|_p` over (count, *shape), computed in `dtype` and left on the device."""
    largest = float(weights.max())
    with np.errstate(all="ignore"):
        if images.dtype != dtype or not images.flags.c_contiguous:
            images = aligned_copy(kernels, images, dtype)
        batch = new_batch(kernels, images, np.arange(len(images)), p, weights / largest, u=images)
        sums = kernels.xp.empty((len(images), GAP_TERMS), dtype)
        kernels.tv.gap(sums, batch)()  # the solver's own measure, so that the two always agree
        return largest * GapTerms(*sums.T).variation.sum(dtype=float)
