"""The priors through every kind of operator, and with any number of channels."""

import dataclasses

import numpy as np
import pytest
from skimage import data

import lpdip
from lpdip import CFA, DIP, VDIP
from lpdip.metrics import cpsnr
from lpdip.operators import Blur, Downsample, Identity

PHOTO = data.astronaut()[90:122, 200:232] / 255
SIGMA = 0.01
PRIORS = pytest.mark.parametrize(
    "method", [VDIP(width=16, steps=200), DIP(width=16, steps=200)], ids=["vdip", "dip"]
)


class Fourier:
    """The lowest frequencies of a grey image, as one row of real numbers of very unequal sizes."""

    kept = np.add.outer(*[np.fft.fftfreq(32) ** 2] * 2) < 0.3**2

    def forward(self, image):
        spectrum = np.fft.fft2(image, norm="ortho")[self.kept]
        return spectrum.real + spectrum.imag

    def adjoint(self, readings):
        spectrum = np.zeros((32, 32), complex)
        spectrum[self.kept] = (1 + 1j) * readings
        return np.fft.ifft2(spectrum, norm="ortho").real


def noisy(values, sigma=SIGMA):
    return values + np.random.default_rng(0).normal(0, sigma, values.shape)


def restore(readings, operator, method, sigma=SIGMA, device="cpu"):
    return lpdip.restore(readings, operator, method=method, sigma=sigma, rng=0, device=device)


@PRIORS
def test_missing_pixels_are_filled_in(method):
    readings = noisy(PHOTO)
    readings[np.random.default_rng(1).random((32, 32)) < 0.5] = np.nan
    flat = np.where(np.isnan(readings), PHOTO.mean(axis=(0, 1)), readings)
    assert cpsnr(restore(readings, None, method), PHOTO) > cpsnr(flat, PHOTO) + 5


@PRIORS
def test_deblurring_gains(method):
    blur, method = Blur.gaussian(1.5), dataclasses.replace(method, steps=400)
    readings = noisy(blur.forward(PHOTO))
    assert cpsnr(restore(readings, blur, method), PHOTO) > cpsnr(readings, PHOTO) + 1


def test_enlarging_beats_repeating_pixels():
    readings = noisy(Downsample(2).forward(PHOTO))
    repeated = readings.repeat(2, axis=0).repeat(2, axis=1)
    enlarged = restore(readings, Downsample(2), VDIP(width=16))
    assert cpsnr(enlarged, PHOTO) > cpsnr(repeated, PHOTO) + 1


@PRIORS
@pytest.mark.parametrize("level", [0, -1], ids=["positive", "negative"])
def test_a_users_own_operator_may_have_readings_of_any_shape(method, level):
    grey, fourier = PHOTO[..., 1] + level, Fourier()
    image = restore(noisy(fourier.forward(grey)), fourier, method)
    assert (image - grey).std() < 0.5 * grey.std()
    assert image.mean() == pytest.approx(grey.mean(), abs=0.02)


def test_the_sigmoid_reaches_below_zero_where_the_readings_do():
    signed = PHOTO[..., 1] - 0.6
    assert abs(restore(noisy(signed), None, DIP(width=16)) - signed).mean() < 2 * SIGMA


ANGLES = np.radians([[0, 90], [270, 180]])
POLARISERS = np.stack([1 + 0 * ANGLES, np.cos(ANGLES), np.sin(ANGLES)], axis=-1) / 2
RAMP = np.linspace(0, 1, 32)[:, None]


@PRIORS
@pytest.mark.parametrize(
    ("responses", "colours"),
    [
        (np.eye(4).reshape(2, 2, 4), 0.3 + 0.6 * RAMP * [1, 0.6, 0.2, 0]),
        (np.eye(16).reshape(4, 4, 16), 0.3 + 0.6 * RAMP * np.linspace(0, 1, 16)),
        (POLARISERS, [1, 0, 0] + RAMP * [0, -0.8, 0.4]),
    ],
    ids=["RGB-IR", "16 bands", "polarisation"],
)
def test_a_mosaic_may_have_any_bands(method, responses, colours):
    image, cfa = PHOTO[..., 1:2] * colours, CFA(responses)
    raw = lpdip.mosaic(image, cfa, SIGMA, rng=0)
    found = lpdip.demosaic(raw, cfa, method, SIGMA, rng=0, device="cpu")
    share = (
        0.5 if isinstance(method, VDIP) else 0.6
    )  # nothing ties the plain prior's bands together
    assert (found - image).std() < share * (image - image.mean(axis=(0, 1))).std()


@PRIORS
def test_a_tile_with_no_readings_is_finite(method):
    readings = np.full((8, 80), np.nan)
    readings[:, :4] = 0.5
    few = type(method)(width=8, steps=5)
    image = lpdip.restore(readings, method=few, sigma=0, tile=16, rng=0, device="cpu")
    assert np.isfinite(image).all()


def test_bm3d_finishes_an_image_but_refuses_a_blur():
    pytest.importorskip("bm3d")
    readings, plain = noisy(PHOTO, 0.05), {"width": 16, "steps": 150}
    scores = [
        cpsnr(restore(readings, None, VDIP(**plain, bm3d=bm3d), 0.05), PHOTO)
        for bm3d in (False, True)
    ]
    assert scores[1] > scores[0]
    with pytest.raises(ValueError, match="single pixels"):
        restore(readings, Blur.gaussian(1), "vdip+bm3d")


@pytest.mark.cuda
@pytest.mark.parametrize(
    "operator", [Identity(), Blur([[0.25, 0.5, 0.25]]), Downsample(2)], ids=str
)
def test_both_devices_take_the_same_steps(operator):
    readings = noisy(operator.forward(PHOTO[:16, :16, 1]))
    readings[2, 3] = np.nan
    method = VDIP(width=8, levels=1, steps=3, warmup=1)
    cpu, gpu = (restore(readings, operator, method, device=name) for name in ("cpu", "cuda"))
    assert (gpu - cpu).std() < 0.05 * cpu.std()
