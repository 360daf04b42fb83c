"""Every operator against its adjoint and its norm, and each against an independent reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.transform import downscale_local_mean

from lpdip import CFA
from lpdip.operators import Blur, BlurredMosaic, Downsample, Identity, Mosaic
from lpdip.operators.own import Own


class Matrix:
    """A user's operator, from an image to a line of readings."""

    def __init__(self, rng, shape):
        self.shape, self.matrix = shape, rng.normal(size=(7, np.prod(shape)))

    def forward(self, image):
        return self.matrix @ image.ravel()

    def adjoint(self, readings):
        return (self.matrix.T @ readings).reshape(self.shape)


# A new operator needs one line here. Each is made from a generator and the image's shape.
OPERATORS = {
    "identity": lambda rng, shape: Identity(),
    "blur": lambda rng, shape: Blur(rng.normal(size=rng.choice([2, 3, 19], 2))),
    "blurred mosaic": lambda rng, shape: BlurredMosaic(
        rng.normal(size=(3, 4)), CFA(rng.normal(size=(2, 3, shape[2])))
    ),
    "downsample": lambda rng, shape: Downsample(int(rng.choice([1, 2, 3]))),
    "mosaic": lambda rng, shape: Mosaic(CFA(rng.normal(size=(*rng.integers(1, 5, 2), shape[2])))),
    "own": lambda rng, shape: Own.checked(Matrix(rng, shape), np.zeros(7)),
}
SIDES = st.sampled_from([6, 12, 42])


@pytest.mark.parametrize("name", OPERATORS)
@given(seed=st.integers(0, 2**32), shape=st.tuples(SIDES, SIDES, st.sampled_from([1, 4])))
def test_the_adjoint_is_the_adjoint_and_the_norm_a_bound(name, kernels, seed, shape):
    rng = np.random.default_rng(seed)
    operator = OPERATORS[name](rng, shape)
    x, y = (rng.normal(size=s).astype(np.float32) for s in (shape, operator.readings_shape(shape)))
    assert operator.image_shape(y.shape) == shape

    def applied(bind, values, like):
        out = kernels.asarray(np.full_like(like, np.nan))
        bind(kernels, out, kernels.asarray(values, np.float32))()
        return kernels.to_host(out).astype(float)

    ax, aty = applied(operator.bind_forward, x, y), applied(operator.bind_adjoint, y, x)
    assert np.vdot(ax, y) == pytest.approx(np.vdot(x, aty), abs=1e-5 * np.linalg.norm(ax))
    for _ in range(4):
        aty = applied(operator.bind_adjoint, ax / np.linalg.norm(ax), x)
        ax = applied(operator.bind_forward, aty / np.linalg.norm(aty), y)
    assert np.linalg.norm(ax) <= 1.00001 * operator.norm(kernels, shape)


@pytest.mark.parametrize("shape", [(1, 1), (2, 30), (25, 23, 3)])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (3, 19), (18, 2), (12, 15)])
def test_blur_is_scipys_convolution(shape, size):
    rng = np.random.default_rng(0)
    image, kernel = rng.random(shape), rng.random(size)
    padded = np.pad(np.atleast_3d(image), ((20, 20), (20, 20), (0, 0)), "symmetric")
    expected = ndimage.convolve(padded, kernel[..., None])[20:-20, 20:-20].reshape(shape)
    np.testing.assert_allclose(Blur(kernel).forward(image), expected, atol=1e-12)
    if shape[0] > size[0]:
        np.testing.assert_allclose(
            ndimage.convolve(image, kernel.reshape(*size, *shape[2:] and [1])), expected
        )


@pytest.mark.parametrize("size", [(3, 4, 5), (2, 1, 1), (19, 3, 16)])
def test_a_blur_of_volumes_is_scipys_convolution_and_has_its_adjoint(size, kernels):
    rng = np.random.default_rng(0)
    (x, y), kernel = rng.random((2, 4, 9, 7)), rng.random(size)
    blur, inside = Blur(kernel), (slice(20, -20),) * 3
    expected = ndimage.convolve(np.pad(x, 20, "symmetric"), kernel)[inside]
    forward, adjoint = blur.forward(kernels.asarray(x)), blur.adjoint(kernels.asarray(y))
    np.testing.assert_allclose(kernels.to_host(forward), expected)
    assert np.vdot(x, kernels.to_host(adjoint)) == pytest.approx(np.vdot(expected, y))
    assert np.linalg.norm(expected) <= blur.norm(kernels, (4, 9, 7, 1)) * np.linalg.norm(x)


def test_a_gaussian_is_one_separable_term_of_norm_one(kernels):
    blur, image = Blur.gaussian(2), np.random.default_rng(0).random((20, 30), np.float32)
    np.testing.assert_allclose(blur.forward(image), ndimage.gaussian_filter(image, 2), atol=1e-6)
    assert len(blur._terms) == 1
    assert blur.norm(kernels, (20, 30, 1)) == pytest.approx(1)


def test_downsample_is_the_mean_of_each_block():
    image = np.random.default_rng(0).random((6, 9, 2))
    np.testing.assert_allclose(Downsample(3).forward(image), downscale_local_mean(image, (3, 3, 1)))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Blur([1, 2, 1]), "Blur.gaussian"),
        (lambda: Blur(np.zeros((3, 3))), "all zeros"),
        (lambda: Blur([[1, np.nan]]), "kernel holds nan"),
        (lambda: Blur(np.ones((3, 300))), "at most 255"),
        (lambda: Blur.gaussian(1e9), "at most 31"),
        (lambda: Downsample(1.5), "whole number"),
        (lambda: Downsample(2).forward(np.ones((3, 4))), "sides that 2 divides"),
        (lambda: Mosaic("RGGB").forward(np.ones((2, 2, 4))), "3 bands, not 4"),
    ],
)
def test_bad_operators_are_refused(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()
