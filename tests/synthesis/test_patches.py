import numpy as np
import pytest
from scipy import ndimage

from lpdip import CFA
from lpdip.sensor.sites import SITE, site_table
from lpdip.synthesis import patches, sensing
from lpdip.synthesis.atlas import Atlas
from lpdip.synthesis.drawings import drawing
from lpdip.synthesis.plain import PlainImages
from lpdip.synthesis.scenes import Scenes
from lpdip.synthesis.sensors import Sensors, general_arrays

SIDE = 16
PHOTOGRAPH = np.random.default_rng(0).random((40, 33, 3)).astype(np.float32)


def scenes(*arrays, photograph=PHOTOGRAPH):
    return Scenes([photograph], 1, Sensors(arrays, [1] * len(arrays)), SIDE)


def made(kernels, recipes, *arrays, photograph=PHOTOGRAPH, plain=None):
    """The truth and the sites of each recipe's patch. Those of `plain` images come in threes."""
    grains = Atlas(kernels, plain.grains if plain else [np.zeros((1, 1, 3))], np.float32)
    readings = 3 if plain else 1
    photographs = Atlas(kernels, [photograph], np.float32)
    tables = Atlas(kernels, [site_table(cfa, 1, 1) for cfa in arrays], np.float32)
    shape, table = (len(recipes), SIDE, SIDE), kernels.asarray(recipes.view(np.float32))
    truth = kernels.xp.empty((*shape, 3), "float32")
    sites = kernels.xp.empty((*shape, readings, SITE), "float32")
    tolerance, emphasis = kernels.xp.empty((2, *shape), "float32")
    patches.bind_render(kernels, truth, emphasis, table, photographs, 7)()
    sensing.bind_sense(kernels, sites, tolerance, truth, table, tables, grains, 7)()
    sites = kernels.to_host(sites)
    return kernels.to_host(truth), sites if plain else sites[..., 0, :]


def test_plain_patches_are_turned_crops_read_with_red_at_the_top_left(kernels):
    cfa = CFA("GBRG")
    recipes = scenes(cfa).unchanged(24, np.random.default_rng(0))
    recipes["frame"] = 0, 0, SIDE, SIDE
    truth, sites = made(kernels, recipes, cfa)
    crops = np.lib.stride_tricks.sliding_window_view(PHOTOGRAPH, (SIDE, SIDE, 3))
    for patch in truth:
        views = [np.rot90(side, turn) for side in (patch, patch[::-1]) for turn in range(4)]
        assert any((crops == view).all(axis=(3, 4, 5)).any() for view in views)
    assert (sites[..., 1:4] == CFA("RGGB").weights((SIDE, SIDE))).all()
    np.testing.assert_array_equal(sites[..., 0], (truth * sites[..., 1:4]).sum(-1))


@pytest.mark.parametrize("gain", [0, 0.005, 1])
def test_the_noise_is_what_the_network_is_told(kernels, gain):
    cfa, flat = CFA("RGWB"), np.full((32, 32, 3), 0.5, np.float32)
    recipes = scenes(cfa, photograph=flat).unchanged(64, np.random.default_rng(0))
    recipes["frame"], recipes["sigma"], recipes["gain"] = (0, 0, SIDE, SIDE), 0.03, gain
    recipes["colour_sigma"] = 0.04, 0, 0
    _, sites = made(kernels, recipes, cfa, photograph=flat)
    signal = 0.5 * sites[..., 1:4].sum(-1)
    np.testing.assert_allclose(sites[..., 4], np.where(sites[..., 1], 0.05, 0.03), rtol=1e-5)
    np.testing.assert_allclose(sites[..., 5], gain, rtol=1e-5)
    scores = (sites[..., 0] - signal) / np.sqrt(sites[..., 4] ** 2 + gain * signal)
    assert abs(scores.mean()) < 0.03
    assert scores.std() == pytest.approx(1, abs=0.03)


def test_a_wave_covers_its_duty_with_pure_layers_between_its_edges(kernels):
    cfa = CFA("RGGB")
    recipes = scenes(cfa).unchanged(1, np.random.default_rng(0))
    recipes["layers"]["colour"] = 0
    recipes["layers"]["colour"][0, 1, :, 3] = 1
    recipes["waves"][0] = [((0, 1 / 8, 0, 0, 0, 0), 0.5, 1, 0), ((0,) * 6, 1, 1, 0)]
    truth, _ = made(kernels, recipes, cfa)
    np.testing.assert_allclose(truth[0, 3, :8, 0], [0.5, 1, 1, 1, 0.5, 0, 0, 0], atol=1e-5)


def test_varied_patches_cover_what_sensors_give(kernels):
    arrays, _ = general_arrays(np.random.default_rng(0))
    recipes = scenes(*arrays).varied(400, np.random.default_rng(0))
    truth, sites = made(kernels, recipes, *arrays)
    assert np.isfinite(sites).all()
    noise = sites[..., 4:6].max(axis=(1, 2))
    assert (noise.sum(axis=1) == 0).any() and (noise > 0.08).any(axis=0).all()
    assert (truth.max(axis=(1, 2, 3)) > 1000 * np.quantile(abs(truth), 0.1, axis=(1, 2, 3))).any()
    assert (truth < 0).any() and not sites[..., 1:4].any(axis=3).all()
    assert CFA("lukac") not in arrays and CFA("hirakawa-b") not in arrays


def test_plain_images_have_the_noise_and_the_coverage_that_the_network_is_told(kernels):
    cfa, flat, rng = CFA("RGGB"), np.full((32, 32, 3), 0.5, np.float32), np.random.default_rng(0)
    plain, recipes = PlainImages(1, 4, rng), scenes(cfa, photograph=flat).unchanged(120, rng)
    recipes["frame"], recipes["sigma"] = (0, 0, SIDE, SIDE), 0.1
    kinds = np.repeat(["grey", "colour", "grainy colour", "merged"], 30)
    plain.convert(recipes, kinds, rng)
    _, sites = made(kernels, recipes, cfa, photograph=flat, plain=plain)
    np.testing.assert_allclose(sites[..., 6].sum(-1), 1, rtol=1e-5)
    for kind, readings in (("grey", 1), ("colour", 3), ("grainy colour", 3), ("merged", None)):
        own = sites[kinds == kind]
        read = own[own[..., 6] > 0]
        assert ((read[:, 0] - 0.5) / read[:, 4]).std() == pytest.approx(1, abs=0.06)
        assert not readings or len(read) == readings * 30 * SIDE**2
    merged, frames = sites[kinds == "merged"], recipes["merged"][kinds == "merged"]
    counts = merged[..., 6] * frames[:, None, None, None]
    np.testing.assert_allclose(counts, counts.round(), atol=1e-4)
    np.testing.assert_allclose(merged[..., 6].mean(axis=(0, 1, 2)), [0.25, 0.5, 0.25], atol=0.02)


def test_sources_have_the_flux_the_width_and_the_density_of_their_recipe(kernels):
    cfa, black = CFA("RGGB"), np.zeros((32, 32, 3), np.float32)
    recipes = scenes(cfa, photograph=black).unchanged(64, np.random.default_rng(0))
    recipes["sources"] = ((2, 1, 0.5), 1.2, 8, 0.5, 0, 0)
    truth, _ = made(kernels, recipes, cfa, photograph=black)
    flux_per_pixel = 2 * np.pi * 1.2**2 * 0.5 / 8**2
    np.testing.assert_allclose(truth.mean((0, 1, 2)) / flux_per_pixel, (2, 1, 0.5), rtol=0.15)
    green = truth[..., 1]
    is_peak = (green == ndimage.maximum_filter(green, (1, 3, 3)))[:, 1:-1, 1:-1]
    assert np.median(green[:, 1:-1, 1:-1][is_peak & (green[:, 1:-1, 1:-1] > 0.1)]) == pytest.approx(
        0.95, abs=0.05
    )


def test_holes_lost_exposure_and_untold_noise_are_where_the_recipe_puts_them(kernels):
    cfa, flat = CFA("RGGB"), np.full((32, 32, 3), 0.5, np.float32)
    recipes = scenes(cfa, photograph=flat).unchanged(48, np.random.default_rng(0))
    recipes["frame"], recipes["sigma"], recipes["untold"] = (0, 0, SIDE, SIDE), 0.1, 0.15
    recipes["hole"], recipes["overlap"] = (4, 6, 2.5, 3.5), (1, 0, -9.5, 0.75)
    _, sites = made(kernels, recipes, cfa, photograph=flat)
    rows, columns = np.indices((SIDE, SIDE))
    is_read = np.hypot((rows - 4) / 2.5, (columns - 6) / 3.5) >= 1
    assert (sites[..., 1:4].any(axis=3) == is_read).all()
    np.testing.assert_allclose(sites[0, ..., 4], is_read * np.where(rows > 9, 0.2, 0.1), rtol=1e-5)
    read = sites[:, is_read]
    assert ((read[..., 0] - 0.5) / read[..., 4]).std() == pytest.approx(1.15, abs=0.03)


def test_drawings_reach_plain_patches_sharp_to_the_pixel():
    rng, cfa = np.random.default_rng(0), CFA("RGGB")
    drawings = [drawing(rng) for _ in range(100)]
    assert all(0 <= each.min() <= each.max() <= 1 for each in drawings)
    steps = [abs(np.diff(each, axis=1)).mean() / max(np.ptp(each), 0.1) for each in drawings]
    assert max(steps) > 0.99  # a checkerboard of single pixels
    source = Scenes([PHOTOGRAPH, *drawings], 1, Sensors([cfa], [1]), SIDE, len(drawings))
    recipes = source.varied(12000, rng, PlainImages(1, 3, rng))
    drawn = recipes[recipes["layers"]["photograph"][:, 0] > 0]
    warps = drawn["layers"]["warp"][:, 0]
    assert 300 < len(drawn) < 550 and not drawn["anchored"].any()
    assert (warps == warps.round()).all(axis=(1, 2)).mean() > 0.5
