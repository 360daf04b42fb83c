"""Richardson and Lucy's deconvolution, accelerated, and stopped by the noise."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import float32

from lpdip import checks
from lpdip.methods.blurred.floor import LEAST_LIGHT, darkness_of, mean_and_floor
from lpdip.methods.protocol import Layout, Observation, Report, Restorer, Tile
from lpdip.operators.fourier import Periodic
from lpdip_kernels import Array, Kernels
from lpdip_kernels.formulas import ONE, ZERO, exp2, log2
from lpdip_kernels.jit import formula
from lpdip_kernels.primitives import larger, select, smaller

TILE_SIDES = {2: 2048, 3: 512}  # By the image's axes.
MARGIN, BYTES_PER_VALUE = 8, 56
MOST_STEPS = 100  # They do the work of some 1,500 plain ones.
POWER = float32(1.25)  # Of each step's factor. With momentum, it is stable up to 4/3.
# After n steps, a frequency that the blur passes with the power P has been fitted as by Wiener's
# filter `1 − 1 / (1 + PACE n² P)`. It was chosen on simulated cells and stars.
PACE = 0.5
SHIFT = 3  # The deviations added to the readings and their prediction, to keep both above zero.
TINY = float32(1e-9)  # In working units: no light, but enough to grow again.
MIN_COVERAGE = 0.01  # A pixel with less of its light in the frame takes shorter steps.


@dataclass(frozen=True)
class RichardsonLucy:
    """Expectation-maximisation for the photons of a blurred image. It has no prior but positivity.

    Each step multiplies the light above the background by `kᵀ * (readings / (k * image))`. The
    logarithm of the image has Nesterov's momentum, so n steps do the work of about n²/6 plain ones.

    Parameters
    ----------
    steps : int, optional
        By default it stops once the residual, blurred again, is no stronger than noise would be
        after such a fit, or at 100.

    References
    ----------
    Richardson, "Bayesian-based iterative method of image restoration", 1972. Lucy, "An iterative
    technique for the rectification of observed distributions", 1974.

    Examples
    --------
    >>> import lpdip
    >>> blur, star = lpdip.operators.Blur.gaussian(1), np.pad([[1000.0]], 12)
    >>> sharp = lpdip.restore(blur.forward(star), blur, method=RichardsonLucy(40), sigma=0)
    >>> round(blur.forward(star).max()), round(round(sharp.max(), -2)), round(sharp.sum())
    (159, 1000, 1000)
    """

    steps: int | None = None

    axes: ClassVar[int] = 3

    def __post_init__(self) -> None:
        if self.steps is not None:
            checks.whole_number(self.steps, "steps")

    def layout(self, observation: Observation) -> Layout:
        kernel = observation.operator.kernel
        if kernel is None or observation.cfa is not None:
            raise ValueError("Richardson-Lucy undoes a Blur alone: use another method")
        if kernel.sum() < LEAST_LIGHT:
            raise ValueError("Richardson-Lucy needs a kernel of light, and this one is signed")
        # Tiles stop at steps of their own, so they fade into each other.
        per_pixel = BYTES_PER_VALUE * observation.image_shape[-1]
        return Layout(TILE_SIDES[kernel.ndim], MARGIN, per_pixel, blend=True)

    def prepare(
        self, observation: Observation, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Restorer:
        return RichardsonLucyRestorer(self.steps, darkness_of(observation))


@dataclass(frozen=True)
class RichardsonLucyRestorer:
    """Restores a tile. `darkness` is the lowest that no light can read, if light is not signed."""

    steps: int | None
    darkness: float | None

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        assert tile.operator.kernel is not None
        # A measured kernel's noise may be negative, and could then make a prediction so.
        kernel, total = tile.operator.kernel.clip(0), float(tile.operator.kernel.sum())
        kernel /= kernel.sum()
        periodic = Periodic(kernels, kernel, tile.shape)
        mean, floor = mean_and_floor(tile, self.darkness)
        # `image` is the light above the floor, and `counts` are its readings plus `shift`.
        shift = periodic.planes(SHIFT * kernels.xp.sqrt(tile.variance(floor)) + TINY)
        base = periodic.convolved(periodic.planes(total * floor, "edge")) - shift
        counts = (periodic.planes(tile.readings) - base).clip(0, None)
        present = periodic.planes(tile.present)
        # The share of each pixel's light that is read, which normalises its step.
        coverage = periodic.convolved(present, adjoint=True).clip(MIN_COVERAGE, None)
        image = periodic.planes((mean - total * floor).clip(0, None), "edge") + shift / SHIFT + TINY
        # The iteration stops by `Σ image × gradient²`. `noise` is that sum for noise alone, which
        # hardly changes with the image.
        variance = tile.correlation[0] ** 2 * tile.present * tile.variance(mean)
        level = periodic.image(image + shift)
        noise = float((variance * periodic.image(image) / level / level).sum())
        noise *= float(np.square(kernel).sum())
        power = abs(periodic.transfer) ** 2
        if tile.saturated is not None:  # It is marked by −1.
            present *= 1 - 2 * periodic.planes(tile.saturated).astype(np.float32)
        del mean, base, variance, level

        def result() -> Array:
            return periodic.image(image) / total + floor

        velocity, steps = kernels.xp.zeros_like(image), self.steps or MOST_STEPS
        for step in range(steps):
            ratios = periodic.convolved(image)
            kernels.each(_ratio, ratios.size, ratios, counts, shift, present)()
            gradient = periodic.convolved(ratios, adjoint=True)
            momentum = step / (step + 3)  # Nesterov's sequence.
            kernels.each(_multiply, image.size, image, velocity, gradient, coverage, momentum)()
            report(step + 1, steps, result)
            if self.steps is None and gradient.sum() <= noise * _residual_share(power, step):
                break
        return result()


def _residual_share(power: Array, steps: int) -> Array:
    """The share of blurred noise's energy that so many steps leave in the residual."""
    return (power / (1 + PACE * steps**2 * power)).sum() / power.sum()


@formula
def _ratio(i: int, values: Any, counts: Any, shift: Any, present: Any) -> None:
    """A reading over its prediction, less 1. `present` is −1 where it is only a lower bound."""
    excess = counts[i] / (larger(values[i], TINY) + shift[i]) - ONE
    values[i] = select(present[i] < ZERO, larger(excess, ZERO), present[i] * excess)


@formula
def _multiply(
    i: int, image: Any, velocity: Any, gradient: Any, coverage: Any, momentum: Any
) -> None:
    """Multiply by `(1 + gradient / coverage) ** POWER`, with momentum in the logarithm.

    `velocity` is in octaves. `gradient` is overwritten by the terms of the stopping criterion.
    """
    step = POWER * log2(larger(ONE + gradient[i] / coverage[i], float32(1e-3)))
    gradient[i] *= gradient[i] * image[i]
    carried = momentum * larger(smaller(velocity[i] + step, ONE), -ONE)
    image[i], velocity[i] = larger(image[i] * exp2(step + carried), TINY), carried
