"""Reading a colour image through a filter array."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.sensor.cfa import CFA, as_cfa
from lpdip.sensor.noise import UNLIMITED, Noise, as_noise
from lpdip.strips import strips
from lpdip_kernels import Array
from lpdip_kernels.host import in_threads

BANDS_A_STREAM = 4  # of random numbers, which one thread draws
MOST_ELECTRONS = 1e12  # beyond this, shot noise is lost in rounding


def sample(rgb: Array, responses: Array) -> Array:
    """The readings (...) of the colours (..., bands) through the responses (..., bands)."""
    from lpdip.sensor.reading import bind_read  # imports the compiler

    with checks.kernels_beside(responses) as kernels:
        dtype = np.promote_types(checks.result_type(rgb), checks.result_type(responses))
        image = kernels.asarray(kernels.xp.broadcast_to(rgb, responses.shape), dtype)
        out = kernels.xp.empty(responses.shape[:-1], dtype)
        bind_read(kernels, out, kernels.asarray(responses, dtype), image)()
    return out


def mosaic(
    rgb: ArrayLike,
    cfa: CFA | str | ArrayLike,
    sigma: Noise | ArrayLike | None = 0.0,
    rng: Any = None,
    *,
    channel_axis: int | None = None,
) -> Array:
    """Simulate a sensor: read a colour image through a filter array, and add noise.

    Parameters
    ----------
    rgb : array_like
        The scene, (height, width, bands), in any units. Most arrays read three bands.
    cfa : CFA or str
        The filter array.
    sigma : float, (float, float, float) or Noise
        The noise, in the units of `rgb`. One value is the standard deviation of each reading.
        Three are added to red, green and blue before the filter. A `Noise` with a gain adds
        Poisson noise too, and its offset, shading and limits apply. The noise is always white.
    rng : int or numpy.random.Generator, optional
        Seeds the noise.
    channel_axis : int, optional
        The axis of the colours. By default the last, or else the first, that has one for each band.

    Returns
    -------
    ndarray
        The readings, (height, width), on the device of `rgb`. They are float64 if `rgb` is,
        and float32 if not.

    Examples
    --------
    >>> mosaic(np.full((2, 2, 3), (10, 20, 30)), "RGGB")
    array([[10., 20.],
           [20., 30.]], dtype=float32)
    """
    cfa = as_cfa(cfa)
    scene = _channels_last(checks.real_array(rgb, "rgb"), channel_axis, cfa.bands)
    checks.require_pixel_limit(scene.shape, "rgb")
    noise = as_noise(0.0 if sigma is None else sigma, cfa)
    seed = int(checks.generator(rng).integers(2**63))
    filters = cfa.filters.astype(checks.result_type(scene))
    height, width = scene.shape[:2]
    bands = strips((height, width))
    has_shot, has_read = any(noise.gain), any(noise.sigma)

    @np.errstate(invalid="ignore", over="ignore")
    def expose(stream: int) -> None:
        random = xp.random.default_rng(seed + stream) if has_shot or has_read else None
        for rows in bands[stream * BANDS_A_STREAM :][:BANDS_A_STREAM]:
            band, top = raw[rows], rows.start
            band[...] = sample(scene[rows], xp.asarray(cfa.per_pixel(filters, band.shape, top)))
            if not math.isfinite(float(band.sum())):  # a response of zero passes a NaN on too
                checks.require_finite(scene, "rgb")
            if random:
                sigma, gain, offset = noise.crop(raw.shape, rows, slice(None)).maps(band, cfa[top:])
                if has_shot:
                    electrons = (band - offset) / xp.where(gain > 0, gain, np.inf)
                    electrons = electrons.clip(0, MOST_ELECTRONS)
                    band += (random.poisson(electrons) - electrons) * gain
                if has_read:
                    band += random.standard_normal(band.shape, dtype=np.float32) * sigma
            if noise.limits != UNLIMITED:
                band[...] = band.clip(*noise.limits)

    with checks.array_module(scene) as xp:
        raw = xp.empty((height, width), filters.dtype)
        in_threads(expose, range(-(-len(bands) // BANDS_A_STREAM)), scene)
    return raw


def as_mosaic(raw: Any) -> Array:
    """`raw` as (height, width) readings, uncopied."""
    readings = checks.real_array(raw, "raw")
    if readings.ndim == 3:
        if readings.shape[2] == 1:
            readings = readings[..., 0]
        elif readings.shape[0] == 1:
            readings = readings[0]
        elif {readings.shape[0], readings.shape[2]} & {3, 4}:
            raise ValueError(
                f"raw has the shape {readings.shape} of a colour image, so it is not a mosaic; "
                "lpdip.mosaic or `lpdip mosaic` makes one"
            )
    if readings.ndim != 2:
        raise ValueError(f"raw must be a mosaic of shape (height, width), not {readings.shape}")
    checks.require_pixel_limit(readings.shape, "raw")
    return readings


def _channels_last(rgb: Array, channel_axis: int | None, bands: int) -> Array:
    if channel_axis is None:
        channel_axis = 0 if rgb.ndim == 3 and rgb.shape[2] not in (bands, 4) else -1
    if channel_axis not in range(-3, 3):
        raise ValueError(f"channel_axis must be from -3 to 2, not {channel_axis!r}")
    if rgb.ndim != 3 or rgb.shape[channel_axis] != bands:
        raise ValueError(f"rgb must be a colour image, (height, width, {bands}), not {rgb.shape}")
    axis = channel_axis % 3
    return rgb.transpose(*(other for other in range(3) if other != axis), axis)
