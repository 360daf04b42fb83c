"""The gradient of a smoothed TV_p penalty on a colour image's chrominance and luminance.

Differences are forward, and zero at the far edge, as in TV_p denoising. Along each axis the
chrominance changes by a vector of two components, whose length enters the ℓp norm over axes.
"""

from typing import Any

from numpy import float32

from lpdip_kernels.contract import Array, Chain, Kernels, Launch
from lpdip_kernels.formulas import exp2, log2
from lpdip_kernels.jit import formula

SMOOTHING = 1e-3  # a length is sqrt(squares + SMOOTHING**2)
LARGEST_P = 1e3  # within 0.07% of the maximum norm


@formula
def _difference(rgb: Any, here: int, there: int, inside: Any) -> Any:
    """The change in the mean of the colours, and in each colour's departure from that."""
    red = inside * (rgb[there] - rgb[here])
    green = inside * (rgb[there + 1] - rgb[here + 1])
    blue = inside * (rgb[there + 2] - rgb[here + 2])
    mean = (red + green + blue) * float32(1 / 3)
    return mean, red - mean, green - mean, blue - mean


@formula
def _norm_slopes(down: Any, across: Any, p: Any) -> Any:
    """For two squared lengths, the ℓp norm's derivative in each length, over that length."""
    log_down = float32(0.5) * log2(down + float32(SMOOTHING**2))
    log_across = float32(0.5) * log2(across + float32(SMOOTHING**2))
    peak = max(log_down, log_across)
    log_norm = peak + log2(float32(1) + exp2(-p * abs(log_down - log_across))) / p
    return (
        exp2((p - float32(1)) * (log_down - log_norm) - log_down),
        exp2((p - float32(1)) * (log_across - log_norm) - log_across),
    )


@formula
def _chroma_squares(change: Any) -> Any:
    return change[1] * change[1] + change[2] * change[2] + change[3] * change[3]


@formula
def _store_flux(flux: Any, i: int, change: Any, luma: Any, chroma: Any) -> None:
    grey = luma * change[0]
    flux[i] = grey + chroma * change[1]
    flux[i + 1] = grey + chroma * change[2]
    flux[i + 2] = grey + chroma * change[3]


@formula
def _gradient_flux(
    pixel: int,
    flux_down: Any,
    flux_across: Any,
    rgb: Any,
    inner: Any,
    strengths: Any,
    weights: Any,
    p: Any,
    width: int,
) -> None:
    """The penalty's derivative in each colour's two differences."""
    down = _difference(rgb, 3 * pixel, 3 * (pixel + width), inner[2 * pixel])
    across = _difference(rgb, 3 * pixel, 3 * pixel + 3, inner[2 * pixel + 1])
    chroma = _norm_slopes(_chroma_squares(down), _chroma_squares(across), p)
    luma = _norm_slopes(float32(3) * down[0] * down[0], float32(3) * across[0] * across[0], p)
    of_chroma, of_luma = strengths[pixel] * weights[0], strengths[pixel] * weights[1]
    _store_flux(flux_down, 3 * pixel, down, of_luma * luma[0], of_chroma * chroma[0])
    _store_flux(flux_across, 3 * pixel, across, of_luma * luma[1], of_chroma * chroma[1])


@formula
def _copy(i: int, out: Any, values: Any) -> None:
    out[i] = values[i]


@formula
def _subtract_divergence(i: int, gradient: Any, down: Any, across: Any, row: int) -> None:
    gradient[i] += down[i] - down[i + row] + across[i + row - 3] - across[i + row]


def add_penalty_gradient(
    kernels: Kernels, gradient: Array, rgb: Array, strengths: Array, weights: Array, p: float
) -> Launch:
    """Add that of `Σ strength × (weights[0] |∇ chroma|_p + weights[1] |∇ luma|_p)` to `gradient`.

    `strengths` is (height, width). Luminance is `(r + g + b) / √3`, and chrominance what is
    orthogonal to it.
    """
    height, width = strengths.shape
    inner = kernels.xp.ones((height, width, 2), "float32")
    inner[-1, :, 0] = inner[:, -1, 1] = 0
    # A spare row of zeros, after the image and before each flux, keeps the loops free of branches.
    image, down, across = (kernels.xp.zeros((height + 1, width, 3), "float32") for _ in range(3))
    inputs = image, inner, strengths, weights, float(min(p, LARGEST_P)), width
    return Chain(
        [
            kernels.each(_copy, rgb.size, image, rgb),
            kernels.each(_gradient_flux, height * width, down[1:], across[1:], *inputs),
            kernels.each(_subtract_divergence, rgb.size, gradient, down, across, 3 * width),
        ]
    )
