"""Running the TV_p solver on one tile, for the method `TVp`, whose docstring has the objective.

For a plain image, a mosaic or another operator, `TileSolver` picks a data term from `tv.general`
and a first image, iterates, and returns the image as (*sides, channels) in working units.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lpdip.methods.landweber import landweber_start
from lpdip.methods.protocol import Report, Tile
from lpdip.methods.tvp.mosaic import first_guess, recoloured
from lpdip.methods.tvp.weights import Regulariser
from lpdip.tv import ConvergenceWarning, denoise_tvp
from lpdip.tv.general.linear import Linear
from lpdip.tv.general.mosaic import Mosaicked
from lpdip.tv.general.pointwise import Pointwise
from lpdip.tv.general.primal_dual import ROUND, DataTerm, PrimalDual
from lpdip.tv.planes import as_channels, as_planes
from lpdip.tv.pyramid import filled
from lpdip_kernels import Array, Kernels

# A step is the primal step τ times the weight c: how far a pixel can move in an iteration, where
# white is 1. These were chosen by experiment, for speed.
MOSAIC_STEPS = 0.056, 0.028, 0.017, 0.008  # Of a mosaic's first rounds.
STEP_RATIO = 2.4  # Between the longer ones that come first if the first guess is far out.
FIRST_STEP = 0.17  # Those start at this fraction of the first guess's worst misfit.
MAX_STEP = 9.0
LAST_STEP = 0.026  # Of the round after recolouring.


@dataclass(frozen=True)
class TileSolver:
    """The settings of `TVp`, with the defaults filled in. Each public method restores one tile."""

    regulariser: Regulariser
    max_iter: int
    tol: float
    stops_early: bool
    contrast: float  # the readings' interquartile range

    def denoise(self, tile: Tile, kernels: Kernels, rng: object, report: Report) -> Array:
        """Where each reading is of one channel of one pixel."""
        tile, tv = tile.plain(), self.regulariser
        if tv.even_noise and tile.present.min():  # The fused solver then serves.
            return denoise_tvp(
                tile.readings,
                tv.even_noise * tv.alphas(tile.image_shape[-1]),
                tv.p,
                tv.spacing,
                channel_axis=-1,
                device=kernels.device,
                callback=lambda done: report(round(99 * done), 100, lambda: tile.readings),
                colour=tv.colour,
            )
        readings = kernels.asarray(np.moveaxis(tile.readings, -1, 0))
        data = Pointwise(kernels, readings, kernels.xp.empty_like(readings), tv.colour)
        variance = np.moveaxis(data.variance, 0, -1)
        variance[...] = self._first_variance(tile)
        return self._restore(tile, data, variance, data.start(), report)

    def deconvolve(
        self, step_fraction: float, tile: Tile, kernels: Kernels, rng: object, report: Report
    ) -> Array:
        """Through any operator."""
        variance = self._first_variance(tile)
        data = Linear(kernels, tile.readings, variance, tile.operator, step_fraction)
        start = _opponent_planes(kernels, _first_image(tile, data.norm))
        return self._restore(tile, data, variance, start, report)

    def demosaic(
        self,
        window: Array,
        recolour: bool,
        tile: Tile,
        kernels: Kernels,
        rng: object,
        report: Report,
    ) -> Array:
        """Where each pixel has one reading. `window` takes in every colour of the filter array."""
        guess = first_guess(tile, window)
        variance = self.regulariser.misfit_scale(tile, tile.predicted(guess))
        data = Mosaicked(kernels, tile.readings, variance, tile.responses)
        solver = self._solver(kernels, data, _opponent_planes(kernels, guess))
        steps, worst = list(MOSAIC_STEPS), float(abs(tile.residual(guess)).max())
        while STEP_RATIO * steps[0] < min(FIRST_STEP * worst, MAX_STEP):
            steps.insert(0, STEP_RATIO * steps[0])
        del guess

        def image(planes: Array = solver.u) -> Array:
            found = self._image(kernels, planes)
            return recoloured(tile, found, window) if recolour else found

        last_round = min(ROUND, self.max_iter // 2) if recolour else 0
        solver.warm_up(self.max_iter - last_round, steps)
        self._converge(solver, self.max_iter - last_round, report, image)
        result = image(solver.solution)
        if last_round:  # Short steps undo the recolouring where it is only noise.
            solver.u[...] = _opponent_planes(kernels, result)
            solver.run(last_round, LAST_STEP / solver.weights.max())
            result = image()
        report(solver.iterations, solver.iterations, lambda: result)
        return result

    def _first_variance(self, tile: Tile) -> Array:
        """Shot noise is judged from the mean reading at first, and then from a rough solution.

        A level that followed each reading would give low ones more weight, and darken the image.
        """
        mean = abs(tile.readings).sum() / tile.present.sum().clip(1, None)
        return self.regulariser.misfit_scale(tile, mean)

    def _restore(
        self, tile: Tile, data: DataTerm, variance: Array, start: Array, report: Report
    ) -> Array:
        """`variance` is a view of the data term's, in the shape of the tile's readings."""
        kernels, solver = tile.kernels, self._solver(tile.kernels, data, start)
        solver.warm_up(self.max_iter)
        if tile.gain.max():
            signal = tile.predicted(self._image(kernels, solver.u))
            variance[...] = self.regulariser.misfit_scale(tile, signal)
        self._converge(solver, self.max_iter, report, lambda: self._image(kernels, solver.u))
        image = self._image(kernels, solver.solution)
        report(solver.iterations, solver.iterations, lambda: image)
        return image

    def _solver(self, kernels: Kernels, data: DataTerm, start: Array) -> PrimalDual:
        # The solver's objective is half of the method's.
        weights = np.outer(self.regulariser.alphas(len(start)), 0.5 / self.regulariser.spacing)
        return PrimalDual(kernels, data, start, weights)

    def _converge(
        self, solver: PrimalDual, max_iter: int, report: Report, image: Callable[[], Array]
    ) -> None:
        def tell(done: float) -> None:
            report(solver.iterations, math.ceil(solver.iterations / done) + ROUND, image)

        tol = self.tol if self.stops_early else 0
        # The variation of a few very bright pixels must not loosen the goal for all the others.
        ceiling = self.contrast * solver.weights.sum() * solver.u[0].size
        found = solver.solve(self.regulariser.p, lambda x: tol * min(x, ceiling), max_iter, tell)
        if not found.converged and not found.gap <= self.tol * found.objective:
            warnings.warn(
                f"TVp ran out of steps with its objective an estimated "
                f"{found.gap / found.objective:.2g} of itself above the minimum, rather than "
                f"tol={self.tol:g}. Raise steps or tol.",
                ConvergenceWarning,
                stacklevel=2,
            )

    def _image(self, kernels: Kernels, planes: Array) -> Array:
        channels = as_channels(kernels, planes) if self.regulariser.colour else planes
        return kernels.asarray(np.moveaxis(channels, 0, -1))


def _first_image(tile: Tile, norm: float) -> Array:
    """A rough image from the readings, with their gaps filled."""
    if tile.operator.reach is not None:  # The iteration would be slow to fill a margin or a hole.
        shape, spatial = tile.readings.shape, tile.readings.shape[: tile.operator.axes]
        values = np.moveaxis(tile.readings.reshape(*spatial, -1), -1, 0)
        present = np.moveaxis(tile.present.reshape(*spatial, -1), -1, 0)
        readings = tile.kernels.asarray(np.moveaxis(filled(values, present), 0, -1).reshape(shape))
        tile = replace(tile, readings=readings, present=np.ones_like(readings))
    return landweber_start(tile, tile.readings, norm)


def _opponent_planes(kernels: Kernels, image: Array) -> Array:
    return as_planes(kernels, np.moveaxis(image, -1, 0))
