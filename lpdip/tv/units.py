"""Working units, in which no image overflows the solver or hides its detail behind an offset."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lpdip_kernels import Array, Kernels


def per_row(kernels: Kernels, values: np.ndarray, like: Array) -> Array:
    """One value for each row of `like`, ready to broadcast."""
    return kernels.asarray(values.reshape(-1, *[1] * (like.ndim - 1)), like.dtype)


@dataclass(frozen=True)
class Units:
    """For each image, `image / scale − offset` has mean zero and a size of about 1 at most."""

    scale: np.ndarray  # a power of two, so that dividing by it is exact
    offset: np.ndarray
    spread: np.ndarray  # the range
    rounding: np.ndarray  # the most that a round trip through these units moves a value

    @classmethod
    def of(cls, kernels: Kernels, images: Array) -> Units:
        # One image at a time, since CuPy is slow along one axis of a few long rows.
        form, stack = np.finfo(images.dtype), kernels.xp.stack
        ends = kernels.to_host(stack([end() for x in images for end in (x.min, x.max)]))
        low, high = ends.astype(float).reshape(-1, 2).T
        peak = np.maximum(high, -low)
        scale = np.ldexp(1.0, np.frexp(peak)[1].clip(2 - form.maxexp, form.maxexp - 2))
        divisors = np.where(peak > 1e290, scale, 1).tolist()  # or else the sum would overflow
        means = [
            (x if d == 1 else x / d).mean(dtype=float)
            for x, d in zip(images, divisors, strict=True)
        ]
        offset = (kernels.to_host(stack(means)) * (divisors / scale)).astype(images.dtype)
        rounding = float(form.eps) * np.maximum(peak / scale, 0.5)
        return cls(scale, offset, high / scale - low / scale, rounding)

    def __getitem__(self, rows: np.ndarray) -> Units:
        return Units(*(values[rows] for values in vars(self).values()))

    def convert(self, kernels: Kernels, out: Array, values: Array) -> Array:
        kernels.xp.multiply(values, per_row(kernels, 1 / self.scale, out), out=out)
        out -= per_row(kernels, self.offset, out)
        return out

    def restore(self, kernels: Kernels, values: Array) -> None:
        values += per_row(kernels, self.offset, values)
        values *= per_row(kernels, self.scale, values)
