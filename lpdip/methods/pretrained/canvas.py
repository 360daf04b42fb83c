"""Running the network on a tile of any size and orientation. `Runner.add_result` is the entry.

A `Canvas` is the network with its buffers, for one padded size. A tile's readings are copied onto
it, flipped or transposed as a `View` says, and the result is copied back the right way round. It
holds one image, or a batch of a volume's slices. A *spot* is a flat index into its pixels.
"""

import math
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lpdip.methods.pretrained.model import Weights
from lpdip.methods.pretrained.passes import Pass
from lpdip.methods.protocol import Evidence
from lpdip.sensor.sites import GAIN, READING, RESPONSE, SIGMA, SITE, set_weights
from lpdip.sensor.triples import store, times, triple
from lpdip_kernels import Array, Kernels, open_kernels
from lpdip_kernels.formulas import ZERO
from lpdip_kernels.jit import formula

MOST_KEPT_PIXELS = 2**19  # A larger canvas holds too much memory to keep for the next call.
BATCH_PIXELS = 2**16  # Small planes go through together, up to what stays in the cache.


class View(NamedTuple):
    """How a tile lies on a canvas: turned and flipped, after `top` rows and `left` columns."""

    transposed: int = 0
    flip_rows: int = 0
    flip_columns: int = 0
    top: int = 0
    left: int = 0


class Canvas:
    """The network, planned for (planes, rows, columns, readings of a pixel)."""

    def __init__(
        self, weights: Weights, shape: tuple[int, int, int, int], kernels: Kernels
    ) -> None:
        self.shape, self.kernels = shape, kernels
        self.restoring = Pass(weights.network(kernels), shape[:3], False, shape[3])
        self._forward = kernels.graph([self.restoring.forward])

    def add_result(self, planes: Array, evidence: Evidence, view: View) -> None:
        """Add to `planes`, which are (count, height, width, channels), a batch at a time."""
        kernels, sites, rgb = self.kernels, self.restoring.sites, self.restoring.rgb
        batch, rows, columns, readings = self.shape
        count, height, width, channels = planes.shape
        spots = batch * rows * columns
        stride = 0 if evidence.responses.size == 3 * readings else 3 * readings
        for first in range(0, count, batch):
            placement = *view, rows, columns, height, width, first, count
            kernels.each(_put_on, spots, sites, *evidence, stride, readings, *placement)()
            self._forward()
            kernels.each(_take_off, spots, planes, rgb, channels, *placement)()


_kept: dict[Any, Canvas] = {}  # A cache of one canvas, which is taken out while in use.


@dataclass(frozen=True, eq=False)
class Runner:
    """Runs a network on the tiles of one frame, and keeps its plan from each to the next.

    Planning and fresh memory cost more than restoring a small image. So on the CPU, a small
    canvas outlives its runner, for the next call. A GPU's plan belongs to its job's stream.
    """

    weights: Weights

    def add_result(
        self,
        image: Array,
        evidence: Evidence,
        correlation: tuple[float, float],
        view: View,
        kernels: Kernels,
    ) -> None:
        """Add the restored tile to `image`, whose last axes are (height, width, 1 or 3).

        The responses are to red, green and blue. `correlation` is the noise's, as in `Noise`.
        """
        planes, multiple = image.reshape(-1, *image.shape[-3:]), self.weights.design.multiple
        count, height, width, channels = planes.shape
        sides = (height + view.top, width + view.left)[:: -1 if view.transposed else 1]
        rows, columns = (math.ceil(length / multiple) * multiple for length in sides)
        # The planes are shared evenly among the fewest batches of about BATCH_PIXELS.
        batch = math.ceil(count / math.ceil(count * rows * columns / BATCH_PIXELS))
        shape = batch, rows, columns, evidence.readings.size // (count * height * width)
        is_cpu = kernels.device == "cpu"
        key = self.weights, shape, None if is_cpu else kernels
        if (canvas := _kept.pop(key, None)) is None:
            _kept.clear()
            # It may pass to another thread, so it must not share this job's scratch memory.
            canvas = Canvas(self.weights, shape, open_kernels("cpu") if is_cpu else kernels)
        # A grey image has no chrominance, and so no noise in it.
        told = correlation[0], correlation[1] if channels == 3 else 0
        canvas.restoring.correlations[...] = kernels.asarray(told, np.float32)
        canvas.add_result(planes, evidence, view)
        _kept.clear()
        _kept[key] = canvas
        if not is_cpu or rows * columns > MOST_KEPT_PIXELS:
            weakref.finalize(self, _kept.pop, key, None)


@formula
def _pixel_at(spot: int, placement: Any) -> int:
    """The tile's pixel that lies at a spot of the canvas, or -1."""
    transposed, flip_rows, flip_columns, top, left = placement[:5]
    rows, columns, height, width, first_plane, planes = placement[5:]
    line = spot // columns
    plane = line // rows
    row, column, plane = line - plane * rows, spot - line * columns, first_plane + plane
    if transposed:
        row, column, rows, columns = column, row, columns, rows
    row = (rows - 1 - row if flip_rows else row) - top
    column = (columns - 1 - column if flip_columns else column) - left
    is_inside = plane < planes and 0 <= row < height and 0 <= column < width
    return (plane * height + row) * width + column if is_inside else -1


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
    *placement: int,
) -> None:
    """Write a spot's records. `stride` is 0 if all pixels have the same responses."""
    pixel = _pixel_at(spot, placement)
    for k in range(readings):
        at, i = SITE * (readings * spot + k), readings * pixel + k
        if pixel < 0:
            for field in range(SITE):
                sites[at + field] = ZERO
        else:
            sites[at + READING], sites[at + SIGMA], sites[at + GAIN] = values[i], sigma[i], gain[i]
            response = triple(responses, stride * pixel + 3 * k)
            store(sites, at + RESPONSE, times(response, present[i]))
    set_weights(sites, SITE * readings * spot, readings)


@formula
def _take_off(spot: int, image: Any, rgb: Any, channels: int, *placement: int) -> None:
    """Add a spot's result to its pixel of `image`."""
    pixel = _pixel_at(spot, placement)
    if pixel >= 0:
        for channel in range(channels):
            image[channels * pixel + channel] += rgb[3 * spot + channel]
