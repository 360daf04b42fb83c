"""Running the network on a tile: its readings go onto a canvas, and its result comes back off."""

import contextlib
from collections.abc import Iterator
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
        """Add the restored tile to `image`, which is (height, width, 1 or 3)."""
        kernels, restoring, (rows, columns, readings) = self.kernels, self.restoring, self.shape
        placed = *view, rows, columns, *image.shape[:2]
        stride = 3 if evidence.responses.ndim == 3 else 0
        read = restoring.sites, *evidence[:5], stride, readings
        kernels.each(_put_on, rows * columns, *read, *placed)()
        restoring.correlations[0] = kernels.asarray(evidence.correlation, np.float32)
        self._forward()
        kernels.each(_take_off, rows * columns, image, restoring.rgb, image.shape[2], *placed)()


_kept: dict[tuple[Weights, tuple[int, int, int]], Canvas] = {}  # the last, unless it is in use


@contextlib.contextmanager
def canvas_for(
    weights: Weights, height: int, width: int, readings: int, kernels: Kernels
) -> Iterator[Canvas]:
    """A canvas of at least this size, which is the last call's if that was alike.

    Planning and fresh memory cost more than restoring a small image. A GPU's plan belongs to its
    job's stream, so only the CPU's is kept.
    """
    multiple = weights.design.multiple
    shape = -(-height // multiple) * multiple, -(-width // multiple) * multiple, readings
    is_kept = kernels.device == "cpu" and shape[0] * shape[1] <= MOST_KEPT_PIXELS
    canvas = _kept.pop((weights, shape), None) if is_kept else None
    if canvas is None:
        _kept.clear()
        # A kept canvas may pass to another thread, so it must not share this job's scratch memory.
        canvas = Canvas(weights, shape, open_kernels("cpu") if is_kept else kernels)
    yield canvas
    if is_kept:
        _kept.clear()
        _kept[weights, shape] = canvas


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
