"""Planes of a stack that are unlike the rest: empty, or with other noise."""

import math

import numpy as np

from lpdip import checks
from lpdip.sensor import Noise, estimate_noise
from lpdip_kernels import Array

SAMPLED_VALUES = 2**20  # Of the whole stack.
SAMPLED_SIDE = 64  # Of each plane: this many pixels measure a variance to 3%.
# A ratio of variances. Below it, a volume gains more from its neighbours than a shared level loses.
MOST_UNEQUAL = 2.0

EACH_APART = "The slices differ in noise, so each was measured and restored on its own."
EMPTY = "A slice held no reading, and was left empty."


def is_empty(readings: Array) -> bool:
    return math.isnan(readings[(0,) * readings.ndim]) and bool(np.isnan(readings).all())


def differ_in_noise(planes: Array, noise: Noise) -> bool:
    """Whether (..., height, width, channels) clearly depart from the `noise` found in them all.

    The energy of the finest detail picks the likeliest pair of planes. That may be a texture's
    energy, so each of the two then gets an estimate of its own.
    """
    planes = planes.reshape(-1, *planes.shape[-3:])
    if len(planes) < 2 or min(planes.shape[1:3]) < SAMPLED_SIDE // 2:
        return False
    planes = planes[:: 1 + len(planes) * SAMPLED_SIDE**2 // SAMPLED_VALUES]
    down, across = (1 + length // (2 * SAMPLED_SIDE) for length in planes.shape[1:3])
    # The four corners of some squares of 2×2 pixels.
    corners = planes[:, :-1, :-1], planes[:, :-1, 1:], planes[:, 1:, :-1], planes[:, 1:, 1:]
    a, b, c, d = (checks.on_host(each[:, ::down, ::across]).astype(float) for each in corners)
    is_read = abs(a + b + c + d) < checks.LEAST_FILL_VALUE
    if len(live := np.flatnonzero((is_read & (a != d)).any(axis=(1, 2, 3)))) < 2:
        return False

    def mean_variance(model: Noise, plane: int | np.integer) -> float:
        shading = 1.0 if model.shading is None else model.shading.mean(axis=(0, 1))
        return model.variance(a[plane], shading)[is_read[plane]].mean() + np.finfo(float).tiny

    shared = np.array([1.0 if noise.is_zero else mean_variance(noise, plane) for plane in live])
    details = [abs(a[n] - b[n] - c[n] + d[n])[is_read[n]].mean() ** 2 for n in live] / shared
    if details.max() <= MOST_UNEQUAL * details.min():
        return False
    quiet, loud = (
        mean_variance(estimate_noise(planes[live[n]], channel_axis=-1), live[n]) / shared[n]
        for n in (details.argmin(), details.argmax())
    )
    return bool(loud > MOST_UNEQUAL * quiet)
