"""The network on volumes."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from lpdip import Pretrained, denoise
from lpdip.metrics import cpsnr

RNG = np.random.default_rng(0)
SPOTS = ndimage.gaussian_filter(1.0 * (RNG.random((40, 20, 20)) < 0.004), 1.4)
SPOTS /= SPOTS.max()
NOISY = RNG.normal(SPOTS, 0.1).astype(np.float32)


def test_a_volume_beats_its_slices_and_the_best_gaussian_filter_however_it_is_tiled():
    whole, tiled = (cpsnr(denoise(NOISY, sigma=0.1, tile=t), SPOTS, 1) for t in (None, 20))
    apart = cpsnr(denoise(NOISY, sigma=0.1, spacing=(1, 1)), SPOTS, 1)
    gaussian = max(cpsnr(ndimage.gaussian_filter(NOISY, w), SPOTS, 1) for w in (0.7, 1, 1.3))
    assert whole > max(apart + 2, gaussian + 1)
    assert tiled > whole - 0.1


def test_a_spot_in_one_slice_stays_there():
    ground = data.camera()[100:164, 200:264] * 1.0
    is_spot = np.outer(*[np.arange(64) % 21 // 3 == 3] * 2)
    stack = np.random.default_rng(0).normal(
        [ground + 35 * is_spot * (n == 3) for n in range(8)], 10
    )
    results = denoise(stack[3], sigma=10), *denoise(stack, sigma=10)[3:5]
    alone, together, ghost = ((each - ground)[is_spot].mean() / 35 for each in results)
    assert together > 0.85 * alone and abs(ghost) < 0.15


@pytest.mark.cuda
def test_a_gpu_agrees_with_the_cpu_on_a_volume(small_weights):
    options = {"method": Pretrained(small_weights), "sigma": 0.1}
    cpu, gpu = (denoise(NOISY[:3, :3, :5], device=d, **options) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu, cpu, atol=2e-2)
