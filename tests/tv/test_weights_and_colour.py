"""`denoise_tvp` on real images: opponent colours, weights and missing pixels."""

import math

import numpy as np
import pytest
from scipy import fft

from lpdip import denoise_tvp
from lpdip.tv import ConvergenceWarning
from tests.reference import tv as reference
from tests.tv.examples import rms

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def holed(shape, dtype=np.float32):
    """A bright corner in noise, with a fifth of it missing."""
    rng = np.random.default_rng(0)
    image = (np.indices(shape).sum(axis=0) < sum(shape) / 2.5) + rng.normal(0, 0.15, shape)
    return np.where(rng.random(shape) < 0.2, np.nan, image).astype(dtype)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize(
    ("shape", "alphas", "colour", "p"),
    [
        ((30, 1), [0.4], False, 2),
        ((5, 6, 2), [0.4, 0.1], False, math.inf),
        ((5, 6, 3), [0.2, 0.4, 0.5], True, 1.5),
        ((3, 3, 4, 1), [0.4], False, 2),
    ],
)
def test_agrees_with_a_conic_solver(shape, alphas, colour, p, missing):
    cvxpy = pytest.importorskip("cvxpy")
    *sides, count = shape
    image, spacing = holed(shape, float), np.array([1, 0.7, 2][: len(sides)])
    image = image if missing else np.nan_to_num(image)
    given = np.random.default_rng(1).uniform(0.2, 5, sides)
    weights = (given[..., None] * np.isfinite(image)).reshape(-1, count)

    x = cvxpy.Variable(weights.shape)
    planes = x @ fft.dct(np.eye(count), norm="ortho") if colour else x
    misfit = x - np.nan_to_num(image).reshape(-1, count)
    objective = cvxpy.sum_squares(cvxpy.multiply(weights**0.5, misfit)) + sum(
        alpha * reference.conic_variation(planes[:, k], sides, p, 1 / spacing)
        for k, alpha in enumerate(alphas)
    )
    least, exact = reference.conic_minimum(objective), x.value
    options = {"channel_axis": -1, "colour": colour, "weights": given, "full_output": True}
    u, info = denoise_tvp(image, alphas, p, spacing, tol=2e-4, **options)
    x.value = u.reshape(-1, count)
    assert objective.value == pytest.approx(least, rel=1e-5)
    assert math.sqrt(np.average((x.value - exact) ** 2, weights=weights)) <= info.distance <= 2e-4
    assert missing or objective.value - least <= info.gap + 1e-9


def test_a_pair_of_alphas_is_for_luminance_and_chrominance(device):
    image = np.nan_to_num(holed((12, 11, 3)))
    u, info = denoise_tvp(image, (0.1, 0.4), channel_axis=2, device=device, full_output=True)
    planes = np.moveaxis(fft.dct(image, norm="ortho"), 2, 0)
    apart = [denoise_tvp(x, a, device="cpu") for x, a in zip(planes, (0.1, 0.4, 0.4), strict=True)]
    assert rms(u - fft.idct(np.dstack(apart), norm="ortho")) < 2 * info.tol
    assert (info.alpha, info.colour, u.dtype) == ((0.1, 0.4), True, np.float32)


def test_nan_a_mask_and_a_weight_of_zero_are_alike(kernels):
    image = holed((9, 10))
    gaps, expected = np.isnan(image), denoise_tvp(image, 0.2, device="cpu")
    junk = np.where(gaps, np.float32(1e30), image)
    assert np.array_equal(denoise_tvp(np.ma.masked_array(junk, gaps), 0.2, device="cpu"), expected)
    u = denoise_tvp(kernels.asarray(junk), 0.2, weights=~gaps)
    np.testing.assert_allclose(kernels.to_host(u), expected, atol=1e-3)


def test_equal_weights_only_divide_alpha():
    image = np.nan_to_num(holed((20, 30)))
    weighted = denoise_tvp(image, 1, weights=np.full(image.shape, 5))
    assert rms(weighted - denoise_tvp(image, 0.2)) < 3e-3


def test_the_extremes_of_alpha_keep_the_pixels_or_only_their_mean():
    image = holed((20, 30))
    kept = np.isfinite(image)
    inpainted = denoise_tvp(image, 0)
    assert np.isfinite(inpainted).all() and abs(inpainted - image)[kept].max() < 1e-6
    np.testing.assert_allclose(denoise_tvp(image, 1e300), image[kept].mean(), rtol=1e-6)
    assert np.array_equal(denoise_tvp([[3.0, np.nan], [3, 3]], 1), np.full((2, 2), 3))


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [(np.float32, 1, 1000), (np.float32, 1e-30, 0), (np.float32, 1e30, 0), (float, 1e200, 0)],
)
def test_units_do_not_matter(dtype, scale, offset):
    image = holed((20, 30), float)
    u = denoise_tvp((scale * image + offset).astype(dtype), scale * 0.2)
    assert u.dtype == dtype
    assert rms((u.astype(float) - offset) / scale - denoise_tvp(image, 0.2)) < 2e-3


def test_a_hot_pixel_does_not_loosen_the_rest():
    image = holed((40, 30))
    expected = denoise_tvp(image, 0.2)
    image[2, 2] = 1e6
    assert rms((denoise_tvp(image, 0.2) - expected)[20:][np.isfinite(image[20:])]) < 3e-3


def test_a_warm_start_saves_iterations():
    image, options = holed((20, 20, 3)), {"channel_axis": 2, "tol": 1e-3, "full_output": True}
    earlier = denoise_tvp(image, (0.2, 0.3), **options)[1]
    warm = denoise_tvp(image, (0.201, 0.3), start=earlier, **options)[1]
    assert warm.converged and warm.iterations < earlier.iterations


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="after 5 iterations"):
        assert not denoise_tvp(holed((20, 20)), 1, max_iter=5, full_output=True)[1].converged


@pytest.mark.parametrize("fill", [9.96921e36, -3.4e38])
def test_a_huge_fill_value_is_a_missing_pixel(fill):
    image = np.random.default_rng(0).normal(100, 10, (20, 24)).astype(np.float32)
    is_gap = np.arange(20)[:, None] < 3
    filled, missing = (np.where(is_gap, np.float32(value), image) for value in (fill, np.nan))
    np.testing.assert_array_equal(denoise_tvp(filled, 10), denoise_tvp(missing, 10))
