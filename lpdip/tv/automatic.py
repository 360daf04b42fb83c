"""Choosing alpha and p for an image from a sample of that image alone."""

from __future__ import annotations

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from lpdip.tv.assessment import Assessment
from lpdip.tv.checks import checked_image, checked_p, checked_skew, checked_spacing
from lpdip.tv.risk import UnbiasedRisk, noise_levels
from lpdip.tv.search import quick_search
from lpdip.tv.training_set import TrainingSet
from lpdip_kernels import Array, open_kernels

SAMPLE_PIXELS = 1 << 16
TILE_PIXELS = {1: 4096, 2: 48**2}  # by axes; with more, the edges need larger tiles
VOLUME_TILE_PIXELS = 1 << 14


def choose_parameters(
    image: ArrayLike,
    p: float | None = None,
    spacing: ArrayLike | None = None,
    skew: ArrayLike | None = None,
    channel_axis: int | None = None,
    device: str = "auto",
) -> tuple[float, float]:
    """The `(alpha, p)` with the least estimated error, by a quicker search than `learn_tvp`'s.

    A large image is represented by tiles, so the time does not grow with it. The result is the
    same at every call.
    """
    channels = checked_image(image, "image", channel_axis)
    ndim = channels.ndim - 1
    spacing, rng = checked_spacing(spacing, ndim), np.random.default_rng(0)
    weights = None if skew is None else tuple(checked_skew(skew, ndim).tolist())
    p = None if p is None else checked_p(p)
    levels = noise_levels(channels, None)
    tiles, sources = sample_tiles(channels, rng)
    with open_kernels(device, like=image) as kernels:
        images = TrainingSet.of(kernels, tiles, [], spacing)
        risk = UnbiasedRisk(images, [levels[[channel]] for channel in sources], rng)
        alpha, p, _ = quick_search(Assessment(risk), p, weights)
    return alpha * images.unit, p


def sample_tiles(channels: Array, rng: np.random.Generator) -> tuple[list[Array], list[int]]:
    """Tiles (1, *shape) spread evenly over the channels and the axes, and the channel of each."""
    if channels.size <= 2 * SAMPLE_PIXELS:
        return [channel[None] for channel in channels], list(range(len(channels)))
    shape = np.array(channels.shape[1:])
    tile = _tile_shape(shape)
    count = SAMPLE_PIXELS // math.prod(tile)
    # A Latin hypercube: each tile has a stratum of its own along every axis.
    room = np.array([len(channels), *(shape - tile + 1)])
    strata = np.array([rng.permutation(count) for _ in room]).T
    places = ((strata + rng.random(strata.shape)) / count * room).astype(int).tolist()
    extent = [1, *tile]
    tiles = [
        channels[tuple(itertools.starmap(slice, zip(x, np.add(x, extent).tolist(), strict=True)))]
        for x in places
    ]
    return tiles, [place[0] for place in places]


def _tile_shape(shape: np.ndarray) -> list[int]:
    """As near to a cube as the image's short axes allow."""
    left = float(TILE_PIXELS.get(int((shape > 1).sum()), VOLUME_TILE_PIXELS))
    tile = [1] * len(shape)
    for done, axis in enumerate(np.argsort(shape)):
        tile[axis] = min(int(shape[axis]), max(1, round(left ** (1 / (len(shape) - done)))))
        left /= tile[axis]
    return tile
