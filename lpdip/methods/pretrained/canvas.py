"""Running the network on a tile: its readings go onto a canvas, and its result comes back off."""

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lpdip.methods.pretrained.model import Weights
from lpdip.methods.pretrained.passes import Pass
from lpdip.sensor.sites import GAIN, READING, RESPONSE, SIGMA, SITE, share_out
from lpdip.sensor.triples import store, times, triple
from lpdip_kernels import Array, Kernels, open_kernels
from lpdip_kernels.formulas import ZERO
from lpdip_kernels.jit import formula

MOST_KEPT_PIXELS = 2**19  # a larger canvas holds too much memory to keep for the next call


class View(NamedTuple):
    """How a tile lies on a canvas: turned and flipped, after `top` rows and `left` columns."""

    transposed: int = 0
    flip_rows: int = 0
    flip_columns: int = 0
    top: int = 0
    left: int = 0


class Evidence(NamedTuple):
    """A tile's readings. The first four are contiguous float32 of one shape, as in `Tile`."""

    readings: Array
    present: Array
    sigma: Array
    gain: Array
    responses: Array  # (height, width, 3) in a mosaic, or else (readings of a pixel, 3)
    correlation: tuple[float, float] = (1.0, 1.0)  # the second is 0 in a grey image


class Canvas:
    """The network, planned for one size and one number of readings a pixel."""

    def __init__(self, weights: Weights, shape: tuple[int, int, int], kernels: Kernels) -> None:
        self.shape, self.kernels = shape, kernels
        self.restoring = Pass(weights.network(kernels), (1, *shape[:2]), False, shape[2])
        self._forward = kernels.graph([self.restoring.forward])

    def add_result(self, image: Array, evidence: Evidence, view: View) -> None:
        kernels, restoring, (rows, columns, readings) = self.kernels, self.restoring, self.shape
        placed = *view, rows, columns, *image.shape[:2]
        stride = 3 if evidence.responses.ndim == 3 else 0
        read = restoring.sites, *evidence[:5], stride, readings
        kernels.each(_put_on, rows * columns, *read, *placed)()
        restoring.correlations[0] = kernels.asarray(evidence.correlation, np.float32)
        self._forward()
        kernels.each(_take_off, rows * columns, image, restoring.rgb, image.shape[2], *placed)()


_kept: dict[Any, Canvas] = {}  # the last one that was used, unless it is in use again


@dataclass(frozen=True, eq=False)
class Runner:
    """Runs a network on the tiles of one frame, and keeps its plan from each to the next.

    Planning and fresh memory cost more than restoring a small image. So on the CPU, a small
    canvas outlives its runner, for the next call. A GPU's plan belongs to its job's stream.
    """

    weights: Weights

    def add_result(self, image: Array, evidence: Evidence, view: View, kernels: Kernels) -> None:
        """Add the restored tile to `image`, which is (height, width, 1 or 3)."""
        multiple, (height, width) = self.weights.design.multiple, image.shape[:2]
        sides = (height + view.top, width + view.left)[:: -1 if view.transposed else 1]
        rows, columns = (-(-length // multiple) * multiple for length in sides)
        shape = rows, columns, evidence.readings.size // (height * width)
        is_cpu = kernels.device == "cpu"
        key = self.weights, shape, None if is_cpu else kernels
        if (canvas := _kept.pop(key, None)) is None:
            _kept.clear()
            # It may pass to another thread, so it must not share this job's scratch memory.
            canvas = Canvas(self.weights, shape, open_kernels("cpu") if is_cpu else kernels)
        canvas.add_result(image, evidence, view)
        _kept.clear()
        _kept[key] = canvas
        if not is_cpu or rows * columns > MOST_KEPT_PIXELS:
            weakref.finalize(self, _kept.pop, key, None)


@formula
def _pixel_at(spot: int, placed: Any) -> int:
    """The tile's pixel that lies at a spot of the canvas, or -1."""
    transposed, flip_rows, flip_columns, top, left, rows, columns, height, width = placed
    row = spot // columns
    column = spot - row * columns
    if transposed:
        row, column, rows, columns = column, row, columns, rows
    row = (rows - 1 - row if flip_rows else row) - top
    column = (columns - 1 - column if flip_columns else column) - left
    return row * width + column if 0 <= row < height and 0 <= column < width else -1


@formula
def _put_on(
    spot: int,
    sites: Any,
    values: Any,
    present: Any,
    sigma: Any,
    gain: Any,
    responses: Any,
    stride: int,
    readings: int,
    *placed: int,
) -> None:
    pixel = _pixel_at(spot, placed)
    for k in range(readings):
        at, i = SITE * (readings * spot + k), readings * pixel + k
        if pixel < 0:
            for field in range(SITE):
                sites[at + field] = ZERO
        else:
            sites[at + READING], sites[at + SIGMA], sites[at + GAIN] = values[i], sigma[i], gain[i]
            response = triple(responses, stride * pixel + 3 * k)
            store(sites, at + RESPONSE, times(response, present[i]))
    share_out(sites, SITE * readings * spot, readings)


@formula
def _take_off(spot: int, image: Any, rgb: Any, channels: int, *placed: int) -> None:
    pixel = _pixel_at(spot, placed)
    if pixel >= 0:
        for channel in range(channels):
            image[channels * pixel + channel] += rgb[3 * spot + channel]
