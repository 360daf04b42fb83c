"""The standard error of a result, from how it responds to fresh noise."""

import dataclasses
from collections.abc import Callable

import numpy as np

from lpdip.methods.protocol import Method, Tile
from lpdip.sensor import Noise
from lpdip.smoothing import gaussian, smoothed
from lpdip_kernels import Array

PROBES = 3
STEP = 0.3
WINDOW = 1.5
FLOOR = 0.05


def why_no_error(method: Method) -> str | None:
    """A sentence on why errors are not given for this method, or None if they are."""
    if getattr(method, "gives_errors", False):
        return None
    return (
        f"{type(method).__name__} gives no standard error: most of its error comes from where its "
        "fit starts and stops, which probing it with noise would not show."
    )


def standard_error(restore: Callable[[Tile], Array], tile: Tile, noise: Noise, seed: int) -> Array:
    kernels, rng, first = tile.kernels, np.random.default_rng(seed), tile.operator.axes - 2
    image = restore(tile)
    deviation = kernels.xp.sqrt(tile.variance(tile.predicted(image))) * tile.present
    variance = kernels.xp.zeros(image.shape, np.float32)
    for _ in range(PROBES):
        probe = kernels.asarray(rng.standard_normal(deviation.shape, np.float32))
        moved = dataclasses.replace(tile, readings=tile.readings + STEP * deviation * probe)
        variance += ((restore(moved) - image) / STEP) ** 2 / PROBES
    variance = smoothed(kernels, variance, gaussian(WINDOW), "symmetric", first)
    return kernels.xp.sqrt(variance + FLOOR * variance.mean())
