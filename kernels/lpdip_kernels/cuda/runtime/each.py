"""A formula as a Numba CUDA kernel, with one thread an element."""

from collections.abc import Callable
from typing import Any

from numba import cuda, int64


def kernel_around(body: Callable[..., None]) -> Callable[..., None]:
    def kernel(count: int, arguments: tuple[Any, ...]) -> None:
        index = int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x
        if index < count:
            body(index, *arguments)

    return kernel
