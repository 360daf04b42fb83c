"""What the readings that fell on each pixel say of each of its colours.

A reading goes whole to its nearest pixel, so the noise stays independent from pixel to pixel.
But a reading r that fell at (x, y) from the centre saw the image u there:

    r = u + x u_x + y u_y + x² u_xx / 2 + y² u_yy / 2 + x y u_xy + noise.

So the sums also keep the moments of x and y. Given a guess at u, those take out the jitter and
the blur of the binning, without the frames being read again.
"""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy import float32

from lpdip import checks
from lpdip.merging import guides
from lpdip.merging.rejection import Template
from lpdip.merging.sensor import Sensor
from lpdip_kernels import Kernels
from lpdip_kernels.jit import formula

# The sums of each reading's weight times 1, r, x, y, and so on.
W, R, X, Y, XX, YY, XY, RX, RY = range(9)
SKY_SUMS, SCENE_SUMS = 4, 9  # seeing blurs a sky so much that the first order is enough
EVENING = 1.0  # x² + y² averages 1/6, so this fills a sixth of a dip in the weights
FAINTEST = 0.1  # of the weights nearby: a value that has less is missing
SIGMAS = float32(5)  # beyond which one reading is rejected


def _derivatives(reach: int = 3) -> np.ndarray:
    """The taps of u_x and u_xx with which a parabola best follows Lanczos's interpolation."""
    offsets, taps = np.linspace(-0.5, 0.5, 41)[:, None], np.arange(-reach, reach + 1)
    lanczos = np.sinc(offsets - taps) * np.sinc((offsets - taps) / (reach + 0.5))
    changes = lanczos / lanczos.sum(axis=1, keepdims=True) - (taps == 0)
    return np.linalg.lstsq(np.hstack([offsets, offsets**2 / 2]), changes)[0][:, None]


SLOPE, CURVATURE = _derivatives()


@dataclass(frozen=True, eq=False)
class Placed:
    """A frame that is ready to be added: `values = ratio * scene + levels`, after its motion."""

    values: np.ndarray
    motion: np.ndarray
    ratio: float
    levels: np.ndarray  # a guide
    noise: float  # the variance of `values / ratio`, in that of the reference
    agreement: np.ndarray  # over the guide: 1, or 0 where the frame is rejected


class Sums:
    """Sums over any number of frames, on a device."""

    def __init__(self, sensor: Sensor, template: Template, kernels: Kernels) -> None:
        self.kernels, self.shape, self.cells = kernels, sensor.shape, template.guide[0].size
        shape = (SKY_SUMS if template.is_sky else SCENE_SUMS, sensor.count, *sensor.shape[:2])
        checks.require_memory(4 * math.prod(shape), "merging", kernels)
        self.sums = kernels.xp.zeros(shape, np.float32)
        shared = sensor.colours, sensor.shading, sensor.model(), template.guide
        limits = template.reading_slack, template.roughness
        self.shared = [kernels.asarray(each) for each in (*shared, *limits)]

    def add(self, frame: Placed) -> None:
        own = map(self.kernels.asarray, (frame.values, frame.motion, frame.levels, frame.agreement))
        sizes = *self.shape, *self.sums.shape[:2]
        given = *own, *self.shared, 1 / frame.ratio, frame.noise, *sizes
        self.kernels.each(_add_readings, self.cells, self.sums, *given)()

    def evidence(self) -> "Evidence":
        return Evidence(self.kernels.to_host(self.sums))


@dataclass(frozen=True, eq=False)
class Evidence:
    """The finished sums. Each, like every array here, is (colours, height, width)."""

    sums: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """The inverse of each mean's variance, or 0 where the colour was not read."""
        return self.sums[W]

    def means(self) -> np.ndarray:
        """Of the readings in each pixel, wherever in it they fell; or 0."""
        return _over(self.sums[R], self.weights)

    def centred(self, guess: np.ndarray) -> np.ndarray:
        """The means as they would be at the pixels' centres, by the slopes of `guess`; or 0."""
        result = self.sums[R].copy()
        for plane, u, x, y in zip(result, guess, self.sums[X], self.sums[Y], strict=True):
            plane -= x * _filtered(u, SLOPE) + y * _filtered(u, SLOPE.T)
        return _over(result, self.weights)

    def refined(self, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A scene's values and weights: one Jacobi step of least squares from `guess`.

        How readings differ within a pixel tells of its neighbours, even those that got none.
        """
        values, weights = np.empty_like(guess), np.empty_like(guess)
        for colour, u in enumerate(guess):
            w, r, x, y, xx, yy, xy, rx, ry = self.sums[:, colour]
            u_x, u_y, u_xx, u_yy = (
                _filtered(u, taps) for taps in (SLOPE, SLOPE.T, CURVATURE, CURVATURE.T)
            )
            u_xy, mean_x, mean_y = _filtered(u_x, SLOPE.T), _over(x, w), _over(y, w)
            miss = r - w * u - x * u_x - y * u_y - xy * u_xy - (xx * u_xx + yy * u_yy) / 2
            miss -= mean_x * yy / 2 * _filtered(u_yy, SLOPE)
            miss -= mean_y * xx / 2 * _filtered(u_xx, SLOPE.T)
            # Higher moments are not kept, so the slopes are those at the readings' mean place.
            u_x += mean_x * u_xx + mean_y * u_xy
            u_y += mean_y * u_yy + mean_x * u_xy
            rest, weights[colour] = r - x * u_x - y * u_y - miss, w
            # The adjoint of the slopes. That of the curvature would only blur the step.
            for taps, slope_miss, squares in (
                (SLOPE, rx - mean_x * rest - xx * u_x - xy * u_y, xx),
                (SLOPE.T, ry - mean_y * rest - xy * u_x - yy * u_y, yy),
            ):
                miss -= _filtered(slope_miss, taps)
                weights[colour] += _filtered(squares, taps**2) - float32((taps**2).sum()) * squares
            # A weight next to nothing would make a wild value, so it gains from its neighbours'.
            weights[colour] += EVENING * (guides.blurred(xx + yy, 1.5) - xx - yy).clip(0)
            weights[colour][weights[colour] < FAINTEST * guides.blurred(w, 1.5)] = 0
            values[colour] = u + _over(miss, weights[colour])
        return values, weights


def _filtered(plane: np.ndarray, taps: np.ndarray) -> np.ndarray:
    return cv2.filter2D(plane, -1, taps)


def _over(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.divide(sums, weights, np.zeros_like(sums), where=weights > 0)


@formula
def _add_readings(
    cell: int,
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
    roughness: Any,
    factor: Any,
    noise: Any,
    height: int,
    width: int,
    channels: int,
    terms: int,
    count: int,
) -> None:
    """Each of the four pixels in a guide's `cell` fetches the frame's nearest reading."""
    if not agreement[cell]:
        return
    rows, columns, term = (height + 1) // 2, (width + 1) // 2, count * height * width
    top = cell // columns
    left = cell - top * columns
    beside, below = 2 * (cell - (left == columns - 1)), 2 * (cell - columns * (top == rows - 1))
    xx, yx = motion[beside + 2] - motion[beside], motion[beside + 3] - motion[beside + 1]
    xy = motion[below + 2 * columns] - motion[below]
    yy = motion[below + 2 * columns + 1] - motion[below + 1]
    for corner in range(4):
        row, column = 2 * top + (corner >> 1), 2 * left + (corner & 1)
        u, v = float32(corner & 1), float32(corner >> 1)
        x = float32(2) * motion[2 * cell] + float32(0.5) + u * xx + v * xy
        y = float32(2) * motion[2 * cell + 1] + float32(0.5) + u * yx + v * yy
        is_inside = float32(0) <= x < float32(width) and float32(0) <= y < float32(height)
        if not (is_inside and row < height and column < width):
            continue
        first = (int(y) * width + int(x)) * channels
        x, y = float32(int(x)) + float32(0.5) - x, float32(int(y)) + float32(0.5) - y
        x, y = xx * x + yx * y, xy * x + yy * y  # the transpose undoes a turn
        for reading in range(first, first + channels):
            colour = colours[reading]
            near, shade = colour * rows * columns + cell, shading[reading]
            value = values[reading] * factor - levels[near]
            # By the template's signal: a weight that followed the reading would bias the mean.
            read, signal = shade * model[3 * colour], expected[near] - model[3 * colour + 2]
            shot = shade * model[3 * colour + 1] * max(signal, float32(0))
            variance = noise * (read * read + shot) + roughness[cell] * (x * x + y * y)
            excess = abs(value - expected[near]) - slack[near]
            if not excess * abs(excess) < SIGMAS * SIGMAS * variance:  # or NaN
                continue
            at, weight = (colour * height + row) * width + column, float32(1) / variance
            sums[at + W * term] += weight
            sums[at + R * term] += weight * value
            sums[at + X * term] += weight * x
            sums[at + Y * term] += weight * y
            if terms == SCENE_SUMS:
                sums[at + XX * term] += weight * x * x
                sums[at + YY * term] += weight * y * y
                sums[at + XY * term] += weight * x * y
                sums[at + RX * term] += weight * value * x
                sums[at + RY * term] += weight * value * y
