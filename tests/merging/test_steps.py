"""The parts of merging, each against a known truth."""

import numpy as np
import pytest
from scipy import ndimage

import lpdip
from lpdip.merging import flow, guides, matching, sky, stars
from lpdip.merging.calibration import Calibration
from lpdip.merging.camera import CameraMotion
from lpdip.merging.frames import InputFrame
from lpdip.merging.registration import Reference, Registered, WorkingFrame
from lpdip.merging.rejection import Template
from lpdip.merging.sensor import Sensor
from lpdip.merging.sums import Accumulator, R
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
    variance = np.full_like(first, 0.02**2 / guides.noise_gain(0))
    found = flow.motion_by_flow(CameraMotion(first, variance), second) @ [1, 1j]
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
    variance = np.full_like(grey, 0.02**2 / guides.noise_gain(0))
    assert stars.looks_like_sky(grey, variance)
    assert not stars.looks_like_sky(grey, variance / 100)  # the grain is then the scene's


def accumulator(frame):
    sensor = Sensor(frame, Calibration([frame], None, None, None), 0.01)
    working = WorkingFrame(sensor, *sensor.working(frame))
    reference = Reference(sensor, working, [])
    template = Template(reference, [reference.registered(working)])
    template.texture[:] = 0
    return Accumulator(template, open_kernels("cpu"))


def add(sums, values, motion):
    levels, values = np.zeros((3, *motion.shape[:2]), np.float32), values[..., None]
    frame = Registered(values, np.zeros(values.shape, bool), np.float32(motion), 1.0, levels, 1.0)
    sums.add(frame, np.ones(motion.shape[:2], bool), 1.0)


def test_the_moments_take_out_the_jitter_and_the_blur_of_binning():
    rng, truth = np.random.default_rng(1), waves(PIXELS, 2)
    sums = accumulator(InputFrame(truth, lpdip.CFA("RGGB")))
    for shift in np.float32(rng.uniform(-4, 4, (12, 2))):
        add(sums, waves(PIXELS - shift @ [1, 1j], 2), guides.no_motion((48, 48)) + shift / 2)
    sums, truth = sums.finished(), np.stack([truth] * 3)
    means = sums.sums[R] / sums.precision.clip(1e-9)

    def error(values):
        return np.average(((values - truth) ** 2)[INSIDE], weights=sums.precision[INSIDE]) ** 0.5

    assert error(sums.plain()) < 0.6 * error(means)
    assert error(sums.refined(truth)[0]) < 0.15 * error(means)
    blurred = ndimage.gaussian_filter(truth, (0, 0.7, 0.7))
    assert error(sums.refined(blurred)[0]) < 0.3 * error(blurred)


@pytest.mark.parametrize("angle", [0.02, 0.7, 2.1, np.pi])
def test_each_reading_of_a_turned_frame_is_counted_exactly_once(angle):
    values = np.float32(
        np.random.default_rng(0).random((SIDE, SIDE)) * (abs(PIXELS - 48 - 48j) < 40)
    )
    sums, moved = (
        accumulator(InputFrame(values)),
        (PIXELS[:48, :48] - 24 - 24j) * np.exp(1j * angle),
    )
    add(sums, values, np.dstack([moved.real + 24.13, moved.imag + 23.9]))
    assert sums.sums[R].sum() * 0.01**2 == pytest.approx(values.sum(), rel=2e-4)


def test_a_red_filament_gets_its_light_back_and_plain_noise_gets_none():
    rng, (down, across) = np.random.default_rng(0), np.indices((256, 256))
    truth = np.zeros((3, 256, 256), np.float32)
    truth[0] = 3 * np.exp(-((down - 40 - across / 4) ** 2) / 4) * (abs(across - 128) < 80)
    plain = np.float32(truth + rng.normal(size=truth.shape))
    lost = sky.lost_light(0 * plain, plain, np.ones_like(plain))  # As if a denoiser saw nothing.
    assert lost.sum(axis=(1, 2)) / truth.sum() == pytest.approx([1, 0, 0], abs=0.15)
    assert not lost[:, 130:].any()


def test_stars_that_are_too_faint_one_by_one_show_a_change_of_exposure_together():
    rng, variances = np.random.default_rng(0), np.full(100, (2.0 * matching.APERTURE) ** 2)
    ours, theirs = rng.normal(3, 1, 100), rng.normal(6, 1, 100)  # Each has a deviation of 1.
    assert matching.star_ratio(ours, theirs, variances) == pytest.approx(2, rel=0.1)
    assert matching.star_ratio(ours, rng.normal(3, 1, 100), variances) == 1


@pytest.mark.parametrize("count", [3, 4])
def test_a_few_stars_in_a_small_frame_match_only_if_they_fit_closely(count):
    def field(places):
        return stars.Stars(places[:count], np.full(count, 1e-3), np.ones(count))

    places = np.array([7 + 6j, 22 + 9j, 10 + 23j, 25 + 19j])
    motion = stars.motion_by_stars(field(places), field(places + 1.2j), (32, 32))
    assert motion[5, 5] == pytest.approx([5, 6.2], abs=1e-3)
    others = places + np.array([0, 0, 1.3, 1.3j])
    assert stars.motion_by_stars(field(places), field(others), (32, 32)) is None
