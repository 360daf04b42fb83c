"""A smoothed TV_p penalty on an image's chrominance and luminance, for any number of channels.

Luminance is the channels' sum over the root of their number, and chrominance all that is
orthogonal to it. Differences are forward, and zero at the far edge, as in TV_p denoising.

`VDIP` adds it to a deep image prior's loss, so only its gradient is needed. That is minus the
divergence of the *flux*, which is the penalty's derivative in each difference between neighbours.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32

from lpdip.methods.prior.loss import floored_variance
from lpdip.methods.prior.statistics import TileStats, nearby_mean
from lpdip.sensor.reading import bands_of
from lpdip_kernels import Array, Chain, Kernels, Launch
from lpdip_kernels.formulas import exp2, log2
from lpdip_kernels.jit import formula

MAX_P = 1e3  # Its norm is within 0.07% of the maximum norm.


@dataclass(frozen=True)
class TotalVariation:
    """The mean of `s (chroma |∇ chrominance|_p + luma |∇ luminance|_p)` over the pixels.

    Its strength `s = noise / (1 + |∇ guide| / (edge × contrast))` gives way at the edges of a
    guide, which is the fit's estimate so far. So colours change where the brightness does.
    Each length is `sqrt(squares + (smoothing × contrast)²)`: on gentler slopes than that the
    penalty is quadratic, and so prefers a ramp to a staircase.
    """

    chroma: float
    luma: float
    p: float
    edge: float
    smoothing: float

    def bind(
        self, statistics: TileStats, unit: float, gradient: Array, image: Array, guide: Array
    ) -> Launch:
        """Add the gradient in `image`, which like `guide` is in multiples of `unit`."""
        tile = statistics.tile
        xp, stride = tile.kernels.xp, tile.operator.stride
        noise = xp.sqrt(nearby_mean(floored_variance(statistics), tile))
        noise = noise.reshape(len(noise), -1).repeat(stride, axis=0).repeat(stride, axis=1)
        noise = xp.broadcast_to(noise / np.float32(unit * statistics.response), tile.shape).copy()
        contrast = statistics.contrast / unit
        # The noise is that of the luminance, and a JPEG's chrominance has another.
        chroma = self.chroma * tile.correlation[1] / tile.correlation[0] / noise.size
        edge, smoothing = self.edge * contrast, self.smoothing * contrast
        scaled = TotalVariation(chroma, self.luma / noise.size, self.p, edge, smoothing)
        return bind_penalty(tile.kernels, gradient, image, guide, noise, scaled)


def bind_penalty(
    kernels: Kernels,
    gradient: Array,
    image: Array,
    guide: Array,
    noise: Array,
    penalty: TotalVariation,
) -> Launch:
    """Add to `gradient` that of the penalty's sum over the pixels, for a contrast of 1.

    `noise` is (height, width), and the other arrays have channels too.
    """
    height, width, channels = image.shape
    has_right = kernels.xp.ones((height, width), np.float32)
    has_right[:, -1] = 0
    # A row of zeros before each flux keeps the divergence free of branches.
    down, across = (kernels.xp.zeros((height + 1, width, channels), np.float32) for _ in range(2))
    chroma, luma, p = float(penalty.chroma), float(penalty.luma), float(min(penalty.p, MAX_P))
    over_edge, floor = float(1 / penalty.edge), float(penalty.smoothing**2)

    def fluxes(first_row: int, count: int, row: int) -> Launch:
        arrays = [x[first_row:] for x in (down[1:], across[1:], image, guide, noise, has_right)]
        return kernels.each(
            _flux, count, *arrays, row, chroma, luma, p, over_edge, floor, *bands_of(image)
        )

    row = width * channels
    return Chain(
        [
            # No kernel reads past the image: the last row looks at itself for the row below, and
            # the last pixel, whose flux is zero, is left out.
            fluxes(0, (height - 1) * width, row),
            fluxes(height - 1, width - 1, 0),
            kernels.each(_subtract_divergence, image.size, gradient, down, across, row, channels),
        ]
    )


@formula
def _grey_and_chroma_step(image: Any, here: int, there: int, channels: int) -> Any:
    """The change in the channels' mean, and the squared length of the change about that."""
    total, squares = float32(0), float32(0)
    for channel in range(channels):
        total += image[there + channel] - image[here + channel]
    mean = total * float32(1 / channels)
    for channel in range(channels):
        rest = image[there + channel] - image[here + channel] - mean
        squares += rest * rest
    return mean, squares


@formula
def _squared_distance(image: Any, here: int, there: int, channels: int) -> Any:
    squares = float32(0)
    for channel in range(channels):
        change = image[there + channel] - image[here + channel]
        squares += change * change
    return squares


@formula
def _norm_derivatives(down: Any, across: Any, p: Any, floor: Any) -> Any:
    """The ℓp norm's derivative in each of two lengths, over that length: `(x / norm)^(p − 1) / x`.

    The lengths come squared, and `floor` is added to them. Logarithms keep a large p in range.
    """
    log_down = float32(0.5) * log2(down + floor)
    log_across = float32(0.5) * log2(across + floor)
    peak = max(log_down, log_across)
    log_norm = peak + log2(float32(1) + exp2(-p * abs(log_down - log_across))) / p
    return (
        exp2((p - float32(1)) * (log_down - log_norm) - log_down),
        exp2((p - float32(1)) * (log_across - log_norm) - log_across),
    )


@formula
def _flux(
    pixel: int,
    flux_down: Any,
    flux_across: Any,
    image: Any,
    guide: Any,
    noise: Any,
    has_right: Any,
    row: int,
    chroma: Any,
    luma: Any,
    p: Any,
    over_edge: Any,
    floor: Any,
    *bands: int,
) -> None:
    """The penalty's derivative in each channel's two differences."""
    channels, inside = len(bands), has_right[pixel]
    here = channels * pixel
    below, right = here + row, here + channels
    guide_down = _squared_distance(guide, here, below, channels)
    slope = math.sqrt(guide_down + inside * _squared_distance(guide, here, right, channels))
    strength = noise[pixel] / (float32(1) + over_edge * slope)

    grey_down, chroma_down = _grey_and_chroma_step(image, here, below, channels)
    grey_across, chroma_across = _grey_and_chroma_step(image, here, right, channels)
    grey_across *= inside
    of_chroma = _norm_derivatives(chroma_down, inside * chroma_across, p, floor)
    luma_down = float32(channels) * grey_down * grey_down
    of_luma = _norm_derivatives(luma_down, float32(channels) * grey_across * grey_across, p, floor)
    for i in range(channels):
        rest_down = image[below + i] - image[here + i] - grey_down
        rest_across = inside * (image[right + i] - image[here + i]) - grey_across
        flux_down[here + i] = strength * (
            luma * of_luma[0] * grey_down + chroma * of_chroma[0] * rest_down
        )
        flux_across[here + i] = strength * (
            luma * of_luma[1] * grey_across + chroma * of_chroma[1] * rest_across
        )


@formula
def _subtract_divergence(
    i: int, gradient: Any, down: Any, across: Any, row: int, channels: int
) -> None:
    gradient[i] += down[i] - down[i + row] + across[i + row - channels] - across[i + row]
