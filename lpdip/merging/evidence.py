"""What the readings that fell on each pixel say of each of its colours.

A reading goes whole to its nearest pixel, so the noise stays independent from pixel to pixel.
The sums also keep where in the pixel readings fell, which `means` and `sharpen` correct for.
"""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy import float32

from lpdip import checks
from lpdip.merging import guides
from lpdip.merging.planes import interpolated, sharp_guess
from lpdip.merging.rejection import Template
from lpdip.merging.sensor import Sensor
from lpdip_kernels import Kernels
from lpdip_kernels.jit import formula

# Over readings r of weight w, at (x, y) from a pixel's centre: Σw, Σwr, Σwx, Σwy, Σw(x² + y²).
WEIGHT, VALUE, ACROSS, DOWN, SQUARE = range(5)
SUMS = 5
SIGMAS = float32(5)  # beyond which one reading is rejected
SLOPE = np.array([[1, -8, 0, 8, -1]]) / 12


@dataclass(frozen=True, eq=False)
class Placed:
    """A frame that is ready to be added: `values = ratio * scene + levels`, after its motion."""

    values: np.ndarray
    motion: np.ndarray
    ratio: float
    levels: np.ndarray  # a guide
    noise: float  # the variance of `values / ratio`, in that of the reference
    agreement: np.ndarray  # over the guide: 1, or 0 where the frame is rejected


class Evidence:
    """Sums over any number of frames, on a device."""

    def __init__(self, sensor: Sensor, template: Template, kernels: Kernels) -> None:
        self.kernels, self.shape = kernels, sensor.shape
        shape = (*sensor.shape[:2], sensor.count, SUMS)
        checks.require_memory(4 * math.prod(shape), "merging", kernels)
        self.sums = kernels.xp.zeros(shape, np.float32)
        shared = sensor.colours, sensor.shading, sensor.model(), template.guide
        self.shared = [kernels.asarray(each) for each in (*shared, template.reading_slack)]

    def add(self, frame: Placed) -> None:
        own = map(self.kernels.asarray, (frame.values, frame.motion, frame.levels, frame.agreement))
        sizes = *self.shape, self.sums.shape[2]
        given = *own, *self.shared, 1 / frame.ratio, frame.noise, *sizes
        self.kernels.each(_add_readings, math.prod(self.shape[:2]), self.sums, *given)()

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """Each colour at each pixel's centre, and its weight, as (colours, height, width).

        A weight is the inverse of a variance. Where it is 0, the colour is interpolated.
        """
        sums = self.kernels.to_host(self.sums).transpose(3, 2, 0, 1)
        weights = np.ascontiguousarray(sums[WEIGHT])
        inverses = np.divide(1, weights, np.zeros_like(weights), where=weights > 0)
        means = sums[VALUE] * inverses
        result = means.copy()
        for colour, plane in enumerate(sharp_guess(means, weights)):
            slopes = (cv2.filter2D(plane, -1, taps) for taps in (SLOPE, SLOPE.T))
            for index, slope in zip((ACROSS, DOWN), slopes, strict=True):
                result[colour] -= sums[index, colour] * inverses[colour] * slope
        for plane, is_read in zip(result, weights > 0, strict=True):
            if not is_read.all():
                np.copyto(plane, interpolated(plane, is_read), where=~is_read)
        return result, weights

    def blur(self) -> np.ndarray:
        """The variance, along either axis, of the places of the readings around each pixel."""
        sums = (self.kernels.to_host(self.sums[..., k].sum(axis=2)) for k in (SQUARE, WEIGHT))
        squares, weights = (guides.blurred(each, 1.5) for each in sums)
        return squares / (2 * weights).clip(1e-30)


@formula
def _moved(motion: Any, at: int, across: int, down: int, u: Any, v: Any) -> Any:
    """One coordinate in the frame, and its slopes, at (u, v) from a corner of a guide's cell."""
    corner = motion[at]
    along_x, along_y = motion[at + across] - corner, motion[at + down] - corner
    twist = motion[at + across + down] - corner - along_x - along_y
    return float32(2) * (corner + u * along_x + v * (along_y + u * twist)), along_x, along_y


@formula
def _add_readings(
    pixel: int,
    sums: Any,
    values: Any,
    motion: Any,
    levels: Any,
    agreement: Any,
    colours: Any,
    shading: Any,
    model: Any,
    expected: Any,
    slack: Any,
    factor: Any,
    noise: Any,
    height: int,
    width: int,
    channels: int,
    count: int,
) -> None:
    """Each pixel of the result fetches the frame's nearest reading."""
    row = pixel // width
    column, rows, columns = pixel - row * width, (height + 1) // 2, (width + 1) // 2
    cell = (row >> 1) * columns + (column >> 1)
    if not agreement[cell]:
        return
    top, left = min(row >> 1, rows - 2), min(column >> 1, columns - 2)
    u, v = float32(column - 2 * left) * float32(0.5), float32(row - 2 * top) * float32(0.5)
    x, xx, xy = _moved(motion, 2 * (top * columns + left), 2, 2 * columns, u, v)
    y, yx, yy = _moved(motion, 2 * (top * columns + left) + 1, 2, 2 * columns, u, v)
    x, y = x + float32(0.5), y + float32(0.5)
    if not (float32(0) <= x < float32(width) and float32(0) <= y < float32(height)):
        return
    first = (int(y) * width + int(x)) * channels
    x, y = float32(int(x)) + float32(0.5) - x, float32(int(y)) + float32(0.5) - y
    across, down = xx * x + yx * y, xy * x + yy * y  # the transpose undoes a turn
    for reading in range(first, first + channels):
        colour = colours[reading]
        near, shade = colour * rows * columns + cell, shading[reading]
        value = values[reading] * factor - levels[near]
        # By the template's signal: a weight that followed the reading itself would bias the mean.
        read, signal = shade * model[3 * colour], expected[near] - model[3 * colour + 2]
        variance = noise * (read * read + shade * model[3 * colour + 1] * max(signal, float32(0)))
        if abs(value - expected[near]) - slack[near] < SIGMAS * math.sqrt(variance):  # not NaN
            at, weight = (pixel * count + colour) * SUMS, float32(1) / variance
            sums[at + WEIGHT] += weight
            sums[at + VALUE] += weight * value
            sums[at + ACROSS] += weight * across
            sums[at + DOWN] += weight * down
            sums[at + SQUARE] += weight * (across * across + down * down)
