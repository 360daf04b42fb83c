"""Undoing a blur, on frames that are cut from a larger scene which SciPy has blurred."""

import numpy as np
import pytest
from scipy import ndimage, optimize, signal
from skimage import data

from lpdip import CFA, Noise, RichardsonLucy, demosaic, mosaic, restore
from lpdip.methods.blurred.likelihood import Likelihood
from lpdip.observation import Tile
from lpdip.operators import Blur, Downsample

SHAKE = np.tril(np.triu(np.ones((10, 9)), -2), 0) * np.arange(1, 10)  # It is even and lopsided.
SHAKE /= SHAKE.sum()
SEEING = (1 + np.sum(np.square(np.mgrid[-8:9, -8:9] / 3.5), axis=0)) ** -3.0
SEEING /= SEEING.sum()
PHOTO = data.camera()[90:186, 190:286].astype(float)


def framed(scene, kernel):
    """The blurred frame, and the part of the scene that it shows."""
    blurred = signal.fftconvolve(scene, kernel, "valid")
    starts = [(side - 1) // 2 for side in kernel.shape]
    return blurred, scene[
        tuple(slice(s, s + n) for s, n in zip(starts, blurred.shape, strict=True))
    ]


def rms(a, b):
    return np.sqrt(np.mean(np.square(a - b)))


def stars(fluxes, shape=(112, 112)):
    scene = np.zeros(shape)
    for place, flux in zip([(30, 30), (32, 80), (80, 34), (78, 76)], fluxes, strict=False):
        scene[place] = flux
    return ndimage.gaussian_filter(scene, 0.8)


def test_the_data_step_finds_the_minimum_that_a_general_optimiser_does(kernels):
    rng, shape, kernel = np.random.default_rng(0), (8, 9), np.array([[1, 2, 0], [0, 3, 4]]) / 10
    y, prior = rng.poisson(3, (2, *shape)) + 0.0
    present, saturated = rng.random(shape) < 0.8, y >= 5
    gain, variance, rho, floor = 0.7, 0.3, rng.uniform(0.02, 0.2, shape), 1.0

    def objective(x):
        x = x.reshape(shape)
        v = ndimage.convolve(x, kernel, mode="wrap")
        v = np.where(saturated, np.minimum(v, y), v)
        misfit = v / gain - (y + variance / gain) / gain * np.log(gain * v + variance)
        return (present * misfit).sum() + (rho * (x - prior) ** 2).sum() / 2

    bounds = [(floor, None)] * y.size
    expected = optimize.minimize(objective, y.ravel() + floor, bounds=bounds, tol=1e-13).x

    def loaded(values, dtype=np.float32):
        return kernels.asarray(np.broadcast_to(values, shape)[..., None], dtype)

    read = map(loaded, (y * present, present, variance**0.5, gain))
    tile = Tile(*read, Blur(kernel), kernels, saturated=loaded(saturated, bool))
    found = Likelihood(tile, loaded(y), loaded(floor), 2, 0)(loaded(prior), loaded(rho), 0.1, 60)
    np.testing.assert_allclose(kernels.to_host(found).ravel(), expected, atol=5e-3)


@pytest.mark.parametrize(("method", "most"), [("pretrained", 0.35), ("tvp", 0.5), ("rl", 0.6)])
def test_a_photograph_is_sharpened_up_to_its_edges(method, most):
    blurred, truth = framed(PHOTO, SHAKE)
    result = restore(blurred.round().astype(np.uint8), Blur(SHAKE), method=method, sigma=0.5)
    assert rms(result, truth) < most * rms(blurred, truth)


@pytest.mark.parametrize("method", ["pretrained", "rl"])
@pytest.mark.parametrize("shift", [-128, -1000, 5000])
def test_signed_data_and_an_offset_do_as_well_as_light(method, shift):
    blurred, truth = framed(PHOTO, SHAKE)
    noisy = np.random.default_rng(0).normal(blurred + shift, 1)
    result = restore(noisy, Blur(SHAKE), method=method, sigma=1)
    assert rms(result - shift, truth) < 0.65 * rms(blurred, truth)


@pytest.mark.parametrize("method", ["pretrained", "rl"])
@pytest.mark.parametrize(
    ("sky", "slope", "subtracted"), [(500, 0, 0), (500, 0, 500), (300, 0.5, 0)]
)
def test_bright_stars_get_sharper_with_their_flux_and_no_rings(method, sky, slope, subtracted):
    fluxes, background = (1e6, 2e5, 5e4), sky + slope * np.arange(112)
    blurred, _ = framed(stars(fluxes) + background, SEEING)
    counts = np.random.default_rng(0).poisson(blurred) - subtracted
    noise = Noise(subtracted**0.5, 1)
    result = restore(counts, Blur(SEEING), method=method, sigma=noise)
    light = result + subtracted - background[8:-8]
    assert light.min() > -2 * sky**0.5
    assert light.max() > 2 * (blurred.max() - sky)
    for (y, x), flux in zip([(22, 22), (24, 72), (72, 26)], fluxes, strict=True):
        found = light[y - 10 : y + 11, x - 10 : x + 11].sum()
        assert abs(found - flux) < 0.02 * flux + 21 * sky**0.5  # The sky's own noise is in the sum.


@pytest.mark.parametrize("brightest", [4e6, 2e7])
@pytest.mark.parametrize("operator", [Blur(SEEING), Downsample(2)], ids=["blur", "reduction"])
def test_a_faint_star_survives_in_a_frame_with_very_bright_ones(operator, brightest):
    scene = 300 + stars((brightest, brightest, 0, 4000))
    if operator.kernel is None:
        light = scene.reshape(56, 2, 56, 2).mean(axis=(1, 3))
    else:
        light = ndimage.convolve(scene, SEEING)
    result = restore(np.random.default_rng(0).poisson(light), operator, sigma=Noise(0, 1))
    assert (result - 300)[73:84, 71:82].sum() == pytest.approx(4000, rel=0.25)


def test_a_kernel_that_is_a_little_too_wide_makes_no_spike_of_a_bright_star():
    narrower = (1 + np.sum(np.square(np.mgrid[-8:9, -8:9] / 3.1), axis=0)) ** -3.0
    blurred, truth = framed(stars([1e7]) + 400, narrower / narrower.sum())
    result = restore(np.random.default_rng(0).poisson(blurred), Blur(SEEING), sigma=Noise(0, 1))
    assert result.max() < 1.2 * truth.max()
    assert rms(result, truth) < 0.85 * rms(blurred, truth)


def test_colours_with_unlike_blacks_and_gains_keep_a_faint_star():
    blurred, _ = framed(stars((2e4, 0, 0, 1200)), SEEING)
    noisy = np.random.default_rng(0).normal(700 + np.dstack([blurred] * 3), 30)
    result = restore(noisy, Blur(SEEING), sigma=Noise(30, (0, 0, 30), offset=(0, 0, 700)))
    assert (result - 700)[70, 68].mean() > 2 * blurred[70, 68]


def test_an_empty_sky_grows_no_stars():
    counts = np.random.default_rng(0).poisson(300, (160, 160))
    result = restore(counts, Blur.gaussian(1.6), sigma=Noise(0, 1))[8:-8, 8:-8]
    assert result.max() < 300 + 2 * 300**0.5


def test_a_picture_that_was_denoised_first_still_gains():
    kernel = Blur.gaussian(1.2).kernel
    blurred, truth = framed(data.coffee()[100:210, 200:310] + 0.0, kernel[..., None])
    smooth = demosaic(mosaic(blurred, "RGGB", sigma=5, rng=0), "RGGB")
    assert rms(restore(smooth, Blur(kernel)), truth) < 0.9 * rms(smooth, truth)


@pytest.mark.parametrize("method", ["pretrained", "rl"])
def test_a_few_photons_keep_their_light_and_are_never_negative(method):
    blurred, truth = framed(stars((40, 100, 300, 900)), SEEING)
    counts = np.random.default_rng(0).poisson(blurred.clip(0))
    result = restore(counts, Blur(SEEING), method=method, sigma=Noise(0, 1))
    assert result.min() >= 0
    assert result.sum() == pytest.approx(counts.sum(), rel=0.03)
    assert rms(result, truth) < (1 if method == "rl" else 0.7) * rms(counts, truth)
    assert result[16:33, 64:81].sum() == pytest.approx(counts[16:33, 64:81].sum(), rel=0.1)


@pytest.mark.parametrize("method", ["pretrained", "rl"])
def test_a_saturated_star_gets_back_light_that_its_wings_tell_of(method):
    blurred, _ = framed(stars([2e5]) + 100, SEEING)
    counts = np.random.default_rng(0).poisson(blurred).clip(max=2500)
    result = restore(counts, Blur(SEEING), method=method, sigma=Noise(0, 1, limits=(-np.inf, 2500)))
    unaware = restore(counts, Blur(SEEING), method=method, sigma=Noise(0, 1))
    found, clipped = ((each - 100)[12:33, 12:33].sum() for each in (result, unaware))
    assert 1.1 * clipped < found < 1.02 * 2e5


@pytest.mark.parametrize(("method", "most"), [("pretrained", 0.5), ("rl", 0.6)])
def test_a_volume_is_deblurred_through_a_lopsided_kernel_as_deep_as_itself(method, most):
    rng, (z, y, x) = np.random.default_rng(0), np.mgrid[-6:6, -4:5, -4:4]
    kernel = np.exp(-(z**2) / 10 - ((y - z / 3) ** 2 + (x - 1) ** 2) / 3)
    scene = 5 + ndimage.gaussian_filter(2e4 * (rng.random((23, 40, 40)) < 0.002), 1)
    blurred, truth = framed(scene, kernel / kernel.sum())
    counts = rng.poisson(blurred)
    result = restore(counts, Blur(kernel / kernel.sum()), method=method, sigma=Noise(0, 1))
    assert rms(result, truth) < most * rms(counts, truth)


def test_a_blur_that_passes_a_broad_band_does_not_fill_a_smooth_body_with_noise():
    kernel = Blur.widefield(na=1.45, wavelength=0.46, index=1.515, voxel=(0.3, 0.13, 0.13)).kernel
    kernel = kernel[tuple(slice(n // 2 - 5, n // 2 + 6) for n in kernel.shape)]
    scene = 50 + ndimage.gaussian_filter(np.pad(np.full((8, 20, 20), 3000.0), 9), 1)
    blurred, truth = framed(scene, kernel / kernel.sum())
    counts = np.random.default_rng(0).poisson(blurred)
    result = restore(counts, Blur(kernel / kernel.sum()), sigma=Noise(0, 1))
    assert rms(result, truth) < 0.2 * rms(counts, truth)


def test_a_dense_body_of_few_photons_gets_no_structure_from_the_noise():
    kernel = Blur.widefield(na=1.4, wavelength=0.52, index=1.515, voxel=(0.3, 0.1, 0.1)).kernel
    kernel = kernel[tuple(slice(n // 2 - 6, n // 2 + 7) for n in kernel.shape)]
    scene = 0.2 + ndimage.gaussian_filter(np.pad(np.full((10, 28, 28), 12.0), 11), 0.7)
    blurred, truth = framed(scene, kernel / kernel.sum())
    counts = np.random.default_rng(0).poisson(blurred)
    result = restore(counts, Blur(kernel / kernel.sum()), sigma=Noise(0, 1))
    core = np.s_[7:13, 9:29, 9:29]
    assert rms(result[core], truth[core]) < 0.5 * rms(counts[core], truth[core])


@pytest.mark.parametrize("kernel", [np.array([[1.0, -1.0]]), -SHAKE], ids=["slope", "negative"])
def test_the_readings_of_a_signed_kernel_are_explained(kernel):
    readings = framed(PHOTO[:48, :48], kernel)[0]
    again = Blur(kernel).forward(restore(readings, Blur(kernel), sigma=0.5))
    assert rms(again[8:-8, 8:-8], readings[8:-8, 8:-8]) < 1


@pytest.mark.parametrize("method", ["pretrained", RichardsonLucy(10)], ids=["pretrained", "rl"])
def test_tiles_leave_no_seams(method):
    blurred, truth = framed(data.camera()[60:130, 100:340] + 0.0, SHAKE)
    noisy = np.random.default_rng(0).normal(blurred, 2)
    whole, tiled = (restore(noisy, Blur(SHAKE), method=method, sigma=2, tile=t) for t in (None, 80))
    assert rms(tiled, whole) < 0.3 * rms(whole, truth)


@pytest.mark.parametrize(
    "cfa",
    ["RGGB", "xtrans", CFA.random((56, 56), (1, 2, 1), rng=0)],
    ids=["bayer", "xtrans", "random"],
)
def test_one_solve_beats_demosaicing_and_then_deblurring(cfa):
    blurred, truth = framed(data.astronaut()[90:155, 190:254] + 0.0, SHAKE[..., None])
    raw = mosaic(blurred, cfa, sigma=2, rng=0)
    in_turn = restore(demosaic(raw, cfa, sigma=2), Blur(SHAKE), sigma=2)
    assert rms(demosaic(raw, cfa, sigma=2, blur=SHAKE), truth) < rms(in_turn, truth)


def test_the_acceleration_does_the_work_of_many_plain_steps():
    blurred, truth = framed(stars((1e4, 3e3, 1e3)), SEEING)
    plain = np.full_like(blurred, blurred.mean())
    for _ in range(100):
        ratio = blurred / signal.fftconvolve(plain, SEEING, "same").clip(1e-9)
        plain *= signal.fftconvolve(ratio, SEEING, "same").clip(0)
    errors = []

    def note(step):
        errors.append(rms(step.image().squeeze(), truth))

    restore(blurred.clip(0), Blur(SEEING), method=RichardsonLucy(20), sigma=0, callback=note)
    assert min(errors) < rms(plain, truth)


def test_richardson_lucy_stops_sooner_in_more_noise():
    blurred, counts = framed(PHOTO, SEEING)[0], []
    for photons in (0.1, 100):
        steps, readings = [], np.random.default_rng(0).poisson(photons * blurred)
        restore(readings, Blur(SEEING), method="rl", sigma=Noise(0, 1), callback=steps.append)
        counts.append(len(steps))
    assert 2 * counts[0] < counts[1] < 100


@pytest.mark.parametrize("method", ["pretrained", RichardsonLucy(5)], ids=["pretrained", "rl"])
def test_either_device_gives_the_same(method, device):
    blurred = framed(PHOTO[:25, :24], SHAKE)[0].astype(np.float32)
    here, there = (
        restore(blurred, Blur(SHAKE), method=method, sigma=2, device=d) for d in ("cpu", device)
    )
    np.testing.assert_allclose(there, here, atol=1)


@pytest.mark.parametrize("operator", [None, Downsample(2), Blur([[1, -1]])], ids=repr)
def test_richardson_lucy_refuses_what_is_no_blur_of_light(operator):
    with pytest.raises(ValueError, match="Richardson-Lucy"):
        restore(PHOTO, operator, method="rl", sigma=1)
