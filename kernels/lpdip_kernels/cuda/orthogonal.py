"""Newton and Schulz's iteration in CuPy, on one stack of wide matrices padded with zeros.

A single stack needs a few dozen launches, however many matrices there are.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lpdip_kernels.contract import QUINTIC, ROUNDS, Array, Kernels, Launch
from lpdip_kernels.jit import formula


@formula
def _stack(index: Any, stack: Any, values: Any, places: Any) -> None:
    stack[places[index]] = values[index]


@formula
def _unstack(index: Any, out: Any, stack: Any, places: Any) -> None:
    out[index] = stack[places[index]]


def _orthogonalised(stack: Array, identity: Array) -> Array:
    """The iteration, carried out on the small Gram matrices."""
    gram = stack @ stack.transpose(0, 2, 1)
    size = gram.diagonal(axis1=1, axis2=2).sum(axis=1)[:, None, None] + 1e-30
    gram /= size
    linear, cubic = QUINTIC[0] * identity, QUINTIC[1] * identity
    product = identity / size**0.5
    for later in reversed(range(ROUNDS)):
        factor = gram @ (QUINTIC[2] * gram + cubic) + linear
        product = factor @ product
        if later:
            gram = factor @ gram @ factor
    return product @ stack


def orthogonalise(
    gpu: Kernels, out: Array, values: Array, shapes: Sequence[tuple[int, int]]
) -> Launch:
    shape = len(shapes), max(map(min, shapes)), max(map(max, shapes))
    cells = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    pieces = [
        (matrix if rows <= columns else matrix.T)[:rows, :columns].ravel()
        for matrix, (rows, columns) in zip(cells, shapes, strict=True)
    ]
    with gpu:
        places = gpu.asarray(np.concatenate(pieces))
        identity = gpu.asarray(np.eye(shape[1]), "float32")
        stack, result = gpu.xp.zeros(shape, "float32"), gpu.xp.empty(shape, "float32")
    before = gpu.each(_stack, values.size, stack, values, places)
    after = gpu.each(_unstack, out.size, out, result, places)

    def launch() -> None:
        with gpu:
            before()
            result[...] = _orthogonalised(stack, identity)
            after()

    return launch
