"""An image that is read as it is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lpdip.operators.protocol import Operator, Shape
from lpdip_kernels import Array, Kernels, Launch
from lpdip_kernels.jit import formula


@dataclass(frozen=True)
class Identity(Operator):
    """Each channel of each pixel is a reading. With NaN among them, restoring is inpainting.

    Examples
    --------
    >>> Identity().forward([[1.0, 2.0]])
    array([[1., 2.]])
    """

    def bind_forward(self, kernels: Kernels, out: Array, image: Array) -> Launch:
        return kernels.each(_copy, out.size, out, image)

    def bind_adjoint(self, kernels: Kernels, out: Array, readings: Array) -> Launch:
        return self.bind_forward(kernels, out, readings)

    def responses(self, kernels: Kernels, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
        return kernels.asarray(np.eye(shape[-1]), dtype)

    def norm(self, kernels: Kernels, image_shape: Shape) -> float:
        return 1.0


@formula
def _copy(i: int, out: Any, values: Any) -> None:
    out[i] = values[i]
