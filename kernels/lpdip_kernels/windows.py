"""The geometry of a convolution: which input pixel and which weight feed each output pixel."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Resample = Literal["same", "down", "up", "transposed"]
Edge = Literal["zero", "reflect"]

SIZES = {"same": (1, 3), "down": (1, 2, 3), "up": (1, 3), "transposed": (2, 3, 4)}


class Tap(NamedTuple):
    """Along one axis, `out[out_step * i + phase] += weights[index] * x[in_step * i + offset]`."""

    phase: int
    offset: int
    weight: int


class Stencil(NamedTuple):
    """The taps of one axis; an image takes the product of two. `edge` extends `x` by a pixel."""

    in_step: int
    out_step: int
    taps: tuple[Tap, ...]
    edge: Literal["zero", "reflect", "repeat"]

    def adjoint(self) -> "Stencil":
        """The stencil from the output's gradient to the input's.

        Unless the edge is zero, what it sends just outside the input belongs to the pixel that
        was read there.
        """
        taps = []
        for phase, offset, weight in self.taps:
            whole, rest = divmod(offset, self.in_step)
            taps.append(Tap(rest, phase - self.out_step * whole, weight))
        return Stencil(self.out_step, self.in_step, tuple(taps), "zero")


@dataclass(frozen=True)
class Window:
    """A square window of `size` pixels, padded by `(size - 1) // 2`, as a cross-correlation.

    `resample` is one of

    - "same": stride 1;
    - "down": stride 2. The output has half the size, rounded up (rounded down for size 2);
    - "up": each pixel is repeated 2×2 first, without that image being stored;
    - "transposed": the adjoint of "down" with a zero edge, which doubles the size.

    A reflected edge does not repeat the last pixel, unless that is the only one.
    """

    size: int = 3
    resample: Resample = "same"
    edge: Edge = "zero"

    def __post_init__(self) -> None:
        if self.resample not in SIZES:
            raise ValueError(f"resample must be one of {list(SIZES)}, not {self.resample!r}")
        if self.size not in SIZES[self.resample]:
            sizes = SIZES[self.resample]
            raise ValueError(f"size must be one of {sizes} for {self.resample!r}, not {self.size}")
        if self.edge not in ("zero", "reflect"):
            raise ValueError(f"edge must be 'zero' or 'reflect', not {self.edge!r}")
        if self.resample == "transposed" and self.edge != "zero":
            raise ValueError("edge must be 'zero' for a transposed convolution")

    @property
    def padding(self) -> int:
        return (self.size - 1) // 2

    def output_length(self, length: int) -> int:
        if self.resample == "down":
            return (length + 2 * self.padding - self.size) // 2 + 1
        return length if self.resample == "same" else 2 * length

    def stencil(self) -> Stencil:
        edge = self.edge if self.padding else "zero"
        taps = tuple(Tap(0, index - self.padding, index) for index in range(self.size))
        if self.resample == "same":
            return Stencil(1, 1, taps, edge)
        if self.resample == "down":
            return Stencil(2, 1, taps, edge)
        if self.resample == "transposed":
            return Stencil(2, 1, taps, edge).adjoint()
        taps = tuple(
            Tap(phase, (phase + tap.offset) // 2, tap.weight) for phase in (0, 1) for tap in taps
        )
        # Reflecting the doubled image reads the last pixel's twin.
        return Stencil(1, 2, taps, "repeat" if edge == "reflect" else "zero")
