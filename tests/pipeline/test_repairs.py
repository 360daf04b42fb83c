import numpy as np
import pytest
import skimage.data

from lpdip import demosaic, denoise, mosaic
from lpdip.observation import Tile
from lpdip.pipeline.repairs import repair

PHOTOGRAPH = skimage.data.astronaut()[100:148, 160:224] / np.float32(255)


@pytest.mark.parametrize("shape", [(16, 16, 3), (2, 16, 16, 1)])
def test_the_readings_take_over_only_from_a_learned_method_that_is_far_off(shape, kernels):
    truth = np.random.default_rng(0).random(shape, np.float32)
    readings = np.random.default_rng(1).normal(truth, 0.02).astype(np.float32)

    def repaired(estimate, is_learned):
        with kernels:
            image, tile = kernels.asarray(estimate.copy()), kernels.asarray(readings)
            repair(image, Tile.of_image(tile, np.float32(0.02), kernels), is_learned)
            return kernels.to_host(image)

    flat = np.full_like(truth, 0.5)
    np.testing.assert_allclose(repaired(flat, True), readings, atol=1e-3)
    np.testing.assert_array_equal(repaired(flat, False), flat)
    np.testing.assert_array_equal(repaired(truth, True), truth)


def test_single_pixels_of_unrelated_colours_are_no_worse_than_the_readings():
    rows, columns = np.indices((32, 32))
    truth = np.dstack([rows + columns, rows, columns]) % 2
    result = denoise(np.random.default_rng(0).normal(truth, 0.05), sigma=0.05)
    assert np.sqrt(np.mean((result - truth) ** 2)) < 1.1 * 0.05


def test_a_mosaics_shadows_are_protected_unless_corrections_are_off():
    truth = np.where(np.arange(64)[:, None] < 24, 2**12 * PHOTOGRAPH, PHOTOGRAPH)
    raw = mosaic(truth, "RGGB", 0.01, rng=0)
    on, off = (demosaic(raw, "RGGB", sigma=0.01, correct=each) - truth for each in (True, False))
    assert on[:, 28:].std() < 0.03 < off[:, 28:].std()
