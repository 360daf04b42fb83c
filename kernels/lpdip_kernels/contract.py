"""What both back ends do: signatures, shapes, and who writes what.

A kernel is *bound* to its arrays once, which plans its scratch space, and returns a `Launch`
that can be called any number of times. A launch allocates nothing and never waits for the
device, so whatever changes between calls (step counters, rates) lives in an array.

Every array is C-contiguous and on the back end's device. Outputs come first, are written whole,
and may hold anything beforehand.

*Activations* are (batch, height, width, `padded(channels)`) arrays of the type `Kernels.storage`.
The padding channels hold zeros, and every kernel keeps them so. Parameters, their gradients and
statistics are float32 and unpadded.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from lpdip_kernels.aliases import Array, Launch
from lpdip_kernels.tv.contract import TVKernels
from lpdip_kernels.windows import Window

VARIANCE_FLOOR = 1e-5  # batch normalisation's epsilon

# The coefficients of x, x³ and x⁵ in Muon's Newton-Schulz iteration, from K. Jordan and others,
# "Muon: an optimizer for hidden layers in neural networks", 2024. Five rounds take every singular
# value above 0.002 to between 0.68 and 1.21.
QUINTIC, ROUNDS = (3.4445, -4.7750, 2.0315), 5


def padded(channels: int) -> int:
    """The length of an activation's last axis: whole vectors on either device."""
    return -(-channels // 8) * 8


def is_device_array(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


class Bound:
    """A kernel with its arrays. A copy would go on using the original's memory, so none is made."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a plan or a launch is bound to its arrays, and cannot be copied or pickled: "
            "copy the network, and plan again"
        )


class Chain:
    """Launches that run one after another. Nested chains are flattened."""

    def __init__(self, launches: Iterable[Launch]) -> None:
        self.launches: list[Launch] = []
        for launch in launches:
            self.launches += launch.launches if isinstance(launch, Chain) else [launch]

    def __call__(self) -> None:
        for launch in self.launches:
            launch()


def merge_runs(
    launches: Iterable[Launch], kind: type, merge: Callable[[list[Any]], Iterable[Launch]]
) -> Launch:
    """A chain of `launches`, with `merge` of each run of the type `kind` in that run's place."""
    merged: list[Launch] = []
    for matches, run in itertools.groupby(Chain(launches).launches, lambda x: isinstance(x, kind)):
        neighbours = list(run)
        merged += merge(neighbours) if matches else neighbours
    return merged[0] if len(merged) == 1 else Chain(merged)


@dataclass(frozen=True, eq=False)
class Operand:
    """Activations that a kernel reads as `leaky_relu(scale * values + shift, slope)`.

    `scale` and `shift` are (channels,), and None stands for ones and zeros. The normalised and
    activated image is thus never stored. A convolution's zero edge is zero after this map.
    """

    values: Array
    scale: Array | None = None
    shift: Array | None = None
    slope: float = 1.0

    @property
    def is_plain(self) -> bool:
        return self.scale is None and self.shift is None and self.slope == 1


@dataclass(frozen=True, eq=False)
class Norm:
    """Batch normalisation of a kernel's output over batch, height and width.

    The kernel reads `gain` and `bias`, and writes the other four, all (channels,):
    `inverse_std = 1 / sqrt(variance + VARIANCE_FLOOR)`, `scale = gain * inverse_std` and
    `shift = bias - mean * scale`. The next kernel applies the last two through its `Operand`.
    """

    gain: Array
    bias: Array
    mean: Array
    inverse_std: Array
    scale: Array
    shift: Array


class Pair(NamedTuple):
    """A 3×3 convolution of stride 1, a LeakyReLU, and a 1×1 convolution that keeps the width."""

    weights: Array
    window: Window
    slope: float
    mixing: Array


class Kernels(Protocol):
    """One device, for one job in one thread. Use `xp` inside `with kernels:`."""

    device: str  # "cpu" or "cuda:n"
    xp: Any  # NumPy or CuPy, for allocation and work outside a step
    storage: np.dtype  # of activations: float32, or float16 on a GPU

    @property
    def tv(self) -> TVKernels: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    def asarray(self, values: Any, dtype: DTypeLike | None = None) -> Array:
        """`values`, from any device, as a contiguous array on this one. Copies only if needed."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """`xp.empty`, but starting on a cache line, so that no vector straddles two."""

    def to_host(self, array: Array) -> np.ndarray:
        """A NumPy copy of `array`, once every earlier launch has ended."""

    def synchronize(self) -> None:
        """Wait for every launch to end."""

    def free_bytes(self) -> int:
        """The memory that a job may still take."""

    def graph(self, launches: Iterable[Launch]) -> Launch:
        """The same as `Chain(launches)`, with the least overhead.

        Any Python callable may stand between the bound kernels, and is called each time.
        """

    def each(self, body: Callable[..., None], count: int, *arguments: Any) -> Launch:
        """Call the `@formula` `body(index, *arguments)` for each index below `count`, in any order.

        Arrays reach `body` as flat pointers, with no shape and no negative indices. A Python int
        is an int64, a Python float is a float32, and a NumPy scalar keeps its type. No call may
        read what another writes.
        """

    def reduce(self, out: Array, values: Array, kind: Literal["sum", "peak"] = "sum") -> Launch:
        """The sum, or the largest magnitude, of each row of `values.reshape(out.size, -1)`.

        Both are float32, or both float64. The order is fixed, and a NaN gives NaN.
        """

    def rfftn(self, values: Array, axes: int) -> Array:
        """The Fourier transform of real `values` along so many last `axes`, as a new array."""

    def irfftn(self, spectrum: Array, shape: Sequence[int]) -> Array:
        """The inverse of `rfftn`, whose last axes had this `shape`. It may overwrite `spectrum`."""

    def orthogonalise(self, out: Array, values: Array, shapes: Sequence[tuple[int, int]]) -> Launch:
        """Bring the singular values of some matrices near 1, by Newton and Schulz's iteration.

        Both arrays are flat float32, and hold matrices of these `shapes` end to end. Each is scaled
        to a norm of 1, and goes through `ROUNDS` of `QUINTIC`. Alone of all launches, this one may
        allocate.
        """

    def load(self, out: Array, values: Array, factor: Array | None = None) -> Launch:
        """Store `factor[0] * values` in the activations `out`.

        `values` is float32 (batch, height, width, channels), unpadded. Where `out` is taller or
        wider, the bottom and right are filled with zeros.
        """

    def conv(
        self,
        out: Array,
        x: Operand,
        weights: Array,
        window: Window,
        addend: Array | None = None,
        norm: Norm | None = None,
    ) -> Launch:
        """`out = window(x, weights) + addend`, with weights (size, size, inputs, outputs).

        `addend` is like `out`, and may be `out`. With neither `addend` nor `norm`, `out` may be
        float32 whatever the storage type, for a network's last layer.
        """

    def conv_pair(self, out: Array, x: Operand, pair: Pair, addend: Array | None = None) -> Launch:
        """Both convolutions of `pair`, plus `addend`, for a pass that needs nothing between them.

        `addend` may be `out` or `x.values`.
        """

    def conv_input_gradient(
        self, out: Array, gradient: Array, weights: Array, window: Window, addend: Array | None
    ) -> Launch:
        """The adjoint of `conv` in its operand as read, plus `addend`, which may be `out`."""

    def conv_weight_gradient(
        self, out: Array, x: Operand, gradient: Array, window: Window
    ) -> Launch:
        """The adjoint of `conv` in its weights."""

    def combine(
        self, out: Array, x: Operand, addend: Array | None = None, norm: Norm | None = None
    ) -> Launch:
        """`out = x + addend`. `addend` may be `out`.

        If `out` is twice as tall and wide as `x`, each pixel of `x` is repeated. If it is half,
        each 2×2 block is summed, which is the adjoint.
        """

    def operand_gradient(
        self,
        out: Array,
        gradient: Array,
        x: Operand,
        addend: Array | None = None,
        norm: Norm | None = None,
        gain_gradient: Array | None = None,
        bias_gradient: Array | None = None,
    ) -> Launch:
        """From the `gradient` in `x` as read, the gradient in `x.values`, plus `addend`.

        `out` may be `gradient` or `addend`. With `norm`, which made `x.scale` and `x.shift`, the
        result goes through the statistics too, and both parameter gradients are written.
        Without, `bias_gradient`, if given, gets the gradient in `x.shift`.
        """
