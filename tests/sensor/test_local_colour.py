import numpy as np
import pytest
from scipy import ndimage

from lpdip.sensor.local_colour import local_colour
from lpdip.smoothing import gaussian, smoothed


@pytest.mark.parametrize(
    ("edges", "mode"), [("constant", "constant"), ("symmetric", "reflect"), ("edge", "nearest")]
)
def test_smoothing_is_scipys(kernels, edges, mode):
    values = np.random.default_rng(0).random((9, 40, 2), np.float32)
    ours = kernels.to_host(smoothed(kernels, kernels.asarray(values), gaussian(1), edges))
    expected = ndimage.gaussian_filter(values, (1, 1, 0), mode=mode, truncate=3)
    np.testing.assert_allclose(ours, expected, atol=1e-6)


@pytest.mark.parametrize("bands", [1, 3, 5])
def test_the_local_colour_solves_its_least_squares(kernels, bands):
    rng, pull = np.random.default_rng(0), 0.1
    responses, prior = rng.random((2, 7, 7, bands), np.float32)
    readings = rng.random((7, 7), np.float32)
    arrays = map(kernels.asarray, (readings, responses))
    found = local_colour(kernels, *arrays, np.ones(7), kernels.asarray(prior), pull)
    w = responses.reshape(-1, bands).astype(float)
    chroma = np.sqrt(pull * (w.sum(axis=1) ** 2).sum()) * (np.eye(bands) - 1 / bands)
    wanted = np.concatenate([readings.ravel(), chroma @ prior[3, 3]])
    expected = np.linalg.lstsq(np.vstack([w, chroma]), wanted)[0]
    np.testing.assert_allclose(kernels.to_host(found)[3, 3], expected, atol=1e-5)
