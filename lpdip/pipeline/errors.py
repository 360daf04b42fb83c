"""The standard error of each value of a result, measured by restoring it four more times.

An error has two parts, and each is measured twice and averaged over a few pixels.

- *Noise* that the method let through: how far the result moves when the readings get a little more.
- *Detail* that the method lost. The result, moved by a pixel, stands in for the scene.
  It is read afresh and restored, and what goes missing then is like what went missing before.
  A blur or coloured noise hides some texture altogether, so some is added where there is detail.

References
----------
Ramani, Blu and Unser, "Monte-Carlo SURE", 2008.
Tachella and Pereyra, "Equivariant bootstrapping for uncertainty quantification in imaging inverse
problems", 2024.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from lpdip.methods.probes import unit_noise
from lpdip.methods.protocol import Method, Observation, Tile
from lpdip.smoothing import gaussian, smoothed
from lpdip_kernels import Array

# The constants were chosen for about 95% coverage on the training photographs and on Kodak's.
PROBE = 0.3  # The added noise, in the readings' standard deviations.
WINDOW = 2.0  # The pixels over which squared errors are averaged.
OVERLAP = 0.9  # The two parts count some errors twice, so their sum is multiplied by this.
VARIANCE_FLOOR = 0.06  # A floor under the variance, as a share of the squared mean error.
DETAIL = 1.5  # Detail finer than so many pixels tells how much more may be hidden.
LEAST_COVER = 0.01  # Of `WINDOW`, by readings. With less, a value is a mere guess.


def why_no_error(method: Method) -> str | None:
    """A sentence on why errors are not given for this method, or None if they are."""
    if getattr(method, "gives_errors", False):
        return None
    return (
        f"{type(method).__name__} gives no standard error: much of its error comes from where its "
        "fit starts and stops, which probing it with noise would not show."
    )


def standard_error(
    restore: Callable[[Tile], Array], tile: Tile, observation: Observation, seed: int
) -> Array:
    """Of `restore(tile)`, in working units. The tile was loaded from `observation`."""
    noise = observation.noise
    kernels, rng, xp = tile.kernels, np.random.default_rng(seed), tile.kernels.xp
    image = restore(tile)
    deviation = xp.sqrt(tile.variance(tile.predicted(image))) * tile.present

    def blurred(values: Array, window: float) -> Array:
        return smoothed(kernels, values, gaussian(window), "symmetric", tile.operator.axes - 2)

    def restored_with(readings: Array, amount: float) -> Array:
        fresh = deviation * kernels.asarray(unit_noise(noise, deviation.shape, rng))
        return restore(dataclasses.replace(tile, readings=readings + amount * fresh))

    scene = image
    if not tile.operator.pointwise or noise.autocorrelation is not None:
        grain = kernels.asarray(rng.standard_normal((*tile.shape, 1), np.float32))
        scene = image + grain * xp.sqrt(blurred((image - blurred(image, DETAIL)) ** 2, WINDOW))
    variance = xp.zeros(image.shape, np.float32)
    for axis in (-3, -2):
        variance += ((restored_with(tile.readings, PROBE) - image) / PROBE) ** 2
        moved = _shifted(scene, axis, 1, tile)
        variance += _shifted(restored_with(tile.predicted(moved), 1) - moved, axis, -1, tile) ** 2
    variance = blurred(variance, WINDOW) * (OVERLAP / 2)
    variance += (
        VARIANCE_FLOOR * xp.sqrt(variance).mean() ** 2
    )  # A few stars would dominate a mean square.
    if observation.is_plain:  # A result that keeps all the noise would otherwise count it twice.
        plain = tile.plain()
        variance = xp.where(
            plain.present > 0, xp.minimum(variance, plain.variance(image)), variance
        )
    if tile.operator.pointwise:
        is_guess = blurred(tile.present, WINDOW).reshape(*tile.shape, -1) < LEAST_COVER
        variance += is_guess * image.reshape(-1, image.shape[-1]).var(axis=0)
    return xp.sqrt(variance)


def _shifted(image: Array, axis: int, pixels: int, tile: Tile) -> Array:
    """Moved along an axis, with its edge repeated."""
    length = image.shape[axis]
    return image.take(tile.kernels.asarray((np.arange(length) - pixels).clip(0, length - 1)), axis)
