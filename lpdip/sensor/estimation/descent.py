"""Gauss-Newton for each candidate model of the noise, under Cauchy's loss.

The parameters are each colour's log read variance, each colour's log gain, the offset, the leak
(by how many of its errors every cell's variance is too high), and the coefficients of the log
shading. A candidate uses only the first `sizes` of them. Each cell gives equations for its
variance, the size of a photon, and each colour's part in the quiet band.
"""

import math
from typing import Any

import numpy as np

from lpdip.sensor.estimation.texture import SMALL_PHOTON
from lpdip_kernels.jit import formula

# The columns of `by_cell`. Each kind of equation has a target, an error and a weight.
TARGET, ERROR, WEIGHT, OF_CELL = 0, 3, 6, 9
VARIANCE, PHOTON, COLOUR = range(3)  # a colour's target is noise's share of the quiet band
# Those of `by_colour`: the mean reading, the known shading, and the colour's part in the quiet
# band, under even noise and as it was found, less texture's.
LEVEL, KNOWN, EVEN, FOUND, OF_COLOUR = range(5)
# The rows of a candidate's `scratch`.
SLOPES, STEP, UNSHADED, TERMS, OF_SCRATCH = range(5)
LONGEST_STEP = 1.5
SETTLED = 0.003  # a step that promises less of a fall in cost is the last


@formula
def descend(
    index: int,
    chosen: Any,
    parameters: Any,
    costs: Any,
    means: Any,
    precisions: Any,
    sizes: Any,
    normal: Any,
    scratch: Any,
    by_cell: Any,
    by_colour: Any,
    mixing: Any,
    basis: Any,
    cells: int,
    colours: int,
    width: int,
    reach: Any,
    steps: int,
) -> None:
    """Improve one of the `chosen` candidates, and write twice its negative log evidence.

    `normal` is (candidates, width + 1, width): the normal equations' lower triangle, and under it
    their right side. The offset is in units of `reach`.
    """
    own = chosen[index]
    size, first, least = sizes[own], own * width, np.inf
    matrix, rows = first * (width + 1), first * OF_SCRATCH
    system, step = (normal, matrix, width, size), rows + STEP * width
    for _ in range(steps):
        cost = 0.0
        for i in range(size):
            pull = 0.0
            for j in range(size):
                normal[matrix + i * width + j] = precision = precisions[(first + i) * width + j]
                pull += precision * (parameters[first + j] - means[first + j])
            normal[matrix + size * width + i] = pull
            cost += pull * (parameters[first + i] - means[first + i])
        for i in range(2 * colours):
            scratch[rows + UNSHADED * width + i] = math.exp(parameters[first + i])
        for cell in range(cells):
            tables = by_cell, by_colour, mixing, basis
            cost += _add_cell(
                system, scratch, rows, parameters, first, tables, cell, colours, reach
            )
        if not cost < least:  # the last step went too far
            for i in range(size):
                scratch[step + i] /= 2
                parameters[first + i] += scratch[step + i]
            continue
        determinant, promise = _solve(system, scratch, step)
        least, costs[own], longest = cost, cost + determinant, LONGEST_STEP
        for i in range(size):
            longest = max(longest, abs(scratch[step + i]))
        for i in range(size):
            scratch[step + i] *= LONGEST_STEP / longest
            parameters[first + i] -= scratch[step + i]
        if promise < SETTLED:
            break


@formula
def _add_cell(
    system: Any,
    scratch: Any,
    rows: int,
    parameters: Any,
    first: int,
    tables: Any,
    cell: int,
    colours: int,
    reach: Any,
) -> float:
    """Add a cell's equations to the `system`, and return their cost."""
    (by_cell, by_colour, mixing, basis), (_, _, width, size) = tables, system
    offset, leak, shaded = 2 * colours, 2 * colours + 1, 2 * colours + 2
    slopes, unshaded, terms = rows + SLOPES * width, rows + UNSHADED * width, rows + TERMS * width
    at, of_colours = cell * OF_CELL, cell * colours * OF_COLOUR
    functions = cell * (width - shaded) - shaded
    logarithm = variance = gain = 0.0
    for k in range(shaded, size):
        logarithm += basis[functions + k] * parameters[first + k]
    shading = math.exp(logarithm) if size > shaded else 1.0
    for c in range(colours):  # three terms: the read variance, the shot variance and the gain
        row, term = of_colours + c * OF_COLOUR, terms + 3 * c
        factor = shading * by_colour[row + KNOWN]
        signal = max(by_colour[row + LEVEL] - reach * parameters[first + offset], 0.0)
        scratch[term] = factor * factor * scratch[unshaded + c]
        scratch[term + 2] = factor * scratch[unshaded + colours + c]
        scratch[term + 1] = signal * scratch[term + 2]
        variance += by_colour[row + EVEN] * (scratch[term] + scratch[term + 1])
        gain += by_colour[row + EVEN] * scratch[term + 2]

    cost = 0.0
    for equation in range(COLOUR + colours * (colours > 1)):
        kind, own = min(equation, COLOUR), max(equation - COLOUR, 0)
        target, error = by_cell[at + TARGET + kind], by_cell[at + ERROR + kind]
        mixes = (cell * colours + own) * colours
        # The misfit, and its slopes in the cell's variance and gain, and in `own`'s quiet energy.
        of_gain = of_quiet = 0.0
        if kind == VARIANCE:
            misfit = math.log(variance) - target + error * parameters[first + leak]
            of_variance = 1 / variance
        elif kind == PHOTON:
            unit = SMALL_PHOTON * math.sqrt(variance)
            misfit, of_gain = math.log(1 + gain / unit) - target, 1 / (unit + gain)
            of_variance = -0.5 * gain * of_gain / variance
        else:
            row, part = of_colours + own * OF_COLOUR, 0.0
            for c in range(colours):
                part += mixing[mixes + c] * (scratch[terms + 3 * c] + scratch[terms + 3 * c + 1])
            even, part = by_colour[row + EVEN], part / variance
            error *= math.sqrt(even + 1e-9)
            misfit = target * part - by_colour[row + FOUND]
            of_quiet, of_variance = target / variance, -target * part / variance

        of_offset = of_shading = 0.0
        for c in range(colours):
            even, term = by_colour[of_colours + c * OF_COLOUR + EVEN], terms + 3 * c
            slope = of_variance * even + of_quiet * mixing[mixes + c]
            scratch[slopes + c] = slope * scratch[term]
            scratch[slopes + colours + c] = (
                slope * scratch[term + 1] + of_gain * even * scratch[term + 2]
            )
            of_offset -= slope * scratch[term + 2] * (scratch[term + 1] > 0)
            of_shading += 2 * scratch[slopes + c] + scratch[slopes + colours + c]
        scratch[slopes + offset] = reach * of_offset
        scratch[slopes + leak] = error * (kind == VARIANCE)
        # The colours' parts hardly depend on the shading.
        count = shaded if kind == COLOUR else size
        for k in range(shaded, count):
            scratch[slopes + k] = of_shading * basis[functions + k]
        weight, spread = by_cell[at + WEIGHT + kind], error * error + misfit * misfit
        cost += weight * math.log(spread / (error * error))
        _add_equation(system, scratch, slopes, count, misfit, weight / spread)
    return cost


@formula
def _add_equation(
    system: Any, scratch: Any, slopes: int, count: int, misfit: float, weight: float
) -> None:
    normal, matrix, width, size = system
    for i in range(count):
        slope = weight * scratch[slopes + i]
        normal[matrix + size * width + i] += slope * misfit
        for j in range(i + 1):
            normal[matrix + i * width + j] += slope * scratch[slopes + j]


@formula
def _solve(system: Any, scratch: Any, step: int) -> tuple[float, float]:
    """By Cholesky, in place. Return the log determinant and the fall in cost that it promises."""
    normal, matrix, width, size = system
    determinant = promise = 0.0
    for j in range(size):
        for i in range(j, size + 1):
            rest = normal[matrix + i * width + j]
            for k in range(j):
                rest -= normal[matrix + i * width + k] * normal[matrix + j * width + k]
            pivot = normal[matrix + j * width + j]
            normal[matrix + i * width + j] = math.sqrt(max(rest, 1e-9)) if i == j else rest / pivot
        determinant += 2 * math.log(normal[matrix + j * width + j])
    for j in range(size - 1, -1, -1):
        rest = normal[matrix + size * width + j]
        promise += rest * rest
        for i in range(j + 1, size):
            rest -= normal[matrix + i * width + j] * scratch[step + i]
        scratch[step + j] = rest / normal[matrix + j * width + j]
    return determinant, promise
