"""Undoing the bias of readings whose noise was clipped at a floor or a ceiling."""

import functools
from statistics import NormalDist

import numpy as np

from lpdip import checks
from lpdip.sensor.cfa import CFA
from lpdip.sensor.noise import Noise
from lpdip_kernels import Array

REACH = 7  # pixels on each side: about 50 readings of a Bayer array's rarer colours
# Noise alone clips at most half of the readings, give or take the window's chance. Beyond that the
# region is blank or saturated, and the correction fades out.
MOST_BY_NOISE = 0.62
SHARES = 256  # steps in the table of depths


def unclip(
    readings: Array, noise: Noise, cfa: CFA | None = None, *, channel_axis: int | None = None
) -> Array:
    """Replace each reading at a limit by the mean of what it might have been.

    The share of its neighbours that are at the limit too says how far the signal is from the
    limit, in standard deviations, and so how much the clipping took.

    Parameters
    ----------
    readings : array
        A frame or, with `noise` and `cfa` cropped alike, a part of one. A result depends on the
        readings up to 7 pixels away.
    noise : Noise
        Its `limits` give the floor and the ceiling.
    cfa, channel_axis
        As in `Noise.maps`.

    Returns
    -------
    array
        Readings whose local means are unbiased. If none is at a limit, `readings` itself.

    Examples
    --------
    >>> dark = np.random.default_rng(0).normal(2, 10, (200, 200)).clip(0)
    >>> round(dark.mean()), round(unclip(dark, Noise(10, limits=(0, np.inf))).mean())
    (5, 2)
    """
    result = readings
    for limit, outwards in zip(noise.limits, (-1, 1), strict=True):
        # With room for rounding, since the readings and the noise may have been scaled apart.
        least, most = limit - 1e-6 * abs(limit), limit + 1e-6 * abs(limit)
        if np.isinf(limit) or not (clipped := (readings >= least) & (readings <= most)).any():
            continue
        with checks.array_module(readings) as xp:
            share = _local_share(clipped, xp.isfinite(readings), cfa, channel_axis)[clipped]
            depth = xp.asarray(_depths())[(SHARES * share + 0.5).astype(np.intp)]
            maps = noise.maps(readings, cfa, channel_axis=channel_axis)
            sigma, gain, offset = (values[clipped] for values in maps)
            deviation = xp.sqrt(sigma**2 + gain * (limit - offset).clip(0, None))
            result = result.astype(checks.result_type(readings), copy=result is readings)
            result[clipped] = limit + outwards * depth * deviation
    return result


def mean_before_clipping(mean: np.ndarray, deviation: np.ndarray, floor: float) -> np.ndarray:
    """The mean of a Gaussian that has this `mean` once it is clipped. Light is never negative."""
    normal, before = NormalDist(), np.linspace(0, 4, 41)
    after = [normal.pdf(height) + height * normal.cdf(height) for height in before]
    return np.minimum(
        floor + deviation * np.interp((mean - floor) / deviation, after, before, right=np.inf), mean
    )


def _local_share(marks: Array, present: Array, cfa: CFA | None, channel_axis: int | None) -> Array:
    """Around each reading, the share of those of its own colour that are marked."""
    from lpdip.smoothing import smoothed  # imports the compiler

    with checks.kernels_beside(marks) as kernels:
        xp = kernels.xp
        both = xp.stack([marks, present], axis=-1)[None]  # so that a line has two axes too
        axes = list(range(both.ndim - 1))
        if channel_axis is not None:
            del axes[1 + channel_axis % marks.ndim]
        both = xp.moveaxis(both, axes[-2:], (0, 1))
        share = xp.zeros(both.shape[:-1], np.float32)
        which = xp.zeros(1, int) if cfa is None else xp.asarray(cfa.indices(marks.shape))[..., None]
        for colour in range(int(which.max()) + 1):
            own = (both & (which == colour)[..., None]).astype(np.float32)
            sums = smoothed(kernels, own, np.ones(2 * REACH + 1))
            share += own[..., 1] * sums[..., 0] / sums[..., 1].clip(1, None)
        return xp.moveaxis(share, (0, 1), axes[-2:])[0]


@functools.cache
def _depths() -> np.ndarray:
    """By the share of a Gaussian that lies beyond a limit, that part's mean distance from it."""
    normal, shares = NormalDist(), np.linspace(0, 1, SHARES + 1)
    of_noise = shares.clip(0.5 / SHARES, MOST_BY_NOISE)
    limits = np.array([normal.inv_cdf(share) for share in of_noise])
    depths = limits + np.array([normal.pdf(limit) for limit in limits]) / of_noise
    return depths * np.minimum((1 - shares) / (1 - MOST_BY_NOISE), 1)
