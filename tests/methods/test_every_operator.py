"""Every method, whole and in tiles, through every operator and through a user's subclasses.

The subclasses are written as docs/internals/extending.md says. Each row's readings are made by
NumPy or SciPy, and not by its operator.
"""

import functools
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import lpdip
from lpdip import CFA, DIP, VDIP, Pretrained, TVp
from lpdip.metrics import cpsnr
from lpdip.operators import Blur, Downsample, Identity, Mosaic, Operator
from lpdip_kernels import Chain
from lpdip_kernels.jit import formula

SIGMA = 0.04
HEIGHT, WIDTH = 16, 320
CLEAN = data.astronaut()[100 : 100 + HEIGHT, 60 : 60 + WIDTH] / np.float32(255)
TILE = WIDTH // 2  # Even with its margin, neither tile is the whole image.
VIGNETTE = np.tile(1 - 0.6 * np.linspace(-0.2, 1, WIDTH)[:, None] ** 2, (HEIGHT, 1, 1))
CROSSTALK = np.array([[0.7, 0.25, 0.05], [0.15, 0.7, 0.15], [0.05, 0.3, 0.65]])
PSF = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256
BAYER = np.tile(np.eye(3)[[[0, 1], [1, 2]]], (HEIGHT // 2, WIDTH // 2, 1))

METHODS = {
    "pretrained": Pretrained(),
    "tvp": TVp(),
    "vdip": VDIP(width=16, steps=200),
    "dip": DIP(width=16, steps=200),
}
# The least gain over the obvious image, and the most that tiles may lose, in dB. A prior fits
# another network to each tile, so only its score can be alike. Nothing ties the plain prior's
# colours together, so it demosaics worse than interpolation does.
GAINS = {"pretrained": 2, "tvp": 2, "vdip": 1, "dip": 0}
PLAIN_PRIORS_MOSAIC_GAIN = -4
TILING_LOSSES = {"pretrained": 0.05, "tvp": 0.05, "vdip": 0.7, "dip": 2}


@formula
def multiply(i, out, image, factors, channels):
    out[i] = image[i] * factors[i // channels]


@formula
def mix(i, out, image, matrix):
    first, row = i // 3 * 3, i % 3 * 3
    out[i] = 0
    for k in range(3):
        out[i] += matrix[row + k] * image[first + k]


@dataclass(frozen=True, eq=False)
class Vignetting(Operator):
    factors: np.ndarray

    def bind_forward(self, kernels, out, image):
        assert image.shape[:2] == self.factors.shape[:2], "it was not cropped to the image"
        factors = kernels.asarray(self.factors, out.dtype)
        return kernels.each(multiply, out.size, out, image, factors, out.shape[2])

    bind_adjoint = bind_forward

    def crop(self, shape, rows, columns):
        return Vignetting(self.factors[rows, columns])


class Crosstalk(Operator):
    def bind_forward(self, kernels, out, image, matrix=CROSSTALK):
        assert image.shape[2] == 3, "it was given only some of the channels"
        return kernels.each(mix, out.size, out, image, kernels.asarray(matrix, out.dtype))

    def bind_adjoint(self, kernels, out, readings):
        return self.bind_forward(kernels, out, readings, CROSSTALK.T)

    def flat_responses(self, channels):
        return CROSSTALK


class BlurredMosaic(Operator):
    cfa = CFA("RGGB")
    reach = 2

    def bind_forward(self, kernels, out, image):
        soft = kernels.xp.empty_like(image)
        blur = Blur(PSF).bind_forward(kernels, soft, image)
        return Chain([blur, Mosaic(self.cfa).bind_forward(kernels, out, soft)])

    def bind_adjoint(self, kernels, out, readings):
        soft = kernels.xp.empty_like(out)
        place = Mosaic(self.cfa).bind_adjoint(kernels, soft, readings)
        return Chain([place, Blur(PSF).bind_adjoint(kernels, out, soft)])


class UsersIdentity(Operator):
    def bind_forward(self, kernels, out, image):
        return lambda: kernels.xp.copyto(out, image)

    bind_adjoint = bind_forward


def interpolated(values, present):
    """The mean of the nearest readings of each channel, as bilinear demosaicing takes it."""
    total, count = (ndimage.gaussian_filter(x, (0.6, 0.6, 0)) for x in (values * present, present))
    return total / count


def demosaiced(raw):
    return interpolated(raw[..., None], BAYER)


BLURRED = ndimage.convolve(CLEAN, PSF[..., None], mode="reflect")
BINNED = CLEAN.reshape(HEIGHT // 2, 2, WIDTH // 2, 2, 3).mean(axis=(1, 3))
PRESENT = (np.random.default_rng(1).random((HEIGHT, WIDTH, 1)) < 0.6) * np.ones(3)

# Each operator, its readings without noise, and the obvious image to make of noisy ones.
PROBLEMS = {
    "identity": (Identity(), CLEAN, np.copy),
    "missing pixels": (
        Identity(),
        np.where(PRESENT, CLEAN, np.nan),
        lambda y: interpolated(np.nan_to_num(y), PRESENT),
    ),
    "mosaic": (Mosaic("RGGB"), (CLEAN * BAYER).sum(axis=2), demosaiced),
    "blur": (Blur(PSF), BLURRED, np.copy),
    "downsample": (Downsample(2), BINNED, lambda y: y.repeat(2, 0).repeat(2, 1)),
    "vignetting": (Vignetting(VIGNETTE), CLEAN * VIGNETTE, lambda y: y / VIGNETTE),
    "crosstalk": (Crosstalk(), CLEAN @ CROSSTALK.T, lambda y: y @ np.linalg.inv(CROSSTALK).T),
    "blurred mosaic": (BlurredMosaic(), (BLURRED * BAYER).sum(axis=2), demosaiced),
    "a user's identity": (UsersIdentity(), CLEAN, np.copy),
}

each_method = pytest.mark.parametrize("method", METHODS)
each_problem = pytest.mark.parametrize("problem", PROBLEMS)


def readings_of(problem):
    return np.float32(np.random.default_rng(0).normal(PROBLEMS[problem][1], SIGMA))


@functools.cache
def score(method, problem, tile=None, operator=None):
    options = {"method": METHODS[method], "sigma": SIGMA, "device": "cpu", "tile": tile}
    given = readings_of(problem), operator or PROBLEMS[problem][0]
    # The plain prior's score scatters by half a decibel, with its seed or a processor's rounding.
    seeds = range(3 if method == "dip" else 1)
    return np.mean([cpsnr(lpdip.restore(*given, rng=seed, **options), CLEAN) for seed in seeds])


@each_problem
@each_method
def test_it_beats_the_obvious_image(method, problem):
    obvious = cpsnr(PROBLEMS[problem][2](readings_of(problem)), CLEAN)
    gain = PLAIN_PRIORS_MOSAIC_GAIN if (method, problem) == ("dip", "mosaic") else GAINS[method]
    assert score(method, problem) > obvious + gain


@each_problem
@each_method
def test_tiles_are_as_good_as_the_whole(method, problem):
    assert score(method, problem, TILE) > score(method, problem) - TILING_LOSSES[method]


@each_method
def test_a_users_identity_is_as_good_as_ours(method):
    assert score(method, "a user's identity") == pytest.approx(score(method, "identity"), abs=0.3)


@each_method
def test_a_mosaics_blur_is_not_dropped(method):
    ignored = score(method, "blurred mosaic", operator=Mosaic("RGGB"))
    assert score(method, "blurred mosaic") > ignored + 0.2
