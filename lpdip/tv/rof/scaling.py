"""Scaling images so that none overflows the solver or hides its detail behind an offset."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from lpdip.strips import for_each_slab
from lpdip.tv.batches import per_image
from lpdip_kernels import Array, Kernels

SAFELY_SUMMED = 1e290  # An image of larger values could overflow float64 in its sum.


@dataclass(frozen=True)
class Scaling:
    """For each image, `image / scale − offset` has mean zero and a size of about 1 at most."""

    scale: np.ndarray  # a power of two, so that dividing by it is exact
    offset: np.ndarray  # in the type to work in
    low: np.ndarray  # the least value, in the image's own units; not finite if any value is not
    high: np.ndarray
    rounding: np.ndarray  # the most that scaling and unscaling move a value, in scaled units

    @classmethod
    def of(cls, kernels: Kernels, images: Array, dtype: DTypeLike) -> Self:
        """`images` is on the device, in any real type and layout."""
        limits = np.finfo(dtype)  # type: ignore[arg-type]
        low, high, total = _min_max_sum(kernels, images, dtype, 1.0)
        peak = np.maximum(high, -low)
        # The power of two just above the peak, kept where its inverse is a normal number too.
        scale = np.ldexp(1.0, np.frexp(peak)[1].clip(2 - limits.maxexp, limits.maxexp - 2))
        total /= scale
        if (huge := peak > SAFELY_SUMMED).any():
            shrunk = _min_max_sum(kernels, images, dtype, 2.0**-64)[2]
            total[huge] = (shrunk / (scale * 2.0**-64))[huge]
        offset = (total / (images.size // len(images))).astype(dtype)
        return cls(scale, offset, low, high, float(limits.eps) * np.maximum(peak / scale, 0.5))

    @property
    def dtype(self) -> np.dtype:
        return self.offset.dtype

    @property
    def value_range(self) -> np.ndarray:
        """The greatest value less the least, in scaled units."""
        return self.high / self.scale - self.low / self.scale

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def apply(self, kernels: Kernels, out: Array, values: Array) -> Array:
        """Write the scaled `values` into `out`."""
        factor, offset = (per_image(kernels, x, out) for x in (1 / self.scale, self.offset))

        def work(slab: tuple[slice, slice]) -> None:
            kernels.xp.multiply(values[slab], factor, out=out[slab])
            out[slab] -= offset

        for_each_slab(work, out)
        return out

    def undo(self, kernels: Kernels, values: Array) -> None:
        """Take scaled `values` back to the images' units, in place."""
        scale, offset = (per_image(kernels, x, values) for x in (self.scale, self.offset))

        def work(slab: tuple[slice, slice]) -> None:
            values[slab] += offset
            values[slab] *= scale

        for_each_slab(work, values)


def _min_max_sum(kernels: Kernels, images: Array, dtype: DTypeLike, factor: float) -> np.ndarray:
    """(3, count): each image's least value, its greatest, and `factor` times its sum."""

    @np.errstate(all="ignore")
    def work(slab: tuple[slice, slice]) -> list[Array]:
        found = []
        # One image at a time, since CuPy is slow along one axis of a few long rows.
        for x in kernels.asarray(images[slab], dtype):
            found += [x.min(), x.max(), (x if factor == 1 else x * factor).sum(dtype=float)]
        return found

    found = [value for values in for_each_slab(work, images) for value in values]
    low, high, total = kernels.to_host(kernels.xp.stack(found)).reshape(-1, len(images), 3).T
    with np.errstate(all="ignore"):
        return np.array([low.min(axis=1), high.max(axis=1), total.sum(axis=1)])
