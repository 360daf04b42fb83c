"""Point spread functions against optics' known results, and against the blur that made an image."""

import numpy as np
import pytest
from scipy import ndimage, special

from lpdip import demosaic, restore
from lpdip.operators import Blur

OPTICS = {"na": 1.4, "wavelength": 0.52, "index": 1.515, "voxel": (0.3, 0.1, 0.1)}


def spot(shape, centre, widths):
    """A Gaussian with a sum of about 1."""
    places = np.indices(shape)
    squares = sum(((p - c) / w) ** 2 for p, c, w in zip(places, centre, widths, strict=True))
    return np.exp(-squares / 2) / np.prod(np.sqrt(2 * np.pi) * np.array(widths))


def distance(kernel, widths):
    truth = spot(kernel.shape, np.array(kernel.shape) // 2, widths)
    return np.linalg.norm(kernel - truth) / np.linalg.norm(truth)


def test_a_small_aperture_gives_airys_pattern_across_and_a_sinc_along_the_axis():
    na, wavelength, step, pixel = 0.2, 0.5, 4, 0.25
    kernel = Blur.widefield(
        na=na, wavelength=wavelength, index=1, voxel=(step, pixel, pixel)
    ).kernel
    z, y, x = np.array(kernel.shape) // 2
    v = 2 * np.pi * na / wavelength * pixel * np.arange(1, 20)
    across, along = kernel[z, y, x + 1 : x + 20], kernel[z : z + 12, y, x]
    np.testing.assert_allclose(across / kernel.max(), (2 * special.j1(v) / v) ** 2, atol=0.02)
    sinc = np.sinc(na**2 / (2 * wavelength) * step * np.arange(12))
    np.testing.assert_allclose(along / kernel.max(), sinc**2, atol=0.02)


def test_every_plane_near_the_focus_of_a_widefield_microscope_holds_the_same_light():
    kernel = Blur.widefield(**OPTICS).kernel
    sums = kernel.sum(axis=(1, 2))[len(kernel) // 2 :]
    np.testing.assert_allclose(sums[:4], sums[0], rtol=0.03)
    assert kernel.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("shape", "widths"), [((200, 200), (1.2, 2)), ((36, 140, 140), (1.8, 1.2, 1.2))]
)
def test_points_give_their_blur_despite_a_slope_hot_pixels_saturation_and_a_galaxy(shape, widths):
    rng = np.random.default_rng(0)
    places = rng.uniform(0.15, 0.85, (16, len(shape))) * shape
    fluxes = [3e7, *rng.uniform(3e4, 2e5, 15)]
    scene = sum(f * spot(shape, place, widths) for f, place in zip(fluxes, places, strict=True))
    scene += 3e6 * spot(shape, np.array(shape) / 2, (5,) * len(shape)) / 4
    image = rng.poisson(scene + 500 + np.arange(shape[-1])).clip(max=65535)
    image.flat[rng.integers(image.size, size=40)] = 60000
    assert distance(Blur.from_points(image).kernel, widths) < 0.05


@pytest.mark.parametrize("kind", ["noise", "texture", "flat", "frames of stars"])
def test_an_image_with_no_points_is_refused(kind):
    noise = np.random.default_rng(0).normal(size=(9, 80, 80))
    images = {"noise": noise[0], "texture": ndimage.gaussian_filter(noise[0], 2)}
    images |= {
        "flat": np.ones((9, 9)),
        "frames of stars": noise + 1e4 * spot((80, 80), (40, 40), (2, 2)),
    }
    with pytest.raises(ValueError, match="no star or bead"):
        Blur.from_points(images[kind])


@pytest.mark.parametrize("shape", [(21, 21), (20, 24), (12, 20, 20)])
@pytest.mark.parametrize("fault", ["corner", "background"])
def test_an_unusable_kernel_is_refused_with_its_cause_and_can_be_put_right(shape, fault):
    widths = (1.5,) * len(shape)
    kernel = 1e5 * spot(shape, np.array(shape) // 2, widths)
    noisy = np.random.default_rng(0).normal(kernel + 100, 3)
    kernel = np.fft.ifftshift(kernel) if fault == "corner" else noisy
    with pytest.raises(ValueError, match=fault):
        restore(np.ones(shape), Blur(kernel), sigma=1)
    if len(shape) == 2:
        with pytest.raises(ValueError, match=fault):
            demosaic(np.ones(shape), "RGGB", sigma=1, blur=kernel)
    assert distance(Blur.measured(kernel).kernel, widths) < 0.03


def test_sound_kernels_are_left_alone():
    trail = np.outer(0.5 ** np.arange(9), 0.5 ** np.arange(9))
    cut_short, off_centre = spot((7, 7), (3, 3), (2, 2)), spot((15, 15), (3, 10), (1, 1))
    for kernel in (
        trail,
        cut_short,
        off_centre,
        np.ones((9, 9)),
        np.eye(9),
        Blur.widefield(**OPTICS).kernel,
    ):
        np.testing.assert_allclose(Blur.measured(kernel).kernel, kernel / kernel.sum())


@pytest.mark.parametrize("coarseness", [(0.5, 0.5), (1.5, 1), (0.3, 0.8)])
def test_a_kernel_of_another_voxel_size_is_resampled(coarseness):
    kernel = spot((60, 41), (30, 20), 2.5 / np.array(coarseness))
    assert distance(Blur.measured(kernel, coarseness).kernel, (2.5, 2.5)) < 0.03


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Blur.measured(np.eye(3), 3), "too coarse"),
        (lambda: Blur.measured(-np.eye(3)), "add up to -3"),
        (lambda: Blur.widefield(**OPTICS | {"index": 1.33}), "below the medium's"),
        (lambda: Blur.widefield(**OPTICS | {"wavelength": 520}), "micrometres"),
        (lambda: Blur.widefield(**OPTICS | {"voxel": (300, 100, 100)}), "micrometres"),
        (lambda: Blur.widefield(**OPTICS | {"voxel": (1, 1, 1, 1)}), "each of 3 axes"),
    ],
)
def test_mistakes_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
