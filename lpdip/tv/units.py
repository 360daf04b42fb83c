"""Working units, in which no image overflows the solver or hides its detail behind an offset."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from lpdip.tv.slabs import Slab, in_slabs
from lpdip_kernels import Array, Kernels

SAFELY_SUMMED = 1e290


def per_row(kernels: Kernels, values: np.ndarray, like: Array) -> Array:
    """One value for each row of `like`, ready to broadcast."""
    return kernels.asarray(values.reshape(-1, *[1] * (like.ndim - 1)), like.dtype)


@dataclass(frozen=True)
class Units:
    """For each image, `image / scale − offset` has mean zero and a size of about 1 at most."""

    scale: np.ndarray  # a power of two, so that dividing by it is exact
    offset: np.ndarray  # in the type to work in
    low: np.ndarray  # the least value, in the image's own units; not finite if any value is not
    high: np.ndarray
    rounding: np.ndarray  # the most that a round trip through these units moves a value

    @classmethod
    def of(cls, kernels: Kernels, images: Array, dtype: DTypeLike) -> Units:
        """`images` is on the device, in any real type and layout."""
        form, (low, high, total) = np.finfo(dtype), _survey(kernels, images, dtype, 1.0)  # type: ignore[arg-type]
        peak = np.maximum(high, -low)
        scale = np.ldexp(1.0, np.frexp(peak)[1].clip(2 - form.maxexp, form.maxexp - 2))
        total /= scale
        if (huge := peak > SAFELY_SUMMED).any():
            total[huge] = (_survey(kernels, images, dtype, 2.0**-64)[2] / (scale * 2.0**-64))[huge]
        offset = (total / (images.size // len(images))).astype(dtype)
        return cls(scale, offset, low, high, float(form.eps) * np.maximum(peak / scale, 0.5))

    @property
    def dtype(self) -> np.dtype:
        return self.offset.dtype

    @property
    def spread(self) -> np.ndarray:
        """The range, in working units."""
        return self.high / self.scale - self.low / self.scale

    def __getitem__(self, rows: np.ndarray) -> Units:
        return Units(*(values[rows] for values in vars(self).values()))

    def convert(self, kernels: Kernels, out: Array, values: Array) -> Array:
        factor, offset = (per_row(kernels, x, out) for x in (1 / self.scale, self.offset))

        def work(slab: Slab) -> None:
            part = kernels.xp.multiply(values[slab], factor[slab[0]], out=out[slab])
            part -= offset[slab[0]]

        in_slabs(work, out)
        return out

    def restore(self, kernels: Kernels, values: Array) -> None:
        scale, offset = (per_row(kernels, x, values) for x in (self.scale, self.offset))

        def work(slab: Slab) -> None:
            part = values[slab]
            part += offset[slab[0]]
            part *= scale[slab[0]]

        in_slabs(work, values)


def _survey(kernels: Kernels, images: Array, dtype: DTypeLike, factor: float) -> np.ndarray:
    """(3, count): each image's least value, its greatest, and `factor` times its sum."""

    def work(slab: Slab) -> list[Array]:
        found = []
        with np.errstate(all="ignore"):
            # One image at a time, since CuPy is slow along one axis of a few long rows.
            for x in kernels.asarray(images[slab], dtype):
                found += [x.min(), x.max(), (x if factor == 1 else x * factor).sum(dtype=float)]
        return found

    found = [value for values in in_slabs(work, images) for value in values]
    low, high, total = kernels.to_host(kernels.xp.stack(found)).reshape(len(images), -1, 3).T
    with np.errstate(all="ignore"):
        return np.array([low.min(axis=0), high.max(axis=0), total.sum(axis=0)])
