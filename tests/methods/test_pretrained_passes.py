import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

from lpdip import CFA
from lpdip.methods.pretrained.guess import GUARD
from lpdip.methods.pretrained.inputs import DEVIATION_OFFSET, SCALE_OFFSET
from lpdip.methods.pretrained.passes import Pass
from lpdip.training import Design
from lpdip_kernels import open_kernels

REACH = GUARD + 2  # of a reading, into the network's inputs
SMALL = Design((8, 8), (1, 0), (0, 0))


def bound(kernels, shape, training=False, head=100, design=SMALL, readings=1):
    """A pass through random weights, with a correction of about the size of a trained one."""
    network = design.network(kernels)
    network.head.conv.weights.values *= head
    return network, Pass(network, shape, training, readings)


def sites_of(rgb, cfa, sigma=0.0, gain=0.0):
    """A mosaic's records, or with no `cfa` a colour image's, whose channels have uneven shares."""
    weights = np.eye(3) if cfa is None else CFA(cfa).weights(rgb.shape[1:])[:, :, None]
    readings = (rgb[..., None, :] * weights).sum(-1, keepdims=True)
    shares = np.random.default_rng(1).dirichlet(np.ones(weights.shape[-2]), rgb.shape[:3])
    parts = readings, weights, [sigma, gain], shares[..., None]
    parts = [np.broadcast_to(part, (*shares.shape, np.shape(part)[-1])) for part in parts]
    return np.concatenate(parts, -1, dtype="f4")


def restored(restoring, sites):
    restoring.sites[...] = restoring.kernels.asarray(sites)
    restoring.forward()
    return restoring.kernels.to_host(restoring.rgb)


def naive_guess(sites):
    white = sites[..., 1:4].sum(-1)
    reading, w, share = sites[..., 0] / white, sites[..., 1:4] / white[..., None], sites[..., 6]
    taps, windows = np.ones(1), []
    for spacing in (1, 2, 4):
        taps = np.convolve(
            taps, np.kron([1, 6, 15, 20, 15, 6, 1], np.eye(spacing)[0])[: 1 + 6 * spacing]
        )
        windows.append(taps)
    colour = np.zeros_like(w[:, :, 0], float)
    for taps, pull in zip(windows[::-1], (1e-5, 0.002, 0.004), strict=True):
        extended = np.concatenate([w, reading[..., None]], -1, dtype=float)
        moments = np.einsum("yxr,yxri,yxrj->yxij", share, w, extended)
        for axis in (0, 1):
            moments = ndimage.convolve1d(moments, taps, axis, mode="constant")
        normal, right = moments[..., :3], moments[..., 3:]
        chroma = pull * normal.sum((2, 3), keepdims=True) * (np.eye(3) - 1 / 3)
        colour = np.linalg.solve(normal + chroma, right + chroma @ colour[..., None])[..., 0]
    residuals = reading - (w * colour[:, :, None]).sum(-1)
    return colour + (share * residuals).sum(-1, keepdims=True) / 2


@pytest.mark.parametrize("cfa", ["RGGB", "nona", "CYGM", None])
def test_the_first_guess_is_nested_least_squares_on_each_image_alone(exact_kernels, cfa):
    sites = sites_of(np.random.default_rng(0).random((2, 160, 12, 3)), cfa, sigma=0.1)
    _, restoring = bound(exact_kernels, (2, 160, 12), readings=sites.shape[3])
    restored(restoring, sites)
    guess = exact_kernels.to_host(restoring.guess)[..., :3]
    np.testing.assert_allclose(guess, [naive_guess(image) for image in sites], atol=1e-4)


@pytest.mark.parametrize("cfa", ["RGGB", "xtrans", "kodak-rgbw", "hirakawa-b"])
def test_whatever_the_weights_flat_stays_flat_and_exact_readings_are_kept(exact_kernels, cfa):
    rgb = np.random.default_rng(0).random((3, 12, 12, 3))
    rgb[0], rgb[1] = (0.9, 0.1, 0.4), 0
    sites = sites_of(rgb, cfa)
    result = restored(bound(exact_kernels, (3, 12, 12))[1], sites)
    np.testing.assert_allclose(result[0], rgb[0], atol=3e-4)
    assert not result[1].any()
    np.testing.assert_allclose(
        (result[..., None, :] * sites[..., 1:4]).sum(-1), sites[..., 0], atol=1e-5
    )


@pytest.mark.parametrize("cfa", ["RGGB", None])
def test_the_result_scales_with_the_exposure(exact_kernels, cfa):
    sites = sites_of(np.random.default_rng(0).random((1, 8, 8, 3)), cfa, 0.05, 0.01)
    _, restoring = bound(exact_kernels, (1, 8, 8), readings=sites.shape[3])
    dark = restored(restoring, sites * np.float32([2**-14, 1, 1, 1, 2**-14, 2**-14, 1]))
    np.testing.assert_allclose(dark * 2**14, restored(restoring, sites), atol=1e-5)


def test_a_blinding_reading_leaves_the_result_finite(kernels):
    sites = sites_of(np.full((1, 8, 8, 3), 0.5), "RGGB", 0.05)
    sites[0, 3, 3, 0, 0] = 1e11
    assert np.isfinite(restored(bound(kernels, (1, 8, 8))[1], sites)).all()


def test_a_reading_changes_nothing_beyond_the_stated_reach():
    sites = sites_of(np.random.default_rng(0).random((1, 4, 96, 3)), "RGGB", 0.05)
    _, restoring = bound(open_kernels("cpu"), (1, 4, 96))
    before = restored(restoring, sites)
    sites[0, :, :4, 0, 0] *= 100
    changed = abs(restored(restoring, sites) - before).max(axis=(0, 1, 3)) > 1e-6
    assert REACH < np.flatnonzero(changed).max() - 3 <= REACH + SMALL.reach


@pytest.mark.parametrize("cfa", ["hirakawa-a", None])
def test_the_gradient_is_that_of_the_loss(exact_kernels, cfa):
    kernels, rng = exact_kernels, np.random.default_rng(0)
    truth = rng.random((2, 8, 8, 3)).astype(np.float32)
    sites = sites_of(truth, cfa, sigma=0.003)
    network, restoring = bound(kernels, (2, 8, 8), training=True, readings=sites.shape[3])
    restoring.correlations[1, 1] = cfa is not None  # or else the second image is grey
    tolerance = kernels.asarray(np.full((2, 8, 8), 0.01, np.float32))
    emphasis = rng.uniform(1, 4, (2, 8, 8)).astype(np.float32)
    backward = restoring.backward(kernels.asarray(truth), tolerance, kernels.asarray(emphasis))

    def loss():
        error = restored(restoring, sites).astype(float) - truth
        guess = kernels.to_host(restoring.guess)
        expected = (
            (0.3 * guess[..., DEVIATION_OFFSET]) ** 2
            + (0.05 * guess[..., SCALE_OFFSET]) ** 2
            + 0.01**2
        )
        return (
            np.log1p((error**2 * (emphasis / expected)[..., None]).mean(axis=(1, 2, 3))).sum() / 2
        )

    loss()
    backward()
    gradient = kernels.to_host(network.gradients)
    nudge = kernels.asarray(1e-3 * gradient / np.linalg.norm(gradient))
    network.parameters += nudge
    higher = loss()
    network.parameters -= 2 * nudge
    assert (higher - loss()) / 2e-3 == pytest.approx(np.linalg.norm(gradient), rel=0.01)


def test_a_plain_pass_does_not_import_the_synthesis_of_training_data():
    code = "import sys, lpdip; lpdip.Pretrained(); sys.exit('lpdip.synthesis' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
