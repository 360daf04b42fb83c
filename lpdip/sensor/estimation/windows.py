"""Fourier transforms of a bounded sample of windows, as in Welch's method.

They resolve frequency far better than blocks do. That shows the noise floor between the peaks of a
lattice or beyond the bandwidth of a soft texture, and the spectrum of coloured noise.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lpdip.sensor.estimation.blocks import (
    centres_of,
    gather_clean,
    grid_sample,
    normalised,
    safe_log,
)
from lpdip_kernels import Array

WINDOW = 32  # Pixels along a side. Windows overlap by half.
# Where the bands of frequency begin, in cycles a window. The steps are about half an octave.
BAND_STARTS = (0, 2, 4, 7, 11)
FLATTEST = 0.15  # The fraction of the windows that count as the flattest.

ROW_CYCLES, COLUMN_CYCLES = np.meshgrid(
    abs(np.fft.fftfreq(WINDOW, 1 / WINDOW)), np.fft.rfftfreq(WINDOW, 1 / WINDOW), indexing="ij"
)


@dataclass(frozen=True, eq=False)
class Windows:
    """The same windows of each plane, in multiples of `unit`."""

    unit: float
    centres: np.ndarray  # (2, windows): from 0 to 1 along the last two axes
    means: np.ndarray  # (planes, windows)
    waves: np.ndarray  # (planes, windows, frequencies): white noise has its variance as its power


def sample_windows(planes: Sequence[Array], most: int) -> Windows | None:
    """Windows in the last two axes that lack no reading and are not blank, if there are any."""
    size = planes[0].shape
    if min((1, *size)[-2:]) < WINDOW:
        return None
    shape = np.array((1,) * (len(size) - 2) + (WINDOW, WINDOW))
    strides = (shape + 1) // 2
    corners = grid_sample(((size - shape) // strides + 1).tolist(), most) * strides[:, None]
    values, unit = normalised(gather_clean(planes, corners, tuple(shape))[0])
    usable = np.ptp(values, axis=2).sum(axis=0) > 0
    if not usable.any():
        return None
    values, taper = values[:, usable], _taper()
    first = values[..., 0]  # It is taken out first, lest a large offset cost precision.
    means = first + np.vecdot(values - first[..., None], taper / taper.sum())
    tapered = ((values - means[..., None]) * taper).astype(np.float32)
    waves = np.fft.rfft2(tapered.reshape(*means.shape, WINDOW, WINDOW), norm="ortho")
    centres = centres_of(corners[:, usable], tuple(shape), size)
    return Windows(unit, centres, means, waves.reshape(*means.shape, -1))


def band_means(bands: np.ndarray) -> np.ndarray:
    """The (frequencies, bands) matrix that averages over each band, from each frequency's band."""
    members = bands.reshape(-1, 1) == np.arange(bands.max() + 1)
    return (members / members.sum(axis=0)).astype(np.float32)


def power(waves: np.ndarray) -> np.ndarray:
    return np.square(waves.real) + np.square(waves.imag)


def spectral_summary(powers: np.ndarray) -> np.ndarray:
    """(3, 14): log powers of the flattest, the typical and the busiest of (windows, frequencies).

    The first seven are geometric means, which ignore a lattice's peaks: over five rings of rising
    frequency, and over high frequencies down and across. The rest are arithmetic means.
    """
    logs = np.hstack([safe_log(powers) @ _rings(), safe_log(powers @ _rings())])
    # Texture shows most in the three middle rings, so they rank the windows.
    logs = logs[np.argsort(logs[:, 1:4].sum(axis=1))]
    few = int(np.ceil(FLATTEST * len(logs)))
    middle = logs[len(logs) // 4 : len(logs) - len(logs) // 4]
    return np.array([part.mean(axis=0) for part in (logs[:few], middle, logs[-few:])])


@functools.cache
def _taper() -> np.ndarray:
    """Hann's window, with a mean square of 1."""
    line = np.hanning(WINDOW + 2)[1:-1]
    return (np.outer(line, line).ravel() / np.mean(line**2)).astype(np.float32)


@functools.cache
def _rings() -> np.ndarray:
    """(frequencies, 7): the weights of the means that `spectral_summary` describes."""
    radius = np.hypot(ROW_CYCLES, COLUMN_CYCLES)
    # The two lowest bands make one ring, and the corners of the spectrum make the last.
    rings = band_means(np.digitize(radius, (*BAND_STARTS[2:], WINDOW // 2)))
    down, across = np.array([ROW_CYCLES, COLUMN_CYCLES]) >= BAND_STARTS[-1]
    directions = band_means(np.select([down & ~across, across & ~down], [1, 2]))
    return np.hstack([rings, directions[:, 1:]])
