"""Estimating read and shot noise from one image."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.sensor.bands import measure
from lpdip.sensor.blocks import sample_blocks
from lpdip.sensor.cfa import CFA, as_cfa
from lpdip.sensor.envelope import fit_noise
from lpdip.sensor.noise import Noise
from lpdip.sensor.sampling import as_mosaic
from lpdip_kernels import Array


def estimate_noise(
    raw: ArrayLike,
    cfa: CFA | str | ArrayLike | None = None,
    *,
    channel_axis: int | None = None,
    sigma: ArrayLike | None = None,
    gain: ArrayLike | None = None,
    known: Noise | None = None,
) -> Noise:
    """Estimate read and shot noise from a mosaic, or a plain image, alone.

    The noise must be independent from pixel to pixel, as in raw data. It is measured where the
    image is flattest at each brightness, on a sample of at most half a megapixel.

    Parameters
    ----------
    raw : array_like
        A mosaic with black at zero, whose non-finite readings are ignored. Without `cfa`, a
        plain image with any number of axes.
    cfa : CFA or str, optional
        The filter array.
    channel_axis : int, optional
        The axis of a plain image's channels, which are estimated separately.
    sigma, gain : float or sequence of float, optional
        A read noise or a gain to hold fixed, as in `Noise`.
    known : Noise, optional
        What a file or a calibration says. Its shading and limits are kept.

    Returns
    -------
    Noise
        `sigma` and `gain` in the units of `raw`, for each of `cfa.filters` or each channel. The
        gain is zero, and colours share a value, unless the image shows otherwise.

    Examples
    --------
    >>> from lpdip import mosaic
    >>> ramp = np.linspace(0, 1000, 512)[:, None, None] * np.ones((512, 3))
    >>> noise = estimate_noise(mosaic(ramp, "xtrans", Noise(sigma=10, gain=2), rng=0), "xtrans")
    >>> noise.sigma.round(-1), noise.gain.round()
    (array([10., 10., 10.]), array([2., 2., 2.]))
    """
    if cfa is None:
        fits = [_estimate(plane, None, shot=True) for plane in _planes(raw, "raw", channel_axis)]
        found = np.concatenate(fits, axis=1)
        found = found[:, 0] if channel_axis is None else found
    elif channel_axis is not None:
        raise ValueError("channel_axis is for plain images: a mosaic has one channel")
    else:
        readings, cfa = as_mosaic(raw), as_cfa(cfa)
        found = np.broadcast_to(_estimate(readings, cfa, shot=True), (2, len(cfa.filters)))
    sigma, gain = found[0] if sigma is None else sigma, found[1] if gain is None else gain
    return dataclasses.replace(known or Noise(), sigma=sigma, gain=gain)


def estimate_sigma(image: ArrayLike, channel_axis: int | None = None) -> float:
    """The standard deviation of white noise in a plain image with any number of axes.

    Channels are estimated separately, and give their root mean square.

    Examples
    --------
    >>> signal = np.sin(np.arange(5000) / 50) + np.random.default_rng(0).normal(0, 0.1, 5000)
    >>> round(estimate_sigma(signal), 2)
    0.1
    """
    planes = _planes(image, "image", channel_axis)
    checks.require_finite(checks.real_array(image, "image"), "image")
    sigmas = [_estimate(plane, None, shot=False)[0, 0] for plane in planes]
    return float(np.hypot.reduce(sigmas) / np.sqrt(len(sigmas)))


def _planes(values: Any, name: str, channel_axis: int | None) -> list[Array]:
    image = checks.real_array(values, name)
    if image.ndim < 1 + (channel_axis is not None):
        raise ValueError(f"{name} needs an axis besides its channels, but has shape {image.shape}")
    if channel_axis is not None and channel_axis not in range(-image.ndim, image.ndim):
        raise ValueError(f"channel_axis {channel_axis!r} is not an axis of {image.shape}")
    with checks.array_module(image) as xp:
        return [image] if channel_axis is None else list(xp.moveaxis(image, channel_axis, 0))


def _estimate(image: Array, cfa: CFA | None, shot: bool) -> np.ndarray:
    """(2, colours): sigma and gain."""
    with checks.array_module(image):  # which selects its GPU
        blocks = sample_blocks(image, cfa)
        if blocks is None:
            raise ValueError("raw has too few finite readings to estimate its noise; give sigma")
        return fit_noise(measure(blocks), shot)
