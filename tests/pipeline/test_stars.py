import numpy as np
import pytest

from lpdip import CFA, Noise, Pretrained, demosaic, denoise, mosaic
from lpdip.methods.protocol import Observation
from lpdip.operators import Blur, Identity, Mosaic
from lpdip.operators.adapters import Slicewise
from lpdip.pipeline.repairs import repair
from lpdip.sensor import as_noise

QUICK = Pretrained(steps=0)
NOISE = Noise(1, 0.05)
RED, BLUE = (1, 0.7, 0.3), (0.4, 0.8, 1)


def star(shape, centre, peak, colour, width=1.3):
    rows, columns = np.indices(shape)
    squares = (rows - centre[0]) ** 2 + (columns - centre[1]) ** 2
    return peak * np.exp(-squares / (2 * width**2))[..., None] * colour


def conserved(estimate, raw, cfa, kernels, noise=NOISE):
    with kernels:
        tile = Observation(raw, Mosaic(CFA(cfa)), as_noise(noise, CFA(cfa)), 1).load(kernels)
        rgb = kernels.asarray(estimate.astype(np.float32))
        repair(rgb, tile, False)
        return kernels.to_host(rgb)


@pytest.mark.parametrize("cfa", ["RGGB", "CYGM", "xtrans"])
def test_a_faint_grey_estimate_gets_the_flux_and_colour_of_the_readings(cfa, kernels):
    truth, grey = (star((31, 33), (15.3, 16), 900, c, 1.6) for c in (RED, (0.6, 0.6, 0.6)))
    rgb = conserved(grey + 20, mosaic(truth + 20, cfa), cfa, kernels)
    np.testing.assert_allclose((rgb - 20).sum((0, 1)), truth.sum((0, 1)), rtol=0.03)


def test_a_colour_that_a_narrow_star_keeps_only_under_its_own_filter_is_given_back(kernels):
    truth = star((31, 33), (15.3, 16.4), 900, RED, 1.05)
    estimate = truth.copy()
    estimate[..., 0] *= 0.8 + 0.2 * CFA("RGGB").weights(truth.shape)[..., 0]
    rgb = conserved(estimate + 20, mosaic(truth + 20, "RGGB"), "RGGB", kernels)
    np.testing.assert_allclose((rgb - 20).sum((0, 1)), truth.sum((0, 1)), rtol=0.03)


def test_close_stars_each_keep_their_own_light(kernels):
    shape, centres = (25, 41), ((12, 14), (12.4, 25))
    truth = star(shape, centres[0], 4000, RED) + star(shape, centres[1], 1000, BLUE)
    grey = 0.8 * truth.mean(axis=2, keepdims=True).repeat(3, axis=2)
    rgb = conserved(grey, mosaic(truth, "RGGB"), "RGGB", kernels)
    for half in (np.s_[:, :20], np.s_[:, 20:]):
        np.testing.assert_allclose(rgb[half].sum((0, 1)), truth[half].sum((0, 1)), rtol=0.02)


def test_each_slice_of_a_volume_gets_its_own_stars_flux_and_no_ring_spans_two(kernels):
    centres = (12, 14), (22, 10), (13, 20)  # The second is too near the edge to be measured.
    truth = np.array([star((25, 31), centre, 900, (1,)) for centre in centres], np.float32)
    with kernels:
        tile = Observation(truth, Slicewise(Identity()), NOISE, 1).load(kernels)
        volume = kernels.asarray(0.7 * truth)
        repair(volume, tile, False)
        kept = kernels.to_host(volume).sum((1, 2, 3)) / truth.sum((1, 2, 3))
    np.testing.assert_allclose(kept, [1, 0.7, 1], atol=0.01)


def test_blurred_readings_are_no_measure_of_a_flux(kernels):
    truth = star((25, 25), (12, 12), 900, (1,)).astype(np.float32)
    with kernels:
        image = kernels.asarray(0.7 * truth)
        repair(image, Observation(truth, Blur.gaussian(1), NOISE, 1).load(kernels), True)
        np.testing.assert_array_equal(kernels.to_host(image), 0.7 * truth)


def test_the_repair_can_be_turned_off():
    truth = star((31, 31), (15, 15), 30, (1,))[..., 0]
    kept = [
        denoise(truth, method="tvp", sigma=5, correct=on)[9:22, 9:22].sum() for on in (True, False)
    ]
    assert abs(kept[0] - truth.sum()) < abs(kept[1] - truth.sum()) - 0.05 * truth.sum()


@pytest.mark.parametrize("shape", [(1, 1), (5, 40), (40, 40)])
def test_texture_and_small_tiles_are_left_alone(shape, kernels):
    texture = np.random.default_rng(0).uniform(0, 1000, (*shape, 3)).astype(np.float32)
    rgb = conserved(texture, mosaic(2 * texture, "RGGB"), "RGGB", kernels)
    np.testing.assert_array_equal(rgb, texture)


def test_a_star_of_one_pixel_does_not_take_the_colour_of_its_filter(kernels):
    truth = star((21, 21), (10, 10), 1000, (1, 1, 1), width=0.4)
    rgb = conserved(truth, mosaic(truth, "RGGB"), "RGGB", kernels)
    np.testing.assert_allclose(rgb, truth, atol=10)


def test_a_star_without_readings_or_noise_is_left_alone(kernels):
    truth = star((21, 21), (10, 10), 1000, RED)
    rgb = conserved(truth, np.full((21, 21), np.nan), "RGGB", kernels, Noise())
    np.testing.assert_allclose(rgb, truth, atol=1e-3)


@pytest.mark.parametrize("peak", [30, 300, 30_000])
def test_the_default_network_keeps_the_flux_of_stars_in_each_colour(peak):
    stars = np.tile(star((32, 32), (15.3, 16), peak, RED), (5, 5, 1))
    rgb = demosaic(mosaic(stars + 20, "RGGB", NOISE, rng=0), "RGGB", QUICK, NOISE)
    flux = (rgb - 20).reshape(5, 32, 5, 32, 3)[:, 9:23, :, 9:23].sum(axis=(0, 1, 2, 3))
    sky_noise = 4 * 7 * 5 * np.sqrt(NOISE.variance(20))
    np.testing.assert_allclose(flux, stars.sum((0, 1)), rtol=0.01, atol=2 * sky_noise)


def test_stars_across_the_edges_of_tiles_leave_no_seam():
    stars = sum(star((32, 400), (16, across), 300, RED) for across in range(20, 390, 15))
    raw = mosaic(stars + 20, "RGGB", NOISE, rng=0)
    whole, tiled = (demosaic(raw, "RGGB", QUICK, NOISE, tile=side) for side in (None, 104))
    np.testing.assert_allclose(tiled, whole, atol=0.003)
