"""Undoing the bias of readings whose noise was clipped at a floor or a ceiling."""

import functools
from statistics import NormalDist
from typing import Any

import numpy as np

from lpdip import checks
from lpdip.sensor.cfa import CFA
from lpdip.sensor.noise import Noise
from lpdip_kernels import Array
from lpdip_kernels.jit import formula

REACH = 7  # Pixels on each side, which hold about 50 readings of a Bayer array's rarer colours.
# Noise alone clips at most half of the readings, give or take sampling error. Beyond that the
# region is blank or saturated, and the correction fades out.
MOST_BY_NOISE = 0.62
LIFT_DECAY = 1.5  # With this, the exponential is within 0.012 of the exact Gaussian integral.
TABLE_STEPS = 256  # In the table of depths.
INFINITE_SIZE = np.float32(np.inf).view(np.int32)


def unclip(
    readings: Array, noise: Noise, cfa: CFA | None = None, *, channel_axis: int | None = None
) -> Array:
    """Replace each reading at a limit by the mean of what it might have been.

    The fraction of its neighbours that are at the limit too says how far the signal is from the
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
        with checks.array_module(readings) as xp:
            if np.isinf(limit) or not (clipped := (readings >= least) & (readings <= most)).any():
                continue
            result = result.astype(checks.result_type(readings), copy=result is readings)
            heights = xp.subtract(readings, limit, dtype=result.dtype)
            places = xp.unravel_index(xp.flatnonzero(clipped), clipped.shape)
            heights[places] = 0
            fraction, step = _surroundings(heights, places, cfa, channel_axis)
            depth = xp.asarray(_depths())[(TABLE_STEPS * fraction + 0.5).astype(np.intp)]
            maps = noise.maps(readings, cfa, channel_axis=channel_axis)
            sigma, gain, offset = (values[places] for values in maps)
            deviation = xp.sqrt(sigma**2 + gain * (limit - offset).clip(0, None))
            # A rounded reading at the limit also stands for half a step inside it.
            result[places] = limit + outwards * (depth * deviation - step / 2).clip(0, None)
    return result


def height_before_clipping(height: np.ndarray, sigma: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The signal's mean height over black, if readings that were clipped there have this `height`.

    Clipping lifts a reading of `t` standard deviations of read noise by nearly
    `sigma exp(-LIFT_DECAY t) / √(2π)`. Its mean over a Poisson count of photons has a closed form,
    which Newton's method inverts. That holds below one photon too, where the noise is far from
    Gaussian. Light is never negative.
    """
    sigma, gain = np.maximum(sigma, 1e-9 * gain + 1e-30), np.maximum(gain, 1e-9 * sigma + 1e-30)
    decay, signal = -np.expm1(-LIFT_DECAY * gain / sigma) / gain, np.maximum(height, 0)
    for _ in range(3):
        lift = sigma / np.sqrt(2 * np.pi) * np.exp(-decay * signal)
        signal = np.maximum(signal - (signal + lift - height) / (1 - decay * lift), 0)
    return signal


def _surroundings(
    heights: Array, places: tuple[Array, ...], cfa: CFA | None, channel_axis: int | None
) -> tuple[Array, Array]:
    """Near `places`, in their colour: the fraction clipped, and the least height that is not 0."""
    axes = list(range(heights.ndim))
    if channel_axis is not None:
        axes.insert(0, axes.pop(channel_axis))
    heights, places = heights.transpose(axes), tuple(places[axis] for axis in axes)
    if heights.ndim == 1 + (channel_axis is not None):  # a line
        heights, places = heights[..., None, :], (*places[:-1], 0 * places[0], places[-1])
    *stack, rows, columns = heights.shape
    shape, inner = (*stack, rows + 2 * REACH, columns + 2 * REACH), slice(REACH, -REACH)
    with checks.kernels_beside(heights) as kernels, np.errstate(over="ignore"):
        xp = kernels.xp
        sizes, colours = xp.zeros(shape, np.float32), xp.full(shape, -1, np.int32)
        sizes[..., inner, inner] = abs(heights)
        indices = np.int32(0) if cfa is None else xp.asarray(cfa.indices((rows, columns)), np.int32)
        colours[..., inner, inner] = xp.where(xp.isfinite(heights), indices, np.int32(-1))
        corners = xp.ravel_multi_index(places, shape)
        fractions, steps = xp.empty((2, len(corners)), np.float32)
        # As whole numbers, the sizes keep their order, and the search for the least vectorises.
        arrays = fractions, steps.view(np.int32), corners, sizes.view(np.int32), colours
        kernels.each(_window, len(corners), *arrays, shape[-1])()
    return fractions, steps


@formula
def _window(
    i: int, fractions: Any, steps: Any, corners: Any, sizes: Any, colours: Any, width: int
) -> None:
    colour, alike, zeros, least = colours[corners[i] + REACH * (width + 1)], 0, 0, INFINITE_SIZE
    for row in range(2 * REACH + 1):
        for k in range(corners[i] + row * width, corners[i] + row * width + 2 * REACH + 1):
            is_alike, size = colours[k] == colour, sizes[k]
            alike += is_alike
            zeros += is_alike & (size == 0)
            size = size if is_alike & (size > 0) else INFINITE_SIZE
            least = size if size < least else least
    fractions[i], steps[i] = np.float32(zeros) / np.float32(alike), least


@functools.cache
def _depths() -> np.ndarray:
    """By the fraction of a Gaussian that lies beyond a limit, that part's mean distance from it."""
    normal, fractions = NormalDist(), np.linspace(0, 1, TABLE_STEPS + 1)
    of_noise = fractions.clip(0.5 / TABLE_STEPS, MOST_BY_NOISE)
    limits = np.array([normal.inv_cdf(fraction) for fraction in of_noise])
    depths = limits + np.array([normal.pdf(limit) for limit in limits]) / of_noise
    return depths * np.minimum((1 - fractions) / (1 - MOST_BY_NOISE), 1)
