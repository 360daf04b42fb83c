"""Merging is tested at strength 0 wherever the network would only add time."""

import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from astropy.io import fits
from scipy import ndimage, special

import lpdip
from lpdip.cli import main

SIDE, SKY, SIGMA = 128, 100.0, 5.0
PIXELS = np.add.outer(1j * np.arange(SIDE), np.arange(SIDE))
STARS = np.array([24 + 30j, 90 + 22j, 60 + 58j, 104 + 80j, 30 + 96j, 72 + 104j])
FAINT, COLOUR = 98 + 50j, np.array([1.3, 1.0, 0.7])


def sky(turn=1, shift=0, seeing=1.3):
    centre = (SIDE - 1) / 2 * (1 + 1j)
    places = (np.append(STARS, FAINT) - centre) * turn + centre + shift
    spots = np.exp(-0.5 * (abs(PIXELS[..., None] - places) / seeing) ** 2)
    return (spots @ [9e4, 6e4, 4e4, 2e4, 1e4, 1e4, 150] / (2 * np.pi * seeing**2))[
        ..., None
    ] * COLOUR


def night(count, cfa="RGGB"):
    """With drift, rotation, a meridian flip, and changes of seeing, exposure and sky."""
    rng = np.random.default_rng(0)
    for index in range(count):
        turn = np.exp(1j * (0.003 * index + np.pi * (index % 3 == 2)))
        x, y, seeing, exposure, level = rng.uniform(-1, 1, 5) * (index > 0)
        scene = sky(turn, 4 * (x + 1j * y), 1.3 + 0.2 * seeing) * (1 + 0.3 * exposure)
        scene += SKY + 30 * level
        yield lpdip.mosaic(scene, cfa, SIGMA, rng=rng) if cfa else rng.normal(scene, SIGMA)


def flux(image, place):
    return (image[abs(PIXELS - place) < 5] - SKY).sum(axis=0)


def burst():
    """A textured scene, through which a square moves."""
    rng = np.random.default_rng(0)
    texture = 0.5 + ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE)), 2)
    scenes, frames = np.tile(texture[..., None], (6, 1, 1, 3)), []
    for index, scene in enumerate(scenes):
        scene[50:66, 10 + 18 * index :][:, :16] = (1, 0.1, 0.1)
        moved = ndimage.shift(scene, (*rng.uniform(-4, 4, 2) * (index > 0), 0), mode="mirror")
        frames.append(lpdip.mosaic(moved, "RGGB", 0.03, rng=rng))
    return frames, scenes[0]


@pytest.mark.parametrize("cfa", ["RGGB", "xtrans", "kodak-rgbw", None])
def test_the_plain_stack_keeps_fluxes_and_averages_the_noise(cfa):
    image = lpdip.merge(night(16, cfa), cfa, strength=0)
    kept = sum(flux(image, star) for star in STARS) / sum(flux(sky() + SKY, star) for star in STARS)
    assert kept == pytest.approx(1, abs=0.03)
    assert image[70:90, 10:80].mean() == pytest.approx(SKY, abs=0.3)
    assert image[70:90, 10:80, 1].std() < 0.65 * SIGMA


def test_satellites_cosmic_rays_and_hot_pixels_are_rejected_even_from_the_reference():
    frames = np.stack(list(night(12)))
    frames[0, 78:81] += 60
    frames[10, 40, 44] += 500
    frames[:, 12, 60] += 800
    error = lpdip.merge(frames, "RGGB", strength=0) - sky() - SKY
    assert abs(error[78:81, 8:90].mean()) < 0.5
    assert abs(error[ndimage.maximum_filter(sky()[..., 0], 9) < 1]).max() < 5 * SIGMA


def test_a_frame_that_is_half_hidden_does_not_make_a_sky_a_scene():
    frames = np.stack(list(night(10)))
    frames[3, 60:] = np.nan
    with warnings.catch_warnings(action="ignore"):
        image = lpdip.merge(frames, "RGGB", strength=0)
    assert flux(image, STARS[0]) == pytest.approx(flux(sky() + SKY, STARS[0]), rel=0.03)


@pytest.mark.parametrize("cfa", ["GRBG", "BGGR"])
def test_frames_from_a_tripod_gain_on_any_bayer_phase(cfa):
    truth = burst()[1][80:, :48]
    frames = [lpdip.mosaic(truth, cfa, 0.03, rng=seed) for seed in range(6)]
    one, merged = (lpdip.merge(some, cfa, sigma=0.03) for some in (frames[:1], frames))
    assert np.mean((merged - truth) ** 2) < 0.7 * np.mean((one - truth) ** 2)


def test_a_faint_star_survives_the_denoising():
    frames = list(night(16, None))
    plain, image = (lpdip.merge([f[..., 1] for f in frames], strength=s) for s in (0, 1))
    assert flux(image, FAINT) == pytest.approx(flux(plain, FAINT), rel=0.15)
    assert image[70:90, 10:80].std() < 0.4 * plain[70:90, 10:80].std()


def test_a_burst_gains_and_its_moving_subject_leaves_no_ghost():
    frames, truth = burst()
    one, merged = lpdip.demosaic(frames[0], "RGGB"), lpdip.merge(frames, "RGGB")
    assert np.mean((merged - truth)[80:] ** 2) < 0.6 * np.mean((one - truth)[80:] ** 2)
    assert np.mean((merged - truth)[50:66] ** 2) < 1.1 * np.mean((one - truth)[50:66] ** 2)


def test_a_dark_and_a_flat_are_taken_out():
    flat = 1 - 0.4 * (abs(PIXELS - 64 - 64j) / 90) ** 2
    dark = 500 + 40 * np.random.default_rng(1).random(flat.shape)
    frames = (frame * flat / flat.mean() + dark for frame in night(8))
    image = lpdip.merge(frames, "RGGB", dark=dark, flat=3e4 * flat, strength=0)
    assert [image[:12, :60].mean(), image[70:90, 50:80].mean()] == pytest.approx([SKY] * 2, abs=1)


def test_one_frame_gives_what_demosaic_gives():
    raw = next(night(1))[:48, :48]
    assert np.array_equal(lpdip.merge([raw], "RGGB"), lpdip.demosaic(raw, "RGGB"))


def test_bad_frames_are_named_and_change_nothing():
    frames, cloud = list(night(4)), np.random.default_rng(0).normal(SKY, SIGMA, (SIDE, SIDE))
    options = {"strength": 0, "keep_defects": True}
    with pytest.warns(UserWarning) as said:
        image = lpdip.merge([frames[0][1:], *frames, cloud], "RGGB", **options)
    assert [str(each.message)[:19] for each in said] == [f"frame {n} is left out" for n in (0, 5)]
    assert np.array_equal(image, lpdip.merge(frames, "RGGB", **options))


def test_a_late_reference_from_an_iterator_on_an_executor():
    frames, steps = list(night(11)), []
    with ThreadPoolExecutor(2) as pool:
        image = lpdip.merge(
            iter(frames), "RGGB", reference=9, strength=0, executor=pool, callback=steps.append
        )
    assert np.array_equal(image, lpdip.merge([frames.pop(9), *frames], "RGGB", strength=0))
    fractions = [step.fraction for step in steps]
    assert fractions == sorted(fractions) and fractions[-1] == 1


def test_memory_does_not_grow_with_the_frames():
    frames, peaks = list(night(4)), []
    for count in (12, 36):
        tracemalloc.start()
        lpdip.merge((frames[n % 4] for n in range(count)), "RGGB", sigma=SIGMA, strength=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]


@pytest.mark.cuda
def test_a_gpu_sums_as_the_cpu_does():
    frames = [frame[16:80, 16:112] for frame in night(2)]
    ours, theirs = (lpdip.merge(frames, "RGGB", strength=0, device=d) for d in ("cpu", "cuda"))
    assert theirs == pytest.approx(ours, rel=1e-4)


def test_the_command_records_its_frames_and_passes_over_a_broken_one(tmp_path, capsys):
    for index, frame in enumerate(night(3), 1):
        header = fits.Header({"BAYERPAT": "RGGB", "EXPTIME": 10.0})
        fits.writeto(tmp_path / f"{index}.fits", frame.astype(np.uint16), header)
    (tmp_path / "0.fits").write_text("broken")
    target = tmp_path / "out" / "stack.fits"
    target.parent.mkdir()
    assert main(["merge", tmp_path, "-o", target, "--strength", "0"]) == 1
    said = capsys.readouterr()
    image, header = fits.getdata(target, header=True)
    assert "0.fits is left out" in said.err and "3 of 4 frames" in said.out
    assert (header["NCOMBINE"], header["LIVETIME"], image.shape) == (3, 30, (3, SIDE, SIDE))
    assert "BAYERPAT" not in header


def quietly(frames, cfa=None, **options):
    with warnings.catch_warnings(action="ignore"):
        return lpdip.merge(frames, cfa, strength=0, full_output=True, **options)


def spoiled(kind, frame):
    rng, level = np.random.default_rng(5), np.median(frame)
    noise = np.median(abs(frame[:, 2:] - frame[:, :-2])) * rng.normal(size=frame.shape)
    return {
        "black": 0 * frame,
        "missing": np.nan * frame,
        "clouded": level + noise,
        "hazy": level + 0.2 * (frame - level) + noise,
        "soft": ndimage.gaussian_filter(frame, 3) + noise,
        "elsewhere": frame[::-1].copy(),
    }[kind]


@pytest.mark.parametrize("kind", ["black", "missing", "clouded", "hazy", "soft", "elsewhere"])
@pytest.mark.parametrize("is_sky", [True, False])
def test_a_spoiled_first_frame_is_left_out_as_if_by_hand(kind, is_sky):
    *frames, victim = list(night(6)) if is_sky else burst()[0]
    by_hand = quietly(frames, "RGGB")[0]
    image, info = quietly([spoiled(kind, victim), *frames], "RGGB")
    assert [row.status for row in info.frames[:3]] == ["unfit", "reference", "used"]
    assert info.notes[0].startswith("frame 0 is left out")
    assert np.median(abs(image - by_hand)) < 0.05 * np.median(info.error)


def test_a_first_frame_in_a_passing_glare_is_used_but_is_not_the_reference():
    frames = list(night(6))
    glare = 100 * np.exp(-(abs(PIXELS / 50) ** 2))
    image, info = quietly([frames[3] + glare, *frames], "RGGB")
    assert [row.status for row in info.frames[:2]] == ["used", "reference"]
    assert image[:12, :12].mean() == pytest.approx(SKY, abs=1.5)


def test_a_first_frame_of_a_burst_that_is_half_veiled_is_not_the_reference():
    frames = burst()[0]
    veiled = frames[3].copy()
    veiled[:, :64] = np.random.default_rng(0).normal(0.4 + 0.2 * veiled[:, :64], 0.03)
    assert quietly([veiled, *frames], "RGGB")[1].frames[1].status == "reference"


def test_the_best_reference_of_an_iterator_is_the_sharpest_and_shifts_are_reported():
    rng, seeings = np.random.default_rng(0), [1.5] * 8 + [1.2, 1.5]
    frames = (rng.normal(sky(1, n, s)[..., 1] + SKY, SIGMA) for n, s in enumerate(seeings))
    image, info = quietly(frames, reference="best")
    assert [row.number for row in info.frames if row.status == "reference"] == [8]
    assert [row.x for row in info.frames] == pytest.approx(np.arange(10) - 8, abs=0.1)
    assert flux(image, STARS[0] + 8) == pytest.approx(9e4, rel=0.01)


@pytest.mark.parametrize("dither", [0, 3])
def test_stars_one_pixel_wide_keep_their_flux(dither):
    rng, frames = np.random.default_rng(0), []
    for shift in rng.uniform(-dither, dither, (10, 2)) @ [1, 1j] * np.sign(np.arange(10)):
        places, edges = (STARS + 0.3 + shift)[:, None], np.arange(SIDE + 1) - 0.5
        down, across = (
            np.diff(special.ndtr((edges - p) * 2.355)) for p in (places.imag, places.real)
        )
        frames.append(rng.poisson(SKY + 2e4 * down.T @ across))
    image = quietly(frames)[0]
    assert [flux(image, star) for star in STARS] == pytest.approx([2e4] * 6, rel=0.01)


@pytest.mark.parametrize("photons", [0.02, 0.3])
def test_a_sky_of_few_photons_keeps_them_all(photons):
    truth = sky()[..., 1] / 300
    frames = np.random.default_rng(0).poisson(truth + photons, (16, SIDE, SIDE))
    image, info = quietly(frames)
    assert not any(row.reason for row in info.frames)
    assert image[truth < 1e-4].mean() == pytest.approx(frames[:, truth < 1e-4].mean(), rel=0.01)


def test_a_dithered_sky_of_few_photons_keeps_its_level():
    rng = np.random.default_rng(0)
    shifts = rng.uniform(-4, 4, (24, 2)) @ [1, 1j] * np.sign(np.arange(24))
    frames = np.array([rng.poisson(sky(1, shift)[..., 1] / 100 + 0.02) for shift in shifts])
    is_empty = ndimage.maximum_filter(sky()[..., 1], 11) < 0.01
    assert quietly(frames)[0][is_empty].mean() == pytest.approx(
        frames[:, is_empty].mean(), rel=0.02
    )


def test_a_pattern_that_the_frames_share_counts_in_the_measured_noise():
    rng, truth = np.random.default_rng(0), sky()[..., 1] + SKY
    image, info = quietly(rng.normal(rng.normal(truth, 2), SIGMA, (12, SIDE, SIDE)))
    assert np.mean(abs(image - truth) < 1.96 * info.error) == pytest.approx(0.95, abs=0.015)


def test_a_denoised_sky_has_no_specks_beside_bright_stars_and_true_errors():
    rng, truth = np.random.default_rng(0), 10 * sky(seeing=1) + SKY
    shifts = rng.uniform(-3, 3, (6, 2)) @ [1, 1j] * np.sign(np.arange(6))
    frames = [lpdip.mosaic(10 * sky(1, s, 1) + SKY, "GRBG", 40, rng=rng) for s in shifts]
    image, info = lpdip.merge(frames, "GRBG", full_output=True)
    plain_noise = quietly(frames, "GRBG")[0][70:90, 10:80].std()
    assert SKY - image[8:-8, 8:-8].min() < 2 * plain_noise
    assert np.mean(abs(image - truth) < 1.96 * info.error) > 0.92
    assert np.median(info.error) < plain_noise / 5


def test_a_bracket_takes_highlights_from_its_short_frame_and_shadows_from_its_long_ones():
    rng, scene = np.random.default_rng(0), burst()[1][..., 1] * np.geomspace(100, 4000, SIDE)
    frames = [rng.normal(time * scene, 20).clip(max=4095) for time in (1, 4, 16)]
    image, info = quietly(frames)
    assert info.frames[0].status == "reference"
    assert (image - scene)[:, :32].std() < 5
    assert abs(image - scene)[:, 90:].max() < 100


def test_saturated_stars_have_no_holes():
    frames = [(10 * frame).clip(max=20000) for frame in night(8, None)]
    image = quietly(frames)[0][..., 1]
    assert image[29:32, 23:26].min() > 0.95 * 20000


@pytest.mark.parametrize("kind", ["planet", "strip", "compressed"])
def test_unusual_frames_align_and_gain(kind):
    rng, shape = np.random.default_rng(0), (64, 2300) if kind == "strip" else (160, 200)
    scene = 128 + 300 * ndimage.gaussian_filter(rng.normal(size=shape), 2.5)
    if kind == "planet":
        scene *= ndimage.gaussian_filter(1.0 * (np.hypot(*np.indices(shape) - 80) < 12), 1)
    shifts = rng.integers(-5, 6, (6, 2)) * np.sign(np.arange(6))[:, None]
    sigma = 2 if kind == "compressed" else 15
    frames = [rng.normal(np.roll(scene, shift, (0, 1)), sigma) for shift in shifts]
    if kind == "compressed":
        packed = (cv2.imencode(".jpg", np.uint8(f.clip(0, 255)), [1, 30])[1] for f in frames)
        frames = [cv2.imdecode(each, cv2.IMREAD_GRAYSCALE) for each in packed]
    image, info = quietly(frames)
    assert not any(row.reason for row in info.frames)
    inside = np.s_[66:94, 66:94] if kind == "planet" else np.s_[8:-8, 8:-8]
    assert (image - scene)[inside].std() < 0.6 * (frames[0] - scene)[inside].std()


def test_a_large_offset_costs_no_precision():
    frames = np.float64(burst()[0])
    lifted, plain = (quietly(frames + level)[0] for level in (1e6, 0))
    assert np.median(abs(lifted - 1e6 - plain)) < 1e-3


def test_a_night_that_begins_with_more_cloud_than_the_look_ahead_is_not_lost():
    clouds = np.random.default_rng(0).normal(SKY, SIGMA, (9, SIDE, SIDE))
    image, info = quietly([*clouds, *night(3)], "RGGB")
    assert [row.number for row in info.frames if not row.reason] == [9, 10, 11]
    assert flux(image, STARS[0]) == pytest.approx(9e4 * COLOUR, rel=0.02)


def test_a_cosmic_ray_in_the_reference_of_a_scene_is_removed():
    frames = burst()[0]
    clean = quietly(frames, "RGGB")[0]
    frames[0][100, 40] += 5
    assert abs(quietly(frames, "RGGB")[0] - clean)[96:104, 36:44].max() < 0.1
