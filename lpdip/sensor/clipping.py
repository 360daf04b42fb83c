"""Undoing the bias of readings that were clipped at a floor."""

import numpy as np

from lpdip import checks
from lpdip.sensor.cfa import CFA
from lpdip.sensor.noise import Noise
from lpdip_kernels import Array

REACH = 7  # pixels on each side: about 50 readings of a Bayer array's rarer colours


def unclip(
    readings: Array, noise: Noise, cfa: CFA | None = None, *, channel_axis: int | None = None
) -> Array:
    """Replace each reading at the floor by the mean of what it might have been.

    The share of its neighbours that are at the floor too says how far the signal is from the
    floor, in standard deviations, and so how much the clipping took.

    Parameters
    ----------
    readings : array
        A frame or, with `noise` and `cfa` cropped alike, a part of one. A result depends on the
        readings up to 7 pixels away.
    noise : Noise
        Its `limits` give the floor.
    cfa, channel_axis
        As in `Noise.maps`.

    Returns
    -------
    array
        Readings whose local means are unbiased. If none is at the floor, `readings` itself.

    Examples
    --------
    >>> dark = np.random.default_rng(0).normal(2, 10, (200, 200)).clip(0)
    >>> round(dark.mean()), round(unclip(dark, Noise(10, limits=(0, np.inf))).mean())
    (5, 2)
    """
    floor = noise.limits[0]
    if floor == -np.inf or not (readings <= floor).any():
        return readings
    from scipy import ndimage, special  # slow to import, and seldom needed

    values = readings if isinstance(readings, np.ndarray) else readings.get()
    clipped, present = values <= floor, np.isfinite(values)
    axes = list(range(values.ndim))
    if channel_axis is not None:
        del axes[channel_axis]
    window = [2 * REACH + 1 if axis in axes[-2:] else 1 for axis in range(values.ndim)]
    which = np.zeros((), int) if cfa is None else cfa.indices(values.shape)
    share = np.zeros(values.shape, np.float32)
    for colour in np.unique(which):
        here = present & (which == colour)
        low, count = (
            ndimage.uniform_filter(marks, window, np.float32, mode="constant")
            for marks in (here & clipped, here)
        )
        np.divide(low, count, out=share, where=here & clipped)
    clipped &= present
    # Light is never negative, so noise takes at most half of the readings below black.
    share = share[clipped].clip(max=0.5)
    z = special.ndtri(share)
    depth = z + np.exp(-z * z / 2) / (np.sqrt(2 * np.pi) * share)
    sigma, gain, offset = (m[clipped] for m in noise.maps(values, cfa, channel_axis=channel_axis))
    result = values.astype(checks.result_type(values))
    result[clipped] = floor - depth * np.sqrt(sigma**2 + gain * (floor - offset).clip(0))
    with checks.array_module(readings) as xp:
        return xp.asarray(result)
