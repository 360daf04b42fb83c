"""The running sums of a stack: `Accumulator` adds registered frames, and `Sums` makes the image.

Each colour of each pixel of the reference frame has its own sums, weighted by inverse variance.
Each reading goes whole to its nearest pixel, and to no other, so the noise stays independent from
pixel to pixel. But a reading r that fell at (x, y) from the centre saw the image u there:

    r = u + x u_x + y u_y + x² u_xx / 2 + y² u_yy / 2 + x y u_xy + noise.

So the sums also keep the moments of x and y. Given a guess at u, those take out the jitter and
the blur of the binning, without the frames being read again.
"""

import math
from typing import Any

import cv2
import numpy as np
from numpy import float32

from lpdip import checks
from lpdip.merging import guides
from lpdip.merging.registration import Registered
from lpdip.merging.rejection import Template
from lpdip.smoothing import local_mean
from lpdip_kernels import Kernels, open_kernels
from lpdip_kernels.formulas import HALF, ONE, ZERO
from lpdip_kernels.jit import formula

# The sums' indices. With the weight w, W is Σ w, R is Σ w r, XY is Σ w x y, RX is Σ w r x, and so
# on. Saturated readings are lower bounds, and go only into BOUND_W and BOUND_R. Seeing blurs a star
# field so much that it needs only the sums up to Y.
BOUND_W, BOUND_R, W, R, X, Y, XX, YY, XY, RX, RY = range(11)
READING_THRESHOLD = float32(5)  # In standard deviations. A reading further out is rejected.
INTERPOLATION_ERROR = float32(0.2)  # Of the texture's power, for a reading that fell a pixel away.
MIN_PRECISION = 0.1  # Of the precisions nearby. A refined value that has less is missing.
COLOUR_WINDOW = 4.0  # In pixels, over which the colour of fine detail is averaged.
NOISE_BLOCK = 16  # In pixels. Some 30 such blocks measure the noise at a place to about 1%.
MIN_VARIANCE_FACTOR = 0.5  # A sum that looks quieter than this has clipped or smoothed noise.
GAP_WINDOWS = (6.0, 1.5)  # In pixels, over which a colour is sought where it was not read.


def _derivatives(reach: int = 3) -> np.ndarray:
    """The taps of u_x and u_xx with which a parabola best follows Lanczos's interpolation."""
    offsets, taps = np.linspace(-0.5, 0.5, 41)[:, None], np.arange(-reach, reach + 1)
    lanczos = np.sinc(offsets - taps) * np.sinc((offsets - taps) / (reach + 0.5))
    changes = lanczos / lanczos.sum(axis=1, keepdims=True) - (taps == 0)
    return np.linalg.lstsq(np.hstack([offsets, offsets**2 / 2]), changes)[0][:, None]


SLOPE, CURVATURE = _derivatives()


class Accumulator:
    """Adds any number of frames to the sums, on a device."""

    def __init__(self, template: Template, kernels: Kernels) -> None:
        sensor, self.kernels, self.cells = template.sensor, kernels, template.texture.size
        shape = (1 + (Y if template.is_sky else RY), sensor.count, *sensor.shape[:2])
        checks.require_memory(4 * math.prod(shape), "merging", kernels)
        self.sums = kernels.xp.zeros(shape, np.float32)
        of_sensor = sensor.colours, sensor.shading, sensor.model()
        of_template = template.expected, template.reading_tolerance, template.texture
        self.shared = [kernels.asarray(each) for each in (*of_sensor, *of_template)]
        self.coverage = np.zeros(template.texture.shape, np.float32)
        self.numbers = sensor.quantum, *sensor.shape, sensor.count, len(self.sums)

    def add(self, frame: Registered, accepted: np.ndarray, weight: float) -> None:
        """Add a frame where the mask `accepted`, of half its size, is true.

        `weight` is the frame's inverse variance over the reference's, or less if it is blurred.
        """
        self.coverage += accepted
        is_saturated, accepted = frame.is_saturated.view(np.uint8), accepted.view(np.uint8)
        arrays = frame.values, is_saturated, frame.motion, frame.levels, accepted
        of_frame = *map(self.kernels.asarray, arrays), 1 / frame.signal, frame.variance, weight
        given = self.sums, *of_frame, *self.shared, *self.numbers
        self.kernels.each(_add_readings, self.cells, *given)()

    def finished(self) -> "Sums":
        return Sums(checks.on_host(self.sums), self.coverage)


class Sums:
    """The finished sums. Each, like every array here, is (colours, height, width).

    Attributes
    ----------
    precision : ndarray
        The inverse of each mean's variance, or 0 where the colour was not read.
    coverage : ndarray
        The number of frames that were accepted at each place, as one plane of half the size.
    """

    def __init__(self, sums: np.ndarray, coverage: np.ndarray) -> None:
        self.sums, self.precision, self.coverage = sums, sums[W], coverage
        # A saturated reading is a lower bound, so it counts only where the others say less.
        if sums[BOUND_W].any():
            guess = _filled(_ratio(sums[R], sums[W]), sums[W] > 0)
            counts = sums[BOUND_R] >= guess * sums[BOUND_W]
            sums[[W, R]] += counts * sums[[BOUND_W, BOUND_R]]

    def measure_noise(self) -> None:
        """Scale each colour's precision to what the differences between a sky's pixels show.

        Frames that were not dithered share their fixed pattern, so their sum is noisier than their
        own noise predicts. Two half stacks would share it too, and their difference would hide it.
        """
        for sums in self.sums.swapaxes(0, 1):
            means, left, right = _ratio(sums[R], sums[W]), sums[W, :, :-2], sums[W, :, 2:]
            # A Bayer colour repeats at two pixels. The squares average 1 if the precision is true.
            squares = (means[:, :-2] - means[:, 2:]) ** 2 * _ratio(left * right, left + right)
            counts = (left > 0) & (right > 0) & (squares < READING_THRESHOLD**2)  # Not stars.
            # Their local mean is the factor by which the variance is too low. It is 1 with no data.
            size = [-(-length // NOISE_BLOCK) for length in means.shape[::-1]]
            total, count = (
                guides.blurred(
                    cv2.resize(each.astype(float32), size, interpolation=cv2.INTER_AREA), 1.5
                )
                for each in (squares * counts, counts)
            )
            factors = np.maximum((total + 1e-3) / (count + 1e-3), MIN_VARIANCE_FACTOR)
            sums[W:] /= cv2.resize(factors, means.shape[::-1])

    def plain(self) -> np.ndarray:
        """The weighted mean, moved to each pixel's centre: `(Σ w r − u_x Σ w x − u_y Σ w y) / Σ w`.

        A colour that was not read at a pixel is interpolated.
        """
        totals = self.sums[R].copy()
        for total, u, x, y in zip(totals, self._guess(), self.sums[X], self.sums[Y], strict=True):
            total -= x * _filtered(u, SLOPE) + y * _filtered(u, SLOPE.T)
        return _filled(_ratio(totals, self.precision), self.precision > 0)

    def reference_only(self) -> np.ndarray:
        """For each pixel, from 0 to 1: whether one frame is all that was accepted around it."""
        is_alone = (self.coverage < 2).astype(float32)
        return cv2.resize(guides.blurred(is_alone, 1), self.precision.shape[:0:-1])

    def error(self) -> np.ndarray:
        """The standard error of `plain`. A value that was not read gets that of its neighbours."""
        variance = _ratio(np.ones_like(self.precision), self.precision)
        return np.sqrt(_filled(variance, self.precision > 0))

    def _guess(self) -> np.ndarray:
        """A rough u to take slopes from: each colour's local mean, plus all colours' detail."""
        means, weights = _ratio(self.sums[R], self.precision), self.precision
        guess = _local_means(means, weights > 0, 1.0)
        detail = _ratio((weights * (means - guess)).sum(axis=0), weights.sum(axis=0))
        for plane, mean, weight in zip(guess, means, weights, strict=True):
            # A local regression gives the colour's gain on that detail, shrunk towards 1.
            product = guides.blurred(weight * detail * (mean - plane - detail), COLOUR_WINDOW)
            energy = guides.blurred(weight * detail**2, COLOUR_WINDOW)
            plane += detail * (1 + product / (energy + 1))
        return guess

    def refined(self, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A scene's sharper values and their precision, from a first restoration `guess`.

        It takes one Jacobi step on `Σ w (r − model)²`, where the model is the module's Taylor
        series: `u + Aᵀ residuals / diag(AᵀA)`, for the weighted map A from u to the readings. So
        how readings differ within a pixel tells of its neighbours, even those that got none.
        """
        values, precision = np.empty_like(guess), np.empty_like(guess)
        for colour, u in enumerate(guess):
            w, r, x, y, xx, yy, xy, rx, ry = self.sums[W:, colour]
            u_x, u_y, u_xx, u_yy = (
                _filtered(u, taps) for taps in (SLOPE, SLOPE.T, CURVATURE, CURVATURE.T)
            )
            u_xy, mean_x, mean_y = _filtered(u_x, SLOPE.T), _ratio(x, w), _ratio(y, w)
            # This is Σ w (r − model). Of the third order, it has the x y² and x² y terms.
            residual = r - w * u - x * u_x - y * u_y - xy * u_xy - (xx * u_xx + yy * u_yy) / 2
            residual -= mean_x * yy / 2 * _filtered(u_yy, SLOPE)
            residual -= mean_y * xx / 2 * _filtered(u_xx, SLOPE.T)
            # Higher moments are not kept, so the slopes are those at the readings' mean place.
            u_x += mean_x * u_xx + mean_y * u_xy
            u_y += mean_y * u_yy + mean_x * u_xy
            # `level` is Σ w times the model at the pixel's centre, with the curvature's blur.
            level, diagonal = r - x * u_x - y * u_y - residual, w.copy()
            # The adjoint of the slopes. That of the curvature would only blur the step.
            for taps, slope_residual, squares in (
                (SLOPE, rx - mean_x * level - xx * u_x - xy * u_y, xx),
                (SLOPE.T, ry - mean_y * level - xy * u_x - yy * u_y, yy),
            ):
                residual -= _filtered(slope_residual, taps)
                diagonal += _filtered(squares, taps**2) - float32((taps**2).sum()) * squares
            # A precision next to nothing would make a wild value, so it gains from its neighbours'.
            diagonal += (guides.blurred(xx + yy, 1.5) - xx - yy).clip(0)
            diagonal[diagonal < MIN_PRECISION * guides.blurred(w, 1.5)] = 0
            values[colour], precision[colour] = u + _ratio(residual, diagonal), diagonal
        return values, precision


def _local_means(planes: np.ndarray, is_read: np.ndarray, finest: float = 0.7) -> np.ndarray:
    """Of what was read, in the narrowest window that holds anything."""
    means = np.empty_like(planes)
    for mean, plane, mask in zip(means, planes, is_read, strict=True):
        windows = GAP_WINDOWS[-1:] if guides.dilated(mask, 2).all() else GAP_WINDOWS
        mean[:] = local_mean(open_kernels("cpu"), plane, float32(mask), (*windows, finest))
    return means


def _filled(planes: np.ndarray, is_read: np.ndarray) -> np.ndarray:
    """`planes`, with a local mean wherever nothing was read."""
    return planes if is_read.all() else np.where(is_read, planes, _local_means(planes, is_read))


def _filtered(plane: np.ndarray, taps: np.ndarray) -> np.ndarray:
    return cv2.filter2D(plane, -1, taps)


def _ratio(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.divide(sums, weights, np.zeros_like(sums), where=weights > 0)


@formula
def _add_readings(
    cell: int,
    sums: Any,
    values: Any,  # These eight are the frame's.
    is_saturated: Any,
    motion: Any,
    levels: Any,
    accepted: Any,
    scale: Any,
    frame_variance: Any,
    frame_weight: Any,
    colours: Any,  # These three are the sensor's.
    shading: Any,
    model: Any,
    expected: Any,  # These three are the template's.
    tolerance: Any,
    texture: Any,
    quantum: Any,
    height: int,
    width: int,
    channels: int,
    colour_count: int,
    sum_count: int,
) -> None:
    """Add one frame to the sums of the 2×2 pixels under `cell`, a pixel of the half-size guide.

    Each pixel takes the readings that fell within it. In a rotated frame that may be none or two.
    Taking the nearest would count some readings twice. The frame's arrays are as in `Registered`,
    and `model` is `Sensor.model`.
    """
    if not accepted[cell]:
        return
    rows, columns, plane = (height + 1) // 2, (width + 1) // 2, colour_count * height * width
    top = cell // columns
    left = cell - top * columns
    # The motion's Jacobian: `yx` is how far the frame's y moves for a step in the reference's x.
    beside, below = 2 * (cell - (left == columns - 1)), 2 * (cell - columns * (top == rows - 1))
    xx, yx = motion[beside + 2] - motion[beside], motion[beside + 3] - motion[beside + 1]
    xy = motion[below + 2 * columns] - motion[below]
    yy = motion[below + 2 * columns + 1] - motion[below + 1]
    inverse = ONE / max(xx * yy - xy * yx, float32(0.1))  # Of the determinant, which is about 1.
    for corner in range(4):
        across, down = corner & 1, corner >> 1
        row, column = 2 * top + down, 2 * left + across
        # The pixel's centre is at (u, v) in the frame. The 1 keeps that positive near an edge.
        u = float32(2) * motion[2 * cell] + float32(across) * xx + float32(down) * xy + ONE
        v = float32(2) * motion[2 * cell + 1] + float32(across) * yx + float32(down) * yy + ONE
        is_inside = ZERO <= u < float32(width + 1) and ZERO <= v < float32(height + 1)
        if not (is_inside and row < height and column < width):
            continue
        for candidate in range(4):  # These are the readings around that centre.
            j, i = int(u) - (candidate & 1), int(v) - (candidate >> 1)
            du, dv = float32(j + 1) - u, float32(i + 1) - v
            # The reading's offset from the centre, in the reference's pixels.
            x, y = inverse * (yy * du - xy * dv), inverse * (xx * dv - yx * du)
            is_within = (x >= -HALF) & (x < HALF) & (y >= -HALF) & (y < HALF)
            if not (is_within and 0 <= j < width and 0 <= i < height):
                continue
            first = (i * width + j) * channels
            for reading in range(first, first + channels):
                colour = colours[reading]
                near, shade = colour * rows * columns + cell, shading[reading]
                value = values[reading] * scale - levels[near]
                # A weight that followed the reading's own signal would bias the mean.
                read, signal = shade * model[3 * colour], expected[near] - model[3 * colour + 2]
                variance = read * read + shade * model[3 * colour + 1] * max(signal, ZERO)
                # This is the outlier test of `rejection`, for one reading.
                excess = max(abs(value - expected[near]) - tolerance[cell], ZERO)
                limit = frame_variance * variance + shade * scale * quantum * excess / float32(3)
                is_outlier = excess * excess > READING_THRESHOLD * READING_THRESHOLD * limit
                if value != value or is_outlier:
                    continue
                error = INTERPOLATION_ERROR * texture[cell] * (x * x + y * y)
                weight = frame_weight / (variance + frame_weight * error)
                at = (colour * height + row) * width + column
                if is_saturated[reading]:
                    sums[at + BOUND_W * plane] += weight
                    sums[at + BOUND_R * plane] += weight * value
                    continue
                sums[at + W * plane] += weight
                sums[at + R * plane] += weight * value
                sums[at + X * plane] += weight * x
                sums[at + Y * plane] += weight * y
                if sum_count > XX:
                    sums[at + XX * plane] += weight * x * x
                    sums[at + YY * plane] += weight * y * y
                    sums[at + XY * plane] += weight * x * y
                    sums[at + RX * plane] += weight * value * x
                    sums[at + RY * plane] += weight * value * y
