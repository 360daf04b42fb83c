"""Working units, in which black is 0, white is about 1, and greys have equal channels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lpdip import checks
from lpdip.observation import BRIGHTEST, Observation
from lpdip.operators import Operator
from lpdip.pipeline.sampling import finite_values, scattered
from lpdip.sensor import Noise
from lpdip.strips import for_each_strip
from lpdip_kernels import Array, Kernels

WHITE_QUANTILE = 0.999  # high enough for highlights, and too low for hot pixels
LARGE_OFFSET = 1000  # times the range; it would leave that range 14 of float32's 24 bits
STRIP_VALUES = 2**21  # with no temporaries, less is not worth a thread
LEAST_SHARE_OF_GREY = 0.5  # a filter that passes less of its response to grey is a signed one


@dataclass(frozen=True, eq=False)
class Units:
    """A working colour `c` is the caller's `matrix @ c + black`."""

    matrix: np.ndarray
    black: np.ndarray

    def of_errors(self) -> "Units":
        """The units of a colour's standard errors. Where channels mix, they give an upper bound."""
        return Units(abs(self.matrix), np.zeros_like(self.black))

    def to_caller(self, image: Array) -> Array:
        """Convert (..., width, channels) in place."""
        gains = np.diag(self.matrix)
        is_diagonal, has_black = np.array_equal(self.matrix, np.diag(gains)), self.black.any()
        with checks.array_module(image) as xp:
            # Repeated along a row, since NumPy is slow to broadcast over a few channels.
            factors, black = (
                xp.asarray(np.tile(values, (image.shape[-2], 1)), image.dtype)
                for values in (gains, self.black)
            )

            def convert(rows: slice) -> None:
                if is_diagonal:
                    image[rows] *= factors
                else:
                    image[rows] = image[rows] @ xp.asarray(self.matrix.T, image.dtype)
                if has_black:
                    image[rows] += black

            for_each_strip(convert, image, STRIP_VALUES)
        return image


def in_working_units(
    raw: Array, operator: Operator, noise: Noise, gains: np.ndarray | None = None
) -> tuple[Observation, Units]:
    """`gains` are the channels of a mosaic's grey, if it is not balanced."""
    channels = operator.image_shape(raw.shape)[-1]
    flat = operator.flat_responses(channels)
    large_offset = _large_offset(raw) if operator.reach is not None else 0
    black, offset = np.zeros(channels), large_offset or noise.offset
    if np.any(offset):
        black = np.linalg.lstsq(flat, np.broadcast_to(offset, len(flat)))[0]
    pedestal, colours = flat @ black, np.eye(channels)
    if (cfa := operator.cfa) is not None:
        colours = _turn_to_grey(cfa.filters) if gains is None else np.diag(gains)
        operator = operator.recoloured(colours)
    operator, response = operator.normalised()
    with checks.kernels_beside(raw) as home:
        white = white_level(raw, operator, pedestal, home)
        peak = _peak(raw, fill_value(white), home)
    # The read noise is at most 1, and the brightest reading well within range.
    scale = float(max(white, 1000 * peak / BRIGHTEST, np.max(noise.sigma))) or 1.0
    observation = Observation(raw, operator, noise, scale, pedestal, response)
    return observation, Units(colours * (scale / response), black)


def _turn_to_grey(filters: np.ndarray) -> np.ndarray:
    """A reflection of colour space that lets every filter see grey, or else the identity.

    Bands such as Stokes parameters are not alike: what their filters have in common is their mean
    response. Methods smooth less along that direction than across it.
    """
    bands, mean = filters.shape[1], filters.mean(axis=0)
    if (filters.sum(axis=1) >= LEAST_SHARE_OF_GREY * abs(filters).sum(axis=1)).all():
        return np.eye(bands)
    normal = mean - np.linalg.norm(mean) / np.sqrt(bands)
    return np.eye(bands) - 2 * np.outer(normal, normal) / (normal @ normal or 1)


def fill_value(white: float) -> float:
    """A reading of at least this size marks a missing one."""
    return max(checks.LEAST_FILL_VALUE, BRIGHTEST * white)


def white_level(raw: Array, operator: Operator, pedestal: ArrayLike, home: Kernels) -> float:
    """The grey that would give the brighter readings of a sample, or 0 if they are all 0."""
    places, cfa = scattered(raw.shape), operator.cfa
    if cfa is not None:
        colours = cfa.indices_at(*places)
    else:
        colours = np.zeros(1, int) if operator.colour_axis is None else places[operator.colour_axis]
    pedestals, to_white = np.ravel(pedestal).take(colours, mode="clip"), np.ones(1)
    if cfa is not None:
        to_white = np.where(cfa.filters.any(axis=1), abs(cfa.filters).sum(axis=1), np.nan)[colours]
    readings = home.asarray(raw[tuple(map(home.asarray, places))], float)
    grey = abs(readings - home.asarray(pedestals)) / home.asarray(to_white)
    grey = grey[(grey > 0) & (grey < np.inf)]
    ordinary = grey[grey < checks.LEAST_FILL_VALUE]
    grey = ordinary if 2 * len(ordinary) > len(grey) else grey  # Fill values are not the white.
    rank = int(WHITE_QUANTILE * (len(grey) - 1))
    return float(home.xp.partition(grey, rank)[rank]) if len(grey) else 0.0


def _large_offset(raw: Array) -> float:
    """The readings' level if it dwarfs their range, so that float32 would lose their detail."""
    with checks.array_module(raw) as xp:
        if not len(values := xp.sort(finite_values(raw))):
            return 0.0
        tail = int((1 - WHITE_QUANTILE) * len(values))
        low, high = checks.on_host(values[xp.asarray([tail, -1 - tail])])
    return float(low) if 0 < LARGE_OFFSET * (high - low) < abs(low) else 0.0


def _peak(raw: Array, limit: float, home: Kernels) -> float:
    """The largest magnitude below `limit`."""

    def in_strip(rows: slice) -> float:
        least, most = float(raw[rows].min()), float(raw[rows].max())
        if -limit < least and most < limit:
            return max(-least, most)
        sizes = abs(home.asarray(raw[rows], checks.result_type(raw)))
        sizes[~(sizes < np.float64(limit))] = -1
        return float(sizes.max())

    if (peak := max(for_each_strip(in_strip, raw, STRIP_VALUES))) < 0:
        raise ValueError("the input holds no finite reading")
    return peak
