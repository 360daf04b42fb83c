"""Volumes, and arrays that are read piece by piece."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage

from lpdip import denoise
from lpdip.methods.protocol import Layout

NOISY = np.random.default_rng(0).random((20, 40, 40), np.float32)


@dataclass(frozen=True)
class BoxFilter:
    """It needs one pixel of context along every axis that it is given."""

    axes: int = 3

    def layout(self, observation):
        return Layout(side=16, margin=1, bytes_per_pixel=8, depth=4, depth_margin=1)

    def prepare(self, *_):
        return lambda tile, *_: ndimage.uniform_filter(
            tile.readings, 3, axes=range(len(tile.shape))
        )


def filtered(image, method=BoxFilter(), **options):
    return denoise(image, method=method, sigma=0, correct=False, **options)


@pytest.mark.parametrize("tile", [None, 8])
def test_tiles_join_in_depth(tile):
    steps = []
    result = filtered(NOISY, tile=tile, callback=steps.append)
    np.testing.assert_allclose(result, ndimage.uniform_filter(NOISY, 3), atol=1e-6)
    assert len({step.region[0].start for step in steps}) == 5 and steps[-1].fraction == 1


@pytest.mark.parametrize("values", [3000, 14_000])
def test_blocks_join_like_tiles(monkeypatch, values):
    monkeypatch.setattr("lpdip.pipeline.blocks.BLOCK_VALUES", values)
    monkeypatch.setattr("lpdip.pipeline.tiling.SMALLEST_SIDE", 8)
    np.testing.assert_allclose(filtered(NOISY), ndimage.uniform_filter(NOISY, 3), atol=1e-6)


def test_the_spatial_axes_follow_the_method_the_channels_and_the_spacing():
    planes, volume = (ndimage.uniform_filter(NOISY, (n, 3, 3)) for n in (1, 3))
    colour = np.stack([NOISY] * 3, axis=-1)
    for result, expected in (
        (filtered(NOISY, BoxFilter(axes=2)), planes),
        (filtered(NOISY, spacing=(1, 1)), planes),
        (filtered(colour)[..., 1], planes),
        (filtered(colour, spacing=(2, 1, 1))[..., 1], volume),
        (filtered(np.stack([NOISY, -NOISY]))[0], volume),
        (filtered(NOISY[0, ..., None])[..., 0], planes[0]),
    ):
        np.testing.assert_allclose(result, expected, atol=1e-6)


@pytest.mark.parametrize("spacing", [1, (1, 0, 1), (1, 1, 1, 1), (1, np.nan)])
def test_a_bad_spacing_is_refused(spacing):
    with pytest.raises(ValueError, match="spacing"):
        denoise(NOISY, spacing=spacing)
