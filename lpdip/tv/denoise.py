"""TV_p denoising of one signal, image or volume."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip.checks import LEAST_FILL_VALUE, kernels_beside, real_number, require_finite, whole_number
from lpdip.sensor import Noise
from lpdip.tv.batches import State, copy_into
from lpdip.tv.checks import (
    checked_alphas,
    checked_image,
    checked_p,
    checked_skew,
    checked_spacing,
    checked_weights,
)
from lpdip.tv.general.weighted import solve_weighted
from lpdip.tv.learning.automatic import WEIGHT_BOOST, choose_parameters
from lpdip.tv.learning.risk import Region, deviations, noise_of, variances
from lpdip.tv.norms import axis_weights
from lpdip.tv.planes import as_channels
from lpdip.tv.problem import ConvergenceWarning, DenoiseInfo, Problem, Stopping
from lpdip.tv.rof.scaling import Scaling
from lpdip.tv.rof.solver import MAX_ITERATIONS
from lpdip.tv.rof.unweighted import solve_unweighted
from lpdip_kernels import Array, Kernels, export, open_kernels

ROUGH_ITERATIONS = 64  # These give an image from which to judge shot noise.


def denoise_tvp(
    image: ArrayLike,
    alpha: ArrayLike | None = None,
    p: float | None = None,
    spacing: ArrayLike | None = None,
    skew: ArrayLike | None = None,
    channel_axis: int | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    device: str = "auto",
    full_output: bool = False,
    start: DenoiseInfo | None = None,
    callback: Callable[[float], object] | None = None,
    *,
    colour: bool | None = None,
    weights: ArrayLike | None = None,
    sigma: Noise | ArrayLike | None = None,
) -> Any:
    """Denoise by minimising `sum(weights * (u - image)**2) + alpha * total_variation(u, p)`.

    A primal-dual iteration runs until the duality gap proves the result to be within `tol` of
    the exact minimiser. A signal in one dimension is solved directly.

    Parameters
    ----------
    image : array_like
        A signal, image or volume, in any number of dimensions. NumPy or CuPy. NaN and masked
        pixels are missing, and are filled in.
    alpha : float or sequence of float, optional
        The strength, in the image's units: larger is smoother. It is twice the `weight` of
        scikit-image's `denoise_tv_chambolle`. Give one, or one a channel, or for opponent colours
        a pair (luminance, chrominance). By default it is chosen from the image and its noise.
    p : float, optional
        The norm of the gradient, from 1 to `numpy.inf`. By default it is 2 if `alpha` is given,
        and chosen from the image if not.
    spacing : float or sequence of float, optional
        The distance between samples along each axis, which divides the differences.
    skew : sequence of float, optional
        Positive weights `a`, one an axis, for the norm `(Σ a_i |x_i|**p) ** (1/p)`.
    channel_axis : int, optional
        An axis of channels, which are denoised separately unless they are colours.
    tol : float, optional
        A bound on the RMS distance from the minimiser, in the image's units. By default, the
        smaller of `alpha / 100` and 1/1000 of the image's range, or what its type can resolve.
    max_iter : int, optional
        The most iterations, 100,000 by default.
    device : str
        "auto", "cpu" or "cuda[:n]".
    full_output : bool
        Also return a `DenoiseInfo`.
    start : DenoiseInfo, optional
        That of an earlier call on an image of this shape, with any `alpha` and `p`.
    callback : callable, optional
        Called now and then with an estimate of the fraction done, which rises to 1.
    colour : bool, optional
        Whether to smooth the channels' luminance and chrominances, their orthonormal cosine
        transform. By default it is true for three channels with a pair of alphas; and, with no
        alpha, for an image whose last axis has three channels that share their detail.
    weights : array_like, optional
        How much each pixel counts, in the image's shape with or without its channels. Zero marks
        a missing one. Distances are weighted by them too. With no alpha, they follow the noise
        by default, if it is uneven.
    sigma : float, array_like or Noise, optional
        The noise, from which alpha is chosen. By default `estimate_noise` finds it.

    Returns
    -------
    u : array
        In the image's units and on its device. float32 and float64 are kept. Integers of up to
        16 bits give float32, and wider ones float64.
    info : DenoiseInfo
        Only with `full_output`.

    Warns
    -----
    ConvergenceWarning
        If `max_iter`, or the precision of the type, ends the run before `tol` is proved.

    References
    ----------
    Liu and Schönlieb, "Learning optimal orders of the underlying Euclidean norm in total variation
    image denoising", equation (1.5).

    Examples
    --------
    >>> denoise_tvp([0.0, 0.0, 4.0, 4.0], alpha=4)
    array([1., 1., 3., 3.])
    >>> denoise_tvp([0.0, np.nan, 0.0, 4.0], alpha=4, weights=[1, 1, 1, 4], tol=1e-4).round(2)
    array([1. , 1. , 1. , 3.5])
    """
    channels = checked_image(image, "image", channel_axis, scan=False)
    count, ndim = len(channels), channels.ndim - 1
    p = None if p is None else checked_p(p)
    spacing = checked_spacing(spacing, ndim)
    skew = None if skew is None else tuple(checked_skew(skew, ndim).tolist())
    colour = _checked_colour(colour, alpha, channels, channel_axis)
    if alpha is not None:
        checked_alphas(alpha, count, bool(colour))
        if sigma is not None:
            raise ValueError("sigma is for choosing alpha; give one or the other")
    if weights is not None:
        weights = checked_weights(weights, channels, channel_axis)
    stopping = _checked_stopping(tol, max_iter, callback)
    _check_start(start, channels)

    # Work in float32, unless it cannot hold the input's values exactly.
    wide = channels.dtype.itemsize > (4 if channels.dtype.kind == "f" else 2)
    dtype: Any = np.float64 if wide else np.float32
    with open_kernels(device, like=channels) as kernels:
        is_here = kernels_beside(channels).device == kernels.device
        images = channels if is_here else kernels.asarray(channels, dtype)
        weights = None if weights is None else kernels.asarray(weights, dtype)
        scaling = Scaling.of(kernels, images, dtype)
        if not np.abs([scaling.low, scaling.high]).max() < LEAST_FILL_VALUE:
            images = _without_fill_values(images, kernels)
            scaling = Scaling.of(kernels, images, dtype)
        # NaN marks a missing pixel, but an infinity is an error.
        if has_holes := not np.isfinite([scaling.low, scaling.high]).all():
            given = channels[0] if channel_axis is None else np.moveaxis(channels, 0, channel_axis)
            require_finite(np.where(given == given, given, 0), "image")
        chosen = None
        if alpha is None:
            noise = noise_of(images, sigma)
            read = functools.partial(_read_region, kernels, images, noise)
            chosen = choose_parameters(
                kernels, images.shape, read, noise, colour, p, [spacing], skew
            )
            alpha, p, colour = chosen.alpha, chosen.p, chosen.colour
            if weights is not None:  # Alpha was chosen for a mean weight of 1.
                alpha = _scaled(alpha, float(weights.sum()) / max(int((weights > 0).sum()), 1))
        p, colour = 2.0 if p is None else p, bool(colour)
        alphas, by_axis = checked_alphas(alpha, count, colour), axis_weights(ndim, p, spacing, skew)
        problem = Problem(images, alphas, p, by_axis, colour, _warm_start(kernels, start, colour))

        def solve(problem: Problem, weights: Array | None, stopping: Stopping) -> DenoiseInfo:
            if weights is None and not has_holes:
                return solve_unweighted(kernels, problem, scaling, stopping)
            return solve_weighted(kernels, problem, weights, dtype, stopping)

        if chosen and not chosen.noise.is_even and weights is None and ndim > 1:
            # The weights follow a rough result. If they followed the noisy values themselves, they
            # would favour the low ones, and darken the image.
            stop = Stopping(None, ROUGH_ITERATIONS, lambda done: None)
            rough = _channels(kernels, solve(problem._replace(p=2.0), None, stop), colour)
            weights = variances(noise, rough, rough).clip(chosen.noise.floor**2, None) ** -0.5
            weights *= WEIGHT_BOOST * chosen.noise.rms
            del rough
        found = solve(problem, weights, stopping)
        del images, problem
        planes = _channels(kernels, found, colour)
        u = planes[0] if channel_axis is None else np.moveaxis(planes, 0, channel_axis)
        if full_output or u.dtype != dtype or not u.flags.c_contiguous:
            u = kernels.xp.empty(u.shape, dtype)
            copy_into(u[None] if channel_axis is None else np.moveaxis(u, channel_axis, 0), planes)
        result = export(u, channels, kernels)
    stopping.report(1.0)

    if not found.converged:
        warnings.warn(
            f"denoise_tvp stopped after {found.iterations} iterations, within "
            f"{found.distance:.3g} RMS of the minimiser rather than tol={found.tol:.3g}. Raise "
            f"max_iter, or raise tol if it is near the precision of {result.dtype}.",
            ConvergenceWarning,
            stacklevel=2,
        )
    if not full_output:
        return result
    if weights is not None:
        weights = weights[0] if len(weights) == 1 else np.moveaxis(weights, 0, channel_axis or 0)
    return result, replace(found, alpha=_scaled(alpha, 1), colour=colour, weights=weights)


def _read_region(
    kernels: Kernels, images: Array, noise: Noise, region: Region
) -> tuple[Array, Array]:
    values = kernels.asarray(images[region], float)
    return values, deviations(noise, images, values, region)


def _channels(kernels: Kernels, found: DenoiseInfo, colour: bool) -> Array:
    return as_channels(kernels, found.state[0]) if colour else found.state[0]


def _checked_colour(
    colour: Any, alpha: Any, channels: Array, channel_axis: int | None
) -> bool | None:
    """None if it is for the image to show."""
    if not isinstance(colour, bool | np.bool_ | None):
        raise TypeError(f"colour must be True, False or None, not {colour!r}")
    if colour and channel_axis is None:
        raise ValueError("colour=True needs a channel_axis")
    if colour is not None or len(channels) != 3:
        return bool(colour) and len(channels) > 1
    if alpha is not None:
        return np.shape(alpha) == (2,)
    return None if channels.ndim > 2 and channel_axis in (-1, channels.ndim - 1) else False


def _checked_stopping(tol: Any, max_iter: Any, callback: Any) -> Stopping:
    if tol is not None and not (tol := real_number(tol, "tol")) > 0:
        raise ValueError(f"tol must be positive, not {tol}")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, not {callback!r}")
    furthest = 0.0

    def report(done: float) -> None:
        nonlocal furthest  # The solver's estimate may fall, but progress must not.
        if callback is not None:
            callback(furthest := max(furthest, done))

    limit = MAX_ITERATIONS if max_iter is None else whole_number(max_iter, "max_iter")
    return Stopping(tol, limit, report)


def _check_start(start: Any, channels: Array) -> None:
    if start is not None and not isinstance(start, DenoiseInfo):
        raise TypeError("start must be the info that full_output=True returns")
    if start is not None and start.state[0].shape != channels.shape:
        found, shape = start.state[0].shape, channels.shape
        raise ValueError(f"start has (channels, *shape) = {found}, but image has {shape}")


def _warm_start(kernels: Kernels, start: DenoiseInfo | None, colour: bool) -> State | None:
    """A start in other planes is of no use."""
    if start is None or start.colour != colour:
        return None
    return kernels.asarray(start.state[0]), kernels.asarray(start.state[1])


def _scaled(alpha: Any, factor: float) -> Any:
    """As a float, or a tuple of them."""
    return tuple(factor * float(x) for x in alpha) if np.ndim(alpha) else factor * float(alpha)


def _without_fill_values(images: Array, kernels: Kernels) -> Array:
    """With NaN for huge values such as 9.97e36, if they dwarf the others beyond all precision."""
    sizes = abs(images)
    largest = float(kernels.xp.where(sizes < LEAST_FILL_VALUE, sizes, 0).max())
    if not 0 < largest < LEAST_FILL_VALUE * np.finfo(np.float32).eps:
        return images
    is_fill = (sizes >= LEAST_FILL_VALUE) & (sizes < np.inf)
    return kernels.xp.where(is_fill, images.dtype.type(np.nan), images)
