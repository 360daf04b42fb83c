"""Working units, in which black is 0, white is about 1, and greys have equal channels."""

from dataclasses import dataclass

import numpy as np

from lpdip import checks
from lpdip.observation import BRIGHTEST, Observation
from lpdip.operators import Mosaic, Operator
from lpdip.sensor import Noise
from lpdip.strips import for_each_strip
from lpdip_kernels import Array, Kernels

WHITE_QUANTILE = 0.999  # high enough for highlights, and too low for hot pixels
WHITE_SAMPLES = 2**16
LEAST_FILL_VALUE = 1e19  # a reading beyond both this and BRIGHTEST marks a missing one
LEAST_SHARE_OF_GREY = 0.5  # a filter that passes less of its response to grey is a signed one


@dataclass(frozen=True, eq=False)
class Units:
    """A working colour `c` is the caller's `matrix @ c + black`."""

    matrix: np.ndarray
    black: np.ndarray

    def to_caller(self, image: Array) -> Array:
        """Convert (height, width, channels) in place."""
        gains = np.diag(self.matrix)
        is_diagonal = np.array_equal(self.matrix, np.diag(gains))
        with checks.array_module(image) as xp:
            # Repeated along a row, since NumPy is slow to broadcast over a few channels.
            factors, black = (
                xp.asarray(np.tile(values, (image.shape[1], 1)), image.dtype)
                for values in (gains, self.black)
            )

            def convert(rows: slice) -> None:
                if is_diagonal:
                    image[rows] *= factors
                else:
                    image[rows] = image[rows] @ xp.asarray(self.matrix.T, image.dtype)
                image[rows] += black

            for_each_strip(convert, image)
        return image


def in_working_units(
    raw: Array, operator: Operator, noise: Noise, gains: np.ndarray | None = None
) -> tuple[Observation, Units]:
    """`gains` are the channels of a mosaic's grey, if it is not balanced."""
    channels = operator.image_shape(raw.shape)[2]
    flat = operator.flat_responses(channels)
    black = np.linalg.lstsq(flat, np.broadcast_to(noise.offset, len(flat)))[0]
    pedestal, colours = flat @ black, np.eye(channels)
    if (cfa := operator.cfa) is not None:
        colours = _turn_to_grey(cfa.filters) if gains is None else np.diag(gains)
        operator = Mosaic(cfa.with_filters(cfa.filters @ colours))
    operator, response = operator.normalised()
    with checks.kernels_beside(raw) as home:
        white = _white(raw, operator, pedestal, home)
        peak = _peak(raw, max(LEAST_FILL_VALUE, BRIGHTEST * white), home)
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


def _white(raw: Array, operator: Operator, pedestal: np.ndarray, home: Kernels) -> float:
    """The grey that would give the brighter readings of a sample, or 0 if they are all 0."""
    picks = np.random.default_rng(0).integers(raw.size, size=WHITE_SAMPLES)
    places = np.unravel_index(picks if raw.size > WHITE_SAMPLES else np.arange(raw.size), raw.shape)
    to_white = np.ones(len(pedestal))
    if (cfa := operator.cfa) is not None:
        colour = cfa.tile[places[0] % cfa.tile.shape[0], places[1] % cfa.tile.shape[1]]
        to_white = np.where(cfa.filters.any(axis=1), abs(cfa.filters).sum(axis=1), np.nan)
    else:
        colour = 0 * places[0] if operator.colour_axis is None else places[operator.colour_axis]
    readings = home.asarray(raw[tuple(map(home.asarray, places))], float)
    grey = abs(readings - home.asarray(pedestal[colour])) / home.asarray(to_white[colour])
    grey = home.xp.sort(grey[(grey > 0) & (grey < np.inf)])
    return float(grey[int(WHITE_QUANTILE * (len(grey) - 1))]) if len(grey) else 0.0


def _peak(raw: Array, limit: float, home: Kernels) -> float:
    """The largest magnitude below `limit`."""

    def in_strip(rows: slice) -> float:
        sizes = abs(home.asarray(raw[rows], float))
        return float(home.xp.where(sizes < limit, sizes, -1).max())

    if (peak := max(for_each_strip(in_strip, raw))) < 0:
        raise ValueError("the input holds no finite reading")
    return peak
