"""The course of one tile's solve."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lpdip.methods.protocol import Report, Tile
from lpdip.methods.tvp.mosaic import first_guess, recoloured
from lpdip.methods.tvp.weights import Weights
from lpdip.operators import Identity
from lpdip.tv.general.linear import Linear, stable_fraction
from lpdip.tv.general.mosaic import Mosaicked
from lpdip.tv.general.pointwise import Pointwise
from lpdip.tv.general.primal_dual import ROUND, PrimalDual
from lpdip.tv.planes import as_channels, as_planes
from lpdip.tv.problem import ConvergenceWarning
from lpdip_kernels import Array, Kernels

# A mosaic's opening rounds, as the distance τ c that a pixel can move in an iteration. Longer ones
# come first if the first guess is far out, as it is at a star.
MOSAIC_MOVES, MOVE_RATIO, LONGEST_MOVE = (0.056, 0.028, 0.017, 0.008), 2.4, 9.0
FIRST_MOVE = 0.17  # as a share of the first guess's worst misfit
LAST_MOVE = 0.026


class Plan(NamedTuple):
    """The settings of `TVp`, with the defaults filled in."""

    weights: Weights
    p: float
    most: int  # iterations
    tol: float
    stops_early: bool
    contrast: float  # of most readings


def restore(
    plan: Plan, tile: Tile, kernels: Kernels, rng: np.random.Generator, report: Report
) -> Array:
    """Through any operator but a mosaic."""
    is_pointwise = isinstance(tile.operator, Identity)

    def spread(signal: Array) -> Array:
        values = plan.weights.spread(tile, signal)
        return kernels.asarray(np.moveaxis(values, -1, 0)) if is_pointwise else values

    # Shot noise is judged from the mean reading at first, and then from a rough solution. A level
    # that followed each reading would give low ones more weight, and darken the image.
    mean = abs(tile.readings).sum() / tile.present.sum().clip(1, None)
    data: Pointwise | Linear
    if is_pointwise:
        readings = kernels.asarray(np.moveaxis(tile.readings, -1, 0))
        data = Pointwise(kernels, readings, spread(mean), colour=True)
        start = data.start()
    else:
        fraction = stable_fraction(tile.operator, kernels, tile.image_shape)
        data = Linear(kernels, tile.readings, spread(mean), tile.operator, fraction)
        flat = tile.predicted(kernels.xp.ones(1, np.float32))
        grey = float((flat * tile.readings).sum()) / (float((flat * flat).sum()) + 1e-3)
        start = _planes(
            kernels, grey + tile.backprojected(tile.readings - grey * flat) / data.norm**2
        )
    solver = PrimalDual(kernels, data, start, plan.weights.of_planes(tile))
    solver.open(plan.most)
    if tile.gain.any():
        data.variance[...] = spread(tile.predicted(_image(kernels, solver.u)))
    _converge(solver, plan, plan.most, report, lambda: _image(kernels, solver.u))
    image = _image(kernels, solver.solution)
    report(solver.iterations, solver.iterations, lambda: image)
    return image


def demosaic(
    plan: Plan,
    window: np.ndarray,
    recolour: bool,
    tile: Tile,
    kernels: Kernels,
    rng: np.random.Generator,
    report: Report,
) -> Array:
    guess = first_guess(tile, window)
    data = Mosaicked(
        kernels, tile.readings, plan.weights.spread(tile, tile.predicted(guess)), tile.responses
    )
    solver = PrimalDual(kernels, data, _planes(kernels, guess), plan.weights.of_planes(tile))
    moves, worst = list(MOSAIC_MOVES), float(abs(tile.residual(guess)).max())
    while MOVE_RATIO * moves[0] < min(FIRST_MOVE * worst, LONGEST_MOVE):
        moves.insert(0, MOVE_RATIO * moves[0])
    del guess

    def image(planes: Array = solver.u) -> Array:
        found = _image(kernels, planes)
        return recoloured(tile, found, window) if recolour else found

    last_round = min(ROUND, plan.most // 2) if recolour else 0
    solver.open(plan.most - last_round, moves)
    _converge(solver, plan, plan.most - last_round, report, image)
    result = image(solver.solution)
    if last_round:  # short steps undo the recolouring where it is noise, and leave it in stars
        solver.u[...] = _planes(kernels, result)
        solver.run(last_round, LAST_MOVE / solver.weights.max())
        result = image()
    report(solver.iterations, solver.iterations, lambda: result)
    return result


def _converge(
    solver: PrimalDual, plan: Plan, most: int, report: Report, image: Callable[[], Array]
) -> None:
    def tell(share: float) -> None:
        report(solver.iterations, math.ceil(solver.iterations / share) + ROUND, image)

    aim = plan.tol if plan.stops_early else 0
    # The variation of a few bright stars must not loosen the goal for the sky.
    ceiling = plan.contrast * solver.weights.sum() * solver.u[0].size
    standing = solver.solve(plan.p, lambda objective: aim * min(objective, ceiling), most, tell)
    if not standing.converged and not standing.gap <= plan.tol * standing.objective:
        warnings.warn(
            f"TVp ran out of steps with its objective an estimated "
            f"{standing.gap / standing.objective:.2g} of itself above the minimum, rather than "
            f"tol={plan.tol:g}. Raise steps or tol.",
            ConvergenceWarning,
            stacklevel=2,
        )


def _planes(kernels: Kernels, image: Array) -> Array:
    return as_planes(kernels, np.moveaxis(image, -1, 0))


def _image(kernels: Kernels, planes: Array) -> Array:
    return kernels.asarray(np.moveaxis(as_channels(kernels, planes), 0, -1))
