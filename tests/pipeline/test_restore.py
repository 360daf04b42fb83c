"""What `restore` does for every method, shown with plain least squares."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage

from lpdip import restore
from lpdip.methods.protocol import Layout
from lpdip.operators import Blur, Downsample, Mosaic
from tests.reference.blur import Mirrored

IMAGE = ndimage.gaussian_filter(np.random.default_rng(0).random((24, 36, 3)), (2, 2, 0))


@dataclass(frozen=True)
class Landweber:
    steps: int = 1
    shrink: float = 1

    def layout(self, observation):
        return Layout(256, 2 * self.steps * (observation.operator.reach or 0), 100)

    def prepare(self, *_):
        return self.restore

    def restore(self, tile, kernels, rng, report):
        image = kernels.xp.zeros(tile.image_shape, np.float32)
        step = tile.operator.norm(kernels, tile.image_shape) ** -2
        for _ in range(self.steps):
            image += step * tile.backprojected(tile.residual(image))
        return self.shrink * image


def solved(readings, operator=None, steps=1, **options):
    return restore(readings, operator, **{"method": Landweber(steps), "sigma": 0} | options)


class Shuffle:
    """Reads a channels-first image as one line, backwards and 1000 times as bright."""

    def forward(self, image):
        assert isinstance(image, np.ndarray)
        return 1000 * image.ravel()[::-1]

    def adjoint(self, readings):
        return 1000 * readings[::-1].reshape(3, 24, 36)


def test_a_users_numpy_operator_works_on_either_device_in_its_own_layout(device):
    image = np.moveaxis(IMAGE, -1, 0)
    result = solved(Shuffle().forward(image), Shuffle(), 8, channel_axis=0, device=device)
    np.testing.assert_allclose(result, image, atol=1e-5)


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (5, 7, 4), (2, 5, 7), (2, 2, 5, 7, 3)])
def test_grey_colour_opacity_and_stacks_keep_their_axes(shape, kernels):
    readings = np.random.default_rng(0).integers(1, 4000, shape, np.uint16)
    fractions = []
    result = solved(
        kernels.asarray(readings), Downsample(2), callback=lambda s: fractions.append(s.fraction)
    )
    rows = len(shape) - 2 - (shape[-1] < 5)
    assert result.dtype == np.float32
    np.testing.assert_allclose(
        kernels.to_host(result), readings.repeat(2, rows).repeat(2, rows + 1), rtol=1e-5
    )
    assert fractions == sorted(fractions) and fractions[-1] == 1


def test_channels_may_lie_on_any_axis_and_have_their_own_noise():
    bands = np.random.default_rng(0).random((5, 6, 7))
    result = solved(bands, Downsample(2), channel_axis=0, sigma=[1, 2, 3, 4, 5])
    np.testing.assert_allclose(result, bands.repeat(2, 1).repeat(2, 2), rtol=1e-5)


def test_a_kernel_that_does_not_add_up_to_one_keeps_its_meaning():
    kernel = [[0, 1, 0], [1, 12, 2], [0, 1, 0]]
    np.testing.assert_allclose(
        solved(Blur(kernel).forward(IMAGE), Mirrored(kernel), 60), IMAGE, atol=1e-3
    )


@pytest.mark.parametrize(
    "operator", [Blur.gaussian(0.5), Downsample(3), Mosaic("xtrans")], ids=repr
)
def test_tiles_join(operator):
    readings = operator.forward(np.tile(IMAGE, (2, 2, 1)))
    whole, tiled = (solved(readings, operator, 2, tile=side) for side in (None, 16))
    np.testing.assert_allclose(tiled, whole, atol=1e-6)


@pytest.mark.parametrize("operator", [None, Downsample(2), Mirrored([[1, 8, 1]])], ids=repr)
def test_at_strength_zero_the_readings_are_explained(operator):
    result = restore(IMAGE, operator, method=Landweber(shrink=0.5), sigma=0, strength=0)
    np.testing.assert_allclose(operator.forward(result) if operator else result, IMAGE, atol=1e-4)


def test_a_hot_pixel_is_missing_unless_it_is_kept_or_there_is_no_noise():
    image = IMAGE.copy()
    image[9, 9, 1] = 50
    assert solved(image, sigma=0.001)[9, 9, 1] == 0
    for options in ({"sigma": 0.001, "keep_defects": True}, {"sigma": 0}):
        assert solved(image, **options)[9, 9, 1] == pytest.approx(50)


@dataclass
class Own:
    forward: object
    adjoint: object


class Unreachable(Landweber):
    def prepare(self, *_):
        raise AssertionError("the work began")


def blur(mode):
    return lambda x: ndimage.convolve(x, [[0.2, 0.3, 0.5]], mode=mode)


def flipped(mode):
    return lambda y: ndimage.correlate(y, [[0.2, 0.3, 0.5]], mode=mode)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"operator": Own(blur("wrap"), blur("wrap"))}, "not the adjoint"),
        ({"operator": Own(blur("mirror"), flipped("mirror"))}, "not the adjoint"),
        ({"operator": Own(lambda x: 1.02 * x, lambda y: y)}, "not the adjoint"),
        ({"operator": Own(lambda x: x + 1, lambda y: y)}, "adjoint of a linear"),
        ({"operator": Own(lambda x: x[1:], lambda y: y)}, "shapes disagree"),
        ({"operator": Own(lambda x: x, lambda y: y.reshape(5, 5))}, "adjoint failed on .* shape"),
        ({"operator": Own(lambda x: x, np.ravel)}, "but an image is"),
        ({"operator": Own(lambda x: 0 * x, lambda y: 0 * y)}, "only zeros"),
        ({"operator": Own(np.fft.fft2, np.fft.ifft2)}, "real numbers, not complex"),
        ({"operator": np.ones((3, 3))}, r"Blur\(kernel\)"),
        ({"operator": Blur}, "operator must be an object"),
        ({"operator": Own(blur("wrap"), flipped("wrap")), "tile": 8}, "whole image"),
        ({"readings": np.ones(5)}, "rows, columns"),
        ({"readings": np.full((8, 8), np.nan)}, "no finite reading"),
        ({"channel_axis": 5, "readings": IMAGE}, "channel_axis"),
        ({"operator": Downsample(10**4)}, "the limit is"),
    ],
)
def test_a_bad_operator_is_named_before_any_work(arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        restore(**{"readings": IMAGE[..., 0], "method": Unreachable(), "sigma": 0} | arguments)
