"""One reading a pixel, through a filter array."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lpdip.operators.protocol import Operator, Shape
from lpdip.sensor import CFA, as_cfa
from lpdip.sensor.reading import bind_backproject, bind_read
from lpdip_kernels import Array, Kernels, Launch


class Mosaic(Operator):
    """Each pixel reads `⟨w, image⟩`, where `w` is its filter's response. Readings are 2-D.

    Examples
    --------
    >>> Mosaic("RGGB").forward(np.full((2, 2, 3), (1.0, 2.0, 3.0)))
    array([[1., 2.],
           [2., 3.]])
    """

    cfa: CFA
    period = 1  # `crop` cuts the array anywhere.

    def __init__(self, cfa: CFA | str | ArrayLike) -> None:
        self.cfa = as_cfa(cfa)

    def __repr__(self) -> str:
        return f"Mosaic({self.cfa!r})"

    def responses(self, kernels: Kernels, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        """(height, width, bands), on the device."""
        return self.cfa.per_pixel(kernels.asarray(self.cfa.filters, dtype), (shape[0], shape[1]))

    def bind_forward(self, kernels: Kernels, out: Array, image: Array) -> Launch:
        return bind_read(kernels, out, self.responses(kernels, image.shape, image.dtype), image)

    def bind_adjoint(self, kernels: Kernels, out: Array, readings: Array) -> Launch:
        responses = self.responses(kernels, out.shape, out.dtype)
        return bind_backproject(kernels, out, responses, readings)

    def crop(self, shape: Shape, rows: slice, columns: slice) -> Mosaic:
        return Mosaic(self.cfa.for_shape(shape[:2])[rows, columns])

    def normalised(self) -> tuple[Mosaic, float]:
        strongest = float(abs(self.cfa.filters).max())
        return Mosaic(self.cfa.with_filters(self.cfa.filters / strongest)), strongest

    def recoloured(self, matrix: np.ndarray) -> Mosaic:
        return Mosaic(self.cfa.with_filters(self.cfa.filters @ matrix))

    def norm(self, kernels: Kernels, image_shape: Shape) -> float:
        return float(np.linalg.norm(self.cfa.filters, axis=1).max())
