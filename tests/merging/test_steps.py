"""The parts of merging, each against a known truth."""

import numpy as np
import pytest
from scipy import ndimage

import lpdip
from lpdip.merging import flow, guides, matching, stars
from lpdip.merging.camera import Camera
from lpdip.merging.evidence import Placed, Sums
from lpdip.merging.faint import finish_sky
from lpdip.merging.frames import Frame
from lpdip.merging.rejection import Template
from lpdip.merging.sensor import Sensor
from lpdip_kernels import open_kernels

SIDE = 96
PIXELS = np.add.outer(1j * np.arange(SIDE), np.arange(SIDE))
INSIDE = np.s_[..., 10:-10, 10:-10]


def waves(places, finest):
    """A scene that is known between its pixels. `finest` is in radians a pixel."""
    rng = np.random.default_rng(0)
    vectors = rng.uniform(0.1, finest, 30) * np.exp(2j * np.pi * rng.random(30))
    phases = (places[..., None] * vectors).real + rng.uniform(0, 7, 30)
    return np.float32(1 + np.sin(phases).sum(axis=-1) / 20)


@pytest.mark.parametrize("shear", [0, 0.01])
def test_the_camera_is_found_to_hundredths_of_a_pixel_past_a_subject_and_a_new_exposure(shear):
    rng, turn, shift = np.random.default_rng(1), np.exp(0.01j), 2.3 - 1.6j
    sheared = PIXELS - shear * PIXELS.imag
    first, second = waves(PIXELS, 1), 1.3 * waves((sheared - shift) / turn, 1)
    second[30:50, 30:50] = 2
    first, second = (np.float32(rng.normal(each, 0.02)) for each in (first, second))
    variance = np.full_like(first, 0.02**2 / guides.noise_share(0))
    found = flow.motion_by_flow(Camera(first, variance), second) @ [1, 1j]
    true = turn * PIXELS + shift
    assert np.nanmedian(abs(found - true - shear * true.imag)) < 0.02


@pytest.mark.parametrize("ratio", [1, 0.5])
def test_a_bright_subject_does_not_pass_for_a_change_of_exposure(ratio):
    rng, scene = np.random.default_rng(2), waves(PIXELS, 0.4)
    ours, theirs = rng.normal(scene, 0.02), rng.normal(ratio * scene + 0.1, 0.02)
    ours[20:60, 10:40] = theirs[20:60, 30:60] = 5
    assert matching.scene_ratio(ours, theirs) == pytest.approx(ratio, rel=0.02)


def test_highlights_on_a_texture_are_not_stars():
    spots = np.exp(-(abs(PIXELS[..., None] - [20 + 20j, 70 + 30j, 40 + 70j]) ** 2) / 3).sum(axis=2)
    grey = np.float32(1 + spots + np.random.default_rng(0).normal(0, 0.02, spots.shape))
    variance = np.full_like(grey, 0.02**2 / guides.noise_share(0))
    assert stars.looks_like_sky(grey, variance)
    assert not stars.looks_like_sky(grey, variance / 100)  # the grain is then the scene's


def test_the_moments_take_out_the_jitter_and_the_blur_of_binning():
    rng, truth = np.random.default_rng(1), waves(PIXELS, 2)
    sensor = Sensor(Frame(truth, lpdip.CFA("RGGB")), None, None, 0.01)
    guide = sensor.guide_of(truth[..., None])
    template = Template([guide], sensor.variances(guide), sensor.shares, 0 * guide[0])
    sums = Sums(sensor, template, open_kernels("cpu"))
    still, everywhere = guides.stillness(guide.shape[1:]), np.ones(guide.shape[1:], np.uint8)
    for shift in np.float32(rng.uniform(-4, 4, (12, 2))):
        values = waves(PIXELS - shift @ [1, 1j], 2)[..., None]
        sums.add(Placed(values, still + shift / 2, 1.0, 0 * guide, 1.0, everywhere))
    evidence, truth = sums.evidence(), np.stack([truth] * 3)

    def error(values):
        return np.average(((values - truth) ** 2)[INSIDE], weights=evidence.weights[INSIDE]) ** 0.5

    assert error(evidence.centred(truth)) < 0.6 * error(evidence.means())
    assert error(evidence.refined(truth)[0]) < 0.15 * error(evidence.means())
    blurred = ndimage.gaussian_filter(truth, (0, 0.7, 0.7))
    assert error(evidence.refined(blurred)[0]) < 0.3 * error(blurred)


def test_a_sky_loses_its_coloured_mottle_and_a_star_and_a_red_glow_get_their_light_back():
    rng, pixels = np.random.default_rng(0), np.add.outer(1j * np.arange(256), np.arange(256))
    star, glow = abs(pixels - 60 - 60j), abs(pixels - 170 - 80j)
    truth = np.multiply.outer([12, 8, 4], np.exp(-(star**2) / 4))
    truth[0] += np.exp(-(glow**2) / 200)
    means = np.float32(truth + rng.normal(size=truth.shape))
    before = ndimage.gaussian_filter(means, (0, 5, 5))  # as if a denoiser saw no star
    image = before.copy()
    finish_sky(image, means, np.ones_like(means))
    assert (image[0] - image[2])[150:].std() < 0.25 * (before[0] - before[2])[150:].std()
    for near in (star < 5, glow < 20):
        plain = means[:, near].sum(axis=1)
        assert image[:, near].sum(axis=1) == pytest.approx(plain, abs=0.15 * float(plain.max()))
