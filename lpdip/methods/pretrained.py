"""Demosaicing by a pre-trained network, fitted to the mosaic at hand."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import os
from dataclasses import dataclass

import numpy as np

from lpdip import checks
from lpdip.methods.protocol import Layout, Observation, Report, Tile, unreported
from lpdip.pipeline.stars import conserve_flux
from lpdip.sensor import Noise
from lpdip.training import fitting
from lpdip.training.balance import green_cast
from lpdip.training.model import Weights
from lpdip.training.passes import Pass
from lpdip.training.sensors import redness
from lpdip_kernels import Array, Kernels

# Whether to transpose, flip the rows and flip the columns. The first few differ the most.
VIEWS = [(0, 0, 0), (1, 1, 1), (0, 1, 0), (1, 0, 1), (0, 1, 1), (1, 0, 0), (0, 0, 1), (1, 1, 0)]
VIEWED_PIXELS = 2**23  # by default, as many views as keep a mosaic's total below this
TILE_SIDE = 896
LEAST_MARGIN = 64  # readings further away change a result by no more than float32's rounding
BYTES_PER_PIXEL = 600

STUDIED_PIXELS = 420_000  # the fit learns from a mosaic this small whole, or else from windows
WINDOW_SIDE = 200
TEACHING_VIEWS = 4
FEWEST_STEPS, MOST_STEPS = 40, 96  # a shorter fit has no time to settle, and does harm
LEAST_NOISE = 0.01  # of white; without noise the fit gains on average, but harms some images
PIXELS_A_STEP = 1600  # by default a small mosaic gets fewer steps, having less to teach


@dataclass(frozen=True)
class Pretrained:
    """A trained network that takes the filter array and the noise level as inputs.

    The fit restores the mosaic, takes that result as the truth, reads it again at other offsets
    with fresh noise, and trains on those readings. It costs the same however large the image is.

    Parameters
    ----------
    weights : path, optional
        A file from `lpdip train`, instead of the shipped weights.
    steps : int, optional
        Steps of the fit; 0 skips it. By default 96, fewer for a small mosaic, and none
        below 64,000 pixels or with noise below 1% of white.
    views : int, optional
        How many of the eight flips and turns of the mosaic to restore and average. By default
        1 if `steps` is 0, and otherwise from 8 at one megapixel down to 1 above four.

    Examples
    --------
    >>> import lpdip
    >>> raw = lpdip.mosaic(np.full((16, 16, 3), (600, 2000, 900)), "xtrans")
    >>> rgb = lpdip.demosaic(raw, "xtrans", Pretrained(steps=0), sigma=0)
    >>> rgb[0, 0].round().tolist()
    [600.0, 2000.0, 900.0]
    """

    weights: str | os.PathLike[str] | None = None
    steps: int | None = None
    views: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.weights, str | os.PathLike | None):
            raise TypeError(f"weights must be the name of a file, not {self.weights!r}")
        if self.steps is not None:
            checks.whole_number(self.steps, "steps", least=0)
        if self.views is not None and checks.whole_number(self.views, "views") > len(VIEWS):
            raise ValueError(f"views must be at most {len(VIEWS)}, not {self.views}")

    def layout(self, mosaic: Observation) -> Layout:
        design, steps = self._load().design, self._steps(mosaic)
        studied = TEACHING_VIEWS * min(mosaic.raw.size, STUDIED_PIXELS) * (steps > 0)
        preparation = (studied + 3 * steps * fitting.BATCH * fitting.SIDE**2) / self._views(mosaic)
        margin = max(design.reach, LEAST_MARGIN)
        is_small = mosaic.raw.size <= (TILE_SIDE + 2 * margin) ** 2
        side = max(mosaic.shape) if is_small else TILE_SIDE
        return Layout(side, margin, BYTES_PER_PIXEL, design.multiple, False, preparation)

    def prepare(
        self, mosaic: Observation, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Ensemble:
        parity = divmod(int(redness(mosaic.cfa).argmax()), 2)
        cast = green_cast(mosaic.raw, mosaic.cfa)
        ensemble = Ensemble(self._load(), self._views(mosaic), parity, cast)
        if steps := self._steps(mosaic):
            return _fitted(ensemble, mosaic, steps, kernels, rng, report)
        return ensemble

    def _load(self) -> Weights:
        return _shipped() if self.weights is None else Weights.load(self.weights)

    def _steps(self, mosaic: Observation) -> int:
        if self.steps is not None:
            return self.steps
        if np.mean(mosaic.noise.variance(mosaic.scale / 4)) < (LEAST_NOISE * mosaic.scale) ** 2:
            return 0
        steps = min(MOST_STEPS, mosaic.raw.size // PIXELS_A_STEP)
        return steps if steps >= FEWEST_STEPS else 0

    def _views(self, mosaic: Observation) -> int:
        if self.views is not None:
            return self.views
        return 1 if self.steps == 0 else min(max(VIEWED_PIXELS // mosaic.raw.size, 1), len(VIEWS))


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Restores a tile as the mean of several views of it.

    `parity` is the row and column of the array's reddest sites, which the network expects at
    even places. It is that of the whole mosaic, so that every tile is cut on the same grid.
    The network works on colours divided by `cast`.
    """

    weights: Weights
    views: int
    parity: tuple[int, int]
    cast: np.ndarray

    def __call__(
        self, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
    ) -> Array:
        from lpdip_kernels.elementwise.hot import hide_hot, show_hot

        cast = kernels.asarray(self.cast, np.float32)
        read = tile.readings, tile.responses * cast
        shown, pixels = kernels.xp.empty_like(tile.responses), tile.readings.size
        kernels.each(hide_hot, pixels, shown, *read, tile.sigma, tile.gain, *tile.shape)()
        without_hot = dataclasses.replace(tile, present=shown.any(axis=2).astype(np.float32))
        vars(without_hot)["responses"] = shown
        rgb = self._averaged(without_hot, kernels, report)
        conserve_flux(rgb, without_hot, kernels)
        kernels.each(show_hot, pixels, rgb, shown, *read)()
        rgb *= cast
        return rgb

    def _averaged(self, tile: Tile, kernels: Kernels, report: Report) -> Array:
        network, multiple = self.weights.network(kernels), self.weights.design.multiple
        canvas = [-(-(length + 1) // multiple) * multiple for length in tile.shape]
        total, done = kernels.xp.zeros((*tile.shape, 3), "float32"), 0
        for transposed, views in itertools.groupby(sorted(VIEWS[: self.views]), lambda v: v[0]):
            rows, columns = canvas[::-1] if transposed else canvas
            restoring = Pass(network, (1, rows, columns), training=False)
            for view in views:
                restoring.sites.fill(0)
                sites = self._seen(restoring.sites[0], view, tile.shape)
                sites[..., 0], sites[..., 1:4] = tile.readings, tile.responses
                sites[..., 4], sites[..., 5] = tile.sigma, tile.gain
                restoring.forward()
                total += self._seen(restoring.rgb[0], view, tile.shape)
                done += 1
                report(done, self.views, functools.partial(total.__truediv__, done))
            del restoring, sites  # so that two passes never hold their memory at once
        total /= done
        return total

    def _seen(self, canvas: Array, view: tuple[int, int, int], shape: tuple[int, int]) -> Array:
        """The part of `canvas` that holds the tile, turned back upright."""
        transposed, flip_rows, flip_columns = view
        upright = canvas.transpose(1, 0, 2) if transposed else canvas
        upright = upright[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]
        top, left = self.parity[0] ^ flip_rows, self.parity[1] ^ flip_columns
        return upright[top : top + shape[0], left : left + shape[1]]


@functools.cache
def _shipped() -> Weights:
    return Weights.load()


def _fitted(
    ensemble: Ensemble,
    mosaic: Observation,
    steps: int,
    kernels: Kernels,
    rng: np.random.Generator,
    report: Report,
) -> Ensemble:
    teach, parts = dataclasses.replace(ensemble, views=TEACHING_VIEWS), _studied(mosaic)
    total, truths = steps + len(parts), []
    for part in parts:
        rgb = teach(part.load(kernels), kernels, rng, unreported)
        truths.append(kernels.to_host(rgb) / ensemble.cast)
        report(len(truths), total)
    network = ensemble.weights.network(kernels)
    noise = Noise(mosaic.noise.sigma / mosaic.scale, mosaic.noise.gain / mosaic.scale)
    for step in fitting.fit(network, truths, parts[0].cfa, ensemble.cast, noise, steps, rng):
        report(len(parts) + step, total)
    return dataclasses.replace(ensemble, weights=Weights.of(ensemble.weights.design, network))


def _studied(mosaic: Observation) -> list[Observation]:
    """The whole mosaic if it is small, or else windows spread evenly over it."""
    height, width = mosaic.shape
    if height * width <= STUDIED_PIXELS:
        return [mosaic]
    rows = min(height, max(WINDOW_SIDE, WINDOW_SIDE**2 // width))
    columns = min(width, WINDOW_SIDE**2 // rows)
    count, golden, parts = STUDIED_PIXELS // WINDOW_SIDE**2, (math.sqrt(5) - 1) / 2, []
    for place in range(count):
        # Even corners keep the parity of the array.
        top = 2 * int((place + 0.5) / count * (height - rows) / 2)
        left = 2 * int((0.5 + place * golden) % 1 * (width - columns) / 2)
        parts.append(mosaic.crop(slice(top, top + rows), slice(left, left + columns)))
    return parts
