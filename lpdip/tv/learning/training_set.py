"""The images that parameters are learned from, checked, centred and on one device.

Each channel of each image is a *plane*, and planes of one shape are held together as a *stack*, so
that the solver can take them as one batch.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lpdip.strips import for_each_slab
from lpdip.tv.checks import checked_image
from lpdip.tv.norms import variation
from lpdip_kernels import Array, Kernels

Stacks = list[Array]  # for each shape in a training set, its planes as (planes, *shape)


def checked_images(images: Any, name: str, channel_axis: int | None) -> list[Array]:
    """One image, or a list of arrays, as a list of (channels, *shape)."""
    if not (isinstance(images, list | tuple) and any(getattr(x, "ndim", 0) for x in images)):
        return [checked_image(images, name, channel_axis)]
    found = [checked_image(x, f"{name}[{index}]", channel_axis) for index, x in enumerate(images)]
    if len({image.ndim for image in found}) > 1:
        shapes = [np.shape(image) for image in images]
        raise ValueError(f"the images in {name} must have as many axes as each other: {shapes}")
    return found


def require_pairs(noisy: Sequence[Array], clean: Sequence[Array]) -> None:
    if len(noisy) != len(clean):
        raise ValueError(
            f"noisy and clean must pair up, but hold {len(noisy)} and {len(clean)} images"
        )
    for index, pair in enumerate(zip(noisy, clean, strict=True)):
        if pair[0].shape != pair[1].shape:
            which = f"[{index}]" if len(noisy) > 1 else ""
            first, second = (
                f"{image.shape[1:]}" + (f" in {len(image)} channels" if len(image) > 1 else "")
                for image in pair
            )
            raise ValueError(f"noisy{which} has shape {first}, but clean{which} has shape {second}")


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Planes in float64, less the mean of each noisy plane, divided by `unit`.

    Denoising commutes with both steps. The searches work in these units, in which the most
    heavily smoothed image is zero and no square overflows.
    """

    kernels: Kernels
    noisy: Stacks
    clean: Stacks  # empty without clean images
    unit: float  # a power of two
    spacing: np.ndarray
    members: list[list[int]]  # the images whose planes each stack holds

    @classmethod
    def of(
        cls, kernels: Kernels, noisy: Sequence[Array], clean: Sequence[Array], spacing: np.ndarray
    ) -> Self:
        by_shape: dict[tuple[int, ...], list[int]] = {}
        for index, image in enumerate(noisy):
            by_shape.setdefault(image.shape[1:], []).append(index)
        members = list(by_shape.values())
        noisy_stacks, clean_stacks = (
            [
                kernels.xp.concatenate([kernels.asarray(images[i], np.float64) for i in indices])
                for indices in (members if len(images) else [])
            ]
            for images in (noisy, clean)
        )
        for index, stack in enumerate(noisy_stacks):
            means = stack.mean(axis=tuple(range(1, stack.ndim)), keepdims=True)
            for planes in (stack, *clean_stacks[index : index + 1]):
                planes -= means
        peak = max(float(abs(stack).max()) for stack in noisy_stacks + clean_stacks)
        unit = math.ldexp(1, math.frexp(peak)[1])
        for stack in noisy_stacks + clean_stacks:
            stack /= unit
        return cls(kernels, noisy_stacks, clean_stacks, unit, spacing, members)

    @property
    def pixels(self) -> int:
        return sum(stack.size for stack in self.noisy)

    @property
    def ndim(self) -> int:
        return len(self.spacing)

    @property
    def long_axes(self) -> np.ndarray:
        """Which axes have a difference to take."""
        return np.max([stack.shape[1:] for stack in self.noisy], axis=0) > 1

    def order(self, p: float | None) -> float | None:
        """`p`, or None if it is free. Along a single axis every norm is alike, so it is not."""
        return p or (None if self.long_axes.sum() > 1 else 2.0)

    def mean(self, term: Callable[..., Array], *operands: Sequence[Array]) -> Array:
        """The mean over all pixels of a term of one stack from each operand, left on the device."""

        def total(*stacks: Array) -> Array:
            def work(slab: tuple[slice, slice]) -> Array:
                return term(*(stack[slab] for stack in stacks)).sum(dtype=np.float64)

            return sum(for_each_slab(work, stacks[0]))

        return sum(map(total, *operands)) / self.pixels

    def mean_square(self, stacks: Stacks, less: Stacks | None = None) -> Array:
        if less is None:
            return self.mean(np.square, stacks)
        return self.mean(lambda x, y: (x - y) ** 2, stacks, less)

    def variation(self, stacks: Stacks, p: float, weights: np.ndarray) -> Array:
        """TV_p per pixel, in float64, and left on the device."""
        return sum(variation(self.kernels, x, p, weights, np.float64) for x in stacks) / self.pixels

    def read(self, rows: Sequence[Any]) -> np.ndarray:
        """Device arrays of one shape, stacked and brought to the host in one transfer."""
        return self.kernels.to_host(self.kernels.xp.stack(rows))
