import numpy as np
import pytest
from scipy import fft, ndimage
from skimage import data

from lpdip import CFA, Noise, TVp, demosaic, denoise, denoise_tvp, mosaic, restore
from lpdip.metrics import cpsnr
from lpdip.operators import Blur, Downsample, Identity, Mosaic, Operator
from lpdip.tv import ConvergenceWarning
from tests.reference import tv as reference
from tests.reference.blur import Mirrored

pytestmark = pytest.mark.filterwarnings("error::lpdip.tv.ConvergenceWarning")

PHOTOGRAPH = data.astronaut()[100:164, 180:244] / np.float32(255)
STAINS = np.dstack([PHOTOGRAPH[..., 0], PHOTOGRAPH[::-1, :, 1], PHOTOGRAPH[..., 2].T[:, ::-1]])
KERNEL = np.array([[1, 3, 0], [2, 6, 1]]) / 5  # uneven, and brightening
POLARISERS = np.array([[[1, 1, 0], [1, 0, 1]], [[1, 0, -1], [1, -1, 0]]]) / 2
RGB_IR = np.array([[[1, 0, 0, 1], [0, 1, 0, 1]], [[0, 0, 0, 1], [0, 0, 1, 1]]])


class Projections:
    """Fewer readings than pixels, each of the whole image."""

    matrix = np.random.default_rng(0).normal(size=(24, 36))

    def forward(self, image):
        return self.matrix @ image.ravel()

    def adjoint(self, readings):
        return (self.matrix.T @ readings).reshape(6, 6)


def blurred(image):
    return ndimage.convolve(image, KERNEL[..., None], mode="reflect")


def binned(image):
    return image.reshape(3, 2, 3, 2, -1).mean(axis=(1, 3))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("operator", "forward", "bands", "p"),
    [
        (Identity(), np.copy, 3, 2),
        (Mirrored(KERNEL), blurred, 1, 1.5),
        (Mirrored(KERNEL), blurred, 3, 1),
        (Downsample(2), binned, 3, 2),
        (Projections(), Projections().forward, 1, 2),
        (Mosaic("xtrans"), lambda image: mosaic(image, "xtrans"), 3, 1.5),
        (Mosaic(RGB_IR), lambda image: (image * np.tile(RGB_IR, (3, 3, 1))).sum(axis=2), 4, 2),
    ],
)
def test_it_finds_the_stated_minimum(operator, forward, bands, p):
    cvxpy = pytest.importorskip("cvxpy")
    rng, alphas = np.random.default_rng(0), [0.7] + [1.1] * (bands - 1)
    clean = PHOTOGRAPH[:6, :6, [0, 1, 2, 0][:bands]].astype(float)
    matrix = np.transpose([forward(e.reshape(clean.shape)).ravel() for e in np.eye(clean.size)])
    readings = forward(clean)
    sigma = np.full(readings.shape[:2], 0.05)
    if sigma.ndim == 2:
        sigma = sigma * rng.uniform(0.5, 2, sigma.shape)
    readings = readings + rng.normal(0, 0.05, readings.shape)
    readings[rng.random(readings.shape) < 0.2] = np.nan
    kept = np.isfinite(readings).ravel()
    scales = np.broadcast_to(sigma.T, readings.T.shape).T.ravel() ** -0.5

    x = cvxpy.Variable((36, bands))
    misfit = matrix[kept] @ cvxpy.vec(x, "C") - readings.ravel()[kept]
    planes = x @ fft.dct(np.eye(bands), norm="ortho")
    objective = cvxpy.sum_squares(cvxpy.multiply(scales[kept], misfit)) + sum(
        alpha * reference.conic_variation(planes[:, k], (6, 6), p, [1, 1])
        for k, alpha in enumerate(alphas)
    )
    least = reference.conic_minimum(objective)
    method = TVp(0.7, 1.1, p, tol=2e-5, recolour=False)
    axis = -1 if readings.ndim == 3 else None
    sigma = sigma if sigma.ndim == 2 else 0.05
    found = restore(readings, operator, method=method, sigma=sigma, channel_axis=axis)
    x.value = found.reshape(36, bands)
    assert objective.value == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("sigma", [0, 0.004, 0.06])
@pytest.mark.parametrize("operator", [Identity(), Blur.gaussian(1.2), Downsample(2)], ids=repr)
def test_the_chosen_weights_are_near_the_best(operator, sigma):
    rng, clean = np.random.default_rng(0), PHOTOGRAPH[..., 1]
    readings = operator.forward(clean)
    readings += rng.normal(0, sigma, readings.shape)
    if isinstance(operator, Identity):
        readings[rng.random(clean.shape) < 0.3] = np.nan
    noise = max(sigma, 1e-3)
    tried = [restore(readings, operator, method=TVp(a), sigma=noise) for a in 2.0 ** np.r_[-4:2]]
    best = max(cpsnr(image, clean) for image in tried)
    assert cpsnr(restore(readings, operator, method="tvp", sigma=sigma), clean) > best - 0.4


def test_inpainting_without_noise_keeps_the_readings_and_crosses_a_wide_hole():
    image = np.tile(np.repeat([0.2, 0.9], 32), (96, 1))
    holed = image.copy()
    holed[40:56, 4:60] = np.nan
    found = restore(holed, method="tvp", sigma=0)
    np.testing.assert_allclose(found[:40], image[:40], atol=1e-6)
    assert abs(found - image).mean() < 0.002


@pytest.mark.parametrize(("operator", "method"), [(Identity(), TVp(2)), (Blur.gaussian(1), "tvp")])
def test_photon_counts_keep_their_level(operator, method):
    counts = np.random.default_rng(0).poisson(np.tile(np.repeat([2, 40], 48), (96, 1)))
    found = restore(counts, operator, method=method, sigma=Noise(0, 1))
    for side in (np.s_[:, :40], np.s_[:, -40:]):
        assert found[side].mean() == pytest.approx(counts[side].mean(), rel=0.02)
        assert found[side].std() < 0.6 * counts[side].std()


def test_flat_regions_are_smoothed_more_than_a_photograph_would_be():
    """The step then loses a little contrast, as any does under TV, but far more noise."""
    clean = np.tile(np.repeat([2, 40], 48), (96, 1))
    counts = np.random.default_rng(0).poisson(clean)
    chosen, usual = (denoise(counts, method=m, sigma=Noise(0, 1)) for m in ("tvp", TVp(2)))
    assert (chosen - clean).std() < 0.7 * (usual - clean).std()
    assert chosen[:, :40].mean() == pytest.approx(counts[:, :40].mean(), abs=0.002 * (40 - 2))


@pytest.mark.parametrize("noise", [Noise(0.05), Noise(0.01, 0.01)], ids=["even", "shot"])
@pytest.mark.parametrize(
    "clean", [PHOTOGRAPH[..., 1], PHOTOGRAPH, STAINS], ids=["1", "3", "stains"]
)
def test_a_plain_image_is_denoised_as_by_denoise_tvp(clean, noise):
    noisy = np.float32(np.random.default_rng(0).normal(clean, noise.variance(clean) ** 0.5))
    axis = -1 if clean.ndim == 3 else None
    found = denoise(noisy, method="tvp", sigma=noise, correct=False)
    direct = denoise_tvp(noisy, sigma=noise, channel_axis=axis)
    assert cpsnr(found, clean) == pytest.approx(cpsnr(direct, clean), abs=0.03)
    assert cpsnr(found, direct) > 50


def test_slices_help_each_other_only_as_far_as_they_are_alike():
    rng, grey = np.random.default_rng(0), PHOTOGRAPH[:48, :48, 1]
    still, unrelated = [grey] * 4, [grey, 1 - grey.T, grey[::-1], 1 - grey[:, ::-1]]
    for clean, least_gain in (np.array(still), 1.5), (np.array(unrelated), -0.05):
        noisy = rng.normal(clean, 0.1)
        together, apart = (
            cpsnr(denoise(noisy, method="tvp", sigma=0.1, spacing=spacing), clean)
            for spacing in (None, (1, 1))
        )
        assert together > apart + least_gain


class AxialBlur(Operator):
    """A kernel of 3×3×3, with zeros beyond the volume, which makes it its own adjoint."""

    axes, reach, depth_reach = 3, 1, 1

    def bind_forward(self, kernels, out, image):
        return lambda: ndimage.uniform_filter(image, (3, 3, 3, 1), out, "constant")

    bind_adjoint = bind_forward


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("operator", [Identity(), AxialBlur()], ids=["plain", "blurred"])
def test_it_finds_the_stated_minimum_in_a_volume(operator):
    cvxpy = pytest.importorskip("cvxpy")
    shape, rng = (3, 4, 5), np.random.default_rng(0)
    forward = np.copy if operator.pointwise else operator.forward
    matrix = np.transpose([forward(e.reshape(shape)).ravel() for e in np.eye(60)])
    readings = forward(rng.random(shape)) + rng.normal(0, 0.05, shape)
    x = cvxpy.Variable(60)
    variation = reference.conic_variation(x, shape, 2, [0.4, 1, 1])
    objective = cvxpy.sum_squares(matrix @ x - readings.ravel()) / 0.05 + 0.3 * variation
    least = reference.conic_minimum(objective)
    options = {"sigma": 0.05, "spacing": (0.5, 0.2, 0.2), "correct": False}
    x.value = restore(readings, operator, method=TVp(0.3, tol=2e-5), **options).ravel()
    assert objective.value == pytest.approx(least, rel=1e-4)


def test_the_weights_for_a_blurred_volume_are_near_the_best():
    rng = np.random.default_rng(0)
    clean = 0.2 + 0.6 * (ndimage.gaussian_filter(rng.normal(size=(16, 24, 24)), 2) > 0)
    readings = rng.normal(AxialBlur().forward(clean), 0.03)
    methods = "tvp", *map(TVp, 2.0 ** np.r_[-4:0])
    scores = [cpsnr(restore(readings, AxialBlur(), method=m, sigma=0.03), clean) for m in methods]
    assert scores[0] > max(scores) - 0.4 > cpsnr(readings, clean) + 3


@pytest.mark.parametrize("operator", [Identity(), AxialBlur()], ids=["plain", "blurred"])
def test_a_volumes_tiles_equal_the_whole(operator):
    """It is cut in depth too, while 64 of its slices are one tile."""
    clean = np.linspace(0, 1, 100)[:, None, None] * np.ones((6, 70))
    exact = clean if operator.pointwise else operator.forward(clean)
    readings = np.random.default_rng(0).normal(exact, 0.05)
    options = {"method": TVp(0.3), "sigma": 0.05, "spacing": (1, 1, 1), "correct": False}
    tiled = restore(readings, operator, tile=24, **options)
    middle = restore(readings[20:84], operator, **options)
    assert abs(tiled[36:68] - middle[16:48]).max() < 0.01


@pytest.mark.parametrize("operator", [Identity(), Blur.gaussian(1)], ids=repr)
def test_bright_stars_do_not_weaken_the_smoothing_of_the_sky(operator):
    scene = np.full((64, 96), 100.0)
    scene[8::16, 56::16] = 1e6
    counts = np.random.default_rng(0).poisson(operator.forward(ndimage.gaussian_filter(scene, 1)))
    found = restore(counts, operator, method="tvp", sigma=Noise(0, 1))
    assert found[:, :40].std() < 2 and found.sum() == pytest.approx(counts.sum(), rel=0.01)


@pytest.mark.parametrize(
    "responses", [POLARISERS, RGB_IR, np.eye(16).reshape(4, 4, 16)], ids=["Stokes", "IR", "16"]
)
def test_any_bands_are_restored(responses):
    bands, shade = responses.shape[2], PHOTOGRAPH[:40, :40, 1:2]
    colour = [1, 0.3, -0.2] if responses is POLARISERS else 0.7 + 0.2 * np.sin(np.arange(bands) / 3)
    raw = mosaic(shade * colour, CFA(responses), 0.01, rng=0)
    assert cpsnr(demosaic(raw, CFA(responses), "tvp", 0.01), shade * colour) > 30


@pytest.mark.parametrize("operator", [Mosaic("RGGB"), Mirrored.gaussian(1)], ids=repr)
def test_too_few_steps_warn(operator):
    steps, readings = [], operator.forward(PHOTOGRAPH)
    with pytest.warns(ConvergenceWarning, match="Raise steps"):
        restore(readings, operator, method=TVp(steps=5), sigma=0.01, callback=steps.append)
    restore(readings, operator, method=TVp(0.2, p=2, steps=300), sigma=0.01, callback=steps.append)
    assert [step.step for step in steps if step.step == step.total] == [5, 300]


@pytest.mark.parametrize("cfa", [*CFA.NAMES, "CYGM", CFA.random((64, 64), rng=0)])
def test_every_array_is_restored(cfa):
    colour = np.ones((64, 64, 3)) * [0.7, 0.4, 0.2]
    assert abs(demosaic(mosaic(colour, cfa), cfa, "tvp", 0) - colour)[8:-8, 8:-8].max() < 0.01
    raw = mosaic(PHOTOGRAPH, cfa, 0.05, rng=0)  # noise alone gives 26 dB
    assert cpsnr(demosaic(raw, cfa, "tvp", 0.05), PHOTOGRAPH) > 26


@pytest.mark.cuda
@pytest.mark.parametrize("operator", [Mosaic("RGGB"), Identity(), Blur(KERNEL)], ids=repr)
def test_a_gpu_agrees_with_the_cpu(operator):
    readings = operator.forward(PHOTOGRAPH[:13, :10])
    readings[3, 4] = np.nan
    options = {"method": TVp(p=2, tol=0.05), "sigma": Noise(0.03, 0.001)}
    cpu, gpu = (restore(readings, operator, device=d, **options) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu, cpu, atol=1e-3)


@pytest.mark.parametrize("operator", [Mosaic("xtrans"), Mirrored.gaussian(1)], ids=repr)
def test_tiles_equal_the_whole(operator):
    ramp = np.linspace(0.1, 0.9, 300)[:, None] * np.ones((40, 1, 3))
    readings = operator.forward(ramp)
    readings += np.random.default_rng(0).normal(0, 0.05, readings.shape)
    whole, tiled = (
        restore(readings, operator, method="tvp", sigma=0.05, tile=side) for side in (None, 50)
    )
    np.testing.assert_allclose(tiled, whole, atol=1e-4)


def test_a_star_far_above_white_keeps_its_colour():
    y, x = np.mgrid[-150:150, -150:150]
    star = 6e4 * np.exp(-((y - 0.3) ** 2 + (x + 0.4) ** 2) / 8)[..., None] * [0.7, 1, 0.5]
    noise = Noise(20, 2)
    rgb = demosaic(mosaic(200 + star, "RGGB", noise, rng=0), "RGGB", TVp(p=2), noise)
    flux = (rgb - 200)[135:165, 135:165].sum(axis=(0, 1))
    np.testing.assert_allclose(flux, star.sum(axis=(0, 1)), rtol=0.06)


def test_readings_without_noise_are_kept():
    raw = mosaic(PHOTOGRAPH, "RGGB")
    np.testing.assert_allclose(mosaic(demosaic(raw, "RGGB", "tvp", 0), "RGGB"), raw, atol=1e-3)


def test_shot_noise_does_not_darken_a_sky():
    raw = np.random.default_rng(0).poisson(5, (128, 128))
    sky = demosaic(raw, "RGGB", "tvp", Noise(0, 1)).mean(axis=(0, 1))
    means = raw[::2, ::2].mean(), raw[1::2, 1::2].mean()
    np.testing.assert_allclose(sky[::2], means, rtol=0.008)


def test_shot_noise_keeps_its_mean_at_both_ends():
    ramp = np.linspace(1, 30, 96)[:, None] * np.ones((96, 1, 3))
    raw = np.random.default_rng(0).poisson(mosaic(ramp, "RGGB"))
    error = demosaic(raw, "RGGB", "tvp", Noise(0, 1)) - ramp
    for end in (np.s_[:, :16], np.s_[:, -16:]):
        assert abs(error[end].mean()) < 0.05 * ramp[end].mean()
        assert error[end].var() < ramp[end].mean() / 4


def test_a_hot_pixel_and_a_hole_stay_local():
    raw = mosaic(PHOTOGRAPH, "RGGB", 0.02, rng=0)
    before = demosaic(raw, "RGGB", "tvp", 0.02)
    raw[10, 10], raw[8:14, 20:26] = 1000, np.nan
    after = demosaic(raw, "RGGB", "tvp", 0.02)
    assert np.isfinite(after).all()
    assert abs(after - before)[24:].max() < 0.02


@pytest.mark.parametrize("shape", [(2, 2), (5, 7), (2, 200), (200, 2)])
def test_small_mosaics_work(shape):
    np.testing.assert_allclose(demosaic(np.full(shape, 0.5), "RGGB", "tvp", 0), 0.5, atol=1e-3)


@pytest.mark.parametrize("noise", [Noise(0), Noise(0.1), Noise(0, 0.01)], ids=repr)
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 3), (5, 7, 2), (2, 1, 1, 1), (3, 4, 4, 3)])
def test_small_flat_images_and_volumes_stay(shape, noise):
    flat, spacing = np.full(shape, 0.5), (2, 1, 1)[4 - len(shape) :]
    found = denoise(flat, method="tvp", sigma=noise, channel_axis=-1, spacing=spacing)
    np.testing.assert_allclose(found, 0.5, atol=1e-3)


@pytest.mark.parametrize("noise", [Noise(0.05), Noise(0, 0.01)], ids=repr)
def test_a_frame_that_is_mostly_missing_is_denoised_where_it_is_not(noise):
    readings = np.full((380, 380), np.nan, np.float32)
    readings[:20, :20] = np.random.default_rng(0).normal(0.25, 0.05, (20, 20))
    found = denoise(readings, method=TVp(tol=0.05), sigma=noise, tile=190)
    assert np.isfinite(found).all() and found[:20, :20].std() < 0.025


@pytest.mark.parametrize(
    "setting", [{"luminance": 0}, {"chrominance": np.nan}, {"p": 0.5}, {"steps": 0}, {"tol": 0}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must"):
        TVp(**setting)
